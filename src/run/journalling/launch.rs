//! Before the engine starts: gives the run a relay, or notes why it has none.

use super::{
    gate::Gate,
    listener::Listener,
    notices::Notices,
    running::{Journalling, Progress},
};
use crate::{
    ci::process_env,
    engine::{
        args::Mode,
        backend, binary,
        config::{Config, load},
        family::ProcessQuery,
        location::Location,
    },
    journal::{
        eligibility::{
            self, EligibilityInput, NoJournal, cli_config, own_key, package::Checksums, provisioners,
            rehearsal::Rehearsal,
        },
        facts,
        relay::{
            control::Setup,
            link::Link,
            nested::{self, REATTACH},
            sockets::{self, SocketDirectory},
        },
    },
    process::{
        session::{Sender, Session},
        signaller::DYING_TIME,
        streams::Console,
    },
    run::resolve::NewRun,
    rundir::{Run, RunFile, format::seal},
    store::LeaseWatchdog,
    sys::{debug::debug, files},
};
use std::{
    collections::BTreeSet,
    env,
    ffi::OsString,
    fs, io,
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
        let begin = || match session.options.wants_journal() {
            true => Checksums::begin(location, &run.record.root),
            false => Err(NoJournal::TurnedOff),
        };
        run.record.applies().then(|| Self(begin()))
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
        // A fault in tfbelay's own code must not cost the apply.
        let start = AssertUnwindSafe(|| try_to_start(checksums, request, gate, engine, sender, console));
        session
            .run_in_thread(|| panic::catch_unwind(start))
            .unwrap_or_else(|_| Err(NoJournal::other("tfbelay has failed while it prepared the relay")))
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
    let (location, halt) = (&new_run.location, &new_run.options.halt);
    let identity = new_run
        .engine()
        .map_err(|failure| NoJournal::Other(format!("the engine's version is not known: {failure}")))?;
    eligibility::check_engine(&identity.version)?;
    gate.client()?;
    let (config, facts, to_shim) = read_configuration(request, &checksums, gate.state_size())?;

    let sockets = SocketDirectory::create().map_err(cannot_start)?;
    let mut path = path_of(engine);
    if !to_shim.is_empty() {
        path = nested::make_shims(sockets.path(), &to_shim, &path).map_err(cannot_start)?;
    }
    let seen =
        Rehearsal { engine, record: &run.record, path: &path, sockets: sockets.path() }.perform(halt)?;
    if let Some(program) = to_shim.iter().find(|program| !nested::finds_shim(program, &seen.path)) {
        return Err(NoJournal::NoShim(program.clone()));
    }

    // No provider is started before its checksum has been checked.
    let providers = checksums.wait(halt)?;
    debug(format_args!("starting the relay, for {} checked providers", providers.len()));
    let setup = Setup {
        command: run.record.command.clone(),
        providers,
        several_configurations: has_several_provider_configurations(config),
        sockets: sockets.path().to_owned(),
        run_dir: run.dir.clone(),
        facts,
        saved_plan: location.saved_plan.is_some(),
        destroys: location.mode == Mode::Destroy,
        wrapped: seen.is_wrapped,
        at_terminal: console.is_some(),
        write_ahead: request.write_ahead.is_some(),
    };
    let (link, messages) = Link::start(engine, &location.work_dir, console.as_ref(), setup, engine_lock)
        .map_err(cannot_start)?;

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
    let reattach = eligibility::wait_unless_stopped(&started, halt).inspect_err(|_| {
        // No engine has started yet, so these are the relay and its providers.
        ProcessQuery::marked(&run.record.id).kill_all(DYING_TIME);
        let _ = fs::remove_file(run.path(RunFile::Journal));
    })?;

    engine.env(REATTACH, reattach).envs((!to_shim.is_empty()).then_some(("PATH", path)));
    Ok(Journalling { link, progress, _sockets: sockets })
}

/// Fails if the run's settings rule a journal out. Otherwise returns the configuration, its facts in JSON, and the
/// programs that need a shim.
fn read_configuration<'a>(
    request: &Request<'a>,
    checksums: &Checksums,
    state_size: u64,
) -> Result<(&'a Config, String, BTreeSet<String>), NoJournal> {
    let (run, location) = (request.run, &request.new_run.location);
    let config = request.new_run.config().map_err(NoJournal::other)?;
    let script =
        if binary::is_script(&run.record.program) { fs::read(&run.record.program).ok() } else { None };
    eligibility::decide(&EligibilityInput {
        runs_at_a_server: backend::runs_at_a_server(&location.backend.kind),
        concise: run.record.concise,
        user_set_reattach: process_env(REATTACH).is_some(),
        state_has_own_key: own_key::is_set(&location.data_dir, &process_env),
        journal_has_key: seal::Key::from_environment().map_err(NoJournal::other)?.is_some(),
        room: files::free_space(&run.dir).unwrap_or(u64::MAX).min(files::size_limit()),
        state_size,
        wrapper_script: script.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()),
        cli_config: cli_config::read(&process_env),
        locked: &checksums.locked,
        config,
    })?;
    let to_shim = provisioners::programs(config, process_env(provisioners::BASH_ENV).is_some())?;
    let directories = load::module_directories(&location.work_dir, &location.data_dir);
    let facts =
        facts::capture(config, &directories, location.saved_plan.as_deref()).map_err(NoJournal::other)?;
    Ok((config, facts.to_json(), to_shim))
}

fn has_several_provider_configurations(config: &Config) -> bool {
    let blocks: Vec<_> = config.modules.values().flat_map(|module| module.blocks_of("provider")).collect();
    blocks.len() > 1 || blocks.iter().any(|block| block.attributes.contains_key("for_each"))
}

fn path_of(engine: &Command) -> OsString {
    let set_for_engine = engine.get_envs().find(|(name, _)| *name == "PATH").and_then(|(_, value)| value);
    let path = set_for_engine.map(OsString::from).or_else(|| env::var_os("PATH"));
    path.unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into())
}

fn cannot_start(error: io::Error) -> NoJournal {
    NoJournal::Other(format!("the relay cannot be started: {error}"))
}
