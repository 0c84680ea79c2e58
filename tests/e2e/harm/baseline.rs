//! The pull that shows the state as it was before an apply. The engine waits for it, but not for ever.

use crate::support::{Engine::*, Signal::*, Storage::*, *};

const APPLY: &str = "apply -auto-approve";

/// Two files are in the state. The apply's only change is the stuck create.
pub(super) fn stack_with_a_state(engine: Engine) -> Stack {
    let stack = Stack::new(engine, Http, 2);
    stack.bare("apply -auto-approve -target=local_file.f").run().expect_code(0);
    stack
}

#[test]
fn a_pull_that_hangs_is_given_up_and_the_apply_goes_on() {
    let (project, backend) = (Project::new(Terraform), Backend::start());
    project.configure(&[&project.files("f", 1), &backend.config()]);
    backend.on_next("PULL", Mishap::Hang);
    project.belay("", APPLY).run().expect_code(0).expect_told("no-baseline");
    project.assert_nothing_lost(&backend.state());
}

#[test]
fn the_engine_waits_for_the_pull_and_a_cancel_ends_that_wait() {
    let stack = stack_with_a_state(Terraform);
    let locks = stack.backend().count("LOCK");
    stack.backend().from_nth("PULL", 1, Mishap::Hang);
    let mut job = stack.belay("--grace 1h", APPLY).spawn();
    stack.backend().wait_until_hanging(&mut job);
    job.signal(SIGTERM);
    job.wait_for_all().expect_code(143);
    assert_eq!(stack.backend().count("LOCK"), locks);
}

#[test]
fn a_failed_pull_is_tried_again() {
    let stack = stack_with_a_state(Terraform);
    stack.backend().on_next("PULL", Mishap::Fail(502, ""));
    let mut job = stack.start("");
    stack.backend().set_fault(Fault::FailNextWrites(1));
    stack.stuck.release();
    job.wait_for_all().expect_code(1).expect_not_told("no-baseline").expect_told("pushed");
    stack.assert_whole();
}

#[test]
fn with_no_baseline_only_the_runs_own_lock_allows_the_push() {
    let stack = stack_with_a_state(Terraform);
    stack.backend().on_next("PULL", Mishap::Fail(403, ""));
    let mut job = stack.start("--no-journal");
    stack.backend().set_fault(Fault::Forbidden);
    stack.stuck.release();
    job.wait_for_all().expect_code(1).expect_told("no-baseline");
    stack.backend().set_fault(Fault::None);
    stack.recover("").run().expect_code(0).expect_told("pushed");
    stack.assert_whole();
}

/// An object that is replaced, with the create first, whenever the duration of its create changes.
fn replaced(duration: &str) -> String {
    format!(
        r#"resource "time_sleep" "slow" {{
             create_duration = "{duration}"
             triggers        = {{ duration = "{duration}" }}
             lifecycle {{ create_before_destroy = true }}
           }}"#
    )
}

/// The job ahead makes the old object after the baseline has been pulled.
fn a_queued_apply_does_not_take_the_last_jobs_object_for_its_own(options: &str, stop: fn(&mut Job)) {
    let (project, backend) = (Project::new(Terraform), Backend::start());
    project.configure(&[&replaced("1ms"), &backend.config()]);
    project.bare(APPLY).run().expect_code(0);
    let state_of_the_job_ahead = backend.raw_state();
    backend.set_state(None);
    backend.set_lock(Some(Backend::rival_lock("ahead")));
    project.configure(&[&replaced("1h"), &backend.config()]);
    let mut job = project.belay(options, "apply -auto-approve -lock-timeout=10m").spawn();
    job.wait_for_text("Acquiring state lock");
    backend.set_state(state_of_the_job_ahead);
    backend.set_lock(None);
    job.wait_for_text("time_sleep.slow: Still creating");
    stop(&mut job);

    assert_eq!(job.wait_for_all().report().uncertain(), ["time_sleep.slow".to_owned()].into());
}
crate::cases!(a_queued_apply_does_not_take_the_last_jobs_object_for_its_own:
    killed("--no-journal", |job| job.kill_engine()),
    cancelled("--no-journal --grace 1m", |job| job.signal(SIGTERM)),
    with_a_journal("--journal --grace 20", |job| job.signal(SIGTERM)),
);

/// The state has an object at the address, and nothing shows that it is the old one.
#[test]
fn with_no_baseline_a_replacement_in_flight_is_still_named() {
    let (project, backend) = (Project::new(Terraform), Backend::start());
    project.configure(&[&replaced("1ms"), &backend.config()]);
    project.bare(APPLY).run().expect_code(0);
    project.configure(&[&replaced("1h"), &backend.config()]);
    backend.on_next("PULL", Mishap::Fail(403, ""));
    let mut job = project.belay("--no-journal", APPLY).spawn();
    backend.wait_for_known_lock(&project, &mut job);
    job.wait_for_text(blocks::SLOW_STARTED);
    job.kill_engine();

    let report = job.wait_for_all().report().expect("/needs_person", true);
    assert_eq!(report.uncertain(), ["time_sleep.slow".to_owned()].into());
}

#[test]
fn the_journal_needs_no_pull_of_its_own() {
    let stack = stack_with_a_state(OpenTofu);
    let mut job = stack.start_with(stack.belay("--journal", APPLY).env("TFBELAY_DEBUG", "1"));
    assert_eq!(job.kill_everything().stderr.matches("calling the engine: state pull").count(), 1);
}

/// `-concise` hides the changes, so only a new serial could show the apply.
#[test]
fn an_apply_that_cannot_be_checked_without_a_baseline_says_so() {
    let (project, backend) = (Project::new(OpenTofu), Backend::start());
    project.configure(&[&project.files("f", 1), &backend.config()]);
    backend.on_next("PULL", Mishap::Fail(403, ""));
    backend.set_fault(Fault::DropWrites);
    project
        .belay("", "apply -auto-approve -concise")
        .run()
        .expect_code(0)
        .expect_told("no-baseline-to-compare");
}

#[test]
fn recover_does_not_wait_for_the_pull_of_a_dead_supervisor() {
    let stack = stack_with_a_state(Terraform);
    stack.backend().on_next("PULL", Mishap::Hang);
    let mut job = stack.belay("", APPLY).spawn();
    stack.backend().wait_until_hanging(&mut job);
    job.kill_tfbelay();
    stack.recover("").run().expect_code(0).expect_not_told("waiting-for-dead-runs-process");
    job.wait_for_all();
}
