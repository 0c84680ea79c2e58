//! A report for people, and for the places where they look.

pub mod assess;
mod backends;
mod commands;
pub mod compare;
pub mod duplicates;
mod failed_calls;
pub mod findings;
pub mod from_log;
pub mod github;
pub mod imports;
mod journal;
pub mod keeping;
pub mod markdown;
mod run;
pub mod steps;
pub mod stored;
#[cfg(test)]
mod tests;
pub mod text;
pub mod verdict;

pub use run::run_report;

use crate::{
    ci,
    rundir::format::report::Report,
    sys::{
        files,
        say::{self, break_commands},
    },
};
use std::{io::Cursor, path::Path};
use steps::Reader;

/// Names past this many in one list stay out of a job's log.
const LOG_LIST_LIMIT: usize = 50;

pub fn json(report: &Report) -> String {
    let report =
        Report { codes: text::codes(report), steps: steps::of(report, reader(report)), ..report.clone() };
    break_commands(&serde_json::to_string_pretty(&report).unwrap_or_default(), "#\\u0023") + "\n"
}

/// The log of a throw-away runner is read when the runner is gone. A stored run can be reached without it.
fn reader(report: &Report) -> Reader {
    let is_stored = report.store.is_some() || report.blocked_by.iter().any(|run| run.store.is_some());
    if is_stored && ci::is_throw_away(&ci::process_env) {
        Reader::Elsewhere
    } else {
        Reader::OnTheRunsMachine
    }
}

/// Says what there is to say, which after an ordinary run is nothing.
pub fn tell(report: &Report) {
    if text::is_noteworthy(report) {
        say::marked(text::lines(report, LOG_LIST_LIMIT, reader(report)).join("\n"));
    }
}

/// Tells of another run than this command's own. Its codes count among this command's notices.
pub fn tell_of_other_run(report: &Report) {
    text::codes(report).iter().for_each(|code| say::remember(code));
    tell(report);
}

pub fn write_file(report: &Report, path: &Path) {
    let written = std::fs::create_dir_all(files::directory_of(path))
        .and_then(|()| files::replace(path, &mut Cursor::new(json(report)), 0o644));
    if let Err(error) = written {
        say::say("report-not-written", format!("cannot write the report to {}: {error}", path.display()));
    }
}
