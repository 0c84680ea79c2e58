//! `tfbelay replay-journal`, which the tests use to compare a journal with the engine's own result. It is hidden.

use crate::{
    engine::ledger::Ledger,
    exit::{OrRefuse, Refusal},
    journal::{self, Writer},
    rundir::format::{incomplete::Incomplete, seal::Key},
};
use bytes::Bytes;
use std::{fs, path::PathBuf};

/// Print the state that a journal makes of a state file. It holds secrets
#[derive(clap::Args)]
pub struct Args {
    journal: PathBuf,
    state: PathBuf,
}

pub fn run(args: &Args) -> Result<Vec<u8>, Refusal> {
    let unusable = |why: &dyn std::fmt::Display| Refusal::new(format!("the journal {why}."));
    let key = Key::from_environment().map_err(|error| Refusal::new(error.to_string()))?;
    let bytes = Bytes::from(fs::read(&args.journal).or_refuse("read the journal")?);
    let state = fs::read(&args.state).or_refuse("read the state")?;
    let contents = journal::read(&bytes, key.as_ref()).map_err(|why| unusable(&why))?;
    let replay = match journal::replay(&contents.records, &Ledger::default()) {
        Ok(replay) => replay,
        Err(Incomplete::NoChanges) => return Ok(state),
        Err(why) => return Err(unusable(&why)),
    };
    let over = |writer| {
        replay.over(&state, writer, "replayed").map_err(|changed| {
            unusable(&format!("does not account for {}", changed.at.as_deref().unwrap_or("that state")))
        })
    };
    // Only this form fails at an object that the journal cannot explain.
    over(Writer::Unknown)?;
    let merged = over(Writer::ThisRun)?;
    Ok(merged.state.unwrap_or(state))
}
