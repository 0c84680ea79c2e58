//! A step that calls tfbelay from a shell, which takes the signal and passes nothing on.

use super::{assert_comes_down_whole, remote_stack};
use crate::support::{Engine::*, *};

fn the_death_of_the_shell_is_the_stop_request(on_a_terminal: bool) {
    let stack = remote_stack(Terraform);
    stack.write("step.sh", "tfbelay -- terraform apply -auto-approve\necho done\n");
    let step = stack.command("bash -e step.sh").env("CI", "true");
    let mut job = stack.start_with(if on_a_terminal { step.terminal(500, 500) } else { step }.reporting());

    job.signal(Signal::SIGTERM);

    assert_comes_down_whole(&stack, &mut job).report().expect("/outcome", "stopped");
}
crate::cases!(the_death_of_the_shell_is_the_stop_request: on_pipes(false), on_a_terminal(true));

fn a_run_put_in_the_background_keeps_going(line: &str) {
    let stack = remote_stack(Terraform);
    let mut job = stack.start_with(stack.shell(&format!("{line}\nread -r")).env("CI", "true").reporting());

    job.signal(Signal::SIGKILL);
    job.wait();
    // A stop would have ended the run before the engine's next progress line.
    let progress = |job: &Job| job.output().matches("stuck: Still creating").count();
    let before = progress(&job);
    wait_until("progress, or the end", || progress(&job) > before || job.processes().is_empty());
    stack.stuck.release();

    job.wait_for_all().expect_no_text("Interrupt received").report().expect("/exit_code", 0);
}
crate::cases!(a_run_put_in_the_background_keeps_going:
    with_an_ampersand("tfbelay -- terraform apply -auto-approve &"),
    with_nohup("nohup tfbelay -- terraform apply -auto-approve"),
);

/// The CI system takes the step for over, and starts the job's clean-up.
#[test]
fn the_next_step_waits_for_the_run_that_is_still_stopping() {
    let stack = remote_stack(Terraform);
    let step = stack.shell("tfbelay --grace 1h -- terraform apply -auto-approve; :").env("CI", "true");
    let mut job = stack.start_with(step);
    job.signal(Signal::SIGTERM);
    wait_until("the stop", || job.output().contains("Interrupt received"));

    let mut clean_up = stack.belay("", "destroy -auto-approve").spawn();
    clean_up.wait_for_text("is being stopped");
    stack.stuck.release();

    clean_up.wait_for_all().expect_code(0).expect_told("waiting-for-stopping-run");
    assert_eq!(stack.objects(), [].into());
}
