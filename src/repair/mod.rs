//! After an engine has gone: leaves its state and lock whole, and finds out what it lost.
//!
//! `round.rs` is one round of that. `writer/` is the only code that writes a state from a journal or a rescue, or
//! unlocks. `report` has the words.

mod access;
mod baseline_trust;
pub mod death;
mod dismiss;
mod journal;
pub mod local;
mod local_decision;
mod next_step;
mod options;
pub mod orphans;
mod push_decision;
mod read_back;
mod rebuilt;
pub mod remote;
mod reporting;
mod round;
mod scope;
mod writer;

pub use access::{WriteAccess, write_access};
pub use dismiss::dismiss;
pub use options::{RepairOptions, RepairPurpose};
pub use reporting::{preview, report_of, report_with_state_as_it_is, wording};
pub use round::repair_run;
pub use scope::belongs_to_current_directory;
