//! tfbelay's own looks and unlocks never cost another job its lock, and never leave one in silence.

use super::leave_rescued_state;
use crate::support::{Engine::*, Storage::*, *};

/// Starts an apply, and returns when tfbelay's probe is on its way to the backend. Until the test releases the
/// stuck create, the engine cannot end before tfbelay has seen it at work.
fn start_with_late_probe(stack: &Stack, options: &str) -> Job {
    stack.backend().on_nth("LOCK", 2, Mishap::ArriveLate);
    let mut job = stack.belay(options, "apply -auto-approve").spawn();
    stack.backend().wait_until_hanging(&mut job);
    job
}

fn the_engine_cannot_unlock_before_the_probe_has_arrived(options: &str) {
    let stack = Stack::new(Terraform, Http, 1);
    let other = Project::with_files(Terraform, 1);
    let mut job = start_with_late_probe(&stack, options);
    stack.stuck.release();
    // A bare apply from start to end, in another directory, gives this one the time to finish.
    other.bare("apply -auto-approve").run().expect_code(0);
    assert!(stack.is_locked());
    stack.backend().release();
    job.wait_for_all().expect_code(0);
    assert_eq!((stack.backend().count("UNLOCK"), stack.is_locked()), (1, false));
}
crate::cases!(the_engine_cannot_unlock_before_the_probe_has_arrived:
    at_the_gate("--journal"), suspended("--no-journal"));

/// The probe is killed, but its request is already on its way, and a later one overtakes it.
#[test]
fn a_cancel_ends_the_probe_and_a_lock_that_it_leaves_all_the_same_is_named() {
    let stack = Stack::new(Terraform, Http, 1);
    let mut job = start_with_late_probe(&stack, "--no-journal");
    job.signal(Signal::SIGTERM);
    stack.stuck.release();
    job.wait_for_all().expect_code(143).expect_told("not-unlocked");
    assert_eq!((stack.backend().count("LOCK"), stack.is_locked()), (2, false));

    stack.backend().release();
    wait_until("the probe's lock", || stack.is_locked());
    let id = stack.backend().lock_id().unwrap();
    stack.recover("").run().expect_code(123).expect_said(&format!("force-unlock {id}"));
    stack.backend().set_lock(None);
    stack.recover("").run().expect_not_told("lock-may-be-ours");
}

#[test]
fn a_refused_push_does_not_release_the_lock_whatever_the_refusal_says() {
    let stack = Stack::new(Terraform, Http, 2);
    leave_rescued_state(&stack);
    stack.backend().from_nth("POST", 1, Mishap::Fail(403, "Request blocked by rule 423, see ticket 409"));
    let id = stack.backend().lock_id();
    stack.recover("").run().expect_code(123).expect_said("has to be pushed first");
    assert_eq!(stack.backend().lock_id(), id);
}

#[test]
fn a_server_that_wants_the_locks_id_gets_the_push_after_the_unlock() {
    let stack = Stack::new(Terraform, Http, 2);
    leave_rescued_state(&stack);
    stack.backend().demand_lock_id_to_write();
    stack.recover("").run().expect_code(0).report().expect("/state/action", "pushed");
    stack.assert_whole();
}

#[test]
fn an_unlock_whose_answer_is_lost_is_not_repeated_on_the_next_jobs_lock() {
    let stack = Stack::new(Terraform, Http, 0);
    stack.start("--no-journal").kill_everything();
    stack.backend().on_next("UNLOCK", Mishap::LoseReply);
    stack.backend().on_nth("LOCK", 2, Mishap::HolderChanges(Backend::rival_lock("rival")));
    let unlocks = stack.backend().count("UNLOCK");
    stack.recover("").run().expect_told("foreign-lock");
    assert_eq!(
        (stack.backend().lock_id().unwrap().as_str(), stack.backend().count("UNLOCK")),
        ("rival", unlocks + 1)
    );
}

#[test]
fn an_unlock_that_a_signal_kills_is_not_repeated_without_a_look() {
    let stack = Stack::new(Terraform, Http, 0);
    stack.start("--no-journal").kill_everything();
    stack.backend().on_next("UNLOCK", Mishap::AnswerLate);
    let mut recover = stack.recover("").spawn();
    stack.backend().wait_until_hanging(&mut recover);
    stack.backend().set_lock(Some(Backend::rival_lock("rival")));
    recover.kill_engine();
    recover.wait().expect_told("foreign-lock");
    assert_eq!(stack.backend().lock_id().unwrap(), "rival");
}

fn a_lock_whose_answer_was_lost_is_named(engine: Engine) {
    let (project, backend) = (Project::new(engine), Backend::start());
    project.configure(&[blocks::FIRST, &backend.config()]);
    backend.on_next("LOCK", Mishap::LoseReply);
    let finished = project.belay("", "apply -auto-approve").run().expect_code(1);
    let advice = format!("force-unlock {}", backend.lock_id().unwrap());
    finished.expect_said(&advice);
    project.recover("").run().expect_code(123).expect_said(&advice);
}
crate::cases!(a_lock_whose_answer_was_lost_is_named: terraform(Terraform), opentofu(OpenTofu));

#[test]
fn a_lock_from_before_the_run_is_not_offered_for_release() {
    let stack = Stack::new(Terraform, Http, 1);
    let mut theirs = stack.bare("apply").spawn();
    theirs.wait_for_text("Enter a value");
    let attempts = stack.backend().count("LOCK");
    let mut ours = stack.belay("", "apply -auto-approve -lock-timeout=10m").spawn();
    ours.wait_for("its attempt to lock", |_| stack.backend().count("LOCK") > attempts);
    ours.kill_everything();
    stack.recover("").run().expect_code(0).expect_told("foreign-lock").expect_not_advised("force-unlock");
    assert!(stack.is_locked());
}

#[test]
fn a_lock_that_no_run_here_knows_gets_one_line_of_advice() {
    let (project, backend) = (Project::new(Terraform), Backend::start());
    project.configure(&[blocks::FIRST, &backend.config()]);
    backend.set_lock(Some(Backend::rival_lock("rival")));
    let finished = project.belay("", "apply -auto-approve").run().expect_code(1);
    finished.expect_told("unknown-lock").report().expect("/needs_person", false);
    assert_eq!(backend.count("LOCK"), 1);
}

#[test]
fn a_probe_after_a_failed_lock_is_answered_for_too() {
    let (project, backend) = (Project::new(Terraform), Backend::start());
    project.configure(&[blocks::FIRST, &backend.config()]);
    backend.on_next("LOCK", Mishap::Fail(502, ""));
    backend.from_nth("LOCK", 2, Mishap::LoseReply);
    project.belay("", "apply -auto-approve").run().expect_code(1).expect_told("not-unlocked");
    backend.release();
    project
        .recover("")
        .run()
        .expect_code(123)
        .expect_said(&format!("force-unlock {}", backend.lock_id().unwrap()));
}

#[test]
fn a_lock_from_after_the_engines_death_is_not_offered_for_release() {
    let stack = Stack::new(Terraform, Http, 0);
    stack.backend().set_fault(Fault::HangOnLock);
    let mut job = stack.belay("", "apply -auto-approve").spawn();
    stack.backend().wait_until_hanging(&mut job);
    job.kill_everything();
    stack.backend().set_fault(Fault::None);
    stack.recover("").run().expect_code(123).expect_said("force-unlock");

    stack.backend().set_lock(None);
    let mut theirs = stack.bare("apply").spawn();
    theirs.wait_for_text("Enter a value");
    stack.recover("").run().expect_code(0).expect_told("foreign-lock");
}
