//! The lease on one stored run, as its holder sees it. The requests are made by the shipper.

use super::{
    connection::Store,
    error::Error,
    lease::{Lease, Standing},
    mirror::Mirror,
    patience::{AFTER_A_STOP, LONGEST_OUTAGE},
    piece::Status,
    shared::{Shared, State},
    shipper::Shipper,
};
use crate::sys::clock;
use std::{path::Path, sync::Arc, thread, time::Duration};
use tokio::task::AbortHandle;

/// A proxy in trouble can answer 403 among its other errors, so a denial counts only this often in a row.
const TIMES_DENIED: u32 = 5;

/// While this lives, the lease is renewed and the run's files are kept stored. If it is dropped
/// without [`Holding::close`] or [`Holding::release`], the lease runs out as after a kill.
pub struct Holding {
    store: Store,
    id: String,
    shared: Arc<Shared>,
    shipper: AbortHandle,
}

/// What ends a wait for a store that is in trouble.
#[derive(Clone, Copy, PartialEq)]
enum Limit {
    ShortOutage,
    StopRequest,
}

impl Store {
    /// Starts to store a new run, and to check the permissions. [`Holding::wait_until_stored`] gives
    /// the result, so that other work can be done meanwhile.
    pub fn begin(&self, id: &str, directory: &Path) -> Holding {
        Holding::start(self, id, 0, Status::Running, Some(Mirror::new(directory)))
    }
}

