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

    /// Each file that a script has left and that `root` covers, with that script's directory.
    pub fn left_in(root: &Root) -> Vec<(PathBuf, String)> {
        let names = files::names_in(&root.path).into_iter().filter(|name| name.starts_with(PREFIX));
        let left = names.map(|name| root.path.join(name)).filter(|path| !locks::is_held(path));
        let with_directory =
            |path: PathBuf| fs::read_to_string(&path).ok().map(|directory| (path, directory));
        left.filter_map(with_directory)
            .filter(|(_, directory)| root.covers(&[Path::new(directory)]))
            .collect()
    }
}
