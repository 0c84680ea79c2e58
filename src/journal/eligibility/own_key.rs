//! Whether the state's owner encrypts it with a key of their own. A journal in the clear would show what they hide.

use crate::{ci::Env, engine::backend::recorded_by_init};
use std::path::Path;

/// OpenTofu's own encryption, which works on any backend.
const ENCRYPTION: &str = "TF_ENCRYPTION";
/// A backend, its setting for a key that the customer supplies, and the variable that can take its place.
const CUSTOMER_KEYS: [(&str, &str, &str); 3] = [
    ("s3", "sse_customer_key", "AWS_SSE_CUSTOMER_KEY"),
    ("gcs", "encryption_key", "GOOGLE_ENCRYPTION_KEY"),
    ("azurerm", "customer_provided_key", "ARM_CUSTOMER_PROVIDED_KEY"),
];

pub fn variables<'a>() -> impl Iterator<Item = &'a str> {
    CUSTOMER_KEYS.into_iter().map(|(_, _, variable)| variable).chain([ENCRYPTION])
}

/// An `encryption` block in the configuration is the one other way to give such a key.
pub fn is_set(data_dir: &Path, env: Env) -> bool {
    let recorded = recorded_by_init(data_dir);
    let backend = &recorded["backend"];
    let has_customer_key = CUSTOMER_KEYS.into_iter().any(|(kind, setting, variable)| {
        let in_settings = backend["config"][setting].as_str().is_some_and(|key| !key.is_empty());
        backend["type"] == kind && (in_settings || env(variable).is_some())
    });
    has_customer_key || env(ENCRYPTION).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_key_counts_wherever_it_is_given_for_the_backend_in_use() {
        let directory = tempfile::tempdir().unwrap();
        for (kind, config, variable, expected) in [
            ("s3", json!({"sse_customer_key": "k"}), "", true),
            ("s3", json!({"sse_customer_key": null}), "AWS_SSE_CUSTOMER_KEY", true),
            ("gcs", json!({"encryption_key": "k"}), "", true),
            ("http", json!({}), "TF_ENCRYPTION", true),
            ("s3", json!({"sse_customer_key": "", "encrypt": true}), "GOOGLE_ENCRYPTION_KEY", false),
        ] {
            let recorded = json!({"backend": {"type": kind, "config": config}});
            std::fs::write(directory.path().join("terraform.tfstate"), recorded.to_string()).unwrap();
            let env = |name: &str| (name == variable).then(|| "k".to_owned());
            assert_eq!(is_set(directory.path(), &env), expected, "{recorded} {variable}");
        }
    }
}