impl Holding {
    pub(super) fn start(store: &Store, id: &str, first: u64, status: Status, mirror: Option<Mirror>) -> Self {
        let shared = Arc::new(Shared::new(Lease::starting_at(first, store.lease), status, mirror));
        let shipper = store.runtime.spawn(Shipper::new(store, id, shared.clone()).run()).abort_handle();
        Self { store: store.clone(), id: id.to_owned(), shared, shipper }
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// After a takeover: from now on, store whatever `directory` has beyond what was fetched.
    pub fn follow(&self, directory: &Path, fetched: &Path) -> Result<(), Error> {
        let mut mirror = Mirror::new(directory);
        mirror.skip_what_is_in(fetched)?;
        *self.shared.mirror.lock() = Some(mirror);
        Ok(())
    }

    /// From now on, stores the journal, the output and the baseline too. A run that changes nothing has no
    /// use for them, so they are held back until a change is about to begin.
    pub fn send_bulk(&self) {
        if !std::mem::replace(&mut self.shared.state().sends_bulk, true) {
            self.shared.wake_shipper.notify_one();
        }
    }

    /// Sends what the files have gained at once, and returns when that is stored and the lease is held.
    pub fn wait_until_stored(&self) -> Result<(), Error> {
        self.wait(Limit::ShortOutage, |_| {})
    }

    /// As [`Self::wait_until_stored`], but waits out any outage. The run's watchdog sets the limit.
    pub fn write_ahead(&self) -> Result<(), Error> {
        self.wait(Limit::StopRequest, |_| {})
    }

    /// Stores the files and renews the lease now, for a caller that is about to push or unlock. A
    /// lease that has lapsed is won back, if the store answers and nobody has taken the run.
    pub fn renew(&self) -> Result<(), Error> {
        self.wait(Limit::ShortOutage, |state| (state.must_renew, state.sends_bulk) = (true, true))
    }

    /// Calls `tell` from a thread of its own each time that the standing gets worse. That thread
    /// waits for no request, so a store that hangs cannot delay it.
    pub fn watch(&self, tell: impl Fn(Standing) + Send + 'static) {
        let shared = self.shared.clone();
        thread::spawn(move || {
            let mut told = Standing::Held;
            while let Some(standing) = shared.wait_for(|state, standing| match standing {
                _ if state.finished => Some(None),
                _ if standing != told => Some(Some(standing)),
                _ => None,
            }) {
                if standing > told {
                    tell(standing);
                }
                told = standing;
            }
        });
    }

    pub fn has_stored(&self, file: &str) -> bool {
        self.standing() != Standing::Unneeded && self.shared.state().stored_files.contains(file)
    }

    pub fn standing(&self) -> Standing {
        self.shared.state().lease.standing(clock::uptime())
    }

    /// False once the shipper has ended, when the lease can only run out.
    pub fn is_being_renewed(&self) -> bool {
        !self.shared.state().ended
    }

    /// What is left of the lease, if the store keeps denying its renewal.
    pub fn time_left_if_denied(&self) -> Option<Duration> {
        let state = self.shared.state();
        (state.denials >= TIMES_DENIED).then(|| state.lease.time_left(clock::uptime()))
    }

    /// Why the lease is not held.
    pub fn error(&self) -> Error {
        let state = self.shared.state();
        state.error(state.lease.standing(clock::uptime()))
    }

    /// The least that is left of a lease that is held.
    pub fn time_to_stop(&self) -> Duration {
        self.shared.state().lease.time_to_stop()
    }

    /// Stores the files for the last time, and lets the next job have the run without a wait.
    pub fn release(&self) -> Result<(), Error> {
        self.finish(Status::Released)
    }

    /// Deletes the run, which needs nothing more.
    pub fn close(&self) -> Result<(), Error> {
        self.mark_closed()?;
        self.delete()
    }

    /// After this no job takes the run over, and any job may delete its pieces.
    pub fn mark_closed(&self) -> Result<(), Error> {
        *self.shared.mirror.lock() = None;
        self.finish(Status::Closed)
    }

    pub fn delete(&self) -> Result<(), Error> {
        if self.standing() == Standing::Unneeded {
            return Ok(());
        }
        let pieces = 0..self.shared.state().lease.next_number();
        self.store.ask(async || self.store.delete_pieces(&self.id, pieces.clone()).await)
    }

    fn finish(&self, status: Status) -> Result<(), Error> {
        let result = self.wait(Limit::ShortOutage, |state| (state.status, state.sends_bulk) = (status, true));
        self.stop();
        result
    }

    /// Makes a change to the shipper's orders, wakes it, and waits until it has carried them out.
    fn wait(&self, limit: Limit, change: impl FnOnce(&mut State)) -> Result<(), Error> {
        let (ticket, failures) = self.shared.update(|state| {
            change(state);
            state.asked += 1;
            (state.asked, state.failures)
        });
        self.shared.wake_shipper.notify_one();
        self.shared.wait_for(|state, standing| {
            let is_final = matches!(state.status, Status::Released | Status::Closed);
            let is_done =
                state.served >= ticket && (is_final || (standing == Standing::Held && !state.ended));
            if is_done || standing == Standing::Unneeded {
                return Some(Ok(()));
            }
            // The first failure may be that of a request from before this call.
            let is_refused =
                state.failures > failures + 1 && state.last_error.as_ref().is_some_and(is_final_word);
            let gives_up = state.ended
                || (self.store.halt.is_raised() && state.trouble() > AFTER_A_STOP)
                || (limit == Limit::ShortOutage && (is_refused || state.trouble() > LONGEST_OUTAGE));
            gives_up.then(|| Err(state.error(standing)))
        })
    }

    /// Stores nothing more, and from now on acts as if no lease were needed.
    pub(super) fn abandon(&self) {
        self.shared.update(|state| state.lease.withdraw());
        self.stop();
    }

    /// Stops renewing the lease, which then runs out as after a kill.
    pub fn stop(&self) {
        self.shipper.abort();
        self.shared.update(|state| (state.ended, state.finished) = (true, true));
    }
}

/// The shipper decides for itself, within seconds, what a missing bucket means.
fn is_final_word(error: &Error) -> bool {
    !error.is_transient() && !matches!(error, Error::NoBucket { .. })
}

impl Drop for Holding {
    fn drop(&mut self) {
        self.stop();
    }
}
