//! Run directories of each released format, from `stored/`, still open. Add to those files, and never edit one.

use ring::digest::{SHA256, digest};
use serde_json::{Value, json};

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
    let mut printed = project.report("--run-dir runs").clone();
    assert_eq!(printed.as_object_mut().unwrap().remove("recovered"), Some(json!([])));
    assert_eq!(printed.as_object_mut().unwrap().remove("checked"), Some(json!(false)));
    assert_eq!(printed, *file);
}

/// The stored files cannot name a backend on a port that is not known yet, so a new run's are rewritten.
#[test]
fn a_remote_run_of_version_1_is_unlocked() {
    let stack = Stack::new(Terraform, Storage::Http, 1);
    stack.start("--no-journal").kill_everything();
    let (path, bytes) = stack.run_files("run.json").pop_first().unwrap();
    let mut record: Value = serde_json::from_slice(&bytes).unwrap();
    let url = stack.backend().url();
    let settings = json!(["http", {"address": url, "lock_address": url, "unlock_address": url}, []]);
    let digest: String = hex::encode(digest(&SHA256, settings.to_string().as_bytes()));
    record["version"] = 1.into();
    record["remote"] = json!({"kind": "http", "fingerprint": digest, "reachable": true});
    record["lock_id"] = stack.backend().lock_id().into();
    std::fs::write(&path, record.to_string()).unwrap();
    std::fs::remove_file(path.with_file_name("events.jsonl")).unwrap();

    let report = stack.recover("").run().expect_code(123).report().expect("/lock/status", "released");
    assert_eq!((report.untracked().len(), stack.is_locked()), (1, false));
}

#[test]
fn a_killed_run_of_version_2_is_recovered_from_its_journal_of_version_1() {
    let project = stored("v2");
    let report = project.recover("--run-dir runs --assume-dead").run().expect_code(123).report();
    assert_eq!(project.state("terraform.tfstate").addresses(), ["random_id.made".into()].into());
    assert_eq!(report.uncertain(), ["time_sleep.open".into()].into());
}

#[test]
fn a_report_is_worked_out_from_a_log_of_version_2() {
    let project = stored("v2");
    std::fs::remove_dir_all(project.path("runs/20261226T100201.370Z-aa6486")).unwrap();
    project
        .report("--run-dir runs")
        .expect("/command", "plan")
        .expect("/outcome", "completed")
        .expect("/checked", true);
}

#[test]
fn a_run_of_a_later_version_is_named_and_left_alone() {
    let (project, record) = (stored("v1"), format!("{KILLED}/run.json"));
    project.write(&record, project.read(&record).replace("\"version\": 1", "\"version\": 999"));
    project.recover("--run-dir runs").run().expect_code(123).expect_said("newer tfbelay");
    assert_eq!(project.read("terraform.tfstate"), "");
}
