//! Learns the ID of a remote lock while the run's engine holds it. This is the pure part: `watch.rs` observes the
//! engine and carries the actions out.
//!
//! The learner looks once the engine is at work. The holder that it finds counts as the engine only if the engine
//! is then seen to be still at work, since it might have unlocked before the look arrived.
//!
//! A *probe* is a look that asks for the lock, and so takes a lock that is free. It is made only while the engine
//! cannot unlock: the relay holds it at the gate, or else it is suspended for that moment. None is made after a
//! stop request, which must reach the engine at once.

use super::owner;
use crate::{
    engine::{failure::FailureKind, lock_info::Holder, look::Sighting},
    rundir::format::record::Record,
};
use jiff::{SignedDuration, Timestamp};

const RETRY_AFTER: SignedDuration = SignedDuration::from_secs(2);
const TRIES: u32 = 3;

pub enum Event {
    Observed(Observation),
    Answered(Sighting),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Observation {
    /// The engine has taken its lock, and has certainly not released it yet.
    pub is_at_work: bool,
    /// The relay holds the engine, or it is suspended.
    pub is_held: bool,
    pub is_stopping: bool,
}

#[derive(Debug, PartialEq)]
pub enum Action {
    Suspend,
    Resume,
    Look,
    CancelLook,
    Learn(String),
}

#[derive(Debug, PartialEq)]
pub enum Stage {
    WaitingForEngine,
    /// The engine may have finished just before it was suspended, so it has to be observed again.
    Suspending,
    Looking,
    Confirming(Holder),
    Finished,
}

pub struct Learner<'a> {
    record: &'a Record,
    looks_by_probe: bool,
    stage: Stage,
    /// When the engine was first seen at work. It took its lock before that.
    at_work_since: Option<Timestamp>,
    retry_at: Timestamp,
    tries: u32,
}

impl<'a> Learner<'a> {
    pub fn new(record: &'a Record) -> Self {
        Self {
            record,
            looks_by_probe: record.backend().is_some_and(|backend| backend.look.may_take_the_lock()),
            stage: Stage::WaitingForEngine,
            at_work_since: None,
            retry_at: Timestamp::MIN,
            tries: 0,
        }
    }

    pub fn stage(&self) -> &Stage {
        &self.stage
    }

    pub fn step(&mut self, event: Event, now: Timestamp) -> Vec<Action> {
        match event {
            Event::Observed(seen) => self.observed(seen, now),
            Event::Answered(sighting) => self.answered(sighting, now),
        }
    }

    fn observed(&mut self, seen: Observation, now: Timestamp) -> Vec<Action> {
        if seen.is_at_work {
            self.at_work_since.get_or_insert(now);
        }
        let must_give_up = self.looks_by_probe && seen.is_stopping;
        let may_look = seen.is_at_work && now >= self.retry_at;
        let (stage, actions) = match &self.stage {
            Stage::Finished => return Vec::new(),
            Stage::Confirming(holder) if seen.is_at_work => {
                let taken_by = self.at_work_since.unwrap_or(now);
                let mut actions = vec![Action::Resume];
                if owner::is_the_working_engine(self.record, holder, taken_by, now) {
                    actions.push(Action::Learn(holder.id.clone()));
                }
                (Stage::Finished, actions)
            }
            Stage::Confirming(_) => return vec![Action::Resume],
            // The probe has to be gone before the engine can unlock.
            Stage::Looking if must_give_up || (self.looks_by_probe && !seen.is_held) => {
                (Stage::Finished, vec![Action::CancelLook, Action::Resume])
            }
            Stage::Looking => return Vec::new(),
            _ if must_give_up => (Stage::Finished, vec![Action::Resume]),
            _ if !may_look => (Stage::WaitingForEngine, vec![Action::Resume]),
            _ if seen.is_held || !self.looks_by_probe => (Stage::Looking, vec![Action::Look]),
            Stage::WaitingForEngine => (Stage::Suspending, vec![Action::Suspend]),
            // The engine is not a process of this machine, as behind a wrapper that starts a container.
            Stage::Suspending => (Stage::Finished, Vec::new()),
        };
        self.stage = stage;
        actions
    }

