//! Corrects the ledger of what the engine printed with what the providers were really asked, and answered.

use super::{Cause, Doubt, Replay, value::id_in};
use crate::{
    engine::{
        address::Address,
        document::Entry,
        ledger::Ledger,
        output::{Action, Event, NAME_ATTRIBUTES, NESTED_NAME_ATTRIBUTES, Step},
    },
    journal::format::records::{Call, Record},
};
use serde_json::Value;
use std::collections::BTreeSet;

impl Replay<'_> {
    /// `is_whole`: the journal is known to have every call of the run.
    pub fn correct(&self, printed: &Ledger, is_whole: bool) -> Ledger {
        let mut ledger = printed.clone();
        // A run that was fetched from a store has its journal, and not its output.
        if !printed.started_a_change() {
            for record in self.context.records {
                if let Record::Printed(line) = record {
                    ledger.add(Event::Step(line.step()));
                }
            }
        }
        for (entry, action) in self.unprinted_changes() {
            self.add_step(&mut ledger, &entry.address, action, id_in(&entry.attributes()), true);
        }
        for doubt in &self.doubts {
            self.add_doubt(&mut ledger, doubt);
        }
        // Should the state not get such an object, it stays uncertain, and a person has its id to go by.
        for cut_short in self.known_by_receipt() {
            self.add_step(
                &mut ledger,
                &cut_short.address,
                Action::Create,
                Some(cut_short.id().into()),
                false,
            );
            ledger.unanswered.insert((cut_short.address.to_string(), Action::Create));
        }
        self.add_calls_without_an_outcome(&mut ledger);
        if is_whole {
            self.drop_changes_never_asked_for(&mut ledger);
        }
        ledger.not_replayed = self.addresses_not_replayed(&ledger);
        ledger
    }

    fn addresses_not_replayed(&self, ledger: &Ledger) -> BTreeSet<String> {
        let effects = self.objects.effects.iter();
        let replayed: BTreeSet<(&Address, Action)> =
            effects.map(|effect| (&self.objects[effect.object].entry.address, effect.action)).collect();
        let created = ledger.created.keys().map(|address| (address, Action::Create));
        let updated = ledger.updated.iter().map(|address| (address, Action::Update));
        let deleted = ledger.deleted.keys().map(|address| (address, Action::Delete));
        let mut left_out = BTreeSet::new();
        for (address, action) in created.chain(updated).chain(deleted) {
            if !Address::parse(address).is_some_and(|address| replayed.contains(&(&address, action))) {
                left_out.insert(address.clone());
            }
        }
        left_out
    }

    /// The changes that a provider finished, and that the engine did not live to print, or never heard of.
    pub fn unprinted_changes(&self) -> impl Iterator<Item = (&Entry, Action)> {
        let succeeded = self.objects.effects.iter().filter(|effect| !effect.failed);
        let changes = succeeded.map(|effect| (&self.objects[effect.object].entry, effect.action));
        changes.filter(|(entry, action)| !self.context.has_finished(&entry.address, *action))
    }

    /// Adds a line as the engine would have printed it, unless the engine has said that this change finished.
    fn add_step(
        &self,
        ledger: &mut Ledger,
        at: &Address,
        action: Action,
        id: Option<String>,
        finished: bool,
    ) {
        if !self.context.has_finished(at, action) {
            let id = id.filter(|_| !self.context.id_is_secret(at.type_name(), std::slice::from_ref(at)));
            ledger.add(Event::Step(Step { address: at.to_string(), action, id, finished }));
        }
    }

    fn add_doubt(&self, ledger: &mut Ledger, Doubt { action, type_name, addresses, id, cause }: &Doubt) {
        let (is_certain, is_create) = (addresses.len() == 1, *action == Action::Create);
        if addresses.is_empty() && is_create {
            ledger.nameless_creates.insert(type_name.clone());
        }
        for address in addresses {
            let exists = is_certain && is_create && *cause != Cause::InFlight;
            self.add_step(ledger, address, *action, id.clone().filter(|_| is_certain), exists);
            if *cause == Cause::InFlight {
                ledger.unanswered.insert((address.to_string(), *action));
            }
        }
    }

    /// Adds what only the journal knows of the calls that did not succeed.
    fn add_calls_without_an_outcome(&self, ledger: &mut Ledger) {
        for (call, action) in self.context.changes() {
            match (self.context.answer(call), &call.addresses[..]) {
                (Some(answer), [address]) if answer.not_sent => {
                    drop(ledger.open.remove(&(address.clone(), action)))
                }
                (Some(answer), _) if answer.not_sent || !answer.failed => {}
                (answer, addresses) if action == Action::Create => {
                    if let (Some(answer), [address]) = (answer, addresses) {
                        ledger.failed_creates.insert(address.clone());
                        // A journal whose calls have no times does not record `after_stop` either.
                        if call.started_millis > 0 && !answer.after_stop {
                            ledger.failed_before_stop.insert(address.clone());
                        }
                    }
                    self.describe_create(call, ledger);
                }
                _ => {}
            }
        }
    }

    /// Adds what a person needs to find the object at its provider.
    fn describe_create(&self, call: &Call, ledger: &mut Ledger) {
        let millis = i64::try_from(call.started_millis).ok().filter(|millis| *millis > 0);
        if let Some(time) = millis.and_then(|millis| jiff::Timestamp::from_millisecond(millis).ok()) {
            for address in &call.addresses {
                ledger.create_times.entry(address.clone()).or_insert(time);
            }
        }
        if let [address] = &call.addresses[..]
            && let Some(name) = self.planned_name(call, address)
        {
            ledger.planned_names.entry(address.clone()).or_insert(name);
        }
    }

    /// `None` unless the name is known not to be sensitive.
    fn planned_name(&self, call: &Call, address: &str) -> Option<String> {
        let (context, address) = (&self.context, Address::parse(address)?);
        if context.resource(&address).is_none() && context.planned(&address).is_none() {
            return None;
        }
        let schema = context.schema(call)?;
        let planned = context.unpack(call, &call.request.planned).ok()??;
        let planned: Value = serde_json::from_str(planned.json.get()).ok()?;
        let mut entry = Entry::at(address);
        entry.set("attributes", Some(&planned));
        context.set_sensitive(&mut entry, schema);
        let sensitive_paths: Vec<Value> = entry.get("sensitive_attributes")?;

        let shown = |attribute: &str| {
            let is_marked =
                sensitive_paths.iter().any(|path| path[0].is_null() || path[0]["value"] == attribute);
            let is_secret = is_marked || schema.object.attribute(attribute).is_some_and(|it| it.sensitive);
            planned.get(attribute).filter(|_| !is_secret)
        };
        let at_top = NAME_ATTRIBUTES.iter().filter_map(|attribute| shown(attribute));
        let nested = NESTED_NAME_ATTRIBUTES.iter().filter_map(|(parent, key)| {
            // A block is a list of one object.
            shown(parent).and_then(|parent| parent.get(0).unwrap_or(parent).get(key))
        });
        at_top.chain(nested).find_map(Value::as_str).map(str::to_owned)
    }

    /// The engine prints that a change starts before it calls the provider, and may have died in between.
    fn drop_changes_never_asked_for(&self, ledger: &mut Ledger) {
        let mut unclear_types = BTreeSet::new();
        for (call, action) in self.context.changes() {
            let Some(answer) = self.context.answer(call).filter(|answer| !answer.not_sent) else { continue };
            // A provider that cannot read back what it has just made answers with no object, and no error.
            let has_vanished =
                action != Action::Delete && matches!(self.context.returned(call, answer), Ok(None));
            // Whether such a call changed anything is for the engine's error to say.
            if answer.failed || has_vanished {
                unclear_types.insert((call.request.type_name.as_str(), action));
            }
        }
        let mut doubtful: BTreeSet<_> =
            self.known_by_receipt().map(|cut_short| (&cut_short.address, Action::Create)).collect();
        for doubt in &self.doubts {
            doubtful.extend(doubt.addresses.iter().map(|address| (address, doubt.action)));
            if doubt.addresses.is_empty() {
                unclear_types.insert((doubt.type_name.as_str(), doubt.action));
            }
        }
        ledger.open.retain(|(address, action), _| {
            let Some(address) = Address::parse(address) else { return true };
            !self.context.schemas.contains_key(address.type_name())
                || unclear_types.contains(&(address.type_name(), *action))
                || doubtful.contains(&(&address, *action))
        });
    }
}
