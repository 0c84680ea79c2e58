//! A state as the current job reaches it, and its part of the store.

use crate::{
    ci::process_env,
    engine::{args::Invocation, location::Location},
    rundir::{Run, StateId},
    store::{Error, Store},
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
    pub state: StateId,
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
            state: StateId::of(location),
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
            state: StateId::of_stored(&run.record),
            state_file: run.record.files.first().map(|file| run.find_file(&file.output)),
        }
    }

    pub fn open_store(&self, url: &str, lease: Option<Duration>, halt: &Flag) -> Result<Store, Error> {
        Store::open(url, lease, &self.state, &self.work_dir, &self.data_dir, halt)
    }
}
