//! Reads from the providers' schemas which resource types generate a secret.

use serde::Deserialize;
use std::collections::BTreeMap;

#[derive(Deserialize)]
struct Schemas {
    #[serde(default)]
    provider_schemas: BTreeMap<String, Provider>,
}

#[derive(Deserialize)]
struct Provider {
    #[serde(default)]
    resource_schemas: BTreeMap<String, Resource>,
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
    /// Takes the output of `providers schema -json`.
    pub fn parse(json: &[u8]) -> serde_json::Result<Self> {
        let schemas: Schemas = serde_json::from_slice(json)?;
        let mut secrets = BTreeMap::new();
        for (kind, resource) in schemas.provider_schemas.into_values().flat_map(|it| it.resource_schemas) {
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
