//! From the wish for a journal to a running relay.

use super::{
    eligibility::{
        self, EligibilityInput, NoJournal, cli_config, own_key, package, provisioners, rehearsal::Rehearsal,
    },
    facts,
    relay::{
        control::{FromRelay, Installed, Setup},
        link::Link,
        nested::{self, REATTACH},
        sockets::SocketDirectory,
    },
};
use crate::{
    ci::process_env,
    engine::{
        backend, binary,
        config::{
            Config, load,
            lock_file::{self, Locked},
        },
        location::Location,
    },
    process::streams::Console,
    rundir::{Run, format::seal::Key},
    sys::{debug::debug, files, flag::Flag},
};
use base64::prelude::{BASE64_STANDARD, Engine};
use std::{env, ffi::OsString, fs, io, os::fd::RawFd, process::Command, sync::mpsc, thread, time::Duration};

const LOOK_FOR_A_STOP: Duration = Duration::from_millis(20);

/// The check of the providers' files, which goes on in the background until this is dropped.
pub struct Checksums {
    locked: Vec<Locked>,
    providers: mpsc::Receiver<Result<Vec<Installed>, NoJournal>>,
    give_up: Flag,
}

pub struct RelayRequest<'a> {
    pub run: &'a Run,
    pub location: &'a Location,
    pub config: &'a Config,
    /// As the state was before the run.
    pub state_size: u64,
    /// The command is `destroy`, or has `-destroy`.
    pub destroys: bool,
    /// The lock that shows that the run still has processes.
    pub engine_lock: RawFd,
    /// Each change must be in a store before it is made.
    pub write_ahead: bool,
    pub console: Option<&'a Console>,
    /// Every wait ends when this is raised.
    pub halt: &'a Flag,
}

/// A relay that is starting its providers.
pub struct StartingRelay {
    pub link: Link,
    pub messages: Box<dyn Iterator<Item = FromRelay> + Send>,
    pub sockets: SocketDirectory,
    /// The engine's `PATH`, if that must start with shims.
    pub path: Option<OsString>,
}

impl Checksums {
    pub fn begin(run: &Run, location: &Location) -> Result<Self, NoJournal> {
        let locked = lock_file::read(&location.work_dir).map_err(NoJournal::other)?;
        if locked.is_empty() {
            return Err(NoJournal::NoProviders);
        }
        let ((tell_providers, providers), give_up) = (mpsc::channel(), Flag::default());
        let (to_check, data_dir, halt) = (locked.clone(), location.data_dir.clone(), give_up.clone());
        let root = run.record.root.clone();
        thread::spawn(move || {
            tell_providers.send(package::check_all(&to_check, &data_dir, &root, &halt)).ok()
        });
        Ok(Self { locked, providers, give_up })
    }
}

impl Drop for Checksums {
    fn drop(&mut self) {
        self.give_up.raise();
    }
}

/// Starts the relay if it can stand in for the providers of `engine`, the command that the run will start.
pub fn start_relay(
    checksums: Checksums,
    request: &RelayRequest,
    engine: &Command,
) -> Result<StartingRelay, NoJournal> {
    let RelayRequest { run, location, config, halt, .. } = request;
    eligibility::decide(&eligibility_input(request, &checksums.locked)?)?;
    let to_shim = provisioners::programs(config, process_env(provisioners::BASH_ENV).is_some())?;
    // What the calls do not carry, such as aliases and dependencies.
    let directories = load::module_directories(&location.work_dir, &location.data_dir);
    let first_record =
        facts::capture(config, &directories, location.saved_plan.as_deref()).map_err(NoJournal::other)?;

    let sockets = SocketDirectory::create().map_err(cannot_start)?;
    let mut path = path_of(engine);
    if !to_shim.is_empty() {
        path = nested::make_shims(sockets.path(), &to_shim, &path).map_err(cannot_start)?;
    }
    let rehearsal = Rehearsal {
        engine,
        directory: &run.record.cwd,
        path: &path,
        sockets: sockets.path(),
        run: &run.record.id,
    };
    let seen = rehearsal.perform(halt)?;
    if let Some(program) = to_shim.iter().find(|program| !nested::finds_shim(program, &seen.path)) {
        return Err(NoJournal::NoShim(program.clone()));
    }

    // No provider is started before its checksum has been checked.
    let providers = wait_unless_stopped(&checksums.providers, halt)??;
    debug(format_args!("starting the relay, for {} checked providers", providers.len()));
    let setup = Setup {
        command: run.record.command.clone(),
        providers,
        several_configurations: has_several_provider_configurations(config),
        sockets: sockets.path().to_owned(),
        run_dir: run.dir.clone(),
        facts: BASE64_STANDARD.encode(first_record.to_bytes()),
        saved_plan: location.saved_plan.is_some(),
        destroys: request.destroys,
        wrapped: seen.is_wrapped,
        at_terminal: request.console.is_some(),
        write_ahead: request.write_ahead,
    };
    let mut relay = Link::command(engine, &location.work_dir).map_err(cannot_start)?;
    if let Some(console) = request.console {
        console.connect_input(&mut relay).map_err(cannot_start)?;
    }
    let (link, messages) = Link::start(relay, setup, request.engine_lock).map_err(cannot_start)?;
    Ok(StartingRelay {
        link,
        messages: Box::new(messages),
        sockets,
        path: (!to_shim.is_empty()).then_some(path),
    })
}

fn eligibility_input<'a>(
    request: &RelayRequest<'a>,
    locked: &'a [Locked],
) -> Result<EligibilityInput<'a>, NoJournal> {
    let RelayRequest { run, location, config, .. } = request;
    let program = &run.record.program;
    let script = if binary::is_script(program) { fs::read(program).ok() } else { None };
    Ok(EligibilityInput {
        runs_at_a_server: backend::runs_at_a_server(&location.backend.kind),
        concise: run.record.concise,
        user_set_reattach: process_env(REATTACH).is_some(),
        state_has_own_key: own_key::is_set(&location.data_dir, &process_env),
        journal_has_key: Key::from_environment().map_err(NoJournal::other)?.is_some(),
        room: files::free_space(&run.dir).unwrap_or(u64::MAX).min(files::size_limit()),
        state_size: request.state_size,
        wrapper_script: script.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()),
        cli_config: cli_config::read(&process_env),
        locked,
        config,
    })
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

pub fn wait_unless_stopped<T>(result: &mpsc::Receiver<T>, halt: &Flag) -> Result<T, NoJournal> {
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
