//! One call of the engine, under guard from before it starts until its state is repaired.

mod admission;
mod admit;
mod call;
mod checkpoint;
mod driver;
mod earlier_runs;
mod ending;
mod fallback;
mod finished;
mod journalling;
mod keep;
mod last_resort;
mod migration;
mod piped_variables;
mod prepare;
mod queue;
mod record;
mod resolve;
mod start;
mod storing;
mod witness;

pub use call::EngineCall;
pub use finished::Finished;

use crate::{exit::Refusal, process::session::Session, repair::remote::baseline, rundir::root::Root};
use record::Recorded;
use regex_lite::Regex;
use resolve::NewRun;
use std::sync::Arc;

impl EngineCall {
    pub fn run(
        &self,
        session: &mut Session,
        root: &Root,
        patterns: &Arc<[Regex]>,
    ) -> Result<Finished, Refusal> {
        // 1. Resolve which state the call uses, and with which variables.
        let new_run = NewRun::resolve(self, session, root);

        // 2. Admit: repair this state's dead runs, and refuse if one is still in the way. Then keep the slow
        // objects whose create their stop cut short.
        migration::admit(session, &new_run)?;
        let store = admit::admit(session, &new_run)?;
        keep::keep(session, &new_run, store.as_ref())?;

        // 3. Record the run in a directory of its own and in the store, with a copy of a local state.
        let mut recorded = Recorded::create(session, &new_run, store.as_ref())?;

        // 4. Baseline: pull a remote state, before the engine can change it.
        let baseline = session.run_in_thread(|| baseline::take(&recorded.run, &new_run.options));

        // 5. Start the relay, if the run has a journal, and then the engine.
        let started =
            match start::engine(session, &new_run, &mut recorded, store.as_ref(), baseline, patterns) {
                Ok(Some(started)) => started,
                Ok(None) => return Ok(recorded.discard(session, root)),
                Err(refusal) => {
                    recorded.discard(session, root);
                    return Err(refusal);
                }
            };
        let had_relay = started.journalling.is_some();

        // 6. Look at the lock, and 7. open the relay's gate. Both happen in threads of their own, so that the
        // ladder can stop the engine at any moment.
        let ended = ending::drive(session, &recorded, started);

        // 8. Repair the state, release the lock, and list what is lost.
        let finished = ending::repair(session, &recorded, ended);

        // 9. Report, and release the lease.
        let finished = ending::report(session, &new_run, &recorded, store, finished);
        drop(recorded);

        if had_relay && fallback::turn_journal_off_if_unusable(session, &new_run, &finished) {
            return self.run(session, root, patterns);
        }
        Ok(finished)
    }
}
