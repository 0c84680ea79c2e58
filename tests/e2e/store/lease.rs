//! One writer at a time: live holders, rival rescuers, and holders that are cut off or frozen.

use super::*;
use crate::support::{Engine::*, Mishap, Signal};

#[test]
fn a_live_run_on_another_machine_keeps_its_lock_for_many_leases() {
    let world = World::new(Terraform, 2);
    let (holder, rival) = (world.machine(), world.machine());
    let (mut job, stuck) = world.start(&holder, "--lease 8s");
    let lock = world.backend.lock_id();

    // Each of these watches until the lease is renewed, so together they last for three leases.
    for _ in 0..12 {
        rival.recover("").run().expect_code(0).expect_told("stored-run-alive");
    }
    rival.belay("", APPLY).run().expect_code(1).expect_text("Error acquiring the state lock");
    assert_eq!(world.backend.lock_id(), lock);

    stuck.release();
    job.wait_for_all().expect_code(0);
    world.assert_repaired();
    assert_eq!(world.bucket.names(), [""; 0]);
}

/// A pull request's job often has such credentials, and a `recover` as its last step.
#[test]
fn a_job_that_may_only_read_tells_a_live_run_from_a_dead_one() {
    let world = World::new(OpenTofu, 1);
    world.bucket.contents().clock_ahead = bucket::CLOCK_BEHIND;
    let (holder, reader) = (world.machine(), world.machine());
    reader.allow_only_reads();
    let (mut job, _stuck) = world.start(&holder, "--lease 8s");

    reader.recover("").run().expect_code(0).expect_told("stored-run-alive");

    job.kill_everything();
    reader.recover("").run().expect_code(123).expect_said("storage.objects.create");
    assert!(world.backend.lock().is_some() && world.backend.count("POST") == 0);
}

#[test]
fn of_five_rescuers_at_once_one_writes() {
    let world = World::new(OpenTofu, 5);
    world.lose(world.machine());

    // Each has fetched the run and sent its claim before any claim arrives.
    let rescuers: Vec<_> = (0..5).map(|_| world.machine()).collect();
    let mut rescues: Vec<_> = rescuers.iter().map(|rescuer| (rescuer.start_held_rescue(), rescuer)).collect();
    for (job, rescuer) in &mut rescues {
        job.wait_for("its claim", |_| rescuer.front.is_holding());
    }
    rescues.iter().for_each(|(_, rescuer)| rescuer.front.pass_everything());

    for (job, _) in &mut rescues {
        assert_only_the_last_create_is_uncertain(&job.wait_for_all().expect_code(123).report());
    }
    assert_eq!(world.backend.count("POST"), 1);
    world.assert_repaired();
}

/// The engine's last create ends while it is cut off, so it would write its state if it could.
#[test]
fn a_run_that_is_cut_off_from_the_store_and_taken_over_never_writes_again() {
    let world = World::new(Terraform, 3);
    let holder = world.machine();
    let (mut job, stuck) = world.start(&holder, "--lease 24s");
    holder.front.set_rule(|_| Verdict::Hold);

    let (mut rescue, rescuer) = world.start_rescue_up_to_its_claim();
    stuck.release();
    rescuer.front.pass_everything();
    rescue.wait_for_all().expect_code(123);
    assert!(job.processes().iter().any(|process| process.is_engine()));

    holder.front.pass_everything();
    job.wait_for_all().expect_code(125).expect_told("run-paused").expect_told("lease-lost");
    assert_eq!(world.backend.count("POST"), 1);
    world.assert_repaired();
}

#[test]
fn what_finished_while_the_store_was_out_of_reach_comes_back_from_the_runs_own_machine() {
    let world = World::new(Terraform, 1);
    let holder = world.machine();
    let (mut job, stuck) = world.start(&holder, "");
    holder.front.set_rule(|_| Verdict::Hold);
    world.backend.from_nth("POST", 1, Mishap::Hang);
    stuck.release();
    world.backend.wait_until_hanging(&mut job);
    job.kill_everything();
    world.backend.release();
    world.let_leases_run_out();
    let elsewhere = world.machine().recover("").run().expect_code(123).report();
    assert_only_the_last_create_is_uncertain(&elsewhere);

    holder.front.pass_everything();
    let here = holder.recover("").run().expect_code(123).expect_told("journal-refused").report();
    assert_eq!(here.untracked(), [LAST.to_owned()].into(), "{here}");
    holder.recover("--import").run().expect_code(0);
    assert!(world.backend.state().addresses().contains(LAST));
}

