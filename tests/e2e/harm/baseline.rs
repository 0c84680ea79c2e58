//! The pull that shows the state as it was before an apply. It may run beside the engine, and must then
//! neither hold the engine up nor take a later state for the first.

use crate::support::{Engine::*, Signal::*, Storage::*, *};
use nix::{sys::stat::Mode, unistd::mkfifo};

const APPLY: &str = "apply -auto-approve";

/// Two files are in the state. The apply's only change is the stuck create.
pub(super) fn stack_with_a_state(engine: Engine) -> Stack {
    let stack = Stack::new(engine, Http, 2);
    stack.bare("apply -auto-approve -target=local_file.f").run().expect_code(0);
    stack
}

pub(super) fn has_baseline(stack: &Stack) -> bool {
    Project::files_under(&stack.run_dir()).keys().any(|path| path.ends_with("baseline.json"))
}

fn a_pull_that_hangs_does_not_hold_up_an_apply_with_no_changes(engine: Engine) {
    let (project, backend) = (Project::new(engine), Backend::start());
    project.configure(&[&project.files("f", 1), &backend.config()]);
    project.bare(APPLY).run().expect_code(0);
    backend.from_nth("PULL", 1, Mishap::Hang);
    let mut job = project.belay("", APPLY).spawn();
    job.wait_for_all().expect_code(0).expect_text("No changes").expect_no_text("tfbelay:");
    assert!(backend.is_hanging());
}
crate::cases!(a_pull_that_hangs_does_not_hold_up_an_apply_with_no_changes:
    terraform(Terraform), opentofu(OpenTofu));

/// The engine's write fails and it unlocks. Another job writes, and only then is the pull served.
fn a_late_answer_is_not_taken_for_the_state_that_the_run_read(engine: Engine) {
    let stack = stack_with_a_state(engine);
    stack.backend().on_next("PULL", Mishap::ArriveLate);
    let mut job = stack.start("");
    stack.backend().wait_until_hanging(&mut job);
    stack.backend().on_next("POST", Mishap::Fail(403, ""));
    // The engine lives on, waiting for the answer to an unlock that has taken effect.
    stack.backend().on_next("UNLOCK", Mishap::AnswerLate);
    stack.stuck.release();
    job.wait_for("the unlock", |_| !stack.is_locked());
    stack.write("theirs.tf", blocks::FIRST);
    stack.bare("apply -auto-approve -target=terraform_data.first").run().expect_code(0);
    let theirs = stack.backend().raw_state();

    let engine =
        job.processes().into_iter().find(|process| process.is_engine() && process.has_argument("apply"));
    let engine = engine.unwrap();
    engine.signal(SIGSTOP);
    stack.backend().release();
    job.wait_for("the pull's end", |job| !job.processes().iter().any(|process| process.has_argument("pull")));
    engine.signal(SIGCONT);

    job.wait_for_all().expect_code(1).expect_said("may hold someone else's work");
    stack.recover("").run().expect_code(123);
    assert_eq!(stack.backend().raw_state(), theirs);
    assert_eq!(stack.run_files_with("rescued.tfstate", "stuck"), 1);
}
crate::cases!(a_late_answer_is_not_taken_for_the_state_that_the_run_read:
    terraform(Terraform), opentofu(OpenTofu));

#[test]
fn a_slow_answer_counts_until_a_change_has_finished() {
    let stack = stack_with_a_state(Terraform);
    stack.backend().on_next("PULL", Mishap::ArriveLate);
    let mut job = stack.start("");
    stack.backend().wait_until_hanging(&mut job);
    stack.backend().release();
    job.wait_for("the baseline", |_| has_baseline(&stack));
    stack.backend().set_fault(Fault::FailNextWrites(1));
    stack.stuck.release();
    job.wait_for_all().expect_code(1).report().expect("/state/action", "pushed");
    stack.assert_whole();
}

/// Lets the hanging pull be answered, and waits until tfbelay has judged the answer. Needs `TFBELAY_DEBUG`.
fn answer_the_pull_after_the_plan(backend: &Backend, job: &mut Job) {
    backend.wait_until_hanging(job);
    backend.release();
    job.wait_for_text("the pull is answered");
}

