//! A report from a saved CI log, when that is all that is left of a run.

use super::compare::Evidence;
use crate::{
    engine::{
        address::MASK,
        inventory::Inventory,
        ledger::Ledger,
        output::{
            Action, Event, ProblemKind,
            lines::Lines,
            saved_log::{LogEvent, LogReader},
        },
        stream,
    },
    rundir::format::{
        import::{self, NotImported},
        losses::Losses,
        report::{Change, Object, Outcome, Report},
    },
    sys::say::command_line,
};
use encoding_rs_io::DecodeReaderBytesBuilder;
use std::{
    collections::BTreeMap,
    io::{self, BufRead, BufReader, Read},
};

/// What one unit's lines say. A unit is a Terragrunt unit, a job, or whatever else the lines' prefix names.
#[derive(Default)]
struct UnitRecord {
    ledger: Ledger,
    /// Creates that started and have not finished. Runs that share a log can each create one address.
    unfinished_creates: BTreeMap<String, usize>,
}

impl UnitRecord {
    fn add(&mut self, event: Event, is_reminder: bool) {
        if let Event::Step(step) = &event
            && step.action == Action::Create
            && !is_reminder
        {
            let count = self.unfinished_creates.entry(step.address.clone()).or_default();
            *count = if step.finished { count.saturating_sub(1) } else { *count + 1 };
        }
        self.ledger.add(event);
    }

    fn into_ledger(mut self) -> Ledger {
        for (address, _) in self.unfinished_creates.into_iter().filter(|(_, count)| *count > 0) {
            self.ledger.open.entry((address, Action::Create)).or_default();
        }
        self.ledger
    }
}

pub fn report(log: impl Read, state: Option<&Inventory>) -> io::Result<Report> {
    let mut units: BTreeMap<String, UnitRecord> = BTreeMap::new();
    let mut record = |LogEvent { unit, event, is_reminder }: LogEvent| {
        let unit = units.entry(unit.to_owned()).or_default();
        if let (Event::Completed(counts), None) = (&event, state) {
            unit.ledger.forget_current_apply(*counts);
        }
        unit.add(event, is_reminder);
    };
    let (mut lines, mut reader, mut number) = (Lines::default(), LogReader::default(), 1);
    stream::each_chunk(decoded(log)?, |bytes| {
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            lines.feed(piece, &mut |line| reader.line(number, line, &mut record));
            number += usize::from(piece.ends_with(b"\n"));
        }
    })?;
    lines.finish(&mut |line| reader.line(number, without_doubtful_id(line), &mut record));
    let unreadable = reader.finish(&mut record);

    let mut reports = Vec::new();
    for (unit, record) in units {
        let ledger = record.into_ledger();
        if ledger.started_a_change() || ledger.completed {
            reports
                .push(Report { unit: Some(unit).filter(|unit| !unit.is_empty()), ..of_unit(&ledger, state) });
        }
    }
    let blind = reports.is_empty();
    let mut report = Report { exit_code: None, from_log: true, ..Report::merge(reports) };
    if blind {
        report.outcome = Outcome::Unknown;
    }
    if unreadable.count > 0 {
        report.add_code("incomplete-output-unread");
        report.incomplete.push(format!(
            "line {} of the log looks like the engine's progress and cannot be read ({} such in all), so look there for more objects",
            unreadable.first_line, unreadable.count
        ));
    } else if blind {
        report.add_code("incomplete-no-progress");
        report
            .incomplete
            .push("the log has no progress lines of an apply, so it cannot tell what was created".into());
    }
    if state.is_none() && !report.untracked.is_empty() {
        let note = "No state was given, so all that an unfinished apply created is listed. Add --state FILE to compare.";
        report.add_code("no-state-given");
        report.note(note);
    }
    Ok(report.with_needs_person())
}

fn of_unit(ledger: &Ledger, state: Option<&Inventory>) -> Report {
    let empty = Inventory::default();
    let ended_by_itself = ledger.saw(ProblemKind::Halted) && !ledger.abandoned;
    let evidence = Evidence { now: state.or(Some(&empty)), ended_by_itself, ..Evidence::default() };
    let outcome = match (ledger.completed, ledger.problems.is_empty() || ledger.abandoned, ledger.interrupted)
    {
        (true, ..) => Outcome::Completed,
        (_, true, _) => Outcome::Killed,
        (_, _, true) => Outcome::Stopped,
        _ => Outcome::Failed,
    };
    let mut losses = Losses::find(ledger, evidence);
    match state {
        Some(state) => losses.untracked.retain(|object| !is_masked_and_tracked(object, state)),
        // The empty state that stands in for the real one does not show that these ended.
        None => losses.uncertain.extend(unfinished_destroys(ledger)),
    }
    let not_imported =
        losses.untracked.iter().filter_map(|object| with_taken_address(object, ledger, state?)).collect();
    if !matches!(outcome, Outcome::Killed | Outcome::Stopped) {
        losses.forget_what_only_a_stop_leaves();
    }
    let engine_command = |args: &[&str]| command_line([&["terraform"], args].concat());
    Report { not_imported, ..Report::new(outcome, None).with_losses(losses, engine_command) }
}

