//! The directory of the relay's sockets and shims. It is not in the run's directory, since a socket's path is
//! limited to about a hundred bytes.

use crate::sys::files;
use std::{
    env,
    fs::{self, File},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};
use tempfile::TempDir;

/// The dot keeps it from a provisioner that cleans up with `rm -rf "$TMPDIR"/*`.
const PREFIX: &str = ".tfbelay-relay-";
/// Leaves room for our directory's name, and for the name that a provider gives its socket.
const LONGEST_PARENT: usize = 55;
/// The supervisor and the relay each hold a shared lock on this file while they use the directory.
const IN_USE: &str = "in-use";

/// It is removed when this is dropped.
pub struct SocketDirectory {
    directory: TempDir,
    _in_use: File,
}

impl SocketDirectory {
    /// Only this user can enter it, since whoever reaches a socket can use the provider's credentials.
    pub fn create() -> io::Result<Self> {
        let mut result = Err(io::ErrorKind::NotFound.into());
        for parent in parents() {
            result = result.or_else(|_| Self::create_in(&parent));
        }
        result
    }

    fn create_in(parent: &Path) -> io::Result<Self> {
        let private = fs::Permissions::from_mode(0o700);
        let directory = tempfile::Builder::new().prefix(PREFIX).permissions(private).tempdir_in(parent)?;
        // The file gets its name once it is locked, so that a new directory never looks abandoned.
        let in_use = tempfile::NamedTempFile::new_in(&directory)?;
        in_use.as_file().lock_shared()?;
        Ok(Self { _in_use: in_use.persist(directory.path().join(IN_USE))?, directory })
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }
}

/// For the relay, which may outlive the supervisor.
pub fn keep_in_use(directory: &Path) -> io::Result<File> {
    let in_use = File::open(directory.join(IN_USE))?;
    in_use.lock_shared()?;
    Ok(in_use)
}

/// Removes the directories of this user's runs whose processes were all killed.
pub fn remove_abandoned() {
    for parent in parents() {
        for name in files::names_in(&parent).iter().filter(|name| name.starts_with(PREFIX)) {
            let directory = parent.join(name);
            let is_ours = fs::symlink_metadata(&directory)
                .is_ok_and(|found| found.is_dir() && found.uid() == nix::unistd::geteuid().as_raw());
            let in_use = || File::options().write(true).open(directory.join(IN_USE));
            if is_ours && in_use().is_ok_and(|in_use| in_use.try_lock().is_ok()) {
                let _ = fs::remove_dir_all(&directory);
            }
        }
    }
}

/// In the order of preference.
fn parents() -> impl Iterator<Item = PathBuf> {
    let usual =
        std::path::absolute(env::temp_dir()).ok().filter(|path| path.as_os_str().len() <= LONGEST_PARENT);
    usual.into_iter().chain(["/tmp".into(), "/dev/shm".into()])
}
