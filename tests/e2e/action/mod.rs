//! The GitHub Action: under the real `act`, and under a replay of GitHub's runner, whose signals differ.

mod act;
mod identity;
mod install;
mod release;
mod runner;
mod steps;

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::support::*;

fn repository(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(file)
}

/// Leaves a machine as a runner has it: with Node, and without tfbelay.
fn prepare_machine(project: &mut Project) {
    fs::remove_file(project.outside("bin/tfbelay")).unwrap();
    project.prepend_path(cached("tools/node/bin"));
}

/// The commands of the runs that were supervised on this machine, oldest first.
fn supervised_commands(project: &Project) -> Vec<String> {
    let records = project.run_files("run.json").into_values();
    let records = records.map(|bytes| serde_json::from_slice::<serde_json::Value>(&bytes).unwrap());
    records.map(|record| record["command"].as_str().unwrap().to_owned()).collect()
}
