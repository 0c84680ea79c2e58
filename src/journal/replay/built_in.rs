//! Replays the changes to `terraform_data`, which is part of the engine and so makes no call.
//!
//! Its id comes from the engine's `Creation complete`, and its arguments from the saved plan or from constants
//! in the configuration. Where they cannot be had exactly, the object is left out.

use super::{
    Context, Replay,
    objects::{Objects, Standing},
    schema::{Schema, Type},
    value::{self, Attributes},
};
use crate::{
    engine::{
        address::Address,
        document::Entry,
        output::{Action, intent::Intent},
    },
    journal::facts::has_unknown,
};
use serde_json::value::{RawValue, to_raw_value};
use std::collections::{BTreeMap, BTreeSet};

const TYPE: &str = "terraform_data";
const PROVIDER: &str = r#"provider["terraform.io/builtin/terraform"]"#;
const SHAPE: &str =
    r#"["object",{"id":"string","input":"dynamic","output":"dynamic","triggers_replace":"dynamic"}]"#;

impl Replay<'_> {
    /// The objects that take a value from the `terraform_data` at this address, or are replaced along with it.
    pub fn users_of_built_in(&self, address: &str) -> Vec<String> {
        let Some(address) = Address::parse(address).filter(|address| address.type_name() == TYPE) else {
            return Vec::new();
        };
        let block = address.block();
        let users = self.objects.in_state().map(|object| &object.entry.address).filter(|user| {
            self.context.resource(user).is_some_and(|user| user.built_in_inputs.contains(&block))
        });
        users.collect::<BTreeSet<_>>().into_iter().map(Address::to_string).collect()
    }
}

pub fn apply(context: &Context, objects: &mut Objects) {
    let changed = context.finished.keys().map(|(address, _)| address);
    for address in BTreeSet::from_iter(changed.filter(|address| address.type_name() == TYPE)) {
        if is_clear(context, objects, address) {
            replay_at(context, objects, address);
        }
    }
}

/// Whether the plan bears the engine's lines out, and those lines can only be about the objects that are known.
fn is_clear(context: &Context, objects: &Objects, address: &Address) -> bool {
    let is_in_saved_plan = context.planned(address).is_some_and(|planned| !planned.built_in_value.is_empty());
    // An object that is imported, or converted from another type, is not among those that are known.
    let has_unknown_object =
        objects.current_at(address).is_none() && context.intends(address, &Intent::Replace);
    (is_in_saved_plan || context.intents.contains_key(address))
        && !has_unknown_object
        && context.facts.understands(&address.block())
        && objects.at(address).all(|number| !objects[number].entry.is_deposed())
}

fn replay_at(context: &Context, objects: &mut Objects, address: &Address) {
    let mut old = objects.current_at(address);
    if context.has_finished(address, Action::Delete)
        && let Some(destroyed) = old.take()
    {
        objects[destroyed].standing = Standing::Removed;
        objects.note_change(Action::Delete, destroyed, false);
    }
    if let Some(Some(id)) = context.finished.get(&(address.clone(), Action::Create))
        && is_uuid(id)
        && (old.is_none() || context.creates_first(address))
        && let Some(attributes) = attributes(context, address, id, Action::Create)
    {
        if let Some(old) = old {
            objects[old].entry.set("deposed", Some(&crate::engine::digest(id)[..8]));
        }
        let new = objects.add(Entry::at(address.clone()), attributes.fingerprint, Standing::InState);
        write(context, objects, new, &attributes);
        objects.note_change(Action::Create, new, false);
    } else if context.has_finished(address, Action::Update)
        && let Some(updated) = old
        && let Some(id) = value::id_in(&objects[updated].entry.attributes())
        && let Some(attributes) = attributes(context, address, &id, Action::Update)
    {
        write(context, objects, updated, &attributes);
        objects.note_change(Action::Update, updated, false);
    }
}

/// The engine's id always is one. Anything else has been masked or cut short on its way.
fn is_uuid(id: &str) -> bool {
    id.split('-').map(str::len).eq([8, 4, 4, 4, 12]) && id.chars().all(|c| c == '-' || c.is_ascii_hexdigit())
}

fn attributes(context: &Context, address: &Address, id: &str, action: Action) -> Option<Attributes> {
    let resource = context.resource(address).filter(|resource| !resource.never_destroyed)?;
    let from_plan = context.planned(address).and_then(|planned| planned_arguments(&planned.built_in_value));
    let [input, triggers_replace] = from_plan.or_else(|| {
        // An update may keep an argument's old value.
        let constants =
            resource.constants.as_ref().filter(|_| action == Action::Create || !resource.ignores_changes)?;
        Some([to_raw_value(&constants.input).ok()?, to_raw_value(&constants.triggers_replace).ok()?])
    })?;
    let fields = BTreeMap::from([
        ("id", to_raw_value(id).ok()?),
        ("input", input.clone()),
        ("output", input),
        ("triggers_replace", triggers_replace),
    ]);
    Some(context.stored(TYPE, to_raw_value(&fields).ok()?))
}

/// `input` and `triggers_replace`, if the plan knew them and the object has no other argument.
fn planned_arguments(msgpack: &[u8]) -> Option<[Box<RawValue>; 2]> {
    let planned = value::unpack(msgpack).ok()?;
    let is_usual =
        |name: &rmpv::Value| matches!(name.as_str(), Some("id" | "input" | "output" | "triggers_replace"));
    if !planned.as_map()?.iter().all(|(name, value)| is_usual(name) || value.is_nil()) {
        return None;
    }
    let argument = |name: &str| {
        let known = Some(&planned[name]).filter(|value| !has_unknown(value))?;
        value::packed_to_json(known, &Type::Dynamic).ok()
    };
    Some([argument("input")?, argument("triggers_replace")?])
}

fn write(context: &Context, objects: &mut Objects, number: usize, attributes: &Attributes) {
    let object = Type::parse(SHAPE.as_bytes()).expect("the shape is a type");
    objects.set_attributes(number, attributes);
    let entry = &mut objects[number].entry;
    entry.provider = PROVIDER.to_owned();
    entry.set("schema_version", Some(0));
    context.set_configured(entry);
    context.set_sensitive(entry, &Schema { version: 0, object, identity: None });
}
