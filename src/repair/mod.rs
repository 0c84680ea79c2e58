//! After an engine has gone: leaves its state and lock whole, and finds out what it lost.
//!
//! This folder gathers facts and carries decisions out. `report` has the words.

mod access;
pub mod baseline_trust;
pub mod death;
mod dismiss;
mod journal;
pub mod local;
pub mod local_decision;
pub mod next_step;
mod options;
pub mod orphans;
pub mod push_decision;
pub mod read_back;
pub mod remote;
mod reporting;
mod round;
mod scope;

pub use access::{WriteAccess, write_access};
pub use dismiss::dismiss;
pub use options::{RepairOptions, RepairPurpose};
pub use reporting::{preview, report_of, report_with_state_as_it_is, wording};
pub use round::repair_run;
pub use scope::belongs_to_current_directory;
