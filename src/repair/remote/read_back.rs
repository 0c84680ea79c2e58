//! After a successful apply: waits until the backend shows it, since the next step will read it.

use crate::{
    engine::{
        client::{CallLimits, EngineClient},
        snapshot::Snapshot,
    },
    repair::{options::RepairOptions, read_back},
    report::assess::RunEvidence,
    rundir::{
        client::pull,
        format::{
            finding::{Finding, Obstacle},
            history::Assessment,
        },
    },
    sys::say::say,
};
use std::time::{Duration, Instant};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(4);
/// How long to keep on when the pull fails, or when an unchanged state may be right.
const BENEFIT_OF_THE_DOUBT: Duration = Duration::from_secs(5);
/// Even with a shorter `--verify-timeout`, one pull gets this long.
const TIME_FOR_ONE_PULL: Duration = Duration::from_secs(15);

/// Returns the last pull, or `None` when there is nothing to compare with the run.
pub fn verify(
    client: Result<&EngineClient, &Obstacle>,
    known: &RunEvidence,
    before: Option<&Snapshot>,
    options: &RepairOptions,
    assessment: &mut Assessment,
) -> Option<Result<Snapshot, Obstacle>> {
    if !read_back::is_due(known.ledger) || options.verify_timeout.is_zero() {
        return None;
    }
    let (pulled, finding) = match client {
        Ok(client) => pull_until_shown(client, known, before, options),
        Err(obstacle) => (Err(obstacle.clone()), Some(Finding::NotReadBack(obstacle.clone()))),
    };
    let is_anothers = matches!(finding, Some(Finding::WrittenAgain { .. }));
    assessment.findings.extend(finding);
    if is_anothers { None } else { Some(pulled) }
}

/// A write that an earlier round found missing is still missing for as long as the state is unchanged.
pub fn keep_open_doubts(
    known: &RunEvidence,
    before: Option<&Snapshot>,
    now: Option<&Result<Snapshot, Obstacle>>,
    assessment: &mut Assessment,
) {
    let has_changed = match (before, now) {
        (Some(before), Some(Ok(now))) => before.summary != now.summary,
        (None, Some(Ok(_))) => true,
        _ => false,
    };
    if !has_changed {
        assessment.findings.extend(known.history.findings().iter().filter(|it| it.is_not_shown()).cloned());
    }
}

fn pull_until_shown(
    client: &EngineClient,
    known: &RunEvidence,
    before: Option<&Snapshot>,
    options: &RepairOptions,
) -> (Result<Snapshot, Obstacle>, Option<Finding>) {
    let took = jiff::Timestamp::now().duration_since(known.record.started).unsigned_abs();
    let (started, mut pause, mut has_told) = (Instant::now(), FIRST_PAUSE, false);
    loop {
        let limit = options.verify_timeout.saturating_sub(started.elapsed()).max(TIME_FOR_ONE_PULL);
        let pulled = pull(client, &CallLimits { limit, ..CallLimits::default() });
        let finding = match &pulled {
            Ok(now) => read_back::judge(known.ledger, before, now, took),
            Err(obstacle) => Some(Finding::NotReadBack(obstacle.clone())),
        };
        let keep_on_for = match &finding {
            None | Some(Finding::WrittenAgain { .. } | Finding::NoBaselineToCompare) => Duration::ZERO,
            Some(Finding::ObjectsNotShown | Finding::OutputsNotShown) => options.verify_timeout,
            Some(_) => options.verify_timeout.min(BENEFIT_OF_THE_DOUBT),
        };
        let left = keep_on_for.saturating_sub(started.elapsed());
        if !has_told && !left.is_zero() && started.elapsed() > BENEFIT_OF_THE_DOUBT {
            say(
                "waiting-for-read-back",
                format!("waiting for the backend to show the apply, for up to {}s more.", left.as_secs()),
            );
            has_told = true;
        }
        if left.is_zero() || options.halt.wait(pause.min(left)) {
            return (pulled, finding);
        }
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}
