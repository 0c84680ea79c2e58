//! Types and decisions. Nothing here reads a file or a clock, or starts a process.

pub mod admission;
pub mod assess;
pub mod baseline;
pub mod baseline_trust;
pub mod engine_end;
pub mod finding;
pub mod from_log;
pub mod history;
pub mod import;
pub mod journal;
pub mod ledger;
pub mod local_decision;
pub mod lock_owner;
pub mod losses;
pub mod next_step;
pub mod push_decision;
pub mod read_back;
pub mod record;
pub mod report;
pub mod seal;
pub mod snapshot;
pub mod stream;
