//! Marks the secrets of objects that the `import` command has brought in.
//!
//! That command does not look at an object's arguments, so the state does not say which of them come from a secret, and
//! a plan that changes or destroys the object would print them. A plan of the imported object does know.

use super::{importer::Importer, schema::ObjectTypes};
use crate::engine::{
    address::{Address, type_of},
    client::Log,
    document::Document,
    failure::Failure,
    plan::Plan,
};
use nix::{sys::stat::Mode, unistd::mkfifo};
use serde_json::{Value, json};
use std::{collections::BTreeMap, fs, path::Path, thread};

pub fn add(importer: &mut Importer, addresses: &[&str], types: &ObjectTypes) -> Result<(), Failure> {
    // Such a run may have a state still to push, and a write would take that state's serial.
    if importer.has_left_work() {
        return Err(Failure::other("an import has not ended in order"));
    }
    let scratch = importer.scratch()?;
    let file = scratch.path().join("marks.tfplan");
    // The engine refuses targets that leave out a pending `moved` block.
    let plan = make_plan(importer, addresses, &file).or_else(|_| make_plan(importer, &[], &file))?;
    let mut secrets = BTreeMap::new();
    for entry in plan.entries().iter().filter(|it| it.deposed.is_none() && addresses.contains(&&*it.address))
    {
        let (before, after) = (&entry.change.before_sensitive, &entry.change.after_sensitive);
        let paths = new_marks(&types.of(&type_of(&entry.address)), before, after, Vec::new());
        if let Some(address) = Address::parse(&entry.address).filter(|_| !paths.is_empty()) {
            secrets.insert(address, paths);
        }
    }
    if secrets.is_empty() {
        return Ok(());
    }
    if !importer.can_push() {
        return Err(Failure::other("`state push` cannot write the file that the run used"));
    }

    let state = importer.ask(|client, limits| client.pull_with(limits))?;
    let mut document =
        Document::parse(&state).ok_or_else(|| Failure::other("the state has an unknown shape"))?;
    for object in document.entries.iter_mut().filter(|object| !object.is_deposed()) {
        let Some(paths) = secrets.remove(&object.address) else { continue };
        let mut marks: Vec<Value> = object.get("sensitive_attributes").unwrap_or_default();
        marks.extend(paths);
        object.set("sensitive_attributes", Some(marks));
    }
    // If a rival writes meanwhile, this serial is taken, and the engine refuses the push.
    document.serial += 1;
    push(importer, document.to_bytes(""), &scratch.path().join("marked.tfstate"))
}

/// The paths, as a state spells them, that are sensitive `after` and not `before`, in a value of this type at `path`.
/// Only the type tells a map's key from an object's attribute.
fn new_marks(its_type: &Value, before: &Value, after: &Value, path: Vec<Value>) -> Vec<Value> {
    if *before == true || !has_mark(after) {
        return Vec::new();
    }
    let below = |step: Value| [&path[..], &[step]].concat();
    let index =
        |key: Value, kind: &str| below(json!({"type": "index", "value": {"value": key, "type": kind}}));
    let (mut marks, inner) = (Vec::new(), &its_type[1]);
    match (its_type[0].as_str(), after) {
        (Some("object"), Value::Object(fields)) => {
            for (name, after) in fields {
                let path = below(json!({"type": "get_attr", "value": name}));
                marks.extend(new_marks(&inner[name], &before[name], after, path));
            }
        }
        (Some("map"), Value::Object(fields)) => {
            for (key, after) in fields {
                marks.extend(new_marks(inner, &before[key], after, index(json!(key), "string")));
            }
        }
        // The plan has a list in the configuration's order, and the import gave it in the cloud's.
        (Some("list"), Value::Array(items)) if items.len() == 1 && before.get(1).is_none() => {
            marks.extend(new_marks(inner, &before[0], &items[0], index(json!(0), "number")));
        }
        // A sensitive value, or else one in which no path is sure to lead to the secret.
        _ if before != after => marks.push(path.into()),
        _ => {}
    }
    marks
}

fn has_mark(marks: &Value) -> bool {
    match marks {
        Value::Array(items) => items.iter().any(has_mark),
        Value::Object(fields) => fields.values().any(has_mark),
        other => *other == true,
    }
}

fn make_plan(importer: &mut Importer, targets: &[&str], file: &Path) -> Result<Plan, Failure> {
    let flags = importer.plan_flags(targets.iter().copied(), file);
    importer
        .ask(|client, limits| client.plan(&flags, Log::Errors, "/dev/null".as_ref(), limits))?
        .into_result()?;
    importer.show(file)
}

/// The state goes through a pipe, since the user may keep it encrypted on every disk.
fn push(importer: &mut Importer, state: Vec<u8>, pipe: &Path) -> Result<(), Failure> {
    mkfifo(pipe, Mode::S_IRUSR | Mode::S_IWUSR)
        .map_err(|error| Failure::other(format!("cannot make a pipe: {error}")))?;
    let path = pipe.to_owned();
    // Nothing waits for this thread, since an engine that fails early never opens the pipe.
    thread::spawn(move || fs::write(path, state));

    // OpenTofu may need the variables to encrypt the state. Terraform's older versions refuse them here.
    let variables =
        if importer.engine()?.is_opentofu { importer.client.variables.clone() } else { Vec::new() };
    let finished = importer.supervise("state push", variables, vec![pipe.to_string_lossy().into_owned()])?;
    Importer::failure_of(&finished).map_or(Ok(()), Err)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_secret_part_of_a_value_is_marked() {
        let block = json!({
            "attributes": {
                "generated": {"type": "string"},
                "any": {"type": "dynamic"},
                "nested": {"nested_type": {"nesting_mode": "single", "attributes": {"key": {"type": "string"}}}},
            },
            "block_types": {"rule": {"nesting_mode": "list", "block": {"attributes": {"tags": {"type": ["map", "string"]}}}}},
        });
        let schemas = json!({"provider_schemas": {"p": {"resource_schemas": {"x": {"block": block}}}}});
        let its_type = ObjectTypes::parse(schemas.to_string().as_bytes()).of("x");
        let after = json!({"generated": true, "any": {"a": true}, "nested": {"key": true}, "rule": [{"tags": {"a": true}}]});

        let attribute = |name: &str| json!({"type": "get_attr", "value": name});
        let index = |key: Value, kind: &str| json!({"type": "index", "value": {"value": key, "type": kind}});
        assert_eq!(
            new_marks(&its_type, &json!({"generated": true}), &after, Vec::new()),
            [
                json!([attribute("any")]),
                json!([attribute("nested"), attribute("key")]),
                json!([
                    attribute("rule"),
                    index(json!(0), "number"),
                    attribute("tags"),
                    index(json!("a"), "string")
                ]),
            ]
        );
    }

    #[test]
    fn a_list_whose_order_may_differ_is_marked_whole() {
        let list = json!(["list", "string"]);
        for (before, after) in
            [(json!([false, false]), json!([false, true])), (json!([false, false]), json!([true]))]
        {
            assert_eq!(new_marks(&list, &before, &after, Vec::new()), [json!([])]);
        }
    }
}
