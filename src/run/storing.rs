//! Gives a call its store: takes over the dead runs that are there, and stores the new run.

use super::{admission, resolve::NewRun};
use crate::{
    engine::{
        args::{Mode, Role},
        location::OTHER_BACKEND,
    },
    exit::Refusal,
    process::session::Session,
    repair::RepairOptions,
    report::stored as words,
    rundir::{
        Run, RunFile,
        format::{history::RunEvent, record::Record},
        root::Root,
        transcript,
    },
    store::{self, Error, Holding, LeaseWatchdog, Leases, Store, asking_the_store},
    sys::{flag::Flag, say::say},
    takeover::{
        self, Place, Rescuer, Taken,
        recognition::{self, Doubt},
    },
};
use std::{
    fs,
    sync::{Arc, Once},
};

#[derive(Clone)]
pub struct RunStore {
    store: Store,
    place: Place,
    url: String,
    /// Raised if a run on the state was alive elsewhere when this one was admitted.
    pub met_a_live_run: Flag,
}

/// Which of the stored runs that this machine knows already to take over again.
#[derive(Clone, Copy, PartialEq)]
pub enum Revisit {
    ThoseWithWorkLeft,
    All,
}

/// Only an apply is refused for a fault of the store, and only if the user has named that store: `auto` is
/// set once for many projects, and must not stop one that works without it. A plan may have credentials
/// that only read, and a repair by hand needs the other commands. After a stop request nothing starts anyway.
fn needs_its_store(record: &Record, options: &RepairOptions) -> bool {
    record.applies() && !options.store.as_deref().is_some_and(store::is_auto) && !options.halt.is_raised()
}

fn refuse_or_warn(record: &Record, options: &RepairOptions, error: &Error) -> Result<(), Refusal> {
    // A command may call the engine several times.
    static WARNING: Once = Once::new();
    if needs_its_store(record, options) {
        return Err(Refusal::because("store-unusable", words::unusable(&error.to_string())));
    }
    if !options.halt.is_raised() {
        WARNING.call_once(|| say("going-on-without-store", words::going_on_without(&error.to_string())));
    }
    Ok(())
}

impl RunStore {
    /// `None` without `--store`, and for a command that leaves nothing for another machine to repair.
    pub fn open(session: &mut Session, new_run: &NewRun) -> Result<Option<Self>, Refusal> {
        let NewRun { record, location, options, .. } = new_run;
        let (Some(url), lease) = (session.options.store.clone(), session.options.lease) else {
            return Ok(None);
        };
        if !location.uses_remote_state && !record.applies() {
            return Ok(None);
        }
        if location.other_backend && store::is_auto(&url) {
            say("going-on-without-store", words::going_on_without(OTHER_BACKEND));
            return Ok(None);
        }
        let place = Place::of_location(Some(&record.program), &record.cwd, location);
        match session.run_in_thread(|| place.open_store(&url, lease, &options.halt)) {
            Ok(store) => Ok(Some(Self { store, place, url, met_a_live_run: Flag::default() })),
            Err(error) => refuse_or_warn(record, options, &error).map(|()| None),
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
            Err(error) => return refuse_or_warn(record, options, &error).map(|()| false),
        };
        // The bare engine would not wait for another run either.
        let may_wait = record.role != Role::Reads || record.locking;
        let rescuer = Rescuer {
            store: &self.store,
            root,
            place: &self.place,
            options,
            may_wait,
            is_vouched_for: &|_| false,
        };
        for run in new_run.earlier_runs() {
            rescuer.waive_lease_if_absent(&run, &stored, leases);
        }

        for id in stored.runs.keys().filter(|id| **id != record.id) {
            match root.run(id) {
                None if record.remote.is_none() && !self.has_lineage_of_local_state(id) => {
                    say("stored-local-state-left", words::local_state_left(id, &self.url));
                    continue;
                }
                Some(run)
                    if revisit == Revisit::ThoseWithWorkLeft && can_be_left_alone(&run, record, options) =>
                {
                    continue;
                }
                _ => {}
            }
            let why_not = match rescuer.take(id, leases) {
                Ok(Taken::Yes | Taken::No) => continue,
                Ok(Taken::Alive) => {
                    self.met_a_live_run.raise();
                    continue;
                }
                Ok(Taken::NotRecognised(Doubt::AboutItsLock)) => {
                    say("stored-run-not-recognised", words::not_recognised(id, &self.url));
                    continue;
                }
                Ok(Taken::NotRecognised(Doubt::AboutItsObjects)) => words::not_recognised(id, &self.url),
                Ok(Taken::Busy) => words::still_being_repaired(id),
                Err(error)
                    if error.is_lack_of_access()
                        && !needs_its_store(record, options)
                        && !self.may_be_duplicated(id, record, options) =>
                {
                    say("stored-run-not-taken", words::not_taken(id, &error.to_string()));
                    continue;
                }
                Err(error) => takeover::why_not_taken(&self.store, &self.url, id, &error),
            };
            if record.applies() {
                return Err(Refusal::new(why_not));
            }
            say("stored-run-not-taken", why_not);
        }

        if let Some(plan) = &record.plan {
            // Another rescuer may have left the mark during a wait.
            let is_known = stored.runs.is_empty() || stored.spent_plans.contains(plan);
            let latest = if is_known { Ok(stored) } else { self.store.contents() };
            match latest {
                Ok(latest) if latest.spent_plans.contains(plan) => {
                    return Err(Refusal::because("spent-plan", words::SPENT_PLAN));
                }
                Ok(_) => {}
                Err(error) => return refuse_or_warn(record, options, &error).map(|()| false),
            }
        }
        Ok(true)
    }

