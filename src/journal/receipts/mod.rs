//! Receipts: the id that the cloud gave to a create, read from the provider's own log while the create is
//! still under way. With one, a create that a stop cuts short goes into the state as a tainted object.
//!
//! A provider's log holds passwords. Only the fields that a row of `types.rs` names leave this folder.
//! `docs/slow-creates.md` has the safety rules.

mod log_line;
mod matcher;
mod reply;
mod types;

pub use log_line::LogLine;
pub use matcher::Matcher;
pub use types::{Status, has_rows, may_be_sent_later, row_of};
