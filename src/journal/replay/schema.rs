//! A resource type's schema, reduced to what it takes to read its values.

use crate::journal::format::{
    records,
    schema::{WireAttribute, WireAttribute5, WireAttribute6, WireBlock, WireIdentity, WireSchema},
};
use prost::Message;
use serde_json::Value;
use std::collections::BTreeMap;

#[derive(PartialEq)]
pub struct Schema {
    pub version: i64,
    pub object: Type,
    /// The version and the type of its identity.
    pub identity: Option<(i64, Type)>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Type {
    String,
    Number,
    Bool,
    /// Each value says what type it has.
    Dynamic,
    List(Box<Type>),
    Set(Box<Type>),
    Map(Box<Type>),
    Tuple(Vec<Type>),
    Object(BTreeMap<String, Attribute>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Attribute {
    pub kind: Type,
    pub sensitive: bool,
    pub write_only: bool,
}

impl Schema {
    pub fn decode(record: &records::Schema) -> Option<Self> {
        let schema = WireSchema::decode(record.schema.clone()).ok()?;
        let identity = match &record.identity {
            Some(bytes) => {
                let identity = WireIdentity::decode(bytes.clone()).ok()?;
                let attributes = identity.attributes.iter().map(|attribute| {
                    Some((attribute.name.clone(), Attribute::plain(Type::parse(&attribute.kind)?)))
                });
                Some((identity.version, Type::Object(attributes.collect::<Option<_>>()?)))
            }
            None => None,
        };
        Some(Self { version: schema.version, object: block_type(&schema.block, record.protocol)?, identity })
    }
}

impl Attribute {
    fn plain(kind: Type) -> Self {
        Self { kind, sensitive: false, write_only: false }
    }
}

impl Type {
    /// Reads a type in cty's JSON, such as `["list","string"]`.
    pub fn parse(json: &[u8]) -> Option<Self> {
        Self::from_json(&serde_json::from_slice(json).ok()?)
    }

    pub fn from_json(json: &Value) -> Option<Self> {
        let inner = &json[1];
        Some(match json.as_str().or(json[0].as_str())? {
            "string" => Self::String,
            "number" => Self::Number,
            "bool" => Self::Bool,
            "dynamic" => Self::Dynamic,
            "list" => Self::List(Box::new(Self::from_json(inner)?)),
            "set" => Self::Set(Box::new(Self::from_json(inner)?)),
            "map" => Self::Map(Box::new(Self::from_json(inner)?)),
            "tuple" => Self::Tuple(inner.as_array()?.iter().map(Self::from_json).collect::<Option<_>>()?),
            "object" => {
                let mut attributes = BTreeMap::new();
                for (name, kind) in inner.as_object()? {
                    attributes.insert(name.clone(), Attribute::plain(Self::from_json(kind)?));
                }
                Self::Object(attributes)
            }
            _ => return None,
        })
    }

    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        match self {
            Self::Object(attributes) => attributes.get(name),
            _ => None,
        }
    }

    /// The type of the part of a value that has this name.
    pub fn of_name(&self, name: &str) -> Option<&Self> {
        match self {
            Self::Map(element) => Some(element),
            _ => Some(&self.attribute(name)?.kind),
        }
    }

    /// The type of the element at this place.
    pub fn of_index(&self, index: usize) -> Option<&Self> {
        match self {
            Self::List(element) | Self::Set(element) => Some(element),
            Self::Tuple(elements) => elements.get(index),
            _ => None,
        }
    }

    /// A type with the attributes of both. Where they disagree, this one counts.
    pub fn union(self, other: Self) -> Self {
        match (self, other) {
            (Self::List(ours), Self::List(theirs)) => Self::List(Box::new(ours.union(*theirs))),
            (Self::Set(ours), Self::Set(theirs)) => Self::Set(Box::new(ours.union(*theirs))),
            (Self::Map(ours), Self::Map(theirs)) => Self::Map(Box::new(ours.union(*theirs))),
            (Self::Object(ours), Self::Object(mut all)) => {
                for (name, mut attribute) in ours {
                    if let Some(theirs) = all.remove(&name) {
                        attribute.kind = attribute.kind.union(theirs.kind);
                    }
                    all.insert(name, attribute);
                }
                Self::Object(all)
            }
            (ours, _) => ours,
        }
    }

    fn has_sensitive_part(&self) -> bool {
        match self {
            Self::List(element) | Self::Set(element) | Self::Map(element) => element.has_sensitive_part(),
            Self::Object(attributes) => attributes
                .values()
                .any(|attribute| attribute.sensitive || attribute.kind.has_sensitive_part()),
            _ => false,
        }
    }

    fn has_dynamic_part(&self) -> bool {
        match self {
            Self::String | Self::Number | Self::Bool => false,
            Self::Dynamic => true,
            Self::List(element) | Self::Set(element) | Self::Map(element) => element.has_dynamic_part(),
            Self::Tuple(elements) => elements.iter().any(Self::has_dynamic_part),
            Self::Object(attributes) => {
                attributes.values().any(|attribute| attribute.kind.has_dynamic_part())
            }
        }
    }
}

const NESTING_SINGLE: i32 = 1;
const NESTING_LIST: i32 = 2;
const NESTING_SET: i32 = 3;
const NESTING_MAP: i32 = 4;
const NESTING_GROUP: i32 = 5;

fn block_type(block: &WireBlock, protocol: u32) -> Option<Type> {
    let mut attributes = attribute_types(&block.attributes, protocol)?;
    for nested in &block.blocks {
        let inner = block_type(&nested.block, protocol)?;
        // Such blocks can differ in type, so together they are a tuple or an object that the schema cannot name.
        let is_dynamic = matches!(nested.nesting, NESTING_LIST | NESTING_MAP) && inner.has_dynamic_part();
        let attribute = if is_dynamic {
            // That type does not say which of its parts are sensitive, so all the blocks stand for them.
            Attribute { sensitive: inner.has_sensitive_part(), ..Attribute::plain(Type::Dynamic) }
        } else {
            Attribute::plain(nest(inner, nested.nesting)?)
        };
        attributes.insert(nested.name.clone(), attribute);
    }
    Some(Type::Object(attributes))
}

fn attribute_types(messages: &[Vec<u8>], protocol: u32) -> Option<BTreeMap<String, Attribute>> {
    let mut attributes = BTreeMap::new();
    for message in messages {
        let common = WireAttribute::decode(&message[..]).ok()?;
        let (nested, write_only) = if protocol == 5 {
            (None, WireAttribute5::decode(&message[..]).ok()?.write_only)
        } else {
            let attribute = WireAttribute6::decode(&message[..]).ok()?;
            (attribute.nested, attribute.write_only)
        };
        let kind = match nested {
            Some(nested) => {
                nest(Type::Object(attribute_types(&nested.attributes, protocol)?), nested.nesting)?
            }
            None => Type::parse(&common.kind)?,
        };
        attributes.insert(common.name, Attribute { kind, sensitive: common.sensitive, write_only });
    }
    Some(attributes)
}

fn nest(inner: Type, nesting: i32) -> Option<Type> {
    match nesting {
        NESTING_SINGLE | NESTING_GROUP => Some(inner),
        NESTING_LIST => Some(Type::List(Box::new(inner))),
        NESTING_SET => Some(Type::Set(Box::new(inner))),
        NESTING_MAP => Some(Type::Map(Box::new(inner))),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::journal::format::schema::{WireNestedBlock, WireNestedType};

    fn attribute(name: &str, kind: &str, rest: impl Message) -> Vec<u8> {
        let common = WireAttribute { name: name.into(), kind: kind.into(), sensitive: false };
        [common.encode_to_vec(), rest.encode_to_vec()].concat()
    }

    #[test]
    fn field_ten_is_write_only_in_protocol_5_and_a_nested_type_in_6() {
        let five = attribute("a", r#""string""#, WireAttribute5 { write_only: true });
        assert!(attribute_types(&[five], 5).unwrap()["a"].write_only);

        let inner = attribute("b", r#""number""#, WireAttribute6 { nested: None, write_only: true });
        let nested = Some(WireNestedType { attributes: vec![inner], nesting: NESTING_MAP });
        let six =
            attribute_types(&[attribute("a", "", WireAttribute6 { nested, write_only: false })], 6).unwrap();
        let expected = Attribute { kind: Type::Number, sensitive: false, write_only: true };
        assert_eq!(six["a"].kind.of_name("any key").unwrap().attribute("b"), Some(&expected));
    }

    #[test]
    fn a_list_of_blocks_with_a_dynamic_attribute_is_dynamic_and_sensitive_as_a_whole() {
        for sensitive in [false, true] {
            let key = WireAttribute { name: "key".into(), kind: r#""string""#.into(), sensitive };
            let attributes = vec![attribute("a", r#""dynamic""#, ()), key.encode_to_vec()];
            let block = WireBlock { attributes, blocks: vec![] };
            let blocks = vec![WireNestedBlock { name: "b".into(), block, nesting: NESTING_LIST }];
            let outer = block_type(&WireBlock { attributes: vec![], blocks }, 5).unwrap();
            assert_eq!(
                outer.attribute("b"),
                Some(&Attribute { kind: Type::Dynamic, sensitive, write_only: false })
            );
        }
    }
}
