//! Takes the relay's messages, in a thread of its own.

use super::{gate::Gate, notices::Notices, running::Progress};
use crate::{
    engine::identity::Engine,
    journal::{
        eligibility::NoJournal,
        relay::{
            control::{FromRelay, StartingState, ToRelay},
            link::Link,
        },
    },
    process::session::{Event, Sender},
    store::LeaseWatchdog,
    sys::{
        debug::debug,
        say::{self, say},
    },
};
use std::{
    sync::{Arc, mpsc},
    thread,
};

pub struct Listener {
    pub link: Link,
    pub progress: Progress,
    pub sender: Sender,
    pub notices: Notices,
    pub write_ahead: Option<Arc<LeaseWatchdog>>,
    /// `None` once the work at the gate has begun.
    pub gate: Option<Gate>,
    pub engine: Engine,
    /// Takes the value of the engine's variable, or why the relay could not start.
    pub started: mpsc::Sender<Result<String, String>>,
}

impl Listener {
    pub fn listen(mut self, messages: impl Iterator<Item = FromRelay>) {
        for message in messages {
            self.take(message);
        }
        self.progress.relay_ended.raise();
        self.sender.send(Event::RelayEnded);
    }

    fn take(&mut self, message: FromRelay) {
        match message {
            FromRelay::Ready(reattach) => drop(self.started.send(Ok(reattach))),
            FromRelay::CannotStart(why) => drop(self.started.send(Err(why))),
            FromRelay::EngineCalled => self.work_at_the_gate(),
            FromRelay::Holding => {
                debug(format_args!("the relay is holding the engine at the gate"));
                self.progress.held_at_gate.raise();
            }
            FromRelay::NoLongerHolding => self.progress.past_gate.raise(),
            FromRelay::Store => self.store(),
            FromRelay::JournalFailed(why) => self.notices.journal_ended(why),
            FromRelay::Bypassed => self.notices.no_journal(&NoJournal::Bypassed),
            FromRelay::Log(line) => say::unmarked(say::escape_for_log(&line) + "\n"),
            FromRelay::Crashed { provider, trace } => {
                say("provider-crashed", format!("{provider} has crashed:\n{trace}"))
            }
            FromRelay::Done => self.progress.relay_ended_in_order.raise(),
        }
    }

    fn work_at_the_gate(&mut self) {
        let Some(gate) = self.gate.take() else { return };
        let (link, progress, engine) = (self.link.clone(), self.progress.clone(), self.engine.clone());
        let notices = self.notices.clone();
        thread::spawn(move || {
            let start = match gate.starting_state(&progress) {
                Ok(state) => Some(StartingState {
                    state,
                    engine_version: engine.version,
                    opentofu: engine.is_opentofu,
                }),
                Err(_) if progress.engine_ended.is_raised() => None,
                Err(why) => {
                    notices.no_journal(&why);
                    None
                }
            };
            debug(format_args!("opening the relay's gate"));
            progress.past_gate.raise();
            link.send(&ToRelay::Proceed(start));
        });
    }

    /// The relay asks again only when it has the answer. It first asks once the gate is open, so the run's log has
    /// the lock's ID by then, where that could be learnt.
    fn store(&self) {
        let (store, link) = (self.write_ahead.clone(), self.link.clone());
        thread::spawn(move || {
            link.send(&ToRelay::Stored(store.map_or(Ok(()), |store| store.store_before_a_change())));
        });
    }
}
