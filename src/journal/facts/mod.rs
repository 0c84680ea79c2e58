//! What a provider's calls do not say about a resource. It goes into the journal as JSON, so the names here
//! are a stored format.

mod built_in;
mod capture;
mod dependencies;
mod marks;
mod providers;
mod references;
mod saved_plan;
mod sensitivity;
mod templates;
#[cfg(test)]
mod tests;
mod unknown;

pub use capture::capture;
pub use saved_plan::has_unknown;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};

/// The name in an `Origin::Attribute` that stands for all of a resource's attributes.
pub const ANY_ATTRIBUTE: &str = "*";

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Facts {
    /// The managed resources, by address without keys.
    pub resources: BTreeMap<String, Resource>,
    /// The module calls, by address without keys.
    pub calls: BTreeMap<String, Repetition>,
    pub moves: Vec<Move>,
    /// The moves that the engine itself has worked out: each object's new address, by its old one.
    pub planned_moves: BTreeMap<String, String>,
    /// The resources and modules that a `removed` block takes out of the state and does not destroy.
    pub forgotten: Vec<String>,
    pub imports: Vec<Import>,
    pub plan: Option<SavedPlan>,
    pub encryption: Encryption,
    /// The types whose attributes flow into a resource. That of a data source starts with `data.`.
    pub traced_types: BTreeSet<String>,
    /// The addresses at which a saved plan creates an object.
    pub planned_creates: Vec<String>,
    /// The resources and modules that are touched by a setting that tfbelay does not know.
    pub not_understood: BTreeSet<String>,
}

/// The part of the facts that the relay reads. The rest can hold a whole state.
#[derive(Deserialize)]
pub struct RelayFacts {
    pub traced_types: BTreeSet<String>,
    pub planned_creates: Vec<String>,
}

/// Where OpenTofu got its settings for encryption. A state file that tfbelay writes needs the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Encryption {
    #[default]
    None,
    Configuration,
    /// `TF_ENCRYPTION`, perhaps as well as the configuration.
    Environment,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Resource {
    /// `None` if it cannot be told without evaluating the configuration.
    pub provider: Option<Provider>,
    /// Every resource that this one depends on, directly or not.
    pub dependencies: BTreeSet<String>,
    /// Set on this resource, or inherited from one that depends on it.
    pub create_before_destroy: bool,
    /// `lifecycle { destroy = false }`: a replaced object is forgotten.
    pub never_destroyed: bool,
    /// After a create it runs a provisioner, or an action whose failure taints the object.
    #[serde(rename = "provisioners")]
    pub taints_unless_finished: bool,
    /// It has an `action_trigger`.
    pub has_actions: bool,
    pub ignores_changes: bool,
    /// Those of its `arguments` that `ignore_changes` covers, whole or in part.
    pub ignored_arguments: BTreeSet<String>,
    pub repetition: Repetition,
    pub sensitive: BTreeSet<Mark>,
    /// The names of its arguments and nested blocks, without the meta-arguments.
    pub arguments: BTreeSet<String>,
    pub constants: Option<Constants>,
    /// Each `terraform_data` whose values reach this resource, or trigger its replacement.
    pub built_in_inputs: BTreeSet<String>,
}

/// The arguments of a `terraform_data`, in the JSON of a state.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Constants {
    pub input: Value,
    pub triggers_replace: Value,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Repetition {
    #[default]
    Single,
    Count,
    ForEach,
}

/// A `provider` block.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Provider {
    /// `NAMESPACE/TYPE`, in lower case.
    pub source: String,
    /// The module that has the block, as in `module.a.`. Empty for the root.
    pub module: String,
    pub alias: Option<String>,
    /// Which instance, where OpenTofu repeats the block with `for_each`.
    pub key: Option<ProviderKey>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ProviderKey {
    Literal(String),
    /// The key of this part of the object's address, counted from the outermost module.
    OfPart(usize),
}

/// A part of a value that is sensitive if its origin is.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Mark {
    pub path: Vec<PathStep>,
    pub origin: Origin,
    /// The engine may have this mark on parts of the value, where `nonsensitive` does not remove it.
    #[serde(skip)]
    pub may_lie_deeper: bool,
}

impl Mark {
    pub fn new(path: Vec<PathStep>, origin: Origin) -> Self {
        Self { path, origin, may_lie_deeper: false }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum PathStep {
    /// An attribute, or a map's key.
    Name(String),
    Index(u64),
    /// Every element.
    Any,
    /// The nested block at this place, or all of them. A type that allows one block has no such level.
    Block(Option<u64>),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Origin {
    /// A sensitive variable or output, or a call of `sensitive`.
    Sensitive,
    /// An attribute of a resource or a data source, which the provider's schema may call sensitive.
    Attribute { type_name: String, name: String },
    /// A whole resource, from which a later step may pick an attribute.
    Resource { module: String, name: String },
}

/// A `moved` block. It applies in every instance of the module that has it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Move {
    /// As in `module.a.`. Empty for the root.
    pub module: String,
    pub from: String,
    pub to: String,
}

/// An `import` block. The parts that need evaluating are `None`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Import {
    pub type_name: String,
    pub to: Option<String>,
    pub id: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct SavedPlan {
    /// The state that the plan applies to: refreshed, with its moves and imports made.
    pub state: String,
    /// By address. Changes to deposed objects are left out.
    pub changes: BTreeMap<String, PlannedChange>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct PlannedChange {
    /// The provider's address as a state has it, but without an instance's key.
    pub provider: String,
    pub create_before_destroy: bool,
    /// The object leaves the state and is not destroyed.
    pub forget: bool,
    pub sensitive: Vec<Vec<PathStep>>,
    /// The attributes that were not wholly known. The engine may find them sensitive once they are.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unknown: Vec<String>,
    /// For a `terraform_data`, its planned value in msgpack.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub built_in_value: Vec<u8>,
}

impl Facts {
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("facts have only strings as keys")
    }

    /// Whether a `removed` block forgets the resource with this address, which has no keys.
    pub fn forgets(&self, block: &str) -> bool {
        self.forgotten.iter().any(|removed| covers(removed, block))
    }

    /// Whether tfbelay knows every setting that touches the resource with this address, which has no keys.
    pub fn understands(&self, block: &str) -> bool {
        !self.not_understood.iter().any(|touched| covers(touched, block))
    }
}

/// Whether `outer` is the resource `block`, or a module around it.
fn covers(outer: &str, block: &str) -> bool {
    block.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// Whether the engine itself reads this argument or block of a resource, and not the provider.
fn is_meta_argument(name: &str) -> bool {
    matches!(
        name,
        "_" | "connection" | "count" | "depends_on" | "for_each" | "lifecycle" | "provider" | "provisioner"
    )
}
