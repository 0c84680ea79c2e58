//! What the holder of a lease and its shipper tell each other.

use super::{
    error::Error,
    lease::{Lease, Standing},
    mirror::Mirror,
    piece::Status,
};
use crate::sys::clock;
use parking_lot::{Condvar, Mutex, MutexGuard};
use std::{collections::BTreeSet, time::Duration};
use tokio::sync::Notify;

/// The standing changes with time alone, so those who wait look at the clock this often.
const LOOK_AGAIN: Duration = Duration::from_millis(50);

pub struct Shared {
    state: Mutex<State>,
    /// `None` while there are no files to send.
    pub mirror: Mutex<Option<Mirror>>,
    pub wake_shipper: Notify,
    changed: Condvar,
}

pub struct State {
    pub lease: Lease,
    /// What the next pieces say. The shipper ends once it has stored a final status.
    pub status: Status,
    /// Counts the calls that have asked for everything to be stored, and those that are answered.
    pub asked: u64,
    pub served: u64,
    /// A piece is wanted even if no file has changed.
    pub must_renew: bool,
    /// Whether the files that matter only once something has changed are sent too.
    pub sends_bulk: bool,
    /// When the shipper began on the request that it has not yet got through.
    pub trying_since: Option<Duration>,
    /// The files of which a whole version is in the store.
    pub stored_files: BTreeSet<String>,
    pub failures: u64,
    /// How many of the latest requests in a row the store has denied.
    pub denials: u32,
    pub last_error: Option<Error>,
    /// The shipper has ended, so nothing more will be stored.
    pub ended: bool,
    /// The holder has finished with the run, and no longer cares about its lease.
    pub finished: bool,
}

impl Shared {
    pub fn new(lease: Lease, status: Status, mirror: Option<Mirror>) -> Self {
        let state = State {
            sends_bulk: status != Status::Running,
            trying_since: Some(clock::uptime()),
            lease,
            status,
            asked: 0,
            served: 0,
            must_renew: false,
            stored_files: BTreeSet::new(),
            failures: 0,
            denials: 0,
            last_error: None,
            ended: false,
            finished: false,
        };
        Self {
            state: Mutex::new(state),
            mirror: Mutex::new(mirror),
            wake_shipper: Notify::new(),
            changed: Condvar::new(),
        }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.state());
        self.changed.notify_all();
        result
    }

    pub fn wait_for<T>(&self, mut outcome: impl FnMut(&State, Standing) -> Option<T>) -> T {
        let mut state = self.state();
        loop {
            if let Some(outcome) = outcome(&state, state.lease.standing(clock::uptime())) {
                return outcome;
            }
            self.changed.wait_for(&mut state, LOOK_AGAIN);
        }
    }
}

impl State {
    /// For how long the store has been failing, or keeping the shipper waiting.
    pub fn trouble(&self) -> Duration {
        self.trying_since.map_or(Duration::ZERO, |since| clock::uptime().saturating_sub(since))
    }

    pub fn error(&self, standing: Standing) -> Error {
        match standing {
            Standing::Lost => Error::TakenOver,
            _ => self.last_error.clone().unwrap_or(Error::Silent),
        }
    }
}
