//! What a journal holds. Each record is a protobuf message, so the field numbers here are a stored format.
//!
//! Records hold secrets. Their `Debug` output is for tests, and must never reach a log.

use crate::engine::output::{Action, Step, intent::Intent};
use bytes::Bytes;
use prost::{Enumeration, Message, Oneof};
use std::collections::BTreeMap;

#[derive(Clone, PartialEq, Oneof)]
pub enum Record {
    #[prost(message, tag = "1")]
    Start(Start),
    /// What the calls do not carry, as `facts::capture` returns it.
    #[prost(bytes, tag = "2")]
    Facts(Bytes),
    #[prost(message, tag = "3")]
    Schema(Schema),
    #[prost(message, boxed, tag = "4")]
    Call(Box<Call>),
    #[prost(message, tag = "5")]
    Answer(Answer),
    #[prost(message, tag = "6")]
    Printed(Printed),
    #[prost(message, tag = "7")]
    Receipt(Receipt),
    #[prost(message, tag = "8")]
    Planned(Planned),
    #[prost(message, tag = "9")]
    Secrets(Secrets),
}

/// The state that the engine read.
#[derive(Clone, PartialEq, Message)]
pub struct Start {
    /// The whole state, not encrypted. Empty if there was none.
    #[prost(bytes = "bytes", tag = "1")]
    pub state: Bytes,
    /// Such as `1.15.5`.
    #[prost(string, tag = "2")]
    pub engine_version: String,
    #[prost(bool, tag = "3")]
    pub opentofu: bool,
}

/// The schema of one resource type, as its provider sent it.
#[derive(Clone, PartialEq, Message)]
pub struct Schema {
    /// The whole source address, such as `registry.terraform.io/hashicorp/aws`.
    #[prost(string, tag = "1")]
    pub provider: String,
    #[prost(string, tag = "2")]
    pub type_name: String,
    /// 5 or 6.
    #[prost(uint32, tag = "3")]
    pub protocol: u32,
    /// The protocol's `Schema` message.
    #[prost(bytes = "bytes", tag = "4")]
    pub schema: Bytes,
    /// The protocol's `ResourceIdentitySchema` message, if the type has one.
    #[prost(bytes = "bytes", optional, tag = "5")]
    pub identity: Option<Bytes>,
}

/// The attributes of one type that its provider's schema calls sensitive, in whole or in part.
#[derive(Clone, PartialEq, Message)]
pub struct Secrets {
    /// That of a data source starts with `data.`.
    #[prost(string, tag = "1")]
    pub type_name: String,
    #[prost(string, repeated, tag = "2")]
    pub attributes: Vec<String>,
}

/// The provider calls that are journalled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum Method {
    /// A method that a later version of tfbelay journals.
    Unknown = 0,
    Apply = 1,
    Read = 2,
    UpgradeState = 3,
    Import = 4,
    Move = 5,
}

/// A call that is about to go to the provider.
#[derive(Clone, PartialEq, Message)]
pub struct Call {
    /// Unique in the journal. The answer has the same.
    #[prost(uint64, tag = "1")]
    pub number: u64,
    /// The provider's whole source address.
    #[prost(string, tag = "2")]
    pub provider: String,
    // Tag 3 is taken: stored journals have the number of a connection there.
    /// Every address that a change may be for: one if it is certain, and none if nothing is known.
    #[prost(string, repeated, tag = "4")]
    pub addresses: Vec<String>,
    #[prost(message, required, tag = "5")]
    pub request: Request,
    /// When the call was made, in milliseconds since 1970. 0 if that is not known.
    #[prost(uint64, tag = "6")]
    pub started_millis: u64,
}

/// The parts of a request that may be recorded. Values are in cty's msgpack, and empty if absent.
#[derive(Clone, PartialEq, Message)]
pub struct Request {
    #[prost(enumeration = "Method", tag = "1")]
    pub method: i32,
    #[prost(string, tag = "2")]
    pub type_name: String,
    /// The object before a change or a refresh.
    #[prost(bytes = "bytes", tag = "3")]
    pub prior: Bytes,
    /// The object that a change is to leave, with unknown values.
    #[prost(bytes = "bytes", tag = "4")]
    pub planned: Bytes,
    /// The attributes to upgrade or move, in JSON as the state had them.
    #[prost(bytes = "bytes", tag = "5")]
    pub stored: Bytes,
    /// The type that a move is from.
    #[prost(string, tag = "6")]
    pub source_type: String,
    #[prost(string, tag = "7")]
    pub import_id: String,
}

