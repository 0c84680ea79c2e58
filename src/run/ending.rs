//! Steps 6 to 9: drives the engine to its end, repairs what it leaves, and reports.

use super::{
    driver,
    finished::Finished,
    last_resort,
    record::Recorded,
    resolve::NewRun,
    start::{Started, Watchers},
    storing::{Revisit, RunStore},
    witness::Witness,
};
use crate::{
    process::{session::Session, signaller::DYING_TIME},
    repair::{self, RepairOptions, RepairPurpose, death},
    report::findings,
    rundir::{
        Run,
        format::{
            finding::{Finding, Pending},
            history::{Death, RunEvent},
            report::LockStatus,
        },
    },
    sys::{child::Ended, say::say},
};

pub fn drive(session: &mut Session, recorded: &Recorded, started: Started) -> (Ended, Watchers) {
    let Started { first, journalling, watchers } = started;
    let (run, ledger) = (&recorded.run, &watchers.follower.ledger);
    if run.record.remote.is_some() {
        let (run, ledger, options) = (run.clone(), ledger.clone(), recorded.options.clone());
        session.report_at_deadline = Some(Box::new(move || {
            let is_dead = run.history().death.is_some();
            let pending = if is_dead { Pending::StillRepairing } else { Pending::EngineStillSaving };
            last_resort::print_state_if_it_would_be_lost(&run, &options.leases);
            repair::preview(&run, &ledger.lock(), &options, pending)
        }));
    }
    let _witness =
        journalling.as_ref().and_then(|_| Witness::start(run, &recorded.options.variables, ledger.clone()));
    (driver::drive(session, run, first, ledger, journalling), watchers)
}

pub fn repair(session: &mut Session, recorded: &Recorded, (ended, watchers): (Ended, Watchers)) -> Finished {
    let Watchers { follower, checkpoints, lock, queue, lease: _lease } = watchers;
    let Recorded { run, engine_lock, options, .. } = recorded;
    let stop_before_repair = session.stop;
    if let Some(cause) = stop_before_repair {
        run.log(RunEvent::StopRequested(cause));
    }

    let family = session.family(&run.record.id);
    let mut finished = session.run_in_thread(|| {
        drop((checkpoints, queue));
        let ledger = follower.ledger.clone();
        follower.finish();
        let ledger = ledger.lock().clone();
        let end = run.engine_end_if(&ledger, Some(ended));
        // Kill the providers before logging the engine's death. That entry lets repair release the lock, and a
        // provider that is still running could create an object after that.
        if !end.exited_normally() {
            family.kill_all(DYING_TIME);
        }
        run.log(RunEvent::EngineDied(Death::Seen(ended)));
        // A provisioner's daemon has inherited the lock and may live on. With the death logged, nobody asks for it.
        let _ = engine_lock.unlock();
        lock.finish(&ledger, end);
        Finished { report: repair::repair_run(run, &ledger, options), ledger, end: Some(end) }
    });
    if let (None, Some(cause)) = (stop_before_repair, session.stop) {
        run.log(RunEvent::StopRequested(cause));
        finished.report.stopped_by(cause);
    }
    finished
}

pub fn report(
    session: &mut Session,
    new_run: &NewRun,
    recorded: &Recorded,
    store: Option<RunStore>,
    mut finished: Finished,
) -> Finished {
    let Recorded { run, options, .. } = recorded;
    let (report, late_run, leases) = (finished.report.clone(), run.clone(), options.leases.clone());
    session.report_at_deadline = Some(Box::new(move || {
        last_resort::print_state_if_it_would_be_lost(&late_run, &leases);
        report.clone()
    }));
    recorded.release_lease(session, new_run.root);
    session.report_at_deadline = None;
    last_resort::print_state_if_it_would_be_lost(run, &options.leases);

    note_an_unknown_lock(new_run, recorded, &mut finished);
    if new_run.call.is_typed() && may_have_adopted_objects(run, &finished) {
        look_at_earlier_runs_again(session, new_run, store);
    }
    finished
}

/// The engine's own error gives no hint that the lock's job may have left objects behind.
fn note_an_unknown_lock(new_run: &NewRun, recorded: &Recorded, finished: &mut Finished) {
    let (Some(holder), Some(_)) = (&finished.ledger.lock_refused_by, &new_run.record.remote) else { return };
    let is_known = |earlier: &Run| earlier.history().lock_id.as_ref() == Some(&holder.id);
    if finished.report.lock.status != LockStatus::Held && !new_run.earlier_runs().iter().any(is_known) {
        let wording = repair::wording(&recorded.run, &recorded.options);
        findings::add(&Finding::UnknownLock(holder.clone()), &wording, &mut finished.report);
    }
}

/// If so, an earlier run may be listing objects that are back in the state.
fn may_have_adopted_objects(run: &Run, finished: &Finished) -> bool {
    let adopts =
        matches!(&*run.record.command, "import" | "state push") || finished.ledger.counts.imported > 0;
    adopts && finished.end.is_some_and(|end| end.succeeded())
}

fn look_at_earlier_runs_again(session: &mut Session, new_run: &NewRun, mut store: Option<RunStore>) {
    let options = new_run.options.with_purpose(RepairPurpose::Unattended);
    let repair = |session: &mut Session, options: &RepairOptions| {
        for earlier in new_run.earlier_runs() {
            // A run that cannot be repaired now stays as it is, for the next job.
            let _ = session.run_in_thread(|| death::repair_if_dead(&earlier, options));
        }
        Ok(())
    };
    // The call itself is over, so this must not change its result.
    if let Err(refusal) =
        RunStore::with_earlier_runs(&mut store, session, new_run, &options, Revisit::All, repair)
    {
        say(refusal.reason, refusal.message);
    }
}
