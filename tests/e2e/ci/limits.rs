//! Default grace periods, `--deadline auto`, and the heartbeat.

use std::time::{Duration, SystemTime};

use crate::support::{Engine::*, *};

const HOUR: Duration = Duration::from_secs(3600);

/// Each system is set to a window of 15 s.
fn the_grace_follows_the_systems_window(variables: &[(&str, &str)]) {
    let mut project = Project::new(Terraform);
    let stuck = project.stuck("stuck");
    project.configure(&[&project.files("f", 2), &stuck.config_after("local_file.f")]);
    variables.iter().for_each(|(name, value)| project.set_env(name, value));
    let mut job = project.belay("", "apply -auto-approve").spawn();
    stuck.wait_until_blocking(&mut job);

    let stop = CiStop(vec![(0.0, Signal::SIGTERM, Target::Entry), (15.0, Signal::SIGKILL, Target::Entry)]);

    stop.replay(&mut job).in_time().expect_code(143).expect_said("Stopping within 14s");
    project.assert_nothing_lost(&project.state("terraform.tfstate"));
}
crate::cases!(the_grace_follows_the_systems_window:
    buildkite_3(&[("BUILDKITE", "true"), ("BUILDKITE_SIGNAL_GRACE_PERIOD_SECONDS", "15")]),
    buildkite_4(&[("BUILDKITE", "true"), ("BUILDKITE_CANCEL_SIGNAL_TIMEOUT", "15s")]),
    azure(&[("TF_BUILD", "True"), ("PROCESS_SIGINT_TIMEOUT", "14000"), ("PROCESS_SIGTERM_TIMEOUT", "1000")]),
);

/// The first RFC 3339 time on stderr.
#[track_caller]
fn printed_deadline(finished: &Finished) -> SystemTime {
    let mut words = finished.stderr.split([' ', ',', ';', '(', ')', '\n']);
    let time = words.find_map(|word| humantime::parse_rfc3339(word.trim_end_matches(['.', ':'])).ok());
    time.unwrap_or_else(|| panic!("no deadline was printed\n{finished}"))
}

fn an_automatic_deadline_leaves_time_to_stop_and_to_upload(on_gitlab: bool) {
    let mut project = Project::with_files(Terraform, 1);
    let limit = SystemTime::now() + HOUR;
    if on_gitlab {
        project.on_gitlab(limit - 2 * HOUR, 2 * HOUR);
    } else {
        project.set_env("BUILDKITE", "true");
        project.set_env("BUILDKITE_TIMEOUT", "60");
    }

    let finished = project.belay("--deadline auto --timeout-grace 10m", "apply -auto-approve").run();

    let margin = limit.duration_since(printed_deadline(&finished.expect_code(0))).unwrap();
    assert!(margin > HOUR / 6 && margin < HOUR / 2, "{margin:?}");
}
crate::cases!(an_automatic_deadline_leaves_time_to_stop_and_to_upload: gitlab(true), buildkite(false));

#[test]
fn credentials_that_expire_before_the_job_ends_set_the_deadline() {
    let mut project = Project::with_files(Terraform, 1);
    let expiry = SystemTime::now() + HOUR;
    project.on_gitlab(SystemTime::now(), 3 * HOUR);
    project.set_env("AWS_CREDENTIAL_EXPIRATION", humantime::format_rfc3339(expiry).to_string());

    let finished = project.belay("--deadline auto", "apply -auto-approve").run().expect_code(0);

    let deadline = printed_deadline(&finished.expect_said("the AWS credentials expire"));
    let margin = expiry.duration_since(deadline).unwrap();
    assert!(margin > HOUR / 20 && margin < HOUR / 10, "{margin:?}");
}

#[test]
fn a_script_past_its_own_timeout_starts_no_apply() {
    let mut project = Project::with_files(Terraform, 1);
    project.on_gitlab(SystemTime::now() - HOUR / 2, HOUR);
    project.set_env("RUNNER_SCRIPT_TIMEOUT", "30m");

    let finished = project.belay("--deadline auto", "apply -auto-approve").run().expect_code(124);

    finished.expect_said("RUNNER_SCRIPT_TIMEOUT");
    assert_eq!(project.objects(), [].into());
}

#[test]
fn a_job_at_its_limit_starts_no_apply_and_can_still_recover() {
    let mut project = Project::with_files(Terraform, 1);
    project.on_gitlab(SystemTime::now() - HOUR, HOUR + Duration::from_secs(5));
    project.set_env("TFBELAY_DEADLINE", "auto");

    project.belay("", "apply -auto-approve").run().expect_code(124);

    assert_eq!(project.objects(), [].into());
    project.recover("").run().expect_code(0);
}

#[test]
fn where_no_limit_is_published_auto_warns_and_goes_on() {
    let mut project = Project::with_files(Terraform, 1);
    project.on_github();

    project.belay("--deadline auto", "apply -auto-approve").run().expect_code(0).expect_text("deadline");
}

#[test]
fn a_silent_run_has_a_heartbeat_on_stderr() {
    let stack = Stack::new(Terraform, Storage::Local, 1);
    let mut job = stack.start("--heartbeat 200ms");

    let earlier = job.output().matches("tfbelay:").count();
    job.wait_for_count("tfbelay:", earlier + 2);

    stack.stuck.release();
    assert!(!job.wait().expect_code(0).stdout.contains("tfbelay:"));
}

fn the_heartbeat_rests_while_the_engine_waits_at_a_prompt(command: &str) {
    let project = Project::new(Terraform);
    project.write("main.tf", r#"variable "missing" {}"#);
    let beating =
        |command: &str| project.command(&format!("tfbelay --heartbeat 1s -- {command}")).merged().spawn();
    let mut job = beating(command);
    job.wait_for_text("Enter a value");
    // A silent script is the clock: it shows that several beats have been due.
    beating("bash -c 'read -r'").wait_for_count("still running", 4);
    let before_the_stop = job.output();
    job.signal(Signal::SIGTERM);
    let finished = job.wait_for_all().expect_code(143);

    let (_, after_the_prompt) = before_the_stop.split_once("Enter a value").expect("there was no prompt");
    // In a script, one beat may be on its way while the news of the prompt is.
    assert!(after_the_prompt.matches("still running").count() <= 1, "{finished}");
}
crate::cases!(the_heartbeat_rests_while_the_engine_waits_at_a_prompt:
    directly("terraform plan"),
    in_a_script("sh -c 'terraform plan; :'"),
);

/// The create ends only when the test lets it, and by default the ladder would give it a minute and a half.
#[test]
fn after_a_timeout_a_create_in_flight_has_all_the_time_until_the_jobs_limit() {
    // On a busy machine the timeout can come before the create has begun. Then a longer one is tried.
    for seconds in [2, 10, 45] {
        let mut stack = Stack::new(Terraform, Storage::Local, 1);
        stack.on_gitlab(SystemTime::now(), 3 * HOUR);
        let options = format!("--journal --deadline auto --timeout {seconds}");
        let mut job = stack.belay(&options, "apply -auto-approve").spawn();
        wait_until("the create, or the end", || stack.stuck.is_blocking(&job) || !job.is_running());
        if !job.is_running() {
            job.wait().expect_code(124);
            continue;
        }
        job.wait_for_text("Stopping within 2h 57m");
        stack.stuck.release();
        job.wait_for_all().expect_code(124);
        assert!(stack.saved_state().addresses().contains(&stack.stuck.address()));
        return;
    }
    panic!("the create never began before the timeout");
}
