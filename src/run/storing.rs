//! Gives a call its store: takes over the dead runs that are there, stores the new run, and stops the
//! engine if the run's lease cannot be renewed.

use super::{earlier_runs, journalling::WriteAhead, resolve::NewRun};
use crate::{
    engine::{args::Role, family::ProcessQuery},
    exit::Refusal,
    process::{
        session::{Sender, Session},
        signaller::DYING_TIME,
        wire::StopRequest,
    },
    repair::RepairOptions,
    report::stored as words,
    rundir::{
        Run,
        format::{
            history::RunEvent,
            record::{Cause, Record},
        },
    },
    store::{Error, Holding, Leases, Standing, Store, asking_the_store},
    sys::say::say,
    takeover::{self, Place, Rescuer, Taken, recognition::Doubt},
};
use std::sync::Arc;

pub struct RunStore {
    store: Store,
    place: Place,
    url: String,
}

/// Which of the stored runs that this machine knows already to take over again.
#[derive(Clone, Copy, PartialEq)]
pub enum Revisit {
    ThoseWithWorkLeft,
    All,
}

/// Only an apply is refused for a fault of the store. A plan may have credentials that only read, and
/// a repair by hand needs the other commands.
fn refuse_or_warn(record: &Record, error: &Error) -> Result<(), Refusal> {
    if record.applies() {
        return Err(Refusal::new(words::unusable(&error.to_string())));
    }
    say("going-on-without-store", words::going_on_without(&error.to_string()));
    Ok(())
}

impl RunStore {
    /// `None` without `--store`, and for a command that leaves nothing for another machine to repair.
    pub fn open(session: &mut Session, new_run: &NewRun) -> Result<Option<Self>, Refusal> {
        let NewRun { record, location, .. } = new_run;
        let (Some(url), lease) = (session.options.store.clone(), session.options.lease) else {
            return Ok(None);
        };
        if !location.uses_remote_state && !record.applies() {
            return Ok(None);
        }
        let place = Place::of_location(Some(&record.program), &record.cwd, location);
        match session.run_in_thread(|| place.open_store(&url, lease)) {
            Ok(store) => Ok(Some(Self { store, place, url })),
            Err(error) => refuse_or_warn(record, &error).map(|()| None),
        }
    }

    /// Brings the dead runs on this state into the run directory, and holds their leases while `settle`
    /// deals with them. If the store turns out to be of no use to this call, `storing` becomes `None`.
    pub fn with_earlier_runs(
        storing: &mut Option<Self>,
        session: &mut Session,
        new_run: &NewRun,
        options: &RepairOptions,
        revisit: Revisit,
        settle: impl FnOnce(&mut Session, &RepairOptions) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        let Some(this) = storing else { return settle(session, options) };
        let mut leases = Leases::default();
        let is_usable =
            session.run_in_thread(|| this.take_over_earlier_runs(new_run, options, revisit, &mut leases));
        if !matches!(is_usable, Ok(true)) {
            *storing = None;
        }
        let options = RepairOptions { leases, ..options.clone() };
        let repaired = is_usable.and_then(|_| settle(session, &options));
        session.run_in_thread(|| options.leases.release_all(new_run.root));
        repaired
    }

    /// Adds to `leases`, and returns false if the store is of no use to this call.
    fn take_over_earlier_runs(
        &self,
        new_run: &NewRun,
        options: &RepairOptions,
        revisit: Revisit,
        leases: &mut Leases,
    ) -> Result<bool, Refusal> {
        let NewRun { root, record, .. } = new_run;
        let stored = match asking_the_store(|| self.store.contents()) {
            Ok(stored) => stored,
            Err(error) => return refuse_or_warn(record, &error).map(|()| false),
        };
        // The bare engine would not wait for another run either.
        let may_wait = record.role != Role::Reads || record.locking;
        let rescuer = Rescuer {
            store: &self.store,
            root,
            place: &self.place,
            options,
            may_wait,
            assume_dead: false,
            is_vouched_for: false,
        };
        for run in new_run.earlier_runs() {
            rescuer.waive_lease_if_absent(&run, &stored, leases);
        }

        for id in stored.runs.keys().filter(|id| **id != record.id) {
            match root.run(id) {
                None if record.remote.is_none() => {
                    say("stored-local-state-left", words::local_state_left(id, &self.url));
                    continue;
                }
                Some(run)
                    if revisit == Revisit::ThoseWithWorkLeft && has_no_work_left(&run, record, options) =>
                {
                    continue;
                }
                _ => {}
            }
            let why_not = match rescuer.take(id, leases) {
                Ok(Taken::Yes | Taken::No | Taken::Alive) => continue,
                Ok(Taken::NotRecognised(Doubt::AboutItsLock)) => {
                    say("stored-run-not-recognised", words::not_recognised(id, &self.url));
                    continue;
                }
                Ok(Taken::NotRecognised(Doubt::AboutItsObjects)) => words::not_recognised(id, &self.url),
                Ok(Taken::Busy) => words::still_being_repaired(id),
                Err(error) => takeover::why_not_taken(&self.store, &self.url, id, &error),
            };
            if record.applies() {
                return Err(Refusal::new(why_not));
            }
            say("stored-run-not-taken", why_not);
        }

        if let Some(plan) = &record.plan {
            // Another rescuer may have left the mark during a wait.
            let latest = if stored.runs.is_empty() { Ok(stored) } else { self.store.contents() };
            let latest = latest.map_err(|error| Refusal::new(words::unusable(&error.to_string())))?;
            if latest.spent_plans.contains(plan) {
                return Err(Refusal::new(words::SPENT_PLAN));
            }
        }
        Ok(true)
    }

