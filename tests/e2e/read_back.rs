//! After a successful apply, the remote state must show it before the next step reads it.

use crate::support::{Engine::*, *};

fn remote(engine: Engine) -> (Project, Backend) {
    let (project, backend) = (Project::new(engine), Backend::start());
    project.configure(&[&project.files("f", 2), &backend.config()]);
    (project, backend)
}

fn applied(engine: Engine) -> (Project, Backend) {
    let (project, backend) = remote(engine);
    project.bare("apply -auto-approve").run().expect_code(0);
    (project, backend)
}

fn dropped_writes_fail_the_step_and_the_objects_are_named(engine: Engine, flags: &str) {
    let (project, backend) = remote(engine);
    backend.set_fault(Fault::DropWrites);
    let finished = project.belay("--verify-timeout 1", &format!("apply -auto-approve {flags}")).run();
    let report = finished.expect_code(123).expect_text("2 added").expect_said("local_file.f[1]").report();
    assert_eq!(report.expect("/exit_code", 123).untracked(), project.lost(&backend.state()));
    project.recover("").run().expect_code(123);
}
crate::cases!(dropped_writes_fail_the_step_and_the_objects_are_named:
    terraform(Terraform, ""), opentofu_json(OpenTofu, "-json"));

fn a_dropped_change_is_noticed(change: &str, args: &str, named: &str) {
    let (project, backend) = remote(Terraform);
    project
        .write("more.tf", "resource \"terraform_data\" \"r\" { input = 1 }\noutput \"answer\" { value = 1 }");
    project.bare("apply -auto-approve").run().expect_code(0);
    project.shell(change).run().expect_code(0);
    backend.set_fault(Fault::DropWrites);
    project.belay("--verify-timeout 1", args).run().expect_code(123).expect_said(named);
}
crate::cases!(a_dropped_change_is_noticed:
    a_replacement("", "apply -auto-approve -replace=terraform_data.r", "terraform_data.r"),
    a_destroy("", "destroy -auto-approve", "local_file.f[0]"),
    an_import(
        r#"printf 'resource "terraform_data" "i" {}\nimport {\nto = terraform_data.i\nid = "x"\n}' > i.tf"#,
        "apply -auto-approve",
        "does not show"
    ),
    an_output("sed -i 's/value = 1/value = 2/' more.tf", "apply -auto-approve", "new outputs"),
);

/// These end in the state that they began with, so the engine writes nothing.
fn an_apply_that_leaves_the_same_state_is_no_alarm(drift: &str, flags: &str) {
    let (project, backend) = applied(Terraform);
    let before = backend.raw_state();
    project.shell(drift).run().expect_code(0);
    let finished = project.belay("--verify-timeout 1h", &format!("apply -auto-approve {flags}")).run();
    finished.expect_code(0).expect_text("1 added").expect_told("unchanged");
    assert_eq!(backend.raw_state(), before);
}
crate::cases!(an_apply_that_leaves_the_same_state_is_no_alarm:
    a_replacement_with_the_same_id("", "-replace=local_file.f[0]"), a_repair("rm ../objects/f-0", ""));

/// From outside it looks like an update that undid drift. A second plan tells them apart.
#[test]
fn a_dropped_update_is_mentioned_and_fails_with_converge() {
    let (project, backend) = remote(Terraform);
    project.write("more.tf", r#"resource "terraform_data" "r" { input = 1 }"#);
    project.bare("apply -auto-approve").run().expect_code(0);
    project.write("more.tf", r#"resource "terraform_data" "r" { input = 2 }"#);
    backend.set_fault(Fault::DropWrites);
    for (options, code) in [("", 0), ("--converge", 123)] {
        let finished = project.belay(&format!("--verify-timeout 1 {options}"), "apply -auto-approve").run();
        finished.expect_code(code).expect_said("did to terraform_data.r");
    }
}

fn late_writes_are_awaited(engine: Engine) {
    let (project, backend) = applied(engine);
    project.write("more.tf", project.files("g", 1));
    backend.set_fault(Fault::LateWrites(4));
    project.belay("--verify-timeout 2m", "apply -auto-approve").run().expect_code(0);
    project.assert_nothing_lost(&State::parse(&project.bare("state pull").run().stdout));
}
crate::cases!(late_writes_are_awaited: terraform(Terraform), opentofu(OpenTofu));

#[test]
fn a_pull_that_fails_is_a_warning_and_the_exit_code_stays() {
    let stack = Stack::new(Terraform, Storage::Http, 2);
    let mut job = stack.start("--verify-timeout 1");
    stack.backend().set_fault(Fault::FailUnlockedReads);
    stack.stuck.release();
    let report = job.wait().expect_code(0).expect_told("not-read-back").report();
    assert!(report.untracked().is_empty(), "{report}");
}

#[test]
fn a_timeout_of_zero_skips_the_check() {
    let (project, backend) = remote(Terraform);
    backend.set_fault(Fault::DropWrites);
    project.belay("--verify-timeout 0", "apply -auto-approve").run().expect_code(0);
}

#[test]
fn an_apply_that_changed_nothing_has_nothing_to_wait_for() {
    let (project, backend) = applied(OpenTofu);
    backend.set_fault(Fault::DropWrites);
    project.belay("--verify-timeout 1h", "apply -auto-approve").run().expect_code(0).expect_silence();
}

#[test]
fn a_stop_request_ends_the_wait() {
    let (project, backend) = remote(Terraform);
    backend.set_fault(Fault::DropWrites);
    let mut job = project.belay("--verify-timeout 1h", "apply -auto-approve").spawn();
    job.wait_for_text("Apply complete");
    let reads = backend.count("GET");
    job.wait_for("another pull", |_| backend.count("GET") > reads);
    let report = CiStop::concourse().replay(&mut job).in_time().expect_code(143).report();
    assert_eq!(report.untracked().len(), 2, "{report}");
}

#[test]
fn a_dropped_write_is_noticed_without_progress_lines() {
    let (project, backend) = remote(OpenTofu);
    backend.set_fault(Fault::DropWrites);
    project.belay("--verify-timeout 1", "apply -auto-approve -concise").run().expect_code(123);
}

#[test]
fn an_output_that_comes_out_the_same_is_no_alarm() {
    let (project, _backend) = remote(Terraform);
    project.write("more.tf", r#"output "same" { value = substr(timestamp(), 0, 1) }"#);
    project.bare("apply -auto-approve").run().expect_code(0);
    let again = project.belay("", "apply -auto-approve").run().expect_text("known after apply");
    again.expect_code(0).expect_silence();
}

#[test]
fn what_is_missing_is_not_forgotten_when_the_backend_cannot_be_reached() {
    let (project, backend) = remote(Terraform);
    backend.set_fault(Fault::DropWrites);
    project.belay("--verify-timeout 1", "apply -auto-approve").run().expect_code(123);
    project.command("rm -r .terraform").run().expect_code(0);
    assert_eq!(project.recover("").run().expect_code(123).report().untracked().len(), 2);
}
