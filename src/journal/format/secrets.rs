//! Finds the sensitive attributes in a provider's schemas. A value that is read from one of them stays sensitive
//! wherever the configuration puts it.

use super::{
    records::Secrets,
    schema::{WireAttribute, WireAttribute6, WireBlock, WireSchema},
};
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
        records.push(Secrets { type_name, attributes: in_block(&WireSchema::decode(schema)?.block)? });
    }
    Ok(records)
}

fn in_block(block: &WireBlock) -> Result<Vec<String>, DecodeError> {
    let mut names = in_attributes(&block.attributes)?;
    for nested in &block.blocks {
        if !in_block(&nested.block)?.is_empty() {
            names.push(nested.name.clone());
        }
    }
    Ok(names)
}

fn in_attributes(messages: &[Vec<u8>]) -> Result<Vec<String>, DecodeError> {
    let mut names = Vec::new();
    for message in messages {
        let attribute = WireAttribute::decode(&message[..])?;
        // Only an attribute with attributes of its own has no type. In protocol 5, their field is a flag.
        let inner = if attribute.kind.is_empty() {
            in_attributes(&WireAttribute6::decode(&message[..])?.nested.unwrap_or_default().attributes)?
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::journal::format::schema::{WireNestedBlock, WireNestedType};

    fn attribute(name: &str, sensitive: bool) -> Vec<u8> {
        WireAttribute { name: name.into(), kind: r#""string""#.into(), sensitive }.encode_to_vec()
    }

    #[test]
    fn an_attribute_is_a_secret_if_any_part_of_it_is() {
        let outer = WireAttribute { name: "object".into(), ..WireAttribute::default() };
        let nested = Some(WireNestedType { attributes: vec![attribute("key", true)], nesting: 1 });
        let object =
            [outer.encode_to_vec(), WireAttribute6 { nested, write_only: false }.encode_to_vec()].concat();
        let nested = |name: &str, sensitive| WireNestedBlock {
            name: name.into(),
            nesting: 1,
            block: WireBlock { attributes: vec![attribute("key", sensitive)], blocks: vec![] },
        };
        let block = WireBlock {
            attributes: vec![attribute("open", false), attribute("password", true), object],
            blocks: vec![nested("login", true), nested("network", false)],
        };
        let schema = Bytes::from(WireSchema { version: 0, block }.encode_to_vec());
        let named = || vec![NamedSchema { name: "t".into(), schema: schema.clone() }];
        let reply = SchemasReply { resources: named(), data_sources: named() }.encode_to_vec();

        let found = in_schemas(reply.into(), &["data.t".into()].into()).unwrap();
        let attributes = ["password", "object", "login"].map(String::from).to_vec();
        assert_eq!(found, [Secrets { type_name: "data.t".into(), attributes }]);
    }
}
