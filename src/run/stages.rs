//! The stages of a guarded call: admit it, start the engine, drive it, and settle what it leaves.

use super::{
    admission::NewRun,
    call::EngineCall,
    driver, last_resort,
    start::{Start, Started},
    storing::{Revisit, RunStore},
};
use crate::{
    engine::{args::VARIABLES, ledger::Ledger},
    exit::Refusal,
    lock::learner::LockLearner,
    process::{session::Session, signaller::DYING_TIME},
    repair::{self, RepairOptions, death, local_decision::When},
    report::findings,
    rundir::{
        Run,
        format::{
            engine_end::EngineEnd,
            finding::{Finding, Pending},
            history::{Death, RunEvent},
            report::{LockStatus, Outcome, Report},
        },
        root::Root,
    },
    store::Leases,
    sys::{lock_ignoring_poison, say::say},
};
use regex_lite::Regex;
use std::{fs::File, sync::Arc};

pub struct Finished {
    pub report: Report,
    pub ledger: Ledger,
    /// `None` if a stop request came before the engine had started.
    pub end: Option<EngineEnd>,
}

impl EngineCall {
    pub fn run(
        &self,
        session: &mut Session,
        root: &Root,
        patterns: &Arc<[Regex]>,
    ) -> Result<Finished, Refusal> {
        let location = self.locate();
        let options = RepairOptions {
            when: When::RightAfterExit,
            ..RepairOptions::of(session, self.invocation.words_of(VARIABLES))
        };
        let mut record = self.record(session, root, &location);
        if location.uses_remote_state {
            let command = record.command.clone();
            session.report_at_deadline = Some(Box::new(move || never_started(&command)));
        }
        let mut storing =
            self.admit(session, &NewRun { root, location: &location, record: &record }, &options)?;

        record.started = jiff::Timestamp::now();
        let (mut run, _claim, engine_lock) = root.new_run(record)?;
        let start = Start {
            call: self,
            location: &location,
            engine_lock: &engine_lock,
            patterns,
            options: &options,
            storing: storing.as_ref(),
        };
        let mut leases = Leases::default();
        let started = start.engine(session, &mut run, &mut leases);
        if !matches!(started, Ok(Some(_))) {
            run.discard();
            release_leases(session, root, &leases);
        }
        let Some(started) = started? else {
            let mut report = never_started(&run.record.command);
            if let Some(cause) = session.stop {
                report.stopped_by(cause);
            }
            return Ok(Finished { report, ledger: Ledger::default(), end: None });
        };
        let options = RepairOptions { leases, ..options };
        let mut finished = drive_and_repair(session, &run, started, engine_lock, &options);
        let (report, late_run, leases) = (finished.report.clone(), run.clone(), options.leases.clone());
        session.report_at_deadline = Some(Box::new(move || {
            last_resort::print_state_if_it_would_be_lost(&late_run, &leases);
            report.clone()
        }));
        release_leases(session, root, &options.leases);
        session.report_at_deadline = None;
        last_resort::print_state_if_it_would_be_lost(&run, &options.leases);

        let new_run = NewRun { root, location: &location, record: &run.record };
        note_an_unknown_lock(&new_run, &run, &options, &mut finished);
        if self.is_typed() && may_have_adopted_objects(&run, &finished) {
            let options = RepairOptions { when: When::InRecover, ..options };
            let settle_again = |session: &mut Session, options: &RepairOptions| {
                for earlier in new_run.earlier_runs() {
                    session.run_in_thread(|| death::repair_if_dead(&earlier, options));
                }
                Ok(())
            };
            let repaired = RunStore::with_earlier_runs(
                &mut storing,
                session,
                &new_run,
                &options,
                Revisit::All,
                settle_again,
            );
            // The call itself is over, so this must not change its result.
            if let Err(refusal) = repaired {
                say(refusal.reason, refusal.message);
            }
        }
        Ok(finished)
    }

