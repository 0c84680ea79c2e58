//! Works out, from a journal alone, the state that the engine held in its memory when it died.
//!
//! Where the journal leaves a doubt, the replay changes nothing and names the object: the next apply acts on
//! the state, so a wrong one is worse than a named loss.

mod changes;
mod describe;
pub mod document;
mod ledger;
mod merge;
pub mod moves;
mod objects;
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
        instance::Address,
        ledger::Ledger,
        output::{Action, Step, intent::Intent},
    },
    rundir::format::incomplete::{Cause, Incomplete},
};
use document::Document;
use objects::Objects;
use schema::Schema;
use serde_json::value::RawValue;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use value::{Attributes, Malformed};

pub struct Replay<'a> {
    records: &'a [Record],
    context: Context<'a>,
    start: Document,
    objects: Objects,
    /// The changes that finished, in order.
    effects: Vec<Effect>,
    doubts: Vec<Doubt>,
}

/// A change that finished, and the object that it was made to.
struct Effect {
    action: Action,
    object: usize,
    /// The provider reported an error, and returned an object all the same.
    failed: bool,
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

/// What the journal says as a whole, apart from the order of its calls.
struct Context<'a> {
    start: &'a Start,
    facts: Facts,
    /// By resource type. `None` if two providers have types of one name that differ.
    schemas: HashMap<&'a str, Option<Schema>>,
    answers: HashMap<u64, &'a Answer>,
    /// The changes that the engine said had finished, with the id that it printed.
    finished: BTreeMap<(Address, Action), Option<String>>,
    /// Every address at which the engine said that it started a change.
    started: HashSet<Address>,
    /// The addresses that the printed plan imports, by type and id.
    import_targets: HashMap<(String, String), BTreeSet<Address>>,
}

/// `ledger` is what the engine printed. It may say more than the journal does, or be empty.
pub fn replay<'a>(records: &'a [Record], ledger: &Ledger) -> Result<Replay<'a>, Incomplete> {
    let is_change =
        |record: &Record| matches!(record, Record::Call(call) if call.request.method() == Method::Apply);
    let first_change = records.iter().position(is_change).ok_or(Incomplete::NoChanges)?;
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
        refreshes::apply(&context, &mut objects, &records[..first_change]);
    }
    let (effects, doubts) = changes::apply(&context, &mut objects, records);
    Ok(Replay { records, context, start, objects, effects, doubts })
}

impl<'a> Context<'a> {
    fn gather(records: &'a [Record], ledger: &Ledger) -> Option<Self> {
        let (mut start, mut facts) = (None, None);
        let (mut schema_records, mut answers) = (HashMap::new(), HashMap::new());
        let mut steps = steps_of(ledger);
        let mut import_targets: HashMap<_, BTreeSet<Address>> = HashMap::new();
        for record in records {
            match record {
                Record::Start(record) => start = Some(record),
                Record::Facts(json) => facts = serde_json::from_slice(json).ok(),
                Record::Schema(schema) => {
                    schema_records.insert((&schema.type_name, &schema.provider), schema);
                }
                Record::Answer(answer) => {
                    answers.insert(answer.number, answer);
                }
                Record::Printed(printed) => steps.push(printed.step()),
                Record::Planned(planned) => {
                    let Some(address) = Address::parse(&planned.address) else { continue };
                    if let Intent::Import { id } = planned.intent() {
                        import_targets
                            .entry((address.type_name().to_owned(), id))
                            .or_default()
                            .insert(address);
                    }
                }
                Record::Call(_) | Record::Secrets(_) => {}
            }
        }
        let mut schemas: HashMap<&str, Option<Schema>> = HashMap::new();
        for record in schema_records.into_values() {
            let schema = Schema::decode(record);
            let agrees = schemas.get(&*record.type_name).is_none_or(|other| *other == schema);
            schemas.insert(&record.type_name, if agrees { schema } else { None });
        }
        let (mut finished, mut started) = (BTreeMap::new(), HashSet::new());
        for step in steps {
            let Some(address) = Address::parse(&step.address) else { continue };
            if step.finished {
                finished.insert((address.clone(), step.action), step.id);
            }
            started.insert(address);
        }
        let mut facts: Facts = facts?;
        facts.planned_moves.extend(ledger.moved.iter().map(|(to, from)| (from.clone(), to.clone())));
        Some(Self { start: start?, facts, schemas, answers, finished, started, import_targets })
    }

    fn destinations(&self, state: &Document) -> Vec<Address> {
        moves::destinations(state, &self.facts, self.start.opentofu && !self.engine_is_before(11))
    }

    /// Whether the engine's version is known to be below `1.MINOR`.
    fn engine_is_before(&self, minor: u64) -> bool {
        let mut numbers = self.start.engine_version.split('.').map(|number| number.parse::<u64>().ok());
        matches!((numbers.next(), numbers.next()), (Some(Some(1)), Some(Some(actual))) if actual < minor)
    }

    fn schema(&self, type_name: &str) -> Option<&Schema> {
        self.schemas.get(type_name)?.as_ref()
    }

    fn has_finished(&self, address: &Address, action: Action) -> bool {
        self.finished.contains_key(&(address.clone(), action))
    }

    /// Attributes in JSON, as a state has them.
    fn stored(&self, type_name: &str, json: Box<RawValue>) -> Attributes {
        Attributes::new(type_name, json, self.schema(type_name).map(|schema| &schema.object))
    }

    /// Attributes in msgpack. `None` is a null object.
    fn unpack(&self, type_name: &str, msgpack: &[u8]) -> Result<Option<Attributes>, Malformed> {
        let json = value::to_json(msgpack, &self.schema(type_name).ok_or(Malformed)?.object)?;
        Ok(json.map(|json| self.stored(type_name, json)))
    }

    /// The object that a call was made for.
    fn prior(&self, call: &Call) -> Option<Attributes> {
        self.unpack(&call.request.type_name, &call.request.prior).ok()?
    }

    /// The object in an answer. `None` is a null object.
    fn returned(&self, call: &Call, answer: &Answer) -> Result<Option<Attributes>, Malformed> {
        let type_name = &call.request.type_name;
        if answer.json {
            let json: Option<Box<RawValue>> =
                serde_json::from_slice(&answer.object).map_err(|_| Malformed)?;
            return Ok(json.map(|json| self.stored(type_name, json)));
        }
        self.unpack(type_name, &answer.object)
    }
}

fn steps_of(ledger: &Ledger) -> Vec<Step> {
    let step = |address: &str, action, id: &Option<String>, finished| Step {
        address: address.to_owned(),
        action,
        id: id.clone(),
        finished,
    };
    let mut steps = Vec::new();
    for (address, made) in &ledger.created {
        steps.extend(made.iter().map(|created| step(address, Action::Create, &created.id, true)));
    }
    steps.extend(ledger.updated.iter().map(|address| step(address, Action::Update, &None, true)));
    steps.extend(ledger.deleted.iter().map(|(address, id)| step(address, Action::Delete, id, true)));
    steps.extend(ledger.open.iter().map(|((address, action), id)| step(address, *action, id, false)));
    steps
}
