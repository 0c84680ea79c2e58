//! What the caller of a repair decides.

use crate::{
    process::{dismissal::Dismissal, session::Session},
    store::Leases,
    sys::flag::Flag,
};
use std::time::Duration;

/// Who wants the repair, and why.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum RepairPurpose {
    /// The run's own supervisor, straight after the engine's end.
    AfterRun,
    /// Another tfbelay that comes across the run, such as the one around a script. Nobody has asked it to.
    #[default]
    Unattended,
    /// A new run at the same place, which may be another project's.
    BeforeNewRun,
    /// A new run that is about to import the lost objects, and so needs a lock that was kept for them.
    BeforeImport,
    /// A person has run `recover`.
    Recover,
    /// `recover --import`: a state that someone else has changed gets from the journal the objects that it lacks.
    RecoverAndImport,
    /// `recover --dismiss`: a person has given up what the state lacks, so the lock need not wait for it.
    Dismiss,
}

impl RepairPurpose {
    pub fn is_before_new_run(self) -> bool {
        matches!(self, Self::BeforeNewRun | Self::BeforeImport)
    }

    pub fn is_asked_for(self) -> bool {
        matches!(self, Self::Recover | Self::RecoverAndImport)
    }

    pub fn releases_kept_lock(self) -> bool {
        matches!(self, Self::BeforeImport | Self::Dismiss)
    }
}

#[derive(Clone, Default)]
pub struct RepairOptions {
    pub purpose: RepairPurpose,
    /// The run's `-var` and `-var-file`.
    pub variables: Vec<String>,
    pub verify_timeout: Duration,
    /// Raised on a stop request. It ends every pause, but no push or unlock that is under way.
    pub halt: Flag,
    /// The user named the run directory, and must name it to `recover` too.
    pub named_root: bool,
    /// Refuse an apply, and keep a dead run's lock, while that run's objects may exist outside the state.
    pub block_on_loss: bool,
    pub dismissal: Dismissal,
    /// A person has said that nobody else is working on the runs, so a stored one needs no lease.
    pub assume_dead: bool,
    /// The `--store` in use.
    pub store: Option<String>,
    pub leases: Leases,
}

impl RepairOptions {
    pub fn of(session: &Session, variables: Vec<String>) -> Self {
        Self {
            purpose: RepairPurpose::Unattended,
            variables,
            verify_timeout: session.options.verify_timeout,
            halt: session.halt(),
            named_root: session.options.run_dir.is_some(),
            block_on_loss: session.options.block_on_loss,
            dismissal: session.options.dismiss.clone().unwrap_or_default(),
            assume_dead: false,
            store: session.options.store.clone(),
            leases: Leases::default(),
        }
    }

    pub fn with_purpose(&self, purpose: RepairPurpose) -> Self {
        Self { purpose, ..self.clone() }
    }

    pub fn is_right_after_exit(&self) -> bool {
        self.purpose == RepairPurpose::AfterRun
    }

    pub fn is_dismissing(&self) -> bool {
        self.purpose == RepairPurpose::Dismiss
    }
}
