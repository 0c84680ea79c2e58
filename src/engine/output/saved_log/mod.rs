//! Reads a saved CI log, in which each of the engine's lines may be wrapped in someone else's text.
//!
//! Well-known prefixes come off first. Any other prefix is learnt from the first line of progress behind
//! it, and from then on it comes off every line, so that errors and quoted text are read too.

mod known_prefix;
mod learnt_prefix;
mod locate;
mod unwrap;

use super::{Event, Reader, progress};
use learnt_prefix::LearntPrefixes;
use locate::Found;
use std::collections::{BTreeMap, HashSet};

/// Past this many, a prefix is probably no unit's name.
const UNIT_LIMIT: usize = 10_000;
/// How many JSON strings may be nested around a line.
const NESTING_LIMIT: usize = 3;

/// One event, with the name of the run that it came from where several runs share the log.
pub struct LogEvent<'a> {
    pub unit: &'a str,
    pub event: Event,
    /// It came from a `Still creating...` line, which repeats a start.
    pub is_reminder: bool,
}

type Emit<'a> = &'a mut dyn FnMut(LogEvent);

#[derive(Default)]
pub struct LogReader {
    split_lines: unwrap::SplitLines,
    prefixes: LearntPrefixes,
    /// By name and by depth in JSON, so that a record's indentation is never taken for a plan's.
    units: BTreeMap<(String, usize), Unit>,
    unreadable: Unreadable,
}

/// The lines that look like progress and could not be read.
#[derive(Default)]
pub struct Unreadable {
    pub count: usize,
    /// The number of the first such line. Its text could hold a secret.
    pub first_line: usize,
}

struct Unit {
    reader: Reader,
    has_events: bool,
    /// A plan is being printed, and its values can hold any text.
    in_plan: bool,
    /// The addresses in progress that a provisioner printed. Its error quotes them again, with no prefix.
    relayed: HashSet<String>,
    /// The numbers of lines of progress that were taken as quoted. Only the quotation's end proves that they were.
    passed_over: Vec<usize>,
    /// How many of those came before the quotation that is now open.
    before_quotation: Option<usize>,
}

impl LogReader {
    /// Takes a line with its colours removed, and its number in the file.
    pub fn line(&mut self, number: usize, line: &str, emit: Emit) {
        // A log that was copied from a web page has non-breaking spaces in place of some or all of its spaces.
        let line = line.replace('\u{a0}', " ");
        if let Some((number, whole)) = self.split_lines.join(number, &line) {
            self.read(number, "", &whole, 0, emit);
        }
    }

    pub fn finish(mut self, emit: Emit) -> Unreadable {
        for (number, line) in std::mem::take(&mut self.split_lines).finish() {
            self.read(number, "", &line, 0, emit);
        }
        for ((name, _), unit) in &mut self.units {
            unit.reader.finish(&mut |event| emit(LogEvent { unit: name, event, is_reminder: false }));
            for number in &unit.passed_over {
                self.unreadable.add(*number);
            }
        }
        self.unreadable
    }

    fn read(&mut self, number: usize, outer_unit: &str, line: &str, depth: usize, emit: Emit) {
        let line = unwrap::plain(line);
        let (known_unit, rest) = known_prefix::split(&line);
        let unit_behind =
            |length: usize| joined(&[outer_unit, &known_unit, &learnt_prefix::unit_name(&rest[..length])]);
        let learnt = self.prefixes.length_in(rest);
        let (name, text) = (unit_behind(learnt), &rest[learnt..]);

        let unit = self.unit(&name, depth);
        let found = locate::find(text);
        if unit.is_echo_of_provisioner(text, &found) {
            return;
        }
        if unit.is_quoted(text) {
            if matches!(found, Found::Engine { start: 1.. } | Found::Unreadable) {
                unit.passed_over.push(number);
            }
            return unit.read(&name, text, emit);
        }
        match found {
            Found::Engine { start } => {
                self.prefixes.learn(&rest[..learnt + start]);
                let name = unit_behind(learnt + start);
                self.unit(&name, depth).read(&name, &text[start..], emit);
            }
            Found::Relayed { address } => unit.relayed.extend(address),
            Found::Unreadable | Found::Nothing => {
                let inner = unwrap::json_strings(text).filter(|_| depth < NESTING_LIMIT);
                if found == Found::Nothing {
                    unit.read(&name, text, emit);
                }
                if let Some(inner) = &inner {
                    let name = joined(&[&name, &inner.unit]);
                    for line in &inner.lines {
                        self.read(number, &name, line, depth + 1, emit);
                    }
                }
                let was_inside = inner.is_some_and(|inner| {
                    inner.lines.iter().any(|line| locate::find(&unwrap::plain(line)) != Found::Nothing)
                });
                if found == Found::Unreadable && !was_inside {
                    self.unreadable.add(number);
                }
            }
        }
    }

    fn unit(&mut self, name: &str, depth: usize) -> &mut Unit {
        if self.units.len() >= UNIT_LIMIT && self.units.len().is_multiple_of(UNIT_LIMIT) {
            self.units.retain(|_, unit| unit.has_events || !unit.passed_over.is_empty());
        }
        self.units.entry((name.to_owned(), depth)).or_insert_with(|| Unit {
            reader: Reader::for_log(),
            has_events: false,
            in_plan: false,
            relayed: HashSet::new(),
            passed_over: Vec::new(),
            before_quotation: None,
        })
    }
}

impl Unit {
    fn read(&mut self, name: &str, text: &str, emit: Emit) {
        let starts_plan = text.starts_with("  # ") || text == "Changes to Outputs:";
        let (was_in_plan, was_quoting) = (self.in_plan, self.reader.is_quoting());
        self.in_plan = starts_plan || (self.in_plan && (text.is_empty() || is_plan_line(text)));
        let is_reminder = text.contains(": Still creating...");
        self.reader.line(text, &mut |event| {
            self.has_events = true;
            emit(LogEvent { unit: name, event, is_reminder });
        });

        let is_quoting = self.reader.is_quoting();
        let opens = text.starts_with('╷') || (self.in_plan && !was_in_plan);
        let closes = text.starts_with('╵') || text.starts_with("Plan: ");
        if !was_quoting && (is_quoting || opens) {
            self.before_quotation = Some(self.passed_over.len());
        } else if !is_quoting
            && (was_quoting || closes)
            && let Some(count) = self.before_quotation.take()
        {
            self.passed_over.truncate(count);
        }
    }

    /// Whether the engine is quoting someone here, so that no line of its own can start further right.
    fn is_quoted(&self, text: &str) -> bool {
        text.starts_with('│') || (self.in_plan && is_plan_line(text)) || self.reader.is_quoting()
    }

    fn is_echo_of_provisioner(&self, text: &str, found: &Found) -> bool {
        if self.relayed.is_empty() || !self.reader.is_in_provisioner_error() {
            return false;
        }
        match found {
            Found::Engine { start } => {
                progress::step_address(&text[*start..]).is_none_or(|address| self.relayed.contains(&address))
            }
            Found::Unreadable => true,
            Found::Relayed { .. } | Found::Nothing => false,
        }
    }
}

impl Unreadable {
    fn add(&mut self, number: usize) {
        if self.count == 0 || number < self.first_line {
            self.first_line = number;
        }
        self.count += 1;
    }
}

fn is_plan_line(text: &str) -> bool {
    text.starts_with([' ', '+', '-', '~', '<'])
}

fn joined(names: &[&str]) -> String {
    names.iter().filter(|name| !name.is_empty()).copied().collect::<Vec<_>>().join(" / ")
}
