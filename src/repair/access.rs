//! Whether `recover --import` may add to a run's state.

use super::{local, options::RepairOptions, remote::rescue};
use crate::rundir::{
    Run,
    client::client_for_run,
    format::finding::{Finding, Obstacle},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WriteAccess {
    /// The engine takes the lock as usual.
    Locking,
    /// `--block-on-loss` has kept the dead run's lock, so the engine needs `-lock=false`.
    UnderOwnLock,
}

/// Call it straight after a round of repair, whose look at the lock it relies on.
pub fn write_access(run: &Run, options: &RepairOptions) -> Result<WriteAccess, Obstacle> {
    let history = run.history();
    if history.death.is_none() {
        return Err(Obstacle::DeathUnproved);
    }
    // An import is a guess, and it would make the journal's whole objects unusable.
    for finding in history.findings() {
        if let Finding::JournalNotWritten(obstacle) = finding {
            return Err(obstacle.clone());
        }
    }
    if run.record.remote.is_none() {
        let is_in_place = history.files_repaired && !history.path_given_up && !local::has_left_local(run);
        return if is_in_place { Ok(WriteAccess::Locking) } else { Err(Obstacle::StateNotInPlace) };
    }
    client_for_run(run, &options.variables)?;

    if rescue::is_pending(run) {
        Err(Obstacle::RescueFirst)
    } else if history.found(|finding| matches!(finding, Finding::LockKept { .. })) {
        Ok(WriteAccess::UnderOwnLock)
    } else if history.lock_gone {
        Ok(WriteAccess::Locking)
    } else {
        Err(Obstacle::Locked)
    }
}
