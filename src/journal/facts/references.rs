//! Finds the references in expressions, such as `module.a[0].id`.

use crate::engine::{
    address::{Address, Key},
    config::Block,
};
use hcl_edit::{
    expr::{Expression, TraversalOperator},
    visit::{self, Visit},
};

/// A name and the steps after it.
#[derive(Clone, Debug, PartialEq)]
pub struct Reference(pub Vec<Step>);

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Name(String),
    Key(Key),
    /// An index that needs evaluating.
    Computed(Expression),
    Splat,
}

impl Step {
    pub fn of(operator: &TraversalOperator) -> Self {
        match operator {
            TraversalOperator::GetAttr(name) => Self::Name(name.as_str().to_owned()),
            TraversalOperator::LegacyIndex(index) => Self::Key(Key::Index(*index.value())),
            TraversalOperator::AttrSplat(_) | TraversalOperator::FullSplat(_) => Self::Splat,
            TraversalOperator::Index(index) => {
                if let Some(name) = index.as_str() {
                    Self::Key(Key::Name(name.to_owned()))
                } else if let Some(index) = index.as_number().and_then(|number| number.as_u64()) {
                    Self::Key(Key::Index(index))
                } else {
                    Self::Computed(index.clone())
                }
            }
        }
    }
}

impl Reference {
    /// The reference that is this whole expression.
    pub fn of(expression: &Expression) -> Option<Self> {
        match expression {
            Expression::Variable(name) => Some(Self(vec![Step::Name(name.as_str().to_owned())])),
            // This is how the name of the provider `null` parses.
            Expression::Null(_) => Some(Self(vec![Step::Name("null".to_owned())])),
            Expression::Traversal(traversal) => {
                let mut reference = Self::of(&traversal.expr)?;
                reference.0.extend(traversal.operators.iter().map(|operator| Step::of(operator)));
                Some(reference)
            }
            _ => None,
        }
    }

    /// As `of`, but also in the quotes that `provider` and `depends_on` once needed.
    pub fn of_maybe_quoted(expression: &Expression) -> Option<Self> {
        match expression.as_str() {
            Some(text) => Self::of(&hcl_edit::parser::parse_expr(text).ok()?),
            None => Self::of(expression),
        }
    }

    pub fn name(&self, index: usize) -> Option<&str> {
        match self.0.get(index)? {
            Step::Name(name) => Some(name),
            _ => None,
        }
    }

    /// The `Block::name` of the resource that this starts with, if it is one, and the steps after that.
    pub fn resource(&self) -> Option<(String, &[Step])> {
        let start = usize::from(self.name(0)? == "resource");
        let length = if matches!(self.name(0)?, "data" | "ephemeral") { 3 } else { 2 };
        let words: Option<Vec<&str>> = (start..start + length).map(|index| self.name(index)).collect();
        Some((words?.join("."), &self.0[start + length..]))
    }

    /// The address that this spells, if no part needs evaluating.
    pub fn address(&self) -> Option<Address> {
        let mut text = String::new();
        for step in &self.0 {
            match step {
                Step::Name(name) => text += &format!(".{name}"),
                Step::Key(key) => text += &key.to_string(),
                Step::Computed(_) | Step::Splat => return None,
            }
        }
        Address::parse(text.strip_prefix('.')?)
    }

    /// The address that this spells, without its keys.
    pub fn block(&self) -> Option<Address> {
        Self(self.0.iter().filter(|step| matches!(step, Step::Name(_))).cloned().collect()).address()
    }
}

/// A bare word such as `destroy`, which may be in quotes.
pub fn keyword(expression: &Expression) -> Option<String> {
    Some(Reference::of_maybe_quoted(expression)?.name(0)?.to_owned())
}

pub fn in_attribute(name: &str, expression: &Expression) -> Vec<Reference> {
    if let ("depends_on", Expression::Array(items)) = (name, expression) {
        return items.iter().filter_map(Reference::of_maybe_quoted).collect();
    }
    in_expression(expression)
}

pub fn in_expression(expression: &Expression) -> Vec<Reference> {
    let mut collector = Collector(Vec::new());
    collector.visit_expr(expression);
    collector.0
}

/// The references of a block and its nested blocks. Those of a `for` variable are among them.
pub fn in_block(block: &Block) -> Vec<Reference> {
    let read =
        block.attributes.iter().filter(|(name, _)| block.kind != "lifecycle" || *name != "ignore_changes");
    let own = read.flat_map(|(name, expression)| in_attribute(name, expression));
    own.chain(block.blocks.iter().flat_map(in_block)).collect()
}

struct Collector(Vec<Reference>);

impl Visit for Collector {
    fn visit_expr(&mut self, expression: &Expression) {
        let Some(reference) = Reference::of(expression) else { return visit::visit_expr(self, expression) };
        for step in &reference.0 {
            if let Step::Computed(index) = step {
                self.visit_expr(index);
            }
        }
        self.0.push(reference);
    }
}
