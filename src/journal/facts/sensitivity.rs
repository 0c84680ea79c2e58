//! Follows sensitive values through a configuration, to the attributes of resources that they end up in.
//!
//! Nothing is evaluated, so the result is close to the engine's and not always equal. Where it differs, the
//! next plan shows an update that changes only the marks and calls no provider.

use super::{
    Mark, Origin, PathStep,
    references::{self, Reference, Step},
};
use crate::engine::{
    config::{Block, Config, child_key, syntax::literal_key},
    instance::Key,
};
use hcl_edit::expr::{Expression, ForExpr, FuncCall};
use std::collections::{BTreeSet, HashMap};

type Marks = BTreeSet<Mark>;

pub struct Tracer<'a> {
    config: &'a Config,
    /// The marks of named values, by module and name.
    known: HashMap<(String, String), Marks>,
}

/// Where an expression stands: its module, and the marks of names such as `each` and `for` variables.
#[derive(Clone)]
struct Scope {
    module: String,
    names: HashMap<String, Marks>,
}

impl<'a> Tracer<'a> {
    pub fn new(config: &'a Config) -> Self {
        Self { config, known: HashMap::new() }
    }

    pub fn resource(&mut self, module: &str, block: &Block) -> Marks {
        let scope = self.scope(module, Some(block));
        self.body(&scope, block, None)
    }

    fn scope(&mut self, module: &str, repeated: Option<&Block>) -> Scope {
        let mut scope = Scope { module: module.to_owned(), names: HashMap::new() };
        if let Some(collection) = repeated.and_then(|block| block.attributes.get("for_each")) {
            let each = under(PathStep::Name("value".into()), self.elements(&scope, collection));
            scope.names.insert("each".into(), each);
        }
        scope
    }

    /// The marks of a block's attributes and nested blocks, or of `only` one of them.
    fn body(&mut self, scope: &Scope, block: &Block, only: Option<&str>) -> Marks {
        let is_wanted = |name: &str| {
            let is_meta = matches!(
                name,
                "count" | "for_each" | "depends_on" | "provider" | "lifecycle" | "provisioner" | "connection"
            );
            only.is_none_or(|only| only == name) && !(is_meta && block.labels.len() == 2)
        };
        let mut marks = Marks::new();
        for (name, expression) in block.attributes.iter().filter(|(name, _)| is_wanted(name)) {
            marks.extend(under(PathStep::Name(name.clone()), self.expression(scope, expression)));
        }
        // The place of the next block of each kind. After a `dynamic` block it is not known.
        let mut places: HashMap<&str, Option<u64>> = HashMap::new();
        for nested in block.blocks.iter().filter(|nested| is_wanted(nested.effective_kind())) {
            let place = places.entry(nested.effective_kind()).or_insert(Some(0));
            let inner = if nested.kind == "dynamic" {
                *place = None;
                self.dynamic_block(scope, nested)
            } else {
                self.body(scope, nested, None)
            };
            let name = PathStep::Name(nested.effective_kind().to_owned());
            marks.extend(under(name, under(PathStep::Block(*place), inner)));
            *place = place.map(|place| place + 1);
        }
        marks
    }

    fn dynamic_block(&mut self, scope: &Scope, block: &Block) -> Marks {
        let (Some(collection), Some(content)) =
            (block.attributes.get("for_each"), block.blocks_of("content").next())
        else {
            return Marks::new();
        };
        let iterator = block.attributes.get("iterator").and_then(Expression::as_variable);
        let iterator = iterator.map_or(block.label(0), |name| name.as_str());
        let mut inner = scope.clone();
        let element = under(PathStep::Name("value".into()), self.elements(scope, collection));
        inner.names.insert(iterator.to_owned(), element);
        self.body(&inner, content, None)
    }

