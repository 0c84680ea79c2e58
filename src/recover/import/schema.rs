//! Reads from the providers' schemas which resource types generate a secret, and what shape their objects have.

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Map, Value, json, value::RawValue};
use std::collections::BTreeMap;

#[derive(Deserialize)]
struct Schemas<R> {
    #[serde(default = "BTreeMap::new")]
    provider_schemas: BTreeMap<String, Provider<R>>,
}

#[derive(Deserialize)]
struct Provider<R> {
    #[serde(default = "BTreeMap::new")]
    resource_schemas: BTreeMap<String, R>,
}

/// Takes the output of `providers schema -json`, and returns the schema of each resource type.
fn resources<R: DeserializeOwned>(json: &[u8]) -> serde_json::Result<BTreeMap<String, R>> {
    let schemas: Schemas<R> = serde_json::from_slice(json)?;
    Ok(schemas.provider_schemas.into_values().flat_map(|it| it.resource_schemas).collect())
}

#[derive(Deserialize)]
struct Resource {
    block: Block,
}

#[derive(Deserialize)]
struct Block {
    #[serde(default)]
    attributes: BTreeMap<String, Attribute>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Attribute {
    sensitive: bool,
    computed: bool,
    optional: bool,
}

/// For each resource type, the sensitive attributes that no configuration can set.
#[derive(Default)]
pub struct GeneratedSecrets(BTreeMap<String, Vec<String>>);

impl GeneratedSecrets {
    pub fn parse(json: &[u8]) -> serde_json::Result<Self> {
        let mut secrets = BTreeMap::new();
        for (kind, resource) in resources::<Resource>(json)? {
            let mut attributes = resource.block.attributes;
            attributes.retain(|_, it| it.sensitive && it.computed && !it.optional);
            secrets.insert(kind, attributes.into_keys().collect());
        }
        Ok(Self(secrets))
    }

    pub fn of(&self, kind: &str) -> &[String] {
        self.0.get(kind).map_or(&[], Vec::as_slice)
    }
}

/// The schema of each resource type. Each is parsed only when it is asked for, since a provider has thousands.
pub struct ObjectTypes(BTreeMap<String, Box<RawValue>>);

impl ObjectTypes {
    pub fn parse(json: &[u8]) -> Self {
        Self(resources(json).unwrap_or_default())
    }

    /// In the engine's notation, such as `["object", {"tags": ["map", "string"]}]`.
    pub fn of(&self, kind: &str) -> Value {
        let schema = self.0.get(kind).and_then(|schema| serde_json::from_str::<Value>(schema.get()).ok());
        object_type(&schema.unwrap_or_default()["block"])
    }
}

fn object_type(block: &Value) -> Value {
    let repeated = |nesting: &Value, object: Value| match nesting["nesting_mode"].as_str() {
        Some(collection @ ("list" | "set" | "map")) => json!([collection, object]),
        _ => object,
    };
    let mut fields = Map::new();
    for (name, attribute) in block["attributes"].as_object().into_iter().flatten() {
        let its_type = match attribute.get("nested_type") {
            Some(nested) => repeated(nested, object_type(nested)),
            None => attribute["type"].clone(),
        };
        fields.insert(name.clone(), its_type);
    }
    for (name, nested) in block["block_types"].as_object().into_iter().flatten() {
        fields.insert(name.clone(), repeated(nested, object_type(&nested["block"])));
    }
    json!(["object", fields])
}
