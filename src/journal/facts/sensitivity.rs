//! Follows sensitive values through a configuration, to the attributes of resources that they end up in.
//!
//! Nothing is evaluated. Where that leaves a doubt, the value counts as sensitive: a missing mark would let the
//! engine print a secret, while an extra one makes the next plan show an update that calls no provider.

use super::{
    ANY_ATTRIBUTE, Mark, Origin, PathStep, is_meta_argument,
    marks::{
        Marks, and_sensitive, in_any_order, moved_up, no_deeper, on_top, sensitive, split_off_top, under,
        untraced, whole,
    },
    references::{Reference, Step},
    templates,
};
use crate::engine::{
    address::Key,
    config::{Block, Config, child_key, load::ModuleDirectories, syntax::literal_key},
};
use hcl_edit::{
    expr::{Expression, ForExpr, FuncCall, ObjectKey},
    visit::{self, Visit},
};
use std::collections::{HashMap, VecDeque};

/// A value that holds another one twice has twice its marks, so a chain of such values needs a limit. Past
/// these, marks move up to larger parts of the value.
const MOST_MARKS: usize = 512;
const LONGEST_PATH: usize = 16;
/// Named values are traced by recursion. One that lies deeper than this counts as sensitive.
const LONGEST_CHAIN: usize = 128;

pub struct Tracer<'a> {
    config: &'a Config,
    directories: &'a ModuleDirectories,
    /// The marks of named values, by module and name.
    known: HashMap<(String, String), Marks>,
    chain_length: usize,
}

/// Where an expression stands: its module, and the marks of names such as `each` and `for` variables.
#[derive(Clone)]
struct Scope {
    module: String,
    names: HashMap<String, Marks>,
}

impl<'a> Tracer<'a> {
    pub fn new(config: &'a Config, directories: &'a ModuleDirectories) -> Self {
        Self { config, directories, known: HashMap::new(), chain_length: 0 }
    }

    /// The marks of a resource's arguments. None has the origin `Resource`.
    pub fn resource(&mut self, module: &str, block: &Block) -> Marks {
        let scope = self.scope(module, Some(block));
        let marks = self.body(&scope, block, None);
        no_deeper(marks.into_iter().flat_map(|mark| self.without_resource(mark)))
    }

    fn scope(&mut self, module: &str, repeated: Option<&Block>) -> Scope {
        let mut scope = Scope { module: module.to_owned(), names: HashMap::new() };
        if let Some(collection) = repeated.and_then(|block| block.attributes.get("for_each")) {
            let collection = self.expression(&scope, collection);
            let each = under(PathStep::Name("value".into()), self.pick(collection, &PathStep::Any));
            scope.names.insert("each".into(), each);
        }
        scope
    }

