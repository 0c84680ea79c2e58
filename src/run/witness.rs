//! Notes each remote state that the engine saves on its way, where no lock would show later whose it is.
//!
//! After a kill, the journal is written only over a state that is known to be the run's. A lock that outlives the
//! engine proves that. But `pg` and `consul` free theirs, and some backends have none.

use crate::{
    engine::{
        backend,
        client::{CallLimits, EngineClient},
        ledger::Ledger,
    },
    repair::remote::baseline,
    rundir::{Run, client, format::history::RunEvent},
    sys::flag::Flag,
};
use parking_lot::Mutex;
use std::{
    sync::Arc,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

/// The engine saves when a change finishes, but at most every 20 s unless it has been interrupted.
const BETWEEN_SAVES: Duration = Duration::from_secs(19);
const POLL: Duration = Duration::from_millis(100);
/// A save can land some time after the line that tells of its change.
const PAUSES_AFTER_A_CHANGE: [Duration; 3] = [Duration::ZERO, Duration::from_secs(1), Duration::from_secs(4)];
/// A pull that finds nothing new is followed by a rest of this many times its length, since a large state is slow to read.
const REST_PER_PULL: u32 = 2;

/// Dropping this ends the pulls, and waits for that.
pub struct Witness {
    engine_ended: Flag,
    thread: Option<JoinHandle<()>>,
}

impl Witness {
    pub fn start(run: &Run, variables: &[String], ledger: Arc<Mutex<Ledger>>) -> Option<Self> {
        if backend::pull_always_locks(&run.record.remote.as_ref()?.kind, &run.record.workspace) {
            return None;
        }
        let client = client::client_for_run(run, variables).ok()?;
        let (run, engine_ended) = (run.clone(), Flag::default());
        let ended = engine_ended.clone();
        let thread = Some(thread::spawn(move || follow(&run, &client, &ledger, &ended)));
        Some(Self { engine_ended, thread })
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        self.engine_ended.raise();
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

fn follow(run: &Run, client: &EngineClient, ledger: &Mutex<Ledger>, ended: &Flag) {
    let progress = || {
        let ledger = ledger.lock();
        (ledger.created.len() + ledger.updated.len() + ledger.deleted.len(), ledger.interrupted)
    };
    let (mut seen, mut next_save) = (progress(), Instant::now() + BETWEEN_SAVES);
    while !ended.wait(POLL) && run.history().lock_id.is_none() {
        let (now, noticed) = (progress(), Instant::now());
        if now == seen {
            continue;
        }
        seen = now;
        let (_, is_interrupted) = now;
        if noticed < next_save && !is_interrupted {
            continue;
        }
        for pause in PAUSES_AFTER_A_CHANGE {
            if ended.wait(pause) {
                return;
            }
            let started = Instant::now();
            if note_new_state(run, client, ended) {
                next_save = noticed + BETWEEN_SAVES;
                break;
            }
            ended.wait(started.elapsed() * REST_PER_PULL);
        }
    }
}

/// Returns whether there is one. An answer that comes after the engine's end may be the next job's state.
fn note_new_state(run: &Run, client: &EngineClient, ended: &Flag) -> bool {
    let limits = CallLimits { kill_on: Some(ended.clone()), in_background: true, ..CallLimits::default() };
    let Ok(pulled) = client::pull(client, &limits) else { return false };
    let last_known = run.history().last_own_state.or_else(|| baseline::read(run)?.summary);
    let is_new = pulled.saved_serial() > last_known.map(|known| known.serial);
    match pulled.summary {
        Some(summary) if is_new && !ended.is_raised() => run.log(RunEvent::StateSeen(summary)),
        _ => return false,
    }
    true
}
