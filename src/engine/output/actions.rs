//! Terraform's `action` blocks, as they show in human output.
//!
//! The engine puts a prefix on only the first line of an action's message, and marks no end. So once
//! an action has spoken, a line may be the action's or the engine's.

use super::{ActionStage, Event};
use std::collections::BTreeSet;

/// Follows which actions may still be the source of a line.
#[derive(Default)]
pub struct Actions {
    /// The actions that have printed a message and have not ended, each with its trigger.
    speaking: BTreeSet<String>,
    /// A failure's message comes with the action's last line, so nothing ever shows its end.
    one_failed: bool,
}

impl Actions {
    /// Returns `None` if the line is not the engine's own word about an action.
    pub fn read(&mut self, line: &str) -> Option<Event> {
        let rest = line.strip_prefix("Action ")?;
        let stage = if let Some(name) = rest.strip_prefix("started: ").and_then(invocation) {
            ActionStage::Started(address_in(name))
        } else if let Some(name) = rest.strip_prefix("complete: ").and_then(invocation) {
            self.speaking.remove(name);
            ActionStage::Completed(address_in(name))
        } else if let Some(name) = rest.strip_prefix("failed: ").and_then(invocation) {
            self.speaking.remove(name);
            self.one_failed = true;
            ActionStage::Failed
        } else {
            self.speaking.insert(invocation(rest)?.to_owned());
            return Some(Event::Working);
        };
        Some(Event::ActionBlock(stage))
    }

    /// Whether an action that has spoken is still running. The engine cannot have reached its end.
    pub fn is_running(&self) -> bool {
        !self.speaking.is_empty()
    }

    pub fn may_be_speaking(&self) -> bool {
        self.is_running() || self.one_failed
    }
}

pub fn is_about_an_action(line: &str) -> bool {
    Actions::default().read(line).is_some()
}

fn address_in(invocation: &str) -> String {
    invocation.split(" (triggered by ").next().unwrap_or(invocation).to_owned()
}

/// The `action.type.name (triggered by x.y)` at the start of `text`.
fn invocation(text: &str) -> Option<&str> {
    if !text.starts_with("action.") && !text.starts_with("module.") {
        return None;
    }
    let trigger = text.find(" (triggered by ")?;
    let length = text[trigger..].find(')')?;
    Some(&text[..trigger + length])
}
