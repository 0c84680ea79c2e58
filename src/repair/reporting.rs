//! A run's report as things stand, without a change or a call of the engine.

use super::{
    journal::{self, Journal},
    local,
    options::RepairOptions,
    remote::rescue,
};
use crate::{
    engine::{binary, ledger::Ledger},
    report::{
        assess::{RunEvidence, StateView},
        findings::Wording,
        run_report,
    },
    rundir::{
        Mark, Run, RunFile,
        format::{
            engine_end::{LastWrite, LockAtEnd},
            finding::{Finding, Obstacle, Pending},
            history::{Assessment, Conclusion, History},
            losses::Losses,
            report::{Lock, LockStatus, Outcome, Report},
        },
        transcript,
    },
    store,
    sys::files,
};
use std::sync::Arc;

pub(super) fn known<'a>(
    run: &'a Run,
    history: &'a History,
    ledger: &'a Ledger,
    options: &RepairOptions,
) -> RunEvidence<'a> {
    let end = run.engine_end(ledger);
    // With its supervisor dead too, nobody was there to notice the disk filling up.
    let disk_is_full = end.outcome == Outcome::Killed && files::free_space(&run.dir) == Some(0);
    let has_journal = run.path(RunFile::Journal).exists() && !run.path(RunFile::JournalCut).exists();
    let was_cut_short = end.outcome == Outcome::Killed || history.stop.is_some();
    let may_be_kept_back = !has_journal && was_cut_short && was_silent_behind_a_wrapper(run, ledger);
    RunEvidence {
        record: &run.record,
        history,
        ledger,
        end,
        output_lost: run.is_marked(Mark::OutputLost) || disk_is_full || may_be_kept_back,
        has_journal,
        right_after_exit: options.is_right_after_exit(),
    }
}

/// A wrapper can keep the engine's output back, so such silence does not show that nothing began.
fn was_silent_behind_a_wrapper(run: &Run, ledger: &Ledger) -> bool {
    let has_spoken = ledger.working || ledger.interrupted || transcript::has_waited_for_lock(run);
    !has_spoken && run.path(RunFile::Output).exists() && binary::is_script(&run.record.program)
}

pub fn wording(run: &Run, options: &RepairOptions) -> Wording {
    Wording {
        client: run.client(&[]),
        run_dir: options.named_root.then(|| files::directory_of(&run.dir).display().to_string()),
        store: options.store.clone().filter(|url| store::is_safe_to_print(url)).or(run.history().stored_in),
    }
}

/// Worked out from the run's log.
pub fn report_of(run: &Run, options: &RepairOptions) -> Report {
    let history = run.history();
    if history.assessment.is_none() && run.is_open() {
        return preview(run, &transcript::replay(run), options, Pending::NotRecovered);
    }
    run_report(&run.record, &history, run.log_failure(), &wording(run, options))
}

/// As [`report_of`], without the objects that have since come back into a local state. Reading any other
/// state takes the engine, so there the report says that its lists may be out of date.
pub fn report_with_state_as_it_is(run: &Run, options: &RepairOptions) -> Report {
    let mut history = run.history();
    let Some(stored) = history.assessment.clone().filter(|it| it.losses != Losses::default()) else {
        return report_of(run, options);
    };
    let mut assessment = Assessment::clone(&stored);
    let ledger = transcript::replay(run);
    match local::peek(run, &ledger) {
        view @ StateView::Read { .. } if stored.losses_known && run.record.remote.is_none() => {
            let mut fresh = Assessment::default();
            known(run, &history, &ledger, options).assess_losses(view, &mut fresh);
            assessment.losses = fresh.losses;
        }
        _ => assessment.findings.push(Finding::NotComparedAgain),
    }
    history.assessment = Some(Arc::new(assessment));
    run_report(&run.record, &history, None, &wording(run, options))
}

/// For a run whose repair has not begun, or has not ended. `pending` says why.
pub fn preview(run: &Run, ledger: &Ledger, options: &RepairOptions, pending: Pending) -> Report {
    let mut history = run.history();
    let mut known = known(run, &history, ledger, options);
    if history.death.is_none() && !ledger.completed {
        known.end.last_write = LastWrite::NotReached;
    }
    let mut assessment = Assessment {
        end: Some(Conclusion { outcome: known.end.outcome, exit_code: known.end.exit_code }),
        ..Assessment::default()
    };
    if history.lock_id.is_some() && !history.lock_gone && known.end.lock == LockAtEnd::MayBeHeld {
        assessment.lock = Lock { status: LockStatus::Held, id: history.lock_id.clone() };
    }
    if rescue::is_pending(run) {
        let copy = run.path(RunFile::Rescued);
        assessment.findings.push(Finding::NotPushed { copy, obstacle: Obstacle::NotYet });
    }
    let contents = journal::read(run, &known);
    let journal = contents.as_ref().and_then(|contents| Journal::of(run, contents, &known, &mut assessment));
    let corrected = journal.as_ref().and_then(|journal| journal.ledger(ledger));
    let known = RunEvidence { ledger: corrected.as_ref().unwrap_or(ledger), ..known };
    let is_running = matches!(pending, Pending::AnotherTfbelay | Pending::EngineOutOfReach);
    if !is_running && journal.is_some_and(|journal| journal.is_pending(&known, options)) {
        assessment.findings.push(Finding::JournalNotWritten(Obstacle::NotYet));
    }
    let view = if run.record.remote.is_some() {
        StateView::Unread(Obstacle::NotYet)
    } else {
        local::peek(run, known.ledger)
    };
    known.assess_losses(view, &mut assessment);
    assessment.losses_known = false;
    assessment.findings.push(Finding::Unrepaired(pending));

    history.assessment = Some(Arc::new(assessment));
    run_report(&run.record, &history, run.log_failure(), &wording(run, options))
}
