//! Someone can force a live run's lock open and apply before the pull of its baseline is answered. That
//! answer must not pass for the state that the run read, and one that came under the run's lock still must.

use super::baseline::{has_baseline, stack_with_a_state};
use crate::support::{Engine::*, Signal::*, *};

const APPLY: &str = "apply -auto-approve";
const THEY_ADD: &str = "apply -auto-approve -target=terraform_data.first";
const THEY_TAINT: &str = "taint local_file.f[0]";

/// Returns when the apply is blocked, its lock is known, and its pull has not reached the backend yet.
fn start_with_a_slow_pull(stack: &Stack) -> Job {
    stack.backend().on_next("PULL", Mishap::ArriveLate);
    let mut job = stack.start("");
    stack.backend().wait_until_hanging(&mut job);
    job
}

fn answer_the_pull(stack: &Stack, job: &mut Job) {
    stack.backend().release();
    job.wait_for("the baseline", |_| has_baseline(stack));
}

/// As [`answer_the_pull`], and the look that follows meets `mishap`. A release cancels the mishaps that are to come,
/// so the pull is kept from ending until this one is set.
fn answer_the_pull_and_spoil_the_second_look(stack: &Stack, job: &mut Job, mishap: Mishap) {
    let pull = job.processes().into_iter().find(|process| process.has_argument("pull")).unwrap();
    pull.signal(SIGSTOP);
    stack.backend().release();
    job.wait_for("the backend's answer", |_| !stack.backend().is_hanging());
    stack.backend().on_next("LOCK", mishap);
    pull.signal(SIGCONT);
    job.wait_for("the baseline", |_| has_baseline(stack));
}

fn force_the_lock_and_run(stack: &Stack, their_change: &str) {
    let lock_id = stack.backend().lock_id().unwrap();
    stack.bare(&format!("force-unlock -force {lock_id}")).run().expect_code(0);
    stack.write("theirs.tf", blocks::FIRST);
    stack.bare(their_change).run().expect_code(0);
}

#[track_caller]
fn assert_a_failed_write_is_not_pushed(stack: &Stack, mut job: Job, status: u16) {
    let before = stack.backend().raw_state();
    stack.backend().on_next("POST", Mishap::Fail(status, ""));
    stack.stuck.release();
    job.wait_for_all().expect_code(1).expect_said("may hold someone else's work");
    stack.recover("").run().expect_code(123);
    assert_eq!(stack.backend().raw_state(), before);
    assert_eq!(stack.run_files_with("rescued.tfstate", "stuck"), 1);
}

#[track_caller]
fn assert_a_failed_write_is_pushed(stack: &Stack, mut job: Job) {
    stack.backend().set_fault(Fault::FailNextWrites(1));
    stack.stuck.release();
    job.wait_for_all().expect_code(1).report().expect("/state/action", "pushed");
    stack.assert_whole();
}

fn their_state_is_not_pushed_over(engine: Engine, their_change: &str, status: u16) {
    let stack = stack_with_a_state(engine);
    let mut job = start_with_a_slow_pull(&stack);
    force_the_lock_and_run(&stack, their_change);
    answer_the_pull(&stack, &mut job);
    assert_a_failed_write_is_not_pushed(&stack, job, status);
}
crate::cases!(their_state_is_not_pushed_over:
    terraform_is_refused(Terraform, THEY_ADD, 409),
    opentofu_is_refused(OpenTofu, THEY_ADD, 409),
    terraform_fails_after_a_taint(Terraform, THEY_TAINT, 500),
    opentofu_fails_after_a_taint(OpenTofu, THEY_TAINT, 500),
    opentofu_fails_after_a_removal(OpenTofu, "state rm local_file.f[0]", 500),
    opentofu_fails_after_an_addition(OpenTofu, THEY_ADD, 500),
);

/// How many of the run's probes have ended with a clear answer.
fn probes_ended(stack: &Stack) -> usize {
    stack
        .run_files("events.jsonl")
        .values()
        .map(|log| String::from_utf8_lossy(log).matches("locking-calls-cleared").count())
        .sum()
}

