//! `--timeout`, `--deadline` and `--timeout-grace`.

use std::time::{Duration, SystemTime};

use crate::support::{Engine::*, Signal::*, Storage::*, *};

fn endless() -> Project {
    let project = Project::new(Terraform);
    project.write("terraform.tfstate", blocks::state("one", 1));
    project.write("main.tf", [blocks::FIRST, &blocks::script("endless", "exec sleep 600")].join("\n"));
    project
}

fn assert_times_out(project: &Project, launch: Launch) {
    let finished = launch.spawn().wait_for_all().expect_code(124).expect_no_text("Two interrupts");
    finished.report().expect("/outcome", "timed-out").expect("/exit_code", 124);
    assert!(project.state("terraform.tfstate").addresses().contains("terraform_data.first"));
}

fn a_timeout_stops_the_run(options: &str, variable: Option<&str>) {
    let mut project = endless();
    if let Some(value) = variable {
        project.set_env("TFBELAY_TIMEOUT", value);
    }
    assert_times_out(&project, project.belay(options, "apply -auto-approve"));
}
crate::cases!(a_timeout_stops_the_run:
    in_bare_seconds("--timeout 1", None),
    in_several_units("--timeout '1s 200ms'", None),
    from_the_environment("", Some("1s")),
    and_the_option_beats_the_environment("--timeout 1s", Some("1h")),
    before_a_later_deadline("--timeout 1s --deadline 2999-01-01T00:00:00Z", None),
);

#[test]
fn a_deadline_stops_the_run_and_not_before_its_time() {
    let project = endless();
    let deadline = SystemTime::now() + Duration::from_secs(2);
    let options = format!("--timeout 1h --deadline {}", humantime::format_rfc3339_millis(deadline));
    assert_times_out(&project, project.belay(&options, "apply -auto-approve"));
    assert!(SystemTime::now() >= deadline);
}

#[test]
fn a_deadline_may_have_an_offset_from_utc() {
    let project = endless();
    let there = SystemTime::now() + Duration::from_secs(2 * 3600 + 2);
    let deadline = humantime::format_rfc3339_seconds(there).to_string().replace('Z', "+02:00");
    assert_times_out(&project, project.belay(&format!("--deadline {deadline}"), "apply -auto-approve"));
}

#[test]
fn nothing_is_created_after_a_deadline_that_has_passed() {
    let project = Project::with_files(Terraform, 1);
    project.belay("--deadline 2001-01-01T00:00:00Z", "apply -auto-approve").run().expect_code(124);
    assert!(project.objects().is_empty());
}

#[test]
fn a_run_that_ends_before_its_timeout_is_not_held_up() {
    let project = Project::with_files(OpenTofu, 1);
    project.belay("--timeout 1h", "apply -auto-approve").run().expect_code(0);
}

#[test]
fn the_timeout_grace_bounds_a_blocked_create() {
    let stack = Stack::new(OpenTofu, Http, 3);
    let mut job = stack.belay("--timeout 5 --timeout-grace 6 --grace 1h", "apply -auto-approve").spawn();
    let report = job.wait_for_all().expect_code(124).report();
    assert!(!stack.is_locked() && stack.lost(&stack.saved_state()).is_empty(), "{report}");
}

#[test]
fn a_signal_shortens_the_timeout_grace() {
    let project = Project::new(Terraform);
    project.fake_engine("trap 'echo interrupted' INT; while :; do sleep 0.1; done");
    let mut job = project.belay("--timeout 15 --timeout-grace 1h --grace 2", "apply").spawn();
    job.wait_for_text("interrupted\n");
    job.signal(SIGTERM);
    assert_eq!(job.wait_for_all().stdout, "interrupted\n");
}

#[test]
fn a_signal_does_not_lengthen_the_timeout_grace() {
    let project = Project::new(Terraform);
    project.fake_engine("trap 'echo interrupted' INT; while :; do sleep 0.1; done");
    let mut job = project.belay("--timeout 15 --timeout-grace 9 --grace 1h", "apply").spawn();
    job.wait_for_text("interrupted\n");
    job.signal(SIGTERM);
    assert_eq!(job.wait_for_all().stdout, "interrupted\n");
}
