//! Takes the lease on a stored run, and gives the run a directory on this machine.

use super::{
    adopt::{self, Fetched},
    place::Place,
    recognition::{self, Doubt},
};
use crate::{
    repair::RepairOptions,
    report::stored as words,
    rundir::{
        Run,
        format::history::{Death, RunEvent},
        root::Root,
    },
    store::{Contents, Error, Holding, Leases, Store, Takeover},
    sys::{debug::debug, say::say},
};
use std::sync::Arc;

pub struct Rescuer<'a> {
    pub store: &'a Store,
    pub root: &'a Root,
    pub place: &'a Place,
    pub options: &'a RepairOptions,
    /// Whether to wait until a silent run's lease is renewed or runs out.
    pub may_wait: bool,
    /// Whether a person has asked for this run to be dealt with here, and so vouches that it is of this state.
    pub is_vouched_for: &'a dyn Fn(&str) -> bool,
}

#[derive(Debug, PartialEq)]
pub enum Taken {
    Yes,
    /// It is finished, or the wait was given up.
    No,
    Alive,
    /// It may be another project's, and was left as it was.
    NotRecognised(Doubt),
    /// Another job has been repairing it for a long time.
    Busy,
}

impl Rescuer<'_> {
    /// Take runs in the order of their IDs, so that no two jobs each wait for a run that the other has.
    pub fn take(&self, id: &str, leases: &mut Leases) -> Result<Taken, Error> {
        let local = self.root.run(id);
        if local.as_ref().is_some_and(Run::is_claimed) {
            return Ok(Taken::Alive);
        }
        let is_known_dead = |run: &Run| self.options.assume_dead || run.lock_is_original() || !run.is_open();
        let supervisor_is_dead = local.as_ref().is_some_and(is_known_dead);

        let fetched = Fetched::prepare(self.root)?;
        let store = self.store.place_of(id);
        let holding = match store.take_over(id, &fetched.path(), supervisor_is_dead, self.may_wait)? {
            Takeover::Won(holding) => holding,
            Takeover::Alive => {
                say("stored-run-alive", words::alive(id));
                return Ok(Taken::Alive);
            }
            Takeover::Busy => return Ok(Taken::Busy),
            Takeover::Left => return Ok(Taken::No),
        };
        debug(format_args!("run {id}: took its lease"));
        let taken = self.bring_here(id, &fetched, &holding);
        if matches!(taken, Ok(Taken::Yes)) {
            leases.add(id, Arc::new(holding));
        } else {
            // Nothing was changed. If this fails too, the lease runs out by itself.
            let _ = holding.release();
        }
        taken
    }

    fn bring_here(&self, id: &str, fetched: &Fetched, holding: &Holding) -> Result<Taken, Error> {
        // Another job on this machine may have made the directory during the wait.
        let run = match self.root.run(id) {
            Some(run) if !run.is_open() => return Ok(Taken::Yes),
            Some(run) => adopt::catch_up(&run, fetched).map(|()| run)?,
            None => {
                let run = adopt::create(id, fetched, self.root, self.place)?;
                if !(self.is_vouched_for)(id)
                    && let Some(doubt) = recognition::doubt(&run, &fetched.path(), self.options)
                {
                    run.discard();
                    return Ok(Taken::NotRecognised(doubt));
                }
                run
            }
        };
        holding.follow(&run.dir, &fetched.path())?;
        // On the run's own machine, repair looks for its processes and proves its death from those.
        if run.history().death.is_none() && !run.lock_is_original() && !run.has_processes() {
            run.log(RunEvent::EngineDied(Death::LeaseRanOut));
        }
        Ok(Taken::Yes)
    }

    /// No other job can take over a run that is gone from its store, so this machine's copy needs no
    /// lease. It is repaired as usual: its absence does not show that anyone has repaired it.
    pub fn waive_lease_if_absent(&self, run: &Run, stored: &Contents, leases: &mut Leases) {
        if run.history().stored_in.is_some_and(|url| self.store.has_listed(&url))
            && !stored.runs.contains_key(&run.record.id)
        {
            leases.waive(&run.record.id);
        }
    }

    /// Deletes a damaged run once it has been silent for a lease. Returns whether it did.
    pub fn discard(&self, id: &str) -> Result<bool, Error> {
        self.store.place_of(id).discard(id)
    }
}

/// Says why a run was not taken over, and how to give it up if that may be the only way on.
pub fn why_not_taken(store: &Store, url: &str, id: &str, error: &Error) -> String {
    let why = words::not_taken(id, &error.to_string());
    if error.is_damage() {
        format!("{why} {}", words::how_to_give_up(url, id))
    } else if matches!(error, Error::Unreadable { .. } | Error::Record(_)) {
        format!("{why} {}", words::how_to_delete_by_hand(&store.place_of(id).url_of_run(id)))
    } else {
        why
    }
}
