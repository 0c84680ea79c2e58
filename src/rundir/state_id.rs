//! Whether a run used the state that a command uses now.

use super::{format::record::Record, run::Run};
use crate::{
    ci::process_env,
    engine::{backend::Backend, location::Location},
    sys::files::follow_links,
};
use std::path::PathBuf;

pub struct StateId {
    /// `None` for a local state.
    backend: Option<Backend>,
    workspace: String,
    /// The local files that the command reads and writes, with their links followed.
    files: Vec<PathBuf>,
}

impl StateId {
    pub fn of(location: &Location) -> Self {
        let files = location.files.iter().flat_map(|files| [&files.input, &files.output]);
        Self {
            backend: location.uses_remote_state.then(|| location.backend.clone()),
            workspace: location.workspace.clone(),
            files: files.map(|path| follow_links(path)).collect(),
        }
    }

    pub fn in_backend(backend: Backend, workspace: &str) -> Self {
        Self { backend: Some(backend), workspace: workspace.to_owned(), files: Vec::new() }
    }

    /// Follows a run's files to where they have been moved.
    pub fn is_state_of(&self, run: &Run) -> bool {
        let mut theirs = run.record.files.iter().map(|file| follow_links(&run.find_file(&file.output)));
        self.is_remote_state_of(&run.record)
            || (!run.history().path_given_up && theirs.any(|path| self.files.contains(&path)))
    }

    /// For a run of which only the record can be read.
    pub fn is_state_in(&self, record: &Record) -> bool {
        let mut theirs = record.files.iter().map(|file| follow_links(&file.output));
        self.is_remote_state_of(record) || theirs.any(|path| self.files.contains(&path))
    }

    pub fn is_remote_state_of(&self, record: &Record) -> bool {
        let (Some(backend), Some(remote)) = (&self.backend, &record.remote) else { return false };
        let fingerprint = match record.version {
            1 => backend.fingerprint_v1(&process_env),
            _ => backend.fingerprint(&process_env),
        };
        fingerprint == remote.fingerprint && record.workspace == self.workspace
    }
}
