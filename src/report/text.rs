//! The report in plain words: what happened, what was done, and what to do next.

use super::{
    steps::{self, Reader},
    verdict::Verdict,
};
use crate::{
    rundir::format::{
        losses::HalfDoneKind,
        report::{Change, HalfDone, Object, Outcome, Report, StateAction, Todo, Unsettled},
    },
    sys::say::escape_for_log,
};

/// The parts that text and Markdown share.
pub struct List {
    pub title: &'static str,
    pub meaning: &'static str,
    pub items: Vec<String>,
}

pub fn is_noteworthy(report: &Report) -> bool {
    let ordinary = matches!(report.outcome, Outcome::Completed | Outcome::Failed);
    !ordinary || report.needs_person || !report.notes.is_empty() || !report.names_nothing()
}

pub fn headline(report: &Report) -> String {
    let what = match (&report.command, report.from_log) {
        (Some(command), _) => format!("The {command}"),
        (None, true) => "The logged run".to_owned(),
        (None, false) => "The run".to_owned(),
    };
    let end = match report.outcome {
        Outcome::Completed => "completed",
        Outcome::Unknown => "is unknown",
        Outcome::Running => "is still running",
        Outcome::Refused => "was not started",
        Outcome::Failed => "failed",
        Outcome::Stopped => "was stopped",
        Outcome::TimedOut => "timed out",
        Outcome::Killed if report.from_log => "was cut off",
        Outcome::Killed => "was killed",
    };
    let place = match (&report.unit, &report.host) {
        (_, Some(host)) if report.taken_over => format!(" on {host}"),
        (Some(unit), _) if !report.taken_over => format!(" in {unit}"),
        _ => String::new(),
    };
    let state = match (report.state.action, report.state.serial) {
        (StateAction::Kept, Some(serial)) => format!(" Its state is valid, at serial {serial}."),
        _ => String::new(),
    };
    let verdict = if says_nothing_was_lost(report) { " Nothing was lost." } else { "" };
    format!("{what}{place} {end}.{state}{verdict}")
}

fn says_nothing_was_lost(report: &Report) -> bool {
    let ended_early = !matches!(report.outcome, Outcome::Completed | Outcome::Running | Outcome::Refused);
    ended_early && Verdict::of(report) == Verdict::AllClear
}

/// Which run this is, for each run that someone may have to find again.
pub fn origins(report: &Report) -> Vec<String> {
    let mut lines: Vec<String> = report.runs.iter().flat_map(origins).collect();
    if let (Some(id), Some(started)) = (&report.run, report.started)
        && (report.needs_person || report.taken_over)
    {
        let host = report.host.as_ref().map(|host| format!(" on {host}")).unwrap_or_default();
        let job = report.job_url.as_ref().map_or(".".to_owned(), |url| format!(", in the job {url}"));
        lines.push(format!("Run {id} began at {started:.0}{host}{job}"));
    }
    lines
}

/// The report's own codes, the headline's, and those of the runs that it was blocked by.
pub fn codes(report: &Report) -> Vec<String> {
    let verdict = says_nothing_was_lost(report).then(|| "nothing-lost".to_owned());
    let mut codes: Vec<String> = report.codes.iter().cloned().chain(verdict).collect();
    for code in report.blocked_by.iter().flat_map(|run| &run.codes) {
        if !codes.contains(code) {
            codes.push(code.clone());
        }
    }
    codes
}

/// The lists that are not empty.
pub fn lists(report: &Report) -> Vec<List> {
    let lists = [
        List {
            title: "Untracked",
            meaning: "created, and not in the state",
            items: report.untracked.iter().map(object_item).collect(),
        },
        List {
            title: "Uncertain",
            meaning: "started, with an outcome that is not known to be in the state",
            items: report.uncertain.iter().map(change_item).collect(),
        },
        List {
            title: "Unrecorded",
            meaning: "destroyed or changed, and in the state as they were before",
            items: report.unrecorded.iter().map(change_item).collect(),
        },
        List {
            title: "Tainted",
            meaning: "cut short, so the next apply replaces each one that is not kept",
            items: report.tainted.iter().map(|tainted| object_item(&tainted.object)).collect(),
        },
        List {
            title: "Half done",
            meaning: "stopped between two steps",
            items: report.half_done.iter().map(half_done_item).collect(),
        },
        List {
            title: "Unsettled",
            meaning: "a new plan would change them again",
            items: report.unsettled.iter().map(unsettled_item).collect(),
        },
    ];
    lists.into_iter().filter(|list| !list.items.is_empty()).collect()
}

