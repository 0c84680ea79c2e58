//! After a successful apply: waits until the backend shows it, since the next step will read it.

use super::snapshot::Snapshot;
use crate::{
    engine::helper::Helper,
    guard::Context,
    run::{
        ledger::Ledger,
        losses::{Evidence, Losses},
        report::{Report, some_of},
    },
};
use std::time::{Duration, Instant};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(4);
/// How long to keep on when the pull fails, or when an unchanged state may be right.
const BENEFIT_OF_THE_DOUBT: Duration = Duration::from_secs(5);

#[derive(Debug, PartialEq)]
enum Shown {
    All,
    /// An update that undoes drift ends in the very state that it began with.
    PerhapsNotTheUpdates,
    NotTheOutputs,
    NotTheObjects,
}

/// Returns the last pull, or `None` when there is nothing to check.
pub fn verify(
    helper: &Helper,
    ledger: &Ledger,
    before: Option<&Snapshot>,
    context: &Context,
    report: &mut Report,
) -> Option<Result<Snapshot, String>> {
    if context.verify_timeout.is_zero()
        || !ledger.completed
        || !(ledger.started_a_change() || ledger.outputs_planned)
    {
        return None;
    }
    let (started, mut pause) = (Instant::now(), FIRST_PAUSE);
    let last = loop {
        let pulled = Snapshot::pull(helper).map(|now| (shown(ledger, before, &now), now));
        let limit = match &pulled {
            Ok((Shown::All, _)) => Duration::ZERO,
            Ok((Shown::NotTheObjects | Shown::NotTheOutputs, _)) => context.verify_timeout,
            _ => context.verify_timeout.min(BENEFIT_OF_THE_DOUBT),
        };
        let left = limit.saturating_sub(started.elapsed());
        if left.is_zero() || context.halt.wait(pause.min(left)) {
            break pulled;
        }
        pause = (pause * 2).min(LONGEST_PAUSE);
    };
    let stale = "The apply succeeded, but the backend does not show";
    match &last {
        Ok((Shown::All, _)) => {}
        Ok((Shown::NotTheObjects, _)) => {
            report.ask(format!("{stale} its changes. Do not apply again until it does."), None)
        }
        Ok((Shown::NotTheOutputs, _)) => report.ask(format!("{stale} its new outputs."), None),
        Ok((Shown::PerhapsNotTheUpdates, _)) => report.note(format!(
            "The state is unchanged after updating {}. That is right if the apply only undid drift.",
            some_of(&ledger.updated, 5)
        )),
        Err(cause) => report.note(format!("The state could not be read back to check it: {cause}.")),
    }
    Some(last.map(|(_, now)| now))
}

fn shown(ledger: &Ledger, before: Option<&Snapshot>, now: &Snapshot) -> Shown {
    let objects = before.map(|before| &before.objects);
    let losses = Losses::find(
        ledger,
        Evidence { now: Some(&now.objects), before: objects, ended_by_itself: true, fresh: true },
    );
    let unchanged = before.is_some_and(|before| before.summary == now.summary);
    if !losses.untracked.is_empty() || !losses.unrecorded.is_empty() {
        Shown::NotTheObjects
    } else if unchanged && !ledger.started_a_change() {
        Shown::NotTheOutputs
    } else if unchanged && !ledger.updated.is_empty() {
        Shown::PerhapsNotTheUpdates
    } else {
        Shown::All
    }
}
