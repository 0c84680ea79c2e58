//! The records of `-json` output.

use super::{Action, ActionStage, Event, Problem, Step, Subject, diagnostic::Collector, progress};
use crate::engine::address;
use serde::Deserialize;

#[derive(Deserialize)]
struct Record {
    #[serde(rename = "@message", default)]
    message: String,
    #[serde(rename = "type", default)]
    kind: String,
    hook: Option<Hook>,
    change: Option<Change>,
    diagnostic: Option<Diagnostic>,
}

#[derive(Deserialize)]
struct Hook {
    resource: Option<Resource>,
    action: Option<serde_json::Value>,
    id_value: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct Change {
    pub resource: Option<Resource>,
    previous_resource: Option<Resource>,
    pub action: Option<serde_json::Value>,
    pub importing: Option<Importing>,
}

#[derive(Deserialize)]
pub(super) struct Importing {
    pub id: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct Resource {
    pub addr: String,
}

#[derive(Deserialize)]
pub struct Diagnostic {
    severity: String,
    pub summary: String,
    #[serde(default)]
    pub detail: String,
    pub address: Option<String>,
    /// The place in the configuration that it points at.
    pub range: Option<Range>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Range {
    pub filename: String,
    pub start: Position,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Position {
    pub line: usize,
}

impl Diagnostic {
    fn is_error(&self) -> bool {
        self.severity == "error"
    }
}

/// The error that one line of output reports, if it does.
pub fn error_in(line: &str) -> Option<Diagnostic> {
    serde_json::from_str::<Record>(line).ok()?.diagnostic.filter(Diagnostic::is_error)
}

pub(super) fn planned_change(line: &str) -> Option<Change> {
    serde_json::from_str::<Record>(line).ok().filter(|record| record.kind == "planned_change")?.change
}

pub(super) fn read(line: &str, diagnostics: &Collector, emit: &mut dyn FnMut(Event)) {
    let Ok(record) = serde_json::from_str::<Record>(line) else {
        if line.starts_with(r#"{"@level":"error""#) {
            emit(Event::Problem(Problem::unreadable()));
        } else if let Some((_, message)) = line.split_once(r#""@message":""#) {
            // A record that was cut short may still say in words what it was about.
            let message = message.split_once(r#"","@"#).map_or(message, |(message, _)| message);
            let message = serde_json::from_str::<String>(&format!("\"{message}\"")).unwrap_or_default();
            progress::read(&message).map(emit);
        }
        return;
    };
    let event = match &*record.kind {
        "apply_start" | "apply_progress" | "apply_complete" => {
            record.hook.and_then(|hook| step(hook, &record.kind)).or(Some(Event::UnreadStep))
        }
        "refresh_start" => Some(Event::Working),
        "log" | "change_summary" => progress::notice(record.message.trim_start()),
        "planned_change" => {
            if let Some(event) = record.change.as_ref().and_then(planned_object) {
                emit(event);
            }
            record.change.and_then(moved)
        }
        "planned_action_invocation" => Some(Event::ActionBlock(ActionStage::Planned(1))),
        "action_start" => Some(Event::ActionBlock(ActionStage::Started(action_address(record.hook)))),
        "action_complete" => Some(Event::ActionBlock(ActionStage::Completed(action_address(record.hook)))),
        "action_errored" => Some(Event::ActionBlock(ActionStage::Failed)),
        "diagnostic" => {
            if let Some(error) = record.diagnostic.filter(Diagnostic::is_error) {
                let subject = error.address.map(|text| Subject::Address(address::canonical(&text)));
                diagnostics.judge(&error.summary, &error.detail, subject, emit);
            }
            None
        }
        _ => None,
    };
    event.map(emit);
}

fn action_address(hook: Option<Hook>) -> String {
    let action = hook.and_then(|hook| hook.action).unwrap_or_default();
    action["addr"].as_str().unwrap_or("an action").to_owned()
}

fn planned_object(change: &Change) -> Option<Event> {
    let address = address::canonical(&change.resource.as_ref()?.addr);
    match change.action.as_ref()?.as_str()? {
        "create" => Some(Event::CreationPlanned(address)),
        "replace" => Some(Event::ReplacementPlanned(address)),
        _ => None,
    }
}

fn moved(change: Change) -> Option<Event> {
    let from = address::canonical(&change.previous_resource?.addr);
    Some(Event::Moved { from, to: address::canonical(&change.resource?.addr) })
}

fn step(hook: Hook, kind: &str) -> Option<Event> {
    let resource = hook.resource?;
    let parsed = address::parse(&resource.addr).filter(|parsed| parsed.rest.is_empty())?;
    let action = match hook.action?.as_str()? {
        "create" if parsed.managed => Action::Create,
        "update" if parsed.managed && kind != "apply_progress" => Action::Update,
        "delete" if parsed.managed && kind != "apply_progress" => Action::Delete,
        _ => return Some(Event::Working),
    };
    let id = hook.id_value.filter(|id| !id.is_empty());
    Some(Event::Step(Step { address: parsed.address, action, id, finished: kind == "apply_complete" }))
}
