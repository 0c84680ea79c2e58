//! Unfinished runs that a released build has left, from `stored/cb962bb/`, are still recovered whole. Each has
//! created `random_password.made` in a state that held `random_id.old`. Add to those files, and never edit one.

use crate::support::{Engine::*, *};

const KEY: &str = "the key of the stored fixtures, which guards nothing";

/// A stored run knows its backend by the address `state.test`, so the test's own server stands in as the proxy.
fn stored(name: &str) -> (Project, Backend) {
    let (mut project, backend) = (Project::new(Terraform), Backend::start());
    let source = format!("{}/tests/e2e/stored/cb962bb/{name}/.", env!("CARGO_MANIFEST_DIR"));
    project.command(&format!("cp -r '{source}' .")).run().expect_code(0);
    project.set_env("HTTP_PROXY", backend.url().trim_end_matches("/state"));
    project.set_env("TFBELAY_KEY", KEY);
    let read = |file| std::fs::read_to_string(project.path(file)).ok();
    backend.set_state(read("backend.tfstate"));
    backend.set_lock(read("lock.json").map(|lock| serde_json::from_str(&lock).unwrap()));
    project.bare(&project.init_args()).run().expect_code(0);
    (project, backend)
}

#[track_caller]
fn assert_whole(state: &State) {
    let instances = state.instances();
    assert!(instances.contains_key("random_id.old"));
    assert_eq!(instances["random_password.made"]["attributes"]["result"].as_str().unwrap().len(), 12);
}

#[test]
fn a_sealed_journal() {
    let (project, _) = stored("sealed-journal");
    let report = project.recover("--run-dir runs --assume-dead").run().report();
    assert!(report.untracked().is_empty(), "{report}");
    assert_whole(&project.state("terraform.tfstate"));
}

#[test]
fn rescued_state_with_a_baseline_that_was_pulled_beside_the_engine() {
    let (project, backend) = stored("rescued-state");
    project.recover("--run-dir runs").run().expect_code(0).expect_told("pushed");
    assert_whole(&backend.state());
}

#[test]
fn the_pieces_of_a_store() {
    let (project, backend) = stored("store");
    let store = format!("--store file://{} --lease 8s", project.path("store").display());
    project.belay(&store, "plan").run().expect_code(0);
    assert_whole(&backend.state());
    assert_eq!(backend.lock(), None);
}
