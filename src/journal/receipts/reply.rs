//! A reply of the cloud as the provider logged it, in XML or JSON, reduced to its fields.

use quick_xml::{Reader, events::Event};
use serde_json::Value;

/// It can hold secrets, and so has no `Debug`.
pub struct Reply {
    /// Such as `CreateDBInstance`.
    pub operation: String,
    /// Each value with its whole path, such as `/RunInstancesResponse/instancesSet/item/instanceId`.
    fields: Vec<(String, String)>,
}

impl Reply {
    pub fn new(operation: &str, body: &str) -> Self {
        let mut fields = Vec::new();
        match serde_json::from_str(body) {
            Ok(json) => add_json_fields(String::new(), &json, &mut fields),
            Err(_) => add_xml_fields(body, &mut fields),
        }
        Self { operation: operation.to_owned(), fields }
    }

    /// The value of the one field whose path ends so. The log masks what looks like a key with `*`, and a
    /// masked value counts as missing.
    pub fn field(&self, end_of_path: &str) -> Option<&str> {
        let end_of_path = format!("/{end_of_path}");
        let mut found = self.fields.iter().filter(|(path, _)| path.ends_with(&end_of_path));
        match (found.next(), found.next()) {
            (Some((_, value)), None) if !value.is_empty() && !value.contains('*') => Some(value),
            _ => None,
        }
    }
}

fn add_json_fields(path: String, value: &Value, fields: &mut Vec<(String, String)>) {
    match value {
        Value::Object(members) => {
            // A name with a slash is a user's, such as a tag's, and could pass for a path.
            for (name, member) in members.iter().filter(|(name, _)| !name.contains('/')) {
                add_json_fields(format!("{path}/{name}"), member, fields);
            }
        }
        Value::String(text) => fields.push((path, text.clone())),
        Value::Bool(flag) => fields.push((path, flag.to_string())),
        Value::Array(_) | Value::Number(_) | Value::Null => {}
    }
}

/// The log cuts a long reply short. A value counts only once its closing tag has been read.
fn add_xml_fields(body: &str, fields: &mut Vec<(String, String)>) {
    let mut reader = Reader::from_str(body);
    let mut path: Vec<String> = Vec::new();
    let mut value_starts_at = None;
    loop {
        let position = reader.buffer_position() as usize;
        match reader.read_event() {
            Ok(Event::Start(tag)) => {
                path.push(tag.local_name().as_ref().to_owned());
                value_starts_at = Some(reader.buffer_position() as usize);
            }
            Ok(Event::End(_)) => {
                let value = value_starts_at.take().and_then(|start| body.get(start..position));
                if let Some(Ok(value)) = value.map(quick_xml::escape::unescape) {
                    fields.push((format!("/{}", path.join("/")), value.trim().to_owned()));
                }
                path.pop();
            }
            Ok(Event::Empty(_)) => value_starts_at = None,
            Ok(Event::Eof) | Err(_) => return,
            Ok(_) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn field(body: &str, path: &str) -> Option<String> {
        Reply::new("Create", body).field(path).map(str::to_owned)
    }

    #[test]
    fn a_field_is_found_by_the_end_of_its_path() {
        let xml = "<?xml version=\"1.0\"?>\n<R xmlns=\"x\">\n <vpc><vpcId>vpc-1</vpcId></vpc><othervpc><vpcId>vpc-2</vpcId></othervpc></R>";
        assert_eq!(field(xml, "vpc/vpcId").as_deref(), Some("vpc-1"));
        let json =
            r#"{"group": {"tags": {"name": "tag", "group/name": "tag"}, "name": "real", "busy": false}}"#;
        assert_eq!(field(json, "group/name").as_deref(), Some("real"));
        assert_eq!(field(json, "group/busy").as_deref(), Some("false"));
    }

    #[test]
    fn a_value_that_is_cut_masked_or_one_of_several_is_missing() {
        let cut = "<R><first>whole</first><id>db-12[truncated...]";
        assert_eq!((field(cut, "first").as_deref(), field(cut, "id")), (Some("whole"), None));
        assert_eq!(field(r#"{"id": "db-12"#, "id"), None);
        assert_eq!(field("<R><id>aaaa****aaaa</id></R>", "id"), None);
        assert_eq!(field("<R><item><id>1</id></item><item><id>2</id></item></R>", "item/id"), None);
    }
}
