//! The implementation of the `tfbelay` command. Its interface is the command line: see the README.
//!
//! Imports run one way, down this list of modules. `docs/architecture.md` describes each.
#![deny(unsafe_code)]

mod cli;

mod recover;
mod retry;
mod script;

mod run;

mod takeover;

mod repair;

mod journal;
mod lock;
mod store;

mod process;

mod report;

mod rundir;

mod engine;

mod ci;
#[allow(unsafe_code)]
mod sys;

mod exit;

/// Runs the command line of this process and returns its exit code.
///
/// It may fork or replace the process, so call it before any thread has started.
pub fn main() -> u8 {
    cli::main()
}

/// Property tests try the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), cases: 512, failure_persistence: None, ..Config::default() }
}
