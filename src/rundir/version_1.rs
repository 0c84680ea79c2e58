//! Runs of format version 1 had no log. They rewrote `run.json` as they went, and stored their report.
//! This reads both as the events that a log would hold. Later events go into a log beside them.

use super::format::{
    history::{Assessment, Conclusion, Death, RunEvent},
    losses::Losses,
    record::Cause,
    report::Report,
};
use crate::{engine::state::Summary, sys::child::Ended};
use serde::Deserialize;

/// The fields of `run.json` that changed during a run.
#[derive(Deserialize)]
pub struct Changing {
    lock_id: Option<String>,
    last_own_state: Option<Summary>,
    ended: Option<Ending>,
    #[serde(default)]
    progress: Progress,
}

#[derive(Deserialize)]
struct Ending {
    engine: Option<Ended>,
    stop: Option<Cause>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Progress {
    files_settled: bool,
    rescue_settled: bool,
    lock_settled: bool,
    losses_known: bool,
    plan_spent: bool,
}

pub fn events(record: Changing, report: Option<Report>, summary: Option<Report>) -> Vec<RunEvent> {
    let mut events = vec![RunEvent::PushBegan { over: record.last_own_state }];
    events.extend(record.lock_id.map(|id| RunEvent::LockLearnt { id, after_baseline: false }));
    if let Some(Ending { engine, stop }) = record.ended {
        events.push(RunEvent::EngineDied(engine.map_or(Death::Proved, Death::Seen)));
        events.extend(stop.map(RunEvent::StopRequested));
    }
    let steps = [
        (record.progress.files_settled, RunEvent::FilesRepaired),
        (record.progress.rescue_settled, RunEvent::RescueSaved),
        (record.progress.lock_settled, RunEvent::LockGone),
        (record.progress.plan_spent, RunEvent::PlanSpent),
    ];
    for (done, event) in steps {
        if done {
            events.push(event);
        }
    }
    if let Some(report) = report {
        let Report { untracked, uncertain, unrecorded, .. } = report.clone();
        events.push(RunEvent::Assessed(Box::new(Assessment {
            end: report.exit_code.map(|exit_code| Conclusion { outcome: report.outcome, exit_code }),
            state: report.state.clone(),
            lock: report.lock.clone(),
            losses: Losses { untracked, uncertain, unrecorded, ..Losses::default() },
            losses_known: record.progress.losses_known,
            findings: Vec::new(),
            stored_report: Some(Box::new(report)),
        })));
    }
    events.extend(summary.map(|summary| RunEvent::CommandEnded(Box::new(summary))));
    events
}
