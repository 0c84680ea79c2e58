//! Finds out whether a run that nobody supervises is dead, and kills what its engine has left.

use super::{options::RepairOptions, orphans, round};
use crate::{
    engine::{
        backend::{self, Look},
        binary,
        client::{self, CallLimits},
        family::ProcessQuery,
        look::Sighting,
    },
    process::signaller::DYING_TIME,
    rundir::{
        Run, RunFile,
        client::{client_for_run, look},
        format::{
            finding::Pending,
            history::{Death, RunEvent},
            report::Report,
        },
        transcript,
    },
    sys::{host, locks, process_table, say::say, signals::Signal},
};
use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_millis(50);
const SAY_AFTER: Duration = Duration::from_secs(3);
/// For a call of a dead supervisor's own, which may hold the lock for a moment.
const TIME_FOR_A_CALL: Duration = Duration::from_secs(30);
/// The least grace for the changes that a dead engine has left in flight behind a relay.
const TIME_FOR_CHANGES: Duration = Duration::from_secs(9);

/// Repairs a run for a new one on the same state. `None`: another tfbelay is seeing to it, or has closed it. An error
/// says why a run that nobody supervises must be left alone.
pub fn repair_if_dead(run: &Run, options: &RepairOptions) -> Result<Option<Report>, Pending> {
    let Ok(Some(_claim)) = run.claim() else { return Ok(None) };
    if run.reload().is_err() || !run.is_open() {
        return Ok(None);
    }
    // A process that was killed holds the run's lock for a moment after it has ceased to show whose it is.
    establish(run, options, DYING_TIME)?;
    Ok(Some(round::repair_run(run, &transcript::replay(run), options)))
}

/// Logs the engine's death if that can be proved, or is assumed. An error says why the run must be left
/// alone. Processes that are out of reach get `patience` to end by themselves.
pub fn establish(run: &Run, options: &RepairOptions, patience: Duration) -> Result<(), Pending> {
    if run.record.remote.is_some() {
        wait_for_own_calls(run, options)?;
    }
    if run.history().death.is_some() {
        return Ok(());
    }
    let signaller = orphans::signaller(run);
    let mut family = signaller.search.find();
    if !signaller.search.engines(&family).is_empty() {
        return Err(Pending::EngineOutOfReach);
    }
    if signaller.search.relay(&family).is_some() {
        orphans::let_changes_finish(run, &signaller, options, patience.max(TIME_FOR_CHANGES));
        family = signaller.search.find();
    }
    if !family.pids().is_empty() {
        // A provider may still be creating something. After a normal end, a provisioner's daemon lives on.
        if !transcript::replay(run).completed && !signaller.kill_all() {
            return Err(Pending::EngineOutOfReach);
        }
    } else {
        let may_be_alive = || run.has_processes() && !only_strangers_hold_its_lock(run);
        if !wait_until("the run's processes, which are out of reach", patience, options, || !may_be_alive()) {
            return Err(Pending::EngineOutOfReach);
        }
    }
    if run.lock_is_original() {
        run.log(RunEvent::EngineDied(Death::Proved));
    } else if options.assume_dead {
        run.log(RunEvent::EngineDied(Death::Assumed));
    } else if has_left_its_store_and_its_lock(run, options) {
        run.log(RunEvent::EngineDied(Death::LeaseRanOut));
    }
    Ok(())
}

/// A job elsewhere deletes a run that it has repaired, and this machine may have restarted meanwhile. But a bucket can
/// be emptied under a live run, so one that may still have its lock does not count as dead.
fn has_left_its_store_and_its_lock(run: &Run, options: &RepairOptions) -> bool {
    if !options.leases.is_waived(&run.record.id) || options.halt.is_raised() {
        return false;
    }
    let (Some(backend), Ok(client)) = (run.record.backend(), client_for_run(run, &options.variables)) else {
        return false;
    };
    if backend.look == Look::Impossible {
        return true;
    }
    match look(run, &client, &CallLimits::default()) {
        Sighting::Free => true,
        Sighting::Held(holder) => run.history().lock_id.is_some_and(|own| own != holder.id),
        Sighting::Failed(_) => false,
    }
}

fn wait_for_own_calls(run: &Run, options: &RepairOptions) -> Result<(), Pending> {
    let calls = ProcessQuery::marked(client::mark_for(&run.record.id));
    // Nobody is left to hear a pull's answer, so one that cannot hold the lock is not worth waiting for.
    if run.record.remote.as_ref().is_some_and(|it| !backend::pull_may_lock(&it.kind, &run.record.workspace)) {
        calls.find().ending_in(&["state", "pull"]).signal(Signal::SIGKILL);
    }
    let are_gone = || calls.find().pids().is_empty();
    if wait_until("a call to the backend that the dead run began", TIME_FOR_A_CALL, options, are_gone) {
        return Ok(());
    }
    // If the call leaves a lock, the run's log has its start, and the report will name that lock.
    if options.halt.is_raised() || !calls.kill_all(DYING_TIME) { Err(Pending::NotRecovered) } else { Ok(()) }
}

/// A daemon that a provisioner started has inherited the engine's file lock, and with an environment of
/// its own it does not show as the run's. In another container, there is no telling who holds the lock.
fn only_strangers_hold_its_lock(run: &Run) -> bool {
    let recorded = &run.record.process_namespace;
    if recorded.is_none() || *recorded != host::process_namespace() {
        return false;
    }
    let holders = locks::processes_with_open(&run.path(RunFile::EngineLock));
    let command = run.record.command.split(' ').next().unwrap_or_default();
    let may_be_the_engines = |process: &process_table::Process| {
        process.plugin
            || process.args.first().is_none_or(binary::is_engine)
            || process.args.iter().any(|arg| arg == command)
    };
    !holders.is_empty()
        && !process_table::read().iter().any(|it| holders.contains(&it.pid) && may_be_the_engines(it))
}

/// Returns whether it happened before the limit, or a stop request.
fn wait_until(what: &str, limit: Duration, options: &RepairOptions, happened: impl Fn() -> bool) -> bool {
    let (started, mut has_told) = (Instant::now(), false);
    while !happened() {
        if started.elapsed() >= limit || options.halt.wait(POLL) {
            return false;
        }
        if !has_told && started.elapsed() > SAY_AFTER {
            say(
                "waiting-for-dead-runs-process",
                format!("waiting for {what}, for up to {}s.", limit.as_secs()),
            );
            has_told = true;
        }
    }
    true
}
