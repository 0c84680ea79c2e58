//! Whatever a provider would have inherited from the engine, it inherits, or the run has no journal.

use std::os::unix::fs::PermissionsExt;

use super::*;
use crate::support::Engine::*;

/// A provider copies its stdin into a file, under its umask.
fn copying_project() -> Project {
    let project = Project::new(Terraform);
    project.write("input", "the input");
    project.configure(&[r#"data "local_file" "input" { filename = "/dev/stdin" }
        resource "local_file" "copy" {
          filename = "copy"
          content  = data.local_file.input.content
        }"#]);
    project
}

fn the_copy(project: &Project) -> (String, u32) {
    (project.read("copy"), project.path("copy").metadata().unwrap().permissions().mode() & 0o777)
}

fn wrap(project: &Project, script: &str) {
    project.fake_engine(&script.replace("ENGINE", Terraform.path().to_str().unwrap()));
}

/// The job has a umask and a stdin of its own.
fn apply(project: &Project) -> Finished {
    let script = format!("umask 027; echo 'from the job' | tfbelay --journal -- terraform {APPLY}");
    project.shell(&script).reporting().run()
}

fn the_jobs_stdin_and_umask_reach_a_provider_behind_the_relay(wrapper: Option<&str>) {
    let project = copying_project();
    if let Some(script) = wrapper {
        wrap(&project, script);
    }
    apply(&project).expect_code(0).expect_not_told("no-journal");
    assert_eq!(the_copy(&project), ("from the job\n".to_owned(), 0o750));
}
crate::cases!(the_jobs_stdin_and_umask_reach_a_provider_behind_the_relay:
    with_no_wrapper(None),
    through_a_wrapper_that_stays_as_the_parent(Some(r#"ENGINE "$@"; exit $?"#)),
);

fn a_wrapper_that_changes_what_providers_inherit_rules_the_journal_out(script: &str, copy: (&str, u32)) {
    let project = copying_project();
    wrap(&project, script);
    apply(&project).expect_code(0).expect_told("no-journal");
    assert_eq!(the_copy(&project), (copy.0.to_owned(), copy.1));
}
crate::cases!(a_wrapper_that_changes_what_providers_inherit_rules_the_journal_out:
    the_umask(r#"umask 077; exec ENGINE "$@""#, ("from the job\n", 0o700)),
    the_umask_of_an_apply_alone(r#"[ "$1" != apply ] || umask 077; exec ENGINE "$@""#, ("from the job\n", 0o700)),
    the_stdin(r#"exec ENGINE "$@" < input"#, ("the input", 0o750)),
    another_open_file(r#"exec ENGINE "$@" 7< input"#, ("from the job\n", 0o750)),
    a_limit(r#"ulimit -t 9999; exec ENGINE "$@""#, ("from the job\n", 0o750)),
    the_processes_that_it_sees(
        r#"exec unshare --map-root-user --pid --fork --mount-proc ENGINE "$@""#,
        ("from the job\n", 0o750)
    ),
    the_temporary_directory(
        r#"exec unshare --map-root-user --mount sh -c 'mount -t tmpfs own "$TMPDIR" && exec "$@"' - ENGINE "$@""#,
        ("from the job\n", 0o750)
    ),
);

const UMASK_AFTER_THE_REHEARSAL: &str = r#"[ "$1" = version ] || umask 077; exec ENGINE "$@""#;

fn a_wrapper_that_has_misled_the_rehearsal_is_started_again_with_no_journal(script: &str, mode: u32) {
    let project = copying_project();
    wrap(&project, script);
    apply(&project).expect_code(0).expect_told("started-again-without-journal");
    assert_eq!(the_copy(&project), ("from the job\n".to_owned(), mode));
}
crate::cases!(a_wrapper_that_has_misled_the_rehearsal_is_started_again_with_no_journal:
    the_umask(UMASK_AFTER_THE_REHEARSAL, 0o700),
    the_temporary_directory(
        r#"[ "$1" != version ] || exec ENGINE "$@"
           exec unshare --map-root-user --mount sh -c 'mount -t tmpfs own "$TMPDIR" && exec "$@"' - ENGINE "$@""#,
        0o750
    ),
);

/// A second engine would find the pipe empty, and apply the variable's default.
#[test]
fn an_engine_that_has_read_its_variables_from_a_pipe_is_not_started_again() {
    let project = copying_project();
    project.write("variables.tf", "variable \"size\" { default = 0 }\n");
    wrap(&project, UMASK_AFTER_THE_REHEARSAL);
    let script = format!("umask 027; tfbelay -- terraform {APPLY} -var-file=<(echo size=1)");
    project.shell(&script).reporting().run().expect_code(1).expect_not_told("started-again-without-journal");
    assert!(!project.path("copy").exists());
}

/// A second engine would have no targets, and destroy everything.
#[test]
fn an_engine_that_has_read_its_targets_from_a_pipe_is_not_started_again() {
    let project = Project::with_files(OpenTofu, 2);
    project.bare(APPLY).run().expect_code(0);
    project.fake_engine(&UMASK_AFTER_THE_REHEARSAL.replace("ENGINE", OpenTofu.path().to_str().unwrap()));
    let script = "umask 027; tfbelay -- tofu destroy -auto-approve -target-file=<(echo 'local_file.f[0]')";
    project.shell(script).run().expect_code(1);
    assert_eq!(project.objects().len(), 2);
}

#[test]
fn a_key_that_only_a_wrapper_gives_keeps_the_state_off_the_disk() {
    let project = Project::with_files(OpenTofu, 1);
    let encryption = r#"key_provider "pbkdf2" "key" {
          passphrase = "a passphrase that is long enough"
          iterations = 200000
        }
        method "aes_gcm" "method" { keys = key_provider.pbkdf2.key }
        state { method = method.aes_gcm.method }"#;
    project.fake_engine(&format!("TF_ENCRYPTION='{encryption}' exec {:?} \"$@\"", OpenTofu.path()));
    project.belay("--journal", APPLY).run().expect_code(0).expect_told("no-journal");
    assert!(project.read("terraform.tfstate").contains("encrypted_data"));
}
