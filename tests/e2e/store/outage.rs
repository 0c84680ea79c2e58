//! A store that fails, hangs or disappears must not cost a healthy apply.

use super::*;
use crate::support::{Engine::*, Signal};

#[test]
fn an_outage_of_more_than_a_lease_pauses_the_run_which_then_goes_on() {
    let world = World::new(Terraform, 2);
    let machine = world.machine();
    machine.add_creates_after_the_last();
    let (mut job, stuck) = world.start(&machine, "--lease 4s");
    world.bucket.contents().requests_to_fail = usize::MAX;
    job.wait_for_text("is paused");

    stuck.release();
    job.wait_for("the create in flight to end", |job| !stuck.is_blocking(job));
    assert!(machine.objects().is_empty());

    world.bucket.contents().requests_to_fail = 0;
    job.wait_for_all().expect_code(0).expect_told("run-paused").expect_told("run-resumed");
    assert_eq!((machine.objects().len(), world.backend.state().addresses().len()), (3, 6));
    assert_eq!(world.bucket.names(), [""; 0]);
}

#[test]
fn a_paused_engine_is_not_woken_by_a_cancel_and_the_next_job_repairs_its_run() {
    let world = World::new(OpenTofu, 2);
    let machine = world.machine();
    let (mut job, _stuck) = world.start(&machine, "--lease 4s --grace 2s");
    machine.front.set_rule(|_| Verdict::Hold);
    job.wait_for_text("is paused");
    job.signal(Signal::SIGTERM);
    job.wait_for_all().expect_code(143);
    assert_eq!(world.backend.count("POST"), 0);

    world.let_leases_run_out();
    assert_only_the_last_create_is_uncertain(&world.machine().recover("").run().expect_code(123).report());
    world.assert_repaired();
}

/// With this lease, a request is given a quarter of an hour.
#[test]
fn after_a_cancel_nothing_stays_behind_to_wait_for_a_store_that_hangs() {
    let world = World::new(OpenTofu, 2);
    let machine = world.machine();
    machine.front.set_rule(|_| Verdict::Hold);
    let mut job = machine.belay("--lease 1h", APPLY).spawn();
    job.wait_for("its first request", |_| machine.front.is_holding());
    job.signal(Signal::SIGTERM);
    job.wait_for_all().expect_code(143);

    machine.front.pass_everything();
    let (mut job, _stuck) = world.start(&machine, "--lease 1h --grace 5s");
    machine.front.set_rule(|_| Verdict::Hold);
    job.signal(Signal::SIGTERM);
    job.wait_for_all().expect_code(143);
    world.assert_repaired();
}

#[test]
fn a_short_outage_before_the_apply_is_waited_out() {
    let world = World::new(OpenTofu, 1);
    let machine = world.machine();
    // The listing meets one outage, and the first write another.
    let (bucket, mut outages) = (world.bucket.clone(), vec!["PUT", "GET"]);
    machine.front.set_rule(move |request| {
        if outages.pop_if(|method| *method == request.method).is_some() {
            bucket.contents().requests_to_fail = 10;
        }
        Verdict::Pass
    });
    machine.belay("", APPLY).run().expect_code(0).expect_not_told("going-on-without-store");
    assert!(!world.bucket.contents().written.is_empty());
    world.assert_repaired();
}

/// Its pieces would look like those of a dead run, whose lock the next job releases.
#[test]
fn a_bucket_that_only_seemed_to_be_gone_is_cleared_of_the_run_when_it_comes_back() {
    let world = World::new(OpenTofu, 1);
    let machine = world.machine();
    let (mut job, stuck) = world.start(&machine, "--lease 16s");
    world.bucket.contents().is_deleted = true;
    job.wait_for_text("goes on without the store");
    world.bucket.contents().is_deleted = false;
    job.wait_for("its pieces to go", |_| world.bucket.names().is_empty());
    stuck.release();
    job.wait_for_all().expect_code(0);
    world.assert_repaired();
}

/// As when a `destroy` removes the bucket of its own state.
fn a_run_whose_bucket_goes_finishes_without_it(is_deleted: bool) {
    let world = World::new(OpenTofu, 1);
    let machine = world.machine();
    machine.add_creates_after_the_last();
    let (mut job, stuck) = world.start(&machine, "");
    {
        let mut bucket = world.bucket.contents();
        bucket.objects.clear();
        bucket.is_deleted = is_deleted;
    }
    stuck.release();
    job.wait_for_all().expect_code(0).expect_told("run-left-store").expect_not_told("end-not-stored");
    assert_eq!((machine.objects().len(), world.bucket.names()), (3, vec![]));
    world.assert_repaired();
}
crate::cases!(a_run_whose_bucket_goes_finishes_without_it: emptied(false), deleted(true));
