//! The repair of a state and its lock, as a pure function from what is known to what to do next.
//!
//! The writer carries each [`Step`] out and gives its result back to [`Facts::learn`], until the
//! step is [`Step::Done`]. A push or an unlock comes with a proof that only this file can make, and
//! the calls that write take nothing else.

pub mod left_undone;
#[cfg(test)]
mod tests;

use crate::{
    engine::{
        backend::{Behaviour, LockEnds, Look, NeedsLockId, behaviour},
        failure::FailureKind,
    },
    lock::owner::LockOwner,
    rundir::format::{
        finding::{Conflict, Obstacle},
        history::Death,
    },
};
use std::time::Duration;

/// The pauses before further tries at a backend that fails, while the newest state is at stake.
const PAUSES_FOR_A_PUSH: &[u64] = &[1, 2, 4];
/// A lock can wait for `recover`.
const PAUSES_FOR_A_LOCK: &[u64] = &[1];
pub const PAUSE_FOR_A_LAPSE: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub struct Facts {
    pub backend: Behaviour,
    pub death: Option<Death>,
    /// The job is being stopped, so there is no time to pause.
    pub stopping: bool,
    /// The engine's last write may still be on its way to the backend.
    pub write_may_land: bool,
    /// The engine, or a call of tfbelay's own, may have left a lock.
    pub may_hold_lock: bool,
    /// If there is a lock, only a call of tfbelay's own can have left it.
    pub engine_has_unlocked: bool,
    pub rescue: Rescue,
    pub keep_lock: KeepLock,
    /// The result of the last look.
    pub owner: Option<LockOwner>,
    /// Nothing has been done since that look.
    pub look_is_fresh: bool,
    /// A server has refused a write for lack of the lock's ID.
    pub push_needs_lock_id: bool,
    /// Why the last step failed.
    pub obstacle: Option<Obstacle>,
    pub pauses: usize,
    /// How long repair has waited for a dead holder's lock to lapse.
    pub waited_for_lapse: Duration,
}

/// State that the engine could not save.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rescue {
    /// There is none, or the backend has all of it.
    Saved,
    NotCompared,
    /// The writer has a state that it may write.
    Ready,
    Conflicts(Conflict),
}

/// Whether `--block-on-loss` keeps the lock.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum KeepLock {
    No,
    IfObjectsAreLost,
    Yes,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    AwaitLateWrite,
    /// Pull the state, and compare the rescued one with it.
    Compare,
    Look,
    Push(PushProof),
    /// Pull the state, and see whether it lacks an object that the run created.
    CountLosses,
    Unlock(UnlockProof),
    Pause(Duration),
    /// Wait for [`PAUSE_FOR_A_LAPSE`], in which the backend may free a dead holder's lock.
    AwaitLapse,
    Done,
}

/// The engine is dead, the backend holds a state that the run read or wrote, and nobody else holds the lock.
#[derive(Debug, PartialEq)]
pub struct PushProof {
    under_own_lock: bool,
}

impl PushProof {
    /// If so, the push must not ask for the lock: our dead engine's still keeps others out.
    pub fn is_under_own_lock(&self) -> bool {
        self.under_own_lock
    }
}

/// The engine is dead, the state is dealt with, and a look has just found the ID that the engine held.
/// It cannot be cloned, so an unlock that was cut short needs a new look.
#[derive(Debug, PartialEq)]
pub struct UnlockProof {
    id: String,
}

impl UnlockProof {
    pub fn into_id(self) -> String {
        self.id
    }
}

/// What came of a step.
#[derive(Clone, Debug)]
pub enum StepResult {
    Waited,
    Paused,
    AwaitedLapse,
    Compared(Rescue),
    Looked(LockOwner),
    Pushed,
    LossesCounted {
        any: bool,
    },
    Unlocked,
    /// A push took the lock, and is not known to have released it. Its own result follows.
    CallMayHaveLeftLock,
    Failed(Obstacle),
}

pub fn next_step(facts: &Facts) -> Step {
    if let Some(obstacle) = &facts.obstacle {
        return after_a_failure(facts, obstacle);
    }
    if facts.write_may_land && facts.death.is_some() && !facts.stopping {
        return Step::AwaitLateWrite;
    }
    if matches!(facts.owner, Some(LockOwner::PerhapsUs(_))) && facts.may_await_lapse() {
        return Step::AwaitLapse;
    }
    match facts.rescue {
        Rescue::NotCompared if facts.death.is_some() => Step::Compare,
        Rescue::Ready | Rescue::Conflicts(_) => towards_a_push(facts),
        Rescue::NotCompared | Rescue::Saved => towards_an_unlock(facts),
    }
}

fn after_a_failure(facts: &Facts, obstacle: &Obstacle) -> Step {
    if facts.stopping || !obstacle.is_transient() {
        return Step::Done;
    }
    let met_a_lock = matches!(obstacle, Obstacle::Engine(failure) if failure.kind == FailureKind::Locked);
    if met_a_lock && matches!(facts.backend.lock_ends, LockEnds::After(_)) {
        return if facts.may_await_lapse() { Step::AwaitLapse } else { Step::Done };
    }
    let pauses = if facts.has_state_to_push() { PAUSES_FOR_A_PUSH } else { PAUSES_FOR_A_LOCK };
    pauses.get(facts.pauses).map_or(Step::Done, |seconds| Step::Pause(Duration::from_secs(*seconds)))
}

