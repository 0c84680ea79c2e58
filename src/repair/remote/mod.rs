//! Remote state and its lock, reached only through the engine.

pub mod baseline;
mod damage;
mod read_back;
pub mod rescue;
mod round;
mod steps;
mod writes;

pub use crate::rundir::client::client_for_run;
pub(super) use round::settle;
