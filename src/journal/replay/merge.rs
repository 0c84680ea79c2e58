//! Lays the replay over the state that the backend has now.
//!
//! The engine saves now and then, and its calls finish in any order. So a state counts as a prefix of the
//! replay if each address in it is at some point of that address's own history. Where the
//! run itself is known to have written the state, an address that fails that test just keeps what was saved.

use super::{
    Doubt, Replay, dependencies,
    objects::{self, Object, Standing},
    value::{Fingerprint, id_in},
};
use crate::{
    engine::{
        address::Address,
        document::{Document, Entry},
        output::Action,
    },
    journal::facts::Encryption,
};
use std::collections::{BTreeMap, BTreeSet, HashSet};

#[derive(Debug, PartialEq)]
pub struct Merged {
    /// The state to write. `None` if the backend's state lacks nothing that finished.
    pub state: Option<Vec<u8>>,
    /// The changes that the backend's state lacks.
    pub recovered: BTreeSet<(String, Action)>,
}

/// The backend's state is not one that this run read or wrote, or the journal ends before the run did.
#[derive(Debug, PartialEq)]
pub struct Changed {
    /// The first address at which it differs, unless it is another state altogether.
    pub at: Option<String>,
}

/// Who wrote the backend's state, if it is not the one that the run started from.
#[derive(Clone, Copy, PartialEq)]
pub enum Writer {
    ThisRun,
    Unknown,
}

/// An object in the backend's state.
struct Saved {
    entry: Entry,
    fingerprint: Fingerprint,
}

/// The backend's state, with the run's moves made.
struct Backend {
    objects: BTreeMap<Address, Vec<Saved>>,
    /// It is not the starting state, so it holds the engine's own verdict on the objects in it.
    is_written: bool,
}

