//! Which runs a `recover` or a `report` covers.

use crate::{
    ci::process_env,
    engine::{args::Invocation, location::Location},
    rundir::{Run, StateId, root::Root},
};
use std::env;

/// The runs that were started here or below, and those from other checkouts that have ended and still stand
/// in the way on this directory's remote state. A live run in another checkout is never included, since
/// `recover` would stop it.
pub fn belongs_to_current_directory(root: &Root, run: &Run) -> bool {
    if root.covers(&[&run.record.cwd, &run.record.work_dir]) {
        return true;
    }
    let Ok(cwd) = env::current_dir() else { return false };
    if !run.is_open() || run.history().death.is_none() || run.is_claimed() {
        return false;
    }
    let here = Location::find(&Invocation::new("plan"), &cwd, &process_env);
    StateId::of(&here).is_remote_state_of(&run.record)
}
