//! No false all-clear, and no false alarm.

use super::leave_rescued_state;
use crate::support::{Engine::*, Signal::*, Storage::*, *};

fn the_replacement_of_a_moved_object_is_named(storage: Storage, args: &str) {
    let stack = Stack::new(Terraform, storage, 0);
    let block = |name: &str, file: &str| {
        let path = stack.outside(file);
        format!(
            "resource \"local_file\" \"{name}\" {{\n filename = {path:?}\n content = \"x\"\n \
             lifecycle {{ create_before_destroy = true }}\n}}\n"
        )
    };
    let backend = if storage == Http { stack.backend().config() } else { String::new() };
    stack.write("main.tf", [block("old", "first"), backend.clone()].join("\n"));
    stack.bare("apply -auto-approve").run().expect_code(0);
    let moved = "moved {\n from = local_file.old\n to = local_file.stuck\n}".to_owned();
    stack.write("main.tf", [block("stuck", "stuck.fifo"), moved, backend].join("\n"));
    stack.bare("plan -out=saved").run().expect_code(0);

    let mut job = stack.start_with(stack.belay("--grace 8", args));
    job.signal(SIGTERM);
    let report = job.wait_for_all().expect_not_told("nothing-lost").report();
    assert_eq!(report.expect("/needs_person", true).uncertain(), [stack.stuck.address()].into());
}
crate::cases!(the_replacement_of_a_moved_object_is_named:
    local(Local, "apply -auto-approve"), from_a_saved_plan(Http, "apply saved"));

