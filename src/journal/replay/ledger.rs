//! Corrects the ledger of what the engine printed with what the providers were really asked, and answered.

use super::{Cause, Replay, document::Entry};
use crate::{
    engine::{
        instance::Address,
        ledger::Ledger,
        output::{Action, Event, Step},
    },
    journal::format::records::Record,
};
use std::collections::BTreeSet;

impl Replay<'_> {
    /// `is_whole`: the journal is known to have every call of the run.
    pub fn correct(&self, printed: &Ledger, is_whole: bool) -> Ledger {
        let mut ledger = printed.clone();
        // A run that was fetched from a store has its journal, and not its output.
        if !printed.started_a_change() {
            for record in self.records {
                if let Record::Printed(line) = record {
                    ledger.add(Event::Step(line.step()));
                }
            }
        }
        let mut add = |address: &Address, action, id, finished| {
            ledger.add(Event::Step(Step { address: address.to_string(), action, id, finished }));
        };
        for (entry, action) in self.unprinted_changes() {
            let type_name = entry.address.type_name();
            let is_secret = self.context.id_is_secret(type_name, std::slice::from_ref(&entry.address));
            let id = if is_secret { None } else { self.context.stored(type_name, entry.attributes()).id() };
            add(&entry.address, action, id, true);
        }
        for doubt in &self.doubts {
            let is_certain = doubt.cause != Cause::InFlight && doubt.addresses.len() == 1;
            for address in
                doubt.addresses.iter().filter(|address| !self.context.has_finished(address, doubt.action))
            {
                let id = if doubt.addresses.len() == 1 { doubt.id.clone() } else { None };
                add(address, doubt.action, id, is_certain && doubt.action == Action::Create);
            }
        }
        if is_whole {
            self.drop_changes_never_asked_for(&mut ledger);
        }
        ledger
    }

    /// The changes that a provider finished, and that the engine did not live to print, or never heard of.
    pub fn unprinted_changes(&self) -> impl Iterator<Item = (&Entry, Action)> {
        let succeeded = self.effects.iter().filter(|effect| !effect.failed);
        let changes = succeeded.map(|effect| (&self.objects[effect.object].entry, effect.action));
        changes.filter(|(entry, action)| !self.context.has_finished(&entry.address, *action))
    }

    /// The engine prints that a change starts before it calls the provider, and may have died in between.
    fn drop_changes_never_asked_for(&self, ledger: &mut Ledger) {
        let mut unclear_types = BTreeSet::new();
        for record in self.records {
            if let Record::Call(call) = record
                && let Some(action) = call.request.change()
                && self.context.answers.get(&call.number).is_some_and(|answer| answer.failed)
            {
                // Whether a failed call changed anything is for its error to say.
                unclear_types.insert((call.request.type_name.as_str(), action));
            }
        }
        let mut doubtful = BTreeSet::new();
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
