//! `tfbelay -- ./deploy.sh`.

use super::{assert_comes_down_whole, remote_stack};
use crate::support::{Engine::*, *};

fn a_script_without_exec_comes_down_whole(engine: Engine, stop: CiStop, code: i32) {
    let stack = remote_stack(engine);
    let script = format!("#!/bin/bash\nset -e\n{} apply -auto-approve\ntouch went-on\n", engine.name());
    stack.write_executable("deploy.sh", &script);
    let mut job = stack.start_with(stack.command("tfbelay -- ./deploy.sh").reporting());

    stop.replay(&mut job).in_time().expect_code(code);

    assert_comes_down_whole(&stack, &mut job);
    assert!(!stack.path("went-on").exists());
}
crate::cases!(a_script_without_exec_comes_down_whole:
    terraform_on_concourse(Terraform, CiStop::concourse(), 143),
    opentofu_on_github(OpenTofu, CiStop::github(), 130),
);

#[test]
fn no_new_engine_starts_and_a_stubborn_script_ends() {
    let stack = remote_stack(Terraform);
    stack.write("next/main.tf", r#"resource "terraform_data" "next" {}"#);
    let script = "trap '' INT TERM HUP
                  terraform apply -auto-approve
                  terraform -chdir=next apply -auto-approve
                  echo \"second apply: $?\"
                  sleep 600";
    stack.write("deploy.sh", script);
    let mut job = stack.start_with(stack.command("tfbelay -- bash deploy.sh").reporting());

    CiStop::concourse().replay(&mut job).in_time().expect_code(143);

    assert_comes_down_whole(&stack, &mut job).expect_no_text("second apply: 0");
    assert!(!stack.path("next/terraform.tfstate").exists());
}

#[test]
fn a_script_with_no_engine_running_is_stopped_and_can_clean_up() {
    let project = Project::new(Terraform);
    project.write("deploy.sh", "trap 'touch cleaned' EXIT; echo ready; sleep 600; true");
    let mut job = project.command("tfbelay -- bash deploy.sh").spawn();
    job.wait_for("the sleep", |job| job.processes().iter().any(|process| process.name == "sleep"));

    CiStop::concourse().replay(&mut job).in_time().expect_code(143);

    job.wait_for_all();
    assert!(project.path("cleaned").exists());
}

/// No call in the loop comes near the timeout by itself.
#[test]
fn one_deadline_covers_the_whole_script() {
    let project = Project::with_files(Terraform, 2);
    project.write("deploy.sh", "while terraform apply -auto-approve; do :; done");

    let mut job = project.command("tfbelay --timeout 4 -- bash deploy.sh").reporting().spawn();

    job.wait_for_all().expect_code(124).report().expect("/outcome", "timed-out");
}

#[test]
fn streams_and_exit_codes_are_the_scripts_own() {
    let project = Project::with_files(Terraform, 1);
    let script = "terraform plan -detailed-exitcode >/dev/null; echo \"plan: $?\"
                  echo yes | terraform apply >/dev/null; echo \"apply: $?\"
                  read -r line; echo \"$line $1\" >&2
                  exit 7";
    project.write("deploy.sh", script);
    let mut job = project.command("tfbelay -- bash deploy.sh --grace").spawn();

    job.send("typed\n");

    let finished = job.wait_for_all().expect_code(7);
    assert_eq!(finished.stdout, "plan: 2\napply: 0\n");
    assert_eq!(without_slow_calls(&finished.stderr), "typed --grace\n");
}

#[test]
fn a_person_answers_the_prompt_of_an_engine_in_a_script() {
    let project = Project::with_files(Terraform, 1);
    project.write("deploy.sh", "terraform apply; read -rp 'Your name? ' name; echo \"thanks, $name\"");
    let mut job = project.command("tfbelay -- bash -e deploy.sh").terminal(40, 100).spawn();

    job.wait_for_text("Enter a value");
    job.send("yes\n");
    job.wait_for_text("Your name?");
    job.send("nobody\n");

    job.wait_for_all().expect_code(0).expect_text("thanks, nobody");
}

#[test]
fn one_recover_covers_every_engine_of_a_killed_script() {
    let mut project = Project::new(Terraform);
    let units = Units::new(&project);
    project.find_providers_offline();
    let script = "for unit in */; do (cd $unit; terraform init; terraform apply -auto-approve) & done; wait";
    project.write("deploy.sh", script);
    let mut job = project.command("tfbelay --no-journal -- bash deploy.sh").spawn();
    units.wait_until_blocking(&mut job);
    units.backends().for_each(|backend| drop(backend.wait_for_known_lock(&project, &mut job)));

    job.kill_everything();
    let report = project.recover("--no-block-on-loss").run().expect_code(123).report();

    assert_eq!((report.untracked().len(), report.uncertain().len()), (20, 2), "{report}");
    assert!(units.backends().all(|backend| backend.lock().is_none()));
}

fn tfbelay_inside_tfbelay_does_no_harm(line: &str) {
    let stack = remote_stack(Terraform);
    let mut job = stack.start_with(stack.command(line).reporting());

    CiStop::concourse().replay(&mut job).in_time().expect_code(143);

    assert_comes_down_whole(&stack, &mut job);
}
crate::cases!(tfbelay_inside_tfbelay_does_no_harm:
    directly("tfbelay -- tfbelay -- terraform apply -auto-approve"),
    in_two_scripts(r#"tfbelay -- bash -c "tfbelay --grace 1h -- bash -c 'terraform apply -auto-approve; :'; :""#),
);

#[test]
fn a_missing_engine_is_not_made_to_look_present() {
    let project = Project::new(Terraform);

    project.command("tfbelay -- bash -c 'command -v tofu'").run().expect_code(1);
}

/// The script calls the engine by its path, past the shims, and would try again.
fn an_engine_called_by_its_path_gets_one_interrupt(broadcast: bool) {
    let stack = remote_stack(Terraform);
    let apply = format!("'{}' apply -auto-approve", Terraform.path().display());
    stack.write("deploy.sh", format!("for try in 1 2 3; do {apply} && break; done; touch went-on"));
    let mut job = stack.command("tfbelay -- bash deploy.sh").spawn();
    stack.stuck.wait_until_blocking(&mut job);

    let hears = |process: &Process| process.name == "tfbelay" || process.is_engine();
    // The engine goes first, so that no delay between two signals lets tfbelay's interrupt get ahead.
    for process in job.processes().iter().rev().filter(|it| broadcast && hears(it)) {
        process.signal(Signal::SIGTERM);
    }
    job.signal(Signal::SIGTERM);

    let finished = job.wait_for_all().expect_code(143).expect_no_text("Two interrupts");
    assert_eq!(finished.stdout.matches("stuck: Creating").count(), 1, "{finished}");
    stack.assert_whole();
    assert!(!stack.path("went-on").exists());
}
crate::cases!(an_engine_called_by_its_path_gets_one_interrupt: from_tfbelay(false), from_the_ci_system(true));

#[test]
fn a_suspended_script_comes_down_when_its_job_is_killed() {
    let stack = remote_stack(Terraform);
    let launch = stack.command("tfbelay -- bash -c 'terraform apply -auto-approve; :'").terminal(24, 80);
    let mut job = stack.start_with(launch.reporting());
    job.signal(Signal::SIGTSTP);
    job.wait_for("a suspended engine", |job| job.processes().iter().any(|it| it.is_engine() && it.suspended));

    job.signal(Signal::SIGKILL);

    assert_comes_down_whole(&stack, &mut job);
}

#[test]
fn a_silent_script_has_a_heartbeat() {
    let project = Project::new(Terraform);
    let mut job = project.command("tfbelay --heartbeat 100ms -- bash -c 'read -r'").spawn();

    job.wait_for_count("still running", 2);

    job.send("\n");
    job.wait().expect_code(0);
}
