//! Builds an object's `sensitive_attributes`: the paths of the parts that the engine must not print.

use super::schema::Type;
use crate::journal::facts::PathStep;
use serde_json::{Value, json};
use std::collections::BTreeSet;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    Attribute(String),
    Key(String),
    Index(u64),
}

#[derive(Default)]
pub struct Paths(BTreeSet<Vec<Step>>);

/// A part of an object.
#[derive(Clone)]
struct Place<'a> {
    path: Vec<Step>,
    value: &'a Value,
    kind: &'a Type,
}

impl Paths {
    /// Adds the parts that the provider's schema calls sensitive.
    pub fn add_from_schema(&mut self, value: &Value, kind: &Type) {
        self.0.extend(Place { path: Vec::new(), value, kind }.sensitive_parts());
    }

    /// Adds the parts that `pattern` leads to.
    pub fn add(&mut self, value: &Value, kind: &Type, pattern: &[PathStep]) {
        self.walk(&Place { path: Vec::new(), value, kind }, pattern);
    }

    pub fn to_json(&self) -> Vec<Value> {
        let step = |step: &Step| match step {
            Step::Attribute(name) => json!({"type": "get_attr", "value": name}),
            Step::Key(key) => json!({"type": "index", "value": {"value": key, "type": "string"}}),
            Step::Index(index) => json!({"type": "index", "value": {"value": index, "type": "number"}}),
        };
        self.0.iter().map(|path| path.iter().map(step).collect::<Value>()).collect()
    }

    fn walk(&mut self, place: &Place, pattern: &[PathStep]) {
        if *place.kind == Type::Dynamic
            && let Some(kind) = Type::from_json(&place.value["type"])
        {
            let inner = Place { path: place.path.clone(), value: &place.value["value"], kind: &kind };
            return self.walk(&inner, pattern);
        }
        let is_collection =
            matches!(place.kind, Type::List(_) | Type::Tuple(_) | Type::Map(_) | Type::Object(_));
        // A JSON file's `dynamic` block inside another block reads as an attribute, so the outer block stands for it.
        let is_dynamic_block = matches!((pattern.first(), place.kind), (Some(PathStep::Name(name)), Type::Object(attributes))
            if name == "dynamic" && !attributes.contains_key(name));
        let Some((first, rest)) = pattern.split_first().filter(|_| is_collection && !is_dynamic_block) else {
            if !place.path.is_empty() {
                self.0.insert(place.path.clone());
            }
            return;
        };
        if matches!((first, place.kind), (PathStep::Block(_), Type::Object(_))) {
            return self.walk(place, rest);
        }
        for part in place.parts() {
            match (first, part.path.last()) {
                (PathStep::Name(wanted), Some(Step::Attribute(name) | Step::Key(name))) if wanted == name => {
                    self.walk(&part, rest);
                }
                (PathStep::Index(wanted) | PathStep::Block(Some(wanted)), Some(Step::Index(index)))
                    if wanted == index =>
                {
                    self.walk(&part, rest);
                }
                (PathStep::Any | PathStep::Block(None), _) | (PathStep::Block(_), Some(Step::Key(_))) => {
                    self.walk(&part, rest);
                }
                // A JSON file can give a list's one block as an object.
                (PathStep::Name(_), Some(Step::Index(_))) => self.walk(&part, pattern),
                _ => {}
            }
        }
    }
}

impl<'a> Place<'a> {
    fn sensitive_parts(&self) -> Vec<Vec<Step>> {
        let mut paths = Vec::new();
        for part in self.parts() {
            let is_sensitive = matches!(part.path.last(), Some(Step::Attribute(name))
                if self.kind.attribute(name).is_some_and(|attribute| attribute.sensitive));
            let inner = part.sensitive_parts();
            // A set's elements have no path, so the set stands for them.
            let is_whole = is_sensitive || (matches!(part.kind, Type::Set(_)) && !inner.is_empty());
            paths.extend(if is_whole { vec![part.path] } else { inner });
        }
        paths
    }

    fn parts(&self) -> Vec<Self> {
        let part = |step: Step, value: &'a Value, kind: Option<&'a Type>| {
            Some(Self { path: [&self.path[..], &[step]].concat(), value, kind: kind? })
        };
        let by_name = |(name, value): (&String, &'a Value)| {
            let step = if matches!(self.kind, Type::Map(_)) { Step::Key } else { Step::Attribute };
            part(step(name.clone()), value, self.kind.of_name(name))
        };
        let by_index = |(index, value)| part(Step::Index(index as u64), value, self.kind.of_index(index));
        match self.value {
            Value::Object(entries) => entries.iter().filter_map(by_name).collect(),
            Value::Array(items) => items.iter().enumerate().filter_map(by_index).collect(),
            _ => Vec::new(),
        }
    }
}