/// An import block for an address that the state already has would do nothing.
fn with_taken_address(object: &Object, ledger: &Ledger, state: &Inventory) -> Option<NotImported> {
    let holder = state.at(&object.address).first()?;
    let hindrance = import::taken_address(ledger, &object.address, holder.label.as_deref());
    Some(NotImported { address: object.address.clone(), id: object.id.clone(), hindrance })
}

fn unfinished_destroys(ledger: &Ledger) -> impl Iterator<Item = Change> {
    let destroys = ledger.open.iter().filter(|((_, action), _)| *action == Action::Delete);
    destroys.map(|((address, action), id)| Change::new(address, *action, id.clone()))
}

/// Whether the state has an object with this id, at an address that the masked one could stand for.
fn is_masked_and_tracked(object: &Object, state: &Inventory) -> bool {
    let (Some((start, _)), Some((_, end))) =
        (object.address.split_once(MASK), object.address.rsplit_once(MASK))
    else {
        return false;
    };
    state.objects().any(|(address, tracked)| {
        object.id.is_some()
            && tracked.label == object.id
            && address.starts_with(start)
            && address.ends_with(end)
    })
}

/// A last line with no end may have been cut just after a bracket inside its id, which would look whole.
fn without_doubtful_id(line: &str) -> &str {
    let id = line.rsplit_once("[id=").or(line.rsplit_once("(ID: ")).map_or("", |(_, id)| id);
    match id.strip_suffix([']', ')']) {
        Some(inside) if inside.contains(['[', '(']) && !inside.contains("[0m") => &line[..line.len() - 1],
        _ => line,
    }
}

