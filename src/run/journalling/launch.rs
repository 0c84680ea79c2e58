//! Before the engine starts: gives the run a relay, or notes why it has none.

use super::{
    gate::Gate,
    listener::Listener,
    notices::Notices,
    running::{Journalling, Progress},
};
use crate::{
    engine::{family::ProcessQuery, location::Location},
    journal::{
        eligibility::{self, NoJournal},
        launch::{self, Checksums, RelayRequest, StartingRelay},
        relay::{nested::REATTACH, sockets},
    },
    process::{
        session::{Sender, Session},
        signaller::DYING_TIME,
        streams::Console,
    },
    run::resolve::NewRun,
    rundir::{Run, RunFile, format::seal},
    store::LeaseWatchdog,
};
use std::{
    fs,
    os::fd::RawFd,
    panic::{self, AssertUnwindSafe},
    process::Command,
    sync::{Arc, mpsc},
    thread,
};

/// What [`start`] needs to know of the run.
pub struct Request<'a> {
    pub run: &'a Run,
    pub new_run: &'a NewRun<'a>,
    pub notices: Notices,
    /// The lock that shows that the run still has processes.
    pub engine_lock: RawFd,
    pub write_ahead: Option<Arc<LeaseWatchdog>>,
}

/// The slow checks, which run in the background while the rest of the run is prepared.
pub struct Checks(Result<Checksums, NoJournal>);

impl Checks {
    /// `None` unless the run is an apply.
    pub fn begin(session: &Session, run: &Run, location: &Location) -> Option<Self> {
        if !run.record.applies() {
            return None;
        }
        Some(Self(if session.options.wants_journal() {
            Checksums::begin(run, location)
        } else {
            Err(NoJournal::TurnedOff)
        }))
    }
}

/// Points `engine` at a relay, if the run can have a journal.
pub fn start(
    session: &mut Session,
    checks: Option<Checks>,
    request: &Request,
    gate: Gate,
    engine: &mut Command,
) -> Option<Journalling> {
    // Providers and provisioners would inherit it.
    engine.env_remove(seal::VARIABLE);
    let Checks(checksums) = checks?;
    sockets::remove_abandoned();
    let (sender, console) = (session.sender.clone(), session.streams.console.clone());
    let started = checksums.and_then(|checksums| {
        session.run_in_thread(|| try_to_start(checksums, request, gate, engine, sender, console))
    });
    started.inspect_err(|why| request.notices.no_journal(why)).ok()
}

fn try_to_start(
    checksums: Checksums,
    request: &Request,
    gate: Gate,
    engine: &mut Command,
    sender: Sender,
    console: Option<Console>,
) -> Result<Journalling, NoJournal> {
    let Request { run, new_run, engine_lock, .. } = *request;
    let halt = &new_run.options.halt;
    let identity = new_run
        .engine()
        .map_err(|failure| NoJournal::Other(format!("the engine's version is not known: {failure}")))?;
    eligibility::check_engine(&identity.version)?;
    gate.client()?;
    let start_relay = || {
        let relay_request = RelayRequest {
            run,
            location: &new_run.location,
            config: new_run.config().map_err(NoJournal::other)?,
            state_size: gate.state_size(),
            destroys: run.record.command == "destroy" || new_run.call.invocation.is_on("destroy"),
            engine_lock,
            write_ahead: request.write_ahead.is_some(),
            console: console.as_ref(),
            halt,
        };
        launch::start_relay(checksums, &relay_request, engine)
    };
    // A fault in tfbelay's reading of a configuration must not cost the apply.
    let StartingRelay { link, messages, sockets, path } = panic::catch_unwind(AssertUnwindSafe(start_relay))
        .unwrap_or_else(|_| Err(NoJournal::other("tfbelay has failed to read the configuration")))?;

    let (progress, (tell_started, started)) = (Progress::default(), mpsc::channel());
    let listener = Listener {
        link: link.clone(),
        progress: progress.clone(),
        sender,
        notices: request.notices.clone(),
        write_ahead: request.write_ahead.clone(),
        gate: Some(gate),
        engine: identity,
        started: tell_started,
    };
    thread::spawn(move || listener.listen(messages));
    let ready = launch::wait_unless_stopped(&started, halt).and_then(|ready| ready.map_err(NoJournal::Other));
    let reattach = ready.inspect_err(|_| {
        // No engine has started yet, so these are the relay and its providers.
        ProcessQuery::marked(&run.record.id).kill_all(DYING_TIME);
        let _ = fs::remove_file(run.path(RunFile::Journal));
    })?;

    engine.env(REATTACH, reattach).envs(path.map(|path| ("PATH", path)));
    Ok(Journalling { link, progress, _sockets: sockets })
}