/// A provider's reply. A call that ended without one, as when the provider died, has no answer.
#[derive(Clone, PartialEq, Message)]
pub struct Answer {
    #[prost(uint64, tag = "1")]
    pub number: u64,
    /// The object, in cty's msgpack.
    #[prost(bytes = "bytes", tag = "2")]
    pub object: Bytes,
    #[prost(bytes = "bytes", tag = "3")]
    pub private: Bytes,
    #[prost(bytes = "bytes", tag = "4")]
    pub identity: Bytes,
    /// The reply had an error. Its text is not kept, since it may quote a write-only value.
    #[prost(bool, tag = "5")]
    pub failed: bool,
    /// The engine lets this provider's result differ from its plan.
    #[prost(bool, tag = "6")]
    pub legacy_type_system: bool,
    /// The provider sent `object` and `identity` in JSON, which the protocol also allows.
    #[prost(bool, tag = "7")]
    pub json: bool,
    /// The relay refused this change, so the provider never got it. `failed` is set too.
    #[prost(bool, tag = "8")]
    pub not_sent: bool,
    /// The provider had been told to stop before it answered, so the stop may be what made it fail.
    #[prost(bool, tag = "9")]
    pub after_stop: bool,
}

/// The id that the cloud gave to a create that was still under way. Nothing else of a provider's log is recorded.
#[derive(Clone, PartialEq, Message)]
pub struct Receipt {
    #[prost(uint64, tag = "1")]
    pub number: u64,
    /// The version of the type's schema that these attributes are for.
    #[prost(int64, tag = "2")]
    pub schema_version: i64,
    /// `id`, and the name if the provider would search by it.
    #[prost(btree_map = "string, string", tag = "3")]
    pub attributes: BTreeMap<String, String>,
    /// A later plan makes up for every step that this create may not have reached.
    #[prost(bool, tag = "4")]
    pub may_keep: bool,
}

/// A line in which the engine said that a change had started or finished.
#[derive(Clone, PartialEq, Message)]
pub struct Printed {
    #[prost(string, tag = "1")]
    pub address: String,
    #[prost(enumeration = "Action", tag = "2")]
    action: i32,
    #[prost(bool, tag = "3")]
    pub finished: bool,
    #[prost(string, optional, tag = "4")]
    pub id: Option<String>,
}

impl From<&Step> for Printed {
    fn from(step: &Step) -> Self {
        Self {
            address: step.address.clone(),
            action: step.action.into(),
            finished: step.finished,
            id: step.id.clone(),
        }
    }
}

impl Printed {
    pub fn step(&self) -> Step {
        Step {
            address: self.address.clone(),
            action: self.action(),
            id: self.id.clone(),
            finished: self.finished,
        }
    }
}

/// A line in which the engine's plan said what it would do to an object.
#[derive(Clone, PartialEq, Message)]
pub struct Planned {
    #[prost(string, tag = "1")]
    pub address: String,
    #[prost(enumeration = "PlannedKind", tag = "2")]
    kind: i32,
    #[prost(string, tag = "3")]
    import_id: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum PlannedKind {
    Update = 0,
    Create = 1,
    Replace = 2,
    Remove = 3,
    Import = 4,
}

impl Planned {
    pub fn new(address: String, intent: Intent) -> Self {
        let (kind, import_id) = match intent {
            Intent::Create => (PlannedKind::Create, String::new()),
            Intent::Update => (PlannedKind::Update, String::new()),
            Intent::Replace => (PlannedKind::Replace, String::new()),
            Intent::Remove => (PlannedKind::Remove, String::new()),
            Intent::Import { id } => (PlannedKind::Import, id),
        };
        Self { address, kind: kind.into(), import_id }
    }

    pub fn intent(&self) -> Intent {
        match self.kind() {
            PlannedKind::Create => Intent::Create,
            PlannedKind::Update => Intent::Update,
            PlannedKind::Replace => Intent::Replace,
            PlannedKind::Remove => Intent::Remove,
            PlannedKind::Import => Intent::Import { id: self.import_id.clone() },
        }
    }
}

impl Request {
    /// What an `Apply` does. `None` for other methods.
    pub fn change(&self) -> Option<Action> {
        const MSGPACK_NIL: u8 = 0xc0;
        let is_null = |value: &[u8]| matches!(value, [] | [MSGPACK_NIL]);
        if self.method() != Method::Apply {
            None
        } else if is_null(&self.planned) {
            Some(Action::Delete)
        } else if is_null(&self.prior) {
            Some(Action::Create)
        } else {
            Some(Action::Update)
        }
    }
}
