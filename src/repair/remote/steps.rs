//! Carries out each step that `next_step` chooses, until it is done.

use super::{baseline, writes};
use crate::{
    engine::{
        backend::LockEnds,
        client::{CallLimits, EngineClient},
        encryption,
        look::Sighting,
        snapshot::Snapshot,
        state,
    },
    journal::Writer,
    lock::owner::{self, LockOwner},
    repair::{
        journal::Journal,
        next_step::{Facts, PAUSE_FOR_A_LAPSE, PushProof, Rescue, Step, StepResult, UnlockProof, next_step},
        options::RepairOptions,
        push_decision::{self, PushDecision, Pushable, States},
    },
    report::{
        assess::{RunEvidence, StateView},
        duplicates, findings,
    },
    rundir::{
        Run, RunFile, client,
        format::{
            finding::{Obstacle, RepairAction},
            history::{Assessment, RunEvent},
        },
        transcript,
    },
    sys::{debug::debug, say::say},
};
use std::time::Duration;

/// A backend can finish a write after the engine that sent it has died. Until then its objects look
/// untracked, and without the lock it would land on the next job's work. No pull can tell that it
/// has landed, because an update looks the same before and after.
const LATE_WRITE: Duration = Duration::from_secs(5);

pub struct Steps<'a> {
    run: &'a Run,
    client: &'a EngineClient,
    known: &'a RunEvidence<'a>,
    options: &'a RepairOptions,
    baseline: Option<&'a Snapshot>,
    /// The journal, if the state to push is to be rebuilt from it.
    journal: Option<&'a Journal<'a>>,
    /// The state to push, not encrypted, once it has been read or rebuilt.
    rescued: Option<(Vec<u8>, Snapshot)>,
    /// The last pull, unless a write has been tried since.
    pub current: Option<Snapshot>,
}

impl<'a> Steps<'a> {
    pub fn new(
        run: &'a Run,
        client: &'a EngineClient,
        known: &'a RunEvidence<'a>,
        options: &'a RepairOptions,
        baseline: Option<&'a Snapshot>,
        journal: Option<&'a Journal<'a>>,
    ) -> Self {
        Self { run, client, known, options, baseline, journal, rescued: None, current: None }
    }

    pub fn take_all(&mut self, facts: &mut Facts) {
        loop {
            facts.stopping = self.options.halt.is_raised();
            let step = next_step(facts);
            debug(format_args!("next step: {step:?}"));
            let result = match step {
                Step::Done => return,
                Step::AwaitLateWrite => Ok(self.await_late_write()),
                Step::Pause(length) => self.pause(length, facts),
                Step::AwaitLapse => Ok(self.await_lapse(facts)),
                Step::Compare => match self.journal {
                    Some(journal) => self.rebuild_from(journal),
                    None => self.compare(),
                },
                Step::Look => self.look(),
                Step::CountLosses => Ok(self.count_losses()),
                Step::Push(proof) => self.push(proof, facts),
                Step::Unlock(proof) => self.unlock(proof, facts),
            };
            let result = result.unwrap_or_else(StepResult::Failed);
            debug(format_args!("its result: {result:?}"));
            facts.learn(result);
        }
    }

