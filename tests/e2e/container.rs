//! tfbelay as PID 1, where signals have no default action and orphans have no other reaper.

use crate::support::{Engine::*, Signal::*, Storage::*, *};

const CONTAINER: &str = "unshare --map-root-user --pid --fork --mount-proc";

fn signal_pid_1(job: &Job, signal: Signal) {
    job.processes().iter().find(|process| process.parent == job.pid()).unwrap().signal(signal);
}

#[test]
fn docker_stop_loses_nothing() {
    let stack = Stack::new(Terraform, Http, 20);
    let mut job =
        stack.start_with(stack.command(&format!("{CONTAINER} tfbelay terraform apply -auto-approve")));
    signal_pid_1(&job, SIGTERM);
    job.wait_for_all().expect_code(143);
    stack.assert_whole();
}

/// When PID 1 exits the kernel kills the rest, so here leaving on time would lose the last write.
#[test]
fn pid_1_stays_for_an_engine_that_is_still_saving() {
    let stack = Stack::new(Terraform, Http, 5);
    let command = format!("{CONTAINER} tfbelay --grace 2 terraform apply -auto-approve");
    let mut job = stack.start_with(stack.command(&command));
    stack.backend().set_fault(Fault::SlowWrites(std::time::Duration::from_secs(2)));
    signal_pid_1(&job, SIGTERM);
    job.wait_for_all().expect_code(143);
    stack.assert_whole();
}

#[test]
fn exit_codes_pass_through() {
    let project = Project::new(Terraform);
    let run = |args: &str| project.command(&format!("{CONTAINER} tfbelay terraform {args}")).run();
    project.write("main.tf", blocks::crash(&project.path("terraform.tfstate")));
    run("version").expect_code(0);
    run("plan -detailed-exitcode").expect_code(2);
    run("apply -auto-approve").expect_code(137);
}

#[test]
fn orphans_are_reaped() {
    let project = Project::new(Terraform);
    // A zombie keeps its entry in /proc until it is reaped.
    let script = "for i in 1 2 3; do sh -c 'sleep 0.1 & echo $!' >> orphans; done
                  for pid in $(cat orphans); do while [ -e /proc/$pid ]; do sleep 0.05; done; done";
    project.write("main.tf", blocks::script("orphans", script));
    project.command(&format!("{CONTAINER} tfbelay terraform apply -auto-approve")).run().expect_code(0);
    assert_eq!(project.read("orphans").lines().count(), 3);
}

#[test]
fn another_container_recovers_from_one_that_was_torn_down() {
    let stack = Stack::new(OpenTofu, Http, 5);
    let mut job = stack
        .start_with(stack.command(&format!("{CONTAINER} tfbelay --no-journal tofu apply -auto-approve")));
    signal_pid_1(&job, SIGKILL);
    job.wait_for_all();
    let recovered = stack.command(&format!("{CONTAINER} tfbelay recover")).reporting().run().expect_code(123);
    let report = recovered.report().expect("/lock/status", "released");
    assert!(!stack.is_locked());
    assert_eq!(report.untracked().len(), 5, "{report}");
}

/// From another PID namespace it can neither see nor signal the run, and must not take it for dead.
#[test]
fn another_container_never_unlocks_under_a_live_engine() {
    let stack = Stack::new(Terraform, Http, 5);
    let mut job = stack.start("--no-journal");
    let lock = stack.backend().lock();
    job.kill_tfbelay();
    stack.command(&format!("{CONTAINER} tfbelay recover --grace 2")).run().expect_code(123);
    assert!(job.processes().iter().any(Process::is_engine));
    assert_eq!(stack.backend().lock(), lock);
}

#[test]
fn it_works_without_a_home_directory() {
    let project = Project::new(Terraform);
    project.write("terraform.tfstate", blocks::state("one", 1));
    project.write("main.tf", [blocks::FIRST, &blocks::crash(&project.path("terraform.tfstate"))].join("\n"));
    let homeless = |launch: Launch| launch.without_env("XDG_STATE_HOME").env("HOME", "/proc/nowhere").run();
    homeless(project.belay("", "apply -auto-approve")).expect_code(137);
    assert!(project.state("terraform.tfstate").addresses().contains("terraform_data.first"));
    let report = homeless(project.recover("")).expect_code(123).report();
    assert_eq!(report.uncertain(), ["terraform_data.crash".into()].into());
}
