//! A state of version 4 as a flat list of objects. Fields that tfbelay does not know pass through unchanged.

use super::address::{Address, Key, Part};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, value::RawValue};
use std::collections::{BTreeMap, BTreeSet};

type Fields = BTreeMap<String, Box<RawValue>>;

/// The engine's order. `peek_serial` expects the serial near the start.
const FIRST_FIELDS: [&str; 5] = ["version", "terraform_version", "serial", "lineage", "outputs"];

#[derive(Clone, Default)]
pub struct Document {
    pub lineage: String,
    pub serial: u64,
    /// Managed objects and data sources.
    pub entries: Vec<Entry>,
    fields: Fields,
}

#[derive(Clone, Default)]
pub struct Entry {
    pub address: Address,
    /// Such as `module.m.provider["registry.terraform.io/hashicorp/aws"].west`.
    pub provider: String,
    /// `provider` comes from this run's configuration, and so outranks that of the resource's other objects.
    pub provider_is_new: bool,
    fields: Fields,
}

#[derive(Serialize, Deserialize)]
struct Resource {
    #[serde(default, skip_serializing_if = "String::is_empty")]
    module: String,
    mode: String,
    #[serde(rename = "type")]
    type_name: String,
    name: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    provider: String,
    instances: Option<Vec<Fields>>,
}

impl Document {
    /// No bytes are a state with nothing in it. `None` for anything but a plain state of version 4.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        if bytes.trim_ascii().is_empty() {
            return Some(Self::default());
        }
        let mut fields: Fields = serde_json::from_slice(bytes).ok()?;
        if get(&fields, "version") != Some(4) {
            return None;
        }
        let resources: Option<Vec<Resource>> = match fields.remove("resources") {
            Some(resources) => serde_json::from_str(resources.get()).ok()?,
            None => None,
        };
        let mut entries = Vec::new();
        for resource in resources.into_iter().flatten() {
            let mut address = Address::parse(&resource.module)?;
            let mode = if resource.mode == "managed" { String::new() } else { resource.mode + "." };
            address
                .0
                .push(Part { name: format!("{mode}{}.{}", resource.type_name, resource.name), key: None });
            for mut fields in resource.instances.into_iter().flatten() {
                let key = match get(&fields, "index_key") {
                    Some(Value::String(name)) => Some(Key::Name(name)),
                    Some(Value::Null) | None => None,
                    Some(index) => Some(Key::Index(index.as_u64()?)),
                };
                let provider = get(&fields, "provider").unwrap_or_else(|| resource.provider.clone());
                fields.remove("index_key");
                fields.remove("provider");
                entries.push(Entry {
                    address: address.clone().with_key(key),
                    provider,
                    provider_is_new: false,
                    fields,
                });
            }
        }
        let (lineage, serial) =
            (get(&fields, "lineage").unwrap_or_default(), get(&fields, "serial").unwrap_or(0));
        Some(Self { lineage, serial, entries, fields })
    }

    /// `engine_version` is used if the state names none.
    pub fn to_bytes(&self, engine_version: &str) -> Vec<u8> {
        let mut fields = self.fields.clone();
        fields.entry("terraform_version".into()).or_insert_with(|| raw(engine_version));
        fields.entry("outputs".into()).or_insert_with(|| raw(Fields::new()));
        fields.extend([
            ("version".into(), raw(4)),
            ("serial".into(), raw(self.serial)),
            ("lineage".into(), raw(&self.lineage)),
        ]);
        let first: Vec<_> = FIRST_FIELDS.iter().filter_map(|name| fields.remove_entry(*name)).collect();
        let mut text = String::from("{\n");
        for (name, value) in first.into_iter().chain(fields) {
            text += &format!("  {}: {value},\n", raw(name));
        }
        let resources = serde_json::to_string_pretty(&self.resources()).expect("all keys are strings");
        format!("{text}  \"resources\": {resources}\n}}\n").into_bytes()
    }

    fn resources(&self) -> Vec<Resource> {
        let mut groups: BTreeMap<Address, Vec<&Entry>> = BTreeMap::new();
        for entry in &self.entries {
            groups.entry(entry.address.clone().with_key(None)).or_default().push(entry);
        }
        groups.into_iter().filter_map(|(address, entries)| resource(address, entries)).collect()
    }
}

