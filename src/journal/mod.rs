//! The journal: a record of each provider call of a run, from which the state can be worked out again.
//! `docs/design/journal.md` describes it.

pub mod eligibility;
pub mod facts;
pub mod format;
pub mod receipts;
pub mod relay;
mod replay;

pub use format::{
    framing::{Contents, Encoder, Ending, Unreadable, read},
    records::{Answer, Call, Method, Planned, Receipt, Record, Request, Start},
};
pub use replay::{Merged, Replay, Writer, replay};
