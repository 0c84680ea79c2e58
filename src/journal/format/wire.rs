//! Makes records from the messages of the plugin protocol. Versions 5 and 6 number these fields alike.
//!
//! The messages here declare only the fields that may be recorded. Above all they leave out `config`,
//! which holds write-only values, and the text of diagnostics, which may quote them.

use super::records::{Answer, Method, Request, Schema};
use bytes::Bytes;
use prost::{DecodeError, Message};
use std::collections::HashMap;

impl Method {
    /// The method at a gRPC path such as `/tfplugin5.Provider/ReadResource`, if it is journalled.
    pub fn of(path: &str) -> Option<Self> {
        match path.rsplit('/').next()? {
            "ApplyResourceChange" => Some(Self::Apply),
            "ReadResource" => Some(Self::Read),
            "UpgradeResourceState" => Some(Self::UpgradeState),
            "ImportResourceState" => Some(Self::Import),
            "MoveResourceState" => Some(Self::Move),
            _ => None,
        }
    }
}

impl Request {
    /// `message` is the protobuf message, without gRPC's prefix of five bytes.
    pub fn from_wire(method: Method, message: Bytes) -> Result<Self, DecodeError> {
        let mut request = Self { method: method.into(), ..Self::default() };
        match method {
            Method::Apply => {
                let sent = ApplyRequest::decode(message)?;
                request.type_name = sent.type_name;
                request.prior = sent.prior_state.msgpack;
                request.planned = sent.planned_state.msgpack;
            }
            Method::Read => {
                let sent = ReadRequest::decode(message)?;
                request.type_name = sent.type_name;
                request.prior = sent.current_state.msgpack;
            }
            Method::UpgradeState => {
                let sent = UpgradeRequest::decode(message)?;
                request.type_name = sent.type_name;
                request.stored = sent.raw_state.json;
            }
            Method::Import => {
                let sent = ImportRequest::decode(message)?;
                request.type_name = sent.type_name;
                request.import_id = sent.id;
            }
            Method::Move => {
                let sent = MoveRequest::decode(message)?;
                request.type_name = sent.target_type_name;
                request.source_type = sent.source_type_name;
                request.stored = sent.source_state.json;
            }
            Method::Unknown => {}
        }
        Ok(request)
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

/// One provider's schemas, split by resource type and not decoded further.
#[derive(Clone, Default)]
pub struct SchemaSet {
    resources: HashMap<String, Bytes>,
    identities: HashMap<String, Bytes>,
}

impl SchemaSet {
    /// Takes the reply to `GetSchema` (protocol 5) or `GetProviderSchema` (protocol 6).
    pub fn add_resources(&mut self, message: Bytes) -> Result<(), DecodeError> {
        self.resources.extend(SchemasReply::decode(message)?.resource_schemas);
        Ok(())
    }

    /// Takes the reply to `GetResourceIdentitySchemas`.
    pub fn add_identities(&mut self, message: Bytes) -> Result<(), DecodeError> {
        self.identities.extend(IdentitySchemasReply::decode(message)?.identity_schemas);
        Ok(())
    }

    pub fn record(&self, provider: &str, protocol: u32, type_name: &str) -> Option<Schema> {
        Some(Schema {
            provider: provider.to_owned(),
            type_name: type_name.to_owned(),
            protocol,
            schema: self.resources.get(type_name)?.clone(),
            identity: self.identities.get(type_name).cloned(),
        })
    }
}

#[derive(Message)]
struct SchemasReply {
    #[prost(map = "string, bytes", tag = "2")]
    resource_schemas: HashMap<String, Bytes>,
}

#[derive(Message)]
struct IdentitySchemasReply {
    #[prost(map = "string, bytes", tag = "1")]
    identity_schemas: HashMap<String, Bytes>,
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
    prior_state: DynamicValue,
    #[prost(message, required, tag = "3")]
    planned_state: DynamicValue,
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
    current_state: DynamicValue,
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
    raw_state: RawState,
}

#[derive(Message)]
struct MoveRequest {
    #[prost(string, tag = "2")]
    source_type_name: String,
    #[prost(message, required, tag = "4")]
    source_state: RawState,
    #[prost(string, tag = "5")]
    target_type_name: String,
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
    id: String,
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
