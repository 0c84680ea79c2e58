//! Reads `.tf.json`. JSON does not tell a block from an object, so the language's own blocks are listed here.

use super::Block;
use hcl_edit::{
    Ident,
    expr::{Array, Expression, FuncArgs, FuncCall, Object, ObjectKey, ObjectValue},
    parser,
    template::{Element, StringTemplate},
};
use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, Visitor},
};
use std::fmt;

/// JSON in which a key may come twice. The engine reads each as one more block.
#[derive(Deserialize)]
#[serde(untagged)]
pub enum Value {
    Null,
    Bool(bool),
    Number(serde_json::Number),
    String(String),
    Array(Vec<Value>),
    Object(#[serde(deserialize_with = "entries")] Vec<(String, Value)>),
}

fn entries<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<(String, Value)>, D::Error> {
    struct Entries;
    impl<'de> Visitor<'de> for Entries {
        type Value = Vec<(String, Value)>;

        fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
            formatter.write_str("an object")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            std::iter::from_fn(|| map.next_entry().transpose()).collect()
        }
    }
    deserializer.deserialize_map(Entries)
}

/// The whole file, as a block of no kind.
pub fn file(value: &Value) -> Block {
    block("", Vec::new(), value)
}

/// How many labels the block `name` has inside a block of the kind `parent`. `None` if it is no block.
fn label_count(parent: &str, name: &str) -> Option<usize> {
    match (parent, name) {
        ("", "resource" | "data" | "ephemeral" | "action") => Some(2),
        ("", "module" | "provider" | "variable" | "output" | "check") => Some(1),
        ("", _) => Some(0),
        ("terraform", "required_providers") => Some(0),
        ("resource" | "data" | "ephemeral" | "removed", "lifecycle" | "connection") => Some(0),
        ("module", "lifecycle") | ("resource" | "data" | "module", "_") | ("lifecycle", "action_trigger") => {
            Some(0)
        }
        ("resource" | "removed", "provisioner") => Some(1),
        ("resource" | "data" | "ephemeral" | "provider" | "content", "dynamic") => Some(1),
        ("dynamic", "content") => Some(0),
        _ => None,
    }
}

/// Whether the strings of this attribute are bare expressions, and not templates.
fn holds_references(parent: &str, name: &str) -> bool {
    matches!(
        (parent, name),
        ("resource" | "data" | "ephemeral" | "import", "provider")
            | ("resource" | "data" | "ephemeral" | "module" | "output", "depends_on")
            | ("module", "providers")
            | ("moved" | "removed" | "import", "from" | "to")
            | ("lifecycle", "replace_triggered_by" | "ignore_changes")
            | ("provisioner", "when" | "on_failure")
            | ("action_trigger", "events" | "actions" | "on_failure")
            | ("dynamic", "iterator")
    )
}

fn block(kind: &str, labels: Vec<String>, body: &Value) -> Block {
    let mut block = Block { kind: kind.to_owned(), labels, ..Block::default() };
    let Value::Object(entries) = body else { return block };
    for (name, value) in entries {
        if name == "//" {
            continue;
        }
        match label_count(kind, name) {
            Some(count) => add_blocks(&mut block.blocks, name, &[], count, value),
            None => {
                let mut new = expression(value, holds_references(kind, name));
                // Only a provider's nested block can come twice.
                if let Some(earlier) = block.attributes.remove(name) {
                    new = Array::from_iter([earlier, new].into_iter().flat_map(elements)).into();
                }
                block.attributes.insert(name.clone(), new);
            }
        }
    }
    block
}

fn elements(expression: Expression) -> Vec<Expression> {
    match expression {
        Expression::Array(items) => items.into_iter().collect(),
        one => vec![one],
    }
}

/// Each label is one more level of objects, and any level may be a list.
fn add_blocks(blocks: &mut Vec<Block>, kind: &str, labels: &[String], count: usize, value: &Value) {
    match value {
        Value::Array(items) => {
            for item in items {
                add_blocks(blocks, kind, labels, count, item);
            }
        }
        Value::Object(_) if labels.len() == count => blocks.push(block(kind, labels.to_vec(), value)),
        Value::Object(entries) => {
            for (label, inner) in entries {
                add_blocks(blocks, kind, &[labels, std::slice::from_ref(label)].concat(), count, inner);
            }
        }
        _ => {}
    }
}

fn expression(value: &Value, bare: bool) -> Expression {
    match value {
        Value::Null => Expression::null(),
        Value::Bool(flag) => Expression::from(*flag),
        Value::Number(number) => {
            parser::parse_expr(&number.to_string()).unwrap_or_else(|_| Expression::null())
        }
        Value::String(text) if bare => parser::parse_expr(text).unwrap_or_else(|_| template(text)),
        Value::String(text) => template(text),
        Value::Array(items) => items.iter().map(|item| expression(item, bare)).collect::<Array>().into(),
        Value::Object(entries) => {
            let mut object = Object::new();
            for (key, item) in entries {
                object.insert(ObjectKey::Expression(template(key)), ObjectValue::new(expression(item, bare)));
            }
            object.into()
        }
    }
}

fn template(text: &str) -> Expression {
    let Ok(template) = parser::parse_template(text) else {
        // Nothing shows what it refers to, so it may hold a secret.
        return FuncCall::new(Ident::new("sensitive"), FuncArgs::from(vec![Expression::from(text)])).into();
    };
    let elements: Vec<Element> = template.into_iter().collect();
    match &elements[..] {
        [] | [Element::Literal(_)] => Expression::from(text),
        [Element::Interpolation(only)] => only.expr.clone(),
        _ => elements.into_iter().collect::<StringTemplate>().into(),
    }
}
