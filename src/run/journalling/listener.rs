//! Takes the relay's messages, in a thread of its own.

use super::{
    WriteAhead,
    gate::{self, Gate},
    running::Progress,
};
use crate::{
    journal::{
        eligibility::NoJournal,
        relay::{
            control::{FromRelay, ToRelay},
            link::Link,
        },
    },
    process::session::{Event, Sender},
    sys::{
        debug::debug,
        lock_ignoring_poison,
        say::{self, say},
    },
};
use std::{
    sync::{Arc, Mutex, mpsc},
    thread,
};

pub struct Listener {
    pub link: Link,
    pub progress: Progress,
    pub sender: Sender,
    pub write_ahead: Option<Arc<dyn WriteAhead>>,
    pub gate: Gate,
    /// Takes the value of the engine's variable, or why the relay could not start.
    pub started: mpsc::Sender<Result<String, String>>,
}

impl Listener {
    pub fn listen(self, messages: impl Iterator<Item = FromRelay>) {
        for message in messages {
            self.take(message);
        }
        self.progress.relay_ended.raise();
        self.sender.send(Event::RelayEnded);
    }

    fn take(&self, message: FromRelay) {
        match message {
            FromRelay::Ready(reattach) => drop(self.started.send(Ok(reattach))),
            FromRelay::CannotStart(why) => drop(self.started.send(Err(why))),
            FromRelay::EngineCalled => self.work_at_the_gate(),
            FromRelay::Holding => {
                debug(format_args!("the relay is holding the engine at the gate"));
                self.progress.held_at_gate.raise();
                self.sender.send(Event::EnginePastLocking);
            }
            FromRelay::NoLongerHolding => self.progress.past_gate.raise(),
            FromRelay::Store(length) => self.store(length),
            FromRelay::JournalFailed(why) => say(
                "journal-failed",
                format!(
                    "the journal ends here: {why}. The apply goes on, but a kill could now lose what it has not saved."
                ),
            ),
            FromRelay::Bypassed => say_why_there_is_no_journal(&NoJournal::Bypassed),
            FromRelay::Log(line) => say::unmarked(say::escape_for_log(&line) + "\n"),
            FromRelay::Crashed { provider, trace } => {
                say("provider-crashed", format!("{provider} has crashed:\n{trace}"))
            }
            FromRelay::Done => self.progress.relay_ended_in_order.raise(),
        }
    }

    fn work_at_the_gate(&self) {
        let (gate, link, progress) = (self.gate.clone(), self.link.clone(), self.progress.clone());
        let sender = self.sender.clone();
        thread::spawn(move || {
            let start = gate.starting_state(&progress);
            progress.gate_has_pulled.raise();
            sender.send(Event::GatePulled);
            if let Err(failure) = &start
                && !progress.engine_ended.is_raised()
            {
                say_why_there_is_no_journal(&NoJournal::Other(format!(
                    "its state cannot be read: {failure}"
                )));
            }
            gate::wait_for_lock_id(&progress);
            let mut start = start.ok();
            if start.is_some() && progress.lock_was_lost.is_raised() {
                // Changes that were replayed over another job's state could depose or hide its objects.
                say_why_there_is_no_journal(&NoJournal::LockLost);
                start = None;
            }
            debug(format_args!("opening the relay's gate"));
            progress.past_gate.raise();
            link.send(&ToRelay::Proceed(start));
        });
    }

    /// The relay asks again only when it has the answer.
    fn store(&self, journal_length: u64) {
        let (store, link) = (self.write_ahead.clone(), self.link.clone());
        thread::spawn(move || {
            link.send(&ToRelay::Stored(store.map_or(Ok(()), |store| store.store_up_to(journal_length))));
        });
    }
}

/// A retry that has the same reason does not repeat it.
pub fn say_why_there_is_no_journal(why: &NoJournal) {
    static LAST_SAID: Mutex<String> = Mutex::new(String::new());
    let line = format!("this run has no journal: {why}.");
    let mut last_said = lock_ignoring_poison(&LAST_SAID);
    if *last_said != line {
        say("no-journal", &line);
        *last_said = line;
    }
}
