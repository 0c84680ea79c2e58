//! Where the engine moves a state's objects before it plans: by `moved` blocks, and when `count` comes or goes.

use crate::{
    engine::{
        address::{Address, Key, Part},
        document::Document,
    },
    journal::facts::{Facts, Repetition},
};
use std::collections::{BTreeSet, HashMap, HashSet};

struct Statement {
    /// The module that has the block, without keys.
    module: Address,
    from: Address,
    to: Address,
    /// Neither end has a key, so every instance moves and keeps its own.
    is_whole: bool,
}

/// The address of each of the document's entries after the moves. The engine's own word outranks
/// what the configuration implies. Since 1.11, OpenTofu also moves a module when its `count` comes or goes.
pub fn destinations(document: &Document, facts: &Facts, implies_module_moves: bool) -> Vec<Address> {
    let mut statements: Vec<Statement> = facts.moves.iter().filter_map(Statement::parse).collect();
    let occupied = Occupied::by(document);
    if implies_module_moves {
        let implied =
            occupied.modules.iter().filter_map(|module| implied_for_module(module, facts, &statements));
        statements.extend(Vec::from_iter(implied));
    }
    // A move out of a module comes before the move of that module.
    statements.sort_by_key(|statement| std::cmp::Reverse(statement.module.0.len() + statement.from.0.len()));
    let mut by_name: HashMap<&str, Vec<usize>> = HashMap::new();
    let mut mentioned = HashSet::new();
    for (number, statement) in statements.iter().enumerate() {
        by_name.entry(&statement.from.0[statement.from.0.len() - 1].name).or_default().push(number);
        mentioned.extend(statement.ends().map(|end| end.block()));
    }

    let mut taken: HashMap<Address, &Address> = HashMap::new();
    let mut destinations = Vec::with_capacity(document.entries.len());
    for entry in &document.entries {
        let mut address = entry.address.clone();
        if !mentioned.contains(&address.block()) {
            address = implied(&address, facts)
                .filter(|to| !occupied.instances.contains(&to.0[..]))
                .unwrap_or(address);
        }
        // Each statement moves an object once, so a circle of them ends.
        let mut used = HashSet::new();
        loop {
            let numbers = address.0.iter().filter_map(|part| by_name.get(&*part.name)).flatten();
            let moves = numbers
                .filter(|number| !used.contains(*number))
                .filter_map(|number| Some((*number, statements[*number].apply(&address, &occupied)?)));
            let Some((number, to)) = moves.min() else { break };
            used.insert(number);
            address = to;
        }
        let planned = facts.planned_moves.get(&entry.address.to_string());
        let address = planned.and_then(|to| Address::parse(to)).unwrap_or(address);
        let is_taken = *taken.entry(address.clone()).or_insert(&entry.address) != &entry.address;
        destinations.push(if is_taken { entry.address.clone() } else { address });
    }
    destinations
}

fn implied_for_module(module: &[Part], facts: &Facts, explicit: &[Statement]) -> Option<Statement> {
    let from = Address(module.to_vec());
    let block = from.block();
    let to = with_key_for(*facts.calls.get(&block)?, &from)?;
    let is_mentioned = explicit.iter().flat_map(Statement::ends).any(|end| {
        let module_length = end.0.len() - usize::from(end.type_name() != "module");
        Address(end.0[..module_length].to_vec()).block() == block
    });
    (!is_mentioned).then(|| Statement { module: Address::default(), from, to, is_whole: false })
}

fn implied(address: &Address, facts: &Facts) -> Option<Address> {
    with_key_for(facts.resources.get(&address.block())?.repetition, address)
}

/// The address with the key that its block now calls for, if that is another.
fn with_key_for(repetition: Repetition, address: &Address) -> Option<Address> {
    match (repetition, address.key()) {
        (Repetition::Count, None) => Some(address.clone().with_key(Some(Key::Index(0)))),
        (Repetition::Single, Some(Key::Index(0))) => Some(address.clone().with_key(None)),
        _ => None,
    }
}

/// The engine skips a move to an instance, a resource or a module that the state already has.
struct Occupied<'a> {
    instances: HashSet<&'a [Part]>,
    resources: HashSet<Address>,
    /// Only those with objects of their own. One that has nothing but other modules blocks no move.
    modules: BTreeSet<&'a [Part]>,
}

impl<'a> Occupied<'a> {
    fn by(document: &'a Document) -> Self {
        let addresses = || document.entries.iter().map(|entry| &entry.address);
        Self {
            instances: addresses().map(|address| &address.0[..]).collect(),
            resources: addresses().map(|address| address.clone().with_key(None)).collect(),
            modules: addresses().filter_map(|address| Some(address.0.split_last()?.1)).collect(),
        }
    }
}

