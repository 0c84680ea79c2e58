//! For an apply that may get a remote lock straight from another run. That run may die after this one was admitted,
//! and some backends then hand the lock on. So once the engine has the lock, this looks at the earlier runs again, and
//! stops the engine before it makes their objects a second time.

use super::{
    earlier_runs::{self, HOW_TO_END_PROCESSES},
    resolve::NewRun,
    storing::RunStore,
};
use crate::{
    engine::{family::ProcessQuery, ledger::Ledger},
    process::{
        session::{Sender, Session},
        suspended::Suspended,
        wire::StopRequest,
    },
    rundir::{
        Run, StateId,
        format::{history::RunEvent, record::Cause},
        root::Root,
        transcript,
    },
    sys::{flag::Flag, say::say},
};
use parking_lot::Mutex;
use std::{
    collections::BTreeSet,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

const POLL: Duration = Duration::from_millis(50);
/// An engine unlocks a moment before its run is seen to have ended, here or in the store.
const TIME_TO_END: Duration = Duration::from_secs(15);
const SAY_AFTER: Duration = Duration::from_secs(3);
const LOOK_AGAIN: Duration = Duration::from_millis(500);

/// Dropping this says that the engine has ended.
pub struct QueueWatch(Flag);

impl Drop for QueueWatch {
    fn drop(&mut self) {
        self.0.raise();
    }
}

pub struct Queue {
    run: Run,
    root: Root,
    state: StateId,
    store: Option<RunStore>,
    /// The runs that step 2 has judged, and this one.
    judged: BTreeSet<String>,
    /// The runs that step 2 could not repair, though they had no supervisor.
    unrepaired: BTreeSet<String>,
    met_a_live_run: bool,
    block_on_loss: bool,
    processes: ProcessQuery,
    sender: Sender,
    grace: Duration,
    stop: Flag,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Verdict {
    Harmless,
    /// It has made changes, and has not been seen to end.
    Unfinished,
    InTheWay,
}

impl Queue {
    /// `None` for a run that follows no other and cannot queue. Call it before the engine starts.
    pub fn of(session: &Session, new_run: &NewRun, run: &Run, store: Option<&RunStore>) -> Option<Self> {
        let record = &run.record;
        if !record.applies() || record.remote.is_none() || !record.locking || new_run.call.only_imports {
            return None;
        }
        let (judged, alive): (Vec<_>, Vec<_>) = new_run
            .earlier_runs()
            .into_iter()
            .partition(|earlier| new_run.had_ended_before_admission(earlier));
        let met_a_live_run = !alive.is_empty() || store.is_some_and(|store| store.met_a_live_run.is_raised());
        if !met_a_live_run && new_run.call.lock_timeout().is_zero() {
            return None;
        }
        let (judged, unrepaired): (Vec<_>, Vec<_>) =
            judged.into_iter().partition(|earlier| earlier.history().assessment.is_some());
        // A run whose processes have outlived its supervisor may have lost its lock, so that this one never waits.
        let may_duplicate = session.options.block_on_loss && new_run.may_create();
        let met_a_live_run = met_a_live_run || (may_duplicate && !unrepaired.is_empty());
        Some(Self {
            run: run.clone(),
            root: new_run.root.clone(),
            state: StateId::of(&new_run.location),
            store: store.cloned(),
            judged: judged.into_iter().map(|earlier| earlier.record.id).chain([record.id.clone()]).collect(),
            unrepaired: unrepaired.into_iter().map(|earlier| earlier.record.id).collect(),
            met_a_live_run,
            block_on_loss: session.options.block_on_loss,
            processes: ProcessQuery { command: Some(record.command.clone()), ..session.family(&record.id) },
            sender: session.sender.clone(),
            grace: session.grace(),
            stop: session.halt(),
        })
    }

    /// Raises `is_clear` if the engine may go on. `is_at_gate` tells whether a relay is holding it.
    pub fn watch(
        self,
        ledger: Arc<Mutex<Ledger>>,
        is_at_gate: Option<Box<dyn Fn() -> bool + Send>>,
        is_clear: Flag,
    ) -> QueueWatch {
        let engine_ended = Flag::default();
        let ended = engine_ended.clone();
        thread::spawn(move || {
            let has_relay = is_at_gate.is_some();
            let has_own_provider = || !has_relay && self.processes.find().has_plugin();
            let is_at_gate = || is_at_gate.as_ref().is_some_and(|is_at_gate| is_at_gate());
            while !is_at_gate() && !has_own_provider() && !ledger.lock().working {
                if ended.wait(POLL) {
                    return;
                }
            }
            if self.met_a_live_run || transcript::has_waited_for_lock(&self.run) {
                // The engine refuses a saved plan if the state has changed since it was made.
                if self.run.record.plan.is_none() {
                    self.run.log(RunEvent::BaselineOutdated);
                }
                let _suspended = (!is_at_gate()).then(|| Suspended::engines_of(&self.processes));
                if let Some(id) = self.wait_for_verdict() {
                    self.stop_for(&id);
                    // The interrupt wakes a suspended engine.
                    ended.wait(self.grace);
                    return;
                }
            }
            is_clear.raise();
        });
        QueueWatch(engine_ended)
    }

    /// Returns the ID of a run that is in the way.
    fn wait_for_verdict(&self) -> Option<String> {
        let (started, mut has_told) = (Instant::now(), false);
        loop {
            let (verdict, id) = self.worst_verdict().filter(|(verdict, _)| *verdict != Verdict::Harmless)?;
            if verdict == Verdict::InTheWay || started.elapsed() > TIME_TO_END {
                return Some(id);
            }
            if !has_told && started.elapsed() > SAY_AFTER {
                say(
                    "waiting-for-predecessor",
                    format!("waiting for run {id}, which had the lock before this job."),
                );
                has_told = true;
            }
            if self.stop.wait(LOOK_AGAIN) {
                return None;
            }
        }
    }

    fn worst_verdict(&self) -> Option<(Verdict, String)> {
        let mut verdicts = Vec::new();
        for run in self.root.open_runs() {
            if !self.judged.contains(&run.record.id) && self.state.is_state_of(&run) {
                let is_supervised = run.is_claimed();
                // Its supervisor may have closed it since it was listed.
                if run.reload().is_ok() && run.is_open() {
                    verdicts.push((self.judge(&run, is_supervised), run.record.id));
                }
            }
        }
        if let Some(store) = &self.store {
            let is_elsewhere = |id: &str| !self.judged.contains(id) && self.root.run(id).is_none();
            store.peek_at_runs(is_elsewhere, |run| {
                verdicts.push((self.judge(run, true), run.record.id.clone()))
            });
        }
        verdicts.into_iter().max()
    }

    fn judge(&self, other: &Run, may_be_supervised: bool) -> Verdict {
        let (history, ledger) = (other.history(), transcript::replay(other));
        if !other.record.locking || !earlier_runs::may_have_left_objects(&other.record, &ledger) {
            Verdict::Harmless
        } else if history.assessment.is_none() && may_be_supervised {
            Verdict::Unfinished
        } else if earlier_runs::has_left_work(&history, &self.run.record, self.block_on_loss) {
            Verdict::InTheWay
        } else {
            Verdict::Harmless
        }
    }

    fn stop_for(&self, id: &str) {
        let way_on = if self.unrepaired.contains(id) {
            format!("Run this job again once none of its processes is alive. {HOW_TO_END_PROCESSES}")
        } else {
            "Run this job again: it will repair that run first.".to_owned()
        };
        say(
            "predecessor-died",
            format!(
                "run {id} had the lock before this job, and did not finish. The state may lack its objects, \
                 so this job could create them twice, or leave them behind. {way_on}"
            ),
        );
        self.sender.request_stop(StopRequest::new(Cause::PredecessorDied, self.grace));
    }
}
