//! Finds the blocks and arguments of the engine's own language that tfbelay does not know, as from a later engine.
//! Such a setting may change what the engine does to an object, so the replay leaves that object alone.
//!
//! The lists are those of Terraform 1.16 and OpenTofu 1.12.

use super::references::{self, Reference};
use crate::engine::config::{Block, Config, child_key, module_prefix};
use std::collections::BTreeSet;

const TOP_LEVEL: &[&str] = &[
    "action",
    "check",
    "data",
    "ephemeral",
    "language",
    "locals",
    "output",
    "provider",
    "terraform",
    "variable",
];
const MODULE: &[&str] = &[
    "_",
    "count",
    "depends_on",
    "for_each",
    "ignore_nested_deprecations",
    "lifecycle",
    "providers",
    "source",
    "version",
];
const MOVED: &[&str] = &["from", "to"];
const IMPORT: &[&str] = &["for_each", "id", "identity", "provider", "to"];
const REMOVED: &[&str] = &["connection", "from", "lifecycle", "provisioner"];
const LIFECYCLE: &[&str] = &[
    "action_trigger",
    "create_before_destroy",
    "destroy",
    "enabled",
    "ignore_changes",
    "postcondition",
    "precondition",
    "prevent_destroy",
    "replace_triggered_by",
];
const ACTION_TRIGGER: &[&str] = &["actions", "condition", "events", "on_failure"];

/// The resources and modules that an unknown setting touches, by address without keys. Only a provider's schema
/// can tell an unknown argument of a resource from one of its own, so the replay does that.
pub fn touched(config: &Config) -> BTreeSet<String> {
    let mut touched = BTreeSet::new();
    for (key, module) in &config.modules {
        for block in module.blocks.iter().filter(|block| !is_understood(config, key, block)) {
            touched.extend(subjects(block).iter().map(|name| module_prefix(key) + name));
        }
    }
    touched
}

pub fn is_understood(config: &Config, module: &str, block: &Block) -> bool {
    let has_known_names = match &*block.kind {
        "resource" => true,
        "module" => {
            let child = child_key(module, block.label(0));
            let is_variable = |name| config.find(&child, &format!("variable.{name}")).is_some();
            block.names().all(|name| MODULE.contains(&name) || is_variable(name))
        }
        "moved" => has_only(block, MOVED),
        "import" => has_only(block, IMPORT),
        "removed" => has_only(block, REMOVED),
        kind => return TOP_LEVEL.contains(&kind),
    };
    has_known_names && block.blocks_of("lifecycle").all(is_lifecycle_understood)
}

fn is_lifecycle_understood(lifecycle: &Block) -> bool {
    let needs_evaluating =
        |name: &str| lifecycle.attributes.contains_key(name) && lifecycle.flag(name).is_none();
    let is_trigger_understood = |trigger: &Block| {
        let on_failure =
            trigger.attributes.get("on_failure").map(|mode| references::keyword(mode).unwrap_or_default());
        has_only(trigger, ACTION_TRIGGER)
            && on_failure.is_none_or(|mode| matches!(&*mode, "continue" | "halt" | "taint"))
    };
    // The replay can do without `create_before_destroy`, since it deposes an object only on evidence.
    has_only(lifecycle, LIFECYCLE)
        && !needs_evaluating("destroy")
        && lifecycle.blocks_of("action_trigger").all(is_trigger_understood)
}

fn has_only(block: &Block, known: &[&str]) -> bool {
    block.names().all(|name| known.contains(&name))
}

/// The resources and modules that a block is about, relative to its module.
fn subjects(block: &Block) -> Vec<String> {
    if matches!(&*block.kind, "resource" | "module") {
        return vec![block.name()];
    }
    let whole_arguments = block.attributes.values().filter_map(Reference::of_maybe_quoted);
    let subject = |reference: Reference| {
        let as_address = reference.block().map(|address| address.block());
        as_address.or_else(|| Some(reference.resource()?.0))
    };
    whole_arguments.chain(references::in_block(block)).filter_map(subject).collect()
}
