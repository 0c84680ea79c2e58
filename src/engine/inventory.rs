//! The objects that a state tracks. Stored, it holds addresses and hashes, and no value.

use super::address;
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Inventory(BTreeMap<String, Vec<Object>>);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Object {
    /// What the engine prints for it: its `id`, or else its `name`.
    #[serde(skip)]
    pub label: Option<String>,
    /// It is tainted, and the state marks its label as sensitive. No report may show that label.
    #[serde(skip)]
    pub is_label_secret: bool,
    /// A hash of its label, or of its attributes when it has none. It lasts through an update.
    pub identity: u64,
    /// A hash of its attributes, with [`Detail::Content`].
    pub content: u64,
    pub tainted: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    Identity,
    Content,
}

#[derive(Deserialize)]
struct State<'a> {
    #[serde(borrow)]
    resources: Option<Vec<Resource<'a>>>,
    modules: Option<Vec<OldModule<'a>>>,
}

#[derive(Deserialize)]
struct Resource<'a> {
    module: Option<String>,
    mode: String,
    #[serde(rename = "type")]
    kind: String,
    name: String,
    #[serde(borrow)]
    instances: Option<Vec<Instance<'a>>>,
}

#[derive(Deserialize)]
struct Instance<'a> {
    index_key: Option<serde_json::Value>,
    status: Option<String>,
    #[serde(borrow, alias = "attributes_flat")]
    attributes: Option<&'a RawValue>,
    sensitive_attributes: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct OldModule<'a> {
    path: Option<Vec<String>>,
    #[serde(borrow)]
    resources: Option<BTreeMap<String, OldResource<'a>>>,
}

#[derive(Deserialize)]
struct OldResource<'a> {
    #[serde(borrow)]
    primary: Option<OldInstance<'a>>,
    deposed: Option<Vec<OldInstance<'a>>>,
}

#[derive(Deserialize)]
struct OldInstance<'a> {
    id: Option<String>,
    tainted: Option<bool>,
    #[serde(borrow)]
    attributes: Option<&'a RawValue>,
}

impl Inventory {
    /// Lists the managed objects of a valid, unencrypted state.
    pub fn of(bytes: &[u8], detail: Detail) -> Option<Self> {
        let state: State = serde_json::from_slice(bytes).ok()?;
        let mut inventory = Self::default();
        for resource in state.resources.unwrap_or_default() {
            if resource.mode == "managed" {
                inventory.add_resource(resource, detail);
            }
        }
        for module in state.modules.unwrap_or_default() {
            inventory.add_old_module(module, detail);
        }
        Some(inventory)
    }

    fn add_resource(&mut self, resource: Resource, detail: Detail) {
        let module = match resource.module {
            Some(module) if !module.is_empty() => module + ".",
            _ => String::new(),
        };
        for instance in resource.instances.unwrap_or_default() {
            let key = match instance.index_key {
                Some(serde_json::Value::String(key)) => format!("[{}]", address::quote(&key)),
                Some(index) => format!("[{index}]"),
                None => String::new(),
            };
            let tainted = instance.status.as_deref() == Some("tainted");
            let mut object =
                Object::new(instance.attributes.and_then(label), instance.attributes, tainted, detail);
            object.is_label_secret =
                tainted && is_label_secret(instance.attributes, instance.sensitive_attributes);
            self.add(&format!("{module}{}.{}{key}", resource.kind, resource.name), object);
        }
    }

    /// States of versions 1 to 3 list their resources by module.
    fn add_old_module(&mut self, module: OldModule, detail: Detail) {
        // Each path starts with "root".
        let prefix: String =
            module.path.iter().flatten().skip(1).map(|name| format!("module.{name}.")).collect();
        for (name, resource) in module.resources.unwrap_or_default() {
            if name.starts_with("data.") {
                continue;
            }
            for old in resource.primary.into_iter().chain(resource.deposed.unwrap_or_default()) {
                let object = Object::new(old.id, old.attributes, old.tainted == Some(true), detail);
                self.add(&format!("{prefix}{name}"), object);
            }
        }
    }

    fn add(&mut self, address: &str, object: Object) {
        // Nearly every address has one object, and a large state has many addresses.
        let objects = self.0.entry(address::canonical(address)).or_insert_with(|| Vec::with_capacity(1));
        objects.push(object);
    }

    /// As [`Self::of`], with each output as one more object, at `output.NAME`.
    pub fn with_outputs(bytes: &[u8]) -> Option<Self> {
        #[derive(Deserialize)]
        struct Outputs<'a> {
            #[serde(borrow)]
            outputs: Option<BTreeMap<String, &'a RawValue>>,
        }
        let mut inventory = Self::of(bytes, Detail::Content)?;
        let outputs = serde_json::from_slice::<Outputs>(bytes).ok().and_then(|state| state.outputs);
        for (name, value) in outputs.unwrap_or_default() {
            let object = Object::new(None, Some(value), false, Detail::Content);
            inventory.0.insert(format!("output.{name}"), vec![object]);
        }
        Some(inventory)
    }

    /// The current and the deposed objects at an address. The engine moves a lone object between
    /// `a.b` and `a.b[0]` by itself, and 0.11 prints one for the other.
    pub fn at(&self, address: &str) -> &[Object] {
        let twin = || match address.strip_suffix("[0]") {
            Some(without_index) => self.0.get(without_index),
            None => self.0.get(&format!("{address}[0]")),
        };
        self.0.get(address).or_else(twin).map_or(&[], Vec::as_slice)
    }

    pub fn objects(&self) -> impl Iterator<Item = (&str, &Object)> {
        self.0.iter().flat_map(|(address, objects)| objects.iter().map(move |object| (&**address, object)))
    }

    /// Whether exactly this object is here. Both need [`Detail::Content`].
    pub fn holds(&self, address: &str, object: &Object) -> bool {
        let same = |other: &Object| (other.content, other.tainted) == (object.content, object.tainted);
        self.0.get(address).is_some_and(|objects| objects.iter().any(same))
    }

    /// Whether this object is here, perhaps updated since.
    pub fn tracks(&self, address: &str, object: &Object) -> bool {
        self.at(address).iter().any(|other| other.identity == object.identity)
    }

    /// The addresses at which the two are not the same.
    pub fn differences(&self, other: &Self) -> Vec<String> {
        let ours = self.objects().filter(|(address, object)| !other.holds(address, object));
        let theirs = other.objects().filter(|(address, object)| !self.holds(address, object));
        let addresses: std::collections::BTreeSet<_> =
            ours.chain(theirs).map(|(address, _)| address).collect();
        addresses.into_iter().map(str::to_owned).collect()
    }
}

