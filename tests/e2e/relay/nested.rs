//! An engine that a provisioner or a provider starts behaves as it does bare, in its own account.

use super::*;
use crate::support::Engine::*;

/// A project in `nested/`, whose provider writes the value of `ACCOUNT` that it has, and a script that applies it.
fn with_nested_project(engine: Engine, nested_engine: &str) -> Project {
    let mut project = Project::new(engine);
    project.find_providers_offline();
    project.set_env("ACCOUNT", "outer");
    project.write(
        "nested/main.tf",
        r#"data "local_command" "who" {
             command   = "printenv"
             arguments = ["ACCOUNT"]
           }
           resource "local_file" "account" {
             filename = "account"
             content  = data.local_command.who.stdout
           }"#,
    );
    let command = nested_engine.replace("BY_PATH", engine.path().to_str().unwrap());
    let script =
        format!("#!/bin/sh\ncd nested && export ACCOUNT=inner && {command} init && {command} {APPLY}\n");
    project.write_executable("nested.sh", &script);
    project
}

#[track_caller]
fn assert_nested_engine_was_left_alone(project: &Project) {
    assert_eq!(project.read("nested/account"), "inner\n");
    // This fails if its `init` installed no provider.
    project.bare("plan -refresh=false").dir("nested").run().expect_code(0);
}

fn a_program_that_is_run_by_its_name_hides_the_relay(engine: Engine, nested_engine: &str, command: &str) {
    let project = with_nested_project(engine, nested_engine);
    project.configure(&[&project.files("outer", 1), &blocks::script("nested", command), &keep_journal()]);
    // A nested tfbelay would have a journal of its own in the same directory.
    let first = format!("{APPLY} -target=terraform_data.keep_journal -target=local_file.outer");
    project.belay("", &first).run().expect_code(0);

    project.belay("--journal", APPLY).run().expect_code(0).expect_not_told("no-journal");

    assert_nested_engine_was_left_alone(&project);
    assert!(kept_journal(&project).contains("outer 0"));
}
crate::cases!(a_program_that_is_run_by_its_name_hides_the_relay:
    a_script_that_knows_the_engines_path(Terraform, "BY_PATH", "sh nested.sh"),
    the_engine_itself(Terraform, "", "cd nested; export ACCOUNT=inner; terraform init && terraform apply -auto-approve"),
    a_tfbelay_of_its_own(OpenTofu, "tfbelay -- tofu", "env ./nested.sh"),
);

fn a_program_that_is_run_by_its_path(settings: &str, has_journal: bool) {
    let project = with_nested_project(Terraform, "BY_PATH");
    let nested =
        blocks::script("nested", "./nested.sh").replace("{ command", &format!("{{\n{settings}\ncommand"));
    project.configure(&[&project.files("outer", 1), &nested.replace(r#".sh" }"#, ".sh\"\n}")]);

    let report = project.belay("--journal", APPLY).run().expect_code(0).report();

    assert_eq!(report.has_code("no-journal"), !has_journal, "{report}");
    assert_nested_engine_was_left_alone(&project);
}
crate::cases!(a_program_that_is_run_by_its_path:
    rules_the_journal_out("", false),
    unless_the_provisioner_empties_the_variable(r#"environment = { TF_REATTACH_PROVIDERS = "" }"#, true),
);

#[test]
fn a_wrapper_that_puts_the_engine_ahead_of_its_shim_rules_the_journal_out() {
    let project = with_nested_project(Terraform, "");
    let command = "cd nested; export ACCOUNT=inner; terraform init && terraform apply -auto-approve";
    project.configure(&[&project.files("outer", 1), &blocks::script("nested", command)]);
    project.fake_engine(&format!("PATH={:?}:$PATH; exec terraform \"$@\"", Terraform.bin_dir()));

    project.belay("--journal", APPLY).run().expect_code(0).expect_told("no-journal");

    assert_nested_engine_was_left_alone(&project);
}

#[test]
fn a_provider_can_start_an_engine_in_any_way() {
    let project = with_nested_project(Terraform, "BY_PATH");
    project.configure(&[r#"data "local_command" "nested" { command = "./nested.sh" }"#]);

    project.belay("--journal", APPLY).run().expect_code(0).expect_not_told("no-journal");

    assert_nested_engine_was_left_alone(&project);
}