fn towards_a_push(facts: &Facts) -> Step {
    // A push that asks for the lock is refused while anyone holds it, so it needs no look.
    if facts.has_lock_to_look_at() && !facts.look_is_fresh {
        return Step::Look;
    }
    if facts.is_locked_by_another() || facts.conflict().is_some() {
        return Step::Done;
    }
    let needs_lock_id = facts.push_needs_lock_id || facts.backend.push_needs_lock_id == NeedsLockId::Yes;
    match facts.own_lock() {
        // Only the dead engine could send the ID, so the push has to take a lock of its own.
        Some(id) if needs_lock_id => Step::Unlock(UnlockProof { id: id.to_owned() }),
        own_lock => Step::Push(PushProof { under_own_lock: own_lock.is_some() }),
    }
}

fn towards_an_unlock(facts: &Facts) -> Step {
    if !facts.has_lock_to_look_at() || facts.is_locked_by_another() {
        return Step::Done;
    }
    let Some(id) = facts.own_lock() else { return Step::Look };
    if facts.death.is_none() || facts.keep_lock == KeepLock::Yes {
        Step::Done
    } else if facts.keep_lock == KeepLock::IfObjectsAreLost {
        Step::CountLosses
    } else if !facts.look_is_fresh {
        Step::Look
    } else {
        Step::Unlock(UnlockProof { id: id.to_owned() })
    }
}

impl Facts {
    /// For a state that is to be written to a file, which has no lock to release and no failure that passes.
    pub fn of_local_file(death: Option<Death>) -> Self {
        Self {
            backend: *behaviour("local"),
            death,
            stopping: false,
            write_may_land: false,
            may_hold_lock: false,
            engine_has_unlocked: false,
            rescue: Rescue::NotCompared,
            keep_lock: KeepLock::No,
            owner: None,
            look_is_fresh: false,
            push_needs_lock_id: false,
            obstacle: None,
            pauses: PAUSES_FOR_A_PUSH.len(),
            waited_for_lapse: Duration::ZERO,
        }
    }

    pub fn learn(&mut self, result: StepResult) {
        self.look_is_fresh = matches!(result, StepResult::Looked(_));
        match result {
            StepResult::Waited => self.write_may_land = false,
            StepResult::Paused => {
                self.obstacle = None;
                self.pauses += 1;
                self.owner = None;
                self.forget_the_comparison();
            }
            StepResult::AwaitedLapse => {
                self.obstacle = None;
                self.waited_for_lapse += PAUSE_FOR_A_LAPSE;
                self.owner = None;
                self.forget_the_comparison();
            }
            StepResult::Compared(rescue) => self.rescue = rescue,
            StepResult::Looked(owner) => {
                self.may_hold_lock = owner != LockOwner::Nobody;
                self.owner = Some(owner);
            }
            StepResult::Pushed => self.rescue = Rescue::Saved,
            StepResult::LossesCounted { any } => {
                self.keep_lock = if any { KeepLock::Yes } else { KeepLock::No }
            }
            StepResult::Unlocked => {
                self.may_hold_lock = false;
                self.owner = Some(LockOwner::Nobody);
                self.forget_the_comparison();
            }
            StepResult::Failed(Obstacle::Engine(failure))
                if failure.kind == FailureKind::NeedsLockId && !self.push_needs_lock_id =>
            {
                self.push_needs_lock_id = true;
            }
            StepResult::CallMayHaveLeftLock => {
                self.may_hold_lock = true;
                self.owner = None;
            }
            StepResult::Failed(obstacle) => self.obstacle = Some(obstacle),
        }
    }

    /// Someone else may write during a pause, or once our lock is gone.
    fn forget_the_comparison(&mut self) {
        if self.has_state_to_push() {
            self.rescue = Rescue::NotCompared;
        }
    }

    pub fn has_state_to_push(&self) -> bool {
        self.rescue != Rescue::Saved
    }

    fn may_await_lapse(&self) -> bool {
        let lapses = matches!(self.backend.lock_ends, LockEnds::After(_));
        lapses && self.death.is_some() && !self.stopping && !self.has_outwaited_a_lapse()
    }

    /// If so, a lock that is still there has a living holder, who is not our engine.
    pub fn has_outwaited_a_lapse(&self) -> bool {
        matches!(self.backend.lock_ends, LockEnds::After(lapse) if self.waited_for_lapse > lapse)
    }

    fn has_lock_to_look_at(&self) -> bool {
        // A probe would most likely take a free lock, and the job may be killed before it has released that.
        let is_too_risky = self.stopping && self.engine_has_unlocked && self.backend.look.may_take_the_lock();
        self.may_hold_lock && self.backend.look != Look::Impossible && !is_too_risky
    }

    /// The ID of our engine's lock, if the last look found it.
    pub fn own_lock(&self) -> Option<&str> {
        match &self.owner {
            Some(LockOwner::OurEngine(id)) => Some(id),
            _ => None,
        }
    }

    fn is_locked_by_another(&self) -> bool {
        matches!(self.owner, Some(LockOwner::PerhapsUs(_) | LockOwner::SomeoneElse(_)))
    }

    /// Why the rescued state, which has been compared, must not be pushed.
    pub fn conflict(&self) -> Option<Conflict> {
        match self.rescue {
            Rescue::Conflicts(conflict) => Some(conflict),
            _ => None,
        }
    }
}
