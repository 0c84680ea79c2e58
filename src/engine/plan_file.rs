//! What a saved plan says about itself: its backend and its mode. It is a zip around a protobuf.

use super::backend::Backend;
use prost::Message;
use serde_json::Value;
use std::{fs::File, io::Read, path::Path};

pub struct PlanFile {
    pub backend: Backend,
    pub workspace: String,
    /// The flag that makes another plan of the same mode.
    pub mode_flag: Option<&'static str>,
}

#[derive(Message)]
struct Plan {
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
    config: Option<Dynamic>,
    #[prost(string, tag = "3")]
    workspace: String,
}

#[derive(Message)]
struct Dynamic {
    #[prost(bytes = "vec", tag = "1")]
    msgpack: Vec<u8>,
}

/// `None` for a plan that cannot be looked into: an encrypted one, a cloud bookmark, one from 0.11.
pub fn read(path: &Path) -> Option<PlanFile> {
    let mut bytes = Vec::new();
    zip::ZipArchive::new(File::open(path).ok()?)
        .ok()?
        .by_name("tfplan")
        .ok()?
        .read_to_end(&mut bytes)
        .ok()?;
    let plan = Plan::decode(&*bytes).ok()?;
    let backend = plan.backend?;
    let config = rmpv::decode::read_value(&mut &*backend.config?.msgpack).ok()?;
    let settings = settings_of(&config).as_object().cloned().unwrap_or_default();
    let mode_flag = match plan.mode {
        1 => Some("-destroy"),
        2 => Some("-refresh-only"),
        _ => None,
    };
    Some(PlanFile {
        backend: Backend::new(&backend.kind, &settings),
        workspace: backend.workspace,
        mode_flag,
    })
}

/// The settings in the shape that `init` records them in. Only strings say where a state is.
fn settings_of(value: &rmpv::Value) -> Value {
    match value {
        rmpv::Value::String(text) => text.as_str().into(),
        rmpv::Value::Array(items) => items.iter().map(settings_of).collect(),
        rmpv::Value::Map(fields) => {
            fields.iter().filter_map(|(name, value)| Some((name.as_str()?, settings_of(value)))).collect()
        }
        _ => Value::Null,
    }
}
