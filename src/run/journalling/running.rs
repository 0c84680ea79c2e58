//! The driver's handle on a running relay.

use crate::{
    journal::relay::{control::ToRelay, link::Link, sockets::SocketDirectory},
    sys::{flag::Flag, say::say},
};
use parking_lot::Mutex;
use std::{sync::Arc, thread};

pub struct Journalling {
    pub(super) link: Link,
    pub(super) progress: Progress,
    /// The relay removes it too, in case the supervisor is killed.
    pub(super) _sockets: SocketDirectory,
}

/// What the supervisor's threads tell each other.
#[derive(Clone, Default)]
pub(super) struct Progress {
    /// The relay is keeping an answer from the engine.
    pub held_at_gate: Flag,
    pub past_gate: Flag,
    pub engine_ended: Flag,
    pub relay_ended_in_order: Flag,
    pub relay_ended: Flag,
    pub crashes: Arc<Mutex<Vec<String>>>,
}

impl Progress {
    /// Whether the engine is waiting at the gate, where it holds its lock and cannot finish.
    pub fn is_holding_engine(&self) -> bool {
        self.held_at_gate.is_raised() && !self.past_gate.is_raised() && !self.relay_ended.is_raised()
    }
}

impl Journalling {
    /// A test, for another thread, of whether the engine is waiting at the gate.
    pub fn holds_engine(&self) -> Box<dyn Fn() -> bool + Send> {
        let progress = self.progress.clone();
        Box::new(move || progress.is_holding_engine())
    }

    /// The relay ends once the changes in flight have been answered.
    pub fn engine_has_ended(&self) {
        if self.progress.engine_ended.is_raised() {
            return;
        }
        self.progress.engine_ended.raise();
        // Another thread may be in the middle of sending a large state, and the ladder must not wait for that.
        let link = self.link.clone();
        thread::spawn(move || link.send(&ToRelay::Finish));
    }

    /// Call it only if the engine has failed, as the engine itself does. A healthy provider can print what looks like a panic.
    pub fn tell_of_crashes(&self) {
        for crash in self.progress.crashes.lock().drain(..) {
            say("provider-crashed", crash);
        }
    }

    pub fn relay_has_ended(&self) -> bool {
        self.progress.relay_ended.is_raised()
    }

    /// If not, its providers may still be running.
    pub fn relay_ended_in_order(&self) -> bool {
        self.progress.relay_ended_in_order.is_raised()
    }
}

impl Drop for Journalling {
    /// For a run whose engine never started.
    fn drop(&mut self) {
        self.engine_has_ended();
    }
}