fn a_second_look_that_misses_our_lock_proves_nothing(a_rival_holds_it: bool) {
    let stack = stack_with_a_state(OpenTofu);
    let mut job = start_with_a_slow_pull(&stack);
    force_the_lock_and_run(&stack, THEY_TAINT);
    let their_lock = a_rival_holds_it.then(|| Backend::rival_lock("rival"));
    stack.backend().set_lock(their_lock.clone());
    answer_the_pull(&stack, &mut job);
    job.wait_for("the second look", |_| probes_ended(&stack) == 2);
    assert_eq!(stack.backend().lock(), their_lock);
    stack.backend().set_lock(None);
    assert_a_failed_write_is_not_pushed(&stack, job, 500);
}
crate::cases!(a_second_look_that_misses_our_lock_proves_nothing: it_is_free(false), a_rival_holds_it(true));

/// The apply will move an object without a progress line, so only the lock can show whose change that is.
fn stack_with_a_silent_change(engine: Engine) -> Stack {
    let stack = stack_with_a_state(engine);
    stack.write("silent.tf", r#"resource "terraform_data" "old" {}"#);
    stack.bare("apply -auto-approve -target=terraform_data.old").run().expect_code(0);
    let moved = "moved {\n from = terraform_data.old\n to = terraform_data.new\n}";
    stack.write("silent.tf", format!("resource \"terraform_data\" \"new\" {{}}\n{moved}"));
    stack
}

fn a_second_look_that_finds_our_lock_allows_the_push(engine: Engine, first_try: Option<Mishap>) {
    let stack = stack_with_a_silent_change(engine);
    let mut job = start_with_a_slow_pull(&stack);
    match first_try {
        Some(mishap) => answer_the_pull_and_spoil_the_second_look(&stack, &mut job, mishap),
        None => answer_the_pull(&stack, &mut job),
    }
    stack.backend().wait_for_known_lock(&stack, &mut job);
    assert_a_failed_write_is_pushed(&stack, job);
}
crate::cases!(a_second_look_that_finds_our_lock_allows_the_push:
    terraform(Terraform, None),
    opentofu(OpenTofu, None),
    after_a_failed_try(Terraform, Some(Mishap::Fail(400, ""))),
);

/// The backend takes the second look's request only after the engine has failed its write and unlocked.
#[test]
fn a_second_look_that_comes_too_late_leaves_no_lock_and_keeps_the_state() {
    let stack = stack_with_a_silent_change(Terraform);
    let before = stack.backend().raw_state();
    let mut job = start_with_a_slow_pull(&stack);
    answer_the_pull_and_spoil_the_second_look(&stack, &mut job, Mishap::ArriveLate);
    stack.backend().wait_until_hanging(&mut job);

    stack.backend().set_fault(Fault::FailNextWrites(1));
    stack.stuck.release();
    job.wait_for("the engine to unlock", |_| !stack.is_locked());
    stack.backend().release();

    job.wait_for_all().expect_code(1).expect_said("may hold someone else's work");
    assert_eq!((stack.backend().raw_state(), stack.backend().lock()), (before, None));
    assert_eq!(stack.run_files_with("rescued.tfstate", "stuck"), 1);
}

/// A probe must not find the lock free, so the relay holds the engine for the second one too.
#[test]
fn with_a_journal_the_second_probe_comes_before_any_change() {
    let stack = Stack::new(OpenTofu, Storage::Http, 1);
    stack.backend().on_next("PULL", Mishap::ArriveLate);
    let mut job = stack.belay("--journal", APPLY).spawn();
    stack.backend().wait_until_hanging(&mut job);
    stack.backend().wait_for_known_lock(&stack, &mut job);
    stack.backend().release();
    stack.stuck.wait_until_blocking(&mut job);
    assert_eq!(probes_ended(&stack), 2);
    assert_a_failed_write_is_pushed(&stack, job);
}
