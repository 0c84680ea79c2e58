//! Where the journal cannot work, the run goes as it does bare. Someone who asked for one gets a line that says why.

use super::*;
use crate::support::Engine::*;

#[track_caller]
fn expect_one_reason(finished: Finished, reason: &str) -> Finished {
    let finished = finished.expect_told("no-journal").expect_said(reason);
    assert_eq!(finished.stderr.matches("no journal").count(), 1, "{finished}");
    finished
}

/// The apply succeeds, and tfbelay says nothing but the reason.
#[track_caller]
fn expect_apply_without_journal(project: &Project, launch: Launch, reason: &str) {
    let finished = expect_one_reason(launch.run().expect_code(0), reason);
    assert_eq!(finished.lines_of_news(), 1, "{finished}");
    assert_eq!(project.objects().len(), 1);
    project.objects().iter().for_each(|name| fs::remove_file(project.outside("objects").join(name)).unwrap());
}

fn a_changed_provider_is_refused_and_never_run(engine: Engine) {
    let project = Project::with_files(engine, 1);
    project.bare(&project.init_args()).run().expect_code(0);
    let swap = r#"package=$(echo .terraform/providers/*/hashicorp/local/*/*64) && rm "$package" && mkdir "$package"
                  install ../changed "$package/terraform-provider-local_v2.9.0""#;
    project.write("../changed", "#!/bin/sh\ntouch ../it-ran\n");
    project.shell(swap).run().expect_code(0);

    let finished = project.belay("--journal", APPLY).run().expect_code(1).expect_text("checksums");
    expect_one_reason(finished, "match no checksum in the lock file");
    assert!(!project.outside("it-ran").exists());
    assert!(project.objects().is_empty());
}
crate::cases!(a_changed_provider_is_refused_and_never_run: terraform(Terraform), opentofu(OpenTofu));

fn a_version_that_a_module_forbids_is_refused(engine: Engine) {
    let project = Project::new(engine);
    project.write("part/main.tf", "");
    project.configure(&[&project.files("f", 1), r#"module "part" { source = "./part" }"#]);
    let requirement = r#"{"terraform": {"required_providers": {"local": {"version": "~> 2.4.0"}}}}"#;
    project.write("part/versions.tf.json", requirement);

    let finished =
        project.belay("--journal", APPLY).run().expect_code(1).expect_text("Inconsistent dependency lock");
    expect_one_reason(finished, "version 2.9.0");
    assert!(project.objects().is_empty());
}
crate::cases!(a_version_that_a_module_forbids_is_refused: terraform(Terraform), opentofu(OpenTofu));

#[test]
fn settings_that_rule_the_journal_out() {
    let project = Project::with_files(OpenTofu, 1);
    let apply = || project.belay("--journal", APPLY);
    expect_apply_without_journal(
        &project,
        project.belay("--journal", "apply -auto-approve -concise"),
        "-concise",
    );
    expect_apply_without_journal(
        &project,
        apply().env("TF_REATTACH_PROVIDERS", "{}"),
        "TF_REATTACH_PROVIDERS",
    );
    expect_apply_without_journal(&project, apply().env("TFBELAY_KEY", "short"), "too easy to guess");

    let build = OpenTofu.plugin_dir().join("registry.opentofu.org/hashicorp/local/2.9.0/linux_amd64");
    let overrides =
        format!("provider_installation {{\n dev_overrides {{\n \"hashicorp/local\" = {build:?}\n }}\n}}");
    project.write("../home/.tofurc", overrides);
    expect_apply_without_journal(&project, apply().without_env("TF_CLI_CONFIG_FILE"), "dev_overrides");

    project.write("more.tf", blocks::script("by_path", &format!("{} init -help", OpenTofu.path().display())));
    expect_apply_without_journal(&project, apply(), "terraform_data.by_path");
}

#[test]
fn encrypted_state_gets_a_journal_only_with_a_key() {
    let mut project = Project::new(OpenTofu);
    project.set_env("TF_VAR_passphrase", "a passphrase that is long enough");
    project.configure(&[blocks::ENCRYPTION, &project.files("f", 1)]);
    expect_apply_without_journal(&project, project.belay("--journal", APPLY), "TFBELAY_KEY is not set");

    project.write("more.tf", keep_journal());
    let with_key = project.belay("--journal", APPLY).env("TFBELAY_KEY", "k".repeat(32));
    with_key.run().expect_code(0).expect_silence();
    assert!(!kept_journal(&project).contains("local_file"));
}

#[test]
fn an_old_engine_gets_none() {
    let project = Project::with_files(Terraform0_12, 1);
    expect_apply_without_journal(&project, project.belay("--journal", APPLY), "no lock file");
}

#[test]
fn a_wrapper_that_may_run_init_or_that_drops_the_variable_gets_none() {
    let (project, real) = (Project::with_files(Terraform, 1), Terraform.path());
    let apply = || project.belay("--journal", APPLY);
    project.fake_engine(&format!("test -d .terraform || {real:?} init\nexec {real:?} \"$@\""));
    expect_apply_without_journal(&project, apply(), "the word `init`");
    project.fake_engine(&format!("unset TF_REATTACH_PROVIDERS\nexec {real:?} \"$@\""));
    expect_apply_without_journal(&project, apply(), "changes its TF_REATTACH_PROVIDERS");
}

#[test]
fn the_reason_is_kept_from_someone_who_did_not_ask_until_there_is_a_loss() {
    let stack = Stack::new(OpenTofu, Storage::Http, 1);
    let without_journal = |options| stack.belay(options, APPLY).env("TF_REATTACH_PROVIDERS", "{}");
    let mut job = stack.start_with(without_journal(""));
    assert!(!without_slow_calls(&job.output()).contains("tfbelay:"), "{}", job.output());
    job.kill_engine();
    job.wait_for_all().expect_told("no-journal").expect_said("TF_REATTACH_PROVIDERS");

    stack.recover("--dismiss").run().expect_code(0);
    stack.stuck.release();
    without_journal("").run().expect_code(0).expect_silence();
    without_journal("--debug").run().expect_code(0).expect_text("TF_REATTACH_PROVIDERS is set");
}

fn it_can_be_turned_off(command: &str, variable: &str, has_journal: bool) {
    let stack = Stack::new(Terraform, Storage::Local, 1);
    let mut job = stack.start_with(stack.command(command).env("TFBELAY_JOURNAL", variable));
    assert_eq!(stack.run_files("journal").len(), usize::from(has_journal));
    stack.stuck.release();
    job.wait_for_all().expect_code(0).expect_silence();
}
crate::cases!(it_can_be_turned_off:
    and_is_on_otherwise("tfbelay terraform apply -auto-approve", "", true),
    by_the_variable("tfbelay terraform apply -auto-approve", "false", false),
    for_a_script_by_the_flag("tfbelay --no-journal sh -c 'terraform apply -auto-approve'", "true", false),
);

#[test]
fn a_command_that_applies_nothing_needs_none_and_says_nothing() {
    let project = Project::with_files(Terraform, 1);
    let plan = project.belay("--journal", "plan").env("TF_REATTACH_PROVIDERS", "{}");
    plan.run().expect_code(0).expect_silence();
}
