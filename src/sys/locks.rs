//! The two kinds of file lock in play: the engine's on a local state, and ours on a run.

use nix::{
    errno::Errno,
    fcntl::{FcntlArg, fcntl},
    libc,
};
use std::{
    fs::{File, OpenOptions, TryLockError},
    io,
    path::Path,
};

fn whole_file() -> libc::flock {
    // SAFETY: the structure is plain numbers. Zero start and length mean the whole file.
    let mut lock: libc::flock = unsafe { std::mem::zeroed() };
    lock.l_type = libc::F_WRLCK as _;
    lock
}

/// The id of the process that holds the engine's lock on a state file. It is 0 or -1 when the
/// system does not tell, as for a process in another PID namespace.
pub fn state_holder(path: &Path) -> Option<i32> {
    // Opening a FIFO would block.
    if !path.is_file() {
        return None;
    }
    let file = File::open(path).ok()?;
    let mut lock = whole_file();
    fcntl(&file, FcntlArg::F_GETLK(&mut lock)).ok()?;
    (lock.l_type != libc::F_UNLCK as libc::c_short).then_some(lock.l_pid)
}

/// Takes the engine's lock on a state file until the result is dropped. `None`: someone holds it.
pub fn lock_state(path: &Path) -> io::Result<Option<File>> {
    let file = OpenOptions::new().read(true).write(true).open(path)?;
    let lock = whole_file();
    // A classic lock would go as soon as this process closed any descriptor of the file.
    #[cfg(target_os = "linux")]
    let request = FcntlArg::F_OFD_SETLK(&lock);
    #[cfg(not(target_os = "linux"))]
    let request = FcntlArg::F_SETLK(&lock);
    match fcntl(&file, request) {
        Err(Errno::EAGAIN | Errno::EACCES) => Ok(None),
        // On a file system that has no locks, the engine has none either.
        _ => Ok(Some(file)),
    }
}

/// Whether some process holds an exclusive `flock` on the file.
pub fn is_held(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

/// The processes, of those that this one can see, that have the file open.
#[cfg(target_os = "linux")]
pub fn processes_with_open(path: &Path) -> Vec<i32> {
    use procfs::process::{FDTarget, Process, all_processes};

    let Ok(target) = path.canonicalize().map(FDTarget::Path) else { return Vec::new() };
    let has_it_open =
        |process: &Process| process.fd().into_iter().flatten().flatten().any(|open| open.target == target);
    all_processes().into_iter().flatten().flatten().filter(has_it_open).map(|process| process.pid).collect()
}

/// Only `/proc` can tell.
#[cfg(not(target_os = "linux"))]
pub fn processes_with_open(_: &Path) -> Vec<i32> {
    Vec::new()
}
