//! The bytes of a journal, and of the provider messages that it records.

pub mod framing;
pub mod records;
pub mod schema;
pub mod secrets;
pub mod wire;
