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
    sys::{debug::debug, say},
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
    pub started: mpsc::Sender<Result<String, NoJournal>>,
}

impl Listener {
    pub fn listen(mut self, messages: impl Iterator<Item = FromRelay>) {
        let store_requests = self.answer_store_requests();
        for message in messages {
            self.take(message, &store_requests);
        }
        self.progress.relay_ended.raise();
        self.sender.send(Event::RelayEnded);
    }

    fn take(&mut self, message: FromRelay, store_requests: &mpsc::Sender<()>) {
        match message {
            FromRelay::Started(result) => drop(self.started.send(result.map_err(NoJournal::Other))),
            FromRelay::EngineCalled => self.work_at_the_gate(),
            FromRelay::Holding => {
                debug(format_args!("the relay is holding the engine at the gate"));
                self.progress.held_at_gate.raise();
            }
            FromRelay::NoLongerHolding => self.progress.past_gate.raise(),
            FromRelay::Store => _ = store_requests.send(()),
            FromRelay::Creating(is_so) => {
                if let Some(store) = &self.write_ahead {
                    store.hear_relay(is_so);
                }
            }
            FromRelay::JournalFailed(why) => self.notices.journal_ended(why),
            FromRelay::Bypassed => self.notices.no_journal(&NoJournal::Bypassed),
            FromRelay::Log(line) => say::unmarked(say::escape_for_log(&line) + "\n"),
            FromRelay::Crashed { provider, trace } => {
                self.progress.crashes.lock().push(format!("{provider} has crashed:\n{trace}"));
            }
            FromRelay::Done => self.progress.relay_ended_in_order.raise(),
        }
    }

    fn work_at_the_gate(&mut self) {
        let Some(gate) = self.gate.take() else { return };
        let (link, progress, notices) = (self.link.clone(), self.progress.clone(), self.notices.clone());
        let (engine_version, opentofu) = (self.engine.version.clone(), self.engine.is_opentofu);
        thread::spawn(move || {
            let start =
                gate.starting_state(&progress).map(|state| StartingState { state, engine_version, opentofu });
            if let Err(why) = &start
                && !progress.engine_ended.is_raised()
            {
                notices.no_journal(why);
            }
            debug(format_args!("opening the relay's gate"));
            progress.past_gate.raise();
            link.send(&ToRelay::Proceed(start.ok()));
        });
    }

    /// A store may hang, so it is asked in another thread. The relay first asks once the gate is open, so the run's
    /// log has the lock's ID by then, where that could be learnt.
    fn answer_store_requests(&self) -> mpsc::Sender<()> {
        let (sender, requests) = mpsc::channel();
        if let Some(store) = self.write_ahead.clone() {
            let link = self.link.clone();
            thread::spawn(move || {
                for () in requests {
                    link.send(&ToRelay::Stored(store.store_before_a_change()));
                }
            });
        }
        sender
    }
}
