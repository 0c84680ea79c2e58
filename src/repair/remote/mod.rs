//! Remote state and its lock, reached only through the engine.

pub mod baseline;
mod damage;
mod home;
mod read_back;
pub mod rescue;
mod rescued;
mod round;

pub(super) use round::repair;
