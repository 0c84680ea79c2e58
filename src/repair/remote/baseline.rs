//! Step 4 of a run: the remote state as it was before an apply. It is stored as addresses and hashes, by which a
//! repair recognises the state that the run read.

use crate::{
    engine::{
        backend,
        client::{CallLimits, EngineClient},
        failure::{Failure, FailureKind},
        snapshot::Snapshot,
    },
    repair::{baseline_trust::Pulled, options::RepairOptions},
    report::findings,
    rundir::{
        Run, RunFile,
        client::client_for_run,
        format::{finding::Obstacle, history::RunEvent},
    },
    sys::{files::Durability, flag::Flag, say::say},
};
use serde::Deserialize;
use std::{fs, io, time::Duration};

/// The engine waits for the pull, and starts without a baseline after this long.
const TIME_FOR_THE_PULL: Duration = Duration::from_secs(20);
const PAUSES: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(1)];

/// Returns the state, not encrypted. A backend that tfbelay has no way to reach gives no warning.
pub fn take(run: &Run, options: &RepairOptions) -> Option<Vec<u8>> {
    if !run.record.applies() || options.halt.is_raised() {
        return None;
    }
    let (remote, client) = (run.record.remote.as_ref()?, client_for_run(run, &options.variables).ok()?);
    let pulled = if backend::pull_may_lock(&remote.kind, &run.record.workspace) {
        // Killing this pull could leave its lock, so it gets the full time even after a stop request.
        run.log(RunEvent::LockingCallBegan);
        let pulled = pull(&client, &CallLimits::default(), &options.halt);
        if !matches!(&pulled, Err(Obstacle::Engine(failure)) if failure.kind == FailureKind::NoAnswer) {
            run.log(RunEvent::LockingCallsCleared);
        }
        pulled
    } else {
        let kill_on = Some(options.halt.clone());
        pull(
            &client,
            &CallLimits { limit: TIME_FOR_THE_PULL, kill_on, ..CallLimits::default() },
            &options.halt,
        )
    };
    // The run may turn out to be at HCP Terraform's server, where a job needs no right to read the state.
    if pulled.is_err() && backend::runs_at_a_server(&remote.kind) {
        return None;
    }
    match pulled.and_then(|state| keep(run, &state).map(|()| state)) {
        Ok(state) => return Some(state),
        Err(_) if options.halt.is_raised() => {}
        Err(obstacle) => say(
            "no-baseline",
            format!(
                "the state could not be read before the apply: {}. If the engine cannot save, tfbelay will push its \
             state only while the run's own lock is still there.",
                findings::obstacle(&obstacle)
            ),
        ),
    }
    None
}

/// Tries again after a failure that may pass, until `give_up` is raised.
pub fn pull(client: &EngineClient, limits: &CallLimits, give_up: &Flag) -> Result<Vec<u8>, Obstacle> {
    let mut pulled = client.pull_with(limits);
    for pause in PAUSES {
        if !pulled.as_ref().is_err_and(Failure::is_transient) || give_up.wait(pause) {
            break;
        }
        pulled = client.pull_with(limits);
    }
    Ok(pulled?)
}

pub fn keep(run: &Run, state: &[u8]) -> Result<(), Obstacle> {
    let json = serde_json::to_vec(&Snapshot::of(state)?).map_err(io::Error::from);
    let written = json.and_then(|json| run.write(RunFile::Baseline, &json, Durability::Kill));
    written.map_err(|error| Obstacle::file(&run.path(RunFile::Baseline), error))
}

pub fn read(run: &Run) -> Option<Snapshot> {
    serde_json::from_slice(&fs::read(run.path(RunFile::Baseline)).ok()?).ok()
}

pub fn when_pulled(run: &Run) -> Pulled {
    /// The `baseline.json` of a stored run may have this field beside those of the snapshot.
    #[derive(Deserialize)]
    struct Origin {
        #[serde(default)]
        pulled_during_the_run: bool,
    }
    let bytes = fs::read(run.path(RunFile::Baseline)).unwrap_or_default();
    if serde_json::from_slice(&bytes).is_ok_and(|origin: Origin| !origin.pulled_during_the_run) {
        Pulled::BeforeEngine
    } else if run.history().lock_outlasted_baseline {
        Pulled::UnderEnginesLock
    } else {
        Pulled::DuringTheRun
    }
}
