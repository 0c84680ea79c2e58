//! Compares the objects that really exist with a state and a report.

use std::{
    collections::{BTreeMap, BTreeSet},
    process::Command,
};

use super::{Project, Report, State};

/// What keeps "everything is accounted for" from holding of a run that did nothing, or of a report that
/// knows nothing.
#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    /// At least this many objects exist.
    pub least_objects: usize,
    /// At most this many changes are called uncertain.
    pub most_uncertain: usize,
}

impl Default for Bounds {
    /// The engine has ten calls in flight at most.
    fn default() -> Self {
        Self { least_objects: 1, most_uncertain: 10 }
    }
}

impl Project {
    /// The id of each of the [`Self::files`] that exists, by its address. It is the SHA-1 of the content.
    pub fn object_ids(&self) -> BTreeMap<String, String> {
        let objects = self.objects();
        if objects.is_empty() {
            return BTreeMap::new();
        }
        let digests = Command::new("sha1sum").args(objects).current_dir(self.outside("objects")).output();
        let mut ids = BTreeMap::new();
        for line in String::from_utf8(digests.unwrap().stdout).unwrap().lines() {
            let (id, object) = line.split_once("  ").unwrap();
            let (name, index) = object.rsplit_once('-').expect("objects are named NAME-INDEX");
            ids.insert(format!("local_file.{name}[{index}]"), id.to_owned());
        }
        ids
    }

    /// The addresses of the [`Self::files`] that exist, and where `state` has nothing or another object.
    pub fn lost(&self, state: &State) -> BTreeSet<String> {
        let instances = state.instances();
        let mut ids = self.object_ids();
        ids.retain(|address, id| instances.get(address).is_none_or(|it| it["attributes"]["id"] != *id));
        ids.into_keys().collect()
    }

    /// Objects exist, and each is in the state.
    #[track_caller]
    pub fn assert_nothing_lost(&self, state: &State) {
        assert!(!self.objects().is_empty(), "nothing was created");
        assert_eq!(self.lost(state), BTreeSet::new(), "these exist and are not in the state");
    }

    /// [`Self::assert_accounted_within`] the default bounds.
    #[track_caller]
    pub fn assert_accounted_for(&self, state: &State, report: &Report) {
        self.assert_accounted_within(Bounds::default(), state, report);
    }

    /// Each object, and each stuck create that began, is in the state or in the report. What the report calls
    /// untracked really is, and has the right id. If anything is missing, the report asks for a person.
    #[track_caller]
    pub fn assert_accounted_within(&self, bounds: Bounds, state: &State, report: &Report) {
        let ids = self.object_ids();
        assert!(ids.len() >= bounds.least_objects, "too few objects were created: {}", ids.len());
        let uncertain = report.uncertain();
        assert!(uncertain.len() <= bounds.most_uncertain, "too much is called uncertain\n{report}");

        let stuck = &*self.stuck_creates.lock().unwrap() - &state.addresses();
        let missing = &self.lost(state) | &stuck;
        let silent = &(&missing - &report.untracked()) - &uncertain;
        assert!(silent.is_empty(), "in neither the state nor the report: {silent:?}\n{report}");
        for (address, id) in report.untracked_ids() {
            assert!(missing.contains(&address), "{address} is wrongly called untracked\n{report}");
            assert!(ids.get(&address).is_none_or(|real| *real == id), "{address} has the wrong id\n{report}");
        }
        assert!(missing.is_empty() || report["needs_person"] == true, "nobody is asked to look\n{report}");
    }
}
