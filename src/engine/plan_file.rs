//! What a saved plan says about itself: its backend, its mode and its variables. It is a zip around a protobuf.

use super::{
    args::Mode,
    backend::Backend,
    config::load::{open_plan, plan_member},
    plan::changes::Encoded,
};
use prost::Message;
use serde_json::Value;
use std::{collections::BTreeMap, path::Path};

pub struct PlanFile {
    pub backend: Backend,
    pub workspace: String,
    pub mode: Mode,
    pub variables: Vec<(String, Value)>,
}

#[derive(Message)]
struct Plan {
    #[prost(btree_map = "string, message", tag = "2")]
    variables: BTreeMap<String, Encoded>,
    #[prost(message, optional, tag = "13")]
    backend: Option<PlanBackend>,
    #[prost(int32, tag = "17")]
    mode: i32,
}

#[derive(Message)]
struct PlanBackend {
    #[prost(string, tag = "1")]
    kind: String,
    #[prost(message, optional, tag = "2")]
    config: Option<Encoded>,
    #[prost(string, tag = "3")]
    workspace: String,
}

/// `None` for a plan that cannot be looked into: an encrypted one, a cloud bookmark, one from 0.11.
pub fn read(path: &Path) -> Option<PlanFile> {
    let bytes = plan_member(&mut open_plan(path).ok()?, "tfplan").ok()?;
    let plan = Plan::decode(&*bytes).ok()?;
    let backend = plan.backend?;
    let config = rmpv::decode::read_value(&mut &*backend.config?.msgpack).ok()?;
    let settings = as_json(&config).as_object().cloned().unwrap_or_default();
    let mode = match plan.mode {
        1 => Mode::Destroy,
        2 => Mode::RefreshOnly,
        _ => Mode::Normal,
    };
    Some(PlanFile {
        backend: Backend::new(&backend.kind, &settings),
        workspace: backend.workspace,
        mode,
        variables: plan.variables.into_iter().filter_map(variable).collect(),
    })
}

/// A value is stored with its type, as `[TYPE, VALUE]`.
fn variable((name, stored): (String, Encoded)) -> Option<(String, Value)> {
    let typed = rmpv::decode::read_value(&mut &*stored.msgpack).ok()?;
    Some((name, as_json(typed.as_array()?.get(1)?)))
}

fn as_json(value: &rmpv::Value) -> Value {
    match value {
        rmpv::Value::String(text) => text.as_str().into(),
        rmpv::Value::Boolean(is_on) => (*is_on).into(),
        rmpv::Value::Integer(number) => number.as_i64().into(),
        rmpv::Value::F64(number) => (*number).into(),
        rmpv::Value::Array(items) => items.iter().map(as_json).collect(),
        rmpv::Value::Map(fields) => {
            fields.iter().filter_map(|(name, value)| Some((name.as_str()?, as_json(value)))).collect()
        }
        _ => Value::Null,
    }
}
