//! Which backend a directory or a saved plan uses. Only settings that say where state lives are
//! read: the others can be credentials.

use crate::ci::Env;
use serde::Deserialize;
use serde_json::{Map, Value};
use std::{collections::BTreeMap, fs, path::Path};

const LOCATION_SETTINGS: &[&str] = &[
    "address",
    "bucket",
    "config_context",
    "conn_str",
    "container_name",
    "dynamodb_table",
    "endpoint",
    "host",
    "hostname",
    "key",
    "lock_address",
    "namespace",
    "organization",
    "path",
    "prefix",
    "region",
    "schema_name",
    "secret_suffix",
    "storage_account_name",
    "table_name",
    "unlock_address",
    "workspace_dir",
    "workspace_key_prefix",
];

/// Variables that stand in for settings that the configuration leaves out.
const LOCATION_VARIABLES: &[(&str, &[&str])] = &[
    ("http", &["TF_HTTP_ADDRESS", "TF_HTTP_LOCK_ADDRESS", "TF_HTTP_UNLOCK_ADDRESS"]),
    ("s3", &["AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_S3_ENDPOINT"]),
    ("consul", &["CONSUL_HTTP_ADDR"]),
    ("kubernetes", &["KUBE_HOST", "KUBE_CTX", "KUBE_NAMESPACE"]),
    ("pg", &["PG_CONN_STR", "PG_SCHEMA_NAME", "PGHOST", "PGDATABASE"]),
];

#[derive(Clone, Debug, PartialEq)]
pub struct Backend {
    pub kind: String,
    settings: BTreeMap<String, String>,
}

impl Backend {
    pub fn new(kind: &str, config: &Map<String, Value>) -> Self {
        let setting = |name: &&str| {
            let value = config.get(*name)?.as_str().filter(|value| !value.is_empty())?;
            Some(((*name).to_owned(), value.to_owned()))
        };
        Self { kind: kind.to_owned(), settings: LOCATION_SETTINGS.iter().filter_map(setting).collect() }
    }

    /// The backend that `init` recorded. With no record, state is local.
    pub fn of_data_dir(data_dir: &Path) -> Self {
        #[derive(Deserialize, Default)]
        struct Recorded {
            backend: Option<Settings>,
            state_store: Option<Settings>,
        }
        #[derive(Deserialize)]
        struct Settings {
            #[serde(rename = "type", default)]
            kind: String,
            config: Option<Map<String, Value>>,
        }
        let bytes = fs::read(data_dir.join("terraform.tfstate")).unwrap_or_default();
        match serde_json::from_slice(&bytes).unwrap_or_default() {
            Recorded { state_store: Some(_), .. } => Self::new("state_store", &Map::new()),
            Recorded { backend: Some(backend), .. } if !backend.kind.is_empty() => {
                Self::new(&backend.kind, &backend.config.unwrap_or_default())
            }
            _ => Self::new("local", &Map::new()),
        }
    }

    pub fn setting(&self, name: &str) -> Option<&str> {
        self.settings.get(name).map(String::as_str)
    }

    pub fn is_local(&self) -> bool {
        self.kind == "local"
    }

    /// Equal for two backends that keep state in the same place.
    pub fn fingerprint(&self, env: Env) -> String {
        let variables =
            LOCATION_VARIABLES.iter().filter(|(kind, _)| *kind == self.kind).flat_map(|entry| entry.1);
        let variables: Vec<_> = variables.filter_map(|name| Some((name, env(name)?))).collect();
        super::digest(serde_json::json!([self.kind, self.settings, variables]).to_string())
    }
}

/// The run goes on at HCP Terraform's server, which owns its state and lock.
pub fn runs_at_a_server(kind: &str) -> bool {
    matches!(kind, "cloud" | "remote")
}

/// These free a dead holder's lock by themselves, and their `force-unlock` does not check the ID.
pub fn frees_its_own_lock(kind: &str) -> bool {
    matches!(kind, "pg" | "consul")
}

pub fn current_workspace(data_dir: &Path, env: Env) -> String {
    let selected = || Some(fs::read_to_string(data_dir.join("environment")).ok()?.trim().to_owned());
    env("TF_WORKSPACE")
        .or_else(selected)
        .filter(|name| !name.is_empty())
        .unwrap_or_else(|| "default".to_owned())
}
