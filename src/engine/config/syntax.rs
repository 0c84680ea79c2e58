//! One shape for the blocks of native and JSON files, and the merging of override files.

use hcl_edit::{
    expr::{Expression, ObjectKey},
    structure::{Body, Structure},
};
use std::collections::BTreeMap;

#[derive(Debug, Default)]
pub struct Module {
    pub blocks: Vec<Block>,
    /// The place in `blocks` of the first block of each name.
    places: BTreeMap<String, usize>,
}

#[derive(Clone, Debug, Default)]
pub struct Block {
    /// Such as `resource`.
    pub kind: String,
    pub labels: Vec<String>,
    /// In a JSON file, a nested block that only the provider knows reads as an attribute.
    pub attributes: BTreeMap<String, Expression>,
    pub blocks: Vec<Block>,
}

impl Block {
    pub fn from_body(kind: String, labels: Vec<String>, body: Body) -> Self {
        let mut block = Self { kind, labels, ..Self::default() };
        for structure in body {
            match structure {
                Structure::Attribute(attribute) => {
                    block.attributes.insert(attribute.key.as_str().to_owned(), attribute.value);
                }
                Structure::Block(inner) => {
                    let labels = inner.labels.iter().map(|label| label.as_str().to_owned()).collect();
                    block.blocks.push(Self::from_body(inner.ident.as_str().to_owned(), labels, inner.body));
                }
            }
        }
        block
    }

    pub fn blocks_of<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a Self> {
        self.blocks.iter().filter(move |block| block.kind == kind)
    }

    /// The names of its attributes, and the kinds of its nested blocks.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.attributes.keys().map(String::as_str).chain(self.blocks.iter().map(Self::effective_kind))
    }

    /// The kind and the labels, joined by dots. A managed resource has no kind, as in its address.
    pub fn name(&self) -> String {
        let mut words: Vec<&str> = self.labels.iter().map(String::as_str).collect();
        if self.kind != "resource" {
            words.insert(0, &self.kind);
        }
        words.join(".")
    }

    /// The label at `index`, or `""`.
    pub fn label(&self, index: usize) -> &str {
        self.labels.get(index).map_or("", String::as_str)
    }

    /// An attribute that is a literal string.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.attributes.get(name)?.as_str()
    }

    /// An attribute that is a literal `true` or `false`, which the engine also takes in quotes.
    pub fn flag(&self, name: &str) -> Option<bool> {
        let value = self.attributes.get(name)?;
        value.as_bool().or_else(|| value.as_str()?.parse().ok())
    }

    /// The kind of block that a nested block stands for.
    pub fn effective_kind(&self) -> &str {
        if self.kind == "dynamic" { self.label(0) } else { &self.kind }
    }

    /// Attributes replace those of the same name, and nested blocks all those of their kind.
    fn merge(&mut self, other: Self) {
        self.attributes.extend(other.attributes);
        let (merged, replacing): (Vec<Self>, Vec<Self>) = other
            .blocks
            .into_iter()
            .partition(|block| matches!(&*block.kind, "lifecycle" | "required_providers"));
        self.blocks.retain(|old| replacing.iter().all(|new| new.effective_kind() != old.effective_kind()));
        self.blocks.extend(replacing);
        for new in merged {
            match self.blocks.iter_mut().find(|old| old.kind == new.kind) {
                Some(old) => old.merge(new),
                None => self.blocks.push(new),
            }
        }
    }
}

impl Module {
    pub fn blocks_of<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a Block> {
        self.blocks.iter().filter(move |block| block.kind == kind)
    }

    pub fn find(&self, name: &str) -> Option<&Block> {
        self.places.get(name).map(|place| &self.blocks[*place])
    }

    fn push(&mut self, block: Block) {
        self.places.entry(block.name()).or_insert(self.blocks.len());
        self.blocks.push(block);
    }

    /// Adds a block of an ordinary file. A module gets one `locals` block and one `terraform` block.
    pub fn add(&mut self, block: Block) {
        if matches!(&*block.kind, "locals" | "terraform")
            && let Some(first) = self.blocks.iter_mut().find(|first| first.kind == block.kind)
        {
            first.attributes.extend(block.attributes);
            first.blocks.extend(block.blocks);
        } else {
            self.push(block);
        }
    }

    /// Adds a block of an override file.
    pub fn add_override(&mut self, block: Block) {
        let is_same = |old: &&mut Block| {
            let same_alias = block.kind != "provider" || old.text("alias") == block.text("alias");
            old.kind == block.kind && old.labels == block.labels && same_alias
        };
        match self.blocks.iter_mut().find(is_same) {
            Some(old) => old.merge(block),
            None => self.push(block),
        }
    }
}

/// The key of an object's entry, if it is a name or a literal string.
pub fn literal_key(key: &ObjectKey) -> Option<&str> {
    match key {
        ObjectKey::Ident(name) => Some(name.as_str()),
        ObjectKey::Expression(expression) => expression.as_str(),
    }
}