    fn expression(&mut self, scope: &Scope, expression: &Expression) -> Marks {
        if let Some(reference) = Reference::of(expression) {
            return self.reference(scope, &reference);
        }
        let mut marks = Marks::new();
        match expression {
            Expression::Parenthesis(inner) => marks = self.expression(scope, inner.inner()),
            Expression::Array(items) => {
                for (index, item) in (0..).zip(items.iter()) {
                    marks.extend(under(PathStep::Index(index), self.expression(scope, item)));
                }
            }
            Expression::Object(entries) => {
                for (key, value) in entries.iter() {
                    let step = literal_key(key).map_or(PathStep::Any, |name| PathStep::Name(name.to_owned()));
                    marks.extend(under(step, self.expression(scope, value.expr())));
                }
            }
            Expression::Conditional(choice) => {
                marks.extend(on_whole(self.expression(scope, &choice.cond_expr)));
                marks.extend(self.expression(scope, &choice.true_expr));
                marks.extend(self.expression(scope, &choice.false_expr));
            }
            Expression::Traversal(traversal) => {
                let steps: Vec<Step> =
                    traversal.operators.iter().map(|operator| Step::of(operator)).collect();
                let base = self.expression(scope, &traversal.expr);
                marks = self.follow(base, &steps);
            }
            Expression::FuncCall(call) => marks = self.call(scope, call),
            Expression::ForExpr(for_expression) => marks = self.for_expression(scope, for_expression),
            // A template or an operator: the result is sensitive if any input is.
            _ => {
                for reference in references::in_expression(expression) {
                    marks.extend(on_whole(self.reference(scope, &reference)));
                }
            }
        }
        marks
    }

    fn call(&mut self, scope: &Scope, call: &FuncCall) -> Marks {
        let mut arguments = Marks::new();
        for argument in call.args.iter() {
            arguments.extend(self.expression(scope, argument));
        }
        match call.name.name.as_str() {
            "sensitive" => sensitive(),
            "nonsensitive" => arguments.into_iter().filter(|mark| !mark.path.is_empty()).collect(),
            "length" | "keys" => arguments.into_iter().filter(|mark| mark.path.is_empty()).collect(),
            "can" | "issensitive" => Marks::new(),
            "merge" | "try" => arguments,
            _ => on_whole(arguments),
        }
    }

    fn for_expression(&mut self, scope: &Scope, expression: &ForExpr) -> Marks {
        let collection = self.expression(scope, &expression.intro.collection_expr);
        let (whole, parts): (Marks, Marks) =
            collection.into_iter().partition(|mark| mark.path.is_empty() && !is_resource(mark));
        let mut inner = scope.clone();
        inner
            .names
            .insert(expression.intro.value_var.as_str().to_owned(), self.pick(parts, &PathStep::Any, false));
        let mut marks = under(PathStep::Any, self.expression(&inner, &expression.value_expr));
        marks.extend(whole);
        marks
    }

    fn elements(&mut self, scope: &Scope, collection: &Expression) -> Marks {
        let marks = self.expression(scope, collection);
        self.pick(marks, &PathStep::Any, false)
    }

    fn reference(&mut self, scope: &Scope, reference: &Reference) -> Marks {
        let module = scope.module.as_str();
        if let Some(marks) = reference.name(0).and_then(|name| scope.names.get(name)) {
            return self.follow(marks.clone(), &reference.0[1..]);
        }
        let (marks, steps) = match (reference.name(0), reference.name(1)) {
            (Some("var"), Some(name)) => (self.variable(module, name), &reference.0[2..]),
            (Some("local"), Some(name)) => (self.local(module, name), &reference.0[2..]),
            (Some("module"), Some(name)) => {
                return self.module_output(&child_key(module, name), &reference.0[2..]);
            }
            _ => match reference.resource() {
                Some((name, steps)) if self.config.find(module, &name).is_some() => {
                    (whole(Origin::Resource { module: module.to_owned(), name }), steps)
                }
                _ => return Marks::new(),
            },
        };
        self.follow(marks, steps)
    }

    fn variable(&mut self, module: &str, name: &str) -> Marks {
        let config = self.config;
        let block_name = format!("variable.{name}");
        self.remember(module, &block_name, |tracer| {
            if config.find(module, &block_name).is_some_and(|block| block.flag("sensitive") == Some(true)) {
                return Some(sensitive());
            }
            let (parent, call) = config.call_of(module)?;
            let scope = tracer.scope(parent, Some(call));
            Some(tracer.expression(&scope, call.attributes.get(name)?))
        })
    }

    fn local(&mut self, module: &str, name: &str) -> Marks {
        let config = self.config;
        self.remember(module, &format!("local.{name}"), |tracer| {
            let scope = tracer.scope(module, None);
            Some(tracer.expression(&scope, config.find(module, "locals")?.attributes.get(name)?))
        })
    }

