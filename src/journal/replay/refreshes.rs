//! Replays the calls that come before the changes: upgrades, refreshes, imports and moves between types.
//!
//! These carry no address, so each is matched with the objects that have its prior value. Objects with equal
//! values are called twins here.

use super::{
    Context, calls_in,
    objects::{Objects, Standing},
    value::{Attributes, Fingerprint},
};
use crate::{
    engine::{address::Address, document::Entry, output::intent::Intent},
    journal::format::records::{Answer, Call, Method},
};
use std::collections::{BTreeMap, HashSet};

struct Refresher<'a> {
    context: &'a Context<'a>,
    objects: &'a mut Objects,
    upgraded: HashSet<Fingerprint>,
    /// The refreshes of twins, until each twin has had one.
    waiting: BTreeMap<Fingerprint, Twins<'a>>,
    /// The types for which a refresh found an object gone that matches none of ours.
    lost_track_of: HashSet<&'a str>,
}

struct Twins<'a> {
    objects: Vec<usize>,
    results: Vec<(&'a Call, &'a Answer, Option<Attributes>)>,
}

pub fn apply<'a>(context: &'a Context<'a>, objects: &'a mut Objects) {
    let mut refresher = Refresher {
        context,
        objects,
        upgraded: HashSet::new(),
        waiting: BTreeMap::new(),
        lost_track_of: HashSet::new(),
    };
    for call in calls_in(context.records).take_while(|call| call.request.method() != Method::Apply) {
        let Some(answer) = context.answer(call).filter(|answer| !answer.failed) else { continue };
        let Ok(returned) = context.returned(call, answer) else { continue };
        match (call.request.method(), returned) {
            (Method::Read, returned) => refresher.read(call, answer, returned),
            (Method::UpgradeState, Some(returned)) => refresher.upgrade(call, &returned),
            (Method::Import, Some(returned)) => refresher.import(call, answer, &returned),
            (Method::Move, Some(returned)) => refresher.convert(call, answer, &returned),
            _ => {}
        }
    }
    for twins in std::mem::take(&mut refresher.waiting).into_values() {
        refresher.leave_in_doubt(&twins);
    }
    for object in refresher.objects.iter_mut() {
        object.may_be_gone |= refresher.lost_track_of.contains(object.entry.address.type_name());
    }
}

impl<'a> Refresher<'a> {
    fn stored(&self, type_name: &str, call: &Call) -> Option<Fingerprint> {
        Some(self.context.stored(type_name, serde_json::from_slice(&call.request.stored).ok()?).fingerprint)
    }

    /// An upgrade depends on nothing but the value, so one answer holds for all twins.
    fn upgrade(&mut self, call: &Call, upgraded: &Attributes) {
        let Some(stored) = self.stored(&call.request.type_name, call) else { return };
        if !self.upgraded.insert(stored) {
            return;
        }
        for number in Vec::from_iter(self.objects.with_version(stored)) {
            if self.objects[number].is_from_start && !self.objects[number].is_seen {
                self.objects.set_attributes(number, upgraded);
                let object = &mut self.objects[number];
                object.is_seen = true;
                self.context.set_schema_version(&mut object.entry, call);
                reconfigure(self.context, &mut object.entry, call);
            }
        }
    }

    fn read(&mut self, call: &'a Call, answer: &'a Answer, found: Option<Attributes>) {
        let twins = self.context.prior(call).map(|Attributes { fingerprint: prior, .. }| {
            let first = || Twins { objects: self.objects.with_value(prior), results: Vec::new() };
            (prior, self.waiting.remove(&prior).unwrap_or_else(first))
        });
        let Some((prior, mut twins)) = twins.filter(|(_, twins)| !twins.objects.is_empty()) else {
            if found.is_none() {
                self.lost_track_of.insert(&call.request.type_name);
            }
            return;
        };
        twins.results.push((call, answer, found));
        if twins.results.len() < twins.objects.len() {
            self.waiting.insert(prior, twins);
            return;
        }
        let outcome = |(_, answer, found): &(_, &'a Answer, Option<Attributes>)| {
            (found.as_ref().map(|found| found.fingerprint), &answer.private, &answer.identity)
        };
        if twins.results.iter().any(|result| outcome(result) != outcome(&twins.results[0])) {
            return self.leave_in_doubt(&twins);
        }
        for number in twins.objects {
            match &twins.results[0].2 {
                Some(found) => {
                    self.objects.set_attributes(number, found);
                    self.context.set_answer(&mut self.objects[number].entry, call, answer);
                }
                None => self.objects[number].standing = Standing::Removed,
            }
        }
    }

