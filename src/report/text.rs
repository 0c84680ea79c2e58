//! The report in plain words: what happened, what was done, and what to do next.

use super::{commands::RunPlace, imports};
use crate::{
    rundir::format::report::{Change, Outcome, Report, StateAction, Todo, Unsettled},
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
    !ordinary
        || report.needs_person
        || !report.notes.is_empty()
        || lists(report).iter().any(|list| !list.items.is_empty())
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
    let place = report.unit.as_ref().map(|unit| format!(" in {unit}")).unwrap_or_default();
    let state = match (report.state.action, report.state.serial) {
        (StateAction::Kept, Some(serial)) => format!(" Its state is valid, at serial {serial}."),
        _ => String::new(),
    };
    let verdict = if says_nothing_was_lost(report) { " Nothing was lost." } else { "" };
    format!("{what}{place} {end}.{state}{verdict}")
}

fn says_nothing_was_lost(report: &Report) -> bool {
    let ended_early = !matches!(report.outcome, Outcome::Completed | Outcome::Running | Outcome::Refused);
    let names_nothing = lists(report).iter().all(|list| list.items.is_empty());
    ended_early && report.checked && names_nothing && !report.needs_person && !report.dismissed
}

/// The report's own codes, and the headline's.
pub fn codes(report: &Report) -> Vec<String> {
    let verdict = says_nothing_was_lost(report).then(|| "nothing-lost".to_owned());
    report.codes.iter().cloned().chain(verdict).collect()
}

pub fn lists(report: &Report) -> [List; 4] {
    let item = |address: &str, details: [Option<String>; 3]| {
        let details: Vec<String> = details.into_iter().flatten().collect();
        if details.is_empty() { address.to_owned() } else { format!("{address}  ({})", details.join(", ")) }
    };
    let id = |id: &Option<String>| id.as_ref().map(|id| format!("id {id}"));
    let unit = |unit: &Option<String>| unit.as_ref().map(|unit| format!("in {unit}"));
    let change = |it: &Change| {
        let since = it.superseded.then(|| {
            "the state has an object here now; if that is a new one, the first may exist too".to_owned()
        });
        item(&it.address, [Some(it.action.name().to_owned()), since.or(id(&it.id)), unit(&it.unit)])
    };
    let unsettled = |it: &Unsettled| {
        let attributes =
            (!it.attributes.is_empty()).then(|| format!("because of {}", it.attributes.join(" and ")));
        item(&it.address, [Some(it.action.clone()), attributes, None])
    };
    [
        List {
            title: "Untracked",
            meaning: "created, and not in the state",
            items: report
                .untracked
                .iter()
                .map(|it| item(&it.address, [id(&it.id), unit(&it.unit), None]))
                .collect(),
        },
        List {
            title: "Uncertain",
            meaning: "started, with an outcome that is not known to be in the state",
            items: report.uncertain.iter().map(change).collect(),
        },
        List {
            title: "Unrecorded",
            meaning: "destroyed, and still in the state",
            items: report.unrecorded.iter().map(change).collect(),
        },
        List {
            title: "Unsettled",
            meaning: "a new plan would change them again",
            items: report.unsettled.iter().map(unsettled).collect(),
        },
    ]
}

/// The report's own tasks, then those that follow from its lists.
pub fn next_steps(report: &Report) -> Vec<Todo> {
    let place = RunPlace::of(report);
    let command = |name, more: &[&str]| Some(place.command(name, more));
    let mut steps = report.todo.clone();
    if report.outcome == Outcome::Running || report.dismissed {
        return steps;
    }
    if !report.untracked.is_empty() {
        let warning = "Another apply, or a re-run of this job, would create the untracked objects again.";
        if report.from_log && imports::has_blocks(report) {
            steps.push(Todo::new(format!("{warning} For import blocks, add --format imports."), None));
        } else if !report.from_log && imports::has_untried(report) {
            let elsewhere =
                format!("{warning} To adopt them, add the import blocks to the configuration first.");
            let adopt = Todo::new(format!("{warning} To adopt them:"), command("recover", &["--import"]));
            steps.push(adopt.or_elsewhere(elsewhere, None));
        } else {
            steps.push(Todo::new(warning, None));
        }
        if !report.from_log && imports::has_blocks(report) {
            let blocks = command("report", &["--format", "imports"]);
            steps.push(Todo::new("Or, to get import blocks:", blocks).only_here());
        }
    }
    let by_hand = imports::advice(report);
    let needs_work_by_hand = !by_hand.is_empty();
    steps.extend(by_hand);
    let has_uncertain_create = report.uncertain.iter().any(Change::needs_person);
    if has_uncertain_create {
        let text =
            "Each uncertain create may exist already. Look for it at the provider, and import it if it does.";
        steps.push(Todo::new(text, None));
    }
    if (needs_work_by_hand || has_uncertain_create || !report.incomplete.is_empty()) && !report.from_log {
        let text = "When you have seen to all of this:";
        let dismiss = Todo::new(text, command("recover", &["--dismiss"]));
        // A stored run outlives its machine, and every job repeats its warning until it is dismissed.
        steps.push(match place.command_elsewhere("recover", &["--dismiss"]) {
            Some(elsewhere) => dismiss.or_elsewhere(text, Some(elsewhere)),
            None => dismiss.only_here(),
        });
    }
    steps
}

/// As [`next_steps`], for someone who reads them when the run's machine is gone.
pub fn next_steps_without_the_machine(report: &Report) -> Vec<Todo> {
    let steps = next_steps(report).into_iter().map(|step| match step.without_the_machine {
        Some(other) => *other,
        None => step,
    });
    steps.filter(|step| !step.text.is_empty()).collect()
}

/// Each line is safe to print. A list shows at most `limit` items.
pub fn lines(report: &Report, limit: usize) -> Vec<String> {
    let is_of_no_run = report.outcome == Outcome::Unknown && report.run.is_none() && !report.from_log;
    let note_says_all = (report.outcome == Outcome::Refused || is_of_no_run) && report.runs.is_empty();
    let mut lines: Vec<String> = (!note_says_all).then(|| headline(report)).into_iter().collect();
    lines.extend(report.notes.iter().flat_map(|note| note.lines().map(str::to_owned)));
    for List { title, meaning, items } in lists(report).into_iter().filter(|list| !list.items.is_empty()) {
        lines.push(format!("{title}, {}: {meaning}", items.len()));
        lines.extend(items.iter().take(limit).map(|item| format!("  {item}")));
        lines.extend(
            (items.len() > limit).then(|| format!("  and {} more, in `tfbelay report`", items.len() - limit)),
        );
    }
    lines.extend(report.incomplete.iter().map(|why| format!("This record is incomplete: {why}.")));
    let steps = next_steps(report);
    lines.extend((!steps.is_empty()).then(|| "What to do:".to_owned()));
    for Todo { text, command, .. } in steps {
        lines.push(format!("- {text}"));
        lines.extend(command.map(|command| format!("    {command}")));
    }
    lines.iter().map(|line| escape_for_log(line)).collect()
}
