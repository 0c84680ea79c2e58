//! Makes records from the messages of the plugin protocol. Versions 5 and 6 number these fields alike.
//!
//! The messages here declare only the fields that may be recorded. Above all they leave out `config`,
//! which holds write-only values, and the text of diagnostics, which may quote them.

use super::records::{Answer, Method, Request};
use bytes::Bytes;
use prost::{DecodeError, Message};
use std::collections::HashMap;

impl Request {
    /// `message` is the protobuf message, without gRPC's prefix of five bytes.
    pub fn from_wire(method: Method, message: Bytes) -> Result<Self, DecodeError> {
        let request = match method {
            Method::Apply => {
                let ApplyRequest { type_name, prior, planned } = Message::decode(message)?;
                Self { type_name, prior: prior.msgpack, planned: planned.msgpack, ..Self::default() }
            }
            Method::Read => {
                let ReadRequest { type_name, prior } = Message::decode(message)?;
                Self { type_name, prior: prior.msgpack, ..Self::default() }
            }
            Method::UpgradeState => {
                let UpgradeRequest { type_name, stored } = Message::decode(message)?;
                Self { type_name, stored: stored.json, ..Self::default() }
            }
            Method::Import => {
                let ImportRequest { type_name, import_id } = Message::decode(message)?;
                Self { type_name, import_id, ..Self::default() }
            }
            Method::Move => {
                let MoveRequest { source_type, stored, type_name } = Message::decode(message)?;
                Self { type_name, source_type, stored: stored.json, ..Self::default() }
            }
            Method::Unknown => Self::default(),
        };
        Ok(Self { method: method.into(), ..request })
    }
}

impl Answer {
    /// `message` is the protobuf message, without gRPC's prefix of five bytes.
    pub fn from_wire(number: u64, method: Method, message: Bytes) -> Result<Self, DecodeError> {
        let answer = match method {
            Method::Apply => {
                let reply = ApplyReply::decode(message)?;
                let answer = Self::of(reply.new_state, reply.private, reply.new_identity, &reply.diagnostics);
                Self { legacy_type_system: reply.legacy_type_system, ..answer }
            }
            Method::Read => {
                let reply = ReadReply::decode(message)?;
                Self::of(reply.new_state, reply.private, reply.new_identity, &reply.diagnostics)
            }
            Method::UpgradeState | Method::Move => {
                let reply = ConversionReply::decode(message)?;
                Self::of(reply.state, reply.private, reply.identity, &reply.diagnostics)
            }
            Method::Import => {
                let reply = ImportReply::decode(message)?;
                let first = reply.imported_resources.into_iter().next().unwrap_or_default();
                Self::of(first.state, first.private, first.identity, &reply.diagnostics)
            }
            Method::Unknown => Self::default(),
        };
        Ok(Self { number, ..answer })
    }

    fn of(object: DynamicValue, private: Bytes, identity: Identity, diagnostics: &[Diagnostic]) -> Self {
        let failed = has_error(diagnostics);
        let json = object.msgpack.is_empty() && !object.json.is_empty();
        let (object, identity) = match json {
            true => (object.json, identity.data.json),
            false => (object.msgpack, identity.data.msgpack),
        };
        Self { object, private, identity, failed, json, ..Self::default() }
    }
}

/// Whether the reply to `PlanResourceChange` has no error. No call follows a plan that has one.
pub fn is_good_plan(reply: Bytes) -> bool {
    PlanReply::decode(reply).is_ok_and(|reply| !has_error(&reply.diagnostics))
}

/// Whether the reply to `ConfigureProvider` has no error.
pub fn is_good_configuration(reply: Bytes) -> bool {
    ConfigureReply::decode(reply).is_ok_and(|reply| !has_error(&reply.diagnostics))
}

fn has_error(diagnostics: &[Diagnostic]) -> bool {
    const SEVERITY_ERROR: i32 = 1;
    diagnostics.iter().any(|diagnostic| diagnostic.severity == SEVERITY_ERROR)
}

/// The reply to `GetSchema` (protocol 5) or `GetProviderSchema` (protocol 6). Each type's schema stays encoded.
#[derive(Message)]
pub struct SchemasReply {
    #[prost(map = "string, bytes", tag = "2")]
    pub resources: HashMap<String, Bytes>,
    #[prost(map = "string, bytes", tag = "3")]
    pub data_sources: HashMap<String, Bytes>,
    #[prost(message, required, tag = "6")]
    pub capabilities: Capabilities,
}

