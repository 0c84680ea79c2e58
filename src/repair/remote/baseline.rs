//! The remote state as it was before an apply, reduced to addresses and hashes. Rescued state is
//! pushed only over a state that the run read or wrote, and this is how that one is recognised.
//! `model/baseline.rs` decides when it is pulled.

use super::rescue;
use crate::{
    engine::{
        backend,
        client::{CallLimits, EngineClient},
        failure::FailureKind,
        snapshot::Snapshot,
    },
    lock::owner::Activity,
    repair::{
        baseline::{Arrival, arrival},
        baseline_trust::Pulled,
        options::RepairOptions,
    },
    report::findings,
    rundir::{
        Mark, Run, RunFile,
        client::{client_for_run, pull},
        format::{finding::Obstacle, history::RunEvent},
        transcript,
    },
    sys::{debug::debug, files::Durability, flag::Flag, say::say},
};
use serde::{Deserialize, Serialize};
use std::{
    thread::{self, JoinHandle},
    time::Duration,
};

/// The first is none, since a pull beside the engine is of use only until the engine's first change has finished.
const PAUSES: [Duration; 3] = [Duration::ZERO, Duration::from_millis(250), Duration::from_secs(1)];

/// `baseline.json` has this field beside those of the snapshot.
#[derive(Serialize, Deserialize)]
struct Origin {
    #[serde(default)]
    pulled_during_the_run: bool,
}

#[derive(Serialize)]
struct Stored<'a> {
    #[serde(flatten)]
    snapshot: &'a Snapshot,
    #[serde(flatten)]
    origin: Origin,
}

/// Pulls before the engine starts. A backend that tfbelay has no way to reach gives no warning.
pub fn take(run: &Run, options: &RepairOptions) {
    let (Some(remote), Ok(client)) = (&run.record.remote, client_for_run(run, &options.variables)) else {
        return;
    };
    let may_lock = backend::pull_may_lock(&remote.kind, &run.record.workspace);
    let limits = CallLimits { kill_on: (!may_lock).then(|| options.halt.clone()), ..CallLimits::default() };
    if may_lock {
        run.log(RunEvent::LockingCallBegan);
    }
    let pulled = pull_with_retries(&client, &limits, &options.halt);
    let was_killed =
        matches!(&pulled, Err(Obstacle::Engine(failure)) if failure.kind == FailureKind::NoAnswer);
    if may_lock && !was_killed {
        run.log(RunEvent::LockingCallsCleared);
    }
    // The run may turn out to be at HCP Terraform's server, where a job needs no right to read the state.
    if pulled.is_err() && backend::behaviour(&remote.kind).may_run_at_a_server {
        return;
    }
    if let Err(obstacle) =
        pulled.and_then(|snapshot| store(run, &snapshot, Origin { pulled_during_the_run: false }))
        && !options.halt.is_raised()
    {
        warn(&obstacle);
    }
}

/// A pull that runs beside the engine. It takes no lock, so it is killed when this is dropped: once the
/// engine has ended, no answer can count.
pub struct PullBesideEngine {
    give_up: Flag,
    /// Raised when the engine has shown its first change, or has ended without one.
    pub first_change_or_end: Flag,
    /// Raised when the backend has answered, or the last try has failed.
    pub is_over: Flag,
    thread: Option<JoinHandle<()>>,
}

impl PullBesideEngine {
    pub fn start(run: &Run, options: &RepairOptions) -> Option<Self> {
        let client = client_for_run(run, &options.variables).ok()?;
        let (give_up, first_change_or_end) = (Flag::default(), Flag::default());
        let (run, given_up, can_tell) = (run.clone(), give_up.clone(), first_change_or_end.clone());
        let is_over = Flag::default();
        let has_ended = is_over.clone();
        let thread = thread::spawn(move || {
            let limits =
                CallLimits { kill_on: Some(given_up.clone()), in_background: true, ..CallLimits::default() };
            let pulled = pull_with_retries(&client, &limits, &given_up);
            has_ended.raise();
            if given_up.is_raised() {
                return;
            }
            let mut arrival = arrival_now(&run, false);
            if pulled.is_ok() && arrival == Arrival::InTimeIfAChangeFollows {
                debug(format_args!("the pull is answered, and counts if the engine now starts a change"));
                can_tell.wait(Duration::MAX);
                if transcript::replay(&run).started_a_change() {
                    arrival = Arrival::InTime;
                }
            }
            keep(&run, pulled, arrival);
        });
        Some(Self { give_up, first_change_or_end, is_over, thread: Some(thread) })
    }
}

impl Drop for PullBesideEngine {
    fn drop(&mut self) {
        self.give_up.raise();
        self.first_change_or_end.raise();
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

/// Takes the result of the pull at the relay's gate. `is_held`: the relay was still holding the engine when the
/// answer had come.
pub fn keep_if_in_time(run: &Run, pulled: Result<Snapshot, Obstacle>, is_held: bool) {
    keep(run, pulled, arrival_now(run, is_held));
}

fn arrival_now(run: &Run, is_held: bool) -> Arrival {
    let activity = Activity { is_held, at_prompt: transcript::ends_with_prompt(run), ..Activity::default() };
    let ledger = transcript::replay(run);
    // The output may be cut or a moment behind. An engine whose write fails leaves the file before it unlocks.
    if run.is_marked(Mark::OutputLost) || rescue::has_new_errored_file(run) {
        return Arrival::TooLate;
    }
    arrival(&run.record, &ledger, activity)
}

fn keep(run: &Run, pulled: Result<Snapshot, Obstacle>, arrival: Arrival) {
    match pulled {
        Ok(_) if arrival != Arrival::InTime => {
            debug(format_args!("the pull is not used: the engine may have written by now"))
        }
        Ok(snapshot) => store(run, &snapshot, Origin { pulled_during_the_run: true })
            .unwrap_or_else(|obstacle| warn(&obstacle)),
        Err(obstacle) => warn(&obstacle),
    }
}

fn pull_with_retries(
    client: &EngineClient,
    limits: &CallLimits,
    give_up: &Flag,
) -> Result<Snapshot, Obstacle> {
    let mut pulled = pull(client, limits);
    for pause in PAUSES {
        if !pulled.as_ref().is_err_and(Obstacle::is_transient) || give_up.wait(pause) {
            break;
        }
        pulled = pull(client, limits);
    }
    pulled
}

fn warn(obstacle: &Obstacle) {
    say(
        "no-baseline",
        format!(
            "the state could not be read before the apply: {}. If the engine cannot save, tfbelay will push its \
         state only while the run's own lock is still there.",
            findings::obstacle(obstacle)
        ),
    );
}

fn store(run: &Run, snapshot: &Snapshot, origin: Origin) -> Result<(), Obstacle> {
    let json = serde_json::to_vec(&Stored { snapshot, origin }).map_err(std::io::Error::from);
    let written = json.and_then(|json| run.write(RunFile::Baseline, &json, Durability::Kill));
    written.map_err(|error| Obstacle::file(&run.dir, error))
}

pub fn read(run: &Run) -> Option<Snapshot> {
    serde_json::from_slice(&std::fs::read(run.path(RunFile::Baseline)).ok()?).ok()
}

pub fn when_pulled(run: &Run) -> Pulled {
    let bytes = std::fs::read(run.path(RunFile::Baseline)).unwrap_or_default();
    if serde_json::from_slice(&bytes).is_ok_and(|origin: Origin| !origin.pulled_during_the_run) {
        Pulled::BeforeEngine
    } else if run.history().lock_outlasted_baseline {
        Pulled::UnderEnginesLock
    } else {
        Pulled::DuringTheRun
    }
}
