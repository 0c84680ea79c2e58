//! Whose lock is it? Learns the ID of the lock that a run's engine holds.

mod learner;
pub mod owner;
pub mod watch;