/// A provisioner needs neither the relay nor a provider, so nothing else would end this engine.
fn an_engine_that_outlives_tfbelay_is_dead_before_anyone_can_take_its_run_over(options: &str) {
    let world = World::new(OpenTofu, 1);
    let holder = world.machine();
    let endless = r#"resource "terraform_data" "slow" {
                       depends_on = [local_file.f]
                       provisioner "local-exec" { command = "trap '' INT; touch begun; sleep 600" }
                     }"#;
    holder.write("last.tf", endless);
    let mut job = holder.belay(&format!("--lease 24s {options}"), APPLY).spawn();
    job.wait_for("the provisioner", |_| holder.path("begun").exists());
    world.backend.wait_for_known_lock(&holder, &mut job);
    // The engine can then neither save nor leave when it is interrupted.
    world.backend.from_nth("POST", 1, Mishap::Hang);
    job.kill_tfbelay();

    let _rescue = world.start_rescue_up_to_its_claim();
    assert!(!job.processes().iter().any(|process| process.is_engine()), "{:#?}", job.processes());
    assert!(world.backend.is_hanging());
}
crate::cases!(an_engine_that_outlives_tfbelay_is_dead_before_anyone_can_take_its_run_over:
    with_a_journal(""), without_one("--no-journal"));

/// Starts a wrapper that applies one object, and all the others once the file `go` exists.
fn start_two_engines(machine: &Machine, options: &str) -> Job {
    machine.fake_engine(&format!(
        r#"engine='{}'
           case "$*" in *-auto-approve*)
             "$engine" "$@" -target='local_file.f[0]' || exit
             touch between; until [ -e go ]; do sleep 0.05; done
           esac
           exec "$engine" "$@""#,
        Terraform.path().display()
    ));
    let mut job = machine.belay(options, APPLY).spawn();
    job.wait_for("the first engine's end", |_| machine.path("between").exists());
    job
}

#[test]
fn without_a_journal_the_first_engines_summary_is_not_taken_for_the_end_of_a_wrappers_run() {
    let world = World::new(Terraform, 3);
    let lost = world.machine();
    let _stuck = lost.block_last_create();
    let mut job = start_two_engines(&lost, "--no-journal");
    job.wait_for("the summary in the store", |_| world.bucket.holds("Apply complete"));
    lost.front.set_rule(|_| Verdict::Hold);
    lost.write("go", "");
    job.wait_for("the other objects", |_| world.objects().len() == 3);
    job.kill_everything();
    world.let_leases_run_out();
    world.machine().recover("").run().expect_code(123).expect_told("incomplete-end-not-stored");
}

#[test]
fn a_wrappers_second_engine_waits_for_the_store_and_the_record_is_called_incomplete() {
    let world = World::new(Terraform, 3);
    let lost = world.machine();
    let _stuck = lost.block_last_create();
    let mut job = start_two_engines(&lost, "");
    lost.front.set_rule(|_| Verdict::Hold);
    lost.write("go", "");
    job.wait_for_text("waiting for the store");
    assert_eq!(world.objects().len(), 1);

    lost.front.pass_everything();
    job.wait_for("the other objects", |_| world.objects().len() == 3);
    job.kill_everything();
    world.let_leases_run_out();
    world.machine().recover("").run().expect_code(123).expect_told("incomplete-end-not-stored");
}

/// Only the store's clock is moved on, so the holder wakes as a paused virtual machine does: believing
/// in its lease. It must learn the truth from the store, whether the run is still there or deleted.
fn a_run_that_is_frozen_taken_over_and_woken_does_no_harm(run_is_deleted: bool) {
    let world = World::new(OpenTofu, 3);
    let (frozen, next) = (world.machine(), world.machine());
    let stuck = frozen.block_last_create();
    frozen.add_creates_after_the_last();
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
