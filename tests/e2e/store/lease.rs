//! One writer at a time: live holders, rival rescuers, and holders that are cut off or frozen.

use super::*;
use crate::{
    servers::Verdict,
    support::{Engine::*, Mishap, Signal},
};

#[test]
fn a_live_run_on_another_machine_keeps_its_lock_for_many_leases() {
    let world = World::new(Terraform, 2);
    let (holder, rival) = (world.machine(), world.machine());
    let (mut job, stuck) = world.start(&holder, "--lease 8s");
    let lock = world.backend.lock_id();

    // Each of these watches until the lease is renewed, so together they last for three leases.
    for _ in 0..12 {
        rival.recover("").run().expect_code(0).expect_said("is alive");
    }
    rival.belay("", APPLY).run().expect_code(1).expect_text("Error acquiring the state lock");
    assert_eq!(world.backend.lock_id(), lock);

    stuck.release();
    job.wait_for_all().expect_code(0);
    world.assert_repaired();
    assert_eq!(world.bucket.names(), [""; 0]);
}

#[test]
fn of_five_rescuers_at_once_one_writes() {
    let world = World::new(OpenTofu, 5);
    world.lose(world.machine());
    let rescuers: Vec<Machine> = (0..5).map(|_| world.machine()).collect();

    // Each has fetched the run and sent its claim before any claim arrives.
    for rescuer in &rescuers {
        let is_claim =
            |request: &crate::servers::Request| request.method == "PUT" && !request.body.is_empty();
        rescuer.front.set_rule(move |request| if is_claim(request) { Verdict::Hold } else { Verdict::Pass });
    }
    let mut jobs: Vec<Job> = rescuers.iter().map(|rescuer| rescuer.recover("").spawn()).collect();
    for (job, rescuer) in jobs.iter_mut().zip(&rescuers) {
        job.wait_for("its claim", |_| rescuer.front.is_holding());
    }
    rescuers.iter().for_each(|rescuer| rescuer.front.pass_everything());

    for job in &mut jobs {
        assert_only_the_last_create_is_uncertain(&job.wait_for_all().expect_code(123).report());
    }
    assert_eq!(world.backend.count("POST"), 1);
    world.assert_repaired();
}

/// The backend hangs too, so the engine is still saving when the lease is about to end.
#[test]
fn a_run_that_is_cut_off_from_the_store_is_dead_before_anyone_can_take_it_over() {
    let world = World::new(Terraform, 3);
    let (holder, rescuer) = (world.machine(), world.machine());
    let (mut job, _stuck) = world.start(&holder, "--lease 16s");
    world.backend.from_nth("POST", 1, Mishap::Hang);
    holder.front.set_rule(|_| Verdict::Hold);

    let is_claim = |request: &crate::servers::Request| request.method == "PUT" && !request.body.is_empty();
    rescuer.front.set_rule(move |request| if is_claim(request) { Verdict::Hold } else { Verdict::Pass });
    job.wait_for_text("cannot be renewed");
    let mut rescue = rescuer.recover("").spawn();
    rescue.wait_for("its claim", |_| rescuer.front.is_holding());
    let working: Vec<_> = job.processes().into_iter().filter(|it| it.is_engine() || it.is_provider).collect();
    assert!(working.is_empty(), "{working:#?}");
    assert!(world.backend.is_hanging());

    world.backend.release();
    rescuer.front.pass_everything();
    rescue.wait_for_all().expect_code(123);
    holder.front.pass_everything();
    job.wait_for_all().expect_code(125);
    assert_eq!(world.backend.lock(), None);
    world.assert_repaired();
}

/// Only the store's clock is moved on, so the holder wakes as a paused virtual machine does: believing
/// in its lease. It must learn the truth from the store, whether the run is still there or deleted.
fn a_run_that_is_frozen_taken_over_and_woken_does_no_harm(run_is_deleted: bool) {
    let world = World::new(OpenTofu, 3);
    let (frozen, next) = (world.machine(), world.machine());
    let stuck = frozen.block_last_create();
    frozen.write(
        "more.tf",
        frozen.files("more", 3).replace("count ", "depends_on = [local_file.last]\ncount "),
    );
    let mut job = frozen.belay("--lease 50m", APPLY).spawn();
    stuck.wait_until_blocking(&mut job);
    job.signal_everything(Signal::SIGSTOP);
    world.let_leases_run_out();

    next.belay("", APPLY).run().expect_code(0);
    if run_is_deleted {
        next.recover("--dismiss").run().expect_code(0);
    }
    world.backend.set_lock(Some(Backend::rival_lock("a-later-job")));
    let (state, stored) = (world.backend.raw_state(), world.bucket.names());
    assert_eq!(stored.is_empty(), run_is_deleted);

    stuck.release();
    job.signal_everything(Signal::SIGCONT);
    job.wait_for_all().expect_code(125).expect_said("taken this run over");
    assert!(frozen.objects().is_empty());
    assert_eq!((world.backend.raw_state(), world.bucket.names()), (state, stored));
    assert_eq!(world.backend.lock_id().as_deref(), Some("a-later-job"));
}
crate::cases!(a_run_that_is_frozen_taken_over_and_woken_does_no_harm: still_stored(false), deleted(true));

#[test]
fn a_rescuer_that_dies_is_taken_over_in_its_turn() {
    let world = World::new(Terraform, 3);
    world.lose(world.machine());
    world.backend.on_next("POST", Mishap::AnswerLate);
    let first = world.machine();
    let mut job = first.recover("").spawn();
    world.backend.wait_until_hanging(&mut job);
    job.kill_everything();
    world.backend.release();
    world.let_leases_run_out();

    assert_only_the_last_create_is_uncertain(&world.machine().recover("").run().expect_code(123).report());
    assert_eq!(world.backend.count("POST"), 1);
    world.assert_repaired();
}

#[test]
fn lost_replies_do_not_make_a_run_think_that_it_was_taken_over() {
    let world = World::new(OpenTofu, 3);
    world.bucket.contents().replies_to_lose = usize::MAX;
    world.machine().belay("", APPLY).run().expect_code(0);
    world.assert_repaired();
    assert_eq!(world.bucket.names(), [""; 0]);
}