    fn answered(&mut self, sighting: Sighting, now: Timestamp) -> Vec<Action> {
        self.tries += 1;
        match sighting {
            Sighting::Held(holder) => {
                self.stage = Stage::Confirming(holder);
                return Vec::new();
            }
            Sighting::Failed(failure) if failure.kind != FailureKind::NoAnswer && self.tries < TRIES => {
                self.stage = Stage::WaitingForEngine;
                self.retry_at = now + RETRY_AFTER;
            }
            Sighting::Failed(_) | Sighting::Free => self.stage = Stage::Finished,
        }
        vec![Action::Resume]
    }
}

#[cfg(test)]
mod tests {
    use super::{Action::*, *};
    use crate::{engine::failure::Failure, rundir::format::record};
    use proptest::prelude::*;

    const IDLE: Observation = Observation { is_at_work: false, is_held: false, is_stopping: false };
    const WORKING: Observation = Observation { is_at_work: true, ..IDLE };
    const HELD: Observation = Observation { is_held: true, ..WORKING };

    fn held_by(id: &str) -> Event {
        Event::Answered(Sighting::Held(Holder { id: id.into(), ..Holder::default() }))
    }

    /// Every action but `Resume`, which may be asked for when it is not needed.
    fn actions_of(backend: &str, events: Vec<Event>) -> Vec<Action> {
        let record = record::of_an_apply(backend);
        let mut learner = Learner::new(&record);
        let actions = events.into_iter().flat_map(|event| learner.step(event, record.started));
        actions.filter(|action| *action != Resume).collect()
    }

    #[test]
    fn a_holder_counts_only_if_the_engine_is_still_at_work_afterwards() {
        let after =
            |seen| actions_of("s3", vec![Event::Observed(WORKING), held_by("id"), Event::Observed(seen)]);
        assert_eq!(after(WORKING), [Look, Learn("id".into())]);
        assert_eq!(after(IDLE), [Look]);
    }

    #[test]
    fn a_probe_needs_an_engine_that_is_held_and_no_stop_request() {
        let on =
            |seen: &[Observation]| actions_of("http", seen.iter().copied().map(Event::Observed).collect());
        let stopping = Observation { is_stopping: true, ..HELD };
        assert_eq!(on(&[HELD]), [Look]);
        assert_eq!(on(&[WORKING, HELD]), [Suspend, Look]);
        assert_eq!(on(&[WORKING, Observation { is_held: true, ..IDLE }]), [Suspend]);
        assert_eq!(on(&[WORKING, WORKING, HELD]), [Suspend]);
        assert_eq!(on(&[stopping]), []);
        assert_eq!(on(&[HELD, stopping]), [Look, CancelLook]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn the_engine_is_suspended_all_through_a_probe_and_never_for_longer(
            inputs in proptest::collection::vec((any::<bool>(), 0..10u8, 0..4u8), 0..30),
        ) {
            let record = record::of_an_apply("http");
            let mut learner = Learner::new(&record);
            let (mut is_held, mut is_looking, mut is_stopping) = (false, false, false);
            for (second, (is_at_work, stop, answer)) in inputs.into_iter().enumerate() {
                is_stopping |= stop == 0;
                let event = match answer {
                    0 if is_looking => held_by("id"),
                    1 if is_looking => Event::Answered(Sighting::Failed(Failure::other(""))),
                    _ => Event::Observed(Observation { is_at_work, is_held, is_stopping }),
                };
                is_looking &= matches!(event, Event::Observed(_));
                for action in learner.step(event, record.started + SignedDuration::from_secs(second as i64)) {
                    match action {
                        Suspend | Resume => is_held = action == Suspend,
                        Look | CancelLook => is_looking = action == Look,
                        Learn(_) => prop_assert!(is_at_work),
                    }
                    prop_assert!(is_held || !is_looking);
                    prop_assert!(!is_stopping || !matches!(action, Look | Suspend));
                }
                prop_assert!(!is_held || !matches!(learner.stage(), Stage::WaitingForEngine | Stage::Finished));
            }
        }
    }
}
