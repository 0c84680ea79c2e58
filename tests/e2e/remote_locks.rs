//! No lock of ours stays, and no lock of anyone else's is touched.

use serde_json::Value;

use crate::support::{Engine::*, Storage::*, *};

const THEIRS: &str = "0b0b0b0b-1111-2222-3333-444444444444";

/// A lock that differs from `ours` in nothing but its ID.
fn twin(ours: Option<Value>) -> Option<Value> {
    let mut lock = ours.unwrap();
    lock["ID"] = THEIRS.into();
    Some(lock)
}

fn ours_is_released_when_the_engine_is_killed(engine: Engine) {
    let stack = Stack::new(engine, Http, 2);
    let mut job = stack.start("--no-journal");
    let id = stack.backend().lock_id().unwrap();
    job.kill_engine();
    job.wait().expect_code(137).report().expect("/lock/status", "released").expect("/lock/id", id);
    assert!(!stack.is_locked() && !job.processes().iter().any(|process| process.is_provider));
}
crate::cases!(ours_is_released_when_the_engine_is_killed:
    terraform_0_12(Terraform0_12), terraform_1_5(Terraform1_5), terraform(Terraform), opentofu(OpenTofu));

#[test]
fn ours_is_released_after_a_kill_at_the_approval_prompt() {
    let (project, backend) = (Project::new(Terraform), Backend::start());
    project.configure(&[blocks::FIRST, &backend.config()]);
    let mut job = project.belay("", "apply").spawn();
    backend.wait_for_known_lock(&project, &mut job);
    job.kill_everything();
    project.recover("").run().expect_code(0);
    assert_eq!(backend.lock(), None);
}

