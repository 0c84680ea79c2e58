//! Every object that the run knew, found by its address or by its attributes.

use super::{
    Context,
    value::{self, Attributes, Fingerprint},
};
use crate::engine::{
    address::Address,
    document::{Document, Entry},
    output::Action,
};
use std::{
    collections::{BTreeSet, HashMap, HashSet},
    ops::{Deref, DerefMut},
};

#[derive(Default)]
pub struct Object {
    pub entry: Entry,
    pub fingerprint: Fingerprint,
    /// Every value that it had in the run, or may have had.
    pub versions: Vec<Fingerprint>,
    pub standing: Standing,
    /// The starting state has it.
    pub is_from_start: bool,
    /// The engine has handed it to a provider, so the run covers it.
    pub is_seen: bool,
    /// A refresh found it gone, or else an object just like it.
    pub may_be_gone: bool,
    /// The address that a `moved` block gives it, if that has another type and the provider is yet to convert it.
    pub converts_to: Option<Address>,
    /// Its type, if the run imported it.
    pub imported_as: Option<String>,
    /// Its sensitive marks before an update that changed nothing else.
    pub outdated_marks: Option<BTreeSet<String>>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Standing {
    #[default]
    InState,
    /// Destroyed, forgotten, or found gone.
    Removed,
    /// It exists, but the replay cannot put it at an address.
    Unplaced,
}

/// A change that finished, and the object that it was made to.
pub struct Effect {
    pub action: Action,
    pub object: usize,
    /// The provider reported an error, and returned an object all the same.
    pub failed: bool,
}

/// An object's number is its place in the slice that this stands for.
#[derive(Default)]
pub struct Objects {
    all: Vec<Object>,
    by_version: HashMap<Fingerprint, Vec<usize>>,
    by_address: HashMap<Address, Vec<usize>>,
    /// The addresses whose objects the run has changed, as opposed to refreshed.
    pub changed: HashSet<Address>,
    /// The changes that finished, in order.
    pub effects: Vec<Effect>,
}

impl Objects {
    pub fn of_state(context: &Context, state: &Document) -> Self {
        let mut objects = Self::default();
        for (entry, converts_to) in moved(context, state) {
            let number = objects.add_stored(context, entry, Standing::InState);
            objects[number].is_from_start = true;
            objects[number].converts_to = converts_to;
        }
        objects
    }

    /// A saved plan has the state after the refresh. The backend's state adds the objects' earlier values.
    pub fn of_saved_plan(context: &Context, state: &Document, planned: Document) -> Self {
        let mut objects = Self::default();
        for entry in planned.entries {
            let number = objects.add_stored(context, entry, Standing::InState);
            objects[number].is_seen = true;
        }
        for (entry, converts_to) in moved(context, state) {
            let is_same = |number: &usize| objects[*number].entry.deposed_key() == entry.deposed_key();
            let same = objects.at(&entry.address).find(is_same);
            if let Some(number) = same {
                objects.add_version(number, context.fingerprint(&entry));
                objects[number].is_from_start = true;
            } else {
                if let Some(destination) = converts_to {
                    objects.changed.extend([entry.address.clone(), destination]);
                }
                objects.add_stored(context, entry, Standing::Removed);
            }
        }
        objects
    }

    fn add_stored(&mut self, context: &Context, entry: Entry, standing: Standing) -> usize {
        let fingerprint = context.fingerprint(&entry);
        let as_upgraded = without_dropped_attributes(context, &entry);
        let number = self.add(entry, fingerprint, standing);
        for version in as_upgraded {
            self.add_version(number, version);
        }
        number
    }

    pub fn add(&mut self, entry: Entry, fingerprint: Fingerprint, standing: Standing) -> usize {
        let number = self.all.len();
        if standing != Standing::Unplaced {
            self.by_address.entry(entry.address.clone()).or_default().push(number);
        }
        self.all.push(Object { entry, fingerprint, standing, ..Object::default() });
        self.add_version(number, fingerprint);
        number
    }

