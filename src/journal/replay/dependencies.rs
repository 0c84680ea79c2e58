//! Keeps the `dependencies` of a rebuilt state free of cycles, which would make the engine refuse to destroy.
//!
//! The configuration's own dependencies have none. But an object that the run has not changed yet also keeps
//! those that it had before, and the configuration may have turned one of them round.

use crate::{engine::document::Entry, journal::facts::Facts};
use std::collections::{BTreeMap, BTreeSet};

/// What each resource depends on, by address without keys.
type Graph = BTreeMap<String, BTreeSet<String>>;

/// Takes out each old dependency that would close a cycle.
pub fn break_cycles(entries: &mut [Entry], facts: &Facts) {
    let dropped = closing_cycles(graph_of(entries), facts);
    for entry in entries.iter_mut().filter(|entry| !entry.is_deposed()) {
        if let Some(dropped) = dropped.get(&entry.address.block()) {
            entry.set_dependencies(&entry.dependencies() - dropped);
        }
    }
}

/// A deposed object is left out, since the engine orders it apart from the current one.
fn graph_of(entries: &[Entry]) -> Graph {
    let mut graph = Graph::new();
    for entry in entries.iter().filter(|entry| !entry.is_deposed()) {
        graph.entry(entry.address.block()).or_default().extend(entry.dependencies());
    }
    graph
}

fn closing_cycles(graph: Graph, facts: &Facts) -> Graph {
    let (mut kept, mut old) = (Graph::new(), Vec::new());
    for (from, needs) in leading_to_cycles(graph) {
        let configured = facts.resources.get(&from).map(|resource| &resource.dependencies);
        for to in needs {
            if configured.is_some_and(|configured| configured.contains(&to)) {
                kept.entry(from.clone()).or_default().insert(to);
            } else {
                old.push((from.clone(), to));
            }
        }
    }
    // A resource that has left the configuration has nothing else to order its destruction, so it goes first.
    old.sort_by_key(|(from, _)| facts.resources.contains_key(from));
    let mut dropped = Graph::new();
    for (from, to) in old {
        let graph = if reaches(&kept, &to, &from) { &mut dropped } else { &mut kept };
        graph.entry(from).or_default().insert(to);
    }
    dropped
}

/// The part of the graph from which a cycle can be reached. That is nearly always nothing.
fn leading_to_cycles(mut graph: Graph) -> Graph {
    loop {
        let remaining: BTreeSet<String> = graph.keys().cloned().collect();
        graph.retain(|from, needs| {
            needs.retain(|to| to != from && remaining.contains(to));
            !needs.is_empty()
        });
        if graph.len() == remaining.len() {
            return graph;
        }
    }
}

fn reaches(graph: &Graph, from: &str, to: &str) -> bool {
    let (mut pending, mut seen) = (vec![from], BTreeSet::new());
    while let Some(next) = pending.pop() {
        if seen.insert(next) {
            pending.extend(graph.get(next).into_iter().flatten().map(String::as_str));
        }
    }
    seen.contains(to)
}
