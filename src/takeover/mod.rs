//! Brings runs from the store into this machine's run directory, where they are repaired like any other.

mod adopt;
mod place;
pub mod recognition;
pub mod rescuer;

pub use adopt::peek;
pub use place::Place;
pub use rescuer::{Rescuer, Taken, why_not_taken};
