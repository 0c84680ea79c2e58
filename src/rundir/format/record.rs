//! `run.json`: what was known of a run when it started. It never changes afterwards: what happens
//! goes into the run's [history](super::history). It holds no secret, and so no arguments and no
//! backend settings.

use crate::{
    engine::{
        args::Role,
        backend::{self, Behaviour},
        state::Summary,
        terragrunt,
    },
    exit,
    sys::{
        files::{Identity, Stamp},
        signals,
    },
};
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

pub const VERSION: u32 = 2;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub version: u32,
    pub id: String,
    /// Shared by all engine calls under one outermost tfbelay.
    pub job: String,
    pub supervisor: String,
    pub started: jiff::Timestamp,
    pub command: String,
    pub role: Role,
    pub program: PathBuf,
    pub cwd: PathBuf,
    pub work_dir: PathBuf,
    pub data_dir: PathBuf,
    pub workspace: String,
    /// Where the run directory then was. After a move, other paths are sought relative to it.
    pub root: PathBuf,
    pub boot: Option<String>,
    pub lock_identity: Option<Identity>,
    pub locking: bool,
    pub concise: bool,
    pub had_variables: bool,
    /// A digest of the saved plan.
    pub plan: Option<String>,
    pub files: Vec<LocalFile>,
    pub remote: Option<Remote>,
    /// The `errored.tfstate` that was there before the run.
    pub old_errored: Option<Stamp>,
    /// The host's name, as the engine puts it into its lock.
    #[serde(default)]
    pub host: Option<String>,
    /// The page of the CI job that the run is part of.
    #[serde(default)]
    pub job_url: Option<String>,
    /// Processes with the same value can see each other.
    #[serde(default)]
    pub process_namespace: Option<String>,
    /// With `-detailed-exitcode`, 2 means that a plan has changes. Otherwise it is Go's code for a crash.
    #[serde(default = "unknown_in_version_1")]
    pub detailed_exit_code: bool,
}

fn unknown_in_version_1() -> bool {
    true
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LocalFile {
    pub output: PathBuf,
    pub input: Option<Summary>,
    /// The state at the output's path before the run, where that is not the input.
    pub old_output: Option<Summary>,
    pub output_existed: bool,
    /// Tells the directory that held the output from a later one at the same path.
    #[serde(default)]
    pub directory: Option<Identity>,
    /// A digest of the configuration, which tells the project from another in the same directory.
    #[serde(default)]
    pub configuration: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Remote {
    pub kind: String,
    pub fingerprint: String,
    /// Helper calls reach the same state as the run did.
    pub reachable: bool,
}

/// Why a run was stopped.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    Signal(i32),
    Timeout,
    Recover,
    /// The process that started tfbelay died, or tfbelay's entry process did.
    CallerGone,
    /// The run could not renew its lease in the store, or another job has taken it over.
    LeaseLapsed,
    /// The job that held the lock died while this run was queued for it.
    PredecessorDied,
}

impl Cause {
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Signal(signal) => exit::for_signal(signal),
            Self::Timeout => exit::TIMED_OUT,
            Self::LeaseLapsed | Self::PredecessorDied => exit::REFUSED,
            Self::Recover | Self::CallerGone => exit::for_signal(signals::Signal::SIGTERM as i32),
        }
    }
}

impl std::fmt::Display for Cause {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Signal(signal) => write!(f, "got {}", signals::name(*signal)),
            Self::Timeout => f.write_str("the time limit is reached"),
            Self::Recover => f.write_str("`tfbelay recover` asked for a stop"),
            Self::LeaseLapsed => f.write_str("the run is losing its lease in the store"),
            Self::PredecessorDied => f.write_str("an earlier run has to be repaired first"),
            Self::CallerGone => f.write_str("the calling process is gone"),
        }
    }
}

impl Record {
    pub fn applies(&self) -> bool {
        matches!(&*self.command, "apply" | "destroy")
    }

    /// What the run's backend does. `None` for local state.
    pub fn backend(&self) -> Option<&'static Behaviour> {
        self.remote.as_ref().map(|remote| backend::behaviour(&remote.kind))
    }

    /// The directory, and the workspace if it has a name. A Terragrunt unit has its own path, and not its cache's.
    pub fn unit(&self) -> String {
        let directory = terragrunt::outside_cache(&self.work_dir).display();
        match &*self.workspace {
            "default" => directory.to_string(),
            workspace => format!("{directory} (workspace {workspace})"),
        }
    }
}

/// An apply on a backend of this kind, begun at 2026-01-01T00:00:00Z on the host `here`.
#[cfg(test)]
pub fn of_an_apply(backend: &str) -> Record {
    let record = serde_json::json!({
        "version": VERSION, "id": "run", "job": "job", "supervisor": "job", "started": "2026-01-01T00:00:00Z",
        "command": "apply", "role": "writes", "program": "terraform", "cwd": "/w", "work_dir": "/w",
        "data_dir": "/w/.terraform", "workspace": "default", "root": "/runs", "locking": true, "concise": false,
        "had_variables": false, "files": [], "host": "here", "detailed_exit_code": false,
        "remote": {"kind": backend, "fingerprint": "f", "reachable": true},
    });
    serde_json::from_value(record).unwrap()
}
