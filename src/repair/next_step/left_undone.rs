//! What the repair of a remote state had to leave, once its last step is done.

use super::{Facts, KeepLock};
use crate::{
    engine::backend::LockEnds,
    lock::owner::LockOwner,
    rundir::format::{
        finding::{Finding, Obstacle},
        report::{Lock, LockStatus},
    },
};
use std::{path::Path, time::Duration};

/// `copy` is where the rescued state is. `differences` are the addresses at which the backend's differs.
pub fn of_rescue(facts: &Facts, copy: &Path, differences: Vec<String>) -> Option<Finding> {
    if !facts.has_state_to_push() {
        return None;
    }
    let obstacle = if let Some(obstacle) = &facts.obstacle {
        obstacle.clone()
    } else if facts.death.is_none() {
        Obstacle::DeathUnproved
    } else if let (Some(conflict), false) = (facts.conflict(), facts.is_locked_by_another()) {
        return Some(Finding::RescueConflicts { copy: copy.to_owned(), conflict, differences });
    } else {
        Obstacle::Locked
    };
    Some(Finding::NotPushed { copy: copy.to_owned(), obstacle })
}

/// `learnt` is the ID of the engine's lock, if it is known and is not known to be gone.
pub fn of_lock(facts: &Facts, learnt: Option<&str>) -> (Lock, Option<Finding>) {
    let held = |id: Option<&str>| Lock { status: LockStatus::Held, id: id.map(str::to_owned) };
    let not_unlocked = |obstacle| Some(Finding::NotUnlocked { id: learnt.map(str::to_owned), obstacle });
    match facts.backend.lock_ends {
        _ if !facts.may_hold_lock => return (Lock::default(), None),
        LockEnds::WithConnection => return (Lock::default(), None),
        LockEnds::After(lapse) => return (Lock::default(), Some(of_lapsing_lock(facts, lapse))),
        LockEnds::OnUnlock => {}
    }
    match (&facts.owner, &facts.obstacle) {
        (Some(LockOwner::SomeoneElse(holder)), _) => {
            (Lock::default(), Some(Finding::ForeignLock(holder.clone())))
        }
        (Some(LockOwner::PerhapsUs(holder)), _) => {
            (held(Some(&holder.id)), Some(Finding::LockMayBeOurs(holder.clone())))
        }
        (Some(LockOwner::OurEngine(_)), _) if facts.death.is_none() => {
            (held(learnt), not_unlocked(Obstacle::DeathUnproved))
        }
        (Some(LockOwner::OurEngine(_)), _) if facts.has_state_to_push() => {
            (held(learnt), not_unlocked(Obstacle::RescueFirst))
        }
        (Some(LockOwner::OurEngine(id)), _) if facts.keep_lock == KeepLock::Yes => {
            (held(learnt), Some(Finding::LockKept { id: id.clone() }))
        }
        (_, Some(obstacle)) => (held(learnt), not_unlocked(obstacle.clone())),
        (_, None) => (held(learnt), not_unlocked(Obstacle::NotYet)),
    }
}

/// Such a lock never needs a person.
fn of_lapsing_lock(facts: &Facts, lapse: Duration) -> Finding {
    match &facts.owner {
        Some(LockOwner::SomeoneElse(holder)) => Finding::ForeignLock(holder.clone()),
        Some(LockOwner::PerhapsUs(holder)) if facts.has_outwaited_a_lapse() => {
            Finding::ForeignLock(holder.clone())
        }
        _ => Finding::LockLapses { seconds: lapse.as_secs() },
    }
}
