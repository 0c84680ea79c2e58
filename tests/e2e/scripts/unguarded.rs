//! Engines that a script does not call by their plain names.

use std::os::unix::fs::symlink;

use super::remote_stack;
use crate::support::{Engine::*, *};

#[test]
fn a_name_with_a_version_is_guarded() {
    let stack = remote_stack(Terraform);
    symlink(Terraform.path(), stack.outside("bin/terraform1.15.5")).unwrap();
    let mut job =
        stack.start_with(stack.command("tfbelay -- sh -c 'terraform1.15.5 apply -auto-approve; :'"));

    job.kill_everything();

    stack.recover("").run().report().expect("/lock/status", "released");
    assert!(!stack.is_locked());
}

#[test]
fn an_engine_that_gets_past_the_shims_is_warned_of_and_gets_no_all_clear() {
    let stack = Stack::new(Terraform, Storage::Local, 1);
    let script = format!(
        "terraform plan\nPATH='{}':$PATH terraform apply -auto-approve",
        Terraform.bin_dir().display()
    );
    stack.write("deploy.sh", script);
    let mut job = stack.command("tfbelay -- sh deploy.sh").reporting().spawn();

    job.wait_for_text("past tfbelay");
    stack.stuck.wait_until_blocking(&mut job);
    stack.stuck.release();

    let report = job.wait_for_all().expect_code(0).expect_told("unguarded-engine").report();
    assert_ne!(report["checked"], true, "{report}");
    stack.recover("").run().expect_code(0);
}

#[test]
fn after_a_kill_recover_tells_of_the_unguarded_engine_until_it_is_dismissed() {
    let stack = Stack::new(Terraform, Storage::Local, 1);
    stack.write("deploy.sh", format!("'{}' apply -auto-approve; :", Terraform.path().display()));
    let mut job = stack.command("tfbelay -- sh deploy.sh").spawn();
    job.wait_for_text("past tfbelay");
    stack.stuck.wait_until_blocking(&mut job);
    job.wait_for("its trace", |_| {
        stack.run_files("").keys().any(|path| path.to_string_lossy().contains(".unguarded-"))
    });

    job.kill_everything();

    let told = stack.recover("").run().expect_code(123).expect_told("unguarded-engine");
    let (_, id) = told.stderr.split_once("TFBELAY_DISMISS=").unwrap();
    stack.recover("").env("TFBELAY_DISMISS", &id[..27]).run().expect_code(0);
    stack.recover("").run().expect_code(0);
}
