//! A trace of an engine that a script ran past tfbelay. There is no record of its run, so without this a `recover`
//! after a kill would find nothing, and say that all is well.

use super::root::Root;
use crate::sys::{files, locks};
use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

const PREFIX: &str = ".unguarded-";

/// A file with the script's directory in it, which the script's supervisor keeps locked.
pub struct UnguardedTrace {
    path: PathBuf,
    _lock: File,
}

pub struct LeftTrace {
    /// The id of the script's supervisor, by which a person dismisses it.
    pub id: String,
    pub path: PathBuf,
    pub directory: String,
}

impl UnguardedTrace {
    pub fn leave(root: &Root, supervisor: &str, directory: &Path) -> io::Result<Self> {
        let path = root.path.join(format!("{PREFIX}{supervisor}"));
        let mut file = files::open_private(&path)?;
        file.lock()?;
        file.write_all(directory.to_string_lossy().as_bytes())?;
        Ok(Self { path, _lock: file })
    }

    /// For an engine that ended by itself.
    pub fn remove(self) {
        let _ = fs::remove_file(&self.path);
    }

    /// Those that `root` covers, and whose scripts have ended.
    pub fn left_in(root: &Root) -> Vec<LeftTrace> {
        let read = |name: String| {
            let (id, path) = (name.strip_prefix(PREFIX)?.to_owned(), root.path.join(&name));
            let directory = fs::read_to_string(&path).ok()?;
            let is_left = !locks::is_held(&path) && root.covers(&[Path::new(&directory)]);
            is_left.then_some(LeftTrace { id, path, directory })
        };
        files::names_in(&root.path).into_iter().filter_map(read).collect()
    }
}