/// On SIGQUIT, as when memory runs out, Go prints its goroutines and exits 2. It does not halt them first, so the
/// signal waits until the engine has nothing to do but wait for its provider.
fn a_crashed_plan_is_not_a_plan_with_changes(flags: &str) {
    let (project, backend) = (Project::new(Terraform), Backend::start());
    project.command("mkfifo ../unwritten").run().expect_code(0);
    project.configure(&[r#"data "local_file" "d" { filename = "../unwritten" }"#, &backend.config()]);
    let mut job = project.belay("", &format!("plan {flags}")).spawn();
    let pipe = project.outside("unwritten");
    let _writer = std::fs::File::options().read(true).write(true).open(&pipe).unwrap();
    job.wait_for("the read", |job| job.processes().iter().any(|it| it.is_provider && it.has_open(&pipe)));
    backend.wait_for_known_lock(&project, &mut job);
    job.processes().iter().find(|process| process.is_engine()).unwrap().signal(SIGQUIT);
    job.wait_for_all()
        .expect_code(2)
        .report()
        .expect("/outcome", "failed")
        .expect("/lock/status", "released");
}
crate::cases!(a_crashed_plan_is_not_a_plan_with_changes: plain(""), detailed("-detailed-exitcode"));

#[test]
fn a_cancel_during_a_hung_read_back_claims_no_lock_and_no_loss() {
    let stack = Stack::new(Terraform, Http, 2);
    let mut job = stack.start("--grace 2 --verify-timeout 1h");
    stack.backend().from_nth("PULL", 1, Mishap::Hang);
    stack.stuck.release();
    job.wait_for("the read-back", |job| {
        job.output().contains("Apply complete") && stack.backend().is_hanging()
    });
    job.signal(SIGTERM);
    let report = job.wait().expect_code(143).report().expect("/lock/status", "none");
    assert!(report.uncertain().is_empty() && report.untracked().is_empty(), "{report}");
}

#[test]
fn a_cancel_during_a_hung_push_names_the_rescued_state() {
    let stack = Stack::new(Terraform, Http, 2);
    let mut job = stack.start("--grace 2");
    stack.backend().on_next("POST", Mishap::Fail(403, ""));
    stack.backend().from_nth("POST", 2, Mishap::Hang);
    stack.stuck.release();
    stack.backend().wait_until_hanging(&mut job);
    job.signal(SIGTERM);
    job.wait().expect_code(143).expect_said("rescued.tfstate").report().expect("/needs_person", true);
}

#[test]
fn a_dismissal_reaches_the_report_of_a_whole_script() {
    let stack = Stack::new(Terraform, Local, 1);
    let mut job =
        stack.command("tfbelay --no-journal sh -c 'terraform apply -auto-approve; terraform plan'").spawn();
    stack.stuck.wait_until_blocking(&mut job);
    job.kill_engine();
    job.wait_for_all();
    stack.report("").expect("/needs_person", true);
    stack.recover("--dismiss").run().expect_code(0);
    let report = stack.report("").expect("/needs_person", false).expect("/dismissed", true);
    assert_eq!(report["runs"].as_array().unwrap().len(), 2);
}

#[test]
fn read_back_does_not_blame_a_run_for_the_next_jobs_destroy() {
    let stack = Stack::new(Terraform, Http, 2);
    stack.bare("apply -auto-approve -target=local_file.f").run().expect_code(0);
    let mut job = stack.start("--verify-timeout 2m");
    stack.backend().on_next("GET", Mishap::ArriveLate);
    stack.stuck.release();
    stack.backend().wait_until_hanging(&mut job);
    stack.bare("destroy -auto-approve").run().expect_code(0);
    stack.backend().release();
    job.wait().expect_code(0).expect_told("written-again").expect_not_advised("--import");
}

#[test]
fn no_state_is_not_called_a_valid_one() {
    let stack = Stack::new(Terraform, Http, 2);
    stack.start("--no-journal").kill_everything();
    let recovered = stack.recover("").run().expect_code(123).expect_told("no-state-saved");
    recovered.report().expect("/state/action", "none");
}

#[test]
fn what_an_earlier_recover_did_is_not_told_as_news() {
    let stack = Stack::new(Terraform, Http, 1);
    stack.start("--no-journal").kill_everything();
    stack.recover("").run().expect_told("released").expect_not_told("done-earlier");
    let again = stack.recover("").run().expect_code(123).report().expect("/lock/status", "released");
    let notes: Vec<_> =
        again["notes"].as_array().unwrap().iter().map(|note| note.as_str().unwrap()).collect();
    assert!(
        notes.iter().any(|note| note.starts_with("Earlier, at") && note.contains("Released")),
        "{notes:?}"
    );
    assert!(!notes.iter().any(|note| note.starts_with("Released")), "{notes:?}");
}

fn an_object_that_is_back_in_the_state_is_no_longer_listed(storage: Storage, prefix: &str) {
    let stack = Stack::new(OpenTofu, storage, 0);
    stack.write(
        "main.tf",
        stack.read("main.tf").replace("[local_file.f]", "[terraform_data.first]") + blocks::FIRST,
    );
    stack.start("--no-journal").kill_everything();
    let lost = stack.recover("").run().expect_code(123).report().untracked_ids();
    let import = format!("{prefix} tofu import terraform_data.first {}", lost["terraform_data.first"]);
    stack.command(&import).run().expect_code(0);
    assert_eq!(stack.report("").untracked(), [].into());
}
crate::cases!(an_object_that_is_back_in_the_state_is_no_longer_listed:
    local_by_the_bare_engine(Local, ""), remote_under_tfbelay(Http, "tfbelay"));

#[test]
fn only_a_missing_variable_is_blamed_on_variables() {
    let stack = Stack::new(Terraform, Http, 1);
    stack.write("variables.tf", "variable \"v\" {}");
    stack.start_with(stack.belay("", "apply -auto-approve -var=v=1")).kill_everything();
    stack.backend().from_nth("LOCK", 1, Mishap::Fail(502, ""));
    stack.recover("").run().expect_code(123).expect_not_advised("-var=NAME=VALUE");
}

#[test]
fn recover_with_no_record_does_not_say_that_all_is_well() {
    let project = Project::new(Terraform);
    project
        .recover("")
        .run()
        .expect_code(0)
        .expect_told("no-run-on-record")
        .expect_not_told("nothing-to-recover")
        .report()
        .expect("/outcome", "unknown");
}

#[test]
fn a_job_summary_sends_nobody_to_the_runner() {
    let stack = Stack::new(Terraform, Http, 2);
    leave_rescued_state(&stack);
    stack.backend().set_fault(Fault::Forbidden);
    stack.write("../summary", "");
    let recover =
        stack.recover("").env("GITHUB_ACTIONS", "true").env("GITHUB_STEP_SUMMARY", stack.outside("summary"));
    recover.run().expect_code(123).expect_said("tfbelay recover");
    let summary = stack.read("../summary");
    assert!(
        summary.contains(&format!("terraform force-unlock {}", stack.backend().lock_id().unwrap())),
        "{summary}"
    );
    assert!(
        !summary.contains("tfbelay recover")
            && !summary.contains("tfbelay report")
            && !summary.contains("cd /"),
        "{summary}"
    );
}

#[test]
fn recover_does_not_clear_a_lost_write_that_no_progress_line_names() {
    let (project, backend) = (Project::new(OpenTofu), Backend::start());
    project.configure(&[&project.files("f", 1), &backend.config()]);
    backend.set_fault(Fault::DropWrites);
    project.belay("--verify-timeout 1", "apply -auto-approve -concise").run().expect_code(123);
    project.recover("").run().expect_code(123).expect_told("objects-not-shown");
    backend.set_fault(Fault::None);
    project.bare("apply -auto-approve").run().expect_code(0);
    project.recover("").run().expect_code(0);
}

#[test]
fn a_stopped_engine_that_a_script_called_by_its_path_is_a_blind_spot() {
    let stack = Stack::new(Terraform, Local, 1);
    let script = format!("terraform plan && '{}' apply -auto-approve", Terraform.path().display());
    let mut job = stack.command(&shell_words::join(["tfbelay", "sh", "-c", &script])).reporting().spawn();
    stack.stuck.wait_until_blocking(&mut job);
    job.signal(SIGTERM);
    let report = job.wait().expect_told("unguarded-engine").report().expect("/needs_person", true);
    assert_eq!(report["checked"], false, "{report}");
}
