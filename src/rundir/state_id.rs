//! Which state a command uses: whether a run used the same one, and its name in a store.

use super::{format::record::Record, run::Run};
use crate::{
    ci::process_env,
    engine::{self, backend::Backend, location::Location},
    sys::files::follow_links,
};
use std::path::PathBuf;

#[derive(Clone)]
pub struct StateId {
    /// The backend's, in the current format and in that of version 1. `None` for a local state.
    fingerprint: Option<String>,
    fingerprint_v1: Option<String>,
    pub workspace: String,
    /// The local files that the command reads and writes, with their links followed.
    files: Vec<PathBuf>,
}

impl StateId {
    pub fn of(location: &Location) -> Self {
        let files = location.files.iter().flat_map(|files| [&files.input, &files.output]);
        let backend = location.uses_remote_state.then_some(&location.backend);
        Self {
            files: files.map(|path| follow_links(path)).collect(),
            ..Self::in_backend(backend, &location.workspace)
        }
    }

    pub(super) fn in_backend(backend: Option<&Backend>, workspace: &str) -> Self {
        Self {
            fingerprint: backend.map(|backend| backend.fingerprint(&process_env)),
            fingerprint_v1: backend.map(|backend| backend.fingerprint_v1(&process_env)),
            workspace: workspace.to_owned(),
            files: Vec::new(),
        }
    }

    /// The state under which a run was stored.
    pub fn of_stored(record: &Record) -> Self {
        let fingerprint = record.remote.as_ref().map(|remote| remote.fingerprint.clone());
        Self { fingerprint, ..Self::in_backend(None, &record.workspace) }
    }

    pub fn is_remote(&self) -> bool {
        self.fingerprint.is_some()
    }

    /// The same on every machine. Nothing tells one local state from another, so those share a name.
    pub fn name_in_store(&self) -> String {
        engine::digest(serde_json::json!([self.fingerprint, self.workspace]).to_string())[..32].to_owned()
    }

    pub fn shares_name_in_store(&self, record: &Record) -> bool {
        self.name_in_store() == Self::of_stored(record).name_in_store()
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
        let Some(remote) = &record.remote else { return false };
        let ours = if record.version == 1 { &self.fingerprint_v1 } else { &self.fingerprint };
        ours.as_ref() == Some(&remote.fingerprint) && record.workspace == self.workspace
    }
}
