//! The last write to a remote backend fails, and the state exists only on this machine.

use crate::support::{Engine::*, Storage::*, *};

/// Lets the apply finish against a backend that has begun to fail.
fn failed_apply(stack: &Stack, args: &str, fault: Fault) -> Finished {
    let mut job = stack.start_with(stack.belay("", &format!("apply -auto-approve {args}")));
    stack.backend().set_fault(fault);
    stack.stuck.release();
    let finished = job.wait_for_all().expect_code(1);
    stack.backend().set_fault(Fault::None);
    finished
}

fn it_is_pushed_at_once_when_the_backend_comes_back(engine: Engine) {
    let stack = Stack::new(engine, Http, 3);
    let finished = failed_apply(&stack, "", Fault::FailNextWrites(2));
    let report = finished.report().expect("/state/action", "pushed");
    stack.assert_whole();
    assert!(report.untracked().is_empty(), "{report}");
    stack.recover("").run().expect_code(0);
}
crate::cases!(it_is_pushed_at_once_when_the_backend_comes_back: terraform(Terraform), opentofu(OpenTofu));

fn expired_credentials_lose_nothing_once_recover_has_run(engine: Engine, first_run: bool) {
    let stack = Stack::new(engine, Http, 3);
    if !first_run {
        stack.bare("apply -auto-approve -target=local_file.f[0]").run().expect_code(0);
    }
    failed_apply(&stack, "", Fault::Forbidden).expect_said("tfbelay recover");
    assert!(stack.is_locked() && !stack.lost(&stack.saved_state()).is_empty());
    // Another workspace's run in this directory fails in the same way.
    stack.write("errored.tfstate", blocks::state("another", 99));

    let report = stack.recover("").run().expect_code(0).report();
    report.expect("/state/action", "pushed").expect("/lock/status", "released");
    stack.assert_whole();
    assert_eq!(stack.read("errored.tfstate"), blocks::state("another", 99));
    let writes = stack.backend().count("POST");
    stack.recover("").run().expect_code(0);
    assert_eq!(stack.backend().count("POST"), writes);
}
crate::cases!(expired_credentials_lose_nothing_once_recover_has_run:
    terraform(Terraform, false), opentofu(OpenTofu, false), on_a_first_run(Terraform, true));

#[test]
fn a_new_run_pushes_it_first_and_makes_nothing_twice() {
    let stack = Stack::new(OpenTofu, Http, 3);
    failed_apply(&stack, "", Fault::Forbidden);
    stack.belay("", "apply -auto-approve").run().expect_code(0).expect_no_text("local_file.f[0]: Creating");
    stack.assert_whole();
}

/// The state that the engine saved in mid-run is its own, and no reason to hold back.
#[test]
fn it_is_pushed_over_the_same_run_s_earlier_write() {
    let stack = Stack::new(Terraform, Http, 3);
    let mut job = stack.start("--grace 1m");
    job.signal(Signal::SIGTERM);
    job.wait_for("the write on interrupt", |_| stack.saved_state().addresses().len() == 3);
    stack.backend().set_fault(Fault::Forbidden);
    stack.stuck.release();
    job.wait_for_all().expect_code(143);
    stack.backend().set_fault(Fault::None);
    stack.recover("").run().expect_code(0);
    assert!(stack.saved_state().addresses().contains(&stack.stuck.address()));
}

