//! What a stop request means to the relay. `docs/design/stopping.md` has the times.
//!
//! From the request on, no change reaches a provider. The interrupted engine then asks each provider to stop,
//! which would abort creates that were about to finish. So the relay answers for the providers, and tells one
//! that is creating or updating only when the ladder says that time is running out. A provider that is deleting
//! is told at once, because whoever cancels a delete wants to keep what is left.

use super::provider::{Launcher, Provider};
use crate::engine::output::Action;
use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    time::Duration,
};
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
    /// The engine has asked its providers to stop. Those that are idle or deleting have been told.
    Asked,
    /// Every provider has been told.
    PassedOn,
}

pub struct Stops {
    launcher: Rc<Launcher>,
    stage: watch::Sender<Stopping>,
    /// Someone is running a ladder, and will say when to pass the stop on.
    ladder_runs: watch::Sender<bool>,
    changes_in_flight: watch::Sender<usize>,
    /// The provider of each delete in flight.
    deleting: RefCell<Vec<Rc<Provider>>>,
    engine_has_asked: Cell<bool>,
}

/// Counts as a change in flight until it is dropped.
pub struct InFlight<'a> {
    stops: &'a Stops,
    provider: &'a Rc<Provider>,
    is_delete: bool,
}

impl Stops {
    pub fn new(launcher: Rc<Launcher>) -> Self {
        Self {
            launcher,
            stage: watch::Sender::new(Stopping::No),
            ladder_runs: watch::Sender::new(false),
            changes_in_flight: watch::Sender::new(0),
            deleting: RefCell::default(),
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
            let is_deleting = self.deleting.borrow().iter().any(|other| Rc::ptr_eq(other, &provider));
            if is_deleting || provider.changes_in_flight.get() == 0 {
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
        self.advance_to(Stopping::PassedOn);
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

    pub async fn reached(&self, stage: Stopping) {
        let _ = self.stage.subscribe().wait_for(|now| *now >= stage).await;
    }

    pub fn change_starts<'a>(&'a self, provider: &'a Rc<Provider>, action: Option<Action>) -> InFlight<'a> {
        let is_delete = action == Some(Action::Delete);
        if is_delete {
            self.deleting.borrow_mut().push(provider.clone());
        }
        provider.changes_in_flight.set(provider.changes_in_flight.get() + 1);
        self.changes_in_flight.send_modify(|count| *count += 1);
        InFlight { stops: self, provider, is_delete }
    }

    pub async fn all_changes_answered(&self) {
        let _ = self.changes_in_flight.subscribe().wait_for(|count| *count == 0).await;
    }

    fn advance_to(&self, stage: Stopping) {
        if !self.has_reached(stage) {
            self.stage.send_replace(stage);
        }
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        let mut deleting = self.stops.deleting.borrow_mut();
        if self.is_delete
            && let Some(index) = deleting.iter().position(|other| Rc::ptr_eq(other, self.provider))
        {
            deleting.swap_remove(index);
        }
        let left = self.provider.changes_in_flight.get() - 1;
        self.provider.changes_in_flight.set(left);
        self.stops.changes_in_flight.send_modify(|count| *count -= 1);
        if left == 0 && self.stops.has_reached(Stopping::Asked) {
            // It may still be reading something.
            self.provider.ask_to_stop();
        }
    }
}
