//! Lists the objects of a local state, as it was before the run and as it is now.

use crate::{
    engine::{
        client::EngineClient,
        encryption,
        inventory::{Detail, Inventory},
        ledger::Ledger,
        state,
    },
    repair::options::RepairOptions,
    report::assess::{RunEvidence, StateView},
    rundir::{
        Run, RunFile, copies,
        format::{finding::Obstacle, history::Assessment, report::StateAction},
    },
};
use std::path::Path;

pub fn view(run: &Run, known: &RunEvidence, options: &RepairOptions, assessment: &Assessment) -> StateView {
    let Some(file) = run.record.files.first() else { return StateView::NothingToCompare };
    // An engine that cannot open its file reports success all the same.
    let was_written = assessment.state.action == StateAction::Kept
        && assessment.state.serial > file.input.as_ref().map(|input| input.serial);
    if !known.ledger.started_a_change() || (known.end.succeeded() && was_written && known.right_after_exit) {
        return StateView::NothingToCompare;
    }
    read_both(run, known.ledger, Some(&run.client(&options.variables))).unwrap_or_else(StateView::Unread)
}

/// As [`view`], without calling the engine.
pub fn peek(run: &Run, ledger: &Ledger) -> StateView {
    if run.record.files.is_empty() {
        return StateView::NothingToCompare;
    }
    read_both(run, ledger, None).unwrap_or_else(StateView::Unread)
}

fn read_both(run: &Run, ledger: &Ledger, client: Option<&EngineClient>) -> Result<StateView, Obstacle> {
    let (file, history) = (&run.record.files[0], run.history());
    if history.path_given_up {
        return Err(Obstacle::StateNotInPlace);
    }
    let (before, detail) = match file.input {
        Some(_) => read_input(run, ledger, client),
        None => (Some(Inventory::default()), Detail::Identity),
    };
    let list = |path: &Path| plain(run, path, client).map(|bytes| Inventory::of(&bytes, detail));
    let mut now = list(&run.find_file(&file.output))?;
    // What a restore would bring back is not lost.
    if now.is_none()
        && !history.files_repaired
        && let Some(copy) = copies::newest(run, 0, None)
    {
        now = list(&copy.path)?;
    }
    Ok(StateView::Read { before, now: now.unwrap_or_default() })
}

/// Only its content shows an update, or tells a replacement from an old object with the same id. Hashing that costs
/// time, so it is done only where the run has updated or replaced something.
fn read_input(run: &Run, ledger: &Ledger, client: Option<&EngineClient>) -> (Option<Inventory>, Detail) {
    let bytes = plain(run, &run.path(RunFile::Input(0)), client).unwrap_or_default();
    let Some(before) = Inventory::of(&bytes, Detail::Identity) else { return (None, Detail::Identity) };
    let had_object_at = |address: &String| !before.at(address).is_empty();
    let has_replaced =
        ledger.created.keys().any(|address| had_object_at(address) || ledger.moved.contains_key(address));
    if has_replaced || !ledger.updated.is_empty() {
        return (Inventory::of(&bytes, Detail::Content), Detail::Content);
    }
    (Some(before), Detail::Identity)
}

/// Empty when there is no such file. Without `client`, an encrypted state cannot be read.
fn plain(run: &Run, path: &Path, client: Option<&EngineClient>) -> Result<Vec<u8>, Obstacle> {
    let bytes = state::read_or_empty(path).map_err(|why| Obstacle::file(path, format_args!("it {why}")))?;
    match client {
        Some(client) => Ok(encryption::decrypt(client, bytes, &run.dir)?),
        None if state::is_envelope(&bytes) => Err(Obstacle::NotYet),
        None => Ok(bytes),
    }
}
