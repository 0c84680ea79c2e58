//! The fields of the plugin protocol that this provider uses. Replies are read from the cloud's JSON.

use std::collections::BTreeMap;

use prost::Message;
use serde::Deserialize;
use serde_json::Value;

use crate::Result;

/// An object whose attributes are all strings. In JSON, `true` stands for a value that is not known yet.
#[derive(Message, Deserialize)]
#[serde(from = "Value")]
pub struct Object {
    #[prost(bytes, tag = "1")]
    msgpack: Vec<u8>,
}

impl Object {
    pub fn to_json(&self) -> Result<Value> {
        Ok(to_json(&rmpv::decode::read_value(&mut &self.msgpack[..])?))
    }
}

impl From<Value> for Object {
    fn from(value: Value) -> Self {
        let mut msgpack = Vec::new();
        rmpv::encode::write_value(&mut msgpack, &to_msgpack(value)).expect("a vector takes every write");
        Self { msgpack }
    }
}

fn to_json(value: &rmpv::Value) -> Value {
    match value {
        rmpv::Value::Map(entries) => {
            entries.iter().map(|(name, value)| (name.as_str().unwrap_or_default(), to_json(value))).collect()
        }
        rmpv::Value::Ext(..) => Value::Bool(true),
        other => other.as_str().into(),
    }
}

fn to_msgpack(value: Value) -> rmpv::Value {
    match value {
        Value::Object(entries) => rmpv::Value::Map(
            entries.into_iter().map(|(name, value)| (name.into(), to_msgpack(value))).collect(),
        ),
        Value::Bool(true) => rmpv::Value::Ext(0, vec![0]),
        Value::String(text) => text.into(),
        _ => rmpv::Value::Nil,
    }
}

#[derive(Message, Deserialize)]
pub struct Schemas {
    #[prost(message, required, tag = "1")]
    provider: Schema,
    #[prost(btree_map = "string, message", tag = "2")]
    resources: BTreeMap<String, Schema>,
    #[prost(btree_map = "string, message", tag = "3")]
    data_sources: BTreeMap<String, Schema>,
    #[prost(message, required, tag = "6")]
    capabilities: Capabilities,
}

#[derive(Message, Deserialize)]
struct Capabilities {
    #[prost(bool, tag = "1")]
    plan_destroy: bool,
    #[prost(bool, tag = "2")]
    get_provider_schema_optional: bool,
}

#[derive(Message, Deserialize, PartialEq)]
struct Schema {
    #[prost(int64, tag = "1")]
    version: i64,
    #[prost(message, required, tag = "2")]
    block: Block,
}

#[derive(Message, Deserialize, PartialEq)]
struct Block {
    #[prost(message, repeated, tag = "2")]
    attributes: Vec<Attribute>,
}

#[derive(Message, Deserialize, PartialEq)]
#[serde(default)]
struct Attribute {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    type_as_json: String,
    #[prost(bool, tag = "4")]
    required: bool,
    #[prost(bool, tag = "5")]
    optional: bool,
    #[prost(bool, tag = "6")]
    computed: bool,
    #[prost(bool, tag = "7")]
    sensitive: bool,
}

#[derive(Message, Deserialize)]
struct Diagnostic {
    #[prost(int32, tag = "1")]
    severity: i32,
    #[prost(string, tag = "2")]
    summary: String,
}

#[derive(Message)]
pub struct ConfigureRequest {
    #[prost(message, required, tag = "2")]
    pub config: Object,
}

#[derive(Message)]
pub struct UpgradeRequest {
    #[prost(string, tag = "1")]
    pub type_name: String,
    #[prost(message, required, tag = "3")]
    pub raw_state: RawState,
}

#[derive(Message)]
pub struct RawState {
    #[prost(bytes, tag = "1")]
    pub json: Vec<u8>,
}

#[derive(Message)]
pub struct ObjectRequest {
    #[prost(string, tag = "1")]
    pub type_name: String,
    #[prost(message, required, tag = "2")]
    pub object: Object,
}

#[derive(Message, Deserialize)]
pub struct ObjectReply {
    #[prost(message, required, tag = "1")]
    object: Object,
}

/// A request to plan a change, or to apply it.
#[derive(Message)]
pub struct ChangeRequest {
    #[prost(string, tag = "1")]
    pub type_name: String,
    #[prost(message, required, tag = "2")]
    pub prior: Object,
    #[prost(message, required, tag = "3")]
    pub wanted: Object,
}

#[derive(Message, Deserialize)]
pub struct PlanReply {
    #[prost(message, required, tag = "1")]
    object: Object,
    #[prost(message, repeated, tag = "2")]
    requires_replace: Vec<AttributePath>,
}

#[derive(Message, Deserialize)]
struct AttributePath {
    #[prost(message, repeated, tag = "1")]
    steps: Vec<PathStep>,
}

#[derive(Message, Deserialize)]
struct PathStep {
    #[prost(string, tag = "1")]
    attribute: String,
}

#[derive(Message, Deserialize)]
pub struct ApplyReply {
    #[prost(message, required, tag = "1")]
    object: Object,
    #[prost(message, repeated, tag = "3")]
    diagnostics: Vec<Diagnostic>,
}

#[derive(Message)]
pub struct ImportRequest {
    #[prost(string, tag = "1")]
    pub type_name: String,
    #[prost(string, tag = "2")]
    pub id: String,
}

#[derive(Message, Deserialize)]
pub struct ImportReply {
    #[prost(message, repeated, tag = "1")]
    imported: Vec<Imported>,
}

#[derive(Message, Deserialize)]
struct Imported {
    #[prost(string, tag = "1")]
    type_name: String,
    #[prost(message, required, tag = "2")]
    object: Object,
}
