//! The better stop. An interrupted engine asks each provider to stop, which aborts creates that were about
//! to finish. The relay answers for the providers, and tells one that is making a change only when the
//! ladder says that time is running out. `docs/how-it-stops.md` has the times.

use super::provider::{Launcher, Provider};
use std::{cell::Cell, rc::Rc, time::Duration};
use tokio::{sync::watch, time};

/// An interrupt that tfbelay did not send has no ladder behind it. When every process is signalled at
/// once, the engine's request may only be a little ahead of the ladder's word.
const WAIT_FOR_A_LADDER: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Stopping {
    No,
    /// The engine has asked. Providers with no change in flight have been told.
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
    told_idle_providers: Cell<bool>,
}

/// Counts as a change in flight until it is dropped.
pub struct InFlight<'a> {
    stops: &'a Stops,
    provider: &'a Provider,
}

impl Stops {
    pub fn new(launcher: Rc<Launcher>) -> Self {
        Self {
            launcher,
            stage: watch::Sender::new(Stopping::No),
            ladder_runs: watch::Sender::new(false),
            changes_in_flight: watch::Sender::new(0),
            told_idle_providers: Cell::new(false),
        }
    }

    pub fn set_ladder_runs(&self, runs: bool) {
        self.ladder_runs.send_replace(runs);
    }

    /// A refresh or a data source has nothing to lose, so a provider with no change in flight is told at once.
    pub fn engine_asked(&self) {
        self.advance_to(Stopping::Asked);
        if !self.told_idle_providers.replace(true) {
            let running = self.launcher.running();
            for provider in running.iter().filter(|provider| provider.changes_in_flight.get() == 0) {
                provider.ask_to_stop();
            }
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

    pub fn change_starts<'a>(&'a self, provider: &'a Provider) -> InFlight<'a> {
        provider.changes_in_flight.set(provider.changes_in_flight.get() + 1);
        self.changes_in_flight.send_modify(|count| *count += 1);
        InFlight { stops: self, provider }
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
        let left = self.provider.changes_in_flight.get() - 1;
        self.provider.changes_in_flight.set(left);
        self.stops.changes_in_flight.send_modify(|count| *count -= 1);
        if left == 0 && self.stops.has_reached(Stopping::Asked) {
            // It may still be reading something.
            self.provider.ask_to_stop();
        }
    }
}
