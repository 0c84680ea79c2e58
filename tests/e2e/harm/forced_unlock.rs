//! Someone can force a live run's lock open and apply before a pull beside its engine is answered. That
//! answer must not pass for the state that the run read, and one that came under the run's lock still must.

use super::baseline::{has_baseline, stack_with_a_state};
use crate::support::{Engine::*, *};

const APPLY: &str = "apply -auto-approve";
const THEY_ADD: &str = "apply -auto-approve -target=terraform_data.first";
const THEY_TAINT: &str = "taint local_file.f[0]";

/// Returns when the apply is blocked in a change, its lock is known, and its pull has not reached the backend yet.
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

fn force_the_lock_and_run(stack: &Stack, their_command: &str) {
    let lock_id = stack.backend().lock_id().unwrap();
    stack.bare(&format!("force-unlock -force {lock_id}")).run().expect_code(0);
    stack.bare(their_command).run().expect_code(0);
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

/// Terraform's serial gives the other job away. OpenTofu's passes theirs after one failed write.
fn their_state_is_not_pushed_over(engine: Engine, their_change: &str, status: u16) {
    let stack = stack_with_a_state(engine);
    let mut job = start_with_a_slow_pull(&stack);
    stack.write("theirs.tf", blocks::FIRST);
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

const PASSWORD: &str = r#"resource "random_password" "shared" {
      length  = 8
      keepers = { value = "VALUE" }
      AFTER
      lifecycle { create_before_destroy = true }
    }"#;
const INPUT: &str = "resource \"terraform_data\" \"shared\" {\n input = \"VALUE\"\n AFTER\n}";
const RANDOM_ID: &str = r#"resource "random_id" "shared" {
      byte_length = 8
      keepers     = { value = "VALUE" }
      AFTER
      lifecycle { create_before_destroy = true }
    }"#;

/// Our apply changes the object once the stuck create has ended, and the others do so at once.
fn set_shared_object(stack: &Stack, block: &str, value: &str) {
    let after = if value == "ours" { "depends_on = [local_file.stuck]" } else { "" };
    stack.write("shared.tf", block.replace("VALUE", value).replace("AFTER", after));
}

fn stack_with_a_shared_object(engine: Engine, block: &str, address: &str) -> Stack {
    let stack = stack_with_a_state(engine);
    set_shared_object(&stack, block, "old");
    stack.bare(&stack.init_args()).run().expect_code(0);
    stack.bare(&format!("{APPLY} -target={address}")).run().expect_code(0);
    set_shared_object(&stack, block, "ours");
    stack
}

fn their_change_to_an_object_that_we_change_too_is_not_pushed_over(block: &str, address: &str) {
    let stack = stack_with_a_shared_object(OpenTofu, block, address);
    let mut job = start_with_a_slow_pull(&stack);
    set_shared_object(&stack, block, "theirs");
    force_the_lock_and_run(&stack, &format!("{APPLY} -target={address}"));
    answer_the_pull(&stack, &mut job);
    assert_a_failed_write_is_not_pushed(&stack, job, 500);
}
crate::cases!(their_change_to_an_object_that_we_change_too_is_not_pushed_over:
    a_replacement_that_keeps_its_id(PASSWORD, "random_password.shared"),
    a_replacement_with_a_new_id(RANDOM_ID, "random_id.shared"),
    an_update(INPUT, "terraform_data.shared"),
);