fn resource(mut address: Address, mut entries: Vec<&Entry>) -> Option<Resource> {
    entries.sort_by_cached_key(|entry| (entry.address.key().cloned(), entry.deposed_key()));
    // The engine loads a resource only if all its objects have one provider block. OpenTofu names the provider
    // in each object if they use instances of that block.
    let newest =
        *entries.iter().max_by_key(|entry| (entry.provider_is_new, !entry.provider_key().is_empty()))?;
    let (block, per_object) = (newest.provider_block(), !newest.provider_key().is_empty());

    let mut instances = Vec::with_capacity(entries.len());
    for entry in entries {
        let mut fields = entry.fields.clone();
        match entry.address.key() {
            Some(Key::Index(index)) => drop(fields.insert("index_key".into(), raw(index))),
            Some(Key::Name(name)) => drop(fields.insert("index_key".into(), raw(name))),
            None => {}
        }
        if per_object {
            fields.insert("provider".into(), raw(format!("{block}{}", entry.provider_key())));
        }
        instances.push(fields);
    }
    let last = address.0.pop()?;
    let mut words = last.name.rsplit('.').map(str::to_owned);
    Some(Resource {
        module: address.to_string(),
        name: words.next()?,
        type_name: words.next()?,
        mode: words.next().unwrap_or_else(|| "managed".into()),
        provider: if per_object { String::new() } else { block.to_owned() },
        instances: Some(instances),
    })
}

impl Entry {
    pub fn at(address: Address) -> Self {
        Self { address, ..Self::default() }
    }

    pub fn is_managed(&self) -> bool {
        !matches!(self.address.type_name(), "data" | "ephemeral")
    }

    /// The provider without the key of its instance.
    pub fn provider_block(&self) -> &str {
        let alias = self.provider.find("\"]").unwrap_or(self.provider.len());
        let key = self.provider[alias..].find('[').map_or(self.provider.len(), |place| alias + place);
        &self.provider[..key]
    }

    /// Such as `["eu"]`. Empty unless the object uses an instance of a provider block.
    fn provider_key(&self) -> &str {
        &self.provider[self.provider_block().len()..]
    }

    pub fn dependencies(&self) -> BTreeSet<String> {
        self.get("dependencies").unwrap_or_default()
    }

    pub fn set_dependencies(&mut self, dependencies: BTreeSet<String>) {
        self.set("dependencies", (!dependencies.is_empty()).then_some(dependencies));
    }

    /// Each path in `sensitive_attributes`, as JSON.
    pub fn marks(&self) -> BTreeSet<String> {
        let paths: Vec<Value> = self.get("sensitive_attributes").unwrap_or_default();
        paths.iter().map(Value::to_string).collect()
    }

    /// The oldest states have flat attributes.
    pub fn attributes(&self) -> Box<RawValue> {
        let attributes = self.fields.get("attributes").or(self.fields.get("attributes_flat"));
        attributes.cloned().unwrap_or_default()
    }

    pub fn deposed_key(&self) -> Option<String> {
        self.get("deposed")
    }

    pub fn is_deposed(&self) -> bool {
        self.fields.contains_key("deposed")
    }

    pub fn is_tainted(&self) -> bool {
        self.get::<String>("status").as_deref() == Some("tainted")
    }

    pub fn get<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        get(&self.fields, name)
    }

    /// `None` removes the field.
    pub fn set(&mut self, name: &str, value: Option<impl Serialize>) {
        match value {
            Some(value) => drop(self.fields.insert(name.to_owned(), raw(value))),
            None => self.remove(name),
        }
    }

    pub fn remove(&mut self, name: &str) {
        self.fields.remove(name);
    }
}

fn get<T: DeserializeOwned>(fields: &Fields, name: &str) -> Option<T> {
    serde_json::from_str(fields.get(name)?.get()).ok()
}

fn raw(value: impl Serialize) -> Box<RawValue> {
    serde_json::value::to_raw_value(&value).expect("all keys are strings")
}
