//! Before anything changes, the supervisor learns the lock's ID and reads the starting state.

use super::*;
use crate::{
    servers::{Front, Verdict, moto},
    support::Engine::*,
};

fn remote_project(engine: Engine) -> (Project, Backend) {
    let (project, backend) = (Project::new(engine), Backend::start());
    project.configure(&[&backend.config(), &project.files("f", 1)]);
    (project, backend)
}

/// The first request to lock is the engine's, and the second is the supervisor's look.
fn nothing_changes_until_the_lock_is_known(engine: Engine, args: &str) {
    let (project, backend) = remote_project(engine);
    project.bare("plan -out=saved").run().expect_code(0);
    let other = Project::with_files(engine, 1);
    backend.on_nth("LOCK", 2, Mishap::ArriveLate);
    let mut job = project.belay("--journal", args).spawn();
    backend.wait_until_hanging(&mut job);
    // A bare apply from start to end, in another directory, gives this one time to go wrong.
    other.bare(APPLY).run().expect_code(0);
    assert!(project.objects().is_empty());

    backend.release();
    job.wait_for_all().expect_code(0).expect_not_told("no-journal");
    assert_eq!((project.objects().len(), backend.lock()), (1, None));
}
crate::cases!(nothing_changes_until_the_lock_is_known:
    after_a_plan(Terraform, APPLY),
    from_a_saved_plan(OpenTofu, "apply saved"),
);

#[test]
fn a_cancel_gets_the_engine_away_from_a_gate_whose_backend_hangs() {
    let (project, backend) = remote_project(Terraform);
    backend.on_nth("LOCK", 2, Mishap::Hang);
    let mut job = project.belay("--journal --grace 100s", APPLY).spawn();
    backend.wait_until_hanging(&mut job);
    job.signal(Signal::SIGTERM);
    wait_until("the engine to unlock", || backend.lock().is_none());
    backend.release();
    job.wait_for_all().expect_code(143).expect_not_told("providers-killed");
    assert!(project.objects().is_empty());
}

/// An apply with a store is blocked in one create, and three more are to follow it.
fn apply_with_a_store(options: &str) -> (Stack, Front, Job) {
    let front = Front::start(|request| request.send(moto::address()));
    let mut stack = Stack::new(Terraform, Storage::Http, 1);
    stack.write("more.tf", stack.files("g", 3).replace("count ", "depends_on = [local_file.stuck]\n count "));
    stack.set_env(
        "TFBELAY_STORE",
        format!("s3://{}/runs?endpoint=http://{}", moto::new_bucket(), front.address()),
    );
    for (name, value) in [
        ("AWS_ACCESS_KEY_ID", "test"),
        ("AWS_SECRET_ACCESS_KEY", "test"),
        ("AWS_REGION", "us-east-1"),
        ("AWS_EC2_METADATA_DISABLED", "true"),
    ] {
        stack.set_env(name, value);
    }
    let job = stack.start(options);
    (stack, front, job)
}

#[test]
fn no_change_gets_past_a_store_that_hangs_and_a_cancelled_engine_still_saves() {
    let (stack, front, mut job) = apply_with_a_store("--lease 1h --grace 12s");
    front.set_rule(|_| Verdict::Hold);
    stack.stuck.release();
    job.wait_for("the intents", |_| {
        ["g 0", "g 1", "g 2"].iter().all(|it| stack.run_files_with("journal", it) == 1)
    });
    job.signal(Signal::SIGTERM);
    job.wait_for_text("tfbelay did not make this change");
    wait_until("the engine to unlock", || !stack.is_locked());

    job.wait().expect_code(143);
    assert_eq!(stack.objects(), ["f-0".to_owned()].into());
    assert_eq!(stack.saved_state().addresses(), ["local_file.f[0]".to_owned(), stack.stuck.address()].into());
}

#[test]
fn with_a_store_no_change_is_made_once_the_supervisor_has_gone() {
    let (stack, _front, mut job) = apply_with_a_store("");
    kill_supervisor(&mut job);
    stack.stuck.release();
    job.wait_for_all();
    assert_eq!(stack.objects(), ["f-0".to_owned()].into());
    assert_eq!(stack.saved_state().addresses(), ["local_file.f[0]".to_owned(), stack.stuck.address()].into());
}
