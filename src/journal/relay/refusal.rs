//! The relay's answer to a change that it does not pass on to the provider.
//!
//! It is a provider's ordinary error, with no object. For that the engine names the resource and leaves its
//! state entry as it was. After a failed gRPC call it would name none on protocol 6, and drop the entry's
//! private data.

use super::grpc::{Reply, Status};
use prost::Message;

/// The engine begins its own error for a change that it never sent in the same way, and the report reads both alike.
const SUMMARY: &str = "execution halted: tfbelay did not make this change";
const SEVERITY_ERROR: i32 = 1;
const MSGPACK_NIL: u8 = 0xc0;

/// The reply to `ApplyResourceChange`, in protocols 5 and 6.
#[derive(Message)]
struct ApplyReply {
    #[prost(message, required, tag = "1")]
    new_state: DynamicValue,
    #[prost(message, repeated, tag = "3")]
    diagnostics: Vec<Diagnostic>,
}

#[derive(Message)]
struct DynamicValue {
    #[prost(bytes = "vec", tag = "1")]
    msgpack: Vec<u8>,
}

#[derive(Message)]
struct Diagnostic {
    #[prost(int32, tag = "1")]
    severity: i32,
    #[prost(string, tag = "2")]
    summary: String,
    #[prost(string, tag = "3")]
    detail: String,
}

pub fn of_change(why: &str) -> Reply {
    let detail = format!("The provider never got it, because {why}.");
    let reply = ApplyReply {
        new_state: DynamicValue { msgpack: vec![MSGPACK_NIL] },
        diagnostics: vec![Diagnostic { severity: SEVERITY_ERROR, summary: SUMMARY.to_owned(), detail }],
    };
    Reply::with_message(&reply.encode_to_vec())
}

/// An action has no state entry, so a failed call will do.
pub fn of_action(why: &str) -> Reply {
    Reply::without_message(Status::FailedPrecondition, &format!("tfbelay did not invoke this action: {why}"))
}
