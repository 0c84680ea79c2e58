//! A run's report, worked out from its history.

use super::{
    assess,
    findings::{self, Wording},
};
use crate::{
    exit,
    rundir::format::{
        finding::{Finding, RepairAction},
        history::History,
        record::Record,
        report::{Lock, LockStatus, Outcome, Report, StateAction, some_of},
    },
};
use std::collections::BTreeSet;

/// `log_failure` says why the history on disk lacks something.
pub fn run_report(
    record: &Record,
    history: &History,
    log_failure: Option<String>,
    wording: &Wording,
) -> Report {
    let mut report = match history.assessment.as_ref().and_then(|it| it.stored_report.as_deref()) {
        Some(stored) if !history.dismissed => return stored.clone(),
        Some(stored) => stored.clone(),
        None => of_assessment(record, history, wording),
    };
    for done in &history.actions {
        add_action(&mut report, &done.action);
        report.add_code(done.action.code());
        let text = findings::action(&done.action);
        match done.earlier {
            Some(at) => {
                report.add_code("done-earlier");
                report.note(format!("Earlier, at {at:.0}: {text}"));
            }
            None => report.note(text),
        }
    }
    add_recovered(&mut report, record, history);
    if let Some(why) = log_failure {
        findings::add(&Finding::LogNotSaved { why }, wording, &mut report);
    }
    if history.dismissed {
        report.dismissed = true;
        report.todo.clear();
        if let (LockStatus::Held, Some(id)) = (report.lock.status, &report.lock.id) {
            let command = wording.client.shell_command(&["force-unlock", id]);
            report
                .note(format!("Lock {id} was not released. If no job is using the state, run `{command}`."));
        }
        report.add_code("dismissed");
        report.note("Dismissed: this run will not be reported again.");
    }
    let mut report = report.with_needs_person();
    if report.needs_person && report.exit_code == Some(0) {
        report.exit_code = Some(exit::NEEDS_PERSON);
    }
    report
}

fn of_assessment(record: &Record, history: &History, wording: &Wording) -> Report {
    let assessment = history.assessment.clone().unwrap_or_default();
    let outcome = assessment.end.map_or(Outcome::Unknown, |end| end.outcome);
    let mut report = Report {
        run: Some(record.id.clone()),
        command: Some(record.command.clone()),
        unit: Some(record.unit()),
        run_dir: wording.run_dir.clone(),
        store: wording.store.clone(),
        started: Some(record.started),
        host: record.host.clone(),
        job_url: record.job_url.clone(),
        // Only the machine on which a run began knows its engine's lock file.
        taken_over: history.stored_in.is_some() && record.lock_identity.is_none(),
        checked: assess::is_checked(&assessment),
        state: assessment.state.clone(),
        lock: assessment.lock.clone(),
        ..Report::new(outcome, assessment.end.map(|end| end.exit_code))
    };
    if let Some(cause) = history.stop {
        report.stopped_by(cause);
    }
    for finding in &assessment.findings {
        findings::add(finding, wording, &mut report);
    }
    if let Some(why) = history.journal.why_none.as_ref().filter(|_| !assessment.losses.untracked.is_empty()) {
        report.add_code("no-journal");
        report.note(format!("This run had no journal: {why}."));
    }
    if let Some(why) =
        history.journal.why_ended.as_ref().filter(|_| report.codes.iter().any(|it| it == "journal-cut"))
    {
        report.note(format!("tfbelay stopped recording this run: {why}."));
    }
    let untracked = assessment.losses.untracked.iter().map(|object| (&object.address, &object.id));
    let uncertain = assessment.losses.uncertain.iter().map(|change| (&change.address, &change.id));
    for (address, id) in untracked.chain(uncertain) {
        report.not_imported.extend(history.not_imported.get(&(address.clone(), id.clone())).cloned());
    }
    let mut report = report.with_losses(assessment.losses.clone(), |args| wording.client.shell_command(args));
    for tainted in &mut report.tainted {
        let mut noted = history.cut_short.iter().flat_map(|note| &note.objects);
        tainted.will_be_kept =
            noted.any(|object| object.may_keep && object.address == tainted.object.address);
    }
    report
}

fn add_recovered(report: &mut Report, record: &Record, history: &History) {
    report.recovered = history.journal.recovered.clone();
    if report.recovered.is_empty() {
        return;
    }
    let action = if record.remote.is_some() { StateAction::Pushed } else { StateAction::RestoredCheckpoint };
    report.state.action = report.state.action.max(action);
    let addresses: BTreeSet<&str> = history.journal.recovered.iter().map(|change| &*change.address).collect();
    report.add_code("recovered-from-journal");
    report.note(format!(
        "The journal has brought into the state what the engine had not saved: {}.",
        some_of(addresses, 5)
    ));
}

/// A kill can come between an action and the assessment that follows it, so actions speak for themselves.
fn add_action(report: &mut Report, done: &RepairAction) {
    let action = match done {
        RepairAction::Pushed => StateAction::Pushed,
        RepairAction::Restored { from_input: true, .. } => StateAction::RestoredInput,
        RepairAction::Restored { from_input: false, .. } => StateAction::RestoredCheckpoint,
        _ => StateAction::None,
    };
    report.state.action = report.state.action.max(action);
    if let (RepairAction::Released { id }, LockStatus::None) = (done, report.lock.status) {
        report.lock = Lock { status: LockStatus::Released, id: Some(id.clone()) };
    }
}