/// The rescued serial is as high as theirs or higher, so the engine's own check is no protection.
fn it_is_not_pushed_over_a_later_write(engine: Engine, later: &str, differs: &str) {
    let stack = Stack::new(engine, Http, 3);
    stack.write("more.tf", blocks::FIRST);
    stack
        .bare("apply -auto-approve -target=local_file.f[0] -target=terraform_data.first")
        .run()
        .expect_code(0);
    let mut job = stack.start("--grace 1m");
    stack.backend().set_fault(Fault::Forbidden);
    job.signal(Signal::SIGTERM);
    job.wait_for_text("Interrupt received");
    stack.stuck.release();
    job.wait_for_all().expect_code(143);
    stack.backend().set_fault(Fault::None);
    stack.backend().set_lock(None);
    stack.write("theirs.tf", r#"resource "terraform_data" "theirs" {}"#);
    stack.bare(later).run().expect_code(0);
    let theirs = stack.backend().raw_state();

    for options in ["", "--assume-dead"] {
        stack.recover(options).run().expect_code(123).expect_said(differs).expect_said("local_file.f[2]");
    }
    stack.belay("", "plan").run();
    assert_eq!(stack.backend().raw_state(), theirs);
    assert!(stack.run_files_with(".tfstate", "objects/f-2") > 0, "the rescued state is gone");
}
crate::cases!(it_is_not_pushed_over_a_later_write:
    an_apply(Terraform, "apply -auto-approve -target=terraform_data.theirs", "terraform_data.theirs"),
    an_apply_on_opentofu(OpenTofu, "apply -auto-approve -target=terraform_data.theirs", "terraform_data.theirs"),
    a_removal(Terraform, "state rm terraform_data.first", "terraform_data.first"),
    a_taint(Terraform, "taint terraform_data.first", "terraform_data.first"),
);

#[test]
fn it_is_not_pushed_while_someone_else_holds_the_lock() {
    let stack = Stack::new(Terraform, Http, 3);
    failed_apply(&stack, "", Fault::Forbidden);
    stack.backend().set_lock(None);
    let mut theirs = stack.bare("apply").spawn();
    theirs.wait_for_text("Enter a value");
    let before = (stack.backend().lock(), stack.backend().raw_state());
    stack.recover("").run().expect_code(123);
    assert_eq!((stack.backend().lock(), stack.backend().raw_state()), before);

    theirs.send("no\n");
    theirs.wait().expect_code(1);
    stack.recover("").run().expect_code(0);
    stack.assert_whole();
}

#[test]
fn a_push_by_hand_settles_it() {
    let stack = Stack::new(Terraform, Http, 3);
    failed_apply(&stack, "", Fault::Forbidden);
    stack.backend().set_lock(None);
    stack.bare("state push errored.tfstate").run().expect_code(0);
    stack.recover("").run().expect_code(0);
    stack.assert_whole();
}

#[test]
fn an_errored_state_from_before_the_run_is_not_ours_to_push() {
    let stack = Stack::new(Terraform, Http, 3);
    stack.write("errored.tfstate", blocks::state("stale", 99));
    stack.start("--no-journal").kill_everything();
    stack.recover("").run().expect_code(123);
    assert!(stack.saved_state().addresses().is_empty());
    assert_eq!(stack.read("errored.tfstate"), blocks::state("stale", 99));
}

#[test]
fn it_is_found_when_tfbelay_died_before_it_could_take_a_copy() {
    let stack = Stack::new(OpenTofu, Http, 3);
    let mut job = stack.start("--no-journal");
    job.kill_tfbelay();
    stack.backend().set_fault(Fault::Forbidden);
    stack.stuck.release();
    job.wait_for_all();
    stack.backend().set_fault(Fault::None);
    stack.recover("").run().expect_code(0);
    stack.assert_whole();
}

/// Where `errored.tfstate` cannot be written either, the engine prints the whole state.
fn a_dumped_state_is_saved_and_kept_out_of_the_log(engine: Engine, args: &str) {
    let stack = Stack::new(engine, Http, 3);
    stack.write("secret.tf", r#"resource "terraform_data" "s" { input = sensitive("hunter2-secret") }"#);
    stack.write("errored.tfstate/in-the-way", "");
    failed_apply(&stack, args, Fault::Forbidden).expect_no_text("hunter2-secret").expect_text("Failed to");
    stack.recover("").run().expect_code(0).expect_no_text("hunter2-secret");
    stack.assert_whole();
    assert!(stack.backend().raw_state().unwrap().contains("hunter2-secret"));
}
crate::cases!(a_dumped_state_is_saved_and_kept_out_of_the_log:
    terraform(Terraform, ""),
    terraform_json(Terraform, "-json"),
    opentofu(OpenTofu, "-no-color"),
    opentofu_json(OpenTofu, "-json"),
);

/// Every `random_password` has the id `none`, so a second one looks like the first.
#[test]
fn it_is_not_thrown_away_for_a_state_with_the_same_ids() {
    let stack = Stack::new(Terraform, Http, 1);
    stack.write("more.tf", r#"resource "random_password" "p" { length = 20 }"#);
    stack.bare(&stack.init_args()).run().expect_code(0);
    failed_apply(&stack, "", Fault::Forbidden);
    stack.backend().set_lock(None);
    stack.bare("apply -auto-approve").run().expect_code(0);
    stack.recover("").run().expect_code(123).expect_said("random_password.p");
    assert_eq!(stack.run_files_with(".tfstate", "bcrypt_hash"), 1);
}
