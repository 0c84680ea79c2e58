//! Step 2: repairs the dead runs on the new run's state, here and in the store. `admission.rs` has the rules.

use super::{
    finished::never_started,
    resolve::NewRun,
    storing::{Revisit, RunStore},
};
use crate::{
    engine::args::{Role, VARIABLES},
    exit::Refusal,
    process::{environment, session::Session},
    repair::RepairOptions,
    rundir::{Mark, Run},
    sys::say::say,
};
use std::time::{Duration, Instant};

/// A stopping run ends by its own ladder, unless a person at a terminal holds that up.
const LONGEST_STOP: Duration = Duration::from_secs(30 * 60);
const LOOK_AGAIN: Duration = Duration::from_millis(100);

/// Returns the store, if the run is to have one.
pub fn admit(session: &mut Session, new_run: &NewRun) -> Result<Option<RunStore>, Refusal> {
    if new_run.moves_state() && !new_run.location.backend.is_local() {
        admit_migration(session, new_run)?;
    }
    if new_run.location.uses_remote_state {
        let command = new_run.record.command.clone();
        session.report_at_deadline = Some(Box::new(move || never_started(&command)));
    }
    new_run.check_paths()?;
    let mut store = RunStore::open(session, new_run)?;
    // Later calls of the same command follow its own runs, which it has dealt with.
    if new_run.call.is_typed() {
        wait_for_stopping_runs(session, new_run);
        new_run.wait_for_turn(session, new_run.call.lock_timeout())?;
        let repair =
            |session: &mut Session, options: &RepairOptions| new_run.recover_earlier_runs(session, options);
        let revisit = Revisit::ThoseWithWorkLeft;
        RunStore::with_earlier_runs(&mut store, session, new_run, &new_run.options, revisit, repair)?;
    }
    new_run.check_plan()?;
    Ok(store)
}

/// Runs are found by their backend, so none would stand in the way once the state has moved. A remote state may
/// therefore not move while a run blocks its applies.
fn admit_migration(session: &mut Session, init: &NewRun) -> Result<(), Refusal> {
    let mut apply = init.call.clone();
    apply.invocation = init.call.invocation.derive("apply", VARIABLES);
    let apply = NewRun::resolve(&apply, session, init.root);
    let admitted = admit(session, &apply);
    session.report_at_deadline = None;
    match admitted {
        Ok(_) => Ok(()),
        // Some pipelines give these flags to every `init`, also in jobs that cannot use the store.
        Err(refusal) if refusal.reason == "store-unusable" => {
            say("store-not-searched", refusal.message);
            Ok(())
        }
        Err(refusal) => {
            let message = format!(
                "the state is not migrated, because an apply could not start on it. If you have changed the \
                 backend block, put it back while you deal with this:\n{}",
                refusal.message
            );
            Err(Refusal { message, ..refusal })
        }
    }
}

/// A cancelled step can end before its run has, and the job's clean-up step then starts at once. It would fail
/// on the lock of a run that is about to release it, so it waits.
fn wait_for_stopping_runs(session: &mut Session, new_run: &NewRun) {
    if new_run.record.role == Role::Reads && !new_run.record.locking {
        return;
    }
    let is_stopping = |run: &Run| run.is_marked(Mark::Stopping) && run.is_claimed();
    let give_up_at = Instant::now() + LONGEST_STOP;
    for run in new_run.earlier_runs() {
        // A run whose provisioner has started this command is itself waiting for this command.
        if !is_stopping(&run) || environment::is_within(&run.record.supervisor) {
            continue;
        }
        let text =
            format!("run {} on this state is being stopped. Waiting until it has ended.", run.record.id);
        say("waiting-for-stopping-run", text);
        while is_stopping(&run) && Instant::now() < give_up_at && session.pause(LOOK_AGAIN) {}
    }
}
