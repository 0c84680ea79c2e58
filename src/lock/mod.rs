//! Whose lock is it? Learns the ID of the lock that a run's engine holds.

pub mod learner;
pub mod owner;
