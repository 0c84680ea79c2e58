//! Replays the creates, updates and destroys, judging each answer as the engine does.
//!
//! The engine starts a change at an address only after the previous one there has finished. So each answer
//! can be applied at the place of its call.

use super::{
    Cause, Context, Doubt,
    announcements::Announcements,
    objects::{Object, Objects, Standing},
    value::{self, Attributes, Fingerprint, id_in},
};
use crate::{
    engine::{
        address::Address,
        document::Entry,
        output::{Action, intent::Intent},
    },
    journal::format::records::{Answer, Call, Record},
};
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

struct Changer<'a> {
    context: &'a Context<'a>,
    objects: &'a mut Objects,
    doubts: Vec<Doubt>,
    announcements: Announcements,
    /// Calls for one of several objects with equal values, by action and that value.
    for_twins: BTreeMap<(Action, Fingerprint), Twins<'a>>,
    /// Each create that deposed an object although the configuration does not ask for that.
    unexplained: Vec<Replacement<'a>>,
    /// Each create that replaces an object which the replay does not have at that address, and the new object.
    over_imports: Vec<(&'a Call, usize)>,
    /// The imported objects that were destroyed before their address was known.
    destroyed_imports: HashSet<usize>,
    /// The updates that the engine finished with no call that is known to be theirs.
    uncalled_updates: Vec<Address>,
    creates: Creates<'a>,
}

/// All the creates of the run.
#[derive(Default)]
struct Creates<'a> {
    certain_addresses: HashSet<Address>,
    /// How many of the others returned each id, by type.
    uncertain_ids: HashMap<(&'a str, String), usize>,
}

#[derive(Default)]
struct Twins<'a> {
    objects: BTreeSet<usize>,
    calls: Vec<&'a Call>,
}

struct Replacement<'a> {
    call: &'a Call,
    old: usize,
    new: usize,
}

pub fn apply<'a>(context: &'a Context<'a>, objects: &'a mut Objects) -> Vec<Doubt> {
    let mut changer = Changer {
        context,
        objects,
        doubts: Vec::new(),
        announcements: Announcements::of(context.records),
        for_twins: BTreeMap::new(),
        unexplained: Vec::new(),
        over_imports: Vec::new(),
        destroyed_imports: HashSet::new(),
        uncalled_updates: Vec::new(),
        creates: Creates::of(context),
    };
    for record in context.records {
        match record {
            Record::Printed(step) => {
                let Some(address) = Address::parse(&step.address) else { continue };
                let (action, announcements) = (step.action(), &mut changer.announcements);
                if !step.finished {
                    announcements.started(action, &address);
                    continue;
                }
                if action == Action::Update && announcements.is_open(action, &address) {
                    changer.uncalled_updates.push(address.clone());
                }
                announcements.finished(action, &address);
            }
            Record::Call(call) => match call.request.change() {
                Some(Action::Create) => changer.create(call),
                Some(action) => changer.match_and_change(call, action),
                None => {}
            },
            _ => {}
        }
    }
    changer.settle_twins();
    changer.undo_unexplained_replacements();
    changer.undo_replacements_of_unplaced_imports();
    changer.update_marks();
    changer.forget_removed();
    changer.doubts
}

