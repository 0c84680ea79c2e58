//! `recover --dismiss`: closes a run on a person's word.

use super::{journal, options::RepairOptions, remote::rescue, reporting, round};
use crate::{
    rundir::{
        Run, RunFile, copies,
        format::{
            finding::{Finding, Obstacle, RepairAction},
            history::RunEvent,
            report::Report,
        },
        transcript,
    },
    sys::say::say,
};

/// Each copy of state that was never put back is kept.
pub fn dismiss(run: &Run, options: &RepairOptions) -> Report {
    // A round that is dismissing leaves the journal alone, and so no longer says that it is needed.
    let keeps_journal = journal::is_only_copy(run);
    if is_lock_kept_on_purpose(run) {
        // Nothing may close the run before its copies are set aside.
        round::assess(run, &transcript::replay(run), options);
    }
    for file in only_copies(run, keeps_journal) {
        match run.keep(file) {
            Ok(copy) => run.log(RunEvent::Did(RepairAction::KeptCopy { copy })),
            Err(error) => {
                say(
                    "copy-not-set-aside",
                    format!("cannot set a copy of the state aside in {}: {error}", run.dir.display()),
                );
                return reporting::report_of(run, options);
            }
        }
    }
    run.log(RunEvent::Dismissed);
    round::conclude(run, options)
}

fn is_lock_kept_on_purpose(run: &Run) -> bool {
    let is_such = |finding: &Finding| {
        matches!(
            finding,
            Finding::LockKept { .. }
                | Finding::NotUnlocked {
                    obstacle: Obstacle::RescueFirst | Obstacle::JournalUnreadable { .. },
                    ..
                }
        )
    };
    run.history().found(is_such)
}

fn only_copies(run: &Run, keeps_journal: bool) -> Vec<RunFile> {
    let history = run.history();
    let mut files = Vec::new();
    if rescue::is_pending(run) {
        files.push(RunFile::Rescued);
    }
    if keeps_journal {
        files.push(RunFile::Journal);
    }
    if !history.files_repaired {
        files.extend(copies::all(run));
    }
    let is_saved = history.rescue_saved
        || rescue::is_pending(run)
        || (run.record.remote.is_none() && history.files_repaired);
    if !is_saved && transcript::dumped_state(run).is_some() {
        files.extend([RunFile::Output, RunFile::Errors, RunFile::Terminal]);
    }
    files.retain(|file| run.path(file.clone()).exists());
    files
}
