//! Marks the secrets of imported objects.
//!
//! A provider's import does not know which of an object's values the configuration takes from a secret. The
//! engine records that only when it applies the object's planned change, and an import that is cut down applies
//! none. Without the marks, a later plan that changes or destroys the object would print those values.

use super::changes::{Plan, ResourceChange, Selector, ValuePath};
use crate::engine::{address::Address, document::Document};
use prost::Message;
use serde_json::{Value, json};
use std::{collections::BTreeMap, error::Error};

/// Returns `state` with the sensitive paths that `plan` has for each object that it imports.
pub fn added_to(state: &[u8], plan: &[u8]) -> Result<Vec<u8>, Box<dyn Error>> {
    let mut paths_by_address = BTreeMap::new();
    for ResourceChange { address, change, .. } in Plan::decode(plan)?.resource_changes {
        if change.importing.is_some() {
            let address = Address::parse(&address).ok_or("the plan has an address of an unknown form")?;
            paths_by_address.insert(address, change.after_sensitive_paths);
        }
    }
    let mut document = Document::parse(state).ok_or("the plan's state has an unknown shape")?;
    for object in document.entries.iter_mut().filter(|object| !object.is_deposed()) {
        let Some(paths) = paths_by_address.get(&object.address) else { continue };
        let mut marks: Vec<Value> = object.get("sensitive_attributes").unwrap_or_default();
        for mark in paths.iter().map(as_in_a_state) {
            if !marks.contains(&mark) {
                marks.push(mark);
            }
        }
        object.set("sensitive_attributes", Some(marks));
    }
    // The state in a plan always names its engine's version.
    Ok(document.to_bytes(""))
}

/// A state can spell only keys that are names or numbers. At any other, the whole collection is marked.
fn as_in_a_state(path: &ValuePath) -> Value {
    let spell = |step: &Selector| {
        if let Some(name) = &step.attribute_name {
            return Some(json!({"type": "get_attr", "value": name}));
        }
        let key = match rmpv::decode::read_value(&mut step.element_key.msgpack.as_slice()).ok()? {
            rmpv::Value::String(name) => json!({"value": name.as_str()?, "type": "string"}),
            index => json!({"value": index.as_u64()?, "type": "number"}),
        };
        Some(json!({"type": "index", "value": key}))
    };
    path.steps.iter().map_while(spell).collect()
}