/// As UTF-8. UTF-16 is known by its byte-order mark.
fn decoded(log: impl Read) -> io::Result<impl Read> {
    let mut log = BufReader::new(log);
    if let [0x1f, 0x8b, ..] | [b'P', b'K', 3, 4, ..] = log.fill_buf()? {
        return Err(io::Error::other("it is compressed; unpack it first"));
    }
    Ok(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(log))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_an_unfinished_apply_made_and_no_later_one_destroyed_is_untracked() {
        let log = "Plan: 1 to add\nx.saved: Creation complete after 0s [id=1]\nApply complete! Resources: 1 added.\n\
            Plan: 2 to add\nx.gone: Creation complete after 0s [id=2]\nx.lost: Creation complete after 0s [id=3]\n\
            Plan: 1 to destroy\nx.gone: Destroying... [id=2]\nx.gone: Destruction complete after 0s\n\
            x.cut: Creation complete after 0s [id=4]\nApply complete! Resources: 0 added.\n";
        let untracked = report(log.as_bytes(), None).unwrap().untracked;
        assert_eq!(untracked.iter().map(|object| &object.address).collect::<Vec<_>>(), ["x.cut", "x.lost"]);
    }

    const RUN: &str = "Terraform will perform the following actions:\n  # x.a will be created\n\
        \x20     + script = <<-EOT\n            q.planned: Creating...\n        EOT\n\
        Plan: 3 to add, 0 to change, 0 to destroy.\n\
        x.a[\"k 1\"]: Creating...\nx.b: Creating...\nx.refused: Creating...\n\
        x.b (local-exec): q.relayed: Creation complete after 1s [id=q]\n\
        x.a[\"k 1\"]: Creation complete after 1s [id=a:1]\nx.b: Still creating... [10s elapsed]\n\
        Error: AccessDenied\n  with x.refused,\n";

    /// The untracked objects with their ids, then the uncertain ones, then whether the record is incomplete.
    fn named(log: &str) -> String {
        let report = report(log.as_bytes(), None).unwrap();
        let untracked =
            report.untracked.iter().map(|it| format!("{}={} ", it.address, it.id.as_deref().unwrap_or("")));
        let uncertain = report.uncertain.iter().map(|it| format!("?{} ", it.address));
        let incomplete = report.incomplete.iter().map(|_| "incomplete".to_owned());
        untracked.chain(uncertain).chain(incomplete).collect::<String>().trim_end().to_owned()
    }

    #[test]
    fn any_wrapping_gives_the_same_objects() {
        let json = |line: &str| serde_json::Value::from(line).to_string();
        type Wrapping<'a> = &'a dyn Fn(usize, &str) -> String;
        let wrappings: &[Wrapping] = &[
            &|_, line| line.to_owned(),
            &|_, line| format!("    {line}"),
            &|_, line| format!("> {line}"),
            &|at, line| format!("#12 {at}.{} {line}", at * 37),
            &|at, line| format!("Mar 10 08:15:{at:02} build-7 deploy[4242]: {line}"),
            &|at, line| format!("{}\t{line}", at + 5),
            &|at, line| format!("[Container] 2031/03/10 08:15:{at:02}.5 app | {line}"),
            &|_, line| format!("Step #3 - \"roll out\": {line}"),
            &|_, line| format!("\\e[0m\\e[1m{line}\\e[0m"),
            &|_, line| format!("{{\"log\":{},\"stream\":\"stdout\"}}", json(&format!("{line}\n"))),
            &|at, line| format!("  {{\n    \"timestamp\": {at},\n    \"message\": {}\n  }},", json(line)),
            &|_, line| format!("        {},", json(line)),
        ];
        for wrap in wrappings {
            let log: String = RUN.lines().enumerate().map(|(at, line)| wrap(at, line) + "\n").collect();
            assert_eq!(named(&log), "x.a[\"k 1\"]=a:1 ?x.b", "{log}");
        }
    }

    #[test]
    fn progress_that_cannot_be_read_makes_the_record_incomplete() {
        for line in [
            "x.c[&quot;k&quot;]: Creating...",
            "***: Creation complete after 1s [id=c]",
            "7,\"x.c[\"\"k\"\"]: Creating...\"",
            "x.c: Creation complete after 1s [id=c] x.d: Creation complete after 1s [id=d]",
            "x.c: Creat",
        ] {
            let log = format!("x.b: Creating...\n\n{line}\n");
            assert_eq!(named(&log), "?x.b incomplete", "{line}");
            assert!(report(log.as_bytes(), None).unwrap().incomplete[0].starts_with("line 3 "));
        }
    }

    #[test]
    fn what_the_engine_quotes_is_not_its_own_behind_any_prefix() {
        let quoting = "x.b: Creating...\n\
            Action started: action.a.b (triggered by x.b)\n\
            Action action.a.b (triggered by x.b): q.first: Creating...\n  nested | q.action: Creating...\n\
            Action complete: action.a.b (triggered by x.b)\n\
            x.b (local-exec): q.one: Creating...\nx.b (local-exec): q.two: Creating...\n\
            Error: local-exec provisioner error\nError running command: exit status 1. Output: q.one: Creating...\n\
            q.two: Creating...\n╷\n│ Error: failed\n│ q.boxed: Creating...\n╵\n";
        for prefix in ["", "job 7: "] {
            let log: String = quoting.lines().map(|line| format!("{prefix}{line}\n")).collect();
            assert_eq!(named(&log), "?x.b", "{log}");
        }
    }

    #[test]
    fn a_masked_address_is_named_unless_the_state_has_its_object() {
        let log = "x.[MASKED]_a[****]: Creation complete after 1s [id=1]\nx.***b: Creation complete after 1s [id=2]\n";
        assert_eq!(named(log), "x.***_a[***]=1 x.***b=2");
        let state = crate::engine::inventory::holding(&[("secret_b", r#"{"id":"2"}"#)]);
        let untracked = report(log.as_bytes(), Some(&state)).unwrap().untracked;
        assert_eq!(untracked.iter().map(|object| &object.address).collect::<Vec<_>>(), ["x.***_a[***]"]);
    }

    #[test]
    fn a_replacement_is_told_from_a_rival_at_the_same_address() {
        let log = "x.a: Destroying... [id=old]\nx.a: Destruction complete after 0s\nx.a: Creation complete after 0s [id=new]\n";
        let hindrance = |attributes| {
            let state = crate::engine::inventory::holding(&[("a", attributes)]);
            report(log.as_bytes(), Some(&state)).unwrap().not_imported.remove(0).hindrance
        };
        assert_eq!(hindrance(r#"{"id":"old"}"#), import::Hindrance::AddressHoldsDestroyed);
        assert_eq!(hindrance(r#"{"id":"other"}"#), import::Hindrance::AddressTaken);
    }

    #[test]
    fn progress_in_a_quotation_that_never_ends_makes_the_record_incomplete() {
        assert_eq!(named("x.b: Creating...\n│ x.c: Creating...\n╷\n│ Warning: w\n╵\n"), "?x.b incomplete");
        assert_eq!(
            named("x.b: Creating...\n  # x.c will be created\n    x.c: Creating...\n"),
            "?x.b incomplete"
        );
    }

    #[test]
    fn an_id_that_may_be_cut_at_a_bracket_is_left_out() {
        assert_eq!(named("x.a: Creation complete after 1s [id=list[0]"), "x.a=");
        assert_eq!(named("x.a: Creation complete after 1s [id=list[0]]\n"), "x.a=list[0]");
    }
}
