//! Everything before the engine starts: whether the run can have a journal, and the relay's start.

use super::{
    WriteAhead,
    gate::Gate,
    listener::{Listener, say_why_there_is_no_journal},
    running::{Journalling, Progress},
};
use crate::{
    ci::process_env,
    engine::{backend, family::ProcessQuery, identity::Engine, location::Location},
    journal::{
        eligibility::{
            self, Facts, NoJournal, Wrapper, cli_config,
            lock_file::{self, Locked},
            package,
        },
        relay::{
            control::{Installed, Setup},
            link::{self, Link},
            nested::REATTACH,
        },
    },
    process::{
        session::{Sender, Session},
        signaller::DYING_TIME,
    },
    run::resolve::NewRun,
    rundir::{
        Run, RunFile,
        format::seal::{self, Key},
    },
    sys::{debug::debug, flag::Flag},
};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use std::{
    fs, io,
    os::fd::RawFd,
    process::Command,
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

const LOOK_FOR_A_STOP: Duration = Duration::from_millis(20);

/// What [`start`] needs to know of the run.
pub struct Request<'a> {
    pub run: &'a Run,
    pub new_run: &'a NewRun<'a>,
    /// The lock that shows that the run still has processes.
    pub engine_lock: RawFd,
    pub write_ahead: Option<Arc<dyn WriteAhead>>,
}

/// The slow checks, which run in the background while the rest of the run is prepared.
pub struct Checks {
    locked: Result<Vec<Locked>, NoJournal>,
    providers: mpsc::Receiver<Result<Vec<Installed>, NoJournal>>,
}

/// What [`start`] needs of the session, in a form that another thread can have.
struct Supervisor {
    sender: Sender,
    halt: Flag,
    at_terminal: bool,
}

impl Checks {
    /// `None` unless the run is an apply that wants a journal.
    pub fn begin(session: &Session, run: &Run, location: &Location) -> Option<Self> {
        if !session.options.wants_journal() || !run.record.applies() {
            return None;
        }
        let locked = lock_file::read(&location.work_dir);
        let (to_check, data_dir, halt) =
            (locked.clone().unwrap_or_default(), location.data_dir.clone(), session.halt());
        let providers = in_background(move || package::check_all(&to_check, &data_dir, &halt));
        Some(Self { locked, providers })
    }
}

/// Points `engine` at a relay, if `checks` show that the run can have a journal. If not, this says why.
pub fn start(
    session: &mut Session,
    checks: Option<Checks>,
    request: &Request,
    gate: Gate,
    engine: &mut Command,
) -> Option<Journalling> {
    // Providers and provisioners would inherit it.
    engine.env_remove(seal::VARIABLE);
    let checks = checks?;
    let at_terminal = session.streams.console.is_some();
    let supervisor = Supervisor { sender: session.sender.clone(), halt: session.halt(), at_terminal };
    let why = match session.run_in_thread(|| try_to_start(checks, request, gate, engine, supervisor)) {
        Ok(journalling) => return Some(journalling),
        Err(why) => why,
    };
    // No engine has started yet, so these are the relay and its providers.
    ProcessQuery::marked(&request.run.record.id).kill_all(DYING_TIME);
    let _ = fs::remove_file(request.run.path(RunFile::Journal));
    if session.stop.is_none() {
        say_why_there_is_no_journal(&why);
    }
    None
}

