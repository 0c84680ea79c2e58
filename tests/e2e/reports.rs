//! `tfbelay report` in each format, and what a report must never hold.

use crate::support::{Engine::*, Storage::*, *};

const FORMATS: [&str; 4] = ["text", "json", "markdown", "imports"];

fn print(project: &Project, args: &str) -> String {
    project.command(&format!("tfbelay report {args}")).run().expect_code(0).stdout
}

#[test]
fn every_format_names_the_objects_and_changes_nothing() {
    let stack = Stack::new(OpenTofu, Http, 2);
    let mut job = stack.start("--no-journal");
    job.kill_engine();
    let written = job.wait_for_all().report();
    let id = &written.untracked_ids()["local_file.f[1]"];
    let requests = stack.backend().count("LOCK");
    for format in FORMATS {
        let text = print(&stack, &format!("--format {format}"));
        assert!(text.contains("local_file.f[1]") && text.contains(id), "{text}");
        assert!(format == "imports" || text.contains("local_file.stuck"), "{text}");
    }
    // Only the notes differ, since they say what was done earlier.
    let (mut later, mut first) = (stack.report("").clone(), written.clone());
    for field in ["notes", "codes", "notices"] {
        (later[field], first[field]) = Default::default();
    }
    assert_eq!(later, first);
    assert!(print(&stack, "").contains("tfbelay recover --import"));
    assert_eq!(stack.backend().count("LOCK"), requests);
}

#[test]
fn a_killed_run_is_reported_before_anyone_has_recovered_it() {
    let stack = Stack::new(OpenTofu, Http, 2);
    stack.start("--no-journal").kill_everything();
    let report = stack.report("").expect("/outcome", "killed").expect("/lock/status", "held");
    stack.assert_accounted_for(&stack.saved_state(), &report);
    assert!(stack.is_locked() && print(&stack, "").contains("tfbelay recover"));
}

#[test]
fn a_live_run_is_not_disturbed_by_a_report() {
    let stack = Stack::new(Terraform, Local, 2);
    let mut job = stack.start("");
    assert!(print(&stack, "").contains("running"));
    stack.stuck.release();
    job.wait().expect_code(0);
}

#[test]
fn a_clean_run_s_report_has_every_promised_field() {
    let project = Project::with_files(Terraform, 1);
    project.belay("--report report.json", "apply -auto-approve").run().expect_code(0);
    let report = Report::parse(&project.read("report.json"))
        .expect("/outcome", "completed")
        .expect("/exit_code", 0)
        .expect("/state/action", "kept")
        .expect("/state/serial", project.state("terraform.tfstate").serial())
        .expect("/lock/status", "none");
    let mut without_notices = report.clone();
    without_notices.as_object_mut().unwrap().remove("notices");
    assert_eq!(*project.report(""), without_notices);
}

#[test]
fn with_no_run_there_is_nothing_to_import() {
    assert_eq!(print(&Project::new(Terraform), "--format imports"), "");
}

const SECRETS: &str = r#"variable "token" {}
    resource "terraform_data" "attribute" { input = "SECRET-attribute-${var.token}" }
    output "plain" { value = "SECRET-output" }
    resource "terraform_data" "failing" {
      provisioner "local-exec" { command = "echo SECRET-provisioner; exit 1" }
    }"#;

fn assert_no_secret(what: &str, text: &str) {
    assert!(!text.contains("SECRET"), "{what} has a secret:\n{text}");
}

/// Secrets in the state, the log, an error, the command line, the environment and the backend's settings.
fn no_report_holds_a_secret(storage: Storage, flags: &str) {
    let mut stack = Stack::new(Terraform, storage, 2);
    stack.set_env("TF_VAR_other", "SECRET-environment");
    stack.write("secrets.tf", SECRETS);
    if storage == Http {
        let url = stack.backend().url().replace("//", "//user:SECRET-url@") + "?sig=SECRET-query";
        let settings = format!("-backend-config=password=SECRET-backend -backend-config=address={url}");
        stack.belay("", &format!("{} -reconfigure {settings}", stack.init_args())).run().expect_code(0);
    }
    let mut job =
        stack.start_with(stack.belay("", &format!("apply -auto-approve {flags} -var token=SECRET-argument")));
    job.wait_for_text("SECRET-provisioner");
    if storage == Http {
        stack.backend().set_fault(Fault::Forbidden);
    }
    stack.stuck.release();
    let finished = job.wait_for_all().expect_code(1);
    stack.write("../log", finished.output());
    let own_lines: Vec<_> = finished.stderr.lines().filter(|line| line.starts_with("tfbelay:")).collect();
    assert_no_secret("tfbelay's text", &own_lines.join("\n"));
    assert_no_secret("the run's report", &finished.report().to_string());
    let recovered = stack.recover("").run();
    assert_no_secret("recover", &(recovered.output() + &recovered.report().to_string()));

    stack.write("../state.json", blocks::state("one", 1).replace("first-id", "SECRET-unprinted-id"));
    for format in FORMATS {
        assert_no_secret(format, &print(&stack, &format!("--format {format}")));
        assert_no_secret(
            format,
            &print(&stack, &format!("--format {format} --from-log ../log --state ../state.json")),
        );
    }
    stack.assert_no_run_file_has(".json", "SECRET");
}
crate::cases!(no_report_holds_a_secret: local(Local, ""), remote(Http, ""), remote_json(Http, "-json"));

/// A parser's error likes to quote what it stumbled on.
#[test]
fn no_message_about_a_broken_state_quotes_it() {
    let project = Project::new(Terraform);
    project.write("log", "a.b: Creating...\n");
    for content in [
        r#"{"version": "SECRET"}"#,
        r#"{"version": 4, "serial": "SECRET"}"#,
        r#"{"version": 4, "resources": ["SECRET"]}"#,
        r#"{"version": 4, "outputs": {"a": SECRET}}"#,
        r#""SECRET""#,
    ] {
        project.write("terraform.tfstate", content);
        let refused = project.belay("", "apply").run().expect_code(125);
        assert_no_secret("the refusal", &(refused.output() + &refused.report().to_string()));
        for command in ["check terraform.tfstate", "report --from-log log --state terraform.tfstate"] {
            assert_no_secret(command, &project.command(&format!("tfbelay {command}")).run().output());
        }
    }
}
