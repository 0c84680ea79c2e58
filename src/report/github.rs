//! GitHub Actions: step outputs always, and annotations and a summary when something needs attention.

use super::{markdown, text};
use crate::{
    ci::{action, process_env},
    rundir::format::report::{Outcome, Report, some_of, word},
    sys::say::{self, escape_for_log},
};
use std::{
    fs::{self, OpenOptions},
    io::Write,
};

/// The runner drops a larger summary whole.
const SUMMARY_LIMIT: u64 = 1 << 20;
/// Leaves room for other calls in the same step.
const OUR_SUMMARY_LIMIT: u64 = 256 << 10;
const ANNOTATIONS: usize = 8;
const ANNOTATION_BYTES: usize = 4000;

pub fn publish(report: &Report) {
    append("GITHUB_OUTPUT", &outputs(report));
    if !report.needs_person && report.outcome != Outcome::Refused {
        return;
    }
    if action::post_step_follows(&process_env) {
        // That step writes the job's one summary. It cannot tell of a refusal, which leaves no run.
        if report.outcome == Outcome::Refused {
            say::unmarked(annotations(report));
        }
        return;
    }
    say::unmarked(annotations(report));
    let used = process_env("GITHUB_STEP_SUMMARY")
        .and_then(|path| fs::metadata(path).ok())
        .map_or(0, |meta| meta.len());
    let room = SUMMARY_LIMIT.saturating_sub(used);
    let summary = markdown::render_for_later(report, (room / 2).min(OUR_SUMMARY_LIMIT) as usize);
    if (summary.len() as u64) < room {
        append("GITHUB_STEP_SUMMARY", &format!("\n{summary}"));
    }
}

/// Only numbers and fixed words, so no value needs quoting.
fn outputs(report: &Report) -> String {
    let values = [
        ("outcome", word(report.outcome)),
        ("exit-code", report.exit_code.map(|code| code.to_string()).unwrap_or_default()),
        ("state", word(report.state.action)),
        ("lock", word(report.lock.status)),
        ("untracked", report.untracked.len().to_string()),
        ("uncertain", report.uncertain.len().to_string()),
        ("needs-person", report.needs_person.to_string()),
    ];
    values.iter().map(|(name, value)| format!("{name}={value}\n")).collect()
}

fn annotations(report: &Report) -> String {
    let lists = text::lists(report).into_iter().filter(|list| !list.items.is_empty());
    let lists = lists.map(|list| format!("{} ({}): {}", list.title, list.meaning, some_of(&list.items, 20)));
    let refusals = report
        .notes
        .iter()
        .filter(|_| report.outcome == Outcome::Refused)
        .map(|note| note.replace('\n', " "));
    let tasks = report.todo.iter().map(|todo| todo.without_the_machine.as_deref().unwrap_or(todo));
    let tasks = tasks.map(|todo| format!("{} {}", todo.text, todo.command.as_deref().unwrap_or_default()));
    let incomplete = report.incomplete.iter().map(|why| format!("The record is incomplete: {why}."));
    let messages = refusals.chain(lists).chain(tasks).chain(incomplete).take(ANNOTATIONS);
    let annotation = |message: String| {
        let data = escape_for_log(&message).replace('%', "%25");
        format!("::error title=tfbelay::{}\n", &data[..data.floor_char_boundary(ANNOTATION_BYTES)])
    };
    messages.map(annotation).collect()
}

/// In one write, so that a kill leaves no half record.
fn append(variable: &str, text: &str) {
    let Some(path) = process_env(variable) else { return };
    if let Err(error) =
        OpenOptions::new().append(true).open(path).and_then(|mut file| file.write_all(text.as_bytes()))
        && error.kind() != std::io::ErrorKind::NotFound
    {
        say::say("github-file-not-written", format!("cannot write to {variable}: {error}"));
    }
}
