//! The leases that this process holds on stored runs. Only their holder may push or unlock for those runs.

use super::{Error, Holding, Standing};
use crate::{
    engine::{client, family::ProcessQuery},
    process::signaller::DYING_TIME,
    report::stored as words,
    rundir::{
        Mark, Run, RunFile,
        format::{finding::Obstacle, history::RunEvent},
        root::Root,
    },
    sys::{debug::debug, flag::Flag, say::say},
};
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    thread,
    time::Duration,
};

const SAY_AFTER: Duration = Duration::from_secs(3);

/// By the run's ID.
#[derive(Clone, Default)]
pub struct Leases {
    held: BTreeMap<String, Arc<Holding>>,
    waived: BTreeSet<String>,
}

impl Leases {
    /// If the lease ends, any push or unlock that is under way for the run is killed.
    pub fn add(&mut self, id: &str, holding: Arc<Holding>) {
        let calls = ProcessQuery::marked(client::mark_for(id));
        holding.watch(move |standing| {
            if standing >= Standing::Expired {
                calls.kill_all(DYING_TIME);
            }
        });
        self.held.insert(id.to_owned(), holding);
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    /// For a run that is no longer in its store.
    pub fn waive(&mut self, id: &str) {
        self.waived.insert(id.to_owned());
    }

    pub fn is_waived(&self, id: &str) -> bool {
        self.waived.contains(id)
    }

    /// Whether the store has acknowledged the whole of the run's rescued state.
    pub fn has_stored_rescued_state(&self, id: &str) -> bool {
        self.held.get(id).is_some_and(|holding| holding.has_stored(&RunFile::Rescued.name()))
    }

    pub fn holds(&self, id: &str) -> bool {
        self.held.contains_key(id)
    }

    /// Stores the run's log as it is now, and renews the lease. After an error the state must not be written.
    pub fn renew(&self, id: &str) -> Result<(), Obstacle> {
        let no_lease = |why: String| Obstacle::NoLease { why };
        let holding = self.held.get(id).ok_or_else(|| no_lease("this job does not hold it".to_owned()))?;
        asking_the_store(|| holding.renew()).map_err(|error| no_lease(error.to_string()))
    }

    /// Deletes each run that needs nothing more from the store, and leaves the others to the next job.
    pub fn release_all(&self, root: &Root) {
        for (id, holding) in &self.held {
            let run = root.run(id);
            match asking_the_store(|| release(run.as_ref(), holding)) {
                Ok(()) | Err(Error::TakenOver) => {}
                Err(error) => say("end-not-stored", words::not_updated(id, &error.to_string())),
            }
            if let Some(run) = run
                && holding.standing() == Standing::Unneeded
                && run.history().stored_in.is_some()
            {
                run.log(RunEvent::LeftStore);
            }
        }
    }
}

/// A run with no directory was discarded before its engine started.
fn release(run: Option<&Run>, holding: &Holding) -> Result<(), Error> {
    let Some(run) = run else { return holding.close() };
    let history = run.history();
    if holding.standing() == Standing::Unneeded {
        return holding.release();
    }
    if let (true, Some(plan)) = (history.plan_spent, &run.record.plan) {
        holding.store().mark_plan_spent(plan)?;
    }
    if let (true, Some(note)) = (run.is_marked(Mark::CutShort), &history.cut_short) {
        holding.store().put_note(&run.record.id, note)?;
    }
    if !run.is_open() {
        debug(format_args!("run {}: deleting it from the store", run.record.id));
        holding.close()
    } else if history.death.is_some() {
        debug(format_args!("run {}: giving its lease up", run.record.id));
        holding.release()
    } else {
        // Its engine may be alive, so the next job must wait for the lease to run out.
        holding.stop();
        Ok(())
    }
}

/// Makes requests to the store, and says so if they are slow.
pub fn asking_the_store<T>(requests: impl FnOnce() -> T) -> T {
    let done = Flag::default();
    let waiting = done.clone();
    thread::spawn(move || {
        if !waiting.wait(SAY_AFTER) {
            say("waiting-for-store", "waiting for the store.");
        }
    });
    let result = requests();
    done.raise();
    result
}
