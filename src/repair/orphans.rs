//! Stops an engine whose supervisor has died, by the same ladder.

use super::options::RepairOptions;
use crate::{
    engine::{
        family::{HOLD_STOPS, ProcessQuery},
        state,
    },
    lock::watch::{LockWatch, Watched},
    process::{
        ladder::{Act, Input, Ladder, Profile},
        signaller::Signaller,
    },
    rundir::{
        Mark, Run,
        format::{history::RunEvent, record::Cause},
        transcript,
    },
    sys::{flag::Flag, say::say},
};
use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_millis(20);
const SAY_AFTER: Duration = Duration::from_secs(1);
const SETTLING_PER_MEGABYTE: Duration = Duration::from_millis(20);

pub fn profile(run: &Run) -> Profile {
    let sizes = run.record.files.iter().filter_map(|file| file.output.metadata().ok());
    let bytes: u64 = sizes.map(|meta| meta.len()).sum();
    Profile {
        remote: run.record.remote.is_some(),
        settling: SETTLING_PER_MEGABYTE * (bytes.min(state::SIZE_LIMIT) >> 20) as u32,
    }
}

pub(super) fn signaller(run: &Run) -> Signaller {
    let command = Some(run.record.command.clone());
    Signaller::new(ProcessQuery { command, ..ProcessQuery::marked(&run.record.id) }, None)
}

pub fn stop_engine(run: &Run, options: &RepairOptions, grace: Duration) {
    let mut signaller = signaller(run);
    if !run.has_processes() || signaller.engines().is_empty() {
        return;
    }
    say("stopping-orphaned-engine", "an engine is running without its supervisor. Stopping it.");
    run.log(RunEvent::StopRequested(Cause::Recover));
    let has_relay = signaller.signal_relay(HOLD_STOPS);
    let mut ladder = Ladder::new(profile(run)).with_relay(has_relay);
    if transcript::replay(run).interrupted || run.is_marked(Mark::Interrupted) {
        ladder.step(Input::EngineInterrupted, Instant::now());
    }
    signaller.note_running_processes();
    // It works beside the ladder, so a backend that is slow to answer delays no rung.
    let (processes, stop) = (signaller.search.clone(), Flag::default());
    stop.raise();
    let watched = Watched { processes, is_at_gate: None, stop, look_is_over: Flag::default() };
    let lock = LockWatch::start(run, &options.variables, watched);
    let mut input = Input::Stop { grace: Some(grace), broadcast: false };
    while !signaller.engines().is_empty() && ladder.rung() < Some(Act::KillEngine) {
        for act in ladder.step(std::mem::replace(&mut input, Input::Tick), Instant::now()) {
            run.mark(Mark::Interrupted);
            signaller.act(act);
        }
        std::thread::sleep(POLL);
    }
    wait_for_relay(&signaller, ladder, options);
    signaller.kill_all();
    let ledger = transcript::replay(run);
    lock.finish(&ledger, run.engine_end(&ledger));
}

/// For a run whose engine is dead. Its relay may still be journalling changes in flight, and gets this long.
pub(super) fn let_changes_finish(run: &Run, signaller: &Signaller, options: &RepairOptions, grace: Duration) {
    let mut ladder = Ladder::new(profile(run)).with_relay(true);
    ladder.step(Input::Stop { grace: Some(grace), broadcast: false }, Instant::now());
    wait_for_relay(signaller, ladder, options);
}

/// A relay ends by itself once its engine has ended and every change is answered.
fn wait_for_relay(signaller: &Signaller, mut ladder: Ladder, options: &RepairOptions) {
    let mut say_at = Some(Instant::now() + SAY_AFTER);
    while signaller.relay().is_some() && ladder.rung() < Some(Act::KillProviders) {
        if ladder.step(Input::Tick, Instant::now()).contains(&Act::StopProviders) {
            signaller.act(Act::StopProviders);
        }
        if say_at.take_if(|at| *at <= Instant::now()).is_some() {
            say(
                "waiting-for-changes-in-flight",
                "the engine has ended. Waiting for its changes in flight, which the journal will keep.",
            );
        }
        if options.halt.wait(POLL) {
            return;
        }
    }
}