fn try_to_start(
    checks: Checks,
    request: &Request,
    gate: Gate,
    engine: &mut Command,
    supervisor: Supervisor,
) -> Result<Journalling, NoJournal> {
    let (run, location) = (request.run, &request.new_run.location);
    let Supervisor { sender, halt, at_terminal } = supervisor;
    let identity = request.new_run.engine();
    let identity = identity
        .map_err(|failure| NoJournal::Other(format!("the engine's version is not known: {failure}")))?;
    eligibility::check_engine(&identity.version)?;
    let eligible = check_eligibility(request, &identity, checks.locked)?;
    gate.client()?;

    // No provider is started before its checksum has been checked.
    let providers = wait_unless_stopped(&checks.providers, &halt)??;
    debug(format_args!("starting the relay, for {} checked providers", providers.len()));
    let sockets = link::socket_directory().map_err(cannot_start)?;
    let setup = Setup {
        command: run.record.command.clone(),
        providers,
        sockets: sockets.path().to_owned(),
        journal: run.path(RunFile::Journal),
        facts: BASE64_STANDARD.encode(&eligible.first_record),
        stdout: run.path(RunFile::Output),
        terminal: run.path(RunFile::Terminal),
        cut_mark: run.path(RunFile::JournalCut),
        saved_plan: location.saved_plan.is_some(),
        wrapped: eligible.wrapped,
        at_terminal,
        write_ahead: request.write_ahead.is_some(),
    };
    let (link, messages) =
        Link::start(setup, engine, &location.work_dir, request.engine_lock).map_err(cannot_start)?;

    let (progress, (tell_started, started)) = (Progress::default(), mpsc::channel());
    let write_ahead = request.write_ahead.clone();
    let listener = Listener {
        link: link.clone(),
        progress: progress.clone(),
        sender,
        write_ahead,
        gate: Some(gate),
        engine: identity,
        started: tell_started,
    };
    thread::spawn(move || listener.listen(messages));
    let reattach = wait_unless_stopped(&started, &halt)?.map_err(NoJournal::Other)?;

    if eligible.has_local_exec {
        link::hide_from_nested_engines(engine, sockets.path()).map_err(cannot_start)?;
    }
    engine.env(REATTACH, reattach);
    Ok(Journalling { link, progress, _sockets: sockets })
}

/// What was learnt on the way to finding that the run can have a journal.
struct Eligible {
    /// What the calls do not carry, such as aliases and dependencies.
    first_record: Vec<u8>,
    wrapped: bool,
    has_local_exec: bool,
}

fn check_eligibility(
    request: &Request,
    engine: &Engine,
    locked: Result<Vec<Locked>, NoJournal>,
) -> Result<Eligible, NoJournal> {
    let (record, location) = (&request.run.record, &request.new_run.location);
    let config = request.new_run.config().map_err(NoJournal::other)?;
    let facts = Facts {
        runs_at_a_server: backend::runs_at_a_server(&location.backend.kind),
        concise: record.concise,
        user_set_reattach: process_env(REATTACH).is_some(),
        encryption_in_environment: engine.is_opentofu && process_env("TF_ENCRYPTION").is_some(),
        has_key: Key::from_environment().map_err(NoJournal::other)?.is_some(),
        wrapper: Wrapper::around(&record.program),
        cli_config: cli_config::read(&process_env),
        locked: &locked?,
        config,
    };
    eligibility::decide(&facts)?;
    let captured =
        crate::journal::facts::capture(config, location.saved_plan.as_deref()).map_err(NoJournal::other)?;
    Ok(Eligible {
        first_record: captured.to_bytes(),
        wrapped: facts.wrapper.is_some(),
        has_local_exec: eligibility::has_local_exec(config),
    })
}

fn cannot_start(error: io::Error) -> NoJournal {
    NoJournal::Other(format!("the relay cannot be started: {error}"))
}

fn in_background<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> mpsc::Receiver<T> {
    let (tell, result) = mpsc::channel();
    thread::spawn(move || drop(tell.send(work())));
    result
}

fn wait_unless_stopped<T>(result: &mpsc::Receiver<T>, halt: &Flag) -> Result<T, NoJournal> {
    while !halt.is_raised() {
        match result.recv_timeout(LOOK_FOR_A_STOP) {
            Ok(result) => return Ok(result),
            Err(mpsc::RecvTimeoutError::Timeout) => {}
            Err(mpsc::RecvTimeoutError::Disconnected) => {
                return Err(NoJournal::other("the relay ended as it started"));
            }
        }
    }
    Err(NoJournal::Stopping)
}
