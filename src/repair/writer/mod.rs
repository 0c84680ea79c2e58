//! The one loop that brings a state up to date, in a file or at a backend: read, propose, log, write, read back.
//!
//! A [`Candidate`] proposes a state. The writer alone decides whether that may be written, by two rules:
//! - Unless a person asks, it writes only over a state that nobody else can have touched. See [`Authorship`].
//! - The engine must have loaded a state that tfbelay has rebuilt.

#[cfg(test)]
mod tests;

use super::{
    next_step::{Facts, PAUSE_FOR_A_LAPSE, PushProof, Rescue, Step, StepResult, UnlockProof, next_step},
    options::{RepairOptions, RepairPurpose},
};
use crate::{
    engine::{backend::LockEnds, snapshot::Snapshot},
    lock::owner::LockOwner,
    report::findings,
    rundir::{
        Run,
        format::{
            finding::{Conflict, Obstacle},
            history::RunEvent,
        },
    },
    sys::{debug::debug, say::say},
};
use jiff::Timestamp;
use std::time::Duration;

/// A backend can finish a write after the engine that sent it has died. Until then its objects look
/// untracked, and without the lock it would land on the next job's work. No pull can tell that it
/// has landed, because an update looks the same before and after.
const LATE_WRITE: Duration = Duration::from_secs(5);
/// For [`Authorship::Watched`]. It covers the wait for a late write, and a few tries at a backend that fails.
const JUST_ENDED: Duration = Duration::from_secs(15);

/// Where a state is kept.
pub trait StateHome {
    fn read(&mut self) -> Result<Current, Obstacle>;
    /// Has the engine load a state, which is written nowhere. Returns its complaint, if it has one.
    fn try_loading(&mut self, state: &[u8]) -> Result<Option<String>, Obstacle>;
    /// It must fail if the home no longer holds `over`.
    fn write(&mut self, state: &[u8], over: &Snapshot, proof: PushProof) -> Result<(), Obstacle>;

    /// The rest is for a lock that a dead engine can leave behind. A file has none.
    fn look(&mut self) -> Result<LockOwner, Obstacle> {
        Ok(LockOwner::Nobody)
    }

    /// Whether the state lacks objects that the lock should keep other jobs from creating again.
    fn needs_its_lock(&mut self, _state: Option<&Snapshot>) -> bool {
        false
    }

    fn unlock(&mut self, _proof: UnlockProof) -> Result<(), Obstacle> {
        Ok(())
    }
}

pub struct Current {
    /// Not encrypted, and empty if there is no state.
    pub bytes: Vec<u8>,
    pub snapshot: Snapshot,
    /// The home has its own evidence that only this run has written it, such as an equal checkpoint.
    pub is_runs_own: bool,
}

/// Something that a run knew and its state may lack.
pub trait Candidate {
    /// Whether tfbelay makes the state itself. If not, it is one that the engine left.
    fn is_rebuilt(&self) -> bool;
    /// Whether this is exactly the state that the run read.
    fn is_starting_state(&mut self, current: &Snapshot) -> Result<bool, Obstacle>;
    /// It is asked again after every read.
    fn propose(&mut self, current: &Current, authorship: Authorship) -> Result<Proposal, Obstacle>;
    /// Takes note of what has become of the last proposal to write.
    fn record(&mut self, outcome: Outcome) -> Result<(), Obstacle>;
}

pub enum Proposal {
    /// The candidate has nothing more for this state.
    Nothing,
    Write(Vec<u8>),
    Refuse(Conflict),
}

#[derive(Debug, PartialEq)]
pub enum Outcome {
    Withheld,
    Unloadable(String),
    AboutToWrite,
    Written,
}

/// What shows that nobody but the run has written a state.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Authorship {
    /// It is exactly the state that the run read, serial included.
    StartingState,
    /// It was seen while the run's own lock was held.
    RunsOwn,
    /// It was seen while the engine was at work, or a moment after this process saw it end. No lock shows that other
    /// jobs were kept out, so it must also look like the run's own work.
    Watched,
    /// Nothing does. A state that looks like the run's own may be a person's `state rm` or rollback.
    Unproved,
}

struct Writer<'a> {
    run: &'a Run,
    options: &'a RepairOptions,
    home: &'a mut dyn StateHome,
    candidate: Option<&'a mut dyn Candidate>,
    /// The engine died with its lock, and a look has found that lock gone.
    lock_was_forced: bool,
    /// The last state that was proposed, not encrypted.
    proposed: Option<Vec<u8>>,
    result: Written,
}

/// What the writer has found.
#[derive(Default)]
pub struct Written {
    /// The last read, unless a write has been tried since.
    pub current: Option<Snapshot>,
    /// The run has left its store and its state has moved on, as when a job on another machine has seen to it.
    pub is_finished_elsewhere: bool,
}

