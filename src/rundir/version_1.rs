//! Runs of format version 1 had no log. They rewrote `run.json` as they went, and stored their report.
//! This reads both as the history that a log would give. Later events go into a log beside them.

use super::format::{
    history::{Assessment, Conclusion, Death, History},
    losses::Losses,
    record::Cause,
    report::Report,
};
use crate::{engine::state::Summary, sys::child::Ended};
use serde::Deserialize;
use std::sync::Arc;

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

pub fn history(record: Changing, report: Option<Report>, summary: Option<Report>) -> History {
    let Changing { lock_id, last_own_state, ended, progress } = record;
    History {
        lock_id,
        last_own_state,
        death: ended.as_ref().map(|ended| ended.engine.map_or(Death::Proved, Death::Seen)),
        stop: ended.and_then(|ended| ended.stop),
        files_repaired: progress.files_settled,
        rescue_saved: progress.rescue_settled,
        lock_gone: progress.lock_settled,
        plan_spent: progress.plan_spent,
        assessment: report.map(|report| Arc::new(assessment(report, progress.losses_known))),
        command_report: summary.map(Arc::new),
        ..History::default()
    }
}

fn assessment(report: Report, losses_known: bool) -> Assessment {
    let Report { outcome, exit_code, state, lock, untracked, uncertain, unrecorded, .. } = report.clone();
    Assessment {
        end: exit_code.map(|exit_code| Conclusion { outcome, exit_code }),
        state,
        lock,
        losses: Losses { untracked, uncertain, unrecorded, ..Losses::default() },
        losses_known,
        findings: Vec::new(),
        stored_report: Some(Box::new(report)),
    }
}
