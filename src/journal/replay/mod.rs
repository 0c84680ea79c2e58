//! Works out, from a journal alone, the state that the engine held in its memory when it died.
//!
//! Where the journal leaves a doubt, the replay changes nothing and names the object: the next apply acts on
//! the state, so a wrong one is worse than a named loss.

mod announcements;
mod built_in;
mod changes;
mod dependencies;
mod describe;
mod ledger;
mod merge;
pub mod moves;
mod objects;
mod receipts;
mod refreshes;
pub mod schema;
pub mod sensitive;
#[cfg(test)]
mod tests;
pub mod value;

pub use merge::{Merged, Writer};

use super::{
    facts::Facts,
    format::records::{Answer, Call, Method, Record, Start},
};
use crate::{
    engine::{
        address::Address,
        document::{Document, Entry},
        ledger::Ledger,
        output::{Action, intent::Intent},
    },
    rundir::format::incomplete::{Cause, Incomplete},
};
use objects::Objects;
use schema::{Schema, Type};
use serde_json::value::RawValue;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use value::{Attributes, Fingerprint, Malformed};

pub struct Replay<'a> {
    context: Context<'a>,
    start: Document,
    objects: Objects,
    doubts: Vec<Doubt>,
}

/// A change that the replay could not bring into the state.
#[derive(Clone, Debug, PartialEq)]
pub struct Doubt {
    pub action: Action,
    pub type_name: String,
    /// Every address that it may be for. Empty if nothing is known.
    pub addresses: Vec<Address>,
    pub id: Option<String>,
    pub cause: Cause,
}

/// What the journal says as a whole.
#[derive(Default)]
struct Context<'a> {
    records: &'a [Record],
    start: Start,
    facts: Facts,
    /// By resource type, and then by provider: `google` and `google-beta` have types of the same names.
    schemas: HashMap<&'a str, BTreeMap<&'a str, Schema>>,
    /// By resource type, every attribute that any provider gives it. Values are compared in this shape, so that an
    /// object stays the same when it goes over to another provider.
    shapes: HashMap<&'a str, Type>,
    /// The sensitive attributes of each of `facts.traced_types`.
    secrets: HashMap<&'a str, HashSet<&'a str>>,
    answers: HashMap<u64, &'a Answer>,
    /// By the call's number.
    cut_short: HashMap<u64, receipts::CutShort<'a>>,
    /// The changes that the engine said had finished, with the id that it printed.
    finished: BTreeMap<(Address, Action), Option<String>>,
    /// Every address at which the engine said that it started a change.
    started: HashSet<Address>,
    /// The changes in the printed plan. Empty if the journal has none, as when a saved plan is applied.
    intents: HashMap<Address, Vec<Intent>>,
    /// The addresses that the printed plan imports, by type and id.
    import_targets: HashMap<(String, String), BTreeSet<Address>>,
}

/// `ledger` is what the engine printed. It may say more than the journal does, or be empty.
pub fn replay<'a>(records: &'a [Record], ledger: &Ledger) -> Result<Replay<'a>, Incomplete> {
    if !calls_in(records).any(|call| call.request.method() == Method::Apply) {
        return Err(Incomplete::NoChanges);
    }
    let context = Context::gather(records, ledger).ok_or(Incomplete::NoStart)?;
    let start = Document::parse(&context.start.state).ok_or(Incomplete::NoStart)?;
    let mut objects = match &context.facts.plan {
        Some(plan) => {
            let planned = Document::parse(plan.state.as_bytes()).ok_or(Incomplete::NoStart)?;
            Objects::of_saved_plan(&context, &start, planned)
        }
        None => Objects::of_state(&context, &start),
    };
    if context.facts.plan.is_none() {
        refreshes::apply(&context, &mut objects);
    }
    let doubts = changes::apply(&context, &mut objects);
    built_in::apply(&context, &mut objects);
    Ok(Replay { context, start, objects, doubts })
}

fn calls_in(records: &[Record]) -> impl Iterator<Item = &Call> {
    records.iter().filter_map(|record| if let Record::Call(call) = record { Some(&**call) } else { None })
}

