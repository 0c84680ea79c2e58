//! What `--store` adds to `recover` and to `report`.

use crate::{
    exit::{OrRefuse, Refusal},
    repair::RepairOptions,
    report::stored as words,
    rundir::{Run, format::report::Report, root::Root},
    store::{Error, Leases, asking_the_store},
    sys::{files, flag::Flag, say::say},
    takeover::{self, Place, Rescuer, Taken},
};
use std::time::Duration;

/// Takes the leases that a `recover` needs. What goes wrong becomes a report that needs a person.
pub struct StoreRecovery<'a> {
    pub url: &'a str,
    pub lease: Option<Duration>,
    pub options: &'a RepairOptions,
    /// A person has asked for this `recover`. A pipeline runs one after every job, in every project.
    pub is_asked_for: bool,
    /// The store is `auto`, and the job's last run went on without it. A store that cannot be listed is then no news.
    pub may_do_without: bool,
    /// Whether a store has given its list of runs.
    pub has_searched: bool,
    pub leases: Leases,
    pub problems: Vec<Report>,
    pub met_a_live_run: bool,
}

impl StoreRecovery<'_> {
    /// Takes over every dead run on a state, or only the one that is named.
    pub fn take_over(&mut self, root: &Root, place: &Place, only: Option<&str>) {
        let opened = asking_the_store(|| {
            let store = place.open_store(self.url, self.lease, &self.options.halt)?;
            Ok::<_, Error>((store.contents()?, store))
        });
        let (stored, store) = match opened {
            Ok(opened) => opened,
            // No run on this backend can have been stored.
            Err(Error::BackendHasNoBucket(_)) => return,
            Err(error) if self.may_do_without => {
                return say("store-not-searched", words::unusable(&error.to_string()));
            }
            Err(error) => return self.add_problem(words::unusable(&error.to_string())),
        };
        self.has_searched = true;
        let Self { options, is_asked_for, .. } = *self;
        let rescuer = Rescuer {
            store: &store,
            root,
            place,
            options,
            may_wait: true,
            is_vouched_for: &|id| is_asked_for || options.dismissal.covers(id),
        };
        let is_wanted = |id: &str| only.is_none_or(|only| only == id);
        for run in root.open_runs() {
            if place.state.shares_name_in_store(&run.record) && is_wanted(&run.record.id) {
                rescuer.waive_lease_if_absent(&run, &stored, &mut self.leases);
            }
        }
        for id in stored.runs.keys().filter(|id| is_wanted(id)) {
            match rescuer.take(id, &mut self.leases) {
                Ok(Taken::Yes | Taken::No) => {}
                Ok(Taken::NotRecognised(_)) => self.add_problem(words::not_recognised(id, self.url)),
                Ok(Taken::Alive) => self.met_a_live_run = true,
                Ok(Taken::Busy) => self.add_problem(words::still_being_repaired(id)),
                Err(Error::Denied { .. }) if matches!(store.place_of(id).shows_life(id), Ok(true)) => {
                    say("stored-run-alive", words::alive(id));
                    self.met_a_live_run = true;
                }
                Err(error) if error.is_damage() && self.options.dismissal.covers(id) => {
                    match rescuer.discard(id) {
                        Ok(true) => say("stored-run-discarded", words::discarded(id)),
                        Ok(false) => self.add_problem(words::not_discarded(id)),
                        Err(error) => self.add_problem(words::unusable(&error.to_string())),
                    }
                }
                Err(error) => self.add_problem(takeover::why_not_taken(&store, self.url, id, &error)),
            }
        }
    }

    fn add_problem(&mut self, text: String) {
        self.problems.push(Report::of_problem("store-problem", text));
    }
}

/// The state of the current directory, if it can have runs in this store.
pub fn current_place(url: &str) -> Option<Place> {
    Place::of_current_directory().filter(|place| place.state.is_remote() || url != "auto")
}

/// Reports on the stored runs of the current directory's state, except those that are `known` here.
/// The copies that it works from are gone when it returns.
pub fn reports(url: &str, known: &[Run], report_on: impl Fn(&Run) -> Report) -> Result<Vec<Report>, Refusal> {
    let Some(place) = current_place(url) else {
        if known.is_empty() {
            say("store-not-searched", words::NOT_INITIALISED);
        }
        return Ok(Vec::new());
    };
    let unusable = |error: Error| Refusal::new(words::unusable(&error.to_string()));
    let store = match place.open_store(url, None, &Flag::default()) {
        Err(Error::BackendHasNoBucket(_)) => return Ok(Vec::new()),
        opened => opened.map_err(unusable)?,
    };
    let stored = asking_the_store(|| store.contents()).map_err(unusable)?;

    let scratch = tempfile::tempdir().or_refuse("make a temporary directory")?;
    let root = Root { path: scratch.path().join("runs"), named: false };
    files::create_private_dir(&root.path).or_refuse("make a temporary directory")?;
    let mut reports = Vec::new();
    for id in stored.runs.keys().filter(|id| known.iter().all(|run| run.record.id != **id)) {
        match takeover::peek(&store, id, &root, &place) {
            Ok(Some((run, sighting))) => {
                let mut report = report_on(&run);
                if let (false, Ok(at)) = (sighting.released, sighting.last_heard.try_into()) {
                    report.note(words::last_heard(at));
                }
                reports.push(report);
            }
            Ok(None) => {}
            Err(error) => {
                reports.push(Report::of_problem("store-problem", words::not_taken(id, &error.to_string())))
            }
        }
    }
    Ok(reports)
}
