//! `recover` in a later step that sees the job's volumes at another path, or a copy of them.

use std::os::unix::fs::MetadataExt;

use crate::support::{Engine::*, Storage::*, *};

/// Starts an apply whose run directory is `runs`, and waits until a file there holds `learnt()`.
fn start(stack: &Stack, runs: &str, args: &str, learnt: impl Fn() -> String) -> Job {
    let mut job = stack
        .belay(&format!("--no-journal --run-dir {runs}"), &format!("apply -auto-approve {args}"))
        .spawn();
    stack.stuck.wait_until_blocking(&mut job);
    let learnt = learnt();
    job.wait_for("the run's record", |_| {
        let files = Project::files_under(&stack.path(runs));
        files.iter().any(|(path, bytes)| {
            let is_final =
                path.extension().is_some_and(|it| it == "json" || it == "jsonl" || it == "tfstate");
            is_final && String::from_utf8_lossy(bytes).contains(&learnt)
        })
    });
    job
}

fn start_remote(stack: &Stack) -> Job {
    start(stack, "runs", "", || stack.backend().lock_id().unwrap())
}

/// Only the volume with the output and the run directory reaches the next step.
fn local_state_is_mended_where_it_now_is(transfer: &str) {
    let stack = Stack::new(Terraform, Local, 5);
    stack.write("../volume/.keep", "");
    let written = || stack.read("../volume/out.tfstate");
    start(&stack, "../volume/runs", "-state-out=../volume/out.tfstate", written).kill_everything();
    let written = written();
    stack.write("../volume/out.tfstate", "");
    stack.shell(&format!("cd ..; mkdir ensure; {transfer} volume ensure/renamed")).run().expect_code(0);

    let report = stack.recover("--run-dir renamed/runs").dir("../ensure").run().expect_code(123).report();
    assert_eq!(stack.read("../ensure/renamed/out.tfstate"), written);
    assert_eq!(std::fs::read(stack.outside("volume/out.tfstate")).unwrap_or_default(), b"");
    assert!(report.untracked().is_empty(), "{report}");
}
crate::cases!(local_state_is_mended_where_it_now_is: moved("mv"), copied("cp -a"));

#[test]
fn a_moved_workspace_still_proves_the_run_dead() {
    let stack = Stack::new(Terraform, Http, 3);
    start_remote(&stack).kill_everything();
    std::fs::rename(stack.path(""), stack.outside("elsewhere")).unwrap();
    std::fs::create_dir(stack.path("")).unwrap();
    let report = stack.recover("--run-dir runs").dir("../elsewhere").run().expect_code(123).report();
    assert_eq!(report.expect("/lock/status", "released").untracked().len(), 3);
    assert!(!stack.is_locked());
}

#[test]
fn a_copy_proves_nothing_until_a_person_vouches_for_it() {
    let stack = Stack::new(OpenTofu, Http, 3);
    let mut job = start_remote(&stack);
    let lock = stack.backend().lock();
    job.kill_everything();
    stack.command("cp -a . ../copy").run().expect_code(0);
    stack.command("rm -r runs").run().expect_code(0);

    let cautious = stack.recover("--run-dir runs").dir("../copy").run().expect_code(123);
    let report = cautious.expect_said("--assume-dead").report().expect("/lock/status", "held");
    assert_eq!((report.untracked().len(), stack.backend().lock()), (3, lock));

    let sure = stack.recover("--run-dir runs --assume-dead").dir("../copy").run().expect_code(123);
    sure.report().expect("/lock/status", "released");
    assert!(!stack.is_locked());
}

/// A volume that is copied, deleted and copied again can land on the inodes that it had before.
#[test]
fn a_copy_on_the_inode_of_the_original_proves_nothing() {
    let stack = Stack::new(Terraform, Http, 3);
    start_remote(&stack).kill_everything();
    let files = Project::files_under(&stack.path("runs"));
    let (record, bytes) = files.iter().find(|(path, _)| path.ends_with("run.json")).unwrap();
    let (lock, copy) = (record.with_file_name("engine.lock"), record.with_file_name("copy"));
    std::fs::copy(&lock, &copy).unwrap();
    std::fs::rename(&copy, &lock).unwrap();
    // No call asks for a given inode, so the record is made to name the copy's.
    let mut changed: serde_json::Value = serde_json::from_slice(bytes).unwrap();
    changed["lock_identity"][1] = lock.metadata().unwrap().ino().into();
    std::fs::write(record, changed.to_string()).unwrap();

    let cautious = stack.recover("--run-dir runs").run().expect_code(123);

    cautious.expect_said("--assume-dead").report().expect("/lock/status", "held");
    assert!(stack.is_locked());
}

#[test]
fn a_copy_of_a_live_run_never_unlocks_under_it() {
    let stack = Stack::new(Terraform, Http, 3);
    let job = start_remote(&stack);
    let lock = stack.backend().lock();
    stack.command("cp -a . ../copy").run().expect_code(0);
    stack.recover("--run-dir runs --grace 4").dir("../copy").run().expect_code(123);
    assert!(stack.backend().lock() == lock || !job.processes().iter().any(Process::is_engine));
}

#[test]
fn assume_dead_does_not_override_proof_of_life() {
    let stack = Stack::new(Terraform, Http, 3);
    let _job = start_remote(&stack);
    stack.recover("--run-dir runs --assume-dead --grace 8").run().expect_code(123);
    stack.assert_whole();
}

/// The next step has a fresh checkout, in which nobody has run `init`.
#[test]
fn without_the_data_directory_it_says_what_is_missing_and_works_after_init() {
    let stack = Stack::new(Terraform, Http, 3);
    start_remote(&stack).kill_everything();
    stack.command("rm -r .terraform").run().expect_code(0);
    let blocked = stack.recover("--run-dir runs").run().expect_code(123).expect_said("init");
    stack.assert_accounted_for(&stack.saved_state(), &blocked.report());
    stack.bare(&stack.init_args()).run().expect_code(0);
    stack.recover("--run-dir runs").run().expect_code(123);
    assert!(!stack.is_locked());
}

#[test]
fn the_run_directory_alone_may_move() {
    let stack = Stack::new(Terraform, Http, 0);
    start_remote(&stack).kill_everything();
    stack.shell("mkdir ../saved; mv runs ../saved").run().expect_code(0);
    stack.recover("--run-dir ../saved/runs").run().report().expect("/lock/status", "released");
}

#[test]
fn a_run_is_repaired_from_another_checkout_when_its_own_has_got_another_backend() {
    let (stack, other) = (Stack::new(Terraform, Http, 2), Backend::start());
    stack.start("").kill_everything();
    stack.stuck.release();
    stack.command("cp -a . ../second").run().expect_code(0);
    stack.write("main.tf", other.config());
    stack.bare(&format!("{} -reconfigure", stack.init_args())).run().expect_code(0);

    let retry = stack.belay("", "apply -auto-approve").dir("../second").run().expect_code(0);

    retry.expect_text("1 added");
    assert_eq!((stack.is_locked(), other.raw_state()), (false, None));
}
