//! A stop behind the relay: no change begins, a delete is told at once, and other changes get time to finish.

use super::*;
use crate::support::{Engine::*, Storage::*};

const CTRL_C: &str = "\x03";

/// A create that ends at once, and in failure, when its provider is asked to stop. Another follows it.
fn sleeping_project(engine: Engine, duration: &str) -> Project {
    let project = Project::new(engine);
    let sleep = format!(
        r#"resource "time_sleep" "slow" {{
             create_duration = "{duration}"
             triggers        = {{ mark = upper("planned value") }}
           }}"#
    );
    let next = project.files("next", 1).replace("count ", "depends_on = [time_sleep.slow]\n count ");
    project.configure(&[&sleep, &next]);
    project
}

/// The engine prints the line just before it makes the call, and an interrupt in between would keep it from that.
fn wait_until_sleeping(project: &Project, job: &mut Job) {
    job.wait_for_text(blocks::SLOW_STARTED);
    job.wait_for("the create's intent", |_| project.run_files_with("journal", "PLANNED VALUE") == 1);
}

fn a_cancel_lets_a_short_create_finish(engine: Engine) {
    let project = sleeping_project(engine, "10s");
    let mut job = project.belay("--journal --grace 100s", APPLY).spawn();
    wait_until_sleeping(&project, &mut job);
    job.signal(Signal::SIGTERM);
    let finished = job.wait_for_all().expect_code(143).expect_text("Interrupt received");

    let state = project.state("terraform.tfstate");
    assert!(state.instances()["time_sleep.slow"].get("status").is_none(), "it is tainted");
    assert_eq!((finished.report().uncertain(), finished.report().untracked()), ([].into(), [].into()));
}
crate::cases!(a_cancel_lets_a_short_create_finish: terraform(Terraform), opentofu(OpenTofu));

#[test]
fn a_create_that_takes_too_long_is_told_to_stop_before_its_provider_is_killed() {
    let project = sleeping_project(Terraform, "1h");
    let mut job = project.belay("--journal --grace 45s", APPLY).spawn();
    wait_until_sleeping(&project, &mut job);
    job.signal(Signal::SIGTERM);
    job.wait_for_all().expect_code(143).expect_text("context canceled").expect_no_text("did not respond");
    assert!(project.objects().is_empty());
}

#[test]
fn an_interrupt_from_someone_else_is_not_held_back_for_ever() {
    let project = sleeping_project(OpenTofu, "1h");
    let mut job = project.belay("--journal", APPLY).spawn();
    wait_until_sleeping(&project, &mut job);
    job.processes()
        .iter()
        .filter(|process| process.is_engine())
        .for_each(|engine| engine.signal(Signal::SIGINT));
    job.wait_for_all().expect_code(1).expect_text("context canceled");
}

#[test]
fn a_persons_second_ctrl_c_passes_the_stop_on() {
    let project = sleeping_project(Terraform, "1h");
    let mut job = project.belay("--journal", APPLY).terminal(24, 200).spawn();
    wait_until_sleeping(&project, &mut job);
    job.send(CTRL_C);
    job.wait_for_text("Another Ctrl-C asks the providers");
    job.wait_for_text("waiting for time_sleep.slow");
    job.send(CTRL_C);
    job.wait_for_all().expect_code(130).expect_text("context canceled").expect_no_text("did not respond");
}

fn a_provider_that_ignores_the_stop_is_killed_and_the_engine_saves(storage: Storage) {
    let stack = Stack::new(Terraform, storage, 3);
    let mut job = stack.start("--journal");
    CiStop::concourse().replay(&mut job).in_time().expect_code(143);
    let report = job.wait_for_all().report();
    stack.assert_whole();
    assert_eq!(report.uncertain(), [stack.stuck.address()].into());
}
crate::cases!(a_provider_that_ignores_the_stop_is_killed_and_the_engine_saves: remote(Http));

#[test]
fn the_relay_outlives_a_signal_to_every_process() {
    let stack = Stack::new(OpenTofu, Http, 3);
    let mut job = stack.start("--journal --grace 100s");
    job.signal_everything(Signal::SIGINT);
    job.wait_for_text("Interrupt received");
    stack.stuck.release();
    job.wait_for_all().expect_code(130).expect_not_told("relay-died");
    assert!(stack.saved_state().addresses().contains(&stack.stuck.address()));
    stack.assert_whole();
}

/// Only tfbelay's own processes are signalled, so it waits two seconds for a word from the engine before it
/// sends the interrupt. The create in flight finishes in that time, and twenty others are waiting for it.
fn no_change_begins_after_a_stop_request(engine: Engine, options: &str) {
    let project = Project::new(engine);
    let stuck = project.stuck("first");
    let next = project.files("next", 20).replace("count ", "depends_on = [local_file.first]\n count ");
    project.configure(&[&stuck.config(), &next]);
    let mut job = project.belay(&format!("{options} --grace 100s"), APPLY).spawn();
    stuck.wait_until_blocking(&mut job);

    job.processes().iter().filter(|it| it.name == "tfbelay").for_each(|it| it.signal(Signal::SIGTERM));
    job.wait_for("the brake", |_| !project.run_files("stopping").is_empty());
    stuck.release();

    let report = job.wait_for_all().expect_code(143).expect_no_text("Two interrupts").report();
    assert_eq!(project.objects(), [].into());
    assert_eq!(project.state("terraform.tfstate").addresses(), [stuck.address()].into());
    assert_eq!((report.uncertain(), report.untracked()), ([].into(), [].into()), "{report}");
}
crate::cases!(no_change_begins_after_a_stop_request:
    terraform(Terraform, "--journal"),
    opentofu(OpenTofu, "--journal"),
    with_no_relay(Terraform, "--no-journal"),
);

/// The delete ends only when its provider is told to stop, and the ladder would not do that for hours.
#[test]
fn the_stop_is_not_held_back_from_a_delete() {
    let project = Project::new(Terraform);
    project.configure(&[r#"resource "time_sleep" "slow" { destroy_duration = "10h" }"#]);
    project.bare(APPLY).run().expect_code(0);
    let mut job = project.belay("--journal --grace 5h", "destroy -auto-approve").spawn();
    job.wait_for_text("time_sleep.slow: Still destroying");

    job.signal(Signal::SIGTERM);

    job.wait_for_all().expect_code(143).expect_text("context canceled");
    assert_eq!(project.state("terraform.tfstate").addresses(), ["time_sleep.slow".to_owned()].into());
}
