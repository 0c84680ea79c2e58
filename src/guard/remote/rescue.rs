//! State that the engine could not save: copy it, and push it if nobody else has written since.

use super::snapshot::Snapshot;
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

#[derive(Debug, PartialEq)]
enum Verdict {
    Push,
    AlreadyThere,
    Conflict,
}

/// Serials prove nothing by themselves: each failed write raises the rescued one.
fn judge(baseline: Option<&Snapshot>, current: &Snapshot, rescued: &Snapshot) -> Verdict {
    let (now, wanted) = (&current.objects, &rescued.objects);
    if now.differences(wanted).is_empty() {
        return Verdict::AlreadyThere;
    }
    let Some(baseline) = baseline else { return Verdict::Conflict };
    let before = &baseline.objects;
    let unchanged = current.summary == baseline.summary && now.differences(before).is_empty();
    let same_lineage = |a: &Snapshot, b: &Snapshot| {
        a.summary.as_ref().zip(b.summary.as_ref()).is_some_and(|(a, b)| a.lineage == b.lineage)
    };
    if (current.is_empty() && baseline.is_empty()) || (unchanged && same_lineage(baseline, rescued)) {
        return Verdict::Push;
    }

    // A state that the run saved on its way has nothing but what it started or ended with.
    let serial = |snapshot: &Snapshot| snapshot.summary.as_ref().map(|summary| summary.serial);
    let in_order = serial(baseline) < serial(current) && serial(current) < serial(rescued);
    let nothing_foreign =
        now.objects().all(|(at, object)| before.holds(at, object) || wanted.holds(at, object));
    let nothing_removed =
        before.objects().all(|(at, object)| !now.at(at).is_empty() || !wanted.tracks(at, object));
    if same_lineage(current, rescued) && in_order && nothing_foreign && nothing_removed {
        return Verdict::Push;
    }

    // A person pushed it, and the state has moved on from there.
    let is_output = |at: &str| at.starts_with("output.");
    let mut made =
        wanted.objects().filter(|(at, object)| !before.tracks(at, object) && !is_output(at)).peekable();
    let taken_over = made.peek().is_some() && made.all(|(at, object)| now.tracks(at, object));
    if taken_over { Verdict::AlreadyThere } else { Verdict::Conflict }
}

#[cfg(test)]
mod tests {
    use super::{Verdict::*, *};
    use crate::engine::{inventory::holding, state::Summary};

    fn state(lineage: &str, serial: u64, names: &str) -> Snapshot {
        let objects: Vec<_> = names.split_whitespace().map(|name| (name, r#"{"id":"1"}"#)).collect();
        Snapshot {
            summary: Some(Summary { lineage: lineage.into(), serial, resources: None }),
            objects: holding(&objects),
        }
    }

    #[test]
    fn only_a_state_that_the_run_read_or_wrote_is_pushed_over() {
        let (baseline, rescued) = (state("l", 1, "a b"), state("l", 9, "a b c d"));
        let over = |current| judge(Some(&baseline), &current, &rescued);
        assert_eq!(over(state("l", 1, "a b")), Push);
        assert_eq!(over(state("l", 2, "a b c")), Push);
        assert_eq!(over(state("l", 2, "a b theirs")), Conflict);
        assert_eq!(over(state("l", 2, "a")), Conflict);
        assert_eq!(over(state("l", 9, "a b c")), Conflict);
        assert_eq!(over(state("other", 1, "a b")), Conflict);
        assert_eq!(over(Snapshot::default()), Conflict);
        assert_eq!(over(state("l", 12, "b c d later")), AlreadyThere);
        assert_eq!(judge(None, &state("l", 1, "a b"), &rescued), Conflict);
        assert_eq!(judge(Some(&baseline), &state("l", 1, "a b"), &state("other", 9, "a b c")), Conflict);
    }
}
