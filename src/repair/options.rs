//! What the caller of repair decides.

use super::local_decision::When;
use crate::{process::session::Session, store::Leases, sys::flag::Flag};
use std::time::Duration;

#[derive(Clone, Default)]
pub struct RepairOptions {
    /// The run's `-var` and `-var-file`.
    pub variables: Vec<String>,
    pub when: When,
    pub verify_timeout: Duration,
    /// Raised on a stop request. It ends every pause, but no push or unlock that is under way.
    pub halt: Flag,
    /// The user named the run directory, and must name it to `recover` too.
    pub named_root: bool,
    /// Keep the run's lock while the state lacks objects that the run created.
    pub keep_lock_on_loss: bool,
    /// The lost objects are about to be imported, so a lock that was kept for them may go.
    pub releases_kept_lock: bool,
    /// A person has given the rescued state up, so the lock need not wait for it.
    pub dismissing: bool,
    /// `recover --import`: a state that someone else has changed gets from the journal the objects that it lacks.
    pub add_from_journal: bool,
    pub block_on_loss: bool,
    /// A person has said that nobody else is working on the runs, so a stored one needs no lease.
    pub assume_dead: bool,
    /// The `--store` in use.
    pub store: Option<String>,
    pub leases: Leases,
}

impl RepairOptions {
    pub fn of(session: &Session, variables: Vec<String>) -> Self {
        Self {
            variables,
            when: When::InRecover,
            verify_timeout: session.options.verify_timeout,
            halt: session.halt(),
            named_root: session.options.run_dir.is_some(),
            // With a store, the next job learns of the loss there, on any machine.
            keep_lock_on_loss: session.options.block_on_loss && session.options.store.is_none(),
            releases_kept_lock: false,
            dismissing: false,
            add_from_journal: false,
            block_on_loss: session.options.block_on_loss,
            assume_dead: false,
            store: session.options.store.clone(),
            leases: Leases::default(),
        }
    }

    pub fn is_right_after_exit(&self) -> bool {
        self.when == When::RightAfterExit
    }
}
