//! `tfbelay report`. It changes nothing and calls no engine.

use crate::{
    engine::{
        inventory::{Detail, Inventory},
        state,
    },
    exit::{OrRefuse, Refusal},
    recover::{
        self, stored,
        units::{self, Question, Unit},
    },
    repair::{self, RepairOptions},
    report::{self, from_log, imports, markdown, steps::Reader, text},
    rundir::{
        Run,
        format::{
            finding::Pending,
            report::{Outcome, Report},
        },
        root::Root,
        transcript,
        unguarded::UnguardedTrace,
    },
    sys::say::say,
};
use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
};

/// Say what the unfinished runs here left, or else how the last run ended
#[derive(clap::Args)]
pub struct Args {
    /// How to print it
    #[arg(long, env = "TFBELAY_FORMAT", default_value = "text")]
    format: Format,

    /// Read a saved CI log instead, also of a run without tfbelay; - is stdin
    #[arg(long, value_name = "FILE")]
    from_log: Option<PathBuf>,

    /// The state to compare that log with
    #[arg(long, value_name = "FILE", requires = "from_log")]
    state: Option<PathBuf>,

    /// Report on every run in this run directory, wherever it ran
    #[arg(long, env = "TFBELAY_RUN_DIR", value_name = "DIR")]
    run_dir: Option<PathBuf>,

    /// Also report on the runs that this store holds for the current directory's state
    #[arg(long, env = "TFBELAY_STORE", value_name = "URL")]
    store: Option<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Markdown,
    Imports,
}

pub fn render(args: &Args) -> Result<String, Refusal> {
    if let (Some(unit), Some(url)) = (Unit::enter(), &args.store) {
        unit.answer(
            of_stored_runs(url, &[])
                .unwrap_or_else(|refusal| vec![Report::of_problem(refusal.reason, refusal.message)]),
            false,
        );
        return Ok(String::new());
    }
    let report = match &args.from_log {
        Some(log) => Some(of_log(log, args.state.as_deref())?),
        None => of_runs(args.run_dir.as_deref(), args.store.as_deref())?,
    };
    Ok(match (args.format, report) {
        (Format::Json, report) => report::json(&report.unwrap_or_else(|| Report::merge(Vec::new()))),
        (Format::Imports, report) => report.as_ref().map(imports::file).unwrap_or_default(),
        (_, None) => "No run is recorded for this directory.\n".to_owned(),
        (Format::Text, Some(report)) => {
            text::lines(&report, usize::MAX, Reader::OnTheRunsMachine).join("\n") + "\n"
        }
        (Format::Markdown, Some(report)) => markdown::render(&report, usize::MAX, Reader::OnTheRunsMachine),
    })
}

fn of_log(log: &Path, state: Option<&Path>) -> Result<Report, Refusal> {
    let state = state.map(inventory).transpose()?;
    let report = match log == Path::new("-") {
        true => from_log::report(io::stdin(), state.as_ref()),
        false => File::open(log).and_then(|file| from_log::report(file, state.as_ref())),
    };
    report.or_refuse(format_args!("read the log {}", log.display()))
}

fn inventory(path: &Path) -> Result<Inventory, Refusal> {
    let unusable = |why: &dyn std::fmt::Display| {
        Refusal::new(format!("{} {why}. Give the output of `state pull`.", path.display()))
    };
    let bytes = state::read(path).map_err(|why| unusable(&why))?;
    if state::validate(&bytes).map_err(|why| unusable(&why))?.is_encrypted() {
        return Err(unusable(&"is encrypted"));
    }
    Inventory::of(&bytes, Detail::Identity).ok_or_else(|| unusable(&"has resources of an unknown shape"))
}

fn of_runs(named: Option<&Path>, store: Option<&str>) -> Result<Option<Report>, Refusal> {
    let (mut runs, mut open) = (Vec::new(), Vec::new());
    for root in Root::existing(named) {
        open.extend(UnguardedTrace::left_in(&root).iter().map(recover::of_unguarded_engine));
        for run in root.runs() {
            match run {
                Ok(run) if repair::belongs_to_current_directory(&root, &run) => runs.push(run),
                Err(unreadable) if root.may_concern(&unreadable) => {
                    say("unreadable-run", unreadable.to_string())
                }
                _ => {}
            }
        }
    }
    runs.sort_by(|a, b| a.record.id.cmp(&b.record.id));
    let options = RepairOptions {
        named_root: named.is_some(),
        store: store.map(str::to_owned),
        ..RepairOptions::default()
    };
    open.extend(runs.iter().filter(|run| run.is_open()).map(|run| of_open_run(run, &options)));
    if let Some(url) = store {
        match of_stored_runs_here_and_in_units(url, &runs) {
            Ok(reports) => open.extend(reports),
            Err(refusal) if runs.is_empty() => return Err(refusal),
            Err(refusal) => say(refusal.reason, refusal.message),
        }
    }
    if !open.is_empty() {
        return Ok(Some(Report::merge(open)));
    }
    let Some(last) = runs.last() else { return Ok(None) };
    let latest =
        |id: &str| runs.iter().find(|run| run.record.id == id).map(|run| repair::report_of(run, &options));
    Ok(Some(match last.history().command_report {
        Some(of_command) => of_command.brought_up_to_date(&latest),
        None => repair::report_of(last, &options),
    }))
}

/// It leaves out the runs that are `known` on this machine.
fn of_stored_runs_here_and_in_units(url: &str, known: &[Run]) -> Result<Vec<Report>, Refusal> {
    let units = units::to_search();
    let has_own_state = units.is_empty() || stored::current_place(url).is_some();
    let mut reports = if has_own_state { of_stored_runs(url, known)? } else { Vec::new() };
    let question = Question {
        args: vec!["report".into()],
        environment: vec![("TFBELAY_STORE", Some(url.into()))],
        variables: Vec::new(),
        searches_store: true,
    };
    for unit in units {
        reports.extend(question.ask(&unit, &mut |mut command| drop(command.status())).reports);
    }
    reports.retain(|report| known.iter().all(|run| report.run.as_ref() != Some(&run.record.id)));
    Ok(reports)
}

fn of_stored_runs(url: &str, known: &[Run]) -> Result<Vec<Report>, Refusal> {
    let options = RepairOptions { store: Some(url.to_owned()), ..RepairOptions::default() };
    stored::reports(url, known, |run| of_open_run(run, &options))
}

fn of_open_run(run: &Run, options: &RepairOptions) -> Report {
    if run.history().assessment.is_some() {
        return repair::report_with_state_as_it_is(run, options);
    }
    let report = repair::preview(run, &transcript::replay(run), options, Pending::NotRecovered);
    if run.is_claimed() || run.has_processes() {
        return Report {
            outcome: Outcome::Running,
            exit_code: None,
            needs_person: false,
            todo: Vec::new(),
            ..report
        };
    }
    report
}
