//! The run directory: the only code that names a run's files. `docs/design/formats.md` has the layout.

pub mod client;
pub mod copies;
pub mod format;
mod log;
mod names;
pub mod presence;
mod relocate;
pub mod root;
mod run;
mod state_id;
pub mod transcript;
pub mod unguarded;
mod version_1;

pub use names::{Mark, RunFile};
pub use run::{Claim, Run, Unreadable};
pub use state_id::StateId;
