//! One round of repair. It may be repeated, and killed at any point.

use super::{
    journal::{self, Journal},
    local,
    options::RepairOptions,
    remote, reporting,
};
use crate::{
    engine::ledger::Ledger,
    report::assess::RunEvidence,
    rundir::{
        Run,
        format::{
            history::{Assessment, Conclusion, RunEvent},
            report::Report,
        },
    },
    sys::say::say,
};

/// Repairs state and lock, logs what was lost, and closes a run that needs nothing more.
/// Until the run's history has the engine's death, it neither pushes nor unlocks.
pub fn repair_run(run: &Run, ledger: &Ledger, options: &RepairOptions) -> Report {
    assess(run, ledger, options);
    conclude(run, options)
}

pub(super) fn assess(run: &Run, ledger: &Ledger, options: &RepairOptions) {
    let earlier = run.history();
    let known = reporting::known(run, &earlier, ledger, options);

    let mut assessment = Assessment {
        end: Some(Conclusion { outcome: known.end.outcome, exit_code: known.end.exit_code }),
        state: earlier.assessment.as_ref().map(|it| it.state.clone()).unwrap_or_default(),
        ..Assessment::default()
    };

    let contents = journal::read(run, &known);
    let journal = contents.as_ref().and_then(|contents| Journal::of(run, contents, &known, &mut assessment));
    let corrected = journal.as_ref().and_then(|journal| journal.ledger(ledger));
    // How the engine ended still follows from what it printed itself.
    let known = RunEvidence { ledger: corrected.as_ref().unwrap_or(ledger), ..known };
    if known.has_spent_its_plan() && !earlier.plan_spent {
        run.log(RunEvent::PlanSpent);
    }

    local::repair(run, &known, journal.as_ref(), options, &mut assessment);
    let view = if run.record.remote.is_some() {
        remote::repair(run, &known, journal.as_ref(), options, &mut assessment)
    } else {
        local::view(run, &known, options, &assessment)
    };
    let history = run.history();
    RunEvidence { history: &history, ..known }.assess_losses(view, &mut assessment);
    if let Some(journal) = &journal {
        journal.explain_losses(&mut assessment);
        journal.note_cut_short_creates(&known, &earlier, &assessment);
    }
    if history.assessment.as_deref() != Some(&assessment) {
        run.log(RunEvent::Assessed(Box::new(assessment)));
    }
}

/// Returns the run's report, and closes the run if it needs nobody.
pub(super) fn conclude(run: &Run, options: &RepairOptions) -> Report {
    let report = reporting::report_of(run, options);
    if !report.needs_person
        && let Err(error) = run.close()
    {
        say(
            "copies-not-deleted",
            format!("cannot delete the copies of state in {}: {error}", run.dir.display()),
        );
    }
    report
}
