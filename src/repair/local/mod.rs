//! Local state. The engine empties its file before each write, so a kill can leave nothing.

mod home;
mod project;
mod restore;
mod view;

pub(super) use home::repair;
pub use project::configuration_digest;
pub use restore::{give_up_path, has_left_local};
pub use view::{peek, view};
