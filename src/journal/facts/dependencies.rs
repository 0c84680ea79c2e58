//! Works out each resource's `dependencies` as the engine does: they are all the resources that it reaches
//! through references, its provider, and the `count`, `for_each` and `depends_on` of the modules around it.

use super::{
    providers,
    references::{self, Reference, Step},
};
use crate::engine::config::{Block, Config, child_key, module_prefix};
use hcl_edit::expr::Expression;
use std::collections::{BTreeSet, HashMap, HashSet};

/// A module has these two nodes besides its blocks. All that is in it waits for its start, and its end for all.
const START: &str = "(start)";
const END: &str = "(end)";

#[derive(Clone, Copy, PartialEq)]
pub enum Edges {
    All,
    /// Without `depends_on`, which only orders the work.
    Values,
}

/// A node is named like an address without keys, such as `module.a.local.b`.
pub struct Graph<'a> {
    config: &'a Config,
    edges: Edges,
    needs: HashMap<String, HashSet<String>>,
    resources: HashSet<String>,
}

impl<'a> Graph<'a> {
    pub fn of(config: &'a Config, edges: Edges) -> Self {
        let mut graph = Self { config, edges, needs: HashMap::new(), resources: HashSet::new() };
        for (key, module) in &config.modules {
            graph.add_call(key);
            for block in &module.blocks {
                graph.add_block(key, block);
            }
        }
        graph
    }

    pub fn dependencies(&self, resource: &str) -> BTreeSet<String> {
        let (mut pending, mut seen) = (vec![resource], HashSet::new());
        while let Some(next) = pending.pop() {
            let needed = self.needs.get(next).into_iter().flatten().map(String::as_str);
            pending.extend(needed.filter(|needed| *needed != resource && seen.insert(*needed)));
        }
        seen.into_iter().filter_map(|node| self.resources.get(node)).cloned().collect()
    }

    fn add_call(&mut self, key: &str) {
        let Some((parent, call)) = self.config.call_of(key) else { return };
        for (name, expression) in &call.attributes {
            let is_meta_argument = matches!(&**name, "count" | "for_each" | "depends_on");
            let from = if is_meta_argument { START.to_owned() } else { format!("variable.{name}") };
            self.refer(&node(key, &from), parent, self.in_attribute(name, expression));
        }
        self.need(&node(key, START), node(parent, START));
        self.need(&node(key, END), node(key, START));
        self.need(&node(parent, END), node(key, END));
    }

    fn add_block(&mut self, module: &str, block: &Block) {
        match &*block.kind {
            "locals" => {
                for (name, expression) in &block.attributes {
                    self.add_member(module, &format!("local.{name}"), references::in_expression(expression));
                }
            }
            "variable" | "output" => self.add_member(module, &block.name(), self.in_block(block)),
            "provider" => self.add_member(module, &provider_name(block), self.in_block(block)),
            "resource" | "data" | "ephemeral" => {
                self.add_member(module, &block.name(), self.in_block(block));
                self.resources.insert(node(module, &block.name()));
                if let Some(found) = providers::find(self.config, module, block)
                    && let Some(provider) = found.block
                {
                    self.need(&node(module, &block.name()), node(found.module, &provider_name(provider)));
                }
            }
            _ => {}
        }
    }

    fn in_attribute(&self, name: &str, expression: &Expression) -> Vec<Reference> {
        let is_left_out = self.edges == Edges::Values && name == "depends_on";
        if is_left_out { Vec::new() } else { references::in_attribute(name, expression) }
    }

    fn in_block(&self, block: &Block) -> Vec<Reference> {
        let own = block.attributes.iter().flat_map(|(name, expression)| self.in_attribute(name, expression));
        own.chain(block.blocks.iter().flat_map(references::in_block)).collect()
    }

    fn add_member(&mut self, module: &str, name: &str, references: Vec<Reference>) {
        let member = node(module, name);
        self.refer(&member, module, references);
        self.need(&member, node(module, START));
        self.need(&node(module, END), member);
    }

    fn refer(&mut self, from: &str, module: &str, references: Vec<Reference>) {
        let config = self.config;
        for target in references.iter().filter_map(|reference| target(config, module, reference)) {
            self.need(from, target);
        }
    }

    fn need(&mut self, from: &str, needed: String) {
        self.needs.entry(from.to_owned()).or_default().insert(needed);
    }
}

/// A reference to nothing that the module declares, such as a `for` variable, gives a node that needs nothing.
fn target(config: &Config, module: &str, reference: &Reference) -> Option<String> {
    Some(match (reference.name(0)?, reference.name(1)?) {
        ("var", name) => node(module, &format!("variable.{name}")),
        ("local", name) => node(module, &format!("local.{name}")),
        ("module", name) => {
            let child = child_key(module, name);
            let has_key = matches!(reference.0.get(2), Some(Step::Key(_)));
            let output = reference.name(2 + usize::from(has_key)).map(|output| format!("output.{output}"));
            node(&child, output.as_deref().filter(|it| config.find(&child, it).is_some()).unwrap_or(END))
        }
        _ => node(module, &reference.resource()?.0),
    })
}

fn node(module: &str, name: &str) -> String {
    module_prefix(module) + name
}

fn provider_name(block: &Block) -> String {
    format!("{}.{}", block.name(), block.text("alias").unwrap_or(""))
}
