//! Proves that the relay can stand in for the providers of the engine that a command really starts.
//!
//! The command may be a wrapper that gives the engine another user, umask, stdin or view of the machine. So
//! tfbelay runs it once with `version`, and names a FIFO among the relay's sockets as the CLI configuration.
//! An engine that opens the FIFO has got our variables and can reach the sockets. While it waits to read,
//! tfbelay compares what it would hand down to a provider with what the relay would.

use super::{NoJournal, own_key, provisioners::BASH_ENV};
use crate::{
    engine::{args::clear_extra_args, binary, client, family::ProcessQuery},
    journal::relay::{
        inheritance::Inheritance,
        nested::REATTACH,
        peer::{self, Variables},
    },
    rundir::format::record::Record,
    sys::{
        child::{self, Ended, Placement},
        files,
        flag::Flag,
        process,
        process_table::MARK,
        say::say,
        signals::{self, Signal},
    },
};
use nix::{libc::O_NONBLOCK, sys::stat::Mode, unistd::mkfifo};
use std::{
    env,
    ffi::{OsStr, OsString},
    fs::{self, File},
    io,
    os::{fd::AsRawFd, unix::fs::OpenOptionsExt},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::mpsc,
    time::{Duration, Instant},
};

const TIME_LIMIT: Duration = Duration::from_secs(30);
const SAY_AFTER: Duration = Duration::from_secs(5);
const LOOK_AGAIN: Duration = Duration::from_millis(2);
const NO_PROVIDERS: &str = "{}";
/// tfbelay has judged the state, the providers and the provisioners by these, as it has by `TF_CLI_ARGS` and its kin.
const RELIED_ON: [&str; 6] =
    ["TF_DATA_DIR", "TF_WORKSPACE", "TERRAFORM_CONFIG", "HOME", "XDG_CONFIG_HOME", BASH_ENV];

pub struct Rehearsal<'a> {
    /// The run's own command, of which only the program and the variables are used.
    pub engine: &'a Command,
    pub record: &'a Record,
    /// The `PATH` that the run's engine is to get.
    pub path: &'a OsStr,
    pub sockets: &'a Path,
}

/// An engine that the relay can stand in for.
pub struct SeenEngine {
    /// The command is not the engine's own binary.
    pub is_wrapped: bool,
    pub path: OsString,
}

impl Rehearsal<'_> {
    pub fn perform(&self, halt: &Flag) -> Result<SeenEngine, NoJournal> {
        let program = Path::new(self.engine.get_program());
        if !peer::can_be_read() {
            let is_engine =
                !binary::is_script(program) && program.canonicalize().is_ok_and(binary::is_engine);
            let seen = SeenEngine { is_wrapped: false, path: self.path.to_owned() };
            return if is_engine { Ok(seen) } else { Err(NoJournal::OpaqueWrapper) };
        }
        let cannot_try = |error| NoJournal::Other(format!("the engine cannot be tried out: {error}"));
        let (mut running, expected) = self.start(halt).map_err(cannot_try)?;
        let engine = running.wait_for_reader(&self.record.id)?;
        let variables = self.compare(engine, &expected)?;
        let is_wrapped = files::identity(&process::proc_file(engine, "exe")) != files::identity(program);
        Ok(SeenEngine { is_wrapped, path: variables.get(OsStr::new("PATH")).cloned().unwrap_or_default() })
    }

    /// Also returns what the relay would hand down.
    fn start<'a>(&self, halt: &'a Flag) -> io::Result<(Running<'a>, Inheritance)> {
        let fifo = self.sockets.canonicalize()?.join("rehearsal.tfrc");
        mkfifo(&fifo, Mode::S_IRUSR | Mode::S_IWUSR)?;
        // A stdin of its own shows whether the wrapper passes that on, and leaves the run's input unread.
        let (stdin, _) = io::pipe()?;
        let own = process::id();
        let expected = Inheritance::of(own).with_open_files_of(own).with_stdin_from(own, stdin.as_raw_fd());

        let mut command = Command::new(self.engine.get_program());
        child::set_variables(&mut command, self.engine.get_envs());
        clear_extra_args(&mut command);
        // The engine would add to the user's log, and tenv to GitHub's step outputs.
        for name in ["TF_LOG_PATH", "GITHUB_OUTPUT", "GITHUB_ACTIONS"] {
            command.env_remove(name);
        }
        command
            .env(MARK, client::mark_for(&self.record.id))
            .env("CHECKPOINT_DISABLE", "1")
            .env("PATH", self.path);
        command.env("TF_CLI_CONFIG_FILE", &fifo).env(REATTACH, NO_PROVIDERS);
        command.arg("version").current_dir(&self.record.cwd);
        command.stdin(stdin).stdout(Stdio::null()).stderr(Stdio::null());

        let (tell_end, end) = mpsc::channel();
        let placement = Placement { own_session: true, ..Placement::default() };
        let first = child::spawn(command, placement, move |ended| _ = tell_end.send(ended))?;
        let running =
            Running { first, end, fifo, writer: None, started: Instant::now(), must_say: true, halt };
        Ok((running, expected))
    }

    /// Returns the engine's variables.
    fn compare(&self, engine: i32, expected: &Inheritance) -> Result<Variables, NoJournal> {
        let differs = |what: &str| Err(NoJournal::WrapperChanges(what.to_owned()));
        if let Some(what) = Inheritance::of(engine).with_open_files_of(engine).difference_from(expected) {
            return differs(what);
        }
        if files::identity(&process::proc_file(engine, "cwd")) != files::identity(&self.record.cwd) {
            return differs("directory");
        }
        let variables = peer::variables_of(engine).map_err(|_| NoJournal::OpaqueWrapper)?;
        if variables.get(OsStr::new(REATTACH)).is_none_or(|value| value != NO_PROVIDERS) {
            return differs(REATTACH);
        }
        if variables.keys().any(|name| name.to_string_lossy().starts_with("TF_CLI_ARGS")) {
            return differs("TF_CLI_ARGS");
        }
        for name in RELIED_ON.into_iter().chain(own_key::variables()) {
            let set_for_run = self.engine.get_envs().find(|(set, _)| *set == name);
            let ours = set_for_run.map_or_else(|| env::var_os(name), |(_, value)| value.map(OsString::from));
            if variables.get(OsStr::new(name)) != ours.as_ref() {
                return differs(name);
            }
        }
        Ok(variables)
    }
}