impl<'a> Changer<'a> {
    /// The answer that a receipt makes for a create that was cut short.
    fn stand_in(&self, call: &Call) -> Option<&'a Answer> {
        let cut_short = self.context.cut_short.get(&call.number)?;
        // Two entries for one object would have the engine destroy it under the other's feet.
        let is_the_object = |Object { entry, .. }: &Object| {
            entry.address.type_name() == call.request.type_name
                && id_in(&entry.attributes()).as_deref() == Some(cut_short.id())
        };
        cut_short.stand_in.as_ref().filter(|_| !self.objects.in_state().any(is_the_object))
    }

    fn create(&mut self, call: &'a Call) {
        let mut candidates: Vec<Address> =
            call.addresses.iter().filter_map(|text| Address::parse(text)).collect();
        if candidates.is_empty() {
            candidates = self.announced(call, Action::Create);
        }
        let Some(answer) = self.stand_in(call).or(self.context.answer(call)) else {
            return self.doubt(call, candidates, Cause::InFlight);
        };
        let attributes = match self.context.returned(call, answer) {
            Ok(Some(attributes)) => attributes,
            Ok(None) => return,
            Err(_) => return self.doubt(call, candidates, Cause::UnreadableAnswer),
        };
        let address = match (&candidates[..], call.addresses.len()) {
            ([certain], 1) => Some(certain.clone()),
            _ => id_in(&attributes.json).and_then(|id| self.only_one_printed_with(call, id, &candidates)),
        };
        let Some(address) = address else { return self.doubt(call, candidates, Cause::UnknownAddress) };
        if self.context.provider(&address, &call.provider).is_none() {
            return self.doubt(call, vec![address], Cause::UnknownProvider);
        }
        if !self.context.understands(&address) {
            return self.doubt(call, vec![address], Cause::UnknownSetting);
        }

        let replaces_an_import =
            self.objects.ever_at(&address).is_empty() && self.context.intends(&address, &Intent::Replace);
        let old = self.objects.current_at(&address);
        let mut entry = Entry::at(address.clone());
        entry.set("status", self.is_tainted(call, answer, &address).then_some("tainted"));
        let new = self.objects.add(entry, attributes.fingerprint, Standing::InState);
        self.write_answer(new, call, answer, &attributes);
        self.objects.note_change(Action::Create, new, answer.failed);
        if let Some(old) = old {
            self.make_room(Replacement { call, old, new });
        } else if replaces_an_import {
            self.over_imports.push((call, new));
        }
    }

    /// What the engine printed outranks the answer.
    fn is_tainted(&self, call: &Call, answer: &Answer, address: &Address) -> bool {
        if answer.failed {
            return true;
        }
        if self.context.has_finished(address, Action::Create) {
            return false;
        }
        let (planned, is_legacy) = (&call.request.planned, answer.legacy_type_system);
        let schema = self.context.schema(call).filter(|_| !answer.json);
        let is_rejected =
            schema.is_some_and(|it| value::is_rejected(planned, &answer.object, &it.object, is_legacy));
        is_rejected || self.context.awaits_provisioners(address)
    }

    /// The candidate whose `Creation complete` has this object's id, if no other create can have printed that.
    fn only_one_printed_with(&self, call: &Call, id: String, candidates: &[Address]) -> Option<Address> {
        let mut printed = candidates.iter().filter(|&address| {
            let printed_id = self.context.finished.get(&(address.clone(), Action::Create));
            !self.creates.certain_addresses.contains(address) && printed_id == Some(&Some(id.clone()))
        });
        let (only, None) = (printed.next()?, printed.next()) else { return None };
        (self.creates.uncertain_ids.get(&(&*call.request.type_name, id)) == Some(&1)).then(|| only.clone())
    }

    /// A new object has come to an address that has one, and no destroy came between.
    fn make_room(&mut self, replacement: Replacement<'a>) {
        let old = &mut self.objects[replacement.old];
        let address = &old.entry.address;
        let creates_first = self.context.creates_first(address);
        let is_forgotten = self.context.resource(address).is_some_and(|resource| resource.never_destroyed)
            || self.context.planned(address).is_some_and(|planned| planned.forget);
        if is_forgotten || (old.may_be_gone && !creates_first) {
            old.standing = Standing::Removed;
            return;
        }
        // Any eight hexadecimal digits will do that no other deposed object at the address has.
        let key = crate::engine::digest(format!("{:?} {}", old.fingerprint, replacement.call.number));
        old.entry.set("deposed", Some(&key[..8]));
        if old.may_be_gone || !creates_first {
            self.unexplained.push(replacement);
        }
    }

    /// The next apply destroys a deposed object. If that was in truth gone, the new one may have its id and be
    /// destroyed in its place. So without evidence it stays deposed only if this run went on to destroy it.
    fn undo_unexplained_replacements(&mut self) {
        for Replacement { call, old, new } in std::mem::take(&mut self.unexplained) {
            if self.objects[old].standing == Standing::InState {
                self.objects[old].entry.remove("deposed");
                self.undo_create(call, new);
            }
        }
    }

    /// With the new object at its address, the `import` block would do nothing more, and nothing would track the
    /// imported object.
    fn undo_replacements_of_unplaced_imports(&mut self) {
        for (call, new) in std::mem::take(&mut self.over_imports) {
            let is_left = |(number, object): (usize, &Object)| {
                object.imported_as.as_ref() == Some(&call.request.type_name)
                    && object.standing == Standing::Unplaced
                    && !self.destroyed_imports.contains(&number)
            };
            if self.objects.iter().enumerate().any(is_left) {
                self.undo_create(call, new);
            }
        }
    }

    fn undo_create(&mut self, call: &Call, new: usize) {
        self.objects.unplace(new);
        self.objects.effects.retain(|effect| effect.object != new);
        self.doubt(call, vec![self.objects[new].entry.address.clone()], Cause::AddressTaken);
    }

    /// The engine makes no call for an update that changes only which attributes are sensitive.
    fn update_marks(&mut self) {
        for address in std::mem::take(&mut self.uncalled_updates) {
            let may_be_for_it =
                |doubt: &Doubt| doubt.action == Action::Update && doubt.type_name == address.type_name();
            if self.objects.changed.contains(&address) || self.doubts.iter().any(may_be_for_it) {
                continue;
            }
            let Some(number) = self.objects.current_at(&address) else { continue };
            let Some(schema) = self.context.configured_schema(&address) else { continue };
            let object = &mut self.objects[number];
            let old_marks = object.entry.marks();
            self.context.set_configured(&mut object.entry);
            self.context.set_sensitive(&mut object.entry, schema);
            object.outdated_marks = Some(old_marks).filter(|old| *old != object.entry.marks());
            self.objects.note_change(Action::Update, number, false);
        }
    }

    fn announced(&self, call: &Call, action: Action) -> Vec<Address> {
        let addresses = self.announcements.open(action);
        addresses.filter(|address| address.type_name() == call.request.type_name).cloned().collect()
    }

    /// Finds the object of an update or a destroy: it has the call's prior value, and among twins it is the one
    /// that the engine announced.
    fn match_and_change(&mut self, call: &'a Call, action: Action) {
        let announced = self.announced(call, action);
        let Some(prior) = self.context.prior(call).map(|prior| prior.fingerprint) else {
            return self.doubt(call, announced, Cause::UnreadableAnswer);
        };
        let mut matches = Vec::from_iter(announced.iter().filter_map(|at| self.best_at(at, prior, action)));
        if matches.is_empty() {
            matches = self.objects.with_version(prior).collect();
        }
        match matches[..] {
            [] => self.doubt(call, announced, Cause::UnknownAddress),
            [only] => self.change(call, action, only),
            _ => self.change_twin(call, action, prior, matches),
        }
    }

    /// Of equal objects at one address, a destroy is first for the deposed one. An update is never for that.
    fn best_at(&self, address: &Address, prior: Fingerprint, action: Action) -> Option<usize> {
        let equal = self.objects.at(address).filter(|number| self.objects[*number].versions.contains(&prior));
        equal.max_by_key(|number| self.objects[*number].entry.is_deposed() == (action == Action::Delete))
    }

    fn change_twin(&mut self, call: &'a Call, action: Action, prior: Fingerprint, twins: Vec<usize>) {
        // One successful destroy of a twin is as good as another, so it may go to any twin that finished. The one
        // that finishes next comes first, since no later call can be for it.
        let is_destroyed = |number: &&usize| {
            let entry = &self.objects[**number].entry;
            let is_alone = self.objects.at(&entry.address).count() == 1;
            (is_alone || entry.is_deposed())
                && self.announcements.is_open(Action::Delete, &entry.address)
                && self.context.has_finished(&entry.address, Action::Delete)
        };
        let turn = |number: &&usize| self.announcements.turn_to_finish(&self.objects[**number].entry.address);
        if action == Action::Delete
            && self.context.answer(call).is_some_and(|answer| !answer.failed)
            && let Some(&number) = twins.iter().filter(is_destroyed).min_by_key(turn)
        {
            return self.change(call, action, number);
        }
        let waiting = self.for_twins.entry((action, prior)).or_default();
        waiting.objects.extend(twins);
        waiting.calls.push(call);
    }

    /// If every twin had a call and all ended alike, it does not matter which was whose.
    fn settle_twins(&mut self) {
        for ((action, prior), Twins { mut objects, calls }) in std::mem::take(&mut self.for_twins) {
            let is_done = |object: &Object| {
                let is_updated =
                    object.fingerprint != prior && self.objects.changed.contains(&object.entry.address);
                object.standing == Standing::Removed || (action == Action::Update && is_updated)
            };
            objects.retain(|number| !is_done(&self.objects[*number]));
            // Equal objects can differ as bytes, since a map's keys come in any order.
            let outcome = |call: &Call| {
                let answer = self.context.answer(call)?;
                let returned = self.context.returned(call, answer).map(|it| it.map(|it| it.fingerprint));
                Some((returned, answer.failed, &answer.private, &answer.identity))
            };
            if objects.len() == calls.len() && calls.iter().all(|call| outcome(call) == outcome(calls[0])) {
                for (call, number) in calls.into_iter().zip(objects) {
                    self.change(call, action, number);
                }
                continue;
            }
            let addresses: Vec<Address> =
                objects.iter().map(|number| self.objects[*number].entry.address.clone()).collect();
            for call in calls {
                self.doubt(call, addresses.clone(), Cause::UnknownAddress);
            }
        }
    }

    fn change(&mut self, call: &'a Call, action: Action, number: usize) {
        if self.objects[number].standing == Standing::Unplaced && !self.place_import(call, action, number) {
            return;
        }
        let address = self.objects[number].entry.address.clone();
        self.announcements.called(action, &address);
        let Some(answer) = self.context.answer(call) else {
            return self.doubt(call, vec![address], Cause::InFlight);
        };
        if !self.context.understands(&address) {
            return self.doubt(call, vec![address], Cause::UnknownSetting);
        }
        match (self.context.returned(call, answer), action) {
            (Err(_), _) => self.doubt(call, vec![address], Cause::UnreadableAnswer),
            (Ok(None), Action::Delete) if !answer.failed => {
                self.objects[number].standing = Standing::Removed;
                self.objects.note_change(action, number, answer.failed);
            }
            // An error with no object leaves the prior one.
            (Ok(None), _) => {}
            (Ok(Some(attributes)), Action::Delete) => {
                self.objects.set_attributes(number, &attributes);
                self.context.set_answer(&mut self.objects[number].entry, call, answer);
                self.objects.note_change(Action::Update, number, answer.failed);
            }
            (Ok(Some(attributes)), _) => {
                self.write_answer(number, call, answer, &attributes);
                self.objects.note_change(action, number, answer.failed);
            }
        }
    }

    /// An imported object whose `import` block needs evaluating gets its address when the engine updates it.
    fn place_import(&mut self, call: &Call, action: Action, number: usize) -> bool {
        let mut free = self.announced(call, action);
        free.retain(|address| self.objects.ever_at(address).is_empty());
        if let [address] = &free[..]
            && let Some(provider) = self.context.provider(address, &call.provider)
        {
            self.objects[number].entry.provider = provider;
            self.objects.place(number, address.clone());
            return true;
        }
        if action == Action::Delete && self.context.answer(call).is_some_and(|answer| !answer.failed) {
            self.destroyed_imports.insert(number);
        }
        self.doubt(call, free, Cause::UnknownAddress);
        false
    }

    /// Sets every field of an object that was created or updated.
    fn write_answer(&mut self, number: usize, call: &Call, answer: &Answer, attributes: &Attributes) {
        self.objects.set_attributes(number, attributes);
        self.context.set_answer(&mut self.objects[number].entry, call, answer);
        self.context.describe(&mut self.objects[number].entry, call);
    }

    fn forget_removed(&mut self) {
        for object in self.objects.iter_mut().filter(|object| object.is_seen) {
            let address = &object.entry.address;
            let is_forgotten = match &self.context.facts.plan {
                Some(_) => self.context.planned(address).is_some_and(|planned| planned.forget),
                None => self.context.facts.forgets(&address.block()),
            };
            // A replacement that forgets has its turn in `make_room`.
            if is_forgotten && self.context.resource(address).is_none() {
                object.standing = Standing::Removed;
            }
        }
    }

    fn doubt(&mut self, call: &Call, addresses: Vec<Address>, cause: Cause) {
        let Some(action) = call.request.change() else { return };
        let answer = self.context.answer(call);
        let returned = answer.and_then(|answer| self.context.returned(call, answer).ok().flatten());
        let has_done_nothing = answer.is_some_and(|answer| answer.failed) && returned.is_none();
        if has_done_nothing && cause != Cause::UnreadableAnswer {
            return;
        }
        let type_name = call.request.type_name.clone();
        let id = returned.or_else(|| self.context.prior(call)).and_then(|attributes| id_in(&attributes.json));
        let id = id.filter(|_| !self.context.id_is_secret(&type_name, &addresses));
        let cause = if answer.is_none() { Cause::InFlight } else { cause };
        self.doubts.push(Doubt { action, type_name, addresses, id, cause });
    }
}

impl<'a> Creates<'a> {
    fn of(context: &Context<'a>) -> Self {
        let mut creates = Self::default();
        for (call, _) in context.changes().filter(|(_, action)| *action == Action::Create) {
            if let [certain] = &call.addresses[..] {
                creates.certain_addresses.extend(Address::parse(certain));
            } else if let Some(answer) = context.answer(call)
                && let Ok(Some(attributes)) = context.returned(call, answer)
                && let Some(id) = id_in(&attributes.json)
            {
                *creates.uncertain_ids.entry((&*call.request.type_name, id)).or_default() += 1;
            }
        }
        creates
    }
}
