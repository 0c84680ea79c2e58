//! Processes, signals, time and streams.
//!
//! `entry` forks the supervisor. There, a `session` turns the world into one queue of events, with
//! which a command drives its engine or its script.

mod caller;
pub mod dismissal;
pub mod entry;
pub mod environment;
pub mod ladder;
pub mod options;
pub mod session;
pub mod signaller;
mod step;
pub mod streams;
pub mod suspended;
pub mod wire;
