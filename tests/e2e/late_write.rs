//! The engine is killed during its last write, which the backend finishes without it.
//! The kill benchmark meets this at seeds 125, 593, 628 and 880.

use std::time::{Duration, Instant};

use crate::support::{Engine::*, Storage::*, *};

fn start_until_last_write(stack: &Stack) -> Job {
    let mut job = stack.start_with(stack.belay("--no-journal", "apply -auto-approve -no-color"));
    let writes = stack.backend().count("POST");
    stack.backend().set_fault(Fault::HeldWrites);
    stack.stuck.release();
    job.wait_for_text(&format!("{}: Creation complete", stack.stuck.address()));
    job.wait_for("the last write", |_| stack.backend().count("POST") > writes);
    job
}

fn the_lock_is_kept_until_it_lands(engine: Engine, kill_everything: bool) {
    let stack = Stack::new(engine, Http, 3);
    let mut job = start_until_last_write(&stack);
    let killed = Instant::now();
    if kill_everything {
        job.kill_everything();
        job = stack.recover("").spawn();
    } else {
        job.kill_engine();
    }

    job.wait_for_text("to land");
    stack.backend().set_fault(Fault::None);
    wait_until("the unlock", || !stack.is_locked());
    assert!(killed.elapsed() >= Duration::from_secs(5), "the lock went while a write could be under way");

    let report = job.wait().expect_code(if kill_everything { 0 } else { 137 }).report();
    assert_eq!(report.expect("/lock/status", "released").untracked(), [].into());
    stack.assert_whole();
}
crate::cases!(the_lock_is_kept_until_it_lands:
    terraform(Terraform, false), opentofu(OpenTofu, false), by_recover(OpenTofu, true));

#[test]
fn one_that_lands_after_the_report_is_seen_by_recover() {
    let stack = Stack::new(OpenTofu, Http, 3);
    let mut job = start_until_last_write(&stack);
    job.kill_engine();
    let report = job.wait().expect_code(137).expect_told("may-have-died-saving").report();
    assert!(report.untracked().contains(&stack.stuck.address()), "{report}");

    stack.backend().set_fault(Fault::None);
    wait_until("the write to land", || stack.saved_state().addresses().len() == 4);
    let writes = stack.backend().count("POST");

    let report = stack.recover("--import").run().expect_code(0).report();
    assert_eq!((report.untracked(), stack.backend().count("POST")), ([].into(), writes));
}
