//! State that the engine could not save: copy it, and push it if nobody else has written since.

use super::{
    snapshot::Snapshot,
    verdict::{Verdict, judge},
};
use crate::{
    engine::{
        encryption,
        helper::Helper,
        inventory::{Detail, Inventory},
        output::ProblemKind,
        state,
    },
    run::{
        Mark, Run,
        ledger::Ledger,
        losses::{Evidence, Losses},
        report::{Report, StateAction, some_of},
        transcript,
    },
    sys::files::{self, Outlast},
};

pub const ERRORED: &str = "errored.tfstate";
const RESCUED: &str = "rescued.tfstate";

/// The state that the engine left in `errored.tfstate` or in its output. Workspaces share that
/// file, so it may yet be another run's.
pub fn left_by_engine(run: &Run, ledger: &Ledger) -> Option<Vec<u8>> {
    let errored = run.helper(&[]).work_dir.join(ERRORED);
    let valid = |bytes: &Vec<u8>| state::validate(bytes).is_ok();
    let told = ledger.saw(ProblemKind::SaveFailed) || run.is_marked(Mark::Gap);
    let from_file =
        || state::read(&errored).ok().filter(|_| files::stamp(&errored) != run.record.old_errored);
    // The engine writes the file some time before it prints its errors.
    let untold = || {
        from_file().filter(|bytes| {
            ledger.started_a_change() && !ledger.created.is_empty() && has_all_created(bytes, ledger)
        })
    };
    match run.record.applies() {
        true if told => transcript::dumped_state(run).filter(valid).or_else(from_file).filter(valid),
        true => untold().filter(valid),
        false => None,
    }
}

/// True for an envelope, which cannot be looked into here.
pub fn has_all_created(bytes: &[u8], ledger: &Ledger) -> bool {
    state::is_envelope(bytes)
        || Inventory::of(bytes, Detail::Identity).is_some_and(|objects| covers(&objects, ledger))
}

fn covers(objects: &Inventory, ledger: &Ledger) -> bool {
    Losses::find(ledger, Evidence { now: Some(objects), ..Evidence::default() }).untracked.is_empty()
}

pub fn is_pending(run: &Run) -> bool {
    !run.record.progress.rescue_settled && run.path(RESCUED).exists()
}

pub(super) fn take_copy(run: &Run, ledger: &Ledger, report: &mut Report) {
    if !is_pending(run)
        && let Some(bytes) = left_by_engine(run, ledger)
        && let Err(error) = run.write(RESCUED, &bytes, Outlast::PowerCut)
    {
        report.ask(
            format!(
                "The state that the engine could not save was not copied to {}: {error}.",
                run.dir.display()
            ),
            None,
        );
    }
}

pub(super) fn report_waiting(run: &Run, cause: &str, command: Option<String>, report: &mut Report) {
    let file = run.path(RESCUED);
    report
        .ask(format!("The newest state is only in {}. It is not pushed: {cause}.", file.display()), command);
}

/// An error is one that another try may get past.
pub(super) fn push(
    run: &mut Run,
    ledger: &Ledger,
    helper: &Helper,
    locking: bool,
    report: &mut Report,
) -> Result<(), String> {
    let stored = state::read(&run.path(RESCUED)).map_err(|why| format!("it {why}"))?;
    let plain =
        if state::is_envelope(&stored) { encryption::decrypt(helper, &stored, &run.dir)? } else { stored };
    let (rescued, baseline) = (Snapshot::of(&plain)?, Snapshot::baseline(run));
    let current = Snapshot::pull(helper)?;
    let refusal = match judge(baseline.as_ref(), &current, &rescued) {
        Verdict::AlreadyThere => None,
        Verdict::Push if covers(&rescued.objects, ledger) => {
            helper.push(&plain, locking)?;
            // A backend that drops writes must not cost the only copy.
            if judge(baseline.as_ref(), &Snapshot::pull(helper)?, &rescued) != Verdict::AlreadyThere {
                return Err("the backend took it and does not show it".to_owned());
            }
            report.state.action = StateAction::Pushed;
            report.note(format!(
                "Pushed the state that the engine could not save. Do not push {ERRORED} again."
            ));
            None
        }
        Verdict::Push => Some("it lacks objects that this run created, so it may be another workspace's"),
        Verdict::Conflict if baseline.is_none() => Some("the state from before the run is not known"),
        Verdict::Conflict => Some("someone else has written the state since"),
    };
    let Some(refusal) = refusal else {
        run.record.progress.rescue_settled = true;
        return Ok(());
    };
    let cause = format!(
        "{refusal}. The two differ at {}",
        some_of(current.objects.differences(&rescued.objects), 50)
    );
    report_waiting(run, &cause, None, report);
    report.ask(
        "Compare it with the backend's state, and import or move what that lacks:",
        Some(helper.pasteable(&["state", "pull"])),
    );
    Ok(())
}
