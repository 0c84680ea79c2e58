//! Fills in the fields of a state's entry: from the provider's answer, and from the configuration's facts.

use super::{Context, schema::Schema, sensitive::Paths, value};
use crate::{
    engine::{
        address::{Address, Key},
        document::Entry,
        output::Action,
    },
    journal::{
        facts::{ANY_ATTRIBUTE, Mark, Origin, PathStep, PlannedChange, ProviderKey, Resource},
        format::records::{Answer, Call},
    },
};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, value::RawValue};

impl Context<'_> {
    pub fn resource(&self, address: &Address) -> Option<&Resource> {
        self.facts.resources.get(&address.block())
    }

    pub fn planned(&self, address: &Address) -> Option<&PlannedChange> {
        self.facts.plan.as_ref()?.changes.get(&address.to_string())
    }

    /// The provider's address for the state. `source` is that of the provider that got the call.
    pub fn provider(&self, address: &Address, source: &str) -> Option<String> {
        let provider = self.resource(address)?.provider.as_ref()?;
        if source.split_once('/')?.1.to_lowercase() != provider.source {
            return None;
        }
        let alias = provider.alias.as_ref().map_or(String::new(), |alias| format!(".{alias}"));
        let block = format!("{}provider[\"{source}\"]{alias}", provider.module);
        let block = self.planned(address).map_or(block, |planned| planned.provider.clone());
        let key = match &provider.key {
            None => return Some(block),
            Some(ProviderKey::Literal(key)) => Key::Name(key.clone()),
            Some(ProviderKey::OfPart(index)) => address.0.get(*index)?.key.clone()?,
        };
        Some(format!("{block}{key}"))
    }

    pub fn set_schema_version(&self, entry: &mut Entry, call: &Call) {
        entry.set("schema_version", self.schema(call).map(|schema| schema.version));
    }

    /// Sets all that an answer says, but for the attributes.
    pub fn set_answer(&self, entry: &mut Entry, call: &Call, answer: &Answer) {
        self.set_schema_version(entry, call);
        entry.set("private", (!answer.private.is_empty()).then(|| BASE64_STANDARD.encode(&answer.private)));
        entry.remove("identity");
        let Some((version, kind)) = self.schema(call).and_then(|schema| schema.identity.as_ref()) else {
            return;
        };
        let identity: Option<Box<RawValue>> = match answer.json {
            true => serde_json::from_slice(&answer.identity).ok(),
            false => value::to_json(&answer.identity, kind).ok().flatten(),
        };
        entry.set("identity_schema_version", Some(version));
        entry.set("identity", identity);
    }

    /// Sets all that the configuration says of an object that this call has made, changed or imported.
    pub fn describe(&self, entry: &mut Entry, call: &Call) {
        self.set_provider(entry, &call.provider);
        self.set_configured(entry);
        if let Some(schema) = self.schema(call) {
            self.set_sensitive(entry, schema);
        }
    }

    /// Only for an object that is known to be in the configuration. One that has left it is destroyed through
    /// the provider that it has.
    pub fn set_provider(&self, entry: &mut Entry, source: &str) {
        if let Some(provider) = self.provider(&entry.address, source) {
            (entry.provider, entry.provider_is_new) = (provider, true);
        }
    }

    /// Sets what the engine takes from the configuration for any object that it plans for.
    pub fn set_configured(&self, entry: &mut Entry) {
        let Some(resource) = self.resource(&entry.address) else { return };
        entry.set_dependencies(resource.dependencies.clone());
        entry.set("create_before_destroy", self.creates_first(&entry.address).then_some(true));
        entry.set("skip_destroy", (resource.never_destroyed && self.start.opentofu).then_some(true));
    }

    /// Whether the engine replaces the object at this address by creating the new one first.
    pub fn creates_first(&self, address: &Address) -> bool {
        self.resource(address).is_some_and(|resource| resource.create_before_destroy)
            || self.planned(address).is_some_and(|planned| planned.create_before_destroy)
    }

    /// Whether tfbelay knows what each setting of the object at this address does. An argument that is not in the
    /// provider's schema is one of the engine's own.
    pub fn understands(&self, address: &Address) -> bool {
        let has_only_known_arguments = match (self.resource(address), self.configured_schema(address)) {
            (Some(resource), Some(schema)) => {
                resource.arguments.iter().all(|name| schema.object.attribute(name).is_some())
            }
            _ => true,
        };
        has_only_known_arguments && self.facts.understands(&address.block())
    }

    /// Whether the new object at this address has provisioners, or actions that can taint it, that were not seen
    /// to finish.
    pub fn awaits_provisioners(&self, address: &Address) -> bool {
        self.resource(address).is_some_and(|resource| resource.taints_unless_finished)
            && !self.has_finished(address, Action::Create)
    }

    /// Whether the `id` of an object at one of these addresses is sensitive, and so must stay out of a report.
    pub fn id_is_secret(&self, type_name: &str, addresses: &[Address]) -> bool {
        let id = PathStep::Name("id".into());
        let mut marks =
            addresses.iter().filter_map(|address| self.resource(address)).flat_map(|found| &found.sensitive);
        self.is_sensitive(&Origin::Attribute { type_name: type_name.to_owned(), name: "id".into() })
            || marks.any(|mark| mark.path.first() == Some(&id) && self.is_sensitive(&mark.origin))
    }

    pub fn set_sensitive(&self, entry: &mut Entry, schema: &Schema) {
        let value: Value = entry.get("attributes").unwrap_or_default();
        let mut paths = Paths::default();
        // An older engine does not store the schema's marks, and would plan an update to take them away.
        if !self.engine_is_before(8) {
            paths.add_from_schema(&value, &schema.object);
        }
        // A saved plan's marks are the engine's own, for the attributes that it knew by then.
        let (planned, resource) = (self.planned(&entry.address), self.resource(&entry.address));
        for path in planned.iter().flat_map(|planned| &planned.sensitive) {
            paths.add(&value, &schema.object, path);
        }
        let is_left_open = |mark: &Mark| match (planned, mark.path.first()) {
            (Some(planned), Some(PathStep::Name(name))) => planned.unknown.contains(name),
            _ => true,
        };
        for mark in resource.iter().flat_map(|resource| &resource.sensitive) {
            if is_left_open(mark) && self.is_sensitive(&mark.origin) {
                paths.add(&value, &schema.object, &mark.path);
            }
        }
        let mut marks = paths.to_json();
        // An ignored argument keeps its old value, whatever the configuration now puts there.
        if planned.is_none() && resource.is_some_and(|resource| resource.ignores_changes) {
            let mut old: Vec<Value> = entry.get("sensitive_attributes").unwrap_or_default();
            old.retain(|path| !marks.contains(path));
            marks.extend(old);
        }
        entry.set("sensitive_attributes", Some(marks));
    }

    fn is_sensitive(&self, origin: &Origin) -> bool {
        let Origin::Attribute { type_name, name } = origin else { return *origin == Origin::Sensitive };
        if let Some(secrets) = self.secrets.get(type_name.as_str()) {
            return secrets.contains(name.as_str()) || (name == ANY_ATTRIBUTE && !secrets.is_empty());
        }
        // The provider of a traced type has not told the journal its secrets, so any attribute may be one.
        let mut schemas =
            self.schemas.get(type_name.as_str()).into_iter().flat_map(|of_type| of_type.values());
        self.facts.traced_types.contains(type_name)
            || schemas
                .any(|schema| schema.object.attribute(name).is_some_and(|attribute| attribute.sensitive))
    }
}
