//! Gathers each error's lines and keeps only what it means. Its text can hold secrets.

use super::Event;
use crate::engine::{
    address,
    errors::{Retryability, Text},
    failure::Failure,
    lock_info::Holder,
};
use regex_lite::Regex;
use std::sync::Arc;

const TEXT_LIMIT: usize = 16 << 10;

#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    pub kind: ProblemKind,
    pub subject: Option<Subject>,
    /// The call may have worked although it failed.
    pub unclear: bool,
    pub retryability: Retryability,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ProblemKind {
    /// The engine declined to start something after an interrupt.
    Halted,
    SaveFailed,
    LockRefused,
    UnlockFailed,
    /// One of Terraform's `action` blocks failed.
    ActionFailed,
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Address(String),
    /// `type.name`, which is all that 0.12 tells.
    Block(String),
}

const KINDS: &[(ProblemKind, &[&str])] = &[
    (ProblemKind::Halted, &["execution halted"]),
    (
        ProblemKind::SaveFailed,
        &[
            "Failed to save state",
            "Failed to persist state",
            "Failed to create local state file",
            "Error saving current state",
            "Failed to write state",
            "Error writing state",
            "Error saving the state",
            "Failed to serialize state",
        ],
    ),
    (ProblemKind::LockRefused, &["Error acquiring the state lock", "Error locking state"]),
    (ProblemKind::UnlockFailed, &["Error releasing the state lock", "Error unlocking state"]),
    (ProblemKind::ActionFailed, &["Error when invoking action"]),
];

fn kind_of(summary: &str) -> ProblemKind {
    let known = KINDS.iter().find(|(_, starts)| starts.iter().any(|start| summary.starts_with(start)));
    known.map_or(ProblemKind::Other, |known| known.0)
}

struct Open {
    is_error: bool,
    summary: String,
    detail: String,
    subject: Option<Subject>,
}

#[derive(Default)]
pub struct Collector {
    patterns: Arc<[Regex]>,
    open: Option<Open>,
}

impl Collector {
    pub fn new(patterns: Arc<[Regex]>) -> Self {
        Self { patterns, open: None }
    }

    /// Without colour there is no box, and a failed provisioner's output is quoted unindented.
    pub fn is_quoting(&self) -> bool {
        self.open.as_ref().is_some_and(|open| open.summary.contains("provisioner error"))
    }

    pub fn is_in_error(&self) -> bool {
        self.open.as_ref().is_some_and(|open| open.is_error)
    }

    /// Returns whether the line was part of a diagnostic.
    pub fn line(&mut self, line: &str, emit: &mut dyn FnMut(Event)) -> bool {
        if line.starts_with(['╷', '╵']) || line == "Outputs:" {
            self.close(emit);
            return true;
        }
        let boxed = line.strip_prefix('│').map(|inside| inside.strip_prefix(' ').unwrap_or(inside));
        let text = boxed.unwrap_or(line);
        if let Some(next) = self.heading(text).filter(|_| boxed.is_none() || self.open.is_none()) {
            // A provider's own error can start in the same way, so only an item shows that this was a heading.
            self.open.take_if(|open| open.is_list_heading() && next.subject.is_some());
            self.close(emit);
            self.open = Some(next);
        } else if let Some(open) = &mut self.open {
            open.add(text);
        }
        self.open.is_some()
    }

    fn heading(&self, line: &str) -> Option<Open> {
        let open = |is_error, summary: &str, subject| {
            Some(Open { is_error, summary: summary.to_owned(), detail: String::new(), subject })
        };
        if let Some(summary) = line.strip_prefix("Error: ") {
            open(true, summary, None)
        } else if let Some(summary) = line.strip_prefix("Warning: ") {
            open(false, summary, None).filter(|_| !self.is_quoting())
        } else if line.starts_with("Error ") || line.starts_with("Failed to ") {
            open(true, line, None).filter(|_| !self.is_in_error() || kind_of(line) != ProblemKind::Other)
        } else {
            // Terraform 0.11 lists its errors as `* address: text`.
            let item = address::parse(self.open.as_ref().and(line.trim_start().strip_prefix("* "))?)?;
            let summary = item.rest.trim_start_matches(" (destroy)").strip_prefix(": ")?;
            open(true, summary, Some(Subject::Address(item.address))).filter(|_| self.in_list())
        }
    }

    fn in_list(&self) -> bool {
        self.open
            .as_ref()
            .is_some_and(|open| open.is_list_heading() || (open.subject.is_some() && open.detail.is_empty()))
    }

    pub fn close(&mut self, emit: &mut dyn FnMut(Event)) {
        if let Some(open) = self.open.take().filter(|open| open.is_error) {
            self.judge(&open.summary, &open.detail, open.subject, emit);
        }
    }

    /// Emits what one whole error means.
    pub fn judge(&self, summary: &str, detail: &str, subject: Option<Subject>, emit: &mut dyn FnMut(Event)) {
        let (whole, kind) = (format!("{summary}\n{detail}"), kind_of(summary));
        if kind == ProblemKind::LockRefused
            && let Some(holder) = Holder::parse(&whole)
        {
            emit(Event::LockRefusedBy(holder));
        }
        emit(Event::Failure(Failure::classify("", &format!("Error: {whole}"))));
        let text = Text::new(&whole);
        emit(Event::Problem(Problem {
            kind,
            subject,
            unclear: text.leaves_outcome_unclear(),
            retryability: text.retryability(&self.patterns),
        }));
    }
}

impl Open {
    fn is_list_heading(&self) -> bool {
        let counts = |text: &str| text.trim_end().ends_with(" occurred:");
        counts(&self.summary) || (self.summary.starts_with("Error ") && counts(&self.detail))
    }

    fn add(&mut self, line: &str) {
        let indented = line.strip_prefix("  ").map(str::trim_start).unwrap_or_default();
        let is_source = indented.split_once(':').is_some_and(|(number, _)| number.parse::<u32>().is_ok());
        if let Some(parsed) =
            indented.strip_prefix("with ").and_then(address::parse).filter(|p| p.rest == ",")
        {
            self.subject.get_or_insert(Subject::Address(parsed.address));
        } else if indented.starts_with("on ") && indented.contains(" line ") {
            let block =
                indented.split_once(", in resource \"").map(|(_, block)| block.trim_end_matches("\":"));
            self.subject =
                self.subject.take().or(block.map(|block| Subject::Block(block.replace("\" \"", "."))));
        } else if !is_source && !indented.starts_with(['│', '├']) && self.detail.len() < TEXT_LIMIT {
            self.detail.push('\n');
            self.detail.extend(line.chars().take(TEXT_LIMIT));
        }
    }
}