    /// Puts an unplaced object into the state.
    pub fn place(&mut self, number: usize, address: Address) {
        self.by_address.entry(address.clone()).or_default().push(number);
        self[number].entry.address = address;
        self[number].standing = Standing::InState;
    }

    pub fn unplace(&mut self, number: usize) {
        if let Some(numbers) = self.by_address.get_mut(&self.all[number].entry.address) {
            numbers.retain(|other| *other != number);
        }
        self[number].standing = Standing::Unplaced;
    }

    pub fn set_attributes(&mut self, number: usize, attributes: &Attributes) {
        self.add_version(number, attributes.fingerprint);
        let object = &mut self[number];
        object.fingerprint = attributes.fingerprint;
        object.entry.remove("attributes_flat");
        object.entry.set("attributes", Some(&attributes.json));
    }

    pub fn note_change(&mut self, action: Action, object: usize, failed: bool) {
        self.changed.insert(self.all[object].entry.address.clone());
        self.effects.push(Effect { action, object, failed });
    }

    pub fn add_version(&mut self, number: usize, version: Fingerprint) {
        if !self[number].versions.contains(&version) {
            self[number].versions.push(version);
            self.by_version.entry(version).or_default().push(number);
        }
    }

    /// The objects that the state has at this address: the current one and those deposed.
    pub fn at(&self, address: &Address) -> impl Iterator<Item = usize> {
        self.ever_at(address).iter().copied().filter(|number| self[*number].standing == Standing::InState)
    }

    pub fn ever_at(&self, address: &Address) -> &[usize] {
        self.by_address.get(address).map_or(&[], Vec::as_slice)
    }

    pub fn current_at(&self, address: &Address) -> Option<usize> {
        self.at(address).find(|number| !self[*number].entry.is_deposed())
    }

    /// The objects that still exist and that have had this value.
    pub fn with_version(&self, version: Fingerprint) -> impl Iterator<Item = usize> {
        let numbers = self.by_version.get(&version).into_iter().flatten().copied();
        numbers.filter(|number| self[*number].standing != Standing::Removed)
    }

    /// The objects that have this value now.
    pub fn with_value(&self, value: Fingerprint) -> Vec<usize> {
        self.with_version(value).filter(|number| self[*number].fingerprint == value).collect()
    }

    pub fn in_state(&self) -> impl Iterator<Item = &Object> {
        self.iter().filter(|object| object.standing == Standing::InState)
    }
}

/// The entry's value as the engine sends it for an upgrade, for each provider that has dropped one of its
/// attributes. The engine removes those only while the schema's version is the same.
fn without_dropped_attributes(context: &Context, entry: &Entry) -> Vec<Fingerprint> {
    let type_name = entry.address.type_name();
    let schemas = context.schemas.get(type_name).into_iter().flat_map(|of_type| of_type.values());
    schemas
        .filter(|schema| schema.version == entry.get::<i64>("schema_version").unwrap_or(0))
        .filter_map(|schema| value::without_dropped_attributes(&entry.attributes(), &schema.object))
        .map(|json| context.stored(type_name, json).fingerprint)
        .collect()
}

/// A state's entries at the addresses that the moves give them. One that changes type stays, and comes with
/// its destination.
pub fn moved(context: &Context, state: &Document) -> Vec<(Entry, Option<Address>)> {
    let mut entries = Vec::with_capacity(state.entries.len());
    for (entry, destination) in state.entries.iter().zip(context.destinations(state)) {
        let mut entry = entry.clone();
        if destination.type_name() == entry.address.type_name() {
            entry.address = destination;
            entries.push((entry, None));
        } else {
            entries.push((entry, Some(destination)));
        }
    }
    entries
}

impl Deref for Objects {
    type Target = [Object];

    fn deref(&self) -> &[Object] {
        &self.all
    }
}

impl DerefMut for Objects {
    fn deref_mut(&mut self) -> &mut [Object] {
        &mut self.all
    }
}
