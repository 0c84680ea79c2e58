//! Learns the ID of a remote lock while the run's engine holds it.
//!
//! It looks once the engine is past locking. The holder that it finds counts as the engine only when
//! the engine is then seen to be still at work, since it might have unlocked before the look arrived.
//!
//! A lock that was forced open never gets its ID back. So a look that begins after a pull was answered, and finds
//! the engine's lock, also shows that no other job had taken the state over by then.

use super::owner::{self, Activity};
use crate::{
    engine::{
        backend::Look,
        client::{CallLimits, EngineClient},
        family::ProcessQuery,
        ledger::Ledger,
        lock_info::Holder,
        look::Sighting,
    },
    rundir::{
        Run,
        client::{self, client_for_run},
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
    sync::mpsc::{self, Receiver, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// Between those two, a pause is the time waited so far, divided by this. It must stay well below the life of a
/// provider in a short apply. Otherwise the provider is noticed late, and the probe arrives after the unlock.
const PAUSE_DIVISOR: u32 = 16;
/// A run that ends within this time gets no probe, where `owner::probe_should_wait` says so.
const DELAY_OF_A_PROBE: Duration = Duration::from_millis(250);
/// The first look waits this long for a pull to end. It must be short: a later look could find the lock of a job
/// that has forced ours open, and details such as host and time cannot always tell the two apart.
const WAIT_FOR_A_PULL: Duration = Duration::from_millis(250);
const TIME_FOR_A_LOOK: Duration = Duration::from_secs(30);
const RETRY_AFTER: Duration = Duration::from_secs(2);
const TRIES: u32 = 3;

pub struct LockLearner {
    run: Run,
    client: Option<EngineClient>,
    stage: Stage,
    /// Whether the engine starts its own providers, so that one shows it to be at work.
    pub providers_are_the_engines: bool,
    /// The relay is keeping the engine waiting, so a look is safe at once.
    pub engine_is_held: bool,
    /// The baseline is being pulled beside the engine.
    pub pull_runs_beside_engine: bool,
    /// The run has a journal whose starting state has not been read yet.
    pub gate_has_to_pull: bool,
    /// No pull was under way or still to come when the last look began.
    look_follows_the_pulls: bool,
    look_precedes_the_gates_answer: bool,
    learnt_id: Option<String>,
    lock_was_lost: bool,
    stage_began: Instant,
    due: Instant,
    past_locking: Option<Timestamp>,
    tries: u32,
    cut_short: Flag,
}

enum Stage {
    WaitingForEngine,
    Looking(Receiver<Sighting>),
    /// This holder is the engine, if the engine still held its lock when the look was answered.
    Confirming(Holder),
    /// The first look began before the gate had its answer. A second one follows that answer, while the relay holds
    /// the engine so that it cannot unlock.
    WaitingToLookAgain,
    Finished,
}

impl LockLearner {
    pub fn new(run: &Run, variables: &[String]) -> Self {
        let is_wanted = owner::is_learnable(&run.record) && run.history().lock_id.is_none();
        let client = if is_wanted { client_for_run(run, variables).ok() } else { None };
        Self {
            run: run.clone(),
            stage: if client.is_some() { Stage::WaitingForEngine } else { Stage::Finished },
            client,
            providers_are_the_engines: true,
            engine_is_held: false,
            pull_runs_beside_engine: false,
            gate_has_to_pull: false,
            look_follows_the_pulls: false,
            look_precedes_the_gates_answer: false,
            learnt_id: None,
            lock_was_lost: false,
            stage_began: Instant::now(),
            due: Instant::now() + SHORTEST_PAUSE,
            past_locking: None,
            tries: 0,
            cut_short: Flag::default(),
        }
    }

    /// When [`Self::tick`] next has something to do, apart from after a look's answer or news from the gate.
    pub fn wake_at(&self) -> Option<Instant> {
        let is_due =
            matches!(self.stage, Stage::WaitingForEngine | Stage::Confirming(_)) || self.can_look_again();
        is_due.then_some(self.due)
    }

    fn can_look_again(&self) -> bool {
        matches!(self.stage, Stage::WaitingToLookAgain) && !self.gate_has_to_pull && self.engine_is_held
    }

    /// The engine has printed something that comes after taking its lock.
    pub fn engine_is_past_locking(&mut self) {
        if self.past_locking.is_none() || self.engine_is_held {
            self.due = Instant::now();
        }
    }

    /// Whether there is nothing more to learn.
    pub fn is_done(&self) -> bool {
        matches!(self.stage, Stage::Finished)
    }

    /// Whether the second look found that the engine's lock is gone.
    pub fn lock_was_lost(&self) -> bool {
        self.lock_was_lost
    }

    /// Goes on, if it is time to. `on_answer` is called from another thread when a look has ended.
    pub fn tick(&mut self, engine: &ProcessQuery, on_answer: impl FnOnce() + Send + 'static) {
        if let Stage::Looking(answer) = &self.stage
            && let Ok(sighting) = answer.try_recv()
        {
            self.take(sighting);
        }
        if self.can_look_again() {
            return self.start_look(on_answer);
        }
        let now = Instant::now();
        if self.wake_at().is_none_or(|due| now < due) {
            return;
        }
        let activity = Activity {
            has_provider: self.providers_are_the_engines && engine.find().has_plugin(),
            at_prompt: transcript::ends_with_prompt(&self.run),
            is_held: self.engine_is_held,
        };
        // The ledger that the supervisor keeps may be a moment behind the engine's files.
        let ledger = transcript::replay(&self.run);
        let pause = (self.stage_began.elapsed() / PAUSE_DIVISOR).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        self.due = Instant::now() + pause.max(now.elapsed() * 4);

        if self.past_locking.is_none() && (ledger.working || activity.has_provider || activity.is_held) {
            self.past_locking = Some(Timestamp::now());
            self.stage_began = now;
            if self.way() == Look::Probe && owner::probe_should_wait(&self.run.record, activity) {
                self.due = now + DELAY_OF_A_PROBE;
                return;
            }
        }
        if self.past_locking.is_none()
            || !owner::engine_still_holds_its_lock(&self.run.record, &ledger, activity)
        {
            return;
        }
        if matches!(self.stage, Stage::Confirming(_)) {
            self.confirm();
        } else if !self.is_pulling() || self.stage_began.elapsed() >= WAIT_FOR_A_PULL {
            self.start_look(on_answer);
        }
    }

    /// Call it when the engine has gone. It waits for a probe, which may hold the lock itself.
    pub fn finish(mut self, ledger: &Ledger, end: EngineEnd) {
        if let Stage::Looking(answer) = &self.stage {
            if end.lock == LockAtEnd::Released && self.way() != Look::Probe {
                self.cut_short.raise();
            }
            // A second look is of no more use, and a probe cannot have taken a lock that the engine has left.
            if self.learnt_id.is_some() && end.lock != LockAtEnd::Released {
                self.cut_short.raise();
            }
            let mut sighting = answer.recv_timeout(Duration::from_secs(5));
            if sighting == Err(RecvTimeoutError::Timeout) {
                say("waiting-for-lock-holder", "waiting for the backend to say who holds the lock.");
                sighting = answer.recv().map_err(Into::into);
            }
            if let Ok(sighting) = sighting {
                self.take(sighting);
            }
        }
        if owner::engine_still_holds_its_lock(&self.run.record, ledger, Activity::default())
            && !end.exited_normally()
        {
            self.confirm();
        }
    }

    fn is_pulling(&self) -> bool {
        self.pull_runs_beside_engine || self.gate_has_to_pull
    }

    fn way(&self) -> Look {
        self.run.record.backend().map_or(Look::Impossible, |backend| backend.look)
    }

    fn start_look(&mut self, on_answer: impl FnOnce() + Send + 'static) {
        let Some(client) = self.client.clone() else { return };
        let kill_on = Some(self.cut_short.clone());
        let limits = CallLimits { limit: TIME_FOR_A_LOOK, kill_on, in_background: true, repeatable: true };
        let (run, (sender, answer)) = (self.run.clone(), mpsc::channel());
        thread::spawn(move || {
            if sender.send(client::look(&run, &client, &limits)).is_ok() {
                on_answer();
            }
        });
        self.tries += 1;
        self.look_follows_the_pulls = !self.is_pulling();
        self.look_precedes_the_gates_answer = self.gate_has_to_pull;
        self.stage = Stage::Looking(answer);
    }

    fn take(&mut self, sighting: Sighting) {
        if let Some(id) = self.learnt_id.clone() {
            return self.take_second_look(id, sighting);
        }
        let now = Instant::now();
        (self.stage_began, self.due) = (now, now);
        self.stage = match sighting {
            Sighting::Held(holder) => Stage::Confirming(holder),
            Sighting::Failed(_) if self.tries < TRIES => {
                self.due = now + RETRY_AFTER;
                Stage::WaitingForEngine
            }
            Sighting::Failed(_) | Sighting::Free => Stage::Finished,
        };
    }

    fn take_second_look(&mut self, id: String, sighting: Sighting) {
        match sighting {
            Sighting::Held(holder) if holder.id == id => self.log_lock(id),
            // An engine that a stop request has let go may have unlocked by itself.
            Sighting::Held(_) | Sighting::Free => self.lock_was_lost = self.engine_is_held,
            Sighting::Failed(_) => {}
        }
        self.stage = Stage::Finished;
    }

    fn confirm(&mut self) {
        if let (Stage::Confirming(holder), Some(taken_by)) = (&self.stage, self.past_locking)
            && owner::is_the_working_engine(&self.run.record, holder, taken_by, Timestamp::now())
        {
            self.learnt_id = Some(holder.id.clone());
            self.log_lock(holder.id.clone());
        }
        let looks_again = self.learnt_id.is_some() && self.look_precedes_the_gates_answer;
        self.stage = if looks_again { Stage::WaitingToLookAgain } else { Stage::Finished };
    }

    fn log_lock(&self, id: String) {
        self.run.log(RunEvent::LockLearnt { id, after_baseline: self.look_follows_the_pulls });
    }
}
