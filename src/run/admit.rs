//! Step 2: repairs the dead runs on the new run's state, here and in the store. `admission.rs` has the rules.

use super::{
    finished::never_started,
    resolve::NewRun,
    storing::{Revisit, RunStore},
};
use crate::{exit::Refusal, process::session::Session, repair::RepairOptions};

/// Returns the store, if the run is to have one.
pub fn admit(session: &mut Session, new_run: &NewRun) -> Result<Option<RunStore>, Refusal> {
    if new_run.location.uses_remote_state {
        let command = new_run.record.command.clone();
        session.report_at_deadline = Some(Box::new(move || never_started(&command)));
    }
    new_run.check_paths()?;
    let mut store = RunStore::open(session, new_run)?;
    // Later calls of the same command follow its own runs, which it has dealt with.
    if new_run.call.is_typed() {
        new_run.wait_for_turn(session, new_run.call.lock_timeout())?;
        let repair =
            |session: &mut Session, options: &RepairOptions| new_run.recover_earlier_runs(session, options);
        let revisit = Revisit::ThoseWithWorkLeft;
        RunStore::with_earlier_runs(&mut store, session, new_run, &new_run.options, revisit, repair)?;
    }
    new_run.check_plan()?;
    Ok(store)
}
