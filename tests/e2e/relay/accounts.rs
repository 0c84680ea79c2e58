//! Each change is made in the account that the bare engine would use, and no credential is recorded.

use std::io::Write;

use super::{gitlab::GitLab, *};
use crate::{servers::moto, support::Engine::*};

fn each_alias_keeps_its_own_account_over_protocol_6(engine: Engine) {
    let (project, gitlab) = (Project::new(engine), GitLab::start());
    GitLab::configure(
        &project,
        &[
            &gitlab.provider(r#"token = "first-token""#),
            &gitlab.provider("token = \"second-token\"\n alias = \"other\""),
            &GitLab::attribute("a", ""),
            &GitLab::attribute(
                "b",
                "provider = gitlab.other\n depends_on = [gitlab_user_custom_attribute.a]",
            ),
            &GitLab::attribute("c", "depends_on = [gitlab_user_custom_attribute.b]"),
            &keep_journal(),
        ],
    );
    project.belay("--journal", APPLY).run().expect_code(0).expect_no_text("tfbelay:");
    assert_eq!(gitlab.made_by(), ["a by first-token", "b by second-token", "c by first-token"]);
    let journal = kept_journal(&project);
    assert!(journal.contains("1:b"), "the id of b is not in the journal");
    assert!(!journal.contains("-token"), "a provider's configuration is in the journal");

    project.belay("--journal", "destroy -auto-approve").run().expect_code(0).expect_no_text("tfbelay:");
    assert_eq!(gitlab.made_by(), [""; 0]);
}
crate::cases!(each_alias_keeps_its_own_account_over_protocol_6: terraform(Terraform), opentofu(OpenTofu));

#[test]
fn providers_get_the_environment_that_a_wrapper_gives_the_engine() {
    let (mut project, gitlab) = (Project::new(Terraform), GitLab::start());
    GitLab::configure(&project, &[&gitlab.provider(""), &GitLab::attribute("a", ""), &keep_journal()]);
    project.set_env("GITLAB_TOKEN", "the-jobs");
    project.fake_engine(&format!("GITLAB_TOKEN=the-wrappers exec '{}' \"$@\"", Terraform.path().display()));
    project.belay("--journal", APPLY).run().expect_code(0).expect_no_text("tfbelay:");
    assert_eq!(gitlab.made_by(), ["a by the-wrappers"]);
    assert!(kept_journal(&project).contains("1:a"));
}

#[test]
fn the_key_reaches_no_provider_and_hides_the_journals_content() {
    const KEY: &str = "0123456789abcdef0123456789abcdef-the-key";
    let mut stack = Stack::new(Terraform, Storage::Local, 1);
    stack.use_engine_defaults();
    let mut job =
        stack.start_with(stack.belay("--journal", APPLY).env("TFBELAY_KEY", KEY).env("TF_LOG", "debug"));
    let has_key = |process: &Process| {
        String::from_utf8_lossy(&fs::read(format!("/proc/{}/environ", process.pid)).unwrap()).contains(KEY)
    };
    assert!(has_key(&relay_of(&job)));
    assert!(
        !job.processes().iter().filter(|process| process.is_provider || process.is_engine()).any(has_key)
    );
    stack.assert_no_run_file_has("journal", "local_file");
    stack.assert_no_run_file_has("", KEY);
    stack.stuck.release();
    job.wait_for_all().expect_code(0).expect_no_text(KEY);
}

/// It is also the one test here of a schema of many megabytes.
#[test]
fn a_write_only_value_is_in_no_file_of_ours() {
    const SECRET: &str = "only-the-provider-may-see-this";
    let (mut project, name) = (Project::new(Terraform), crate::servers::unique_name());
    project.set_env("AWS_EC2_METADATA_DISABLED", "true");
    project.set_env("TF_VAR_secret", SECRET);
    project.use_engine_defaults();
    let stuck = project.stuck("stuck");
    let aws = format!(
        r#"provider "aws" {{
             region                      = "us-east-1"
             access_key                  = "test"
             secret_key                  = "test"
             skip_credentials_validation = true
             skip_metadata_api_check     = true
             skip_requesting_account_id  = true
             endpoints {{ ssm = "http://{}" }}
           }}
           variable "secret" {{ ephemeral = true }}
           resource "aws_ssm_parameter" "p" {{
             name             = "{name}"
             description      = "this much is public"
             type             = "String"
             value_wo         = var.secret
             value_wo_version = 1
           }}"#,
        moto::address()
    );
    configure_with(&project, "large-providers", &[&aws, &stuck.config_after("aws_ssm_parameter.p")]);
    project.remove_provider_checksums();
    let mut job = project.belay("--journal", APPLY).spawn();
    stuck.wait_until_blocking(&mut job);
    assert_eq!(project.run_files_with("journal", "this much is public"), 1);
    project.assert_no_run_file_has("", SECRET);
    stuck.release();
    job.wait_for_all().expect_code(0).expect_no_text(SECRET);
}

