//! A state as the current job reaches it, and its part of the store.

use crate::{
    ci::process_env,
    engine::{self, args::Invocation, location::Location},
    rundir::{Mark, Run, RunFile, format::record::Record},
    store::{DEFAULT_LEASE, Error, Growth, Store, StoreOptions},
    sys::flag::Flag,
};
use std::{
    env,
    path::{Path, PathBuf},
    time::Duration,
};

/// A fetched run gets its program and all its paths from here, and none from its stored record.
#[derive(Clone)]
pub struct Place {
    /// `None` in a command that names no engine.
    pub program: Option<PathBuf>,
    pub cwd: PathBuf,
    pub work_dir: PathBuf,
    pub data_dir: PathBuf,
    pub workspace: String,
    /// The backend's fingerprint. `None` for a local state.
    pub fingerprint: Option<String>,
    /// A local state's file.
    pub state_file: Option<PathBuf>,
}

impl Place {
    pub fn of_location(program: Option<&Path>, cwd: &Path, location: &Location) -> Self {
        Self {
            program: program.map(Path::to_owned),
            cwd: cwd.to_owned(),
            work_dir: location.work_dir.clone(),
            data_dir: location.data_dir.clone(),
            workspace: location.workspace.clone(),
            fingerprint: location.uses_remote_state.then(|| location.backend.fingerprint(&process_env)),
            state_file: location.files.first().map(|files| files.output.clone()),
        }
    }

    /// The state that an apply would use here. `None` if `init` has not run, so that it cannot be known.
    pub fn of_current_directory() -> Option<Self> {
        let cwd = env::current_dir().ok()?;
        let location = Location::find(&Invocation::new("apply"), &cwd, &process_env);
        location.data_dir.is_dir().then(|| Self::of_location(None, &cwd, &location))
    }

    /// For a run in this machine's run directory.
    pub fn of_run(run: &Run) -> Self {
        let client = run.client(&[]);
        Self {
            program: Some(client.program),
            cwd: client.cwd,
            work_dir: client.work_dir,
            data_dir: client.data_dir,
            workspace: client.workspace,
            fingerprint: run.record.remote.as_ref().map(|remote| remote.fingerprint.clone()),
            state_file: run.record.files.first().map(|file| run.find_file(&file.output)),
        }
    }

    pub fn is_state_of(&self, record: &Record) -> bool {
        let fingerprint = record.remote.as_ref().map(|remote| &remote.fingerprint);
        fingerprint == self.fingerprint.as_ref() && record.workspace == self.workspace
    }

    /// The same on every machine. Nothing tells one local state from another, so those share a name.
    pub fn state_name(&self) -> String {
        let digest = engine::digest(serde_json::json!([self.fingerprint, self.workspace]).to_string());
        digest[..32].to_owned()
    }

    pub fn open_store(&self, url: &str, lease: Option<Duration>, halt: &Flag) -> Result<Store, Error> {
        Store::open(&StoreOptions {
            url,
            lease: lease.unwrap_or(DEFAULT_LEASE),
            work_dir: &self.work_dir,
            data_dir: &self.data_dir,
            workspace: &self.workspace,
            state: &self.state_name(),
            catalogue: growth_of,
            is_bulk,
            halt,
        })
    }
}

/// The files that are stored. Checkpoints of a local state are not: each is a whole copy, so together
/// they grow with the square of the objects.
pub(super) const STORED_FILES: [(RunFile, Growth); 12] = [
    (RunFile::Record, Growth::Fixed),
    (RunFile::Log, Growth::Appended),
    (RunFile::Output, Growth::Appended),
    (RunFile::Errors, Growth::Appended),
    (RunFile::Terminal, Growth::Appended),
    (RunFile::Journal, Growth::Appended),
    (RunFile::JournalCut, Growth::Appended),
    (RunFile::Mark(Mark::Interrupted), Growth::Appended),
    (RunFile::Mark(Mark::OutputLost), Growth::Appended),
    (RunFile::Baseline, Growth::Replaced),
    (RunFile::Rescued, Growth::Replaced),
    (RunFile::Input(0), Growth::Replaced),
];

/// These grow with the state, and tell a rescuer nothing until the run has begun a change.
fn is_bulk(name: &str) -> bool {
    let bulk = [RunFile::Output, RunFile::Errors, RunFile::Terminal, RunFile::Journal, RunFile::Baseline];
    bulk.iter().any(|file| file.name() == name)
}

fn growth_of(name: &str) -> Option<Growth> {
    STORED_FILES.into_iter().find(|(file, _)| file.name() == name).map(|(_, growth)| growth)
}
