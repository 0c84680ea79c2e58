//! The supervisor's work while the relay keeps the engine from changing anything.

use super::running::Progress;
use crate::{
    engine::{
        client::{CallLimits, EngineClient},
        encryption,
        failure::Failure,
        location::Location,
        snapshot::Snapshot,
        state,
    },
    journal::{eligibility::NoJournal, relay::control::StartingState},
    repair::remote::{self, baseline},
    report::findings,
    rundir::{Run, format::finding::Obstacle},
    sys::flag::Flag,
};
use std::{
    fs, io,
    path::PathBuf,
    time::{Duration, Instant},
};

/// The apply is not held up for longer than this to learn its lock's ID. The look goes on meanwhile.
const WAIT_FOR_LOCK_ID: Duration = Duration::from_secs(20);
const TIME_FOR_A_PULL: Duration = Duration::from_secs(60);
const PAUSES_BETWEEN_PULLS: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(1)];
const LOOK_AT_THE_FLAGS: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Gate {
    pub source: StateSource,
    /// The run, if it has no other pull to take its baseline from.
    pub baseline_of: Option<Run>,
    pub engine_version: String,
    pub opentofu: bool,
}

/// Where the engine reads its state from.
#[derive(Clone)]
pub enum StateSource {
    Backend(EngineClient),
    /// The client and the scratch directory are for a file that is encrypted.
    File {
        path: PathBuf,
        client: EngineClient,
        scratch: PathBuf,
    },
}

impl StateSource {
    pub fn of(run: &Run, location: &Location, variables: &[String]) -> Result<Self, NoJournal> {
        if let Some(files) = location.files.first() {
            return Ok(Self::File {
                path: files.input.clone(),
                client: run.client(variables),
                scratch: run.dir.clone(),
            });
        }
        match remote::client_for_run(run, variables) {
            Ok(client) => Ok(Self::Backend(client)),
            Err(obstacle) => Err(NoJournal::Other(findings::obstacle(&obstacle))),
        }
    }
}

impl Gate {
    /// The engine has written nothing yet, so this is the very state that it has read, if it still has its lock.
    pub(super) fn starting_state(self, progress: &Progress) -> Result<StartingState, Failure> {
        let bytes = match &self.source {
            StateSource::Backend(client) => pull(client, &progress.engine_ended)?,
            StateSource::File { path, client, scratch } => match fs::read(path) {
                Ok(bytes) if state::is_envelope(&bytes) => encryption::decrypt(client, &bytes, scratch)?,
                Ok(bytes) => bytes,
                Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
                Err(error) => return Err(Failure::other(error.to_string())),
            },
        };
        if let Some(run) = &self.baseline_of
            && !progress.engine_ended.is_raised()
        {
            let pulled = Snapshot::of(&bytes).map_err(Obstacle::other);
            baseline::keep_if_in_time(run, pulled, progress.is_holding_engine());
        }
        let state = String::from_utf8(bytes).map_err(|_| Failure::other("it is not UTF-8"))?;
        Ok(StartingState { state, engine_version: self.engine_version, opentofu: self.opentofu })
    }
}

fn pull(client: &EngineClient, give_up: &Flag) -> Result<Vec<u8>, Failure> {
    let limits =
        CallLimits { limit: TIME_FOR_A_PULL, kill_on: Some(give_up.clone()), ..CallLimits::default() };
    let mut pulled = client.pull_with(&limits);
    for pause in PAUSES_BETWEEN_PULLS {
        if !pulled.as_ref().is_err_and(Failure::is_transient) || give_up.wait(pause) {
            break;
        }
        pulled = client.pull_with(&limits);
    }
    pulled
}

/// The time counts from when the engine is held, since only then can the driver look at the lock safely.
pub fn wait_for_lock_id(progress: &Progress) {
    let mut held_since = None;
    while !progress.lock_is_dealt_with.wait(LOOK_AT_THE_FLAGS) && !progress.engine_ended.is_raised() {
        if progress.held_at_gate.is_raised()
            && held_since.get_or_insert_with(Instant::now).elapsed() > WAIT_FOR_LOCK_ID
        {
            return;
        }
    }
}
