//! Turns the receipt of a create that was cut short into the answer that its provider would have given to a
//! stop: an error, and the planned object with its id. The replay then saves that object as tainted.

use super::{Context, Replay, schema::Type, value};
use crate::{
    engine::address::Address,
    journal::{
        facts::Resource,
        format::records::{Answer, Call, Receipt, Record},
        receipts::{may_be_sent_later, row_of},
    },
    rundir::format::cut_short::CutShortObject,
};
use rmpv::Value as Packed;
use std::collections::HashMap;

/// A create that has a receipt, and that was still under way when the run was stopped or killed.
pub struct CutShort<'a> {
    pub call: &'a Call,
    pub receipt: &'a Receipt,
    pub address: Address,
    /// `None` if the provider returned the object itself.
    pub stand_in: Option<Answer>,
}

impl<'a> Context<'a> {
    /// By the call's number.
    pub fn find_cut_short(&self) -> HashMap<u64, CutShort<'a>> {
        let (mut calls, mut found) = (HashMap::new(), HashMap::new());
        for record in self.records {
            match record {
                Record::Call(call) => drop(calls.insert(call.number, &**call)),
                Record::Receipt(receipt) => {
                    let cut_short = calls.get(&receipt.number).and_then(|call| self.cut_short(call, receipt));
                    found.extend(cut_short.map(|cut_short| (receipt.number, cut_short)));
                }
                _ => {}
            }
        }
        found
    }

    fn cut_short(&self, call: &'a Call, receipt: &'a Receipt) -> Option<CutShort<'a>> {
        let [address] = &call.addresses[..] else { return None };
        let address = Address::parse(address)?;
        let schema = self.schema(call).filter(|schema| schema.version == receipt.schema_version)?;
        if self.provider(&address, &call.provider).is_none() || !self.understands(&address) {
            return None;
        }
        // The order tells whether the stop caused a failure. The error's words do not.
        if let Some(answer) = self.answer(call) {
            if !answer.failed || !answer.after_stop {
                return None;
            }
            if self.returned(call, answer).ok()?.is_some() {
                return Some(CutShort { call, receipt, address, stand_in: None });
            }
        }
        let object = planned_with_id(call, receipt, &schema.object)?.into();
        let stand_in = Answer { number: call.number, object, failed: true, ..Answer::default() };
        Some(CutShort { call, receipt, address, stand_in: Some(stand_in) })
    }
}

/// An unknown list or set becomes empty, as the provider leaves it. Any other unknown value is saved as null.
fn planned_with_id(call: &Call, receipt: &Receipt, kind: &Type) -> Option<Vec<u8>> {
    let Ok(Packed::Map(mut attributes)) = value::unpack(&call.request.planned) else { return None };
    for (name, value) in &mut attributes {
        let name = name.as_str()?;
        if let Some(text) = receipt.attributes.get(name) {
            *value = Packed::from(text.as_str());
        } else if value.is_ext() && matches!(kind.attribute(name)?.kind, Type::List(_) | Type::Set(_)) {
            *value = Packed::Array(Vec::new());
        }
    }
    let mut packed = Vec::new();
    rmpv::encode::write_value(&mut packed, &Packed::Map(attributes)).ok()?;
    Some(packed)
}

impl CutShort<'_> {
    pub fn id(&self) -> &str {
        self.receipt.attributes.get("id").map_or("", String::as_str)
    }

    /// Only a create runs the provisioners and the actions, and sets an argument whose changes are ignored.
    fn needs_a_whole_create(&self, resource: &Resource) -> bool {
        let Ok(planned) = value::unpack(&self.call.request.planned) else { return true };
        // A module writes every argument, and most are null.
        let has_value = |name: &str| match &planned[name] {
            Packed::Array(blocks) => !blocks.is_empty(),
            value => !value.is_nil() && !value.is_ext(),
        };
        let region = planned["region"].as_str().unwrap_or_default();
        let may_be_missed = |name: &String| has_value(name) && may_be_sent_later(name, region);
        resource.taints_unless_finished
            || resource.has_actions
            || resource.ignored_arguments.iter().any(may_be_missed)
    }
}

impl Replay<'_> {
    /// The creates that only their receipts bring into the state. The engine knows nothing of their objects.
    pub(super) fn known_by_receipt(&self) -> impl Iterator<Item = &CutShort<'_>> {
        self.context.cut_short.values().filter(|cut_short| cut_short.stand_in.is_some())
    }

    pub fn has_objects_known_by_receipt(&self) -> bool {
        self.known_by_receipt().next().is_some()
    }

    /// The objects that the next run has to look at: those that it may keep, and those whose entry could lead the
    /// provider to another object.
    pub fn cut_short_objects(&self) -> Vec<CutShortObject> {
        let mut objects = Vec::new();
        for cut_short in self.context.cut_short.values() {
            let type_name = &cut_short.call.request.type_name;
            let resource = self.context.resource(&cut_short.address);
            let may_keep = cut_short.receipt.may_keep
                && resource.is_some_and(|resource| !cut_short.needs_a_whole_create(resource));
            if may_keep || row_of(type_name).is_some_and(|row| row.searched_name.is_some()) {
                let (address, id) = (cut_short.address.to_string(), cut_short.id().to_owned());
                objects.push(CutShortObject { address, type_name: type_name.clone(), id, may_keep });
            }
        }
        objects.sort_by(|a, b| a.address.cmp(&b.address));
        objects
    }
}