fn item(address: &str, details: impl IntoIterator<Item = Option<String>>) -> String {
    let details: Vec<String> = details.into_iter().flatten().collect();
    if details.is_empty() { address.to_owned() } else { format!("{address}  ({})", details.join(", ")) }
}

fn detail(label: &str, value: &Option<String>) -> Option<String> {
    value.as_ref().map(|value| format!("{label} {value}"))
}

fn object_item(object: &Object) -> String {
    item(&object.address, [detail("id", &object.id), detail("in", &object.unit)])
}

fn change_item(change: &Change) -> String {
    let superseded = "the state has an object here now; if that is a new one, the first may exist too";
    let details = [
        Some(change.action.name().to_owned()),
        if change.superseded { Some(superseded.to_owned()) } else { detail("id", &change.id) },
        detail("named", &change.name),
        change.started.map(|time| format!("begun at or after {time:.0}")),
        detail("in", &change.unit),
    ];
    item(&change.address, details)
}

fn half_done_item(work: &HalfDone) -> String {
    let state = match work.kind {
        HalfDoneKind::OldObjectGone => "the old object is destroyed, and the next apply creates the new one",
        HalfDoneKind::OldObjectLeft => "the new object is created, and the next apply destroys the old one",
        HalfDoneKind::ActionUnfinished => "the action began, and did not complete",
    };
    item(&work.address, [Some(state.to_owned()), detail("in", &work.unit)])
}

fn unsettled_item(change: &Unsettled) -> String {
    let cause =
        (!change.attributes.is_empty()).then(|| format!("because of {}", change.attributes.join(" and ")));
    item(&change.address, [Some(change.action.clone()), cause])
}

/// Each line is safe to print. A list shows at most `limit` items.
pub fn lines(report: &Report, limit: usize, reader: Reader) -> Vec<String> {
    let mut lines = facts(report, limit);
    for earlier_run in &report.blocked_by {
        lines.extend(facts(earlier_run, limit));
    }
    let steps = steps::of(report, reader);
    lines.extend((!steps.is_empty()).then(|| "What to do:".to_owned()));
    for (index, Todo { text, command, .. }) in steps.into_iter().enumerate() {
        lines.push(format!("{}. {text}", index + 1));
        lines.extend(command.map(|command| format!("     {command}")));
    }
    lines.iter().map(|line| escape_for_log(line)).collect()
}

fn facts(report: &Report, limit: usize) -> Vec<String> {
    let is_of_no_run = report.outcome == Outcome::Unknown && report.run.is_none() && !report.from_log;
    let note_says_all = (report.outcome == Outcome::Refused || is_of_no_run) && report.runs.is_empty();
    let mut lines: Vec<String> = (!note_says_all).then(|| headline(report)).into_iter().collect();
    lines.extend(origins(report));
    lines.extend(report.notes.iter().flat_map(|note| note.lines().map(str::to_owned)));
    for list in lists(report) {
        lines.extend(list_lines(&list, limit));
    }
    lines.extend(report.incomplete.iter().map(|why| format!("This record is incomplete: {why}.")));
    lines
}

fn list_lines(List { title, meaning, items }: &List, limit: usize) -> Vec<String> {
    let mut lines = vec![format!("{title}, {}: {meaning}", items.len())];
    lines.extend(items.iter().take(limit).map(|item| format!("  {item}")));
    if items.len() > limit {
        lines.push(format!("  and {} more, in `tfbelay report`", items.len() - limit));
    }
    lines
}