/// The command has ended when this is dropped.
struct Running<'a> {
    /// The process that was started, which leads a group.
    first: i32,
    end: mpsc::Receiver<Ended>,
    fifo: PathBuf,
    /// The engine waits for as long as this is open.
    writer: Option<File>,
    started: Instant,
    must_say: bool,
    halt: &'a Flag,
}

impl Running<'_> {
    /// Returns the engine's process id.
    fn wait_for_reader(&mut self, run: &str) -> Result<i32, NoJournal> {
        while self.pause() {
            if self.writer.is_none() {
                // This fails until someone has come to read.
                self.writer = File::options().write(true).custom_flags(O_NONBLOCK).open(&self.fifo).ok();
            } else if let Some(reader) = self.reader(run) {
                return if peer::is_engine(reader) { Ok(reader) } else { Err(NoJournal::OpaqueWrapper) };
            }
        }
        Err(if self.halt.is_raised() { NoJournal::Stopping } else { NoJournal::OutOfReach })
    }

    fn reader(&self, run: &str) -> Option<i32> {
        let is_reader = |pid: &i32| peer::has_open(*pid, &self.fifo);
        let family = || ProcessQuery::marked(client::mark_for(run)).find().pids();
        Some(self.first).filter(is_reader).or_else(|| family().into_iter().find(is_reader))
    }

    /// Returns whether the command is still running. It is killed when its time is up, or at a stop request.
    fn pause(&mut self) -> bool {
        if self.end.recv_timeout(LOOK_AGAIN) != Err(mpsc::RecvTimeoutError::Timeout) {
            return false;
        }
        if self.halt.is_raised() || self.started.elapsed() > TIME_LIMIT {
            signals::send_to_group(self.first, Signal::SIGKILL);
            return false;
        }
        if self.started.elapsed() > SAY_AFTER && std::mem::take(&mut self.must_say) {
            say(
                "waiting-for-engine-call",
                format!("waiting for the engine's `version`, for up to {}s.", TIME_LIMIT.as_secs()),
            );
        }
        true
    }
}

impl Drop for Running<'_> {
    /// A wrapper may have something to clean up, so the command is left to end by itself.
    fn drop(&mut self) {
        // A reader that is still waiting to open the FIFO gets past that, and then reads nothing.
        let last_writer = File::options().read(true).write(true).open(&self.fifo);
        let _ = fs::remove_file(&self.fifo);
        drop((last_writer, self.writer.take()));
        while self.pause() {}
    }
}