/// Takes each step that `next_step` chooses, until it is done.
pub fn write(
    run: &Run,
    options: &RepairOptions,
    home: &mut dyn StateHome,
    candidate: Option<&mut dyn Candidate>,
    facts: &mut Facts,
) -> Written {
    let candidate = candidate.map(|candidate| candidate as _);
    let mut writer = Writer {
        run,
        options,
        home,
        candidate,
        lock_was_forced: false,
        proposed: None,
        result: Written::default(),
    };
    loop {
        facts.stopping = options.halt.is_raised();
        let step = next_step(facts);
        debug(format_args!("next step: {step:?}"));
        let result = match step {
            Step::Done => return writer.result,
            Step::AwaitLateWrite => Ok(writer.await_late_write()),
            Step::Pause(length) => writer.pause(length, facts),
            Step::AwaitLapse => Ok(writer.await_lapse(facts)),
            Step::Compare => writer.compare(facts).map(StepResult::Compared),
            Step::Look => writer.look().map(StepResult::Looked),
            Step::CountLosses => Ok(writer.count_losses()),
            Step::Push(proof) => writer.push(proof, facts),
            Step::Unlock(proof) => writer.unlock(proof),
        };
        let result = result.unwrap_or_else(StepResult::Failed);
        debug(format_args!("its result: {result:?}"));
        facts.learn(result);
    }
}

