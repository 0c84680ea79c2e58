//! Step 5: starts the engine, once everything that guards it is in place.

use super::{
    checkpoint::Checkpoints,
    journalling::{self, Gate, Journalling, Notices},
    queue::{Queue, QueueWatch},
    record::Recorded,
    resolve::NewRun,
    storing::{self, RunStore, has_unrelayed_resources},
};
use crate::{
    engine::ledger::Ledger,
    exit::{OrRefuse, Refusal},
    lock::watch::{LockWatch, Watched},
    process::{
        session::{Event, Sender, Session},
        streams::{Follower, OutputOptions},
    },
    store::LeaseWatchdog,
    sys::{
        child::{self, Placement},
        debug::debug,
        flag::Flag,
    },
};
use regex_lite::Regex;
use std::{os::fd::AsRawFd, sync::Arc, time::Duration};

pub struct Started {
    /// The process that was started, which leads the engine's group.
    pub first: i32,
    pub journalling: Option<Journalling>,
    pub watchers: Watchers,
}

/// The threads that follow a running engine.
pub struct Watchers {
    pub follower: Follower,
    pub checkpoints: Checkpoints,
    pub lock: LockWatch,
    pub queue: Option<QueueWatch>,
    /// It watches the lease for as long as it lives.
    pub lease: Option<Arc<LeaseWatchdog>>,
}

/// `None` if a stop request came first. `baseline` is the remote state that step 4 has pulled.
pub fn engine(
    session: &mut Session,
    new_run: &NewRun,
    recorded: &mut Recorded,
    store: Option<&RunStore>,
    baseline: Option<Vec<u8>>,
    patterns: &Arc<[Regex]>,
) -> Result<Option<Started>, Refusal> {
    let (call, run) = (new_run.call, &recorded.run);
    let lease = match recorded.holding.take() {
        Some(holding) => {
            storing::watch_lease(session, new_run, run, baseline.as_deref(), holding, &mut recorded.options)?
        }
        None => None,
    };
    if !session.pause(Duration::ZERO) {
        return Ok(None);
    }
    let checkpoints = Checkpoints::start(run).or_refuse("watch the state")?;

    let mut command = call.command(session, run);
    let (engine_lock, look_is_over) = (recorded.engine_lock.as_raw_fd(), Flag::default());
    let request = journalling::Request {
        new_run,
        run,
        notices: Notices::new(run, &session.options),
        engine_lock,
        write_ahead: lease.clone(),
    };
    let (queue, queue_is_clear) = (Queue::of(session, new_run, run, store), Flag::default());
    if queue.is_none() {
        queue_is_clear.raise();
    }
    let gate = Gate::new(new_run, run, baseline, [look_is_over.clone(), queue_is_clear.clone()]);
    let journalling = journalling::start(session, recorded.checks.take(), &request, gate, &mut command);
    if let Some(lease) = &lease
        && run.record.applies()
        && (journalling.is_none() || has_unrelayed_resources(new_run))
    {
        storing::note_unrelayed_changes(session, new_run, lease)?;
    }
    if session.stop.is_some() {
        return Ok(None);
    }
    let output = OutputOptions { quiet: call.quiet, patterns: patterns.clone() };
    let on_news = pass_on_news(session.sender.clone(), lease.clone());
    let follower = Follower::start(&session.streams, run, output, &mut command, on_news)
        .or_refuse(format_args!("write to the run directory {}", run.dir.display()))?;

    let foreground_of = session.streams.console.as_ref().map(|console| console.descriptor());
    let placement = Placement { foreground_of, keep_open: Some(engine_lock), ..Placement::default() };
    let sender = session.sender.clone();
    debug(format_args!("run {}: starting the engine's `{}`", run.record.id, run.record.command));
    let first = match child::spawn(command, placement, move |ended| sender.send(Event::Ended(ended))) {
        Ok(first) => first,
        Err(error) => {
            follower.finish();
            return Err(Refusal::cannot_start(call.program.display(), &error));
        }
    };
    if let Some(lease) = &lease {
        lease.engine_has_started(first);
    }
    let watched = Watched {
        processes: session.family(&run.record.id),
        is_at_gate: journalling.as_ref().map(Journalling::holds_engine),
        stop: session.halt(),
        look_is_over,
    };
    let lock = LockWatch::start(run, &new_run.options.variables, watched);
    let is_at_gate = journalling.as_ref().map(Journalling::holds_engine);
    let queue = queue.map(|queue| queue.watch(follower.ledger.clone(), is_at_gate, queue_is_clear));
    Ok(Some(Started { first, journalling, watchers: Watchers { follower, checkpoints, lock, queue, lease } }))
}

/// Sends an event when the engine first prints that it was interrupted, and tells the store what it has printed.
fn pass_on_news(sender: Sender, lease: Option<Arc<LeaseWatchdog>>) -> impl FnMut(&Ledger) + Send {
    let mut was_interrupted = false;
    move |ledger| {
        if ledger.interrupted && !was_interrupted {
            sender.send(Event::EngineInterrupted);
        }
        was_interrupted = ledger.interrupted;
        if let Some(lease) = &lease {
            lease.hear_output(ledger);
        }
    }
}
