//! A store that fails, hangs, denies or disappears must not cost a healthy apply.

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
    job.wait_for("the pause", |job| job.processes().iter().any(|it| it.is_engine() && it.suspended));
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
    // The run learns of it from the look that goes with each write. Between that look and its write, it would not.
    let mut bucket = Some(world.bucket.clone());
    machine.front.set_rule(move |request| {
        if let Some(bucket) = bucket.take_if(|_| request.method == "HEAD") {
            let mut contents = bucket.contents();
            contents.objects.clear();
            contents.is_deleted = is_deleted;
        }
        Verdict::Pass
    });
    stuck.release();
    job.wait_for_all().expect_code(0).expect_told("run-left-store").expect_not_told("end-not-stored");
    assert_eq!((machine.objects().len(), world.bucket.names()), (3, vec![]));
    world.assert_repaired();
}
crate::cases!(a_run_whose_bucket_goes_finishes_without_it: emptied(false), deleted(true));

#[test]
fn a_run_that_is_denied_saves_and_unlocks_before_a_rival_may_take_it_over() {
    let world = World::new(Terraform, 2);
    let denied = world.machine();
    denied.add_creates_after_the_last();
    let (mut job, stuck) = world.start(&denied, "--lease 24s");
    denied.front.set_rule(|_| Verdict::Refuse);
    stuck.release();
    job.wait_for_text("waiting for the store");

    let (mut rescue, rival) = world.start_rescue_up_to_its_claim();
    assert!(!job.processes().iter().any(|process| process.is_engine()));
    job.wait_for_all().expect_code(125).expect_told("run-denied").expect_not_told("run-paused");
    assert_eq!((denied.objects().len(), world.backend.state().addresses().len()), (0, 3));
    world.assert_repaired();

    // The store knows only that the last create began. The rival finds it in the state, and has nothing to do.
    let writes = world.backend.count("POST");
    rival.front.pass_everything();
    rescue.wait_for_all().expect_code(0);
    assert_eq!((world.backend.count("POST"), world.bucket.names()), (writes, vec![]));
}

/// A stop would leave the object outside the state and free the lock, so that the next job made it again.
fn a_run_that_is_denied_in_a_create_keeps_its_lock_and_goes_on_later(options: &str) {
    let world = World::new(OpenTofu, 1);
    let denied = world.machine();
    let (mut job, stuck) = world.start(&denied, &format!("--lease 8s {options}"));
    denied.front.set_rule(|_| Verdict::Refuse);
    job.wait_for_text("is paused");
    assert!(stuck.is_blocking(&job) && world.backend.lock().is_some());

    denied.front.pass_everything();
    stuck.release();
    job.wait_for_all().expect_code(0).expect_not_told("run-denied");
    world.assert_repaired();
}
crate::cases!(a_run_that_is_denied_in_a_create_keeps_its_lock_and_goes_on_later:
    with_a_journal(""), without_one("--no-journal"));

#[test]
fn a_run_that_is_denied_in_a_create_that_passes_no_relay_goes_on_later() {
    let world = World::new(OpenTofu, 1);
    let denied = world.machine();
    denied.write(
        "last.tf",
        crate::support::blocks::script("s", "touch begun; until [ -e go ]; do sleep 0.05; done"),
    );
    let mut job = denied.belay("--lease 8s", APPLY).spawn();
    job.wait_for("the provisioner", |_| denied.path("begun").exists());
    denied.front.set_rule(|_| Verdict::Refuse);
    job.wait_for_text("is paused");

    denied.front.pass_everything();
    denied.write("go", "");
    job.wait_for_all().expect_code(0).expect_not_told("run-denied");
}

/// The other objects are destroyed after the policy, whose provisioner waits for the file `go`.
fn a_destroy_of_its_own_access_finishes_and_no_rival_unlocks_it(engine: Engine, by_saved_plan: bool) {
    let world = World::new(engine, 2);
    let (machine, rival) = (world.machine(), world.machine());
    let policy = r#"resource "terraform_data" "policy" {
                      input      = "projects/_/buckets/bucket/objects/*"
                      depends_on = [local_file.f]
                      provisioner "local-exec" {
                        when    = destroy
                        command = "touch begun; until [ -e go ]; do sleep 0.05; done"
                      }
                    }"#;
    machine.write("last.tf", policy);
    machine.bare(APPLY).run().expect_code(0);
    if by_saved_plan {
        machine
            .belay("", "plan -destroy -out=plan")
            .run()
            .expect_code(0)
            .expect_not_told("going-on-without-store");
        // As in a bucket with a retention policy. The rival's credentials can delete what this leaves.
        let deletes_a_piece =
            |request: &Request| request.method == "DELETE" && request.target.ends_with("00000000");
        machine
            .front
            .set_rule(move |request| if deletes_a_piece(request) { Verdict::Refuse } else { Verdict::Pass });
    } else {
        // A run that cannot be closed in the store must not start.
        let is_closing = |request: &Request| request.text().contains(r#""status":"closed""#);
        machine
            .front
            .set_rule(move |request| if is_closing(request) { Verdict::Refuse } else { Verdict::Pass });
        machine.belay("", "destroy -auto-approve").run().expect_code(125).expect_told("store-unusable");
        machine.front.pass_everything();
        world.let_leases_run_out();
    }
    let mut job =
        machine.belay("", if by_saved_plan { "apply plan" } else { "destroy -auto-approve" }).spawn();
    job.wait_for("the provisioner", |_| machine.path("begun").exists());
    machine.front.set_rule(|_| Verdict::Refuse);

    let lock = world.backend.lock_id().unwrap();
    world.let_leases_run_out();
    rival.belay("", APPLY).run().expect_code(1).expect_text("Error acquiring the state lock");
    assert_eq!(world.backend.lock_id(), Some(lock));

    machine.write("go", "");
    job.wait_for_all().expect_code(0).expect_told("going-on-without-store");
    assert!(world.objects().is_empty() && world.backend.state().addresses().is_empty());
    assert_eq!((world.backend.lock(), world.bucket.names()), (None, vec![]));
}
crate::cases!(a_destroy_of_its_own_access_finishes_and_no_rival_unlocks_it:
    direct(OpenTofu, false), saved_plan(Terraform, true));
