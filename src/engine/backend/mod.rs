//! Which backend a directory or a saved plan uses, and how that backend behaves.

mod credentials;
mod fingerprint;
mod kubeconfig;
mod objects;
mod table;

pub use objects::{Blob, DigestItem, Secrets};
pub use table::{Behaviour, LockEnds, Look, NeedsLockId, behaviour, pull_always_locks, pull_may_lock};

use crate::ci::Env;
use serde_json::{Map, Value};
use std::{
    collections::BTreeMap,
    fmt, fs,
    path::{Path, PathBuf},
};
use table::Identity;

/// A backend's kind, and those of its settings that say where the state is.
#[derive(Clone, PartialEq)]
pub struct Backend {
    pub kind: String,
    /// By dotted name. A list has several values.
    settings: BTreeMap<String, Vec<String>>,
    v1_settings: BTreeMap<String, String>,
    /// Where a relative path in the settings starts.
    work_dir: PathBuf,
}

/// Shows no values: a URL or a connection string may hold a password.
impl fmt::Debug for Backend {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} backend with {:?}", self.kind, self.settings.keys())
    }
}

impl Backend {
    pub fn new(kind: &str, config: &Map<String, Value>) -> Self {
        let mut settings = BTreeMap::new();
        for (name, value) in config {
            flatten(name, value, &mut settings);
        }
        settings.retain(|name, _| match behaviour(kind).identity {
            Identity::Parts(parts) => parts.iter().any(|part| part.settings.contains(&name.as_str())),
            Identity::AllButCredentials => !name.split('.').any(credentials::is_credential),
        });
        let v1_setting = |name: &&str| {
            let value = config.get(*name)?.as_str().filter(|value| !value.is_empty())?;
            Some(((*name).to_owned(), value.to_owned()))
        };
        let v1_settings = fingerprint::V1_SETTINGS.iter().filter_map(v1_setting).collect();
        Self { kind: kind.to_owned(), settings, v1_settings, work_dir: PathBuf::new() }
    }

    /// The backend that `init` recorded. With no record, state is local.
    ///
    /// Relative paths start at the data directory's parent. With `TF_DATA_DIR` that may not be the
    /// engine's directory, so call [`Self::in_directory`] before taking a fingerprint.
    pub fn of_data_dir(data_dir: &Path) -> Self {
        let recorded = recorded_by_init(data_dir);
        let settings = |block: &Value| block["config"].as_object().cloned().unwrap_or_default();
        let (store, backend) = (&recorded["state_store"], &recorded["backend"]);
        let backend = if store.is_object() {
            // A provider keeps this state. Its settings go under the name of its type.
            let name = store["type"].as_str().unwrap_or_default().to_owned();
            Self::new("state_store", &Map::from_iter([(name, settings(store).into())]))
        } else if let Some(kind) = backend["type"].as_str().filter(|kind| !kind.is_empty()) {
            Self::new(kind, &settings(backend))
        } else {
            Self::new("local", &Map::new())
        };
        backend.in_directory(data_dir.parent().unwrap_or(data_dir))
    }

    /// The same backend, for an engine that runs in `work_dir`.
    pub fn in_directory(self, work_dir: &Path) -> Self {
        Self { work_dir: work_dir.to_owned(), ..self }
    }

    pub fn setting(&self, name: &str) -> Option<&str> {
        self.settings.get(name)?.first().map(String::as_str)
    }

    pub fn is_local(&self) -> bool {
        self.kind == "local"
    }

    /// Whether this is GitLab's managed state. GitLab answers a write that lacks the lock's ID with a plain
    /// 500, which looks like an outage, so it has to be known by its address.
    pub fn is_gitlab(&self, env: Env) -> bool {
        let is_gitlabs =
            |address: &String| address.contains("/api/v4/projects/") && address.contains("/terraform/state/");
        self.kind == "http" && self.values(&table::HTTP_ADDRESS, env).iter().any(is_gitlabs)
    }
}

/// Collects the strings under `value`. A block may be stored as a list of one object. An empty string counts
/// as unset, except for `workspace_key_prefix`, where it means no prefix instead of the default one.
fn flatten(name: &str, value: &Value, into: &mut BTreeMap<String, Vec<String>>) {
    match value {
        Value::String(text) if !text.is_empty() || name == "workspace_key_prefix" => {
            into.entry(name.to_owned()).or_default().push(text.clone())
        }
        Value::Array(items) => {
            for item in items {
                flatten(name, item, into);
            }
        }
        Value::Object(fields) => {
            for (field, value) in fields {
                flatten(&format!("{name}.{field}"), value, into);
            }
        }
        _ => {}
    }
}

/// Whether a run on this kind of backend may go on at HCP Terraform's server. Only its output tells if it does.
pub fn runs_at_a_server(kind: &str) -> bool {
    behaviour(kind).may_run_at_a_server
}

/// All that `init` has recorded of the backend, credentials included. It is null if there is no such record.
pub fn recorded_by_init(data_dir: &Path) -> Value {
    serde_json::from_slice(&fs::read(data_dir.join("terraform.tfstate")).unwrap_or_default())
        .unwrap_or_default()
}

pub fn current_workspace(data_dir: &Path, env: Env) -> String {
    let selected = || Some(fs::read_to_string(data_dir.join("environment")).ok()?.trim().to_owned());
    env("TF_WORKSPACE")
        .or_else(selected)
        .filter(|name| !name.is_empty())
        .unwrap_or_else(|| "default".to_owned())
}