/// A credential helper that a provider starts can read a one-time code only from there.
#[test]
fn at_a_terminal_providers_are_in_its_foreground() {
    let stack = Stack::new(Terraform, Storage::Local, 1);
    let mut job = stack.start_with(stack.belay("--journal", APPLY).terminal(24, 80));
    let provider = job.processes().into_iter().rfind(|process| process.is_provider).unwrap();
    let [provider, engine] = [provider.pid, job.processes().iter().find(|it| it.is_engine()).unwrap().pid]
        .map(|pid| procfs::process::Process::new(pid).unwrap().stat().unwrap());
    assert_eq!((provider.tty_nr, provider.pgrp), (engine.tty_nr, engine.tpgid));
    stack.stuck.release();
    job.wait_for_all().expect_code(0).expect_no_text("tfbelay:");
}

#[test]
fn an_ephemeral_credential_is_used_and_not_recorded() {
    let (project, gitlab) = (Project::new(OpenTofu), GitLab::start());
    let token = r#"ephemeral "random_password" "token" {
                     length  = 30
                     special = false
                   }"#;
    let provider = gitlab.provider("token = ephemeral.random_password.token.result");
    GitLab::configure(&project, &[token, &provider, &GitLab::attribute("a", ""), &keep_journal()]);
    project.belay("--journal", APPLY).run().expect_code(0).expect_no_text("tfbelay:");
    let token = gitlab.made_by()[0].replace("a by ", "");
    assert_eq!(token.len(), 30);
    let journal = kept_journal(&project);
    assert!(journal.contains("1:a") && !journal.contains(&token));
}

/// The relay takes the plan's summary for the end of the plan's providers. Here it comes in mid-plan, while
/// the first alias is idle and still needed.
#[test]
fn a_provider_that_was_retired_too_soon_comes_back_in_the_same_account() {
    let (project, gitlab) = (Project::new(Terraform), GitLab::start());
    project.command("mkfifo token").run().expect_code(0);
    let slow_token = r#"data "gitlab_metadata" "first" {}
        data "local_file" "token" {
          filename   = "token"
          depends_on = [data.gitlab_metadata.first]
        }
        data "gitlab_metadata" "second" { provider = gitlab.other }"#;
    GitLab::configure(
        &project,
        &[
            slow_token,
            &gitlab.provider(r#"token = "first-token""#),
            &gitlab.provider("token = data.local_file.token.content\n alias = \"other\""),
            r#"data "gitlab_metadata" "third" { depends_on = [data.gitlab_metadata.second] }"#,
            &GitLab::attribute("a", "depends_on = [data.gitlab_metadata.third]"),
        ],
    );
    let mut job = project.belay("--journal", APPLY).spawn();
    job.wait_for_text("data.local_file.token: Reading...");
    let output = project.run_files("/output").into_keys().next().unwrap();
    let mut output = fs::File::options().append(true).open(output).unwrap();
    output.write_all(b"Plan: 1 to add, 0 to change, 0 to destroy.\n").unwrap();
    fs::write(project.path("token"), "second-token").unwrap();

    job.wait_for_all().expect_code(0);
    assert_eq!(gitlab.made_by(), ["a by first-token"]);
}
