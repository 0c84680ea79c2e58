//! Each change is made in the account that the bare engine would use, and no credential is recorded.

use std::io::Write;

use super::{gitlab::GitLab, *};
use crate::support::Engine::*;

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
    project.belay("--journal", APPLY).run().expect_code(0).expect_silence();
    assert_eq!(gitlab.made_by(), ["a by first-token", "b by second-token", "c by first-token"]);
    let journal = kept_journal(&project);
    assert!(journal.contains("1:b"), "the id of b is not in the journal");
    assert!(!journal.contains("-token"), "a provider's configuration is in the journal");

    project.belay("--journal", "destroy -auto-approve").run().expect_code(0).expect_silence();
    assert_eq!(gitlab.made_by(), [""; 0]);
}
crate::cases!(each_alias_keeps_its_own_account_over_protocol_6: terraform(Terraform), opentofu(OpenTofu));

#[test]
fn providers_get_the_environment_that_a_wrapper_gives_the_engine() {
    let (mut project, gitlab) = (Project::new(Terraform), GitLab::start());
    GitLab::configure(&project, &[&gitlab.provider(""), &GitLab::attribute("a", ""), &keep_journal()]);
    project.set_env("GITLAB_TOKEN", "the-jobs");
    project.fake_engine(&format!("GITLAB_TOKEN=the-wrappers exec '{}' \"$@\"", Terraform.path().display()));
    project.belay("--journal", APPLY).run().expect_code(0).expect_silence();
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
    job.wait_for_all().expect_code(0).expect_silence();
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
    project.belay("--journal", APPLY).run().expect_code(0).expect_silence();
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
