//! Run directories of each released format, from `stored/`, still open. Add to those files, and never edit one.

use crate::support::{Engine::*, *};

const KILLED: &str = "runs/20260101T000000.000Z-000001";

fn stored(version: &str) -> Project {
    let project = Project::new(Terraform);
    let source = format!("{}/tests/e2e/stored/{version}/runs", env!("CARGO_MANIFEST_DIR"));
    project.command(&format!("cp -r '{source}' .")).run().expect_code(0);
    project.write("terraform.tfstate", "");
    project
}

#[test]
fn a_killed_run_of_version_1_is_recovered() {
    let project = stored("v1");
    let report = project.recover("--run-dir runs").run().expect_code(123).report();
    assert_eq!(project.state("terraform.tfstate").addresses(), ["terraform_data.saved".into()].into());
    assert_eq!(report.untracked(), ["terraform_data.lost".into()].into());
    assert_eq!(report.uncertain(), ["terraform_data.open".into()].into());
}

#[test]
fn a_report_of_version_1_is_printed_whole() {
    let project = stored("v1");
    std::fs::remove_dir_all(project.path(KILLED)).unwrap();
    let file = Report::parse(&project.read("runs/20251231T000000.000Z-000001/report.json"));
    assert_eq!(*project.report("--run-dir runs"), *file);
}

#[test]
fn a_run_of_a_later_version_is_named_and_left_alone() {
    let (project, record) = (stored("v1"), format!("{KILLED}/run.json"));
    project.write(&record, project.read(&record).replace("\"version\": 1", "\"version\": 999"));
    project.recover("--run-dir runs").run().expect_code(123).expect_said("newer tfbelay");
    assert_eq!(project.read("terraform.tfstate"), "");
}