/// A data source that is read during the apply keeps the engine between its plan and its first change.
fn an_answer_between_the_plan_and_the_first_change_counts(engine: Engine) {
    let (project, backend) = (Project::new(engine), Backend::start());
    project.configure(&[&project.files("f", 1), &backend.config()]);
    project.bare(APPLY).run().expect_code(0);
    let (stuck, pipe) = (project.stuck("stuck"), project.path("pipe"));
    mkfifo(&pipe, Mode::S_IRWXU).unwrap();
    let slow_read = format!(
        r#"data "local_file" "slow" {{ filename = timestamp() == "" ? "never" : "{}" }}"#,
        pipe.display()
    );
    let create = stuck.config_after("data.local_file.slow");
    project.configure(&[&project.files("f", 1), &slow_read, &create, &backend.config()]);

    backend.on_next("PULL", Mishap::ArriveLate);
    let mut job = project.belay("", APPLY).env("TFBELAY_DEBUG", "1").spawn();
    job.wait_for_text("data.local_file.slow: Reading...");
    answer_the_pull_after_the_plan(&backend, &mut job);
    std::fs::write(&pipe, "read").unwrap();
    stuck.wait_until_blocking(&mut job);
    backend.set_fault(Fault::FailNextWrites(1));
    stuck.release();

    job.wait_for_all().expect_code(1).report().expect("/state/action", "pushed");
    project.assert_nothing_lost(&backend.state());
}
crate::cases!(an_answer_between_the_plan_and_the_first_change_counts:
    terraform(Terraform), opentofu(OpenTofu));

fn a_failed_pull_is_tried_again(options: &str, args: &str) {
    let stack = stack_with_a_state(Terraform);
    stack.bare("plan -out=saved").run().expect_code(0);
    stack.backend().on_next("PULL", Mishap::Fail(502, ""));
    let mut job = stack.start_with(stack.belay(options, args));
    job.wait_for("the baseline", |_| has_baseline(&stack));
    assert!(stack.backend().count("PULL") > 1);
    stack.backend().set_fault(Fault::FailNextWrites(1));
    stack.stuck.release();
    job.wait_for_all().expect_code(1).report().expect("/state/action", "pushed");
    stack.assert_whole();
}
crate::cases!(a_failed_pull_is_tried_again:
    beside_the_engine("", APPLY),
    before_the_engine("", "apply saved"),
    at_the_gate("--journal", APPLY),
    at_the_gate_with_a_saved_plan("--journal", "apply saved"),
);

#[test]
fn with_no_baseline_the_runs_own_lock_still_allows_the_push() {
    let stack = stack_with_a_state(Terraform);
    stack.backend().on_next("PULL", Mishap::Fail(403, ""));
    let mut job = stack.start("");
    job.wait_for_text("could not be read before the apply");
    stack.backend().set_fault(Fault::Forbidden);
    stack.stuck.release();
    job.wait_for_all().expect_code(1);
    stack.backend().set_fault(Fault::None);
    stack.recover("").run().expect_code(0).report().expect("/state/action", "pushed");
    stack.assert_whole();
}

/// The state has an object at the address, and nothing shows that it is the old one.
#[test]
fn with_no_baseline_a_replacement_in_flight_is_still_named() {
    let (project, backend) = (Project::new(Terraform), Backend::start());
    let replaced = |duration: &str| {
        format!(
            r#"resource "time_sleep" "slow" {{
                 create_duration = "{duration}"
                 triggers        = {{ duration = "{duration}" }}
                 lifecycle {{ create_before_destroy = true }}
               }}"#
        )
    };
    project.configure(&[&replaced("1ms"), &backend.config()]);
    project.bare(APPLY).run().expect_code(0);
    project.configure(&[&replaced("1h"), &backend.config()]);
    backend.on_next("PULL", Mishap::Hang);
    let mut job = project.belay("", APPLY).spawn();
    backend.wait_until_hanging(&mut job);
    backend.wait_for_known_lock(&project, &mut job);
    job.wait_for_text(blocks::SLOW_STARTED);
    job.kill_engine();

    let report = job.wait_for_all().report().expect("/needs_person", true);
    assert_eq!(report.uncertain(), ["time_sleep.slow".to_owned()].into());
}

/// The engine could write before a pull beside it is answered, so it has to wait.
#[test]
fn an_engine_with_a_saved_plan_waits_for_the_pull_and_a_cancel_ends_that_wait() {
    let stack = stack_with_a_state(Terraform);
    stack.bare("plan -out=saved").run().expect_code(0);
    stack.backend().from_nth("PULL", 1, Mishap::Hang);
    let mut job = stack.belay("--grace 1h", "apply saved").spawn();
    job.wait_for_text("waiting for the engine's `state pull`");
    job.signal(SIGTERM);
    job.wait_for_all().expect_code(143).expect_said("The engine had not started");
}

