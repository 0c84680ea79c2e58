//! What can be checked without running an example.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use super::{path, text};
use crate::support::*;

#[track_caller]
fn assert_passes(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
}

fn workflows() -> Vec<PathBuf> {
    let directories = [path("../.github/workflows"), path("github")];
    directories.iter().flat_map(|directory| Project::files_under(directory).into_keys()).collect()
}

#[test]
fn workflows_pass_actionlint() {
    let mut actionlint = Command::new(cached("tools/linters/bin/actionlint"));
    assert_passes(
        actionlint.arg("-shellcheck").arg(cached("tools/linters/bin/shellcheck")).args(workflows()),
    );
}

/// check-jsonschema carries a copy of each schema, and so asks no server.
fn it_fits_the_published_schema(schema: &str, files: &[PathBuf], options: &[&str]) {
    let mut check = Command::new(cached("venv/bin/check-jsonschema"));
    assert_passes(check.args(["--builtin-schema", &format!("vendor.{schema}")]).args(options).args(files));
}
crate::cases!(it_fits_the_published_schema:
    the_action("github-actions", &[path("../action.yml")], &[]),
    github("github-workflows", &workflows(), &[]),
    gitlab("gitlab-ci", &[path("gitlab/gitlab-ci.yml")], &["--regex-variant=nonunicode"]),
    buildkite("buildkite", &[path("buildkite/pipeline.yml")], &[]),
    azure("azure-pipelines", &[path("azure/azure-pipelines.yml")], &["--regex-variant=nonunicode", "--data-transform=azure-pipelines"]),
);

fn pipelines() -> Vec<String> {
    let root = path("");
    let is_pipeline =
        |file: &Path| file.extension().is_some_and(|it| it == "yml") || file.ends_with("Jenkinsfile");
    let files = Project::files_under(&root).into_keys().filter(|file| is_pipeline(file));
    let names: Vec<_> = files.map(|file| file.strip_prefix(&root).unwrap().display().to_string()).collect();
    assert!(!names.is_empty());
    names
}

#[test]
fn every_pipeline_is_in_the_index() {
    let index = text("README.md");
    for name in pipelines() {
        assert!(index.contains(&format!("({name})")), "{name} is not in the index");
    }
}

/// A run directory or a state in a cache or an artifact would hand out its secrets.
#[test]
fn no_pipeline_caches_anything_or_uploads_more_than_its_plan() {
    for name in pipelines() {
        let content = text(&name).to_lowercase();
        let lines: Vec<_> = content.lines().map(str::trim).filter(|line| !line.starts_with('#')).collect();
        for line in &lines {
            let shares = ["cache", "publish", "public"].iter().any(|word| line.contains(word));
            assert!(!shares, "{name} may share state or the run directory: {line}");
        }
        if lines.iter().any(|line| line.contains("artifact")) {
            let paths: Vec<_> = lines.iter().filter(|line| line.starts_with("path")).collect();
            assert!(matches!(paths[..], [&"path: tfplan" | &"paths: [tfplan]"]), "{name} uploads {paths:?}");
        }
    }
}

#[test]
fn the_examples_name_this_version() {
    let tag = format!("v{}", env!("CARGO_PKG_VERSION"));
    for name in ["github/terraform.yml", "concourse/pipeline.yml", "../docs/ci/github-actions.md"] {
        let content = text(name);
        let pins = content.lines().filter(|line| line.contains("/tfbelay@") || line.contains("tag_filter"));
        let pins: Vec<_> = pins.collect();
        assert!(!pins.is_empty() && pins.iter().all(|line| line.ends_with(&tag)), "{name}: {pins:?}");
    }
}