    fn admit(
        &self,
        session: &mut Session,
        new_run: &NewRun,
        options: &RepairOptions,
    ) -> Result<Option<RunStore>, Refusal> {
        new_run.check_paths()?;
        let mut storing = RunStore::open(session, new_run)?;
        // Later calls of the same command follow its own runs, which it has dealt with.
        if self.is_typed() {
            let patience =
                self.invocation.value("lock-timeout").and_then(|text| humantime::parse_duration(text).ok());
            new_run.wait_for_turn(session, patience.unwrap_or_default())?;
            let recover = |session: &mut Session, options: &RepairOptions| {
                new_run.recover_earlier_runs(session, options)
            };
            RunStore::with_earlier_runs(
                &mut storing,
                session,
                new_run,
                options,
                Revisit::ThoseWithWorkLeft,
                recover,
            )?;
        }
        new_run.check_plan()?;
        Ok(storing)
    }
}

fn release_leases(session: &mut Session, root: &Root, leases: &Leases) {
    if !leases.is_empty() {
        session.run_in_thread(|| leases.release_all(root));
    }
}

/// Drives the engine to its end, and repairs the run.
fn drive_and_repair(
    session: &mut Session,
    run: &Run,
    started: Started,
    engine_lock: File,
    options: &RepairOptions,
) -> Finished {
    let Started { first, follower, checkpoints, journalling, pull, guard: _guard } = started;
    let ledger = follower.ledger.clone();
    if run.record.remote.is_some() {
        let (run, ledger, options) = (run.clone(), ledger.clone(), options.clone());
        session.report_at_deadline = Some(Box::new(move || {
            let pending = if run.history().death.is_some() {
                Pending::StillRepairing
            } else {
                Pending::EngineStillSaving
            };
            last_resort::print_state_if_it_would_be_lost(&run, &options.leases);
            repair::preview(&run, &lock_ignoring_poison(&ledger), &options, pending)
        }));
    }
    let mut learner = LockLearner::new(run, &options.variables);
    let ended = driver::drive(session, run, first, &ledger, &mut learner, journalling, pull.as_ref());
    let stop_before_settling = session.stop;
    if let Some(cause) = stop_before_settling {
        run.log(RunEvent::StopRequested(cause));
    }

    let family = session.family(&run.record.id);
    let (mut report, ledger, end) = session.run_in_thread(|| {
        drop((checkpoints, pull));
        follower.finish();
        let ledger = lock_ignoring_poison(&ledger).clone();
        let end = run.engine_end_if(&ledger, Some(ended));
        // A provider may still be creating something, and the death allows an unlock.
        if !end.exited_normally() {
            family.kill_all(DYING_TIME);
        }
        run.log(RunEvent::EngineDied(Death::Seen(ended)));
        // A provisioner's daemon has inherited the lock and may live on. With the death logged, nobody asks for it.
        let _ = engine_lock.unlock();
        learner.finish(&ledger, end);
        (repair::repair_run(run, &ledger, options), ledger, end)
    });
    session.report_at_deadline = None;
    if let (None, Some(cause)) = (stop_before_settling, session.stop) {
        run.log(RunEvent::StopRequested(cause));
        report.stopped_by(cause);
    }
    Finished { report, end: Some(end), ledger }
}

fn never_started(command: &str) -> Report {
    let mut report = Report { command: Some(command.to_owned()), ..Report::new(Outcome::Stopped, None) };
    report.note("The engine had not started.");
    report
}

/// The engine's own error gives no hint that the lock's job may have left objects behind.
fn note_an_unknown_lock(new_run: &NewRun, run: &Run, options: &RepairOptions, finished: &mut Finished) {
    let (Some(holder), Some(_)) = (&finished.ledger.lock_refused_by, &run.record.remote) else { return };
    let is_known = |earlier: &Run| earlier.history().lock_id.as_ref() == Some(&holder.id);
    if finished.report.lock.status != LockStatus::Held && !new_run.earlier_runs().iter().any(is_known) {
        findings::add(
            &Finding::UnknownLock(holder.clone()),
            &repair::wording(run, options),
            &mut finished.report,
        );
    }
}

/// If so, an earlier run may be listing objects that are back in the state.
fn may_have_adopted_objects(run: &Run, finished: &Finished) -> bool {
    let adopts =
        matches!(&*run.record.command, "import" | "state push") || finished.ledger.counts.imported > 0;
    adopts && finished.end.is_some_and(|end| end.succeeded())
}
