//! Step 6 of a run: a thread that observes the engine for the learner, and carries its actions out.

use super::{
    learner::{Action, Event, Learner, Observation, Stage},
    owner::{self, Activity},
};
use crate::{
    engine::{
        client::{CallLimits, EngineClient},
        family::ProcessQuery,
        ledger::Ledger,
        look::Sighting,
    },
    process::suspended::Suspended,
    rundir::{
        Run, client,
        format::{
            engine_end::{EngineEnd, LockAtEnd},
            history::RunEvent,
        },
        transcript,
    },
    sys::{flag::Flag, say::say},
};
use jiff::Timestamp;
use std::{
    sync::mpsc::{self, Receiver, Sender},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

/// The engine may be waiting for the look, so this is short.
pub const TIME_FOR_A_LOOK: Duration = Duration::from_secs(15);
const SAY_AFTER: Duration = Duration::from_secs(5);
const SHORTEST_PAUSE: Duration = Duration::from_millis(5);
/// An observation reads the process table and the engine's output, so they grow rarer while the engine is queued.
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// The engine whose lock is to be learnt.
pub struct Watched {
    pub processes: ProcessQuery,
    /// Tells whether a relay is holding the engine.
    pub is_at_gate: Option<Box<dyn Fn() -> bool + Send>>,
    /// Raised on a stop request.
    pub stop: Flag,
    /// The watch raises this when there is nothing more to learn.
    pub look_is_over: Flag,
}

pub struct LockWatch {
    run: Run,
    engine_ended: Sender<EngineGone>,
    look_is_over: Flag,
}

struct EngineGone {
    was_at_work: bool,
    has_unlocked: bool,
}

impl LockWatch {
    pub fn start(run: &Run, variables: &[String], mut watched: Watched) -> Self {
        let (engine_ended, end) = mpsc::channel();
        let look_is_over = watched.look_is_over.clone();
        let is_wanted = owner::is_learnable(&run.record) && run.history().lock_id.is_none();
        if is_wanted && let Ok(client) = client::client_for_run(run, variables) {
            watched.processes.command = Some(run.record.command.clone());
            let watcher =
                Watcher { run: run.clone(), client, watched, suspended: Suspended::default(), look: None };
            thread::spawn(move || watcher.learn(&end));
        } else {
            look_is_over.raise();
        }
        Self { run: run.clone(), engine_ended, look_is_over }
    }

    /// Call it when the engine has gone. If the engine died at work, a look that is under way can still count.
    pub fn finish(self, ledger: &Ledger, end: EngineEnd) {
        let was_at_work = !end.exited_normally()
            && owner::engine_still_holds_its_lock(&self.run.record, ledger, Activity::default());
        let _ =
            self.engine_ended.send(EngineGone { was_at_work, has_unlocked: end.lock == LockAtEnd::Released });
        if !self.look_is_over.wait(SAY_AFTER) {
            say("waiting-for-lock-holder", "waiting for the backend to say who holds the lock.");
            self.look_is_over.wait(Duration::MAX);
        }
    }
}

struct Watcher {
    run: Run,
    client: EngineClient,
    watched: Watched,
    suspended: Suspended,
    /// The look that is under way, and the flag that cancels it.
    look: Option<(JoinHandle<Sighting>, Flag)>,
}

impl Watcher {
    fn learn(mut self, end: &Receiver<EngineGone>) {
        let (record, started) = (self.run.record.clone(), Instant::now());
        let mut learner = Learner::new(&record);
        while *learner.stage() != Stage::Finished {
            let is_answered = self.look.as_ref().is_some_and(|(thread, _)| thread.is_finished());
            let event = match is_answered.then(|| self.wait_for_answer()).flatten() {
                Some(sighting) => Event::Answered(sighting),
                None => Event::Observed(self.observe()),
            };
            self.step(&mut learner, event);

            let is_engine_waiting = !self.suspended.is_empty() || self.is_at_gate();
            let pause = match learner.stage() {
                Stage::Looking | Stage::Finished => SHORTEST_PAUSE,
                _ if is_answered || (is_engine_waiting && *learner.stage() != Stage::WaitingForEngine) => {
                    Duration::ZERO
                }
                _ => (started.elapsed() / 16).clamp(4 * SHORTEST_PAUSE, LONGEST_PAUSE),
            };
            match end.recv_timeout(pause) {
                Ok(gone) => return self.finish(learner, &gone),
                Err(mpsc::RecvTimeoutError::Disconnected) => return,
                Err(mpsc::RecvTimeoutError::Timeout) => {}
            }
        }
    }

    fn finish(mut self, mut learner: Learner, gone: &EngineGone) {
        self.suspended.forget();
        if gone.has_unlocked {
            return self.cancel_look();
        }
        if let Some(sighting) = self.wait_for_answer() {
            self.step(&mut learner, Event::Answered(sighting));
        }
        if gone.was_at_work && matches!(learner.stage(), Stage::Confirming(_)) {
            let seen = Observation { is_at_work: true, ..Observation::default() };
            self.step(&mut learner, Event::Observed(seen));
        }
    }

    fn is_at_gate(&self) -> bool {
        self.watched.is_at_gate.as_ref().is_some_and(|is_at_gate| is_at_gate())
    }

    fn observe(&self) -> Observation {
        let is_stopping = self.watched.stop.is_raised();
        // An interrupt lets the engine away from the gate, a moment before the relay says so.
        let is_at_gate = !is_stopping && self.is_at_gate();
        let is_held = is_at_gate || !self.suspended.is_empty();
        if self.look.is_some() || is_at_gate {
            return Observation { is_at_work: is_at_gate, is_held, is_stopping };
        }
        let activity = Activity {
            has_provider: self.watched.processes.find().has_plugin(),
            at_prompt: transcript::ends_with_prompt(&self.run),
        };
        // The ledger that the supervisor keeps may be a moment behind the engine's files.
        let ledger = transcript::replay(&self.run);
        let is_at_work = owner::engine_still_holds_its_lock(&self.run.record, &ledger, activity);
        Observation { is_at_work, is_held, is_stopping }
    }

    fn step(&mut self, learner: &mut Learner, event: Event) {
        for action in learner.step(event, Timestamp::now()) {
            match action {
                Action::Suspend => self.suspended = Suspended::engines_of(&self.watched.processes),
                Action::Resume => self.suspended.resume(),
                Action::Look => self.start_look(),
                Action::CancelLook => self.cancel_look(),
                Action::Learn(id) => self.run.log(RunEvent::LockLearnt { id, after_baseline: false }),
            }
        }
    }

    fn start_look(&mut self) {
        let (run, client, cancel) = (self.run.clone(), self.client.clone(), Flag::default());
        let kill_on = Some(cancel.clone());
        let limits = CallLimits { limit: TIME_FOR_A_LOOK, kill_on, in_background: true, repeatable: true };
        self.look = Some((thread::spawn(move || client::look(&run, &client, &limits)), cancel));
    }

    fn cancel_look(&mut self) {
        if let Some((_, cancel)) = &self.look {
            cancel.raise();
        }
        self.wait_for_answer();
    }

    fn wait_for_answer(&mut self) -> Option<Sighting> {
        self.look.take()?.0.join().ok()
    }
}

/// However the thread ends, neither the engine nor the gate is left waiting for it.
impl Drop for Watcher {
    fn drop(&mut self) {
        self.cancel_look();
        self.suspended.resume();
        self.watched.look_is_over.raise();
    }
}