#[test]
fn a_cancel_ends_a_pull_that_hangs_beside_the_engine() {
    let stack = stack_with_a_state(Terraform);
    stack.backend().from_nth("PULL", 1, Mishap::Hang);
    let mut job = stack.belay("--grace 1h", "apply").spawn();
    job.wait_for_text("Enter a value");
    stack.backend().wait_until_hanging(&mut job);
    job.signal(SIGTERM);
    job.wait_for_all().expect_code(143);
    assert!(!stack.is_locked());
}

#[test]
fn the_journals_pull_is_the_only_one_before_the_changes() {
    let stack = stack_with_a_state(OpenTofu);
    let mut job = stack.start_with(stack.belay("--journal", APPLY).env("TFBELAY_DEBUG", "1"));
    assert!(has_baseline(&stack));
    assert_eq!(job.kill_everything().stderr.matches("calling the engine: state pull").count(), 1);
}

/// Another job could write after the engine's read, and a pull beside the engine would take that for ours.
fn an_engine_waits_for_the_pull_if_its_backend_has_no_lock(options: &str) {
    let (project, backend) = (Project::new(Terraform), Backend::start());
    let without_a_lock = format!("terraform {{\n backend \"http\" {{ address = \"{}\" }}\n}}", backend.url());
    project.configure(&[&project.files("f", 1), &without_a_lock]);
    let requests = backend.count("GET");
    backend.on_next("PULL", Mishap::ArriveLate);
    let mut job = project.belay(options, APPLY).spawn();
    job.wait_for_text("waiting for the engine's `state pull`");
    assert_eq!(backend.count("GET"), requests + 1);
    backend.release();
    job.wait_for_all().expect_code(0);
}
crate::cases!(an_engine_waits_for_the_pull_if_its_backend_has_no_lock: plain(""), with_a_journal("--journal"));

/// `-concise` hides the changes, so nothing shows that an answer after the plan came before the write.
fn an_apply_that_cannot_be_checked_without_a_baseline_says_so(is_answered: bool) {
    let (project, backend) = (Project::new(OpenTofu), Backend::start());
    let stuck = project.stuck("stuck");
    project.configure(&[&stuck.config(), &backend.config()]);
    backend.on_next("PULL", Mishap::ArriveLate);
    backend.set_fault(Fault::DropWrites);
    let mut job = project.belay("", "apply -auto-approve -concise").env("TFBELAY_DEBUG", "1").spawn();
    stuck.wait_until_blocking(&mut job);
    if is_answered {
        answer_the_pull_after_the_plan(&backend, &mut job);
    } else {
        backend.wait_until_hanging(&mut job);
    }
    stuck.release();
    job.wait_for_all().expect_code(0).expect_said("could not check that the backend has kept this apply");
}
crate::cases!(an_apply_that_cannot_be_checked_without_a_baseline_says_so:
    the_pull_hangs(false), the_pull_is_answered_after_the_plan(true));

#[test]
fn recover_does_not_wait_for_the_pull_of_a_dead_supervisor() {
    let stack = stack_with_a_state(Terraform);
    stack.backend().on_next("PULL", Mishap::Hang);
    let mut job = stack.start("");
    stack.backend().wait_until_hanging(&mut job);
    job.kill_tfbelay();
    stack.stuck.release();
    wait_until("the engine to unlock", || !stack.is_locked());
    stack.recover("").run().expect_code(0).expect_not_told("waiting-for-dead-runs-process");
    job.wait_for_all();
    stack.assert_whole();
}

/// `-concise` rules the journal out only once its checks have run.
#[test]
fn an_apply_that_gets_no_journal_after_all_still_gets_its_baseline() {
    let stack = stack_with_a_state(OpenTofu);
    let mut job = stack.belay("--journal", "apply -auto-approve -concise").spawn();
    job.wait_for_text("this run has no journal");
    stack.stuck.wait_until_blocking(&mut job);
    job.wait_for("the baseline", |_| has_baseline(&stack));
    stack.backend().set_fault(Fault::FailNextWrites(1));
    stack.stuck.release();
    job.wait_for_all().expect_code(1).report().expect("/state/action", "pushed");
}
