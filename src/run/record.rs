//! Step 3: gives the run its directory, and begins to store it.

use super::{
    finished::{Finished, never_started},
    journalling::Checks,
    prepare,
    resolve::NewRun,
    storing::RunStore,
};
use crate::{
    engine::{args::Role, ledger::Ledger},
    exit::{OrRefuse, Refusal},
    process::session::Session,
    repair::RepairOptions,
    rundir::{Claim, Run, format::record::Record, root::Root},
    store::Holding,
};
use std::fs::File;

pub struct Recorded {
    pub run: Run,
    /// The engine inherits this lock, which shows that the run still has processes.
    pub engine_lock: File,
    /// For the run's repair. Its lease is added to them once the run is stored.
    pub options: RepairOptions,
    /// The store's first write, which goes on while the baseline is pulled.
    pub holding: Option<Holding>,
    /// The checks for a journal, which go on meanwhile too.
    pub checks: Option<Checks>,
    _claim: Claim,
}

impl Recorded {
    pub fn create(session: &Session, new_run: &NewRun, store: Option<&RunStore>) -> Result<Self, Refusal> {
        let record = Record { started: jiff::Timestamp::now(), ..new_run.record.clone() };
        let (mut run, _claim, engine_lock) = new_run.root.new_run(record)?;
        if let Err(refusal) = copy_state_and_save(session, new_run, &mut run) {
            run.discard();
            return Err(refusal);
        }
        let holding = store.and_then(|store| store.begin(&run));
        let checks = Checks::begin(session, &run, &new_run.location);
        Ok(Self { run, engine_lock, options: new_run.options.clone(), holding, checks, _claim })
    }

    /// For a run whose engine has not started.
    pub fn discard(self, session: &mut Session, root: &Root) -> Finished {
        self.run.discard();
        self.release_lease(session, root);
        let mut report = never_started(&self.run.record.command);
        if let Some(cause) = session.stop {
            report.stopped_by(cause);
        }
        Finished { report, ledger: Ledger::default(), end: None }
    }

    pub fn release_lease(&self, session: &mut Session, root: &Root) {
        let leases = &self.options.leases;
        if !leases.is_empty() {
            session.run_in_thread(|| leases.release_all(root));
        }
    }
}

fn copy_state_and_save(session: &Session, new_run: &NewRun, run: &mut Run) -> Result<(), Refusal> {
    // An unlocked plan reads whatever is there, and another run may be writing it.
    if session.stop.is_none() && (run.record.role != Role::Reads || run.record.locking) {
        prepare::prepare(run, &new_run.location.files)?;
    }
    run.save().or_refuse(format_args!("write to the run directory {}", run.dir.display()))
}