    /// The marks of a block's attributes and nested blocks, or of `only` one of them.
    fn body(&mut self, scope: &Scope, block: &Block, only: Option<&str>) -> Marks {
        let is_wanted = |name: &str| {
            only.is_none_or(|only| only == name) && !(is_meta_argument(name) && block.labels.len() == 2)
        };
        let mut marks = Marks::new();
        for (name, expression) in block.attributes.iter().filter(|(name, _)| is_wanted(name)) {
            marks.extend(under(PathStep::Name(name.clone()), self.expression(scope, expression)));
        }
        // The block `_` holds the arguments that have the name of a meta-argument.
        for escaped in block.blocks_of("_") {
            marks.extend(self.body(scope, escaped, only));
        }
        // The place of the next block of each kind. After a `dynamic` block it is not known.
        let mut places: HashMap<&str, Option<u64>> = HashMap::new();
        for nested in block.blocks.iter().filter(|nested| is_wanted(nested.effective_kind())) {
            let place = places.entry(nested.effective_kind()).or_insert(Some(0));
            let inner = if nested.kind == "dynamic" {
                *place = None;
                self.dynamic_block(scope, nested)
            } else {
                let label = nested.labels.first().cloned();
                under(label.map_or(PathStep::Block(*place), PathStep::Name), self.body(scope, nested, None))
            };
            marks.extend(under(PathStep::Name(nested.effective_kind().to_owned()), inner));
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
        let collection = self.expression(scope, collection);
        let mut marks = on_top(&collection);
        let mut inner = scope.clone();
        let element = under(PathStep::Name("value".into()), self.pick(collection, &PathStep::Any));
        inner.names.insert(iterator.to_owned(), element);
        marks.extend(under(PathStep::Block(None), self.body(&inner, content, None)));
        marks
    }

    fn expression(&mut self, scope: &Scope, expression: &Expression) -> Marks {
        let marks = match Reference::of(expression) {
            Some(reference) => self.reference(scope, &reference),
            None => self.compound(scope, expression),
        };
        self.within_limits(marks)
    }

    fn compound(&mut self, scope: &Scope, expression: &Expression) -> Marks {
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
                    if let ObjectKey::Expression(key) = key {
                        marks.extend(self.input(scope, key));
                    }
                    let step = literal_key(key).map_or(PathStep::Any, |name| PathStep::Name(name.to_owned()));
                    marks.extend(under(step, self.expression(scope, value.expr())));
                }
            }
            Expression::Conditional(choice) => {
                marks.extend(self.input(scope, &choice.cond_expr));
                marks.extend(self.expression(scope, &choice.true_expr));
                marks.extend(self.expression(scope, &choice.false_expr));
            }
            Expression::Traversal(traversal) => {
                let steps: Vec<Step> =
                    traversal.operators.iter().map(|operator| Step::of(operator)).collect();
                let base = self.expression(scope, &traversal.expr);
                marks = self.follow(scope, base, &steps);
            }
            Expression::FuncCall(call) => marks = self.call(scope, call),
            Expression::ForExpr(for_expression) => marks = self.for_expression(scope, for_expression),
            // A template or an operator.
            _ => {
                let mut inputs = Inputs { tracer: self, scope, marks };
                visit::visit_expr(&mut inputs, expression);
                marks = inputs.marks;
            }
        }
        marks
    }

    /// The marks of a result that is computed from this expression: it is sensitive if any part of that is.
    fn input(&mut self, scope: &Scope, expression: &Expression) -> Marks {
        let marks = self.expression(scope, expression);
        self.on_whole(marks)
    }

    fn call(&mut self, scope: &Scope, call: &FuncCall) -> Marks {
        let mut arguments: Vec<Marks> =
            call.args.iter().map(|argument| self.expression(scope, argument)).collect();
        if call.args.expand_final()
            && let Some(list) = arguments.pop()
        {
            arguments.push(self.pick(list, &PathStep::Any));
        }
        let is_built_in = call.name.namespace.iter().all(|part| part.as_str() == "core");
        let name = if is_built_in { call.name.name.as_str() } else { "" };
        if matches!(name, "element" | "lookup") && !call.args.expand_final() && arguments.len() >= 2 {
            let key = call.args.iter().nth(1).and_then(Expression::as_str).filter(|_| name == "lookup");
            let step = key.map_or(PathStep::Any, |key| PathStep::Name(key.to_owned()));
            let mut marks = self.pick(arguments.remove(0), &step);
            marks.extend(arguments.into_iter().flatten());
            return marks;
        }
        let all: Marks = arguments.into_iter().flatten().collect();
        match name {
            "sensitive" => and_sensitive(all),
            // A template can call `sensitive` itself.
            "templatestring" => sensitive(),
            "templatefile" if templates::may_make_a_secret(call, &scope.module, self.directories) => {
                sensitive()
            }
            // The engine takes the mark off the value itself, and leaves those on its parts.
            "nonsensitive" => {
                let (on_top, mut kept) = split_off_top(all);
                kept.extend(on_top.into_iter().filter(|mark| mark.may_lie_deeper));
                kept
            }
            "length" | "keys" => on_top(&all),
            "can" | "issensitive" => Marks::new(),
            "merge" | "try" | "tomap" => all,
            // These keep each element as it is, at another place.
            "concat" | "tolist" | "values" => {
                let (mut marks, parts) = split_off_top(all);
                marks.extend(under(PathStep::Any, self.pick(parts, &PathStep::Any)));
                marks
            }
            // These give a string, which has no parts.
            "format" | "join" | "jsonencode" | "templatefile" | "yamlencode" => no_deeper(self.on_whole(all)),
            _ => self.on_whole(all),
        }
    }

    fn for_expression(&mut self, scope: &Scope, expression: &ForExpr) -> Marks {
        let (mut marks, parts) = split_off_top(self.expression(scope, &expression.intro.collection_expr));
        let mut inner = scope.clone();
        inner.names.insert(expression.intro.value_var.as_str().to_owned(), self.pick(parts, &PathStep::Any));
        let mut value = self.expression(&inner, &expression.value_expr);
        if expression.grouping {
            value = under(PathStep::Any, value);
        }
        marks.extend(under(PathStep::Any, value));
        for decider in expression.key_expr.iter().chain(expression.cond.iter().map(|cond| &cond.expr)) {
            marks.extend(self.input(&inner, decider));
        }
        marks
    }

    fn reference(&mut self, scope: &Scope, reference: &Reference) -> Marks {
        let (module, steps) = (scope.module.as_str(), &reference.0);
        if let Some(marks) = reference.name(0).and_then(|name| scope.names.get(name)) {
            return self.follow(scope, marks.clone(), &steps[1..]);
        }
        let (marks, steps) = match (reference.name(0), reference.name(1)) {
            (Some("var"), Some(name)) => (self.variable(module, name), &steps[2..]),
            (Some("local"), Some(name)) => (self.local(module, name), &steps[2..]),
            (Some("module"), Some(name)) => {
                (self.outputs(&child_key(module, name), &steps[2..]), &steps[2..])
            }
            _ => {
                let Some((name, steps)) = reference.resource() else { return Marks::new() };
                let Some(block) = self.config.find(module, &name) else { return Marks::new() };
                let object = whole(Origin::Resource { module: module.to_owned(), name });
                (if is_repeated(block) { under(PathStep::Any, object) } else { object }, steps)
            }
        };
        self.follow(scope, marks, steps)
    }

    fn variable(&mut self, module: &str, name: &str) -> Marks {
        let config = self.config;
        let block_name = format!("variable.{name}");
        self.remember(module, &block_name, |tracer| {
            let mut marks = tracer.argument(module, name).unwrap_or_default();
            let Some(declaration) = config.find(module, &block_name) else { return Some(marks) };
            if declaration.attributes.get("type").is_some_and(|kind| kind.to_string().contains("set(")) {
                marks = in_any_order(marks);
            }
            Some(if is_declared_sensitive(declaration) { and_sensitive(marks) } else { marks })
        })
    }

    /// The marks of what a module's caller gives it for a variable.
    fn argument(&mut self, module: &str, name: &str) -> Option<Marks> {
        let (parent, call) = self.config.call_of(module)?;
        let scope = self.scope(parent, Some(call));
        let argument = call.blocks_of("_").chain([call]).find_map(|block| block.attributes.get(name))?;
        Some(self.expression(&scope, argument))
    }

    fn local(&mut self, module: &str, name: &str) -> Marks {
        let config = self.config;
        self.remember(module, &format!("local.{name}"), |tracer| {
            let scope = tracer.scope(module, None);
            Some(tracer.expression(&scope, config.find(module, "locals")?.attributes.get(name)?))
        })
    }

    /// The marks of `module.NAME`, without the outputs that the `steps` after it cannot lead to.
    fn outputs(&mut self, module: &str, steps: &[Step]) -> Marks {
        let config = self.config;
        let Some((_, call)) = config.call_of(module) else { return Marks::new() };
        let wanted = match steps.get(usize::from(is_repeated(call))) {
            Some(Step::Name(name) | Step::Key(Key::Name(name))) => Some(name),
            _ => None,
        };
        let mut marks = Marks::new();
        for output in config.modules[module].blocks_of("output") {
            if wanted.is_none_or(|wanted| wanted == output.label(0)) {
                let value = self.remember(module, &output.name(), |tracer| {
                    let scope = tracer.scope(module, None);
                    let marks = tracer.expression(&scope, output.attributes.get("value")?);
                    Some(if is_declared_sensitive(output) { and_sensitive(marks) } else { marks })
                });
                marks.extend(under(PathStep::Name(output.label(0).to_owned()), value));
            }
        }
        if is_repeated(call) { under(PathStep::Any, marks) } else { marks }
    }

    /// The marks of an attribute of a resource: from its provider's schema, and from what it was set to.
    fn attribute(&mut self, module: &str, resource: &str, name: &str) -> Marks {
        let config = self.config;
        self.remember(module, &format!("{resource}.{name}"), |tracer| {
            let block = config.find(module, resource)?;
            let scope = tracer.scope(module, Some(block));
            let mut marks = if name == ANY_ATTRIBUTE {
                let set_to = tracer.body(&scope, block, None);
                tracer.on_whole(set_to)
            } else {
                let set_to = tracer.body(&scope, block, Some(name));
                tracer.pick(set_to, &PathStep::Name(name.to_owned()))
            };
            let type_name = match (&*block.kind, block.label(0)) {
                ("resource", "terraform_data") if name == "store" => return Some(sensitive()),
                // The engine's own types pass no relay, and have no other sensitive attribute.
                ("resource", "terraform_data") | ("data", "terraform_remote_state") => return Some(marks),
                ("resource", type_name) => type_name.to_owned(),
                ("data", type_name) => format!("data.{type_name}"),
                // An ephemeral value cannot reach a state.
                _ => return Some(marks),
            };
            marks.extend(whole(Origin::Attribute { type_name, name: name.to_owned() }));
            Some(marks)
        })
    }

    fn follow(&mut self, scope: &Scope, mut marks: Marks, steps: &[Step]) -> Marks {
        for (index, step) in steps.iter().enumerate() {
            marks = match step {
                Step::Name(name) | Step::Key(Key::Name(name)) => {
                    self.pick(marks, &PathStep::Name(name.clone()))
                }
                Step::Key(Key::Index(index)) => self.pick(marks, &PathStep::Index(*index)),
                Step::Computed(key) => {
                    let mut picked = self.pick(marks, &PathStep::Any);
                    picked.extend(self.input(scope, key));
                    picked
                }
                Step::Splat => {
                    // A splat takes a value that is no list for a list of that one value.
                    let is_of_object =
                        |mark: &Mark| matches!(mark.path.first(), None | Some(PathStep::Name(_)));
                    let (mut element, of_list): (Marks, Marks) = marks.into_iter().partition(is_of_object);
                    element.extend(self.pick(of_list, &PathStep::Any));
                    return under(PathStep::Any, self.follow(scope, element, &steps[index + 1..]));
                }
            };
        }
        marks
    }

    /// The marks of one part of a value.
    fn pick(&mut self, marks: Marks, step: &PathStep) -> Marks {
        use PathStep::{Any, Block, Index, Name};
        let (mut pending, mut picked) = (VecDeque::from_iter(marks), Marks::new());
        while let Some(mut mark) = pending.pop_front() {
            match (mark.path.first(), &mark.origin, step) {
                (None, Origin::Resource { module, name }, Name(attribute)) => {
                    picked.extend(self.attribute(module, name, attribute));
                }
                (None, Origin::Resource { .. }, Any) => picked.extend(self.without_resource(mark)),
                // The engine converts a key, so `map[1]` and `list["0"]` work too.
                (Some(Name(name)), _, Index(index)) | (Some(Index(index)), _, Name(name))
                    if *name == index.to_string() =>
                {
                    mark.path.remove(0);
                    picked.insert(mark);
                }
                // Only the schema says whether a nested block is a list or an object, so it may be read as either.
                (None, ..) | (Some(Name(_)), _, Index(_)) => drop(picked.insert(mark)),
                (Some(Block(_) | Index(_)), _, Name(_)) => {
                    mark.path.remove(0);
                    pending.push_back(mark);
                }
                (Some(first), ..) => {
                    if first == step || *step == Any || matches!(first, Any | Block(_)) {
                        mark.path.remove(0);
                        picked.insert(mark);
                    }
                }
            }
        }
        picked
    }

    /// The marks of a value that is computed from this one.
    fn on_whole(&mut self, marks: Marks) -> Marks {
        let on_top = marks.into_iter().map(|mark| moved_up(mark, 0));
        on_top.flat_map(|mark| self.without_resource(mark)).collect()
    }

    /// For a mark from which no later step can pick an attribute: a whole resource then stands for all of them.
    fn without_resource(&mut self, mark: Mark) -> Vec<Mark> {
        let Origin::Resource { module, name } = &mark.origin else { return vec![mark] };
        let inner = self.attribute(module, name, ANY_ATTRIBUTE);
        inner
            .into_iter()
            .map(|inner| Mark { path: mark.path.clone(), may_lie_deeper: true, ..inner })
            .collect()
    }

    fn within_limits(&mut self, mut marks: Marks) -> Marks {
        let mut longest = LONGEST_PATH;
        loop {
            let too_long: Vec<Mark> =
                marks.iter().filter(|mark| mark.path.len() > longest).cloned().collect();
            for mark in too_long {
                marks.remove(&mark);
                marks.extend(self.without_resource(moved_up(mark, longest)));
            }
            if marks.len() <= MOST_MARKS {
                return marks;
            }
            if longest == 0 {
                return untraced();
            }
            longest /= 2;
        }
    }

    /// Works out a named value's marks once. A value that refers to itself, which the engine refuses, finds none.
    fn remember(&mut self, module: &str, name: &str, work: impl FnOnce(&mut Self) -> Option<Marks>) -> Marks {
        let key = (module.to_owned(), name.to_owned());
        if let Some(marks) = self.known.get(&key) {
            return marks.clone();
        }
        if self.chain_length == LONGEST_CHAIN {
            return untraced();
        }
        self.known.insert(key.clone(), Marks::new());
        self.chain_length += 1;
        let marks = work(self).unwrap_or_default();
        self.chain_length -= 1;
        self.known.insert(key, marks.clone());
        marks
    }
}

/// Gathers the marks of the expressions directly inside another.
struct Inputs<'t, 'a> {
    tracer: &'t mut Tracer<'a>,
    scope: &'t Scope,
    marks: Marks,
}

impl Visit for Inputs<'_, '_> {
    fn visit_expr(&mut self, expression: &Expression) {
        self.marks.extend(self.tracer.input(self.scope, expression));
    }
}

fn is_repeated(block: &Block) -> bool {
    block.attributes.contains_key("count") || block.attributes.contains_key("for_each")
}

fn is_declared_sensitive(block: &Block) -> bool {
    block.attributes.contains_key("sensitive") && block.flag("sensitive") != Some(false)
}
