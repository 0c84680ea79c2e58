//! Black-box tests: the built binary, supervising real engines and providers. Run them with `scripts/test`.
#![cfg(target_os = "linux")]

pub mod servers;
pub mod support;

mod action;
mod adoption;
mod all_clear;
mod backends;
mod bad_input;
mod check;
mod checkpoints;
mod ci;
mod container;
mod encryption;
mod examples;
mod formats;
mod founding_case;
mod from_log;
mod full_disk;
mod harm;
mod journal;
mod ladder;
mod late_write;
mod ledger;
mod lost_caller;
mod manual;
mod moved_run;
mod ordinary_work;
mod random_kills;
mod read_back;
mod recover;
mod relay;
mod remote_locks;
mod reports;
mod rescued_state;
mod retries;
mod saved_plan;
mod scripts;
mod slow_creates;
mod state_location;
mod store;
mod stored_runs;
mod terminal;
mod timeouts;
mod transparency;
