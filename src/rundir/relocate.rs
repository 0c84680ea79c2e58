//! Finds a run's files again after its volumes have been moved or mounted elsewhere.

use super::{run::Run, state_id::StateId};
use crate::{
    engine::{backend::Backend, binary, client::EngineClient, variables},
    sys::files,
};
use std::{
    env,
    path::{Component, Path, PathBuf},
};

impl Run {
    /// Calls the engine where the run's directories now are.
    pub fn client(&self, variables: &[String]) -> EngineClient {
        let record = &self.record;
        let work_dir = self.find_directory(&record.work_dir);
        let data_dir = match record.data_dir.strip_prefix(&record.work_dir) {
            Ok(inside) => work_dir.join(inside),
            Err(_) => self.find_directory(&record.data_dir),
        };
        let cwd = self.find_directory(&record.cwd);
        EngineClient {
            program: self.find_program(),
            cwd: if cwd.is_dir() { cwd } else { work_dir.clone() },
            variables: variables::without_pipes(variables, &work_dir),
            workspace: record.workspace.clone(),
            run: record.id.clone(),
            work_dir,
            data_dir,
        }
    }

    /// The copy that moved with the run directory comes first: it is the one that will be used.
    pub fn find_file(&self, recorded: &Path) -> PathBuf {
        let moved = self.moved(recorded);
        let original_is_likelier = recorded.exists() || !files::directory_of(&moved).is_dir();
        if !moved.exists() && original_is_likelier { recorded.to_owned() } else { moved }
    }

    fn find_directory(&self, recorded: &Path) -> PathBuf {
        let here = env::current_dir().ok().map(|here| shift(recorded, &self.record.cwd, &here));
        let mut candidates =
            [Some(self.moved(recorded)), Some(recorded.to_owned()), here].into_iter().flatten();
        // If only the run directory has moved, its new neighbours are not the configuration.
        let data_dir = self.record.data_dir.strip_prefix(recorded).ok();
        let mut initialised: Vec<PathBuf> = candidates
            .clone()
            .filter(|path| data_dir.is_some_and(|inside| path.join(inside).is_dir()))
            .collect();
        initialised.dedup();
        // Another job may have initialised the run's own checkout for another backend since. Mostly there is only one.
        if initialised.len() > 1
            && let Some(path) = initialised.iter().find(|path| self.has_its_backend_in(path, recorded))
        {
            return path.clone();
        }
        initialised
            .into_iter()
            .next()
            .or_else(|| candidates.find(|path| path.is_dir()))
            .unwrap_or_else(|| recorded.to_owned())
    }

    /// `candidate` stands in for the `recorded` directory.
    fn has_its_backend_in(&self, candidate: &Path, recorded: &Path) -> bool {
        let shifted = |directory| shift(directory, recorded, candidate);
        let backend = Backend::of_data_dir(&shifted(&self.record.data_dir))
            .in_directory(&shifted(&self.record.work_dir));
        StateId::in_backend(Some(&backend), &self.record.workspace).is_remote_state_of(&self.record)
    }

    fn find_program(&self) -> PathBuf {
        let recorded = &self.record.program;
        let by_name = || binary::find(binary::usual_name(recorded).as_ref(), &[]);
        if recorded.is_file() { recorded.clone() } else { by_name().unwrap_or_else(|_| recorded.clone()) }
    }

    fn moved(&self, recorded: &Path) -> PathBuf {
        shift(recorded, &self.record.root, files::directory_of(&self.dir))
    }
}

/// The path that is to `new` as `path` was to `old`.
fn shift(path: &Path, old: &Path, new: &Path) -> PathBuf {
    let Some(relative) = pathdiff::diff_paths(path, old).filter(|_| old != new) else {
        return path.to_owned();
    };
    relative.components().fold(new.to_owned(), |mut path, component| {
        match component {
            Component::ParentDir => drop(path.pop()),
            other => path.push(other),
        }
        path
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_moves_with_the_run_directory() {
        let shifted =
            shift("/build/a/repo/x.tfstate".as_ref(), "/build/a/out/runs".as_ref(), "/b/out/runs".as_ref());
        assert_eq!(shifted, Path::new("/b/repo/x.tfstate"));
    }
}
