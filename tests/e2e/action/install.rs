//! The action's own step: the download, and its inputs.

use std::fs;

use super::{
    release::{REPOSITORY, Release},
    runner::{BINARY, Inputs, Runner},
};
use crate::support::*;

const OWN_VERSION: &str = env!("CARGO_PKG_VERSION");

fn job() -> Project {
    let mut project = Project::new(Engine::Terraform);
    project.start_job();
    project
}

fn job_with_release(version: &str, failures: usize) -> (Project, Release) {
    let mut project = job();
    // The debug binary takes seconds to sum and to download. The tests under `act` download it.
    project.write_executable("../published", &format!("#!/bin/sh\nexec '{TFBELAY}' \"$@\"\n"));
    let release = Release::publish(&project, &project.outside("published"), version, failures);
    project.set_env("GITHUB_SERVER_URL", release.server_url());
    project.set_env("GITHUB_ACTION_REPOSITORY", REPOSITORY);
    (project, release)
}

/// The step fails with one annotation. Later steps are as without the action, and its post step does nothing.
#[track_caller]
fn assert_refused(project: &mut Project, inputs: Inputs, cause: &str) {
    let variables = |project: &Project| project.command("env").run().stdout.replace(char::is_numeric, "");
    let before = variables(project);

    let finished = project.uses(inputs).expect_code(1).expect_text(cause);

    assert!(finished.stdout.starts_with("::error ") && finished.output().lines().count() == 1, "{finished}");
    assert_eq!(variables(project), before);
    assert_eq!(project.post().run().expect_code(0).output(), "");
}

fn it_downloads_the_release(published: &str, input: &str, failures: usize) {
    let (mut project, _release) = job_with_release(published, failures);

    project.uses(&[("version", input)]).expect_code(0);

    project.step("tfbelay --version").run().expect_code(0).expect_text(OWN_VERSION);
}
crate::cases!(it_downloads_the_release:
    of_its_own_version(OWN_VERSION, "", 0),
    that_is_named_from_a_server_that_fails_once("7.8.9-rc.1", "v7.8.9-rc.1", 1),
);

#[test]
fn an_arm64_runner_asks_for_the_arm64_binary() {
    let (mut project, release) = job_with_release(OWN_VERSION, 0);
    let pretend = r#"require("os").machine = () => "aarch64"; require("module").syncBuiltinESMExports();"#;
    project.write("arm64.cjs", pretend);
    project.set_env("NODE_OPTIONS", "--require ./arm64.cjs");
    let _ = fs::remove_file(release.directory.join("tfbelay-linux-x86_64"));

    project.uses(&[]).expect_code(0);

    fs::remove_file(release.directory.join("tfbelay-linux-aarch64")).unwrap();
    project.uses(&[]).expect_code(1).expect_text("tfbelay-linux-aarch64: HTTP 404");
}

#[test]
fn a_download_with_the_wrong_sum_is_not_run() {
    let (mut project, release) = job_with_release(OWN_VERSION, 0);
    let binary = release.directory.join(format!("tfbelay-linux-{}", std::env::consts::ARCH));
    fs::remove_file(&binary).unwrap();
    fs::write(&binary, "#!/bin/sh\ntouch ran\n").unwrap();

    assert_refused(&mut project, &[], "SHA256SUMS says");

    assert!(!project.path("ran").exists());
}

#[test]
fn a_release_that_cannot_be_had_is_named() {
    let (mut project, release) = job_with_release(OWN_VERSION, 0);
    assert_refused(&mut project, &[("version", "7.8.9")], "v7.8.9/SHA256SUMS: HTTP 404");

    fs::write(release.directory.join("SHA256SUMS"), "00  tfbelay-linux-other\n").unwrap();
    assert_refused(&mut project, &[], "for this runner");

    let (mut project, _release) = job_with_release(OWN_VERSION, usize::MAX);
    assert_refused(&mut project, &[], "HTTP 503");
}

#[test]
fn a_bad_input_is_named() {
    let mut project = job();
    project.write("notes", "");
    project.write_executable("other", "#!/bin/sh\necho not tfbelay >&2; exit 2\n");
    let cases: [(Inputs, &str); 9] = [
        (&[], "Set the `binary` input"),
        (&[("version", "../../../../other/repository")], "must be like 0.1.0"),
        (&[("version", "0.1.0"), BINARY], "not both"),
        (&[("binary", "absent")], "no such file"),
        (&[("binary", "other")], "not tfbelay"),
        (&[BINARY, ("timeout", "soon")], "Write it like"),
        (&[BINARY, ("dismiss", "true")], "dismiss must be a run's ID"),
        (&[BINARY, ("journal", "yes")], "journal must be true or false"),
        (&[BINARY, ("block-on-loss", "no\n::add-mask::x")], "block-on-loss must be true or false"),
    ];
    for (inputs, cause) in cases {
        assert_refused(&mut project, inputs, cause);
    }
}

#[test]
fn inputs_stay_text() {
    let mut project = job();
    let hostile = r#"a "b" 'c' $(touch ran) `touch ran`; touch ran"#;
    std::os::unix::fs::symlink(TFBELAY, project.path(hostile)).unwrap();
    let store = format!("file://{}/{hostile}\nPLANTED=1\nPLANTED<<END", project.outside("tmp").display());

    assert_refused(&mut project, &[("version", hostile)], hostile);
    assert_refused(&mut project, &[BINARY, ("timeout", hostile)], hostile);
    project.uses(&[("binary", hostile), ("store", &store), ("timeout", "1h 30m")]).expect_code(0);

    let step = project.step(r#"printf '%s|' "$TFBELAY_STORE" "$TFBELAY_TIMEOUT" "$PLANTED""#).run();
    assert_eq!(step.expect_code(0).stdout, format!("{store}|1h 30m||"));
    assert!(!project.path("ran").exists());
}

#[test]
fn the_jobs_own_settings_stay_in_force() {
    let mut project = job();
    project.write("../home/own-profile", "OWN=kept");
    project.set_env("KIND", "own");
    project.set_env("BASH_ENV", "~/${KIND}-profile");
    project.set_env("TFBELAY_GRACE", "1m");
    project.set_env("TFBELAY_TIMEOUT", "2h");
    project.set_env("TFBELAY_BLOCK_ON_LOSS", "false");

    project.uses(&[BINARY]).expect_code(0);
    project.uses(&[BINARY]).expect_code(0);

    // No engine named tofu is installed, and a script that looks for one must not find tfbelay.
    let script = r#"echo "$OWN $TFBELAY_GRACE $TFBELAY_TIMEOUT $TFBELAY_BLOCK_ON_LOSS"
                    command -v tofu || echo none; declare -F"#;
    let step = project.step_in("bash --noprofile --norc -eu -o pipefail", script).run().expect_code(0);
    assert_eq!(step.output(), "kept 1m 2h false\nnone\n");
}