#[derive(Message)]
pub struct Capabilities {
    #[prost(bool, tag = "2")]
    pub schema_call_is_optional: bool,
}

#[derive(Message)]
pub struct IdentitySchemasReply {
    #[prost(map = "string, bytes", tag = "1")]
    pub identities: HashMap<String, Bytes>,
}

#[derive(Message)]
struct DynamicValue {
    #[prost(bytes = "bytes", tag = "1")]
    msgpack: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    json: Bytes,
}

#[derive(Message)]
struct RawState {
    #[prost(bytes = "bytes", tag = "1")]
    json: Bytes,
}

#[derive(Message)]
struct Identity {
    #[prost(message, required, tag = "1")]
    data: DynamicValue,
}

#[derive(Message)]
struct Diagnostic {
    #[prost(int32, tag = "1")]
    severity: i32,
}

#[derive(Message)]
struct ConfigureReply {
    #[prost(message, repeated, tag = "1")]
    diagnostics: Vec<Diagnostic>,
}

#[derive(Message)]
struct PlanReply {
    #[prost(message, repeated, tag = "4")]
    diagnostics: Vec<Diagnostic>,
}

#[derive(Message)]
struct ApplyRequest {
    #[prost(string, tag = "1")]
    type_name: String,
    #[prost(message, required, tag = "2")]
    prior: DynamicValue,
    #[prost(message, required, tag = "3")]
    planned: DynamicValue,
}

#[derive(Message)]
struct ApplyReply {
    #[prost(message, required, tag = "1")]
    new_state: DynamicValue,
    #[prost(bytes = "bytes", tag = "2")]
    private: Bytes,
    #[prost(message, repeated, tag = "3")]
    diagnostics: Vec<Diagnostic>,
    #[prost(bool, tag = "4")]
    legacy_type_system: bool,
    #[prost(message, required, tag = "5")]
    new_identity: Identity,
}

#[derive(Message)]
struct ReadRequest {
    #[prost(string, tag = "1")]
    type_name: String,
    #[prost(message, required, tag = "2")]
    prior: DynamicValue,
}

#[derive(Message)]
struct ReadReply {
    #[prost(message, required, tag = "1")]
    new_state: DynamicValue,
    #[prost(message, repeated, tag = "2")]
    diagnostics: Vec<Diagnostic>,
    #[prost(bytes = "bytes", tag = "3")]
    private: Bytes,
    #[prost(message, required, tag = "5")]
    new_identity: Identity,
}

#[derive(Message)]
struct UpgradeRequest {
    #[prost(string, tag = "1")]
    type_name: String,
    #[prost(message, required, tag = "3")]
    stored: RawState,
}

#[derive(Message)]
struct MoveRequest {
    #[prost(string, tag = "2")]
    source_type: String,
    #[prost(message, required, tag = "4")]
    stored: RawState,
    #[prost(string, tag = "5")]
    type_name: String,
}

/// The reply to a move. That to an upgrade is the same, with only the first two fields.
#[derive(Message)]
struct ConversionReply {
    #[prost(message, required, tag = "1")]
    state: DynamicValue,
    #[prost(message, repeated, tag = "2")]
    diagnostics: Vec<Diagnostic>,
    #[prost(bytes = "bytes", tag = "3")]
    private: Bytes,
    #[prost(message, required, tag = "4")]
    identity: Identity,
}

#[derive(Message)]
struct ImportRequest {
    #[prost(string, tag = "1")]
    type_name: String,
    #[prost(string, tag = "2")]
    import_id: String,
}

#[derive(Message)]
struct ImportReply {
    #[prost(message, repeated, tag = "1")]
    imported_resources: Vec<Imported>,
    #[prost(message, repeated, tag = "2")]
    diagnostics: Vec<Diagnostic>,
}

#[derive(Message)]
struct Imported {
    #[prost(message, required, tag = "2")]
    state: DynamicValue,
    #[prost(bytes = "bytes", tag = "3")]
    private: Bytes,
    #[prost(message, required, tag = "4")]
    identity: Identity,
}
