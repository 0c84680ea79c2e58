//! This process: forking it, detaching it, and its relation to its parent.

use super::signals::Signal;
use nix::{
    errno::Errno,
    sys::wait::{WaitPidFlag, WaitStatus, waitpid},
    unistd::{self, ForkResult, Pid},
};
use std::{ffi::OsString, io, path::PathBuf};

/// Returns the child's id in the parent and `None` in the child. No thread may have started yet.
pub fn fork() -> io::Result<Option<i32>> {
    // SAFETY: the process has one thread, so the child may do anything.
    Ok(match unsafe { unistd::fork() }? {
        ForkResult::Parent { child } => Some(child.as_raw()),
        ForkResult::Child => None,
    })
}

/// Removes the empty variables with this prefix. No thread may have started yet.
pub fn unset_empty_variables(prefix: &str) {
    let is_empty =
        |(name, value): &(OsString, OsString)| value.is_empty() && name.to_string_lossy().starts_with(prefix);
    for (name, _) in std::env::vars_os().filter(is_empty) {
        // SAFETY: the process has one thread.
        unsafe { std::env::remove_var(name) };
    }
}

/// No thread may have started yet.
pub fn unset_variable(name: &str) {
    // SAFETY: the process has one thread.
    unsafe { std::env::remove_var(name) };
}

/// No thread may have started yet.
pub fn set_variable(name: &str, value: &str) {
    // SAFETY: the process has one thread.
    unsafe { std::env::set_var(name, value) };
}

/// Leaves the caller's session and group, which is what CI systems kill.
pub fn detach() {
    let _ = unistd::setsid();
}

/// Makes orphaned descendants children of this process, so that they can be found and reaped.
pub fn adopt_orphans() {
    #[cfg(target_os = "linux")]
    let _ = nix::sys::prctl::set_child_subreaper(true);
}

/// Asks for `signal` when the parent goes. Returns false where the caller has to poll [`parent`].
pub fn signal_when_parent_goes(signal: Signal) -> bool {
    #[cfg(target_os = "linux")]
    return nix::sys::prctl::set_pdeathsig(signal).is_ok();
    #[cfg(not(target_os = "linux"))]
    {
        let _ = signal;
        false
    }
}

pub fn id() -> i32 {
    unistd::getpid().as_raw()
}

pub fn parent() -> i32 {
    unistd::getppid().as_raw()
}

/// Whether any user's process has this ID, which must be positive. No signal is sent.
pub fn exists(pid: i32) -> bool {
    nix::sys::signal::kill(Pid::from_raw(pid), None) != Err(Errno::ESRCH)
}

/// The name of this process's PID namespace. Empty where the system has none.
pub fn namespace() -> String {
    std::fs::read_link("/proc/self/ns/pid").unwrap_or_default().to_string_lossy().into_owned()
}

/// One of the files in which Linux describes a process, such as `exe`. Other systems have none.
pub fn proc_file(pid: i32, name: &str) -> PathBuf {
    format!("/proc/{pid}/{name}").into()
}

pub fn leads_session() -> bool {
    unistd::getsid(None) == Ok(unistd::getpid())
}

/// Waits for a child made by [`fork`].
pub fn wait_for(pid: i32) {
    while waitpid(Pid::from_raw(pid), None) == Err(Errno::EINTR) {}
}

/// Collects the children that have already ended.
pub fn reap_ended() {
    let _registry = super::child::pause_reaper();
    while waitpid(None, Some(WaitPidFlag::WNOHANG)).is_ok_and(|status| status != WaitStatus::StillAlive) {}
}
