//! Lists the objects of a local state, as it was before the run and as it is now.

use crate::{
    engine::{
        encryption,
        inventory::{Detail, Inventory},
        ledger::Ledger,
        state::{self, Unusable},
    },
    repair::options::RepairOptions,
    report::assess::{RunEvidence, StateView},
    rundir::{
        Run, RunFile, copies,
        format::{finding::Obstacle, history::Assessment, report::StateAction},
    },
};
use std::path::Path;

type Decrypt<'a> = &'a dyn Fn(&[u8]) -> Result<Vec<u8>, Obstacle>;

pub fn view(run: &Run, known: &RunEvidence, options: &RepairOptions, assessment: &Assessment) -> StateView {
    let Some(file) = run.record.files.first() else { return StateView::NothingToCompare };
    // An engine that cannot open its file reports success all the same.
    let was_written = assessment.state.action == StateAction::Kept
        && assessment.state.serial > file.input.as_ref().map(|input| input.serial);
    if !known.ledger.started_a_change() || (known.end.succeeded() && was_written && known.right_after_exit) {
        return StateView::NothingToCompare;
    }
    let decrypt =
        |envelope: &[u8]| Ok(encryption::decrypt(&run.client(&options.variables), envelope, &run.dir)?);
    read_both(run, known.ledger, &decrypt).unwrap_or_else(StateView::Unread)
}

/// As [`view`], without calling the engine.
pub fn peek(run: &Run, ledger: &Ledger) -> StateView {
    if run.record.files.is_empty() {
        return StateView::NothingToCompare;
    }
    read_both(run, ledger, &|_| Err(Obstacle::NotYet)).unwrap_or_else(StateView::Unread)
}

fn read_both(run: &Run, ledger: &Ledger, decrypt: Decrypt) -> Result<StateView, Obstacle> {
    let (file, history) = (&run.record.files[0], run.history());
    if history.path_given_up {
        return Err(Obstacle::StateNotInPlace);
    }
    let (before, detail) = match file.input {
        Some(_) => read_input(run, ledger, decrypt),
        None => (Some(Inventory::default()), Detail::Identity),
    };
    let list = |path: &Path| {
        Ok::<_, Obstacle>(plain(path, decrypt)?.and_then(|bytes| Inventory::of(&bytes, detail)))
    };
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

/// Only its content tells a replacement from an old object with the same id. Hashing that costs time, so
/// it is done only where the run has replaced something.
fn read_input(run: &Run, ledger: &Ledger, decrypt: Decrypt) -> (Option<Inventory>, Detail) {
    let Ok(Some(bytes)) = plain(&run.path(RunFile::Input(0)), decrypt) else {
        return (None, Detail::Identity);
    };
    let before = Inventory::of(&bytes, Detail::Identity);
    let had_object_at =
        |address: &String| before.as_ref().is_some_and(|before| !before.at(address).is_empty());
    if ledger.created.keys().any(|address| had_object_at(address) || ledger.moved.contains_key(address)) {
        return (Inventory::of(&bytes, Detail::Content), Detail::Content);
    }
    (before, Detail::Identity)
}

/// `None` when there is no such file.
fn plain(path: &Path, decrypt: Decrypt) -> Result<Option<Vec<u8>>, Obstacle> {
    match state::read(path) {
        Ok(bytes) if state::is_envelope(&bytes) => decrypt(&bytes).map(Some),
        Ok(bytes) => Ok(Some(bytes)),
        Err(Unusable::Missing) => Ok(None),
        Err(why) => Err(Obstacle::file(path, format_args!("it {why}"))),
    }
}
