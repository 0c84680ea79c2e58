//! What a run has left undone or outside the state. `report/compare.rs` works these lists out.

use crate::engine::output::Action;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Losses {
    pub untracked: Vec<Object>,
    pub uncertain: Vec<Change>,
    /// Destroys and updates that finished, and that the state does not show.
    pub unrecorded: Vec<Change>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tainted: Vec<Object>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub half_done: Vec<HalfDone>,
    /// The addresses of lost creates at which the state has, or may have, an older object. The engine ignores an
    /// `import` block for such an address.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub occupied: Vec<String>,
    /// The run may have created an object that no list names.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_have_unnamed: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Object {
    pub address: String,
    pub id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unit: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub address: String,
    pub action: Action,
    /// The state has since got an object at this address. Unless it was imported, the first may exist too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub superseded: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// What an uncertain create was to call its object.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// An uncertain create began no earlier. The time is its own if a journal has it, and else the run's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unit: Option<String>,
}

/// Work of several steps, of which the run did only the first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HalfDone {
    pub address: String,
    pub kind: HalfDoneKind,
    /// In a report, the command that invokes an action again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub invoke: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unit: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum HalfDoneKind {
    /// A replacement has destroyed the old object, and has not finished the new one.
    OldObjectGone,
    /// A replacement has created the new object first, and has not destroyed the old one.
    OldObjectLeft,
    /// An `action` block was invoked and did not complete. The engine does not invoke it again.
    ActionUnfinished,
}

impl Change {
    pub fn new(address: &str, action: Action, id: Option<String>) -> Self {
        Self {
            address: address.to_owned(),
            action,
            superseded: false,
            id,
            name: None,
            started: None,
            unit: None,
        }
    }

    pub fn needs_person(&self) -> bool {
        self.action == Action::Create && !self.superseded
    }
}

impl HalfDone {
    pub fn new(address: &str, kind: HalfDoneKind) -> Self {
        Self { address: address.to_owned(), kind, invoke: None, unit: None }
    }

    /// The next apply finishes a replacement by itself.
    pub fn needs_person(&self) -> bool {
        self.kind == HalfDoneKind::ActionUnfinished
    }
}

/// CI systems mask secrets as `***`, and Terraform 0.11 cuts the middle out of a long id.
pub fn gap_in(id: &str) -> Option<&'static str> {
    ["***", "[MASKED]"]
        .into_iter()
        .find(|mask| id.contains(mask))
        .or((id.len() == 80 && id.contains("...")).then_some("..."))
}

/// Whether an id was printed in full.
pub fn is_whole(id: &str) -> bool {
    gap_in(id).is_none() && !id.contains('\u{fffd}')
}
