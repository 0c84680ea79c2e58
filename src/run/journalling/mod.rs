//! Gives an apply its journal: decides whether it can have one, starts the relay, and answers the relay
//! while the engine runs.

mod gate;
mod launch;
mod listener;
mod notices;
mod running;

pub use gate::Gate;
pub use launch::{Checks, Request, start};
pub use notices::Notices;
pub use running::Journalling;

/// A store that must have each change's intent before the change is made.
pub trait WriteAhead: Send + Sync {
    /// Blocks until the first `journal_length` bytes of the journal are stored. An error says why the
    /// changes that wait are refused. Calls come one at a time, and the first only once the run's log
    /// has the lock's ID, where that could be learnt.
    fn store_up_to(&self, journal_length: u64) -> Result<(), String>;
}