impl Object {
    fn new(label: Option<String>, attributes: Option<&RawValue>, tainted: bool, detail: Detail) -> Self {
        let content = match attributes {
            Some(json) if detail == Detail::Content || label.is_none() => hash(&without_layout(json.get())),
            _ => 0,
        };
        let identity = label.as_ref().map_or(content, |label| hash(label.as_bytes()));
        Self { label, is_label_secret: false, identity, content, tainted }
    }

    /// Whether its attributes were hashed, so that [`Inventory::holds`] can see a change in them.
    pub fn has_content(&self) -> bool {
        self.content != 0
    }

    /// It works for a stored object too, which has only the hash of its label.
    pub fn has_label(&self, label: &str) -> bool {
        self.identity == hash(label.as_bytes())
    }
}

/// Whether this is an address that [`Inventory::with_outputs`] gave to an output.
pub fn is_output(address: &str) -> bool {
    address.starts_with("output.")
}

fn label(attributes: &RawValue) -> Option<String> {
    #[derive(Deserialize)]
    struct Names<'a> {
        #[serde(borrow)]
        id: Option<&'a RawValue>,
        name: Option<&'a RawValue>,
    }
    let names: Names = serde_json::from_str(attributes.get()).ok()?;
    [names.id, names.name].into_iter().flatten().find_map(|value| serde_json::from_str(value.get()).ok())
}

fn is_label_secret(attributes: Option<&RawValue>, sensitive_paths: Option<&RawValue>) -> bool {
    let parse = |json: Option<&RawValue>| -> serde_json::Value {
        json.and_then(|json| serde_json::from_str(json.get()).ok()).unwrap_or_default()
    };
    let label = if parse(attributes)["id"].is_string() { "id" } else { "name" };
    parse(sensitive_paths).as_array().into_iter().flatten().any(|path| path[0]["value"] == label)
}

/// The first eight bytes of the SHA-256.
fn hash(bytes: &[u8]) -> u64 {
    digest(&SHA256, bytes).as_ref().iter().take(8).fold(0, |hash, byte| hash << 8 | u64::from(*byte))
}

/// Drops the white space outside strings, because Terraform indents its state and OpenTofu does not.
fn without_layout(json: &str) -> Vec<u8> {
    let (mut in_string, mut escaped) = (false, false);
    let mut bytes = json.as_bytes().to_vec();
    bytes.retain(|byte| {
        in_string ^= *byte == b'"' && !escaped;
        escaped = *byte == b'\\' && !escaped;
        in_string || !byte.is_ascii_whitespace()
    });
    bytes
}

/// A state with these `(name, attributes)` instances of type `x`.
#[cfg(test)]
pub fn holding(objects: &[(&str, &str)]) -> Inventory {
    let resource = |(name, attributes): &(&str, &str)| {
        format!(
            r#"{{"mode":"managed","type":"x","name":"{name}","instances":[{{"attributes":{attributes}}}]}}"#
        )
    };
    let resources: Vec<_> = objects.iter().map(resource).collect();
    Inventory::of(format!(r#"{{"resources":[{}]}}"#, resources.join(",")).as_bytes(), Detail::Content)
        .unwrap()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn layout_is_no_difference_but_a_space_in_a_value_is() {
        let compact = holding(&[("a", r#"{"id":"1","v":"a\" b"}"#)]);
        assert!(compact.differences(&holding(&[("a", r#"{ "id": "1", "v": "a\" b" }"#)])).is_empty());
        assert_eq!(compact.differences(&holding(&[("a", r#"{"id":"1","v":"a\"b"}"#)])), ["x.a"]);
    }

    #[test]
    fn old_states_get_todays_addresses() {
        let state = r#"{"modules":[{"path":["root","m"],"resources":{
            "x.y.1":{"primary":{"id":"one"}},"data.x.z":{"primary":{"id":"read"}}}}]}"#;
        let inventory = Inventory::of(state.as_bytes(), Detail::Identity).unwrap();
        let listed: Vec<_> =
            inventory.objects().map(|(address, object)| (address, object.label.as_deref())).collect();
        assert_eq!(listed, [("module.m.x.y[1]", Some("one"))]);
    }

    #[test]
    fn a_stored_inventory_holds_no_value() {
        let stored =
            serde_json::to_string(&holding(&[("a", r#"{"id":"secret","password":"secret"}"#)])).unwrap();
        assert!(stored.contains("x.a") && !stored.contains("secret"));
    }
}
