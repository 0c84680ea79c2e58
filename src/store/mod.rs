//! Keeps a copy of each unfinished run off the machine, under a lease, so that any later job can
//! take it over. `docs/store.md` describes it.
//!
//! This module moves a run's files and knows nothing of what is in them. Its callers block, while
//! the requests run on one thread of its own, which a run without a store never starts.

mod address;
mod bucket;
mod clouds;
mod connection;
mod error;
mod failure;
mod fence;
mod holding;
mod layout;
mod lease;
mod leases;
mod mirror;
mod notes;
mod patience;
mod piece;
mod self_destruction;
mod settings;
mod shared;
mod shipper;
mod takeover;
mod watchdog;

pub use address::{is_auto, is_safe_to_print};
pub use connection::Store;
pub use error::Error;
pub use holding::Holding;
pub use layout::Contents;
pub use lease::Standing;
pub use leases::{Leases, asking_the_store};
pub use mirror::{Growth, STORED_FILES};
pub use self_destruction::object_that_names;
pub use takeover::{Sighting, Takeover};
pub use watchdog::LeaseWatchdog;
