//! The driver's handle on a running relay.

use crate::{
    journal::relay::{control::ToRelay, link::Link},
    sys::flag::Flag,
};
use std::thread;
use tempfile::TempDir;

pub struct Journalling {
    pub(super) link: Link,
    pub(super) progress: Progress,
    /// The relay removes it too, in case the supervisor is killed.
    pub(super) _sockets: TempDir,
}

/// Flags that the supervisor's threads raise for each other.
#[derive(Clone, Default)]
pub(super) struct Progress {
    /// The relay is keeping an answer from the engine.
    pub held_at_gate: Flag,
    pub past_gate: Flag,
    /// The gate has read the starting state, or has given that up.
    pub gate_has_pulled: Flag,
    pub lock_was_lost: Flag,
    pub lock_is_dealt_with: Flag,
    pub engine_ended: Flag,
    pub relay_ended_in_order: Flag,
    pub relay_ended: Flag,
}

impl Progress {
    /// Whether the engine is waiting at the gate, where it holds its lock and cannot finish.
    pub fn is_holding_engine(&self) -> bool {
        self.held_at_gate.is_raised() && !self.past_gate.is_raised() && !self.relay_ended.is_raised()
    }
}

impl Journalling {
    pub fn is_holding_engine(&self) -> bool {
        self.progress.is_holding_engine()
    }

    pub fn has_to_pull(&self) -> bool {
        !self.progress.gate_has_pulled.is_raised()
    }

    /// Lets the engine past the gate, once its starting state has been read too.
    pub fn lock_is_dealt_with(&self, was_lost: bool) {
        if was_lost {
            self.progress.lock_was_lost.raise();
        }
        self.progress.lock_is_dealt_with.raise();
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