impl Writer<'_> {
    fn compare(&mut self, facts: &Facts) -> Result<Rescue, Obstacle> {
        (self.result.current, self.proposed) = (None, None);
        let current = self.home.read()?;
        let decided =
            self.authorship(&current, facts).and_then(|authorship| self.decide(&current, authorship));
        self.result.current = Some(current.snapshot);
        decided
    }

    fn authorship(&mut self, current: &Current, facts: &Facts) -> Result<Authorship, Obstacle> {
        let (history, snapshot) = (self.run.history(), &current.snapshot);
        let last_seen = history.last_own_state.as_ref();
        let was_seen = last_seen.is_some() && last_seen == snapshot.summary.as_ref();
        let has_had_a_lock = history.lock_id.is_some()
            || (self.run.record.locking && facts.backend.lock_ends != LockEnds::OnUnlock);
        if current.is_runs_own || (was_seen && has_had_a_lock) {
            return Ok(Authorship::RunsOwn);
        }
        // Once the run is known to have written a later state, its starting state is a rollback.
        let is_rolled_back = last_seen.is_some_and(|seen| seen.serial > snapshot.serial().unwrap_or(0));
        if !is_rolled_back
            && let Some(candidate) = &mut self.candidate
            && candidate.is_starting_state(snapshot)?
        {
            return Ok(Authorship::StartingState);
        }
        // A lock that was forced open never gets its ID back, and this look comes after the read.
        if self.is_own_lock_still_there()? {
            return Ok(Authorship::RunsOwn);
        }
        // Nobody can take a lock that has yet to lapse.
        let limit = JUST_ENDED + facts.waited_for_lapse;
        let is_recent = |at: Timestamp| Timestamp::now().duration_since(at).unsigned_abs() < limit;
        let has_just_ended = history.was_watched && history.seen_dead_at.is_some_and(is_recent);
        let was_watched = was_seen || (has_just_ended && !self.lock_was_forced);
        Ok(if was_watched { Authorship::Watched } else { Authorship::Unproved })
    }

    fn decide(&mut self, current: &Current, mut authorship: Authorship) -> Result<Rescue, Obstacle> {
        let mut is_asked_for = self.options.purpose.is_asked_for();
        // A run is repaired once. Whoever deleted it from its store may have given it up on purpose.
        if self.has_left_its_store() {
            if authorship == Authorship::Unproved && !is_asked_for {
                self.result.is_finished_elsewhere = true;
                return Ok(Rescue::Saved);
            } else if authorship == Authorship::Unproved {
                is_asked_for = self.options.purpose == RepairPurpose::RecoverAndImport;
                if !self.run.history().journal.is_refused {
                    self.run.log(RunEvent::JournalRefused { at: None });
                }
            } else if !is_asked_for && !self.is_own_lock_still_there()? {
                authorship = Authorship::Unproved;
            }
        }
        let Some(candidate) = &mut self.candidate else { return Ok(Rescue::Saved) };
        let state = match candidate.propose(current, authorship)? {
            Proposal::Nothing => return Ok(Rescue::Saved),
            Proposal::Refuse(conflict) => return Ok(Rescue::Conflicts(conflict)),
            Proposal::Write(state) => state,
        };
        if authorship == Authorship::Unproved {
            // The engine's own state replaces all that is there, so not even a person's `recover` pushes it.
            if !candidate.is_rebuilt() {
                return Ok(Rescue::Conflicts(Conflict::WrittenSince));
            }
            if !is_asked_for {
                return candidate.record(Outcome::Withheld).map(|()| Rescue::Saved);
            }
        } else if let Some(summary) = &current.snapshot.summary {
            // The proof may be gone by the next round: some backends take the write only after the unlock.
            if self.run.history().last_own_state.as_ref() != Some(summary) {
                self.run
                    .log_first(RunEvent::StateSeen(summary.clone()))
                    .map_err(|_| Obstacle::LogNotSaved)?;
            }
        }
        if candidate.is_rebuilt()
            && let Some(complaint) = self.home.try_loading(&state)?
        {
            return candidate.record(Outcome::Unloadable(complaint)).map(|()| Rescue::Saved);
        }
        self.proposed = Some(state);
        Ok(Rescue::Ready)
    }

    fn is_own_lock_still_there(&mut self) -> Result<bool, Obstacle> {
        let history = self.run.history();
        if history.lock_id.is_none() || history.lock_gone {
            return Ok(false);
        }
        self.lock_was_forced = !matches!(self.look()?, LockOwner::OurEngine(_));
        Ok(!self.lock_was_forced)
    }

    fn has_left_its_store(&self) -> bool {
        let record = &self.run.record;
        record.remote.is_some()
            && self.options.leases.is_waived(&record.id)
            && !self.run.history().was_watched
    }

    fn push(&mut self, proof: PushProof, facts: &mut Facts) -> Result<StepResult, Obstacle> {
        let (Some(candidate), Some(state), Some(over)) =
            (&mut self.candidate, &self.proposed, &self.result.current)
        else {
            unreachable!("`next_step` gives a proof only after a comparison has proposed a state");
        };
        let wanted = Snapshot::of(state)?;
        candidate.record(Outcome::AboutToWrite)?;
        let takes_the_lock = !proof.is_under_own_lock();
        let written = self.home.write(state, over, proof);
        if takes_the_lock && self.run.history().locking_call_since.is_some() {
            facts.learn(StepResult::CallMayHaveLeftLock);
        }
        written?;
        // A backend that drops writes must not cost the only copy.
        self.result.current = None;
        let current = self.result.current.insert(self.home.read()?.snapshot);
        if !current.objects.differences(&wanted.objects).is_empty() {
            return Err(Obstacle::NotShown);
        }
        candidate.record(Outcome::Written)?;
        Ok(StepResult::Pushed)
    }

    fn look(&mut self) -> Result<LockOwner, Obstacle> {
        let owner = self.home.look()?;
        let history = self.run.history();
        if history.locking_call_since.is_some() && !matches!(owner, LockOwner::PerhapsUs(_)) {
            self.run.log(RunEvent::LockingCallsCleared);
        }
        let is_gone = matches!(owner, LockOwner::Nobody | LockOwner::SomeoneElse(_));
        if is_gone && history.death.is_some() && !history.lock_gone {
            self.run.log(RunEvent::LockGone);
        }
        Ok(owner)
    }

    fn count_losses(&mut self) -> StepResult {
        if self.result.current.is_none() {
            self.result.current = self.home.read().ok().map(|current| current.snapshot);
        }
        StepResult::LossesCounted { any: self.home.needs_its_lock(self.result.current.as_ref()) }
    }

    fn unlock(&mut self, proof: UnlockProof) -> Result<StepResult, Obstacle> {
        self.home.unlock(proof)?;
        self.run.log(RunEvent::LockGone);
        Ok(StepResult::Unlocked)
    }

    fn await_late_write(&self) -> StepResult {
        say(
            "waiting-for-late-write",
            format!("giving the engine's last write {}s to land.", LATE_WRITE.as_secs()),
        );
        self.options.halt.wait(LATE_WRITE);
        StepResult::Waited
    }

    fn await_lapse(&self, facts: &Facts) -> StepResult {
        if let LockEnds::After(lapse) = facts.backend.lock_ends
            && facts.waited_for_lapse.is_zero()
        {
            let seconds = lapse.as_secs();
            say(
                "waiting-for-lock-to-lapse",
                format!("waiting for the dead engine's lock to lapse, which takes up to {seconds}s."),
            );
        }
        // A wait that a stop request cuts short proves nothing about the lock.
        if self.options.halt.wait(PAUSE_FOR_A_LAPSE) { StepResult::Waited } else { StepResult::AwaitedLapse }
    }

    fn pause(&self, length: Duration, facts: &Facts) -> Result<StepResult, Obstacle> {
        let Some(obstacle) = &facts.obstacle else { return Ok(StepResult::Paused) };
        if length > Duration::from_secs(2) {
            let (seconds, why) = (length.as_secs(), findings::obstacle(obstacle));
            say("retrying-backend", format!("trying the backend again in {seconds}s: {why}."));
        }
        if self.options.halt.wait(length) { Err(obstacle.clone()) } else { Ok(StepResult::Paused) }
    }
}
