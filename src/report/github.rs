//! GitHub Actions: step outputs always, and annotations and a summary when something needs attention.

use super::{
    markdown,
    steps::{self, Reader},
    text,
};
use crate::{
    ci::{
        self,
        action::{self, PostStep},
        process_env,
    },
    exit,
    rundir::{
        format::report::{Outcome, Report, some_of, word},
        root,
    },
    sys::{
        process,
        say::{self, escape_for_log},
    },
};
use std::{
    fs::{self, OpenOptions},
    io::Write,
    time::SystemTime,
};

/// The runner drops a larger summary whole.
const SUMMARY_LIMIT: u64 = 1 << 20;
/// Leaves room for other calls in the same step.
const OUR_SUMMARY_LIMIT: u64 = 256 << 10;
const ANNOTATIONS: usize = 8;
const ANNOTATION_BYTES: usize = 4000;

/// A step that passes gets no error annotation, because GitHub shows those as the job's failure.
#[derive(Clone, Copy)]
enum Level {
    Error,
    Warning,
}

pub fn publish(report: &Report, exit_code: u8) {
    append("GITHUB_OUTPUT", &outputs(report));
    if !report.needs_person && report.outcome != Outcome::Refused {
        return;
    }
    if action::post_step_follows(&process_env, &process::namespace()) {
        // That step writes the job's one summary. It cannot tell of a refusal, which leaves no run.
        if report.outcome == Outcome::Refused {
            say::unmarked(annotations(report, Level::Error));
        }
        return;
    }
    match action::post_step(&process_env) {
        // No run is on record: the job has started no engine, and has nothing to be warned of.
        Some(_) if report.outcome == Outcome::Unknown => return,
        Some(post_step) if exit_code == exit::NEEDS_PERSON => annotate_job(report, &post_step),
        _ if exit_code == 0 => say::unmarked(annotations(report, Level::Warning)),
        _ => say::unmarked(annotations(report, Level::Error)),
    }
    add_to_summary(report);
}

/// This job's own runs get errors, and fail the post step. The rest of the report gets warnings: if it
/// failed the step too, an earlier job's uncertain create would fail every later plan.
fn annotate_job(report: &Report, post_step: &PostStep) {
    let mut parts = if report.runs.is_empty() { vec![report.clone()] } else { report.runs.clone() };
    parts.retain(|part| part.needs_person);
    let job_url = ci::job_url(&process_env);
    let (own, others): (Vec<Report>, Vec<Report>) =
        parts.into_iter().partition(|part| is_of_job(part, post_step.job_started, job_url.as_deref()));
    if !own.is_empty() {
        if let Err(error) = fs::write(&post_step.needs_person_file, "") {
            let file = post_step.needs_person_file.display();
            say::say("github-file-not-written", format!("cannot write {file}: {error}"));
        }
        say::unmarked(annotations(&Report::merge(own), Level::Error));
    }
    if !others.is_empty() {
        say::unmarked(annotations(&Report::merge(others), Level::Warning));
    }
}

/// All the jobs of a workflow run have one URL, so the run must also have started here, during this job.
fn is_of_job(report: &Report, job_started: SystemTime, job_url: Option<&str>) -> bool {
    // A run's ID starts with its time, so the IDs sort by age.
    let is_new = report.run.as_ref().is_some_and(|id| *id >= root::time_prefix(job_started));
    is_new && !report.taken_over && report.job_url.as_deref() == job_url
}

fn add_to_summary(report: &Report) {
    let used = process_env("GITHUB_STEP_SUMMARY")
        .and_then(|path| fs::metadata(path).ok())
        .map_or(0, |meta| meta.len());
    let room = SUMMARY_LIMIT.saturating_sub(used);
    // People read a job's summary when its runner is gone.
    let summary = markdown::render(report, (room / 2).min(OUR_SUMMARY_LIMIT) as usize, Reader::Elsewhere);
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

fn annotations(report: &Report, level: Level) -> String {
    let command = match level {
        Level::Error => "error",
        Level::Warning => "warning",
    };
    let lists = text::lists(report).into_iter();
    let lists = lists.map(|list| format!("{} ({}): {}", list.title, list.meaning, some_of(&list.items, 20)));
    let refusals = report
        .notes
        .iter()
        .filter(|_| report.outcome == Outcome::Refused)
        .map(|note| note.replace('\n', " "));
    let tasks = steps::of(report, Reader::Elsewhere).into_iter();
    let tasks = tasks.map(|todo| format!("{} {}", todo.text, todo.command.as_deref().unwrap_or_default()));
    let incomplete = report.incomplete.iter().map(|why| format!("The record is incomplete: {why}."));
    let messages = refusals.chain(lists).chain(incomplete).chain(tasks).take(ANNOTATIONS);
    let annotation = |message: String| {
        let data = escape_for_log(&message).replace('%', "%25");
        format!("::{command} title=tfbelay::{}\n", &data[..data.floor_char_boundary(ANNOTATION_BYTES)])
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_of_an_earlier_or_a_parallel_job_is_not_this_jobs() {
        let started = humantime::parse_rfc3339("2030-01-31T18:00:00Z").unwrap();
        let is_own = |report: &Report| is_of_job(report, started, Some("runs/7"));
        let own = Report {
            run: Some("20300131T180005.000Z-4f2a9c".to_owned()),
            job_url: Some("runs/7".to_owned()),
            ..Report::default()
        };
        assert!(is_own(&own));
        assert!(!is_own(&Report { run: Some("20300131T175959.000Z-4f2a9c".to_owned()), ..own.clone() }));
        assert!(!is_own(&Report { job_url: Some("runs/8".to_owned()), ..own.clone() }));
        assert!(!is_own(&Report { taken_over: true, ..own.clone() }));
        assert!(!is_own(&Report { run: None, ..own }));
    }
}
