//! The plugin protocol's messages for a resource type's schema, with the fields that tfbelay reads.

use prost::Message;

#[derive(Message)]
pub struct WireSchema {
    #[prost(int64, tag = "1")]
    pub version: i64,
    #[prost(message, required, tag = "2")]
    pub block: WireBlock,
}

#[derive(Message)]
pub struct WireBlock {
    /// Not decoded here, since the two protocols give field 10 of an attribute different meanings.
    #[prost(bytes = "vec", repeated, tag = "2")]
    pub attributes: Vec<Vec<u8>>,
    #[prost(message, repeated, tag = "3")]
    pub blocks: Vec<WireNestedBlock>,
}

#[derive(Message)]
pub struct WireNestedBlock {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, required, tag = "2")]
    pub block: WireBlock,
    #[prost(int32, tag = "3")]
    pub nesting: i32,
}

#[derive(Message)]
pub struct WireAttribute {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(bytes = "vec", tag = "2")]
    pub kind: Vec<u8>,
    #[prost(bool, tag = "7")]
    pub sensitive: bool,
}

#[derive(Message)]
pub struct WireAttribute5 {
    #[prost(bool, tag = "10")]
    pub write_only: bool,
}

#[derive(Message)]
pub struct WireAttribute6 {
    #[prost(message, optional, tag = "10")]
    pub nested: Option<WireNestedType>,
    #[prost(bool, tag = "11")]
    pub write_only: bool,
}

#[derive(Message)]
pub struct WireNestedType {
    #[prost(bytes = "vec", repeated, tag = "1")]
    pub attributes: Vec<Vec<u8>>,
    #[prost(int32, tag = "3")]
    pub nesting: i32,
}

#[derive(Message)]
pub struct WireIdentity {
    #[prost(int64, tag = "1")]
    pub version: i64,
    /// These are another message, which has its name and type in the same fields.
    #[prost(message, repeated, tag = "2")]
    pub attributes: Vec<WireAttribute>,
}
