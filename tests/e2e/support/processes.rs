//! Finds the processes that descend from one command, whatever parent, group or session they have now.

use std::{
    collections::BTreeSet,
    ffi::CStr,
    fs::{self, File},
    io::{self, Read},
    net::SocketAddr,
    os::unix::fs::DirEntryExt,
    path::{Path, PathBuf},
    process::Command,
    sync::Mutex,
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use procfs::process::FDTarget;

use super::wait::eventually;

/// Descendants inherit this variable. Its value names one command of one sandbox, so nothing else has it.
const MARK: &str = "E2E_FAMILY";

#[derive(Debug)]
pub struct Process {
    pub pid: i32,
    pub parent: i32,
    /// The file name of the executable.
    pub name: String,
    /// Stopped by a signal.
    pub suspended: bool,
    pub is_provider: bool,
    started: u64,
}

impl Process {
    pub fn is_engine(&self) -> bool {
        matches!(self.name.as_str(), "terraform" | "tofu") && !self.is_provider
    }

    /// Does nothing if the process has ended meanwhile.
    pub fn signal(&self, signal: Signal) {
        let _ = kill(Pid::from_raw(self.pid), signal);
    }

    /// Whether it has also let go of its files and their locks.
    pub fn has_ended(&self) -> bool {
        !holds_files(self.pid)
    }

    pub fn has_argument(&self, word: &str) -> bool {
        let arguments = procfs::process::Process::new(self.pid).and_then(|process| process.cmdline());
        arguments.is_ok_and(|arguments| arguments.iter().any(|argument| argument == word))
    }

    pub fn has_open(&self, path: &Path) -> bool {
        let descriptors = procfs::process::Process::new(self.pid).and_then(|process| process.fd());
        descriptors.into_iter().flatten().flatten().any(|fd| fd.target == FDTarget::Path(PathBuf::from(path)))
    }
}

pub(super) struct Family {
    /// As an environment has it, with the byte that ends it.
    mark: String,
    /// The processes that can never be members: they are older than the command, or have another's mark. Each is
    /// known by the inode of its directory in `/proc`, since a later process may get its id.
    strangers: Mutex<BTreeSet<u64>>,
}

impl Family {
    pub fn mark(command: &mut Command, mark: String) -> Self {
        command.env(MARK, &mark);
        let older = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.ino()).collect();
        Self { mark: format!("{MARK}={mark}\0"), strangers: Mutex::new(older) }
    }

    /// The living members, oldest first. Tests ask this many times a second.
    pub fn members(&self) -> Vec<Process> {
        let (mut members, mut strangers) = (Vec::new(), self.strangers.lock().unwrap());
        for entry in fs::read_dir("/proc").unwrap().flatten() {
            if strangers.contains(&entry.ino()) {
                continue;
            }
            let Ok(pid) = entry.file_name().to_string_lossy().parse() else { continue };
            let Ok(env) = environment_of(pid) else { continue };
            if has_variable(&env, &self.mark) {
                members.extend(Self::member(pid, &env));
            } else if has_variable(&env, MARK) {
                strangers.insert(entry.ino());
            }
        }
        members.sort_by_key(|member| (member.started, member.pid));
        members
    }

    fn member(pid: i32, env: &[u8]) -> Option<Process> {
        let process = procfs::process::Process::new(pid).ok()?;
        let stat = process.stat().ok()?;
        Some(Process {
            pid: stat.pid,
            parent: stat.ppid,
            name: process.exe().ok()?.file_name()?.to_string_lossy().into_owned(),
            suspended: stat.state == 'T',
            is_provider: has_variable(env, "TF_PLUGIN_MAGIC_COOKIE="),
            started: stat.starttime,
        })
    }

    /// Freezes every member, so that none sees another die, and kills them. Returns whether all are gone.
    pub fn destroy(&self) -> bool {
        let mut frozen = BTreeSet::new();
        loop {
            let mut running = self.members();
            running.retain(|member| frozen.insert(member.pid));
            if running.is_empty() {
                break;
            }
            running.iter().for_each(|member| member.signal(Signal::SIGSTOP));
        }
        let all_gone = eventually(|| {
            let members = self.members();
            // Youngest first: the kernel wakes a stopped group whose parent dies.
            members.iter().rev().for_each(|member| member.signal(Signal::SIGKILL));
            members.is_empty()
        });
        all_gone && eventually(|| !frozen.iter().any(|pid| holds_files(*pid)))
    }
}

fn environment_of(pid: i32) -> io::Result<Vec<u8>> {
    let mut env = Vec::with_capacity(8 << 10);
    File::open(format!("/proc/{pid}/environ"))?.read_to_end(&mut env)?;
    Ok(env)
}

/// Whether one of the entries of `env`, as `/proc` gives it, starts with `start`.
fn has_variable(mut env: &[u8], start: &str) -> bool {
    // The standard library's search for a NUL is optimised even in a debug build.
    while let Ok(entry) = CStr::from_bytes_until_nul(env) {
        if env.starts_with(start.as_bytes()) {
            return true;
        }
        env = &env[entry.count_bytes() + 1..];
    }
    false
}

/// The command line of the process that has connected from `client` to `server`. Empty if it has gone.
/// Both ends are needed, since the kernel can give the same port to another test's client of another server.
pub(super) fn arguments_of_client(client: SocketAddr, server: SocketAddr) -> Vec<String> {
    // The kernel may skip a line of its table while other sockets come and go.
    for _ in 0..5 {
        let sockets = procfs::net::tcp().unwrap();
        let mut sockets = sockets.iter().filter(|socket| {
            socket.local_address == client && socket.remote_address == server && socket.inode != 0
        });
        let Some(socket) = sockets.next() else { continue };
        for process in procfs::process::all_processes().unwrap().flatten() {
            if process
                .fd()
                .into_iter()
                .flatten()
                .flatten()
                .any(|fd| fd.target == FDTarget::Socket(socket.inode))
            {
                return process.cmdline().unwrap_or_default();
            }
        }
    }
    Vec::new()
}

/// A dying process loses its environment before its last thread lets go of its files and their locks.
fn holds_files(pid: i32) -> bool {
    let stat = procfs::process::Process::new(pid).and_then(|process| process.stat());
    stat.is_ok_and(|stat| stat.state != 'Z' || stat.num_threads > 1)
}
