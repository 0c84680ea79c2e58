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
