//! Turns the engine's output, or a CI log that holds it, into events. Any bytes are accepted, split
//! anywhere, in bounded memory.

mod actions;
mod crash;
mod diagnostic;
pub mod dump;
pub mod intent;
pub mod json;
pub mod lines;
mod planned;
mod progress;
mod provisioners;
pub mod saved_log;

use super::{errors::Retryability, failure::Failure, lock_info::Holder};
pub use diagnostic::{Problem, ProblemKind, Subject};
pub use planned::{NAME_ATTRIBUTES, NESTED_NAME_ATTRIBUTES};
use regex_lite::Regex;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// A journal stores these numbers, and a report these names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, prost::Enumeration)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Create = 0,
    Update = 1,
    Delete = 2,
}

impl Action {
    pub fn name(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Update => "update",
            Self::Delete => "delete",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub address: String,
    pub action: Action,
    pub id: Option<String>,
    pub finished: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counts {
    pub added: usize,
    pub changed: usize,
    pub destroyed: usize,
    pub imported: usize,
}

/// How far Terraform's `action` blocks have come. The text is an action's address.
#[derive(Clone, Debug, PartialEq)]
pub enum ActionStage {
    /// The plan invokes this many more actions.
    Planned(usize),
    Started(String),
    Completed(String),
    Failed,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Step(Step),
    /// A step that an action may have printed, and not the engine.
    DoubtfulStep(Step),
    /// A line that looks like the start or the end of a change, and that cannot be read. A wrapper may
    /// have put a prefix before it.
    UnreadStep,
    /// The same for an apply's closing summary.
    UnreadCompletion,
    ActionBlock(ActionStage),
    /// The plan shows what the object at this address is to be called.
    NamePlanned {
        address: String,
        name: String,
    },
    CreationPlanned(String),
    /// The plan replaces the object at this address.
    ReplacementPlanned(String),
    /// The plan gives an object a new address.
    Moved {
        from: String,
        to: String,
    },
    /// The engine could not take the lock, and named its holder.
    LockRefusedBy(Holder),
    Problem(Problem),
    /// The same error as the next `Problem`, with its heading for people.
    Failure(Failure),
    /// A refresh or a read: nothing changes, but the engine has its lock by now.
    Working,
    /// A plan's summary. What follows belongs to another apply than what came before.
    Planned,
    /// The plan changes an output. Unless that is `certain`, its new value may turn out to be the old one.
    OutputPlanned {
        certain: bool,
    },
    /// An apply's closing summary.
    Completed(Counts),
    /// The prompt was answered with no.
    Declined,
    Interrupted,
    /// A second interrupt or a crash: the engine left without its last write.
    Abandoned,
    /// The address of a run on HCP Terraform.
    RemoteRun(String),
}

/// Reads the lines of one stream.
#[derive(Default)]
pub struct Reader {
    diagnostics: diagnostic::Collector,
    actions: actions::Actions,
    plan: planned::PlanHeadings,
    crashes: crash::CrashWatch,
    provisioners: provisioners::Echoes,
    /// The word that ends the output value now being printed.
    heredoc: Option<String>,
    /// The engine is listing its outputs, which is the only place where it starts a heredoc in the first column.
    in_outputs: bool,
    in_planned_outputs: bool,
    /// It reads a saved log, which often goes on with another run after an error.
    many_runs: bool,
}

impl Reader {
    pub fn for_run(patterns: Arc<[Regex]>) -> Self {
        Self { diagnostics: diagnostic::Collector::new(patterns), ..Self::default() }
    }

    pub fn for_log() -> Self {
        Self { many_runs: true, ..Self::default() }
    }

    /// Takes a line with its colours removed.
    pub fn line(&mut self, line: &str, emit: &mut dyn FnMut(Event)) {
        if let Some(end) = &self.heredoc {
            // In a log, the value's end may have been cut away.
            if line == end || (self.many_runs && line.starts_with("Plan: ")) {
                self.heredoc = None;
            }
        } else if self.diagnostics.is_quoting() && !self.many_runs && !self.provisioners.is_new_step(line) {
            self.diagnostics.line(line, emit);
        } else if let Some(event) = self.actions.read(line) {
            emit(event);
        } else if self.actions.may_be_speaking() {
            self.line_after_an_action(line, emit);
        } else {
            self.own_line(line, emit);
        }
    }

    /// Reads a line that nothing suggests is anyone's but the engine's.
    fn own_line(&mut self, line: &str, emit: &mut dyn FnMut(Event)) {
        self.provisioners.note(line);
        self.in_planned_outputs =
            line == "Changes to Outputs:" || (self.in_planned_outputs && line.starts_with(' '));
        if self.in_planned_outputs {
            emit(Event::OutputPlanned { certain: progress::is_certain_change(line) });
        } else if line.starts_with("{\"@level\"") {
            json::read(line, &self.diagnostics, emit);
        } else if self.crashes.is_engine_crash(line) && !self.diagnostics.is_in_error() {
            emit(Event::Abandoned);
        } else if let Some(event) = self.plan.read(line).or_else(|| progress::read(line)) {
            self.diagnostics.close(emit);
            self.in_outputs = false;
            if event == Event::Planned
                && let Some(count) = progress::planned_actions(line)
            {
                emit(Event::ActionBlock(ActionStage::Planned(count)));
            }
            emit(event);
        } else {
            self.other_line(line, emit);
        }
    }

    /// Reads a line that means nothing by itself: part of a diagnostic, of a value, or of unknown text.
    fn other_line(&mut self, line: &str, emit: &mut dyn FnMut(Event)) {
        self.in_outputs |= line == "Outputs:";
        let is_in_diagnostic = self.diagnostics.line(line, emit);

        // The reader of a saved log finds progress behind a prefix by itself.
        let is_quoted = line.starts_with('│') || self.diagnostics.is_in_error() || self.plan.is_in_body();
        if !self.many_runs && !is_quoted && !self.in_outputs {
            progress::unread(line).map(emit);
        }
        if !is_in_diagnostic && (self.in_outputs || self.many_runs) {
            self.heredoc = line
                .split_once(" = <<")
                .filter(|(name, _)| !name.contains(' '))
                .map(|(_, end)| end.to_owned())
                // The engine never prints `<<-` here. That is a configuration, which a log may show too.
                .filter(|end| !end.starts_with('-'));
        }
    }

    /// Reads a line that may be part of an action's message. Other resources go on meanwhile, so it may
    /// also be the engine's.
    fn line_after_an_action(&mut self, line: &str, emit: &mut dyn FnMut(Event)) {
        match progress::read(line) {
            Some(Event::Step(step)) => match self.plan.includes(&step.address) {
                Some(true) => emit(Event::Step(step)),
                // A log can hold the plan of one run, and then another run's apply of a saved plan.
                Some(false) if !self.many_runs => {}
                _ => emit(Event::DoubtfulStep(step)),
            },
            // Missing a real interrupt would make tfbelay send a second one.
            Some(event @ (Event::Interrupted | Event::Abandoned)) => emit(event),
            _ if self.actions.is_running() => {}
            // The engine's own summary counts the actions.
            Some(event @ Event::Completed(_)) if line.contains(" Actions: ") => {
                self.actions = actions::Actions::default();
                emit(event);
            }
            Some(event @ Event::Planned) if self.many_runs => {
                self.actions = actions::Actions::default();
                emit(event);
            }
            Some(_) => {}
            None => drop(self.diagnostics.line(line, emit)),
        }
    }

    /// Whether the lines that now come are part of an output's value or of an action's message.
    fn is_quoting(&self) -> bool {
        self.heredoc.is_some() || self.actions.is_running()
    }

    fn is_in_provisioner_error(&self) -> bool {
        self.diagnostics.is_quoting()
    }

    pub fn finish(&mut self, emit: &mut dyn FnMut(Event)) {
        self.diagnostics.close(emit);
    }
}

impl Problem {
    /// An error that could not be read.
    fn unreadable() -> Self {
        Self {
            kind: ProblemKind::Other,
            subject: None,
            unclear: true,
            retryability: Retryability::Lasting("it could not be read"),
        }
    }
}
