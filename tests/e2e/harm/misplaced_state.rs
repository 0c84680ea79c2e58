//! A state is written only where it is known to belong, and is not held back where it does belong.

use super::leave_rescued_state;
use crate::support::{Engine::*, Storage::*, *};

const STATE: &str = "terraform.tfstate";
const UNRELATED: &str = r#"resource "terraform_data" "unrelated" {}"#;

fn killed_with_a_checkpoint(stack: &Stack) {
    let mut job = stack.start("--no-journal");
    let written = stack.read(STATE);
    job.wait_for("the checkpoint", |_| stack.run_files_with(".tfstate", &written) > 0);
    job.kill_everything();
}

fn another_project_at_the_same_path_gets_nothing(wipe: &str, recover_first: bool) {
    let stack = Stack::new(Terraform, Local, 5);
    killed_with_a_checkpoint(&stack);
    stack.shell(wipe).dir("..").run().expect_code(0);
    stack.write("main.tf", UNRELATED);
    if recover_first {
        stack.recover("").run().expect_code(123).expect_told("not-restored");
    }
    stack.belay("", "init").run().expect_code(0);
    stack
        .belay("", "apply -auto-approve")
        .run()
        .expect_code(0)
        .expect_text("1 added, 0 changed, 0 destroyed");
    assert_eq!(stack.objects().len(), 5);

    // The path is the new project's now, even once its state has gone again.
    std::fs::remove_file(stack.path(STATE)).unwrap();
    stack.recover("--import").run().expect_code(123).expect_told("path-taken").expect_not_advised("cp");
    assert!(!stack.path(STATE).exists());
    assert_eq!(stack.run_files_with("kept-newest-0.tfstate", "objects/f-4"), 1);
}
crate::cases!(another_project_at_the_same_path_gets_nothing:
    in_a_cleaned_checkout("find work -mindepth 1 -delete", false),
    in_a_cleaned_checkout_even_from_recover("find work -mindepth 1 -delete", true),
    in_a_new_directory_even_from_recover("mv work gone; mkdir work", true),
);

#[test]
fn recover_restores_a_missing_file_that_a_plan_has_left_alone() {
    let stack = Stack::new(Terraform, Local, 2);
    killed_with_a_checkpoint(&stack);
    std::fs::remove_file(stack.path(STATE)).unwrap();
    stack.belay("", "plan").run().expect_code(0).expect_told("not-restored");
    stack.recover("").run().expect_code(123).report().expect("/state/action", "restored-checkpoint");
    stack.assert_nothing_lost(&stack.saved_state());
}

#[test]
fn an_apply_is_refused_while_rescued_state_is_unpushed() {
    let stack = Stack::new(Terraform, Http, 2);
    leave_rescued_state(&stack);
    stack.backend().from_nth("POST", 1, Mishap::Fail(401, ""));
    let refused = stack.belay("", "apply -auto-approve").run().expect_code(125).expect_no_text("Creating...");
    refused.expect_told("blocked-by-rescued-state").expect_said("tfbelay recover --dismiss");
    assert!(stack.is_locked(), "the lock went before the state was pushed");

    stack.backend().release();
    stack.belay("", "apply -auto-approve").run().expect_code(0).expect_no_text("local_file.f[0]: Creating");
    stack.assert_whole();
}

/// The rescued serial is far ahead, so the engine's own check would let the push through.
#[test]
fn a_write_between_the_comparison_and_the_push_is_not_overwritten() {
    let stack = Stack::new(Terraform, Http, 2);
    stack.bare("apply -auto-approve -target=local_file.f[0]").run().expect_code(0);
    leave_rescued_state(&stack);
    let (path, bytes) = stack.run_files("rescued.tfstate").pop_first().unwrap();
    let mut rescued: serde_json::Value = serde_json::from_slice(&bytes).unwrap();
    rescued["serial"] = 50.into();
    std::fs::write(path, rescued.to_string()).unwrap();
    stack.backend().set_lock(None);

    // The first request to lock is the look, and the second is the push's.
    stack.backend().on_nth("LOCK", 2, Mishap::ArriveLate);
    let mut recover = stack.recover("").spawn();
    stack.backend().wait_until_hanging(&mut recover);
    stack.write("theirs.tf", UNRELATED);
    stack.bare("apply -auto-approve -target=terraform_data.unrelated").run().expect_code(0);
    let theirs = stack.backend().raw_state();
    stack.backend().release();

    recover.wait().expect_code(123).expect_said("someone else has written the state since");
    assert_eq!(stack.backend().raw_state(), theirs);
}

#[test]
fn a_state_is_kept_when_its_directory_has_got_a_remote_backend() {
    let (stack, backend) = (Stack::new(Terraform, Local, 2), Backend::start());
    killed_with_a_checkpoint(&stack);
    stack.write(STATE, "");
    stack.write("backend.tf", backend.config());
    stack.bare(&stack.init_args()).run().expect_code(0);
    stack.recover("").run().expect_code(123).expect_told("backend-changed");
    stack.recover("--dismiss").run().expect_code(0);
    assert_eq!(stack.run_files_with("kept-newest-0.tfstate", "objects/f-1"), 1);
}

#[test]
fn another_projects_unreadable_state_is_not_cleared_away() {
    let stack = Stack::new(OpenTofu, Local, 0);
    stack.start("--no-journal").kill_everything();
    stack.write("main.tf", UNRELATED);
    stack.write(STATE, "\0GITCRYPT\0");
    stack.belay("", "apply -auto-approve").run().expect_code(125);
    assert_eq!(stack.read(STATE), "\0GITCRYPT\0");
}

#[test]
fn an_apply_is_refused_while_an_earlier_run_is_still_pushing() {
    let stack = Stack::new(Terraform, Http, 2);
    let mut first = stack.start("");
    stack.backend().on_next("POST", Mishap::Fail(403, ""));
    stack.backend().on_nth("LOCK", 1, Mishap::ArriveLate);
    stack.stuck.release();
    stack.backend().wait_until_hanging(&mut first);
    stack.belay("", "apply -auto-approve").run().expect_code(125).expect_told("blocked-by-rescued-state");
    stack.backend().release();
    first.wait().report().expect("/state/action", "pushed");
}

#[test]
fn on_a_throw_away_runner_a_dump_that_cannot_be_pushed_reaches_the_log() {
    let stack = Stack::new(Terraform, Http, 1);
    stack.write("errored.tfstate/in-the-way", "");
    let mut job =
        stack.start_with(stack.belay("", "apply -auto-approve").env("RUNNER_ENVIRONMENT", "github-hosted"));
    stack.backend().set_fault(Fault::Forbidden);
    stack.stuck.release();
    let log = job.wait_for_all().expect_code(1).stderr;
    let after_the_notice = log.split_once("as the engine printed it:\n").expect(&log).1;
    let printed = serde_json::Deserializer::from_str(after_the_notice).into_iter().next().unwrap();
    stack.assert_nothing_lost(&State(printed.unwrap()));
}