impl Replay<'_> {
    /// The state that the run started from. Empty if there was none.
    pub fn starting_state(&self) -> &[u8] {
        &self.context.start.state
    }

    pub fn encryption(&self) -> Encryption {
        self.context.facts.encryption
    }

    pub fn doubts(&self) -> &[Doubt] {
        &self.doubts
    }

    /// `saved` is the backend's state, not encrypted, and empty if there is none. Only then is `new_lineage` used.
    pub fn over(&self, saved: &[u8], writer: Writer, new_lineage: &str) -> Result<Merged, Changed> {
        let mut document = Document::parse(saved).ok_or(Changed { at: None })?;
        let backend = self.read_backend(&document)?;
        let mut ahead = self.addresses_ahead(&backend, writer)?;
        // A person may have created a destroyed object again, equal in every attribute.
        if backend.is_written && writer == Writer::Unknown {
            let destroyed = self.objects.effects.iter().filter(|effect| effect.action == Action::Delete);
            let unsaved = destroyed
                .map(|effect| &self.objects[effect.object])
                .filter(|object| self.lacks(&backend, object, Action::Delete));
            ahead.extend(unsaved.map(|object| &object.entry.address));
        }

        let mut recovered = BTreeSet::new();
        for effect in &self.objects.effects {
            let object = &self.objects[effect.object];
            if !ahead.contains(&object.entry.address) && self.lacks(&backend, object, effect.action) {
                recovered.insert((object.entry.address.to_string(), effect.action));
            }
        }

        let keeps_saved = |address| {
            ahead.contains(address) || (backend.is_written && !self.objects.changed.contains(address))
        };
        document.entries.clear();
        for object in self.objects.in_state().filter(|object| !keeps_saved(&object.entry.address)) {
            document.entries.push(self.final_entry(&backend, object));
        }
        for (_, saved) in backend.objects.iter().filter(|(address, _)| keeps_saved(address)) {
            document.entries.extend(saved.iter().map(|saved| saved.entry.clone()));
        }

        let state = (!recovered.is_empty()).then(|| self.next_version(document, new_lineage));
        Ok(Merged { state, recovered })
    }

    /// For a state that someone else has changed: adds the objects that the run created and that it lacks.
    pub fn add_missing(&self, saved: &[u8], new_lineage: &str) -> Result<Merged, Changed> {
        let mut document = Document::parse(saved).ok_or(Changed { at: None })?;
        let mut taken = HashSet::new();
        // An object at the destination of a move would make the engine skip that move, and destroy its objects.
        let mut awaiting_moves = HashSet::new();
        // A person may have imported an object of this run at another address.
        let mut elsewhere = HashSet::new();
        let type_and_id = |entry: &Entry| (entry.address.type_name().to_owned(), id_in(&entry.attributes()));
        let mut providers = BTreeMap::new();
        for (entry, destination) in document.entries.iter().zip(self.context.destinations(&document)) {
            if destination != entry.address {
                awaiting_moves.insert(destination.0[0].name.clone());
            }
            if self.objects.ever_at(&destination).is_empty() {
                elsewhere.insert(type_and_id(entry));
            }
            providers.insert(entry.address.clone().with_key(None), entry.provider_block().to_owned());
            taken.extend([entry.address.clone(), destination]);
        }

        let mut recovered = BTreeSet::new();
        for effect in self.objects.effects.iter().filter(|effect| effect.action == Action::Create) {
            let Object { entry, standing, .. } = &self.objects[effect.object];
            let shared_provider = providers.get(&entry.address.clone().with_key(None));
            if *standing == Standing::InState
                && !taken.contains(&entry.address)
                && !awaiting_moves.contains(&entry.address.0[0].name)
                && !elsewhere.contains(&type_and_id(entry))
                && shared_provider.is_none_or(|provider| provider == entry.provider_block())
            {
                recovered.insert((entry.address.to_string(), Action::Create));
                document.entries.push(entry.clone());
            }
        }
        let state = (!recovered.is_empty()).then(|| self.next_version(document, new_lineage));
        Ok(Merged { state, recovered })
    }

    fn next_version(&self, mut document: Document, new_lineage: &str) -> Vec<u8> {
        dependencies::break_cycles(&mut document.entries, &self.context.facts);
        document.serial = document.serial.saturating_add(1);
        if document.lineage.is_empty() {
            document.lineage = new_lineage.to_owned();
        }
        document.to_bytes(&self.context.start.engine_version)
    }

    fn read_backend(&self, document: &Document) -> Result<Backend, Changed> {
        let is_same_lineage = document.lineage == self.start.lineage;
        // Where there is no state yet, the engine makes up another lineage each time that it is asked.
        let is_written = if self.start.entries.is_empty() {
            !document.entries.is_empty()
        } else if is_same_lineage && document.serial >= self.start.serial {
            document.serial > self.start.serial
        } else {
            return Err(Changed { at: None });
        };
        let mut objects: BTreeMap<Address, Vec<Saved>> = BTreeMap::new();
        for (unmoved, (moved, _)) in document.entries.iter().zip(objects::moved(&self.context, document)) {
            // A state that the engine wrote has had the moves, and a second round of them can go further.
            let has_moved = is_written && !self.objects.ever_at(&unmoved.address).is_empty();
            let entry = if has_moved { unmoved.clone() } else { moved };
            let fingerprint = self.context.fingerprint(&entry);
            objects.entry(entry.address.clone()).or_default().push(Saved { entry, fingerprint });
        }
        Ok(Backend { objects, is_written })
    }

    /// The addresses at which the backend's state has what the replay never had, or lacks what it still has. Each
    /// is an error, unless the journal says why the engine may know more there, or the run wrote that state.
    fn addresses_ahead<'a>(
        &'a self,
        backend: &'a Backend,
        writer: Writer,
    ) -> Result<HashSet<&'a Address>, Changed> {
        let mut doubtful: HashSet<&Address> = self.doubts.iter().flat_map(|doubt| &doubt.addresses).collect();
        // The create may have finished after the journal's end.
        doubtful.extend(self.known_by_receipt().map(|cut_short| &cut_short.address));
        // The engine converts an object to `terraform_data` without a call.
        doubtful.extend(self.objects.iter().filter_map(|object| object.converts_to.as_ref()));
        // The journal sees no call for `terraform_data`, nor for a provider that runs outside the relay.
        let is_unjournalled = |address: &Address| !self.context.schemas.contains_key(address.type_name());
        let is_accounted_for = |address: &Address| {
            doubtful.contains(address)
                || !self.context.understands(address)
                || (is_unjournalled(address) && self.context.started.contains(address))
        };
        let mut ahead = HashSet::new();
        let allow = |address: &'a Address, has_own_reason: bool| {
            let is_explained = has_own_reason || is_accounted_for(address) || writer == Writer::ThisRun;
            if backend.is_written && is_explained {
                Ok(address)
            } else {
                Err(Changed { at: Some(address.to_string()) })
            }
        };
        for Saved { entry, fingerprint } in backend.objects.values().flatten() {
            let history = self.objects.ever_at(&entry.address);
            let is_known = history.iter().any(|number| self.objects[*number].versions.contains(fingerprint));
            if entry.is_managed() && !is_known {
                let is_refreshed = is_unjournalled(&entry.address) && !history.is_empty();
                let mut equal = self.objects.with_version(*fingerprint);
                let is_imported = equal.any(|number| self.objects[number].standing == Standing::Unplaced);
                ahead.insert(allow(&entry.address, is_refreshed || is_imported)?);
            }
        }
        for object in self.objects.in_state().filter(|object| object.is_from_start) {
            let Object { entry, versions, may_be_gone, converts_to, .. } = object;
            let is_saved =
                backend.at(&entry.address).iter().any(|saved| versions.contains(&saved.fingerprint));
            if entry.is_managed() && !is_saved && !ahead.contains(&entry.address) {
                let may_have_left = *may_be_gone || converts_to.is_some() || self.may_be_forgotten(entry);
                ahead.insert(allow(&entry.address, may_have_left)?);
            }
        }
        Ok(ahead)
    }

    /// Whether the engine would take this object out of the state with no call, if it had left the configuration.
    fn may_be_forgotten(&self, entry: &Entry) -> bool {
        self.context.facts.forgets(&entry.address.block())
            || self.context.resource(&entry.address).is_some_and(|resource| resource.never_destroyed)
            || entry.get("skip_destroy") == Some(true)
    }

    /// Whether the backend's state lacks this finished change.
    fn lacks(&self, backend: &Backend, object: &Object, action: Action) -> bool {
        let saved = backend.at(&object.entry.address);
        if !backend.is_written {
            return true;
        }
        if action == Action::Delete {
            // An equal object may have taken its place.
            let is_equal = |fingerprint| object.versions.contains(fingerprint);
            let remaining = self.objects.at(&object.entry.address).map(|number| &self.objects[number]);
            let remaining = remaining.filter(|other| is_equal(&other.fingerprint));
            return saved.iter().filter(|saved| is_equal(&saved.fingerprint)).count() > remaining.count();
        }
        let is_tainted = self.final_entry(backend, object).is_tainted();
        let holds_it = |saved: &Saved| saved.is(object) && saved.entry.is_tainted() == is_tainted;
        object.standing == Standing::InState && !saved.iter().any(holds_it)
    }

    /// The engine's own entry for the object if the backend has it, and otherwise the replay's.
    fn final_entry(&self, backend: &Backend, object: &Object) -> Entry {
        let address = &object.entry.address;
        // A replacement can equal the object that it replaced, and then the saved entry may be the old one's.
        let history = self.objects.ever_at(address).iter().map(|number| &self.objects[*number]);
        let has_twin = history.filter(|other| other.versions.contains(&object.fingerprint)).count() > 1;
        match backend.at(address).iter().find(|saved| saved.is(object)) {
            Some(saved) if backend.is_written && !has_twin => {
                let mut entry = saved.entry.clone();
                // The engine saves a new object before its provisioners run, and taints it only if they fail.
                if object.entry.is_tainted() && self.context.awaits_provisioners(address) {
                    entry.set("status", Some("tainted"));
                }
                entry
            }
            _ => object.entry.clone(),
        }
    }
}

impl Saved {
    /// Whether this is the object as the replay leaves it, tainted or not.
    fn is(&self, object: &Object) -> bool {
        self.fingerprint == object.fingerprint
            && self.entry.is_deposed() == object.entry.is_deposed()
            && object.outdated_marks.as_ref().is_none_or(|outdated| *outdated != self.entry.marks())
    }
}

impl Backend {
    fn at(&self, address: &Address) -> &[Saved] {
        self.objects.get(address).map_or(&[], Vec::as_slice)
    }
}