    /// Nothing tells which twin got which result, so all stay as they were. The next plan refreshes them again.
    fn leave_in_doubt(&mut self, twins: &Twins) {
        let results: HashSet<Option<Fingerprint>> =
            twins.results.iter().map(|(_, _, found)| found.as_ref().map(|found| found.fingerprint)).collect();
        for &number in &twins.objects {
            for result in &results {
                match result {
                    Some(version) => self.objects.add_version(number, *version),
                    None => self.objects[number].may_be_gone = true,
                }
            }
        }
    }

    /// An import that cannot be placed is no loss, since its block makes the next plan import it again.
    fn import(&mut self, call: &Call, answer: &Answer, imported: &Attributes) {
        let number = self.objects.add(Entry::default(), imported.fingerprint, Standing::Unplaced);
        self.objects[number].imported_as = Some(call.request.type_name.clone());
        self.objects.set_attributes(number, imported);
        self.context.set_answer(&mut self.objects[number].entry, call, answer);
        if let Some(address) = self.import_target(call) {
            self.settle_at(number, address, call);
        }
    }

    /// The only address that the plan imports with this id, or else that of the only `import` block that fits.
    fn import_target(&self, call: &Call) -> Option<Address> {
        let type_and_id = (call.request.type_name.clone(), call.request.import_id.clone());
        if let Some(targets) = self.context.import_targets.get(&type_and_id) {
            return targets.first().filter(|_| targets.len() == 1).cloned();
        }
        let mut blocks = self.context.facts.imports.iter().filter(|block| {
            let same_id = block.id.as_ref().is_none_or(|id| *id == call.request.import_id);
            block.type_name == call.request.type_name && same_id
        });
        let (only, None) = (blocks.next()?, blocks.next()) else { return None };
        Address::parse(only.to.as_ref()?)
    }

    fn convert(&mut self, call: &Call, answer: &Answer, converted: &Attributes) {
        let Some(stored) = self.stored(&call.request.source_type, call) else { return };
        for old in self.objects.with_value(stored) {
            let Some(address) = self.objects[old].converts_to.clone() else { continue };
            if address.type_name() != call.request.type_name {
                continue;
            }
            let new =
                self.objects.add(self.objects[old].entry.clone(), converted.fingerprint, Standing::Unplaced);
            self.objects.set_attributes(new, converted);
            self.context.set_answer(&mut self.objects[new].entry, call, answer);
            if self.settle_at(new, address.clone(), call) {
                self.objects[old].standing = Standing::Removed;
                let old_address = self.objects[old].entry.address.clone();
                self.objects.changed.extend([old_address, address]);
            }
        }
    }

    /// Places an object, if the address is free and its provider is known.
    fn settle_at(&mut self, number: usize, address: Address, call: &Call) -> bool {
        if self.objects.current_at(&address).is_some()
            || self.context.provider(&address, &call.provider).is_none()
            || !self.context.understands(&address)
        {
            return false;
        }
        self.objects.place(number, address);
        self.context.describe(&mut self.objects[number].entry, call);
        true
    }
}

/// What the engine does to an existing object while it plans, whether or not a change follows.
fn reconfigure(context: &Context, entry: &mut Entry, call: &Call) {
    if entry.is_deposed() {
        return;
    }
    let (has_plan, old_dependencies) = (!context.intents.is_empty(), entry.dependencies());
    let (created_first, is_removed) =
        (entry.get("create_before_destroy") == Some(true), context.intends(&entry.address, &Intent::Remove));
    context.set_configured(entry);
    // An instance that has left its resource is destroyed by its old setting, as are the objects around it. With another,
    // the engine may find no order for them.
    if is_removed || (!has_plan && created_first) {
        entry.set("create_before_destroy", created_first.then_some(true));
    }
    // Until its change is applied, an object also keeps its old dependencies, which order its destruction.
    if !has_plan || context.intents.contains_key(&entry.address) {
        entry.set_dependencies(&entry.dependencies() | &old_dependencies);
    }
    if has_plan && !is_removed {
        context.set_provider(entry, &call.provider);
    }
}
