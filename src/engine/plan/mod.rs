//! A plan as `show -json` gives it. It holds secrets: only addresses and attribute names may leave.

pub mod changes;
mod import_marks;
pub mod only_imports;

use super::address;
use serde::Deserialize;
use serde_json::{Map, Value};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Debug, Default, Deserialize)]
pub struct Plan {
    #[serde(default)]
    variables: Map<String, Value>,
    #[serde(default)]
    resource_changes: Vec<Entry>,
    #[serde(default)]
    output_changes: BTreeMap<String, Change>,
    #[serde(default)]
    pub configuration: Value,
    #[serde(default)]
    action_invocations: Vec<ActionInvocation>,
}

#[derive(Debug, Deserialize)]
struct ActionInvocation {
    address: String,
    /// Present if `-invoke` asked for it, and no resource's change.
    invoke_action_trigger: Option<Value>,
}

#[derive(Debug, Deserialize)]
pub struct Entry {
    pub address: String,
    mode: String,
    pub deposed: Option<String>,
    pub change: Change,
    action_reason: Option<String>,
}

#[derive(Debug, Deserialize)]
pub struct Change {
    pub actions: Vec<String>,
    #[serde(default)]
    pub before: Value,
    #[serde(default)]
    pub after: Value,
    #[serde(default)]
    pub after_unknown: Value,
    /// These two have the shape of the value, with `true` for each part that is sensitive.
    #[serde(default)]
    pub before_sensitive: Value,
    #[serde(default)]
    pub after_sensitive: Value,
    #[serde(default)]
    replace_paths: Vec<Vec<Value>>,
    pub importing: Option<Value>,
}

impl Plan {
    pub fn parse(json: &[u8]) -> Result<Self, String> {
        let mut plan: Self =
            serde_json::from_slice(json).map_err(|_| "the plan's JSON has an unknown shape")?;
        plan.resource_changes.retain(|entry| entry.mode == "managed");
        plan.resource_changes.iter_mut().for_each(|entry| entry.address = address::canonical(&entry.address));
        Ok(plan)
    }

    /// Every managed object that the plan looked at, changed or not.
    pub fn entries(&self) -> &[Entry] {
        &self.resource_changes
    }

    pub fn changes(&self) -> impl Iterator<Item = &Entry> {
        self.resource_changes.iter().filter(|entry| entry.action() != "no-op")
    }

    /// The address of the first `action` block that it invokes.
    pub fn first_action(&self) -> Option<&str> {
        self.action_invocations.first().map(|action| &*action.address)
    }

    /// Whether it was made with `-invoke`, which plans actions and nothing else.
    pub fn only_invokes(&self) -> bool {
        self.action_invocations.iter().any(|action| action.invoke_action_trigger.is_some())
    }

    pub fn imports(&self) -> impl Iterator<Item = &Entry> {
        self.resource_changes.iter().filter(|entry| entry.change.importing.is_some())
    }

    /// Whether an apply would change no object and no output, and invoke no action.
    pub fn only_imports(&self) -> bool {
        self.changes().all(|entry| entry.action() == "import")
            && self.changed_outputs().next().is_none()
            && self.action_invocations.is_empty()
    }

    /// Whether the object's block in the configuration has this argument.
    pub fn configures(&self, object: &str, argument: &str) -> bool {
        let path = address::without_keys(object);
        let (mut module, mut rest) = (&self.configuration["root_module"], &*path);
        while let Some((name, inside)) = rest.strip_prefix("module.").and_then(|call| call.split_once('.')) {
            (module, rest) = (&module["module_calls"][name]["module"], inside);
        }
        let mut blocks = module["resources"].as_array().into_iter().flatten();
        blocks.any(|block| block["address"] == rest && block["expressions"].get(argument).is_some())
    }

    /// Whether no resource and no output that it looked at would be left.
    pub fn destroys_everything(&self) -> bool {
        let changes = self.resource_changes.iter().map(|entry| &entry.change);
        !self.resource_changes.is_empty()
            && changes.chain(self.output_changes.values()).all(|change| change.actions == ["delete"])
    }

    /// The name and action of each output that changes.
    pub fn changed_outputs(&self) -> impl Iterator<Item = (&str, &str)> {
        let actions = self
            .output_changes
            .iter()
            .filter_map(|(name, change)| Some((&**name, &**change.actions.first()?)));
        actions.filter(|(_, action)| *action != "no-op")
    }

    /// The plan's variables as the content of a `.tfvars.json` file.
    pub fn variable_file(&self) -> String {
        let values = self
            .variables
            .iter()
            .filter_map(|(name, entry)| Some((name.clone(), entry.get("value")?.clone())));
        Value::from(values.collect::<Map<_, _>>()).to_string()
    }
}

impl Entry {
    pub fn does(&self, action: &str) -> bool {
        self.change.actions.iter().any(|step| step == action)
    }

    pub fn is_replaced_on_request(&self) -> bool {
        self.action_reason.as_deref() == Some("replace_by_request")
    }

    pub fn action(&self) -> &str {
        match &self.change.actions[..] {
            [only] if only == "no-op" && self.change.importing.is_some() => "import",
            [only] => only,
            _ => "replace",
        }
    }

    /// The attributes that force a replacement by going from one known value to another. Only top-level names.
    pub fn conflicting_attributes(&self) -> Vec<String> {
        let mut names = BTreeSet::new();
        for path in &self.change.replace_paths {
            let [before, after] = [&self.change.before, &self.change.after].map(|value| set_at(value, path));
            if before.is_some() && after.is_some() && before != after {
                names.extend(path.first().and_then(Value::as_str).map(str::to_owned));
            }
        }
        names.into_iter().collect()
    }

    /// The attributes that cause the change. Only top-level names: a key of a map is a value.
    pub fn attributes(&self) -> Vec<String> {
        let forcing = self.change.replace_paths.iter().filter_map(|path| path.first()?.as_str());
        let mut names: Vec<&str> = forcing.collect();
        if let (true, Some(before), Some(after)) =
            (names.is_empty(), self.change.before.as_object(), self.change.after.as_object())
        {
            names.extend(
                after
                    .iter()
                    .filter(|(name, value)| before.get(*name) != Some(value))
                    .map(|(name, _)| &**name),
            );
            // Then the cause is among the values that are not known yet.
            if names.is_empty() && self.action_reason.is_none() {
                let unknown = before.keys().filter(|name| !after.contains_key(*name) && *name != "id");
                names.extend(unknown.map(|name| &**name));
            }
        }
        names.sort_unstable();
        names.dedup();
        names.into_iter().map(str::to_owned).collect()
    }
}

/// The string or the number at this path. An import leaves empty what its provider cannot read back.
fn set_at<'a>(value: &'a Value, path: &[Value]) -> Option<&'a Value> {
    let part = path.iter().try_fold(value, |value, step| match step.as_u64() {
        Some(index) => value.get(index as usize),
        None => value.get(step.as_str()?),
    })?;
    let is_set = part.as_str().is_some_and(|text| !text.is_empty())
        || part.as_f64().is_some_and(|number| number != 0.0);
    is_set.then_some(part)
}