fn with_no_proof_of_the_lock_our_own_replacement_is_still_pushed(engine: Engine) {
    let stack = stack_with_a_shared_object(engine, RANDOM_ID, "random_id.shared");
    let mut job = start_with_a_slow_pull(&stack);
    answer_the_pull(&stack, &mut job);
    stack.assert_no_run_file_has("events.jsonl", r#""after_baseline":true"#);
    assert_a_failed_write_is_pushed(&stack, job);
}
crate::cases!(with_no_proof_of_the_lock_our_own_replacement_is_still_pushed:
    terraform(Terraform), opentofu(OpenTofu));

/// Only the lock can show that an update hides nobody's work. The engine gets its lock after the pull's answer.
fn a_look_after_the_pull_lets_an_update_be_pushed(engine: Engine) {
    let stack = stack_with_a_shared_object(engine, INPUT, "terraform_data.shared");
    stack.backend().on_next("LOCK", Mishap::ArriveLate);
    let mut job = stack.belay("", APPLY).spawn();
    job.wait_for("the baseline", |_| stack.backend().is_hanging() && has_baseline(&stack));
    stack.backend().release();
    stack.stuck.wait_until_blocking(&mut job);
    stack.backend().wait_for_known_lock(&stack, &mut job);
    assert_a_failed_write_is_pushed(&stack, job);
}
crate::cases!(a_look_after_the_pull_lets_an_update_be_pushed: terraform(Terraform), opentofu(OpenTofu));

/// The gate makes sure of a look after its pull, however long that takes.
fn with_a_journal_a_move_is_pushed(pull_is_slow: bool) {
    let stack = stack_with_a_shared_object(OpenTofu, RANDOM_ID, "random_id.shared");
    set_shared_object(&stack, &RANDOM_ID.replace("shared", "moved"), "old");
    stack.write("moved.tf", "moved {\n from = random_id.shared\n to = random_id.moved\n}");
    if pull_is_slow {
        stack.backend().on_next("PULL", Mishap::ArriveLate);
    }
    let mut job = stack.belay("--journal", APPLY).spawn();
    stack.backend().wait_for_known_lock(&stack, &mut job);
    stack.backend().release();
    stack.stuck.wait_until_blocking(&mut job);
    assert_a_failed_write_is_pushed(&stack, job);
}
crate::cases!(with_a_journal_a_move_is_pushed: after_a_quick_pull(false), after_a_slow_pull(true));

/// A look that waited for the answer could find the lock of a job that had forced ours open, and take it for ours.
#[test]
fn the_lock_is_learnt_although_the_pull_hangs() {
    let stack = stack_with_a_state(Terraform);
    stack.backend().on_next("PULL", Mishap::Hang);
    let mut job = stack.belay("", "apply").spawn();
    stack.backend().wait_until_hanging(&mut job);
    stack.backend().wait_for_known_lock(&stack, &mut job);
    assert!(stack.backend().is_hanging());
    job.kill_engine();
    stack.backend().release();
    job.wait_for_all();
    assert!(!stack.is_locked());
}

/// GitLab puts a user's name in the lock, and no host. The gate opens once tfbelay has judged the look's answer.
#[test]
fn a_lock_with_no_host_that_replaced_ours_before_the_look_stays() {
    let stack = stack_with_a_state(Terraform);
    stack.backend().on_nth("LOCK", 2, Mishap::ArriveLate);
    let mut job = stack.belay("--journal", APPLY).spawn();
    stack.backend().wait_until_hanging(&mut job);
    let mut theirs = Backend::rival_lock("rival");
    theirs["Who"] = "ci_bot".into();
    stack.backend().set_lock(Some(theirs.clone()));
    stack.backend().release();
    stack.stuck.wait_until_blocking(&mut job);

    job.kill_engine();
    stack.stuck.release();

    job.wait_for_all().expect_code(137);
    assert_eq!(stack.backend().lock(), Some(theirs));
}

/// Our apply will replace `random_id.shared`. Returns when its lock is known, and the gate's pull is still on its way.
fn start_with_a_slow_gate(engine: Engine) -> (Stack, Job) {
    let stack = stack_with_a_shared_object(engine, RANDOM_ID, "random_id.shared");
    set_shared_object(&stack, RANDOM_ID, "new");
    stack.backend().on_next("PULL", Mishap::ArriveLate);
    let mut job = stack.belay("--journal", APPLY).spawn();
    stack.backend().wait_until_hanging(&mut job);
    stack.backend().wait_for_known_lock(&stack, &mut job);
    (stack, job)
}

fn kill_the_engine_after_the_replacement(stack: &Stack, mut job: Job) -> Finished {
    job.wait_for_text("random_id.shared: Creation complete");
    stack.stuck.wait_until_blocking(&mut job);
    job.kill_engine();
    stack.stuck.release();
    job.wait_for_all()
}

/// The other job replaces the object that we are about to replace. Replayed over its state, our journal would
/// depose its object, and the next apply would destroy that.
fn a_journal_does_not_start_from_their_state(engine: Engine, a_rival_holds_the_lock: bool) {
    let (stack, job) = start_with_a_slow_gate(engine);
    // A rival's lock can have our host, operation and time, so only its ID tells it apart.
    let mut their_lock = stack.backend().lock().filter(|_| a_rival_holds_the_lock);
    if let Some(lock) = &mut their_lock {
        lock["ID"] = "rival".into();
    }
    force_the_lock_and_run(&stack, &format!("{APPLY} -target=random_id.shared"));
    stack.backend().set_lock(their_lock.clone());
    let theirs = stack.backend().raw_state();

    stack.backend().release();

    let finished = kill_the_engine_after_the_replacement(&stack, job)
        .expect_said("this run has no journal: someone has forced the engine's lock open");
    assert!(finished.report().untracked().contains("random_id.shared"));
    assert_eq!((stack.backend().raw_state(), stack.backend().lock()), (theirs, their_lock));
}
crate::cases!(a_journal_does_not_start_from_their_state:
    terraform(Terraform, false), opentofu(OpenTofu, false), a_rival_holds_the_lock(Terraform, true));

/// A release cancels the mishaps that are to come, so the pull is kept from ending until the look's is set.
fn a_slow_gate_keeps_its_journal_if_nobody_forced_the_lock(second_look: Option<Mishap>) {
    let (stack, mut job) = start_with_a_slow_gate(Terraform);
    let looks = stack.backend().count("LOCK");
    let pull = job.processes().into_iter().find(|process| process.has_argument("pull")).unwrap();
    pull.signal(Signal::SIGSTOP);
    stack.backend().release();
    if let Some(mishap) = second_look {
        stack.backend().on_next("LOCK", mishap);
    }
    pull.signal(Signal::SIGCONT);
    job.wait_for("the second look", |_| stack.backend().count("LOCK") > looks);

    let finished = kill_the_engine_after_the_replacement(&stack, job)
        .expect_not_told("no-journal")
        .expect_not_told("waiting-for-lock-holder");
    assert!(finished.report().untracked().is_empty());
    assert!(stack.backend().state().addresses().contains("local_file.stuck") && !stack.is_locked());
}
crate::cases!(a_slow_gate_keeps_its_journal_if_nobody_forced_the_lock:
    the_look_is_answered(None),
    the_look_fails(Some(Mishap::Fail(400, ""))),
    the_look_hangs(Some(Mishap::Hang)),
);
