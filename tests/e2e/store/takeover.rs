//! A machine is lost, and a job on another repairs its run.

use super::*;
use crate::support::{Engine::*, Fault, Mishap, Signal, wait_until};

/// With a directory the next job has to watch the lease run out. With the bucket it reads the store's clock.
fn after_a_total_kill_the_next_apply_makes_nothing_twice_unnamed(engine: Engine, in_directory: bool) {
    for seed in 0..3 {
        let world = World::new(engine, 60);
        let directory = TempDir::new().unwrap();
        let store = format!("--store file://{}/store --lease 8s", directory.path().display());
        let options = if in_directory { &store } else { "" };
        let made = fastrand::Rng::with_seed(seed + 10 * engine as u64).usize(1..world.count);

        let lost = world.machine();
        let _stuck = lost.block_last_create();
        let mut job = lost.belay(options, APPLY).spawn();
        job.wait_for("enough objects", |_| world.objects().len() >= made);
        job.kill_everything();
        drop(lost);
        world.let_leases_run_out();

        let next = world.machine();
        let finished = next.belay(options, APPLY).run().expect_code(0);
        println!("seed {seed}, killed after {made} objects\n{finished}");
        let named: BTreeSet<_> =
            world.objects().into_keys().filter(|address| finished.said(address)).collect();
        world.assert_each_made_once(&world.backend.state(), &named);
        let made_twice = world.objects().values().filter(|files| files.len() > 1).count();
        assert!(made_twice <= 20, "{made_twice} objects were made twice");
        assert_eq!(world.backend.lock(), None);
    }
}
crate::cases!(after_a_total_kill_the_next_apply_makes_nothing_twice_unnamed:
    terraform_with_a_bucket(Terraform, false), opentofu_with_a_directory(OpenTofu, true));

#[test]
fn report_shows_the_run_and_changes_nothing_and_recover_then_repairs_it() {
    let world = World::new(OpenTofu, 5);
    world.lose(world.machine());
    let (next, lock) = (world.machine(), world.backend.lock_id().unwrap());

    let requests = world.backend.requests();
    assert!(next.report("").uncertain().contains(LAST));
    assert_eq!(world.backend.requests(), requests);
    assert!(next.front.take_requests().iter().all(|request| matches!(&*request.method, "GET" | "HEAD")));

    let report = next.recover("").run().expect_code(123).report();
    let report =
        report.expect("/state/action", "pushed").expect("/lock/status", "released").expect("/lock/id", lock);
    assert_only_the_last_create_is_uncertain(&report);
    world.assert_repaired();

    // The uncertain create is still told on a third machine, until someone dismisses it.
    let (third, writes) = (world.machine(), world.backend.count("POST"));
    assert_only_the_last_create_is_uncertain(&third.recover("").run().expect_code(123).report());
    third.recover("--dismiss").run().expect_code(0);
    assert_eq!((world.bucket.names(), world.backend.count("POST")), (vec![], writes));
}

#[test]
fn the_printed_command_dismisses_the_stored_run_and_not_only_this_machines_copy() {
    let world = World::new(OpenTofu, 1);
    world.lose(world.machine());
    let next = world.machine();
    let url = next.env("TFBELAY_STORE").to_str().unwrap();
    let without_the_variable = |line: &str| next.shell(&format!("unset TFBELAY_STORE; {line}")).run();

    let recovered = without_the_variable(&format!("tfbelay recover --store '{url}'")).expect_code(123);
    let printed = recovered.stderr.lines().find(|line| line.contains(" --dismiss ")).unwrap();
    assert!(!world.bucket.names().is_empty());
    without_the_variable(printed.trim_start_matches("tfbelay:")).expect_code(0);
    assert_eq!(world.bucket.names(), [""; 0]);
}

#[test]
fn a_store_url_with_a_password_is_not_repeated_in_a_command_or_a_report() {
    let world = World::new(OpenTofu, 1);
    let machine = world.machine();
    world.start(&machine, "").0.kill_everything();
    let recovered = machine.recover("--store s3://user:open-sesame@bucket/runs").run().expect_code(123);
    let report = recovered.expect_said("holds credentials").expect_no_text("open-sesame").report();
    assert!(!report.to_string().contains("open-sesame"), "{report}");
}

