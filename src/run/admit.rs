//! Step 2: repairs the dead runs on the new run's state, here and in the store. `admission.rs` has the rules.

use super::{
    finished::never_started,
    resolve::NewRun,
    storing::{Revisit, RunStore},
};
use crate::{
    engine::args::Role,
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
    if new_run.location.uses_remote_state {
        let command = new_run.record.command.clone();
        session.report_at_deadline = Some(Box::new(move || never_started(&command)));
    }
    new_run.check_paths()?;
    let mut store = RunStore::open(session, new_run)?;
    // Later calls of the same command follow its own runs, which it has dealt with. Their plans are new, though one
    // can equal the last byte for byte.
    if new_run.call.is_typed() {
        deal_with_earlier_runs(session, new_run, &mut store)?;
        new_run.check_plan()?;
    } else {
        new_run.note_which_have_ended(&new_run.earlier_runs());
    }
    Ok(store)
}

pub fn deal_with_earlier_runs(
    session: &mut Session,
    new_run: &NewRun,
    store: &mut Option<RunStore>,
) -> Result<(), Refusal> {
    wait_for_stopping_runs(session, new_run);
    new_run.wait_for_turn(session, new_run.call.lock_timeout())?;
    let repair =
        |session: &mut Session, options: &RepairOptions| new_run.recover_earlier_runs(session, options);
    RunStore::with_earlier_runs(store, session, new_run, &new_run.options, Revisit::ThoseWithWorkLeft, repair)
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
