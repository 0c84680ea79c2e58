//! Starts children and reaps them. A process that adopts orphans must wait for any child, so all
//! waiting goes through the one thread here.

use super::signals::{self, Signal};
use nix::{
    errno::Errno,
    fcntl::{FcntlArg, FdFlag, fcntl},
    libc,
    sys::resource::{Resource, rlim_t, setrlimit},
    unistd,
};
use parking_lot::{Condvar, Mutex, MutexGuard};
use serde::{Deserialize, Serialize};
use std::{
    collections::BTreeMap,
    ffi::OsStr,
    io,
    mem::MaybeUninit,
    os::{
        fd::{OwnedFd, RawFd},
        unix::process::CommandExt,
    },
    process::Command,
    sync::Once,
    thread,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ended {
    Code(u8),
    Signal(i32),
}

impl Ended {
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => crate::exit::for_signal(signal),
        }
    }
}

#[derive(Clone, Copy, Default)]
pub struct Placement {
    /// A session of its own, where the default is a process group of its own.
    pub own_session: bool,
    /// A process group to join instead.
    pub group: Option<i32>,
    /// The controlling terminal, whose foreground the child takes.
    pub foreground_of: Option<RawFd>,
    /// A descriptor that the child inherits.
    pub keep_open: Option<RawFd>,
}

pub struct Registry {
    waiting: BTreeMap<i32, Box<dyn FnOnce(Ended) + Send>>,
    started: u64,
}

static REGISTRY: Mutex<Registry> = Mutex::new(Registry { waiting: BTreeMap::new(), started: 0 });
static STARTED: Condvar = Condvar::new();

pub(super) fn pause_reaper() -> MutexGuard<'static, Registry> {
    REGISTRY.lock()
}

/// Starts the command with default signal handling. Returns its id, which is also its group's unless it joins one.
pub fn spawn(
    mut command: Command,
    placement: Placement,
    on_end: impl FnOnce(Ended) + Send + 'static,
) -> io::Result<i32> {
    // SAFETY: `place` makes only async-signal-safe calls and does not allocate.
    unsafe { command.pre_exec(move || place(placement)) };

    let mut registry = REGISTRY.lock();
    let pid = command.spawn()?.id() as i32;
    registry.waiting.insert(pid, Box::new(on_end));
    registry.started += 1;
    drop(registry);

    static REAPER: Once = Once::new();
    REAPER.call_once(|| {
        thread::spawn(reap);
    });
    STARTED.notify_one();
    Ok(pid)
}

/// Has the command's process keep a descriptor open, without knowing of it.
pub fn hand_down(command: &mut Command, descriptor: OwnedFd) {
    let keep_open = move || {
        fcntl(&descriptor, FcntlArg::F_SETFD(FdFlag::empty()))?;
        Ok(())
    };
    // SAFETY: the closure makes one async-signal-safe call and does not allocate.
    unsafe { command.pre_exec(keep_open) };
}

/// A variable with no value is unset.
pub fn set_variables<T: AsRef<OsStr>>(
    command: &mut Command,
    variables: impl IntoIterator<Item = (impl AsRef<OsStr>, Option<T>)>,
) {
    for (name, value) in variables {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
}

/// Gives the command's process these soft and hard limits on its open files.
pub fn limit_open_files(command: &mut Command, (soft, hard): (rlim_t, rlim_t)) {
    let limit = move || Ok(setrlimit(Resource::RLIMIT_NOFILE, soft, hard)?);
    // SAFETY: the closure makes one system call and does not allocate.
    unsafe { command.pre_exec(limit) };
}

/// Runs in the child, between `fork` and `exec`.
fn place(placement: Placement) -> io::Result<()> {
    if placement.own_session {
        unistd::setsid()?;
    } else {
        unistd::setpgid(unistd::Pid::from_raw(0), unistd::Pid::from_raw(placement.group.unwrap_or(0)))?;
    }
    // SAFETY: both calls take plain numbers, and fail cleanly on a bad descriptor.
    unsafe {
        if let Some(terminal) = placement.foreground_of {
            libc::tcsetpgrp(terminal, libc::getpid());
        }
        if let Some(fd) = placement.keep_open {
            libc::fcntl(fd, libc::F_SETFD, 0);
        }
    }
    use Signal::*;
    for signal in [SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP, SIGTTIN, SIGTTOU] {
        signals::restore_default(signal);
    }
    signals::unblock_all();
    Ok(())
}

fn reap() {
    loop {
        let started = REGISTRY.lock().started;
        let mut info = MaybeUninit::<libc::siginfo_t>::zeroed();
        // This sleeps until a child has ended, and leaves it uncollected. Collecting happens below, with the
        // registry locked, because `spawn` may not have entered this very child yet.
        // SAFETY: `info` is writable.
        let found = unsafe { libc::waitid(libc::P_ALL, 0, info.as_mut_ptr(), libc::WEXITED | libc::WNOWAIT) };
        let childless = found < 0 && Errno::last() == Errno::ECHILD;

        let mut registry = REGISTRY.lock();
        if childless {
            STARTED.wait_while(&mut registry, |registry| registry.started == started);
            continue;
        }
        while let Some((pid, ended)) = collect_one() {
            if let Some(on_end) = registry.waiting.remove(&pid) {
                on_end(ended);
            }
        }
    }
}

fn collect_one() -> Option<(i32, Ended)> {
    let mut status = 0;
    // SAFETY: `status` is writable.
    let pid = unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG) };
    if pid <= 0 {
        return None;
    }
    if libc::WIFSIGNALED(status) {
        return Some((pid, Ended::Signal(libc::WTERMSIG(status))));
    }
    Some((pid, Ended::Code(libc::WEXITSTATUS(status) as u8)))
}