impl<'a> Context<'a> {
    fn gather(records: &'a [Record], ledger: &Ledger) -> Option<Self> {
        let mut context = Self { records, ..Self::default() };
        context.add_ledger(ledger);
        let (mut start, mut facts) = (None, None);
        for record in records {
            match record {
                Record::Start(record) => start = Some(record.clone()),
                Record::Facts(json) => facts = serde_json::from_slice(json).ok(),
                Record::Schema(record) => {
                    let of_type = context.schemas.entry(&record.type_name).or_default();
                    of_type.extend(Schema::decode(record).map(|schema| (&*record.provider, schema)));
                }
                Record::Answer(answer) => _ = context.answers.insert(answer.number, answer),
                Record::Printed(line) => {
                    context.add_step(&line.address, line.action(), &line.id, line.finished)
                }
                Record::Planned(line) => context.add_intent(&line.address, line.intent()),
                Record::Secrets(record) => {
                    let of_type = context.secrets.entry(&record.type_name).or_default();
                    of_type.extend(record.attributes.iter().map(String::as_str));
                }
                Record::Call(_) | Record::Receipt(_) => {}
            }
        }
        (context.start, context.facts) = (start?, facts?);
        context.facts.planned_moves.extend(ledger.moved.iter().map(|(to, from)| (from.clone(), to.clone())));
        for (type_name, of_type) in &context.schemas {
            let shape = of_type.values().map(|schema| schema.object.clone()).reduce(Type::union);
            context.shapes.extend(shape.map(|shape| (*type_name, shape)));
        }
        context.cut_short = context.find_cut_short();
        Some(context)
    }

    fn add_ledger(&mut self, ledger: &Ledger) {
        for (address, made) in &ledger.created {
            made.iter().for_each(|created| self.add_step(address, Action::Create, &created.id, true));
        }
        ledger.updated.iter().for_each(|address| self.add_step(address, Action::Update, &None, true));
        ledger.deleted.iter().for_each(|(address, id)| self.add_step(address, Action::Delete, id, true));
        self.started.extend(ledger.open.keys().filter_map(|(address, _)| Address::parse(address)));
    }

    fn add_step(&mut self, address: &str, action: Action, id: &Option<String>, finished: bool) {
        let Some(address) = Address::parse(address) else { return };
        if finished {
            self.finished.insert((address.clone(), action), id.clone());
        }
        self.started.insert(address);
    }

    fn add_intent(&mut self, address: &str, intent: Intent) {
        let Some(address) = Address::parse(address) else { return };
        if let Intent::Import { id } = intent {
            self.import_targets.entry((address.type_name().to_owned(), id)).or_default().insert(address);
        } else {
            self.intents.entry(address).or_default().push(intent);
        }
    }

    /// The calls that create, update or destroy.
    fn changes(&self) -> impl Iterator<Item = (&'a Call, Action)> {
        calls_in(self.records).filter_map(|call| Some((call, call.request.change()?)))
    }

    fn answer(&self, call: &Call) -> Option<&'a Answer> {
        self.answers.get(&call.number).copied()
    }

    fn destinations(&self, state: &Document) -> Vec<Address> {
        moves::destinations(state, &self.facts, self.start.opentofu && !self.engine_is_before(11))
    }

    /// Whether the engine's version is known to be below `1.MINOR`.
    fn engine_is_before(&self, minor: u64) -> bool {
        let mut numbers = self.start.engine_version.split('.').map(|number| number.parse::<u64>().ok());
        matches!((numbers.next(), numbers.next()), (Some(Some(1)), Some(Some(actual))) if actual < minor)
    }

    fn schema(&self, call: &Call) -> Option<&Schema> {
        self.schemas.get(&*call.request.type_name)?.get(&*call.provider)
    }

    /// The schema from the provider that the configuration gives this object.
    fn configured_schema(&self, address: &Address) -> Option<&Schema> {
        let of_type = self.schemas.get(address.type_name())?;
        of_type.iter().find_map(|(source, schema)| self.provider(address, source).map(|_| schema))
    }

    fn intends(&self, address: &Address, intent: &Intent) -> bool {
        self.intents.get(address).is_some_and(|intents| intents.contains(intent))
    }

    fn has_finished(&self, address: &Address, action: Action) -> bool {
        self.finished.contains_key(&(address.clone(), action))
    }

    /// Attributes in JSON, as a state has them.
    fn stored(&self, type_name: &str, json: Box<RawValue>) -> Attributes {
        Attributes::new(type_name, json, self.shapes.get(type_name))
    }

    fn fingerprint(&self, entry: &Entry) -> Fingerprint {
        self.stored(entry.address.type_name(), entry.attributes()).fingerprint
    }

    /// Attributes in msgpack. `None` is a null object.
    fn unpack(&self, call: &Call, msgpack: &[u8]) -> Result<Option<Attributes>, Malformed> {
        let json = value::to_json(msgpack, &self.schema(call).ok_or(Malformed)?.object)?;
        Ok(json.map(|json| self.stored(&call.request.type_name, json)))
    }

    /// The object that a call was made for.
    fn prior(&self, call: &Call) -> Option<Attributes> {
        self.unpack(call, &call.request.prior).ok()?
    }

    /// The object in an answer. `None` is a null object.
    fn returned(&self, call: &Call, answer: &Answer) -> Result<Option<Attributes>, Malformed> {
        if !answer.json {
            return self.unpack(call, &answer.object);
        }
        let json: Option<Box<RawValue>> = serde_json::from_slice(&answer.object).map_err(|_| Malformed)?;
        Ok(json.map(|json| self.stored(&call.request.type_name, json)))
    }
}