#[test]
fn a_killed_plan_s_lock_is_released_too() {
    let (project, backend) = (Project::new(OpenTofu), Backend::start());
    project.command("mkfifo ../unwritten").run().expect_code(0);
    project.configure(&[r#"data "local_file" "d" { filename = "../unwritten" }"#, &backend.config()]);
    let mut job = project.belay("", "plan").env("TF_CLI_ARGS", "-input=false -parallelism=2").spawn();
    backend.wait_for_known_lock(&project, &mut job);
    job.kill_everything();
    project.recover("").env("TF_CLI_ARGS", "-input=false -parallelism=2").run().expect_code(0);
    assert_eq!(backend.lock(), None);
}

/// Someone breaks our dead lock by hand and starts an apply, as the same user on the same host.
fn one_taken_after_ours_stays_and_is_named(engine: Engine) {
    let stack = Stack::new(engine, Http, 2);
    stack.start("--no-journal").kill_everything();
    stack.backend().set_lock(None);
    let mut theirs = stack.bare("apply -auto-approve").spawn();
    stack.stuck.wait_until_blocking(&mut theirs);
    let (id, unlocks) = (stack.backend().lock_id().unwrap(), stack.backend().count("UNLOCK"));

    let recovered = stack.recover("--assume-dead").run().expect_code(123).expect_said(&id);
    recovered.expect_not_advised("force-unlock").report().expect("/lock/status", "none");
    stack.recover("").run().expect_code(123);
    assert_ne!(stack.belay("", "plan").run().code, 0);
    assert_eq!((stack.backend().lock_id(), stack.backend().count("UNLOCK")), (Some(id), unlocks));
    stack.stuck.release();
    theirs.wait().expect_code(0);
}
crate::cases!(one_taken_after_ours_stays_and_is_named: terraform(Terraform), opentofu(OpenTofu));

#[test]
fn one_that_replaced_ours_during_the_run_stays() {
    let stack = Stack::new(Terraform, Http, 2);
    let mut job = stack.start("--no-journal");
    stack.backend().set_lock(twin(stack.backend().lock()));
    job.kill_engine();
    job.wait_for_all().expect_code(137).expect_said(THEIRS);
    assert_eq!(stack.backend().lock_id().unwrap(), THEIRS);
}

/// Their lock is taken after our run starts, by the same user, host, version and operation.
fn one_met_with_locking_off_stays(args: &str, variable: &str) {
    let stack = Stack::new(Terraform, Http, 2);
    let mut ours = stack.belay("--no-journal", args).env("TF_CLI_ARGS_apply", variable).spawn();
    ours.wait_for_text("Enter a value");
    let mut theirs = stack.bare("apply").spawn();
    theirs.wait_for_text("Enter a value");
    let id = stack.backend().lock_id().unwrap();
    ours.send("yes\n");
    stack.stuck.wait_until_blocking(&mut ours);
    ours.kill_everything();
    stack.recover("").run().expect_code(123).expect_not_advised("force-unlock");
    assert_eq!(stack.backend().lock_id(), Some(id));
}
crate::cases!(one_met_with_locking_off_stays:
    by_a_flag("apply -lock=false", ""), by_the_environment("apply", "--lock=0"));

/// While the engine waits for a lock, the holder is anyone but us.
fn one_that_our_engine_waits_for_stays(engine: Engine) {
    let stack = Stack::new(engine, Http, 2);
    let mut theirs = stack.bare("apply").spawn();
    theirs.wait_for_text("Enter a value");
    let (lock, attempts) = (stack.backend().lock(), stack.backend().count("LOCK"));
    let mut ours = stack.belay("", "apply -auto-approve -lock-timeout=10m").spawn();
    ours.wait_for("a third attempt", |_| stack.backend().count("LOCK") >= attempts + 3);
    ours.kill_engine();
    ours.wait_for_all().expect_code(137);
    stack.recover("").run();
    assert_eq!(stack.backend().lock(), lock);
}
crate::cases!(one_that_our_engine_waits_for_stays: terraform(Terraform), opentofu(OpenTofu));

#[test]
fn ours_is_learnt_after_waiting_for_someone_else_s() {
    let stack = Stack::new(Terraform, Http, 2);
    let mut theirs = stack.bare("apply").spawn();
    theirs.wait_for_text("Enter a value");
    let mut ours = stack.belay("--no-journal", "apply -auto-approve -lock-timeout=10m").spawn();
    ours.wait_for_text("Acquiring state lock");
    theirs.send("no\n");
    stack.stuck.wait_until_blocking(&mut ours);
    stack.backend().wait_for_known_lock(&stack, &mut ours);
    ours.kill_engine();
    ours.wait_for_all().report().expect("/lock/status", "released");
}

/// Points the data directory at a second backend, on which a run of the same kind holds the lock.
fn repoint(stack: &Stack, other: &Backend) -> Job {
    stack.write("main.tf", [stack.files("f", 2), other.config()].join("\n"));
    stack.init("-reconfigure");
    let mut theirs = stack.bare("apply").spawn();
    theirs.wait_for_text("Enter a value");
    theirs
}

#[test]
fn a_saved_plan_for_another_backend_does_not_mix_their_locks_up() {
    let (stack, other) = (Stack::new(Terraform, Http, 2), Backend::start());
    stack.bare("plan -out=saved").run().expect_code(0);
    let _theirs = repoint(&stack, &other);
    let lock = other.lock();
    let mut ours = stack.belay("", "apply saved").spawn();
    stack.stuck.wait_until_blocking(&mut ours);
    ours.kill_engine();
    let report = ours.wait_for_all().expect_code(137).report();
    stack.recover("").run().expect_code(123);
    assert_eq!((other.lock(), other.count("UNLOCK")), (lock, 0));
    stack.assert_accounted_for(&stack.saved_state(), &report);
    assert!(!stack.is_locked() || report["lock"]["status"] == "held", "{report}");
}

/// `auto` would put the run beside the directory's state, where no job on the plan's state looks.
#[test]
fn a_saved_plan_for_another_backend_goes_without_an_automatic_store() {
    let (stack, other) = (Stack::new(Terraform, Http, 1), Backend::start());
    stack.stuck.release();
    stack.bare("plan -out=saved").run().expect_code(0);
    let _theirs = repoint(&stack, &other);
    let finished = stack.belay("--store auto", "apply saved").run().expect_code(0);
    let says_why = |line: &str| line.contains("without the store") && line.contains("for another backend");
    assert!(finished.stderr.lines().any(says_why), "{finished}");
}

#[test]
fn recover_does_not_follow_the_data_directory_to_another_backend() {
    let (stack, other) = (Stack::new(Terraform, Http, 2), Backend::start());
    stack.start("--no-journal").kill_everything();
    drop(repoint(&stack, &other));
    // Even the same ID there would be another lock.
    other.set_lock(stack.backend().lock());
    stack.recover("").run().expect_code(123).expect_said("backend");
    assert_eq!(other.count("UNLOCK"), 0);
}

/// The kill benchmark meets this at seed 993.
#[test]
fn without_proof_it_prints_the_holder_and_a_command_that_works() {
    let stack = Stack::new(Terraform, Http, 2);
    stack.backend().set_fault(Fault::HangOnLock);
    let mut job = stack.belay("", "apply -auto-approve").spawn();
    job.wait_for("the lock", |_| stack.backend().is_hanging());
    job.kill_everything();
    stack.backend().set_fault(Fault::None);
    let lock = stack.backend().lock().unwrap();

    let recovered = stack.recover("").run().expect_code(123).expect_said(lock["Who"].as_str().unwrap());
    assert!(stack.is_locked());
    let advice = recovered.stderr.lines().find(|line| line.contains("force-unlock")).unwrap();
    let mut unlock = stack.shell(advice.trim_start_matches("tfbelay:")).spawn();
    unlock.send("yes\n");
    unlock.wait().expect_code(0);
    assert!(!stack.is_locked());
    stack.recover("").run().expect_code(0);
}

#[test]
fn ours_stays_on_record_until_the_backend_answers_again() {
    let stack = Stack::new(OpenTofu, Http, 0);
    stack.start("").kill_everything();
    let id = stack.backend().lock_id().unwrap();
    stack.backend().set_fault(Fault::Forbidden);
    stack.recover("").run().expect_code(123).expect_said(&id).report().expect("/lock/status", "held");
    stack.backend().set_fault(Fault::None);
    stack.recover("").run().report().expect("/lock/status", "released");
    assert!(!stack.is_locked());
}

/// A probe that finds the lock free takes it for a moment, which would fail a colleague's run or our next one.
#[test]
fn quick_runs_back_to_back_never_meet_a_probe_s_lock() {
    let (project, backend) = (Project::new(Terraform), Backend::start());
    project.configure(&[blocks::FIRST, &backend.config()]);
    for _ in 0..6 {
        project.belay("", "apply -auto-approve -replace=terraform_data.first").run().expect_code(0);
        assert_eq!(backend.lock(), None);
    }
}

fn ours_is_released_behind_a_wrapper_that_hides_the_kill(code: u8) {
    let stack = Stack::new(Terraform, Http, 2);
    let engine = Terraform.path();
    let wrapper =
        format!("#!/bin/sh\n'{}' \"$@\"\nend=$?\nexit $((end > 128 ? {code} : end))\n", engine.display());
    stack.write_executable("../wrapper/terraform", &wrapper);
    let mut job = stack.start_with(
        stack.command("tfbelay --no-journal ../wrapper/terraform apply -auto-approve").reporting(),
    );
    let youngest = job.processes().into_iter().rfind(|it| it.is_engine() && it.name != "sh");
    youngest.unwrap().signal(Signal::SIGKILL);
    let finished = job.wait_for_all();
    assert_ne!(finished.code, 0);
    assert_eq!(finished.report().expect("/lock/status", "released").untracked().len(), 2);
}
crate::cases!(ours_is_released_behind_a_wrapper_that_hides_the_kill: as_a_failure(1), as_a_success(0));