    /// All local states share one name in the store, so only the lineage shows that a run was this project's.
    fn has_lineage_of_local_state(&self, id: &str) -> bool {
        let Some(ours) = self.place.state_file.as_deref().and_then(recognition::lineage_in) else {
            return false;
        };
        self.peek(id, |run| recognition::lineage_in(&run.path(RunFile::Input(0)))) == Some(Some(ours))
    }

    /// For a run that this job may read and cannot take over: whether it has made changes, and no lock of its
    /// own is known to keep the new run from making them again.
    fn may_be_duplicated(&self, id: &str, new: &Record, options: &RepairOptions) -> bool {
        let is_so = |run: &Run| {
            let history = run.history();
            let holds_a_lock = history.lock_id.is_some() && !history.lock_gone;
            !holds_a_lock
                && transcript::replay(run).started_a_change()
                && admission::needs_seeing_to(run, new, options)
        };
        new.applies() && !options.halt.is_raised() && self.peek(id, is_so) == Some(true)
    }

    /// Shows each of the wanted runs to `look`.
    pub fn peek_at_runs(&self, is_wanted: impl Fn(&str) -> bool, mut look: impl FnMut(&Run)) {
        for id in self.store.contents().unwrap_or_default().runs.keys().filter(|id| is_wanted(id)) {
            self.peek(id, &mut look);
        }
    }

    /// Shows a run to `look` as it is stored now. One that cannot be fetched is passed over, since trouble in the
    /// store must not end a run.
    fn peek<T>(&self, id: &str, look: impl FnOnce(&Run) -> T) -> Option<T> {
        let scratch = tempfile::tempdir().ok()?;
        let root = Root { path: scratch.path().to_owned(), named: false };
        let (run, _) = takeover::peek(&self.store, id, &root, &self.place).ok()??;
        Some(look(&run))
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Starts to store the run, once its record is saved. A plan that takes no lock leaves nothing to repair.
    pub fn begin(&self, run: &Run) -> Option<Holding> {
        let needs_it = run.record.role != Role::Reads || run.record.locking;
        needs_it.then(|| self.store.begin(&run.record.id, &run.dir))
    }
}

fn can_be_left_alone(run: &Run, new: &Record, options: &RepairOptions) -> bool {
    run.is_open() && !admission::needs_seeing_to(run, new, options)
}

/// `terraform_data` is built into the engine, so its changes and its provisioners pass no relay.
pub fn has_unrelayed_resources(new_run: &NewRun) -> bool {
    let Ok(config) = new_run.config() else { return true };
    let mut resources = config.modules.values().flat_map(|module| module.blocks_of("resource"));
    resources.any(|resource| resource.labels.first().is_some_and(|kind| kind == "terraform_data"))
}

/// Waits until the run is stored, and adds its lease to `options`. `None` if it goes on without a store.
pub fn watch_lease(
    session: &mut Session,
    new_run: &NewRun,
    run: &Run,
    baseline: Option<&[u8]>,
    holding: Holding,
    options: &mut RepairOptions,
) -> Result<Option<Arc<LeaseWatchdog>>, Refusal> {
    if let Err(error) = session.run_in_thread(|| asking_the_store(|| holding.wait_until_stored())) {
        return refuse_or_warn(&run.record, options, &error).map(|()| None);
    }
    if let Some(why) =
        session.run_in_thread(|| why_it_may_lose_its_store(new_run, run, baseline, holding.store()))
    {
        match session.run_in_thread(|| asking_the_store(|| holding.mark_closed())) {
            Ok(()) => {
                // The pieces of a closed run harm nobody, and the next job deletes them.
                let _ = session.run_in_thread(|| asking_the_store(|| holding.delete()));
                say("going-on-without-store", words::going_on_without(&why));
            }
            Err(_) if options.halt.is_raised() => {}
            // The run may still be in the store, where another job would take it for dead while it works.
            Err(error) => {
                return Err(Refusal::because("store-unusable", words::cannot_leave(&error.to_string())));
            }
        }
        return Ok(None);
    }
    run.log(RunEvent::Stored { url: holding.store().url() });
    let holding = Arc::new(holding);
    options.leases.add(&run.record.id, holding.clone());
    Ok(Some(LeaseWatchdog::start(session, run, holding)))
}

/// A stored run has to stop when it loses its store, and a destroy might then lack the rights to start again. A
/// destroy creates nothing, so without a store it risks only what the bare engine does: a lock that stays.
fn why_it_may_lose_its_store(
    new_run: &NewRun,
    run: &Run,
    baseline: Option<&[u8]>,
    store: &Store,
) -> Option<String> {
    if !new_run.record.applies() || new_run.location.mode != Mode::Destroy {
        return None;
    }
    let bucket = store.resource_name.as_ref()?;
    let object = match baseline {
        Some(state) => store::object_that_names(bucket, state),
        None => store::object_that_names(bucket, &fs::read(run.path(RunFile::Input(0))).ok()?),
    };
    Some(words::may_destroy_its_access(&object?, bucket))
}

/// Tells the store that the run has changes which will not wait for it.
pub fn note_unrelayed_changes(
    session: &mut Session,
    new_run: &NewRun,
    lease: &LeaseWatchdog,
) -> Result<(), Refusal> {
    if let Err(error) = session.run_in_thread(|| lease.note_that_nothing_is_written_ahead()) {
        refuse_or_warn(&new_run.record, &new_run.options, &error)?;
        lease.go_on_without_store();
    }
    Ok(())
}
