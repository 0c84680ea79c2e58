//! What a stop request means to the relay. `docs/design/stopping.md` has the times.
//!
//! From the request on, no change reaches a provider. The interrupted engine then asks each provider to stop,
//! which would abort creates that were about to finish. So the relay answers for the providers, and tells one
//! that is creating or updating only when the ladder says that time is running out. A provider that is deleting
//! is told at once, because whoever cancels a delete wants to keep what is left.

use super::provider::{Launcher, Provider};
use crate::engine::output::Action;
use std::{cell::Cell, collections::HashMap, rc::Rc, time::Duration};
use tokio::{sync::watch, time};

/// An interrupt that tfbelay did not send has no ladder behind it. When every process is signalled at
/// once, the engine's request may only be a little ahead of the ladder's word.
const WAIT_FOR_A_LADDER: Duration = Duration::from_secs(2);
/// The ladder interrupts the engine within two seconds of a request, unless the supervisor is killed first.
const WAIT_FOR_THE_INTERRUPT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Stopping {
    No,
    /// tfbelay has a stop request, of which the engine may not know yet.
    Requested,
    /// The engine has asked its providers to stop, or the ladder has. Those that are idle or deleting have been told.
    Asked,
}

pub struct Stops {
    launcher: Rc<Launcher>,
    stage: watch::Sender<Stopping>,
    /// Someone is running a ladder, and will say when to pass the stop on.
    ladder_runs: watch::Sender<bool>,
    /// By the call's number.
    in_flight: watch::Sender<HashMap<u64, (Rc<Provider>, Action)>>,
    engine_has_asked: Cell<bool>,
}

/// Counts as a change in flight until it is dropped.
pub struct InFlight<'a> {
    stops: &'a Stops,
    number: u64,
    provider: &'a Rc<Provider>,
}

impl Stops {
    pub fn new(launcher: Rc<Launcher>) -> Self {
        Self {
            launcher,
            stage: watch::Sender::new(Stopping::No),
            ladder_runs: watch::Sender::new(false),
            in_flight: watch::Sender::default(),
            engine_has_asked: Cell::new(false),
        }
    }

    pub fn set_ladder_runs(&self, runs: bool) {
        self.ladder_runs.send_replace(runs);
        if runs {
            self.advance_to(Stopping::Requested);
        }
    }

    /// A refresh or a data source has nothing to lose, so a provider with no change in flight is told at once.
    pub fn engine_asked(&self) {
        self.advance_to(Stopping::Asked);
        if self.engine_has_asked.replace(true) {
            return;
        }
        for provider in self.launcher.running() {
            let changes = self.changes_of(&provider);
            if changes.is_empty() || changes.contains(&Action::Delete) {
                provider.ask_to_stop();
            }
        }
    }

    /// Call it before answering a change with a refusal. An engine that does not know of the stop yet would go
    /// on to its next change, and print an error for each one in its plan.
    pub async fn wait_until_the_engine_knows(&self) {
        if self.has_reached(Stopping::Requested) {
            let _ = time::timeout(WAIT_FOR_THE_INTERRUPT, self.reached(Stopping::Asked)).await;
        }
    }

    pub fn pass_on(&self) {
        self.advance_to(Stopping::Asked);
        for provider in self.launcher.running() {
            provider.ask_to_stop();
        }
    }

    /// Sees to it that a stop is never held for want of anyone to end the wait.
    pub async fn pass_on_when_no_ladder_runs(&self) {
        self.reached(Stopping::Asked).await;
        let mut ladder_runs = self.ladder_runs.subscribe();
        while time::timeout(WAIT_FOR_A_LADDER, ladder_runs.wait_for(|runs| *runs)).await.is_ok() {
            let _ = ladder_runs.wait_for(|runs| !runs).await;
        }
        self.pass_on();
    }

    pub fn has_reached(&self, stage: Stopping) -> bool {
        *self.stage.borrow() >= stage
    }

    async fn reached(&self, stage: Stopping) {
        let _ = self.stage.subscribe().wait_for(|now| *now >= stage).await;
    }

    /// Waits for something, unless the stop reaches this stage first.
    pub async fn unless<T>(&self, stage: Stopping, awaited: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            result = awaited => Some(result),
            () = self.reached(stage) => None,
        }
    }

    pub fn change_starts<'a>(
        &'a self,
        number: u64,
        provider: &'a Rc<Provider>,
        action: Action,
    ) -> InFlight<'a> {
        self.in_flight.send_modify(|changes| drop(changes.insert(number, (provider.clone(), action))));
        InFlight { stops: self, number, provider }
    }

    pub fn has_create_in_flight(&self) -> bool {
        self.in_flight.borrow().values().any(|(_, action)| *action == Action::Create)
    }

    pub async fn all_changes_answered(&self) {
        let _ = self.in_flight.subscribe().wait_for(HashMap::is_empty).await;
    }

    fn changes_of(&self, provider: &Rc<Provider>) -> Vec<Action> {
        let changes = self.in_flight.borrow();
        changes.values().filter(|(other, _)| Rc::ptr_eq(other, provider)).map(|(_, action)| *action).collect()
    }

    fn advance_to(&self, stage: Stopping) {
        if !self.has_reached(stage) {
            self.stage.send_replace(stage);
        }
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.stops.in_flight.send_modify(|changes| drop(changes.remove(&self.number)));
        if self.stops.has_reached(Stopping::Asked) && self.stops.changes_of(self.provider).is_empty() {
            // It may still be reading something.
            self.provider.ask_to_stop();
        }
    }
}
