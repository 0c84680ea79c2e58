//! The facts that a saved plan has evaluated already.

use super::{Facts, PathStep, PlannedChange, SavedPlan};
use crate::engine::{
    address,
    config::{
        Error,
        load::{open_plan, plan_member},
    },
    plan::changes::{Plan, Selector},
};
use prost::Message;
use std::path::Path;

const NO_CHANGE: i32 = 0;
/// No change, a read, an update, a destroy and a plain forget. Any other action may create an object.
const NOT_CREATING: [i32; 5] = [NO_CHANGE, 2, 3, 5, 8];
const CREATE_THEN_DELETE: i32 = 7;
/// A plain forget, and the replacement that forgets in Terraform and in OpenTofu.
const FORGETTING: [i32; 3] = [8, 9, 10];

pub fn add_to(facts: &mut Facts, path: &Path) -> Result<(), Error> {
    let mut archive = open_plan(path)?;
    let state = String::from_utf8(plan_member(&mut archive, "tfstate")?).map_err(|_| Error::ClosedPlan)?;
    let plan = Plan::decode(&*plan_member(&mut archive, "tfplan")?).map_err(|_| Error::ClosedPlan)?;
    let saved = facts.plan.insert(SavedPlan { state, ..SavedPlan::default() });
    for resource in plan.resource_changes.into_iter().filter(|resource| resource.deposed_key.is_empty()) {
        let paths = resource.change.after_sensitive_paths.iter();
        let address = address::canonical(&resource.address);
        if !resource.previous_address.is_empty() && resource.previous_address != resource.address {
            facts.planned_moves.insert(address::canonical(&resource.previous_address), address.clone());
        }
        if !NOT_CREATING.contains(&resource.change.action) {
            facts.planned_creates.push(address.clone());
        }
        let after = resource.change.values.last().filter(|_| resource.change.action != NO_CHANGE);
        let after = after.map_or(&[][..], |value| &value.msgpack);
        let is_built_in = resource.provider.contains("terraform.io/builtin/terraform");
        let change = PlannedChange {
            unknown: unknown_attributes(after),
            built_in_value: if is_built_in { after.to_vec() } else { Vec::new() },
            provider: resource.provider,
            create_before_destroy: resource.change.action == CREATE_THEN_DELETE,
            forget: FORGETTING.contains(&resource.change.action),
            sensitive: paths.map(|path| path.steps.iter().map(path_step).collect()).collect(),
        };
        saved.changes.insert(address, change);
    }
    Ok(())
}

fn unknown_attributes(mut msgpack: &[u8]) -> Vec<String> {
    let Ok(rmpv::Value::Map(attributes)) = rmpv::decode::read_value(&mut msgpack) else { return Vec::new() };
    let unknown = attributes.iter().filter(|(_, value)| has_unknown(value));
    unknown.filter_map(|(name, _)| name.as_str().map(str::to_owned)).collect()
}

/// The engine writes an unknown value as an extension of msgpack.
pub fn has_unknown(packed: &rmpv::Value) -> bool {
    match packed {
        rmpv::Value::Ext(..) => true,
        rmpv::Value::Array(items) => items.iter().any(has_unknown),
        rmpv::Value::Map(entries) => entries.iter().any(|(_, item)| has_unknown(item)),
        _ => false,
    }
}

fn path_step(selector: &Selector) -> PathStep {
    if let Some(name) = &selector.attribute_name {
        return PathStep::Name(name.clone());
    }
    // A key is stored with its type, as `[TYPE, KEY]`.
    let typed = rmpv::decode::read_value(&mut &*selector.element_key.msgpack).unwrap_or(rmpv::Value::Nil);
    let key = typed.as_array().and_then(|pair| pair.get(1)).unwrap_or(&typed);
    match (key.as_str(), key.as_u64()) {
        (Some(name), _) => PathStep::Name(name.to_owned()),
        (_, Some(index)) => PathStep::Index(index),
        _ => PathStep::Any,
    }
}