    /// The addresses at which the rescued state and the backend's differ.
    pub fn differences(&self) -> Vec<String> {
        match (&self.current, &self.rescued) {
            (Some(current), Some((_, rescued))) => current.objects.differences(&rescued.objects),
            _ => Vec::new(),
        }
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
            say(
                "waiting-for-lock-to-lapse",
                format!(
                    "waiting for the dead engine's lock to lapse, which takes up to {}s.",
                    lapse.as_secs()
                ),
            );
        }
        // A wait that a stop request cuts short proves nothing about the lock.
        if self.options.halt.wait(PAUSE_FOR_A_LAPSE) { StepResult::Waited } else { StepResult::AwaitedLapse }
    }

    fn pause(&self, length: Duration, facts: &Facts) -> Result<StepResult, Obstacle> {
        let Some(obstacle) = &facts.obstacle else { return Ok(StepResult::Paused) };
        if length > Duration::from_secs(2) {
            say(
                "retrying-backend",
                format!(
                    "trying the backend again in {}s: {}.",
                    length.as_secs(),
                    findings::obstacle(obstacle)
                ),
            );
        }
        if self.options.halt.wait(length) { Err(obstacle.clone()) } else { Ok(StepResult::Paused) }
    }

    fn compare(&mut self) -> Result<StepResult, Obstacle> {
        let rescued = match self.rescued.take() {
            Some(rescued) => rescued,
            None => self.read_rescued()?,
        };
        let (_, rescued) = &*self.rescued.insert(rescued);
        self.current = None;
        let current = &*self.current.insert(client::pull(self.client, &CallLimits::default())?);
        let last_own = self.run.history().last_own_state;
        let states = States {
            baseline: self.baseline,
            baseline_pulled: baseline::when_pulled(self.run),
            current,
            rescued,
            last_own: last_own.as_ref(),
        };
        match push_decision::judge(&states, self.known.ledger) {
            PushDecision::Differs(pushable) => return Ok(StepResult::Compared(Rescue::Compared(pushable))),
            PushDecision::AlreadyThere => {}
            PushDecision::Overtaken => {
                let copy =
                    self.run.keep(RunFile::Rescued).map_err(|error| Obstacle::other(error.to_string()))?;
                self.run.log(RunEvent::Did(RepairAction::RescueOvertaken { copy }));
            }
        }
        self.run.log(RunEvent::RescueSaved);
        Ok(StepResult::Compared(Rescue::Saved))
    }

    /// The journal's state depends on the backend's, so it is made anew after each pull.
    fn rebuild_from(&mut self, journal: &Journal) -> Result<StepResult, Obstacle> {
        (self.current, self.rescued) = (None, None);
        let saved = self.client.pull()?;
        self.current = Some(Snapshot::of(&saved)?);
        let writer = if journal.needs_writer() { self.last_writer()? } else { Writer::Unknown };
        let Some(rebuilt) = journal.state_over(&saved, writer, self.options)? else {
            return Ok(StepResult::Compared(Rescue::Saved));
        };
        let snapshot = Snapshot::of(&rebuilt)?;
        self.rescued = Some((rebuilt, snapshot));
        Ok(StepResult::Compared(Rescue::Compared(Pushable::Yes)))
    }

    /// Nobody else can have written while the engine's lock has stayed.
    fn last_writer(&self) -> Result<Writer, Obstacle> {
        let history = self.run.history();
        let pulled = self.current.as_ref().and_then(|current| current.summary.as_ref());
        let was_seen_under_lock = pulled.is_some() && pulled == history.last_own_state.as_ref();
        let may_be_locked = history.lock_id.is_some() && !history.lock_gone;
        let is_ours = self.known.right_after_exit
            || was_seen_under_lock
            || (may_be_locked && matches!(self.look()?, StepResult::Looked(LockOwner::OurEngine(_))));
        Ok(if is_ours { Writer::ThisRun } else { Writer::Unknown })
    }

    fn read_rescued(&self) -> Result<(Vec<u8>, Snapshot), Obstacle> {
        let mut bytes = state::read(&self.run.path(RunFile::Rescued))
            .map_err(|why| Obstacle::other(format!("it {why}")))?;
        if state::is_envelope(&bytes) {
            bytes = encryption::decrypt(self.client, &bytes, &self.run.dir)?;
        }
        let snapshot = Snapshot::of(&bytes)?;
        Ok((bytes, snapshot))
    }

    fn look(&self) -> Result<StepResult, Obstacle> {
        let history = self.run.history();
        let owner = match client::look_afterwards(self.run, self.client, &CallLimits::default()) {
            Sighting::Free => LockOwner::Nobody,
            Sighting::Held(holder) => {
                let now = jiff::Timestamp::now();
                // An engine that has printed progress had its lock by its last line.
                let last_line =
                    if self.known.ledger.working { transcript::last_written(self.run) } else { None };
                let taken_by = last_line.or(history.seen_dead_at).unwrap_or(now);
                owner::owner(&self.run.record, &history, holder, taken_by, now)
            }
            Sighting::Failed(failure) => return Err(failure.into()),
        };
        if history.locking_call_since.is_some() && !matches!(owner, LockOwner::PerhapsUs(_)) {
            self.run.log(RunEvent::LockingCallsCleared);
        }
        let is_gone = matches!(owner, LockOwner::Nobody | LockOwner::SomeoneElse(_));
        if is_gone && history.death.is_some() && !history.lock_gone {
            self.run.log(RunEvent::LockGone);
        }
        Ok(StepResult::Looked(owner))
    }

    /// A state that cannot be read may lack all that the run created.
    fn count_losses(&mut self) -> StepResult {
        if self.current.is_none() {
            self.current = client::pull(self.client, &CallLimits::default()).ok();
        }
        let now = self.current.as_ref().map(|current| current.objects.clone()).unwrap_or_default();
        let before = self.baseline.map(|baseline| baseline.objects.clone());
        let (history, mut assessment) = (self.run.history(), Assessment::default());
        RunEvidence { history: &history, ..*self.known }
            .assess_losses(StateView::Read { before, now }, &mut assessment);
        StepResult::LossesCounted { any: duplicates::are_possible(&assessment.losses) }
    }

    fn push(&mut self, proof: PushProof, facts: &mut Facts) -> Result<StepResult, Obstacle> {
        let (Some((state, rescued)), Some(compared)) = (&self.rescued, &self.current) else {
            return Err(Obstacle::other("the state was not compared"));
        };
        let takes_the_lock = !proof.is_under_own_lock();
        let pushed =
            writes::push(self.run, self.client, self.options, proof, state, compared.summary.as_ref());
        if takes_the_lock && self.run.history().locking_call_since.is_some() {
            facts.learn(StepResult::CallMayHaveLeftLock);
        }
        pushed?;
        // A backend that drops writes must not cost the only copy.
        self.current = None;
        let current = self.current.insert(client::pull(self.client, &CallLimits::default())?);
        if !current.objects.differences(&rescued.objects).is_empty() {
            return Err(Obstacle::NotShown);
        }
        if self.journal.is_some() {
            self.run.log(RunEvent::JournalWritten);
        } else {
            self.run.log(RunEvent::Did(RepairAction::Pushed));
            self.run.log(RunEvent::RescueSaved);
        }
        Ok(StepResult::Pushed)
    }

    fn unlock(&self, proof: UnlockProof, facts: &Facts) -> Result<StepResult, Obstacle> {
        // The push comes after this unlock, and must know the state that it may replace.
        if let (true, Some(current)) = (facts.has_state_to_push(), &self.current) {
            let event = RunEvent::PushBegan { over: current.summary.clone() };
            self.run.log_first(event).map_err(|_| Obstacle::LogNotSaved)?;
        }
        writes::unlock(self.run, self.client, self.options, proof)?;
        Ok(StepResult::Unlocked)
    }
}
