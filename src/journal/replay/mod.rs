//! Works out, from a journal alone, the state that the engine held in its memory when it died.
//!
//! Where the journal leaves a doubt, the replay changes nothing and names the object: the next apply acts on
//! the state, so a wrong one is worse than a named loss.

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
        document::Document,
        ledger::Ledger,
        output::{Action, Step, intent::Intent},
    },
    rundir::format::incomplete::{Cause, Incomplete},
};
use objects::Objects;
use schema::{Schema, Type};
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
    let (mut effects, doubts) = changes::apply(&context, &mut objects, records);
    effects.extend(built_in::apply(&context, &mut objects));
    Ok(Replay { records, context, start, objects, effects, doubts })
}

impl<'a> Context<'a> {
    fn gather(records: &'a [Record], ledger: &Ledger) -> Option<Self> {
        let (mut start, mut facts) = (None, None);
        let (mut schema_records, mut answers) = (HashMap::new(), HashMap::new());
        let mut steps = steps_of(ledger);
        let mut secrets: HashMap<&str, HashSet<&str>> = HashMap::new();
        let mut intents: HashMap<Address, Vec<Intent>> = HashMap::new();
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
                    match planned.intent() {
                        Intent::Import { id } => {
                            import_targets
                                .entry((address.type_name().to_owned(), id))
                                .or_default()
                                .insert(address);
                        }
                        change => intents.entry(address).or_default().push(change),
                    }
                }
                Record::Secrets(record) => {
                    secrets
                        .entry(&record.type_name)
                        .or_default()
                        .extend(record.attributes.iter().map(String::as_str));
                }
                Record::Call(_) | Record::Receipt(_) => {}
            }
        }
        let mut schemas: HashMap<&str, BTreeMap<&str, Schema>> = HashMap::new();
        for record in schema_records.into_values() {
            let of_type = schemas.entry(&record.type_name).or_default();
            of_type.extend(Schema::decode(record).map(|schema| (&*record.provider, schema)));
        }
        let shape = |of_type: &BTreeMap<&str, Schema>| {
            of_type.values().map(|it| it.object.clone()).reduce(Type::union)
        };
        let shapes = schemas.iter().filter_map(|(name, of_type)| Some((*name, shape(of_type)?))).collect();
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
        let mut context = Self {
            start: start?,
            cut_short: HashMap::new(),
            facts,
            schemas,
            shapes,
            secrets,
            answers,
            finished,
            started,
            intents,
            import_targets,
        };
        context.cut_short = context.find_cut_short(records);
        Some(context)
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

    /// The source address of the provider that the configuration gives this object, and its schema.
    fn configured_schema(&self, address: &Address) -> Option<(&str, &Schema)> {
        let mut of_type = self.schemas.get(address.type_name())?.iter();
        of_type
            .find(|(source, _)| self.provider(address, source).is_some())
            .map(|(source, schema)| (*source, schema))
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
        let type_name = &call.request.type_name;
        if answer.json {
            let json: Option<Box<RawValue>> =
                serde_json::from_slice(&answer.object).map_err(|_| Malformed)?;
            return Ok(json.map(|json| self.stored(type_name, json)));
        }
        self.unpack(call, &answer.object)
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
