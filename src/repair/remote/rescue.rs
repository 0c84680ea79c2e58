//! State that the engine could not save: finds it, and copies it into the run's directory.

use crate::{
    engine::{
        inventory::{Detail, Inventory},
        ledger::Ledger,
        output::ProblemKind,
        state,
    },
    repair::push_decision,
    rundir::{Mark, Run, RunFile, transcript},
    sys::files::{self, Durability},
};
use std::io;

/// Where the engine puts a state that it cannot save, in its working directory.
pub const ERRORED: &str = "errored.tfstate";

/// The state that the engine left in `errored.tfstate` or in its output. Workspaces share that
/// file, so it may yet be another run's.
pub fn left_by_engine(run: &Run, ledger: &Ledger) -> Option<Vec<u8>> {
    if !run.record.applies() {
        return None;
    }
    let is_valid = |bytes: &Vec<u8>| state::validate(bytes).is_ok();
    // The repair may be working in another checkout than the run did.
    let in_its_own = run.find_file(&run.record.work_dir.join(ERRORED));
    let errored = if in_its_own.exists() { in_its_own } else { run.client(&[]).work_dir.join(ERRORED) };
    let is_new = files::stamp(&errored) != run.record.old_errored;
    let from_file = if is_new { state::read(&errored).ok().filter(is_valid) } else { None };
    if ledger.saw(ProblemKind::SaveFailed) || run.is_marked(Mark::OutputLost) {
        return transcript::dumped_state(run).filter(is_valid).or(from_file);
    }
    // The engine writes the file some time before it prints its errors.
    from_file.filter(|bytes| !ledger.created.is_empty() && has_all_created(bytes, ledger))
}

/// True for an envelope, which cannot be looked into here.
pub fn has_all_created(bytes: &[u8], ledger: &Ledger) -> bool {
    state::is_envelope(bytes)
        || Inventory::of(bytes, Detail::Identity)
            .is_some_and(|it| push_decision::has_all_created(&it, ledger))
}

/// Whether the run's directory holds a state that the backend lacks.
pub fn is_pending(run: &Run) -> bool {
    !run.history().rescue_saved && run.path(RunFile::Rescued).exists()
}

pub(super) fn take_copy(run: &Run, ledger: &Ledger) -> io::Result<()> {
    if run.history().rescue_saved || is_pending(run) {
        return Ok(());
    }
    match left_by_engine(run, ledger) {
        Some(bytes) => run.write(RunFile::Rescued, &bytes, Durability::PowerCut),
        None => Ok(()),
    }
}
