//! Works out each resource's `dependencies` as the engine does: they are all the resources that it reaches
//! through references, its provider, and the `count`, `for_each` and `depends_on` of the modules around it.

use super::{
    providers,
    references::{self, Reference, Step},
};
use crate::engine::config::{Block, Config, child_key, module_prefix};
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

pub struct Graph {
    edges: Edges,
    /// By module and name.
    numbers: HashMap<(String, String), usize>,
    nodes: Vec<Node>,
}

#[derive(Default)]
struct Node {
    /// The address, if the node is a resource.
    resource: Option<String>,
    needs: Vec<usize>,
}

impl Graph {
    pub fn of(config: &Config, edges: Edges) -> Self {
        let mut graph = Self { edges, numbers: HashMap::new(), nodes: Vec::new() };
        for (key, module) in &config.modules {
            graph.add_call(config, key);
            for block in &module.blocks {
                graph.add_block(config, key, block);
            }
        }
        graph
    }

    pub fn dependencies(&self, module: &str, name: &str) -> BTreeSet<String> {
        let mut found = BTreeSet::new();
        let mut pending = Vec::from_iter(self.numbers.get(&(module.to_owned(), name.to_owned())).copied());
        let mut seen: HashSet<usize> = pending.iter().copied().collect();
        while let Some(number) = pending.pop() {
            for &needed in &self.nodes[number].needs {
                if seen.insert(needed) {
                    found.extend(self.nodes[needed].resource.clone());
                    pending.push(needed);
                }
            }
        }
        found
    }

    fn add_call(&mut self, config: &Config, key: &str) {
        let Some((parent, call)) = config.call_of(key) else { return };
        let start = self.node(key, START);
        let mut meta_arguments = Block::default();
        for (name, expression) in &call.attributes {
            if matches!(&**name, "count" | "for_each" | "depends_on") {
                meta_arguments.attributes.insert(name.clone(), expression.clone());
            } else {
                let variable = self.node(key, &format!("variable.{name}"));
                self.refer(config, parent, variable, references::in_expression(expression));
            }
        }
        self.refer(config, parent, start, self.in_block(&meta_arguments));
        self.need(start, parent, START);
        let end = self.node(key, END);
        self.need(end, key, START);
        let parent_end = self.node(parent, END);
        self.need(parent_end, key, END);
    }

    fn add_block(&mut self, config: &Config, module: &str, block: &Block) {
        match &*block.kind {
            "locals" => {
                for (name, expression) in &block.attributes {
                    self.add_member(
                        config,
                        module,
                        &format!("local.{name}"),
                        references::in_expression(expression),
                    );
                }
            }
            "variable" | "output" => {
                self.add_member(config, module, &block.name(), self.in_block(block));
            }
            "provider" => {
                self.add_member(config, module, &provider_name(block), references::in_block(block));
            }
            "resource" | "data" | "ephemeral" => {
                let number = self.add_member(config, module, &block.name(), self.in_block(block));
                self.nodes[number].resource = Some(module_prefix(module) + &block.name());
                if let Some(found) = providers::find(config, module, block)
                    && let Some(provider) = found.block
                {
                    self.need(number, found.module, &provider_name(provider));
                }
            }
            _ => {}
        }
    }

    fn in_block(&self, block: &Block) -> Vec<Reference> {
        if self.edges == Edges::All || !block.attributes.contains_key("depends_on") {
            return references::in_block(block);
        }
        let mut block = block.clone();
        block.attributes.remove("depends_on");
        references::in_block(&block)
    }

    fn add_member(&mut self, config: &Config, module: &str, name: &str, references: Vec<Reference>) -> usize {
        let (number, end) = (self.node(module, name), self.node(module, END));
        self.refer(config, module, number, references);
        self.need(number, module, START);
        self.nodes[end].needs.push(number);
        number
    }

    /// A reference to nothing that the module declares, such as a `for` variable, gives a node that needs nothing.
    fn refer(&mut self, config: &Config, module: &str, from: usize, references: Vec<Reference>) {
        for reference in references {
            match (reference.name(0), reference.name(1)) {
                (Some("var"), Some(name)) => self.need(from, module, &format!("variable.{name}")),
                (Some("local"), Some(name)) => self.need(from, module, &format!("local.{name}")),
                (Some("module"), Some(name)) => {
                    let child = child_key(module, name);
                    let has_key = matches!(reference.0.get(2), Some(Step::Key(_)));
                    match reference.name(2 + usize::from(has_key)).map(|output| format!("output.{output}")) {
                        Some(output) if config.find(&child, &output).is_some() => {
                            self.need(from, &child, &output)
                        }
                        _ => self.need(from, &child, END),
                    }
                }
                _ => {
                    if let Some((name, _)) = reference.resource() {
                        self.need(from, module, &name);
                    }
                }
            }
        }
    }

    fn need(&mut self, from: usize, module: &str, name: &str) {
        let needed = self.node(module, name);
        self.nodes[from].needs.push(needed);
    }

    fn node(&mut self, module: &str, name: &str) -> usize {
        *self.numbers.entry((module.to_owned(), name.to_owned())).or_insert_with(|| {
            self.nodes.push(Node::default());
            self.nodes.len() - 1
        })
    }
}

fn provider_name(block: &Block) -> String {
    format!("{}.{}", block.name(), block.text("alias").unwrap_or(""))
}
