//! The resource changes in a saved plan's protobuf. The messages declare only the fields that tfbelay reads.

use prost::Message;

#[derive(Message)]
pub struct Plan {
    #[prost(message, repeated, tag = "3")]
    pub resource_changes: Vec<ResourceChange>,
}

#[derive(Message)]
pub struct ResourceChange {
    #[prost(string, tag = "7")]
    pub deposed_key: String,
    #[prost(string, tag = "8")]
    pub provider: String,
    #[prost(message, required, tag = "9")]
    pub change: Change,
    #[prost(string, tag = "13")]
    pub address: String,
    #[prost(string, tag = "14")]
    pub previous_address: String,
}

#[derive(Message)]
pub struct Change {
    #[prost(int32, tag = "1")]
    pub action: i32,
    /// The last is the value after the change, unless the object is only destroyed.
    #[prost(message, repeated, tag = "2")]
    pub values: Vec<Encoded>,
    #[prost(message, repeated, tag = "4")]
    pub after_sensitive_paths: Vec<ValuePath>,
    /// Present if the plan imports the object.
    #[prost(bytes = "vec", optional, tag = "5")]
    pub importing: Option<Vec<u8>>,
}

#[derive(Message)]
pub struct ValuePath {
    #[prost(message, repeated, tag = "1")]
    pub steps: Vec<Selector>,
}

#[derive(Message)]
pub struct Selector {
    #[prost(string, optional, tag = "1")]
    pub attribute_name: Option<String>,
    #[prost(message, required, tag = "2")]
    pub element_key: Encoded,
}

#[derive(Message, PartialEq)]
pub struct Encoded {
    #[prost(bytes = "vec", tag = "1")]
    pub msgpack: Vec<u8>,
}