impl Statement {
    fn parse(block: &crate::journal::facts::Move) -> Option<Self> {
        let (from, to) = (Address::parse(&block.from)?, Address::parse(&block.to)?);
        let is_whole = from.0.last()?.key.is_none() && to.0.last()?.key.is_none();
        Some(Self { module: Address::parse(block.module.trim_end_matches('.'))?, from, to, is_whole })
    }

    /// `from` and `to`, each with the module in front.
    fn ends(&self) -> [Address; 2] {
        [&self.from, &self.to].map(|end| Address([&self.module.0[..], &end.0].concat()))
    }

    fn apply(&self, address: &Address, occupied: &Occupied) -> Option<Address> {
        let (module, rest) = address.0.split_at_checked(self.module.0.len())?;
        let (moved, inside) = rest.split_at_checked(self.from.0.len())?;
        let moved = Address(moved.to_vec());
        let compared = if self.is_whole { moved.clone().with_key(None) } else { moved.clone() };
        if compared != self.from
            || module.iter().zip(&self.module.0).any(|(actual, wanted)| actual.name != wanted.name)
        {
            return None;
        }
        let mut to = Address([module, &self.to.0].concat());
        if self.is_whole {
            to = to.with_key(moved.key().cloned());
        }
        to.0.extend_from_slice(inside);
        let is_blocked = if !inside.is_empty() {
            occupied.modules.contains(&to.0[..to.0.len() - 1])
        } else if self.is_whole {
            occupied.resources.contains(&to.clone().with_key(None))
        } else {
            occupied.instances.contains(&to.0[..])
        };
        (!is_blocked).then_some(to)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{engine::document::Entry, journal::facts::Move};

    fn moved(addresses: &[&str], moves: &[(&str, &str, &str)]) -> Vec<String> {
        let mut document = Document::default();
        document.entries.extend(addresses.iter().map(|text| Entry::at(Address::parse(text).unwrap())));
        let moves = moves.iter().map(|&(module, from, to)| Move {
            module: module.into(),
            from: from.into(),
            to: to.into(),
        });
        let facts = Facts { moves: moves.collect(), ..Facts::default() };
        destinations(&document, &facts, false).iter().map(Address::to_string).collect()
    }

    #[test]
    fn moves_chain_and_keep_keys_unless_they_name_one() {
        assert_eq!(moved(&["t.a[1]"], &[("", "t.b", "t.c"), ("", "t.a", "t.b")]), ["t.c[1]"]);
        assert_eq!(moved(&["t.a[0]", "t.a[1]"], &[("", "t.a[0]", "t.b")]), ["t.b", "t.a[1]"]);
        let moves =
            [("", "module.a", "module.b"), ("module.b.", "t.x", "t.y"), ("", "module.a[1].t.z", "t.z")];
        assert_eq!(moved(&["module.a[1].t.x", "module.a[1].t.z"], &moves), ["module.b[1].t.y", "t.z"]);
    }

    #[test]
    fn nothing_moves_onto_another_object() {
        assert_eq!(moved(&["t.a[1]", "t.b[0]"], &[("", "t.a", "t.b")]), ["t.a[1]", "t.b[0]"]);
        assert_eq!(moved(&["t.a", "t.b"], &[("", "t.a", "t.c"), ("", "t.b", "t.c")]), ["t.c", "t.b"]);
    }

    #[test]
    fn a_module_is_blocked_only_by_objects_of_its_own() {
        let moves = [("", "module.a", "module.b")];
        assert_eq!(moved(&["module.a.t.x", "module.b.module.c.t.y"], &moves)[0], "module.b.t.x");
        assert_eq!(moved(&["module.a.t.x", "module.b.t.y"], &moves)[0], "module.a.t.x");
    }

    #[test]
    fn a_module_follows_its_count_where_the_engine_implies_that_or_says_so() {
        let after = |address: &str, facts: &Facts, is_implied| {
            let mut document = Document::default();
            document.entries.push(Entry::at(Address::parse(address).unwrap()));
            destinations(&document, facts, is_implied)[0].to_string()
        };
        let mut facts = Facts::default();
        facts.calls.extend([("module.m".into(), Repetition::Count), ("module.n".into(), Repetition::Single)]);
        assert_eq!(after("module.m.t.x", &facts, true), "module.m[0].t.x");
        assert_eq!(after("module.n[0].t.x", &facts, true), "module.n.t.x");
        assert_eq!(after("module.m.t.x", &facts, false), "module.m.t.x");
        facts.planned_moves.insert("module.m.t.x".into(), "module.m[0].t.x".into());
        assert_eq!(after("module.m.t.x", &facts, false), "module.m[0].t.x");
    }
}
