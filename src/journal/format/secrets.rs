//! Finds the sensitive attributes in a provider's schemas. A value that is read from one of them stays sensitive
//! wherever the configuration puts it.

use super::{
    records::Secrets,
    schema::{WireAttribute, WireAttribute6, WireBlock, WireSchema},
    wire::SchemasReply,
};
use prost::{DecodeError, Message};
use std::collections::BTreeSet;

/// A record for each of the `wanted` types that the provider has.
pub fn in_schemas(reply: &SchemasReply, wanted: &BTreeSet<String>) -> Result<Vec<Secrets>, DecodeError> {
    let mut records = Vec::new();
    for type_name in wanted {
        let data_source = type_name.strip_prefix("data.").and_then(|name| reply.data_sources.get(name));
        if let Some(schema) = data_source.or_else(|| reply.resources.get(type_name)) {
            let attributes = in_block(&WireSchema::decode(&schema[..])?.block)?;
            records.push(Secrets { type_name: type_name.clone(), attributes });
        }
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::journal::format::schema::{WireNestedBlock, WireNestedType};
    use bytes::Bytes;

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
        let named = || [("t".to_owned(), schema.clone())].into();
        let reply = SchemasReply { resources: named(), data_sources: named(), ..SchemasReply::default() };

        let found = in_schemas(&reply, &["data.t".into()].into()).unwrap();
        let attributes = ["password", "object", "login"].map(String::from).to_vec();
        assert_eq!(found, [Secrets { type_name: "data.t".into(), attributes }]);
    }
}
