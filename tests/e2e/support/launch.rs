//! How a command is started: its environment, streams, and group or session.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    fs::File,
    io,
    os::{fd::OwnedFd, unix::process::CommandExt},
    path::{Path, PathBuf},
    process::Command,
    sync::atomic::{AtomicUsize, Ordering},
};

use nix::{
    sys::signal::{SigHandler, Signal, signal},
    unistd::setsid,
};

use super::{Finished, Job, capture::Capture, processes::Family, pty};

/// By default a command leads its own process group, on three separate pipes.
#[must_use]
pub struct Launch {
    command: Command,
    family: Family,
    report: PathBuf,
    window: Option<(u16, u16)>,
    stdout: Option<OwnedFd>,
    merged: bool,
    session: bool,
}

impl Launch {
    pub(super) fn new(words: Vec<String>, root: &Path, env: &BTreeMap<String, OsString>) -> Self {
        static LAUNCHES: AtomicUsize = AtomicUsize::new(0);
        let number = LAUNCHES.fetch_add(1, Ordering::Relaxed);
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).current_dir(root.join("work")).env_clear().envs(env);
        let family = Family::mark(&mut command, format!("{}#{number}", root.display()));
        let report = root.join(format!("reports/{number}.json"));
        Self { command, family, report, window: None, stdout: None, merged: false, session: false }
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn without_env(mut self, name: &str) -> Self {
        self.command.env_remove(name);
        self
    }

    /// Another directory to run in; a relative one is taken from the project's.
    pub fn dir(mut self, directory: impl AsRef<Path>) -> Self {
        let directory = self.command.get_current_dir().unwrap().join(directory);
        self.command.current_dir(directory);
        self
    }

    /// Asks tfbelay for the report that [`Finished::report`] reads.
    pub fn reporting(self) -> Self {
        let report = self.report.clone();
        self.env("TFBELAY_REPORT", report)
    }

    /// Leads a session, on a controlling terminal of this size. What the terminal shows counts as stdout.
    pub fn terminal(mut self, rows: u16, columns: u16) -> Self {
        self.window = Some((rows, columns));
        self.session()
    }

    pub fn session(mut self) -> Self {
        self.session = true;
        self
    }

    /// Sends stderr down stdout's pipe.
    pub fn merged(mut self) -> Self {
        self.merged = true;
        self
    }

    /// Sends stdout somewhere else than to the test.
    pub fn stdout(mut self, target: impl Into<OwnedFd>) -> Self {
        self.stdout = Some(target.into());
        self
    }

    /// Runs to the end, with nothing to read on stdin.
    #[track_caller]
    pub fn run(self) -> Finished {
        let mut job = self.spawn();
        job.close_input();
        job.wait()
    }

    /// Starts the command, and keeps its stdin open.
    #[track_caller]
    pub fn spawn(mut self) -> Job {
        let copy = |fd: &OwnedFd| fd.try_clone().unwrap();
        let (stdin, input, output, stdout) = match self.window {
            Some((rows, columns)) => {
                let (master, slave) = pty::open(rows, columns);
                (copy(&slave), copy(&master), master, slave)
            }
            None => {
                let ((stdin, input), (output, stdout)) = (pipe(), pipe());
                (stdin, input, output, stdout)
            }
        };
        let (errors, stderr) = pipe();
        let (on_terminal, session) = (self.window.is_some(), self.session);
        let stderr = if self.merged || on_terminal { copy(&stdout) } else { stderr };
        self.command.stdin(stdin).stdout(self.stdout.unwrap_or(stdout)).stderr(stderr);
        if !session {
            self.command.process_group(0);
        }
        // SAFETY: the closure makes system calls and nothing else.
        unsafe {
            self.command.pre_exec(move || {
                // A test runner that was put in the background would hand these down ignored.
                for inherited in [Signal::SIGINT, Signal::SIGQUIT, Signal::SIGHUP, Signal::SIGTSTP] {
                    signal(inherited, SigHandler::SigDfl)?;
                }
                if session {
                    setsid()?;
                }
                if on_terminal { pty::control_from_stdin() } else { Ok(()) }
            });
        }
        Job {
            child: self.command.spawn().unwrap_or_else(|error| panic!("{:?}: {error}", self.command)),
            family: self.family,
            report: self.report,
            input: Some(File::from(input)),
            stdout: Capture::start(output),
            stderr: Capture::start(errors),
        }
    }
}

fn pipe() -> (OwnedFd, OwnedFd) {
    let (reader, writer) = io::pipe().unwrap();
    (reader.into(), writer.into())
}