    /// The marks of `module.NAME` followed by `steps`.
    fn module_output(&mut self, module: &str, steps: &[Step]) -> Marks {
        let config = self.config;
        let Some((_, call)) = config.call_of(module) else { return Marks::new() };
        let wanted =
            steps.iter().find_map(|step| if let Step::Name(name) = step { Some(name) } else { None });
        let is_repeated = call.attributes.contains_key("count") || call.attributes.contains_key("for_each");
        let mut marks = Marks::new();
        for output in config.modules[module].blocks_of("output") {
            // In a repeated module, a name straight after the call is an instance's key.
            let is_key = is_repeated && matches!(steps.first(), Some(Step::Name(_)));
            if is_key || wanted.is_none_or(|wanted| wanted == output.label(0)) {
                let value = self.remember(module, &output.name(), |tracer| {
                    if output.flag("sensitive") == Some(true) {
                        return Some(sensitive());
                    }
                    let scope = tracer.scope(module, None);
                    Some(tracer.expression(&scope, output.attributes.get("value")?))
                });
                marks.extend(under(PathStep::Name(output.label(0).to_owned()), value));
            }
        }
        self.follow(if is_repeated { under(PathStep::Any, marks) } else { marks }, steps)
    }

    /// The marks of one attribute of a resource: from its provider's schema, and from what it was set to.
    fn attribute(&mut self, module: &str, resource: &str, name: &str) -> Marks {
        let config = self.config;
        self.remember(module, &format!("{resource}.{name}"), |tracer| {
            let block = config.find(module, resource)?;
            let scope = tracer.scope(module, Some(block));
            let set_to = tracer.body(&scope, block, Some(name));
            let mut marks = tracer.pick(set_to, &PathStep::Name(name.to_owned()), true);
            if block.kind == "resource" {
                marks.extend(whole(Origin::Attribute {
                    type_name: block.label(0).to_owned(),
                    name: name.to_owned(),
                }));
            }
            Some(marks)
        })
    }

    fn follow(&mut self, mut marks: Marks, steps: &[Step]) -> Marks {
        for (index, step) in steps.iter().enumerate() {
            marks = match step {
                Step::Name(name) => self.pick(marks, &PathStep::Name(name.clone()), true),
                Step::Key(Key::Name(key)) => self.pick(marks, &PathStep::Name(key.clone()), false),
                Step::Key(Key::Index(index)) => self.pick(marks, &PathStep::Index(*index), false),
                Step::Computed(_) => self.pick(marks, &PathStep::Any, false),
                Step::Splat => {
                    let element = self.pick(marks, &PathStep::Any, false);
                    return under(PathStep::Any, self.follow(element, &steps[index + 1..]));
                }
            };
        }
        marks
    }

    /// The marks of one part of a value. `is_attribute` tells `.name` from `["key"]`.
    fn pick(&mut self, marks: Marks, step: &PathStep, is_attribute: bool) -> Marks {
        let mut picked = Marks::new();
        for mut mark in marks {
            match (mark.path.first(), &mark.origin, step) {
                (None, Origin::Resource { module, name }, PathStep::Name(attribute)) if is_attribute => {
                    picked.extend(self.attribute(module, name, attribute));
                }
                (None, ..) => {
                    picked.insert(mark);
                }
                (Some(first), ..) => {
                    if first == step
                        || *step == PathStep::Any
                        || matches!(first, PathStep::Any | PathStep::Block(_))
                    {
                        mark.path.remove(0);
                        picked.insert(mark);
                    }
                }
            }
        }
        picked
    }

    /// Works out a named value's marks once. A value that refers to itself, which the engine refuses, finds none.
    fn remember(&mut self, module: &str, name: &str, work: impl FnOnce(&mut Self) -> Option<Marks>) -> Marks {
        let key = (module.to_owned(), name.to_owned());
        if let Some(marks) = self.known.get(&key) {
            return marks.clone();
        }
        self.known.insert(key.clone(), Marks::new());
        let marks = work(self).unwrap_or_default();
        self.known.insert(key, marks.clone());
        marks
    }
}

fn is_resource(mark: &Mark) -> bool {
    matches!(mark.origin, Origin::Resource { .. })
}

fn whole(origin: Origin) -> Marks {
    Marks::from([Mark { path: Vec::new(), origin }])
}

fn sensitive() -> Marks {
    whole(Origin::Sensitive)
}

/// The marks of a value that has this one as its part `step`.
fn under(step: PathStep, marks: Marks) -> Marks {
    let deeper = |mut mark: Mark| {
        mark.path.insert(0, step.clone());
        mark
    };
    marks.into_iter().map(deeper).collect()
}

/// The marks of a value that is computed from this one.
fn on_whole(marks: Marks) -> Marks {
    marks.into_iter().map(|mark| Mark { path: Vec::new(), ..mark }).collect()
}