    /// Starts to store the run, once its record is saved. A plan that takes no lock leaves nothing to repair.
    pub fn begin(&self, run: &Run) -> Option<Holding> {
        let needs_it = run.record.role != Role::Reads || run.record.locking;
        needs_it.then(|| self.store.begin(&run.record.id, &run.dir))
    }
}

fn has_no_work_left(run: &Run, new: &Record, options: &RepairOptions) -> bool {
    run.is_open() && !earlier_runs::is_worth_repairing(&run.history(), new, options.block_on_loss)
}

/// `terraform_data` is built into the engine, so its changes and its provisioners pass no relay.
pub fn has_unrelayed_resources(new_run: &NewRun) -> bool {
    let Ok(config) = new_run.config() else { return true };
    let mut resources = config.modules.values().flat_map(|module| module.blocks_of("resource"));
    resources.any(|resource| resource.labels.first().is_some_and(|kind| kind == "terraform_data"))
}

/// Keeps an engine from working without its run's lease.
pub struct LeaseWatchdog {
    holding: Arc<Holding>,
    run: Run,
    family: ProcessQuery,
    sender: Sender,
}

impl LeaseWatchdog {
    /// Waits until the run is stored, and adds its lease to `leases`. `None` if it goes on without a store.
    pub fn start(
        session: &mut Session,
        run: &Run,
        holding: Holding,
        leases: &mut Leases,
    ) -> Result<Option<Arc<Self>>, Refusal> {
        if let Err(error) = session.run_in_thread(|| asking_the_store(|| holding.wait_until_stored())) {
            return refuse_or_warn(&run.record, &error).map(|()| None);
        }
        run.log(RunEvent::Stored { url: holding.store().url() });
        let holding = Arc::new(holding);
        leases.add(&run.record.id, holding.clone());

        let (family, sender) = (session.family(&run.record.id), session.sender.clone());
        let guard = Arc::new(Self { holding, run: run.clone(), family, sender });
        let watcher = Arc::downgrade(&guard);
        guard.holding.watch(move |standing, error| {
            if let Some(guard) = watcher.upgrade()
                && guard.run.history().death.is_none()
            {
                say("lease-not-renewed", words::not_renewed(&error.to_string()));
                guard.stop_engine(standing);
            }
        });
        Ok(Some(guard))
    }

    /// For an apply with changes that pass no relay, and so wait for nothing. Whoever takes it over must know that.
    pub fn note_that_nothing_is_written_ahead(&self, session: &mut Session) -> Result<(), Refusal> {
        self.run.log(RunEvent::NothingWrittenAhead);
        let stored = session.run_in_thread(|| asking_the_store(|| self.holding.wait_until_stored()));
        stored.or_else(|error| refuse_or_warn(&self.run.record, &error))
    }

    fn stop_engine(&self, standing: Standing) {
        self.sender.request_stop(StopRequest::new(Cause::LeaseLapsed, self.holding.time_to_stop()));
        // The ladder would spare an engine that is saving, but another job is about to own the state.
        if standing >= Standing::Expired {
            self.family.kill_all(DYING_TIME);
        }
    }
}

impl WriteAhead for LeaseWatchdog {
    /// This stores all of the run's files as they are now, and so the lock's ID too.
    fn store_up_to(&self, _journal_length: u64) -> Result<(), String> {
        self.holding.wait_until_stored().map_err(|error| {
            // The engine answers a refusal by saving its state, so it must be stopped before it hears one.
            self.stop_engine(self.holding.standing());
            words::not_renewed(&error.to_string())
        })
    }
}
