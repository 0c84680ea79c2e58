//! Carries the ladder's acts out on real processes.

use super::{ladder::Act, suspended::Suspended};
use crate::{
    engine::family::{PASS_STOPS_ON, ProcessQuery},
    sys::{
        process_table::Process,
        signals::{self, Signal},
    },
};
use std::{collections::BTreeSet, time::Duration};

/// A process in an uninterruptible sleep can outlast SIGKILL.
pub const DYING_TIME: Duration = Duration::from_secs(2);

pub struct Signaller {
    pub search: ProcessQuery,
    /// The process that was started, which leads the engine's group. Unknown for an orphan or a stray.
    first: Option<i32>,
    running_at_stop: Option<BTreeSet<i32>>,
    paused_providers: Suspended,
}

impl Signaller {
    pub fn new(search: ProcessQuery, first: Option<i32>) -> Self {
        Self { search, first, running_at_stop: None, paused_providers: Suspended::default() }
    }

    /// Call it at the stop request, before any act.
    pub fn note_running_processes(&mut self) {
        self.running_at_stop.get_or_insert_with(|| self.search.find().pids());
    }

    /// The brake of a run that has no relay. A suspended provider finishes no change and plans none, so the
    /// engine cannot begin another while its interrupt is on the way.
    pub fn pause_providers(&mut self) {
        let family = self.search.find();
        self.paused_providers.add(self.search.plugins_and_provisioners(
            &family,
            self.first,
            &BTreeSet::new(),
        ));
    }

    pub fn resume_providers(&mut self) {
        self.paused_providers.resume();
    }

    pub fn relay(&self) -> Option<i32> {
        self.search.relay(&self.search.find())
    }

    /// Returns whether there is a relay.
    pub fn signal_relay(&self, signal: Signal) -> bool {
        let Some(relay) = self.relay() else { return false };
        signals::send(relay, signal);
        true
    }

    pub fn engines(&self) -> Vec<i32> {
        self.search.engines(&self.search.find()).iter().map(|engine| engine.pid).collect()
    }

    /// Returns whether there was any process to act on.
    pub fn act(&self, act: Act) -> bool {
        let family = self.search.find();
        match act {
            Act::Interrupt => {
                self.interrupt(&self.search.engines(&family));
                true
            }
            Act::StopProviders => self.signal_relay(PASS_STOPS_ON),
            Act::KillProviders => {
                let running_at_stop = self.running_at_stop.clone().unwrap_or_default();
                let obstacles = self.search.plugins_and_provisioners(&family, self.first, &running_at_stop);
                for pid in &obstacles {
                    signals::send(*pid, Signal::SIGKILL);
                }
                !obstacles.is_empty()
            }
            Act::KillEngine => {
                self.kill_first_group();
                family.signal(Signal::SIGKILL);
                true
            }
        }
    }

    /// Leaves no process of the run. Returns false if one would not die.
    pub fn kill_all(&self) -> bool {
        self.kill_first_group();
        self.search.kill_all(DYING_TIME)
    }

    /// Each engine gets the signal once, through its group or directly, and is woken if it was suspended.
    fn interrupt(&self, engines: &[Process]) {
        let mut groups: BTreeSet<i32> = self.first.into_iter().collect();
        // An engine that a script started unguarded is in the script's group, which must not be signalled.
        if self.search.command.is_some() {
            groups.extend(engines.iter().map(|engine| engine.group));
        }
        for group in &groups {
            signals::send_to_group(*group, Signal::SIGINT);
            // Paused providers are in the engine's group, and have to sleep until the engine has heard.
            if self.paused_providers.is_empty() {
                signals::send_to_group(*group, Signal::SIGCONT);
            }
        }
        for engine in engines {
            if !groups.contains(&engine.group) {
                signals::send(engine.pid, Signal::SIGINT);
            }
            signals::send(engine.pid, Signal::SIGCONT);
        }
    }

    fn kill_first_group(&self) {
        if let Some(group) = self.first {
            signals::send_to_group(group, Signal::SIGKILL);
        }
    }
}
