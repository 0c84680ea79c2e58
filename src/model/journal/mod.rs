//! The journal: a record of each provider call of a run, from which the state can be worked out again.
//! `docs/journal.md` describes it.

mod document;
mod framing;
mod moves;
mod records;
mod replay;
mod schema;
mod sensitive;
mod value;
mod wire;

pub use framing::{Contents, Encoder, Ending, Unreadable, read};
pub use records::{Answer, Call, Method, Record, Request, Start};
pub use replay::{Cause, Incomplete, Merged, Replay, Writer, replay};
pub use wire::{SchemaSet, is_good_plan};
