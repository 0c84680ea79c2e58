//! Supervises a command that is not an engine. Its engine calls find tfbelay on the `PATH`, and each
//! of those shares this session's stop request and time limit.

mod clean_up;
mod driver;
mod inners;
mod mise;
mod shims;
mod unguarded;

use crate::{
    exit::{OrRefuse, Refusal},
    process::{
        environment,
        session::{Event, Session},
    },
    repair::{RepairOptions, death},
    report,
    rundir::{
        format::report::{Outcome, Report},
        root::Root,
    },
    sys::{
        child::{self, Ended, Placement},
        process_table::MARK,
        terminal::same_stream,
    },
};
use driver::ScriptEnd;
use inners::Inners;
use shims::Shims;
use std::{
    ffi::{OsStr, OsString},
    io,
    path::Path,
    process::Command,
    time::Duration,
};
use unguarded::Seen;

pub fn run(session: &mut Session, cwd: &Path, program: &OsStr, args: &[OsString]) -> Result<Report, Refusal> {
    let root = session.announce(&[cwd.to_owned()])?;
    let (shims, listener) = Shims::make().or_refuse("make a temporary directory for the engines' shims")?;
    let args = mise::with_tfbelay_inside(program, args).or_refuse("find tfbelay's own path")?;
    let mut command = Command::new(program);
    shims.connect(command.args(args)).or_refuse("put the engines' shims on the PATH")?;
    Inners::accept(listener, session.sender.clone());

    let ScriptEnd { ended, inners, left_an_engine, unguarded, trace } = if session.pause(Duration::ZERO) {
        let pid =
            start(session, command).map_err(|error| Refusal::cannot_start(program.display(), &error))?;
        driver::drive(session, pid, cwd)
    } else {
        ScriptEnd::default()
    };
    drop(shims);

    let lost_one = inners.lost_one;
    let mut reports = inners.into_reports();
    if lost_one {
        reports.extend(repair_lost_runs(session, &root));
    }
    let outcome = match ended {
        Some(Ended::Code(0)) => Outcome::Completed,
        Some(Ended::Signal(_)) => Outcome::Killed,
        _ => Outcome::Failed,
    };
    let mut report = Report { outcome, exit_code: ended.map(Ended::exit_code), ..Report::gather(reports) };
    if let Some(cause) = session.stop {
        report.stopped_by(cause);
    }
    // The script's own failure says more than the stop that followed it. Its success would hide that stop.
    if left_an_engine && let Some(Ended::Code(code @ 1..)) = ended {
        report.exit_code = Some(code);
    }
    if unguarded != Seen::None {
        report.add_code("unguarded-engine");
        report.checked = false;
        let why = "the script ran an engine past tfbelay, so what that engine changed is not known";
        if unguarded == Seen::Stopped || outcome == Outcome::Killed {
            report.incomplete.push(why.to_owned());
        } else if let Some(trace) = trace {
            trace.remove();
        }
    }
    Ok(report.with_needs_person())
}

/// Repairs the runs of this job whose own tfbelay was killed.
fn repair_lost_runs(session: &mut Session, root: &Root) -> Vec<Report> {
    let options = RepairOptions::of(session, Vec::new());
    let mut reports = Vec::new();
    for run in root.open_runs() {
        if run.record.job == session.job
            && run.history().assessment.is_none()
            && let Ok(Some(report)) = session.run_in_thread(|| death::repair_if_dead(&run, &options))
        {
            report::tell(&report);
            reports.push(report);
        }
    }
    reports
}

fn start(session: &Session, mut command: Command) -> io::Result<i32> {
    child::set_variables(&mut command, session.options.for_inner_calls());
    environment::enter(&session.id, command.env(MARK, &session.id));
    let console = session.streams.console.as_ref();
    if let Some(console) = console {
        console.connect_input(&mut command)?;
        if same_stream(io::stdin(), io::stdout()) {
            command.stdout(console.terminal()?);
        }
        if same_stream(io::stdin(), io::stderr()) {
            command.stderr(console.terminal()?);
        }
    }
    let placement =
        Placement { foreground_of: console.map(|console| console.descriptor()), ..Placement::default() };
    let sender = session.sender.clone();
    child::spawn(command, placement, move |ended| sender.send(Event::Ended(ended)))
}
