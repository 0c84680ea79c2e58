//! Finds the sensitive attributes in a provider's schemas. A value that is read from one of them stays sensitive
//! wherever the configuration puts it.

use super::records::Secrets;
use bytes::Bytes;
use prost::{DecodeError, Message};
use std::collections::BTreeSet;

/// A record for each of the `wanted` types that the provider has. `reply` is its answer to `GetSchema`.
pub fn in_schemas(reply: Bytes, wanted: &BTreeSet<String>) -> Result<Vec<Secrets>, DecodeError> {
    let reply = SchemasReply::decode(reply)?;
    let resources = reply.resources.into_iter().map(|entry| (entry.name, entry.schema));
    let data_sources =
        reply.data_sources.into_iter().map(|entry| (format!("data.{}", entry.name), entry.schema));
    let mut records = Vec::new();
    for (type_name, schema) in resources.chain(data_sources).filter(|(name, _)| wanted.contains(name)) {
        records.push(Secrets { type_name, attributes: in_block(&Schema::decode(schema)?.block)? });
    }
    Ok(records)
}

fn in_block(block: &Block) -> Result<Vec<String>, DecodeError> {
    let mut names = in_attributes(&block.attributes)?;
    for nested in &block.blocks {
        if !in_block(&nested.block)?.is_empty() {
            names.push(nested.name.clone());
        }
    }
    Ok(names)
}

fn in_attributes(messages: &[Bytes]) -> Result<Vec<String>, DecodeError> {
    let mut names = Vec::new();
    for message in messages {
        let attribute = Attribute::decode(message.clone())?;
        // Only an attribute with attributes of its own has no type. In protocol 5, their field is a flag.
        let inner = if attribute.kind.is_empty() {
            in_attributes(&NestedAttribute::decode(message.clone())?.nested.attributes)?
        } else {
            Vec::new()
        };
        if attribute.sensitive || !inner.is_empty() {
            names.push(attribute.name);
        }
    }
    Ok(names)
}

#[derive(Message)]
struct SchemasReply {
    #[prost(message, repeated, tag = "2")]
    resources: Vec<NamedSchema>,
    #[prost(message, repeated, tag = "3")]
    data_sources: Vec<NamedSchema>,
}

#[derive(Message)]
struct NamedSchema {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(bytes = "bytes", tag = "2")]
    schema: Bytes,
}

#[derive(Message)]
struct Schema {
    #[prost(message, required, tag = "2")]
    block: Block,
}

#[derive(Message)]
struct Block {
    #[prost(bytes = "bytes", repeated, tag = "2")]
    attributes: Vec<Bytes>,
    #[prost(message, repeated, tag = "3")]
    blocks: Vec<NestedBlock>,
}

#[derive(Message)]
struct NestedBlock {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(message, required, tag = "2")]
    block: Block,
}

#[derive(Message)]
struct Attribute {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(bytes = "bytes", tag = "2")]
    kind: Bytes,
    #[prost(bool, tag = "7")]
    sensitive: bool,
}

#[derive(Message)]
struct NestedAttribute {
    #[prost(message, required, tag = "10")]
    nested: NestedType,
}

#[derive(Message)]
struct NestedType {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    attributes: Vec<Bytes>,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn attribute(name: &str, sensitive: bool) -> Bytes {
        Attribute { name: name.into(), kind: r#""string""#.into(), sensitive }.encode_to_vec().into()
    }

    #[test]
    fn an_attribute_is_a_secret_if_any_part_of_it_is() {
        let outer = Attribute { name: "object".into(), ..Attribute::default() };
        let inner = NestedAttribute { nested: NestedType { attributes: vec![attribute("key", true)] } };
        let object = [outer.encode_to_vec(), inner.encode_to_vec()].concat().into();
        let nested = |name: &str, sensitive| NestedBlock {
            name: name.into(),
            block: Block { attributes: vec![attribute("key", sensitive)], blocks: vec![] },
        };
        let block = Block {
            attributes: vec![attribute("open", false), attribute("password", true), object],
            blocks: vec![nested("login", true), nested("network", false)],
        };
        let schema = Bytes::from(Schema { block }.encode_to_vec());
        let named = || vec![NamedSchema { name: "t".into(), schema: schema.clone() }];
        let reply = SchemasReply { resources: named(), data_sources: named() }.encode_to_vec();

        let found = in_schemas(reply.into(), &["data.t".into()].into()).unwrap();
        let attributes = ["password", "object", "login"].map(String::from).to_vec();
        assert_eq!(found, [Secrets { type_name: "data.t".into(), attributes }]);
    }
}