#[test]
fn a_plan_repairs_too_and_with_credentials_that_only_read_it_warns_and_goes_on() {
    let world = World::new(Terraform, 3);
    world.lose(world.machine());
    let next = world.machine();

    next.allow_only_reads();
    let planned = next.belay("", "plan -lock=false").run().expect_code(0);
    planned.expect_said("storage.objects.create").expect_text("4 to add");

    next.front.pass_everything();
    next.belay("", "plan").run().expect_code(0).expect_said(LAST).expect_text("1 to add");
    world.assert_repaired();
}

#[test]
fn a_plan_that_dies_with_its_machine_leaves_no_lock_and_nothing_stored() {
    let world = World::new(OpenTofu, 1);
    let lost = world.machine();
    let fifo = lost.outside("never-written");
    nix::unistd::mkfifo(&fifo, nix::sys::stat::Mode::S_IRWXU).unwrap();
    lost.write("read.tf", format!(r#"data "local_file" "slow" {{ filename = "{}" }}"#, fifo.display()));
    let mut job = lost.belay("", "plan").spawn();
    job.wait_for("the lock's ID in the store", |_| {
        world.backend.lock_id().is_some_and(|id| world.bucket.holds(&id))
    });
    job.kill_everything();
    world.let_leases_run_out();

    world.machine().belay("", APPLY).run().expect_code(0);
    world.assert_repaired();
    assert_eq!(world.bucket.names(), [""; 0]);
}

#[test]
fn on_the_same_machine_recover_needs_no_wait_for_the_lease() {
    let world = World::new(Terraform, 3);
    let machine = world.machine();
    world.start(&machine, "--lease 1h").0.kill_everything();
    assert_only_the_last_create_is_uncertain(&machine.recover("").run().expect_code(123).report());
    world.assert_repaired();
    machine.recover("--dismiss").run().expect_code(0);
    assert_eq!(world.bucket.names(), [""; 0]);
}

/// The run is paused at first, and ended when the pause has reached its limit.
#[test]
fn credentials_that_expire_in_mid_apply_lose_nothing_that_was_stored() {
    let world = World::new(Terraform, 5);
    let expired = world.machine();
    let (mut job, _stuck) = world.start(&expired, "--lease 3s");
    expired.front.set_rule(|_| Verdict::Refuse);
    world.backend.set_fault(Fault::Forbidden);
    job.wait_for_all().expect_code(125).expect_told("run-paused").expect_said("storage.objects.create");
    assert!(world.backend.state().addresses().is_empty());
    drop(expired);

    world.backend.set_fault(Fault::None);
    world.let_leases_run_out();
    world.machine().belay("", APPLY).run().expect_code(0).expect_said(LAST);
    world.assert_repaired();
}

/// Terraform 0.12 gets no journal.
#[test]
fn without_a_journal_rescued_state_is_stored_and_the_next_job_pushes_it() {
    let world = World::new(Terraform0_12, 3);
    let first = world.machine();
    world.backend.set_fault(Fault::None);
    let (mut job, stuck) = world.start(&first, "--lease 1h");
    world.backend.wait_for_known_lock(&first, &mut job);
    world.backend.set_fault(Fault::Forbidden);
    stuck.release();
    job.wait_for_all().expect_code(1);
    drop(first);
    world.backend.set_fault(Fault::None);

    // The run gave its lease up, so nobody waits for that hour.
    world.machine().recover("").run().expect_code(0).report().expect("/state/action", "pushed");
    world.assert_repaired();
    assert_eq!(world.bucket.names(), [""; 0]);
}

#[test]
fn without_a_journal_the_stored_output_still_names_the_objects() {
    let world = World::new(Terraform0_12, 3);
    let lost = world.machine();
    let (mut job, _stuck) = world.start(&lost, "");
    let lock = world.backend.lock_id().unwrap();
    wait_until("the output to be stored", || {
        world.bucket.holds(&lock) && world.bucket.holds("last: Creating")
    });
    job.kill_everything();
    world.let_leases_run_out();

    let next = world.machine();
    let recovered = next.recover("").run().expect_code(123).expect_said("This record is incomplete");
    let report = recovered.report().expect("/lock/status", "released");
    assert_eq!(report.untracked(), world.objects().into_keys().collect());
}

#[test]
fn a_half_applied_saved_plan_is_refused_on_every_machine() {
    let world = World::new(Terraform, 3);
    let first = world.machine();
    let stuck = first.block_last_create();
    first.belay("", "plan -out=saved").run().expect_code(0);
    let plan = fs::read(first.path("saved")).unwrap();
    let mut job = first.belay("", "apply saved").spawn();
    stuck.wait_until_blocking(&mut job);
    job.kill_everything();
    world.let_leases_run_out();

    let apply_again = || {
        let machine = world.machine();
        machine.write("saved", &plan);
        machine.belay("", "apply saved").run().expect_code(125).expect_said("Make a new plan");
        machine
    };
    apply_again().recover("--dismiss").run().expect_code(0);
    apply_again();
    world.assert_repaired();
}

#[test]
fn a_state_that_someone_else_has_changed_meanwhile_is_left_alone() {
    let world = World::new(OpenTofu, 3);
    world.lose(world.machine());
    world.backend.set_lock(None);
    let next = world.machine();
    next.bare("apply -auto-approve -target=local_file.f[0]").run().expect_code(0);
    let theirs = world.backend.raw_state();

    next.recover("").run().expect_code(123);
    assert_eq!(world.backend.raw_state(), theirs);
    assert!(!world.bucket.names().is_empty());
}

#[test]
fn a_job_that_waits_for_a_lease_says_so_and_obeys_a_stop() {
    let world = World::new(OpenTofu, 1);
    world.start(&world.machine(), "--lease 1h").0.kill_everything();
    let (next, stored) = (world.machine(), world.bucket.names());
    let mut job = next.belay("", APPLY).spawn();
    job.wait_for_text("its lease");
    job.signal(Signal::SIGTERM);
    job.wait_for_all().expect_code(143);
    assert_eq!(world.bucket.names(), stored);
    assert!(world.backend.lock().is_some());
}

#[test]
fn a_machine_that_comes_back_does_not_repeat_what_was_done_elsewhere() {
    let world = World::new(Terraform, 3);
    let (first, second) = (world.machine(), world.machine());
    let (mut job, stuck) = world.start(&first, "");
    job.kill_everything();
    stuck.release();
    world.let_leases_run_out();
    second.belay("", APPLY).run().expect_code(0);
    second.belay("", "destroy -auto-approve").run().expect_code(0);

    let writes = world.backend.count("POST");
    assert_only_the_last_create_is_uncertain(&first.recover("").run().expect_code(123).report());
    assert_eq!(world.backend.count("POST"), writes);
    second.recover("--dismiss").run().expect_code(0);
    first.belay("", APPLY).run().expect_code(0);
    world.assert_repaired();
}

#[test]
fn only_recover_restores_a_local_state() {
    let world = World::new(OpenTofu, 3);
    let lost = world.machine_with_local_state();
    lost.bare("apply -auto-approve -target=local_file.f[0]").run().expect_code(0);
    world.start(&lost, "").0.kill_everything();
    drop(lost);
    world.let_leases_run_out();

    let other = world.machine_with_local_state();
    other
        .belay("", "apply -auto-approve -refresh-only")
        .run()
        .expect_code(0)
        .expect_said("restores a local state");
    assert!(!fs::read_to_string(other.path("terraform.tfstate")).unwrap_or_default().contains("local_file"));

    let next = world.machine_with_local_state();
    assert_only_the_last_create_is_uncertain(&next.recover("").run().expect_code(123).report());
    world.assert_each_made_once(&next.state("terraform.tfstate"), &BTreeSet::new());
}

/// Two projects have the same backend address, which leads to another server for each.
#[test]
fn a_run_is_not_repaired_into_an_empty_state_that_does_not_have_its_lock() {
    let world = World::new(OpenTofu, 2);
    world.lose(world.machine());
    let (lock, other) = (world.backend.lock(), world.machine());
    world.backend.set_lock(None);
    other
        .belay("", "plan")
        .run()
        .expect_code(0)
        .expect_said("may be another project's")
        .expect_text("3 to add");
    let refused = other.belay("", APPLY).run().expect_code(125).expect_said("tfbelay recover --store");
    let run = refused.stderr.split_once("run ").unwrap().1.split(' ').next().unwrap();
    other
        .belay("", APPLY)
        .env("TFBELAY_DISMISS", run)
        .run()
        .expect_code(125)
        .expect_said("may be another project's");
    assert_eq!(world.backend.count("POST"), 0);

    world.backend.set_lock(lock);
    world.machine().belay("", APPLY).run().expect_code(0);
    world.assert_repaired();
}

#[test]
fn this_machine_s_copy_needs_the_store_s_lease_and_is_repaired_even_if_the_store_has_lost_it() {
    let world = World::new(Terraform, 2);
    let machine = world.machine();
    world.start(&machine, "").0.kill_everything();
    let without_store = machine.recover("").without_env("TFBELAY_STORE").run();
    without_store.expect_code(123).expect_said("tfbelay recover --store gs://bucket/runs");
    assert_eq!(world.backend.count("POST"), 0);

    world.bucket.contents().objects.clear();
    assert_only_the_last_create_is_uncertain(&machine.recover("").run().expect_code(123).report());
    world.assert_repaired();
}

#[test]
fn recover_in_another_checkout_on_the_same_machine_leaves_a_live_run_and_repairs_a_dead_one() {
    let world = World::new(OpenTofu, 2);
    let (first, mut second) = (world.machine(), world.machine());
    second.set_env("XDG_STATE_HOME", first.env("XDG_STATE_HOME"));
    let (mut job, _stuck) = world.start(&first, "");
    second.recover("").run().expect_code(0).expect_said("still going").expect_not_told("nothing-to-recover");
    job.kill_everything();
    assert_only_the_last_create_is_uncertain(&second.recover("").run().expect_code(123).report());
    world.assert_repaired();
}

#[test]
fn with_a_resource_that_passes_no_relay_the_report_says_that_it_may_be_incomplete() {
    let world = World::new(Terraform, 1);
    let lost = world.machine();
    lost.write("built-in.tf", crate::support::blocks::FIRST);
    world.lose(lost);
    world.machine().recover("").run().expect_code(123).expect_said("This record is incomplete");
}

#[test]
fn assume_dead_repairs_this_machine_s_copy_without_the_store() {
    let world = World::new(OpenTofu, 1);
    let machine = world.machine();
    world.start(&machine, "").0.kill_everything();
    machine.recover("--assume-dead").without_env("TFBELAY_STORE").run().expect_code(123);
    world.assert_repaired();
}

/// Its lock has gone, and with no baseline nothing shows that the state there now is the one that it ran on.
#[test]
fn a_run_with_no_baseline_is_not_taken_for_a_projects_first() {
    let world = World::new(Terraform, 2);
    let lost = world.machine();
    lost.bare("apply -auto-approve -target=local_file.f[0]").run().expect_code(0);
    world.backend.from_nth("PULL", 1, Mishap::Fail(403, ""));
    let (mut job, _stuck) = world.start(&lost, "");
    job.wait_for("the output in the store", |_| world.bucket.holds("local_file.last: Creating"));
    job.kill_everything();
    world.backend.release();
    world.backend.set_lock(None);
    world.let_leases_run_out();

    let next = world.machine();
    next.belay("", APPLY).run().expect_code(125).expect_said("tfbelay recover");
    assert!(next.recover("").run().expect_code(123).report().untracked().contains("local_file.f[1]"));
}

#[test]
fn a_job_may_dismiss_a_first_run_that_has_left_an_empty_state_and_no_lock() {
    let world = World::new(OpenTofu, 0);
    world.lose(world.machine());
    let run = world.machine().recover("").run().expect_code(123).report()["run"].as_str().unwrap().to_owned();
    world.machine().belay("", APPLY).run().expect_code(125).expect_said("may be another project's");

    world.machine().belay("", APPLY).env("TFBELAY_DISMISS", run).run().expect_code(0);
    assert_eq!(world.bucket.names(), [""; 0]);
}
