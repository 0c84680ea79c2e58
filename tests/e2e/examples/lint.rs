//! What can be checked without running an example.

use std::path::Path;
use std::process::Command;

use super::{path, text};
use crate::support::*;

#[test]
fn workflows_pass_actionlint() {
    let own = Path::new(env!("CARGO_MANIFEST_DIR")).join(".github/workflows");
    let workflows = [own, path("github")].map(|directory| Project::files_under(&directory));
    assert!(workflows.iter().all(|files| !files.is_empty()));

    let linted = Command::new(cached("tools/linters/bin/actionlint"))
        .arg("-shellcheck")
        .arg(cached("tools/linters/bin/shellcheck"))
        .args(workflows.iter().flat_map(|files| files.keys()))
        .output()
        .unwrap();

    assert!(linted.status.success(), "{}", String::from_utf8_lossy(&[linted.stdout, linted.stderr].concat()));
}

#[test]
fn every_pipeline_is_listed_and_none_uploads_or_caches() {
    let (root, index) = (path(""), text("README.md"));
    let mut pipelines = Project::files_under(&root);
    pipelines
        .retain(|file, _| file.extension().is_some_and(|it| it == "yml") || file.ends_with("Jenkinsfile"));
    assert!(!pipelines.is_empty());
    for file in pipelines.keys() {
        let name = file.strip_prefix(&root).unwrap().to_str().unwrap();
        assert!(index.contains(&format!("({name})")), "{name} is not in the index");
        for line in text(name).to_lowercase().lines().filter(|line| !line.trim().starts_with('#')) {
            let shares = ["artifact", "cache", "publish", "public"].iter().any(|word| line.contains(word));
            assert!(!shares, "{name} may share state or the run directory: {line}");
        }
    }
}
