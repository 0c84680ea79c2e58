//! Tells whether a state has an object whose destruction may take the store away from the run that destroys it.
//!
//! Such an object is the bucket, or a permission for it, and either has the bucket's name among its values. A
//! permission that names no bucket is a broad one. Without that, the bare engine could seldom finish either.

use crate::engine::document::Document;
use serde_json::Value;

/// These attributes give no permission, and have such words as `terraform`, which may be a bucket's name.
const TAGS: [&str; 5] = ["tags", "tags_all", "labels", "effective_labels", "terraform_labels"];

/// The address of the first managed object that has `bucket` as a whole word of a value.
pub fn object_that_names(bucket: &str, state: &[u8]) -> Option<String> {
    // Few states have the name at all, and this search is much quicker than parsing.
    memchr::memmem::find(state, bucket.as_bytes())?;
    let mut objects = Document::parse(state)?.entries.into_iter().filter(|entry| entry.is_managed());
    let found =
        objects.find(|object| object.get("attributes").is_some_and(|values| names(bucket, &values)))?;
    Some(found.address.to_string())
}

fn names(bucket: &str, value: &Value) -> bool {
    let ends_a_name = |letter: char| !letter.is_ascii_alphanumeric() && !"-._".contains(letter);
    match value {
        Value::String(text) => text.split(ends_a_name).any(|word| word == bucket),
        Value::Array(items) => items.iter().any(|item| names(bucket, item)),
        Value::Object(fields) => {
            fields.iter().any(|(key, field)| !TAGS.contains(&key.as_str()) && names(bucket, field))
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn only_a_managed_object_with_the_whole_name_counts() {
        for (mode, value, counts) in [
            ("managed", json!("acme-state"), true),
            ("managed", json!([{"policy": r#"{"Resource":["arn:aws:s3:::acme-state/*"]}"#}]), true),
            ("managed", json!("/providers/Microsoft.Storage/storageAccounts/acme-state/blobServices"), true),
            ("managed", json!("acme-state-logs"), false),
            ("managed", json!("old.acme-state"), false),
            ("managed", json!({"acme-state": 1, "tags": {"ManagedBy": "acme-state"}}), false),
            ("data", json!("acme-state"), false),
        ] {
            let instances = json!([{"attributes": {"value": value}}]);
            let resource = json!({"mode": mode, "type": "x", "name": "a", "instances": instances});
            let state = json!({"version": 4, "resources": [resource]}).to_string();
            let found = object_that_names("acme-state", state.as_bytes());
            assert_eq!(found.as_deref(), counts.then_some("x.a"), "{mode} {value}");
        }
    }
}
