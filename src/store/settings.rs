//! The backend's own settings, from which a store in the same cloud takes its endpoint and its
//! credentials. They are read from what `init` recorded, and are never stored or shown.

use crate::engine::backend::recorded_by_init;
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

#[derive(Clone, Default)]
pub struct Settings {
    /// The backend's type, such as `s3`. It is empty where `init` has recorded none.
    pub kind: String,
    config: Value,
    /// The environment, without its empty variables.
    pub variables: HashMap<String, String>,
    /// Where the engine works, and so looks for a relative path.
    pub work_dir: PathBuf,
}

impl Settings {
    pub fn read(work_dir: &Path, data_dir: &Path) -> Self {
        let recorded = recorded_by_init(data_dir);
        let variables = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
        let backend = &recorded["backend"];
        Self {
            kind: backend["type"].as_str().unwrap_or_default().to_owned(),
            config: backend["config"].clone(),
            variables: variables.filter(|(_, value)| !value.is_empty()).collect(),
            work_dir: work_dir.to_owned(),
        }
    }

    #[cfg(test)]
    pub fn for_test(kind: &str, config: Value, variables: &[(&str, &str)]) -> Self {
        let variables = variables.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        Self { kind: kind.to_owned(), config, variables, work_dir: "/nonexistent".into() }
    }

    /// The settings of another type of backend mean nothing to this cloud, so only the environment stays.
    pub fn for_backend(&self, kind: &str) -> Self {
        if self.kind == kind {
            self.clone()
        } else {
            Self { kind: String::new(), config: Value::Null, ..self.clone() }
        }
    }

    /// A setting's text, or else the first of these variables that is set.
    pub fn text(&self, name: &str, variables: &[&str]) -> Option<String> {
        match self.config[name].as_str() {
            Some(text) if !text.is_empty() => Some(text.to_owned()),
            _ => self.variable(variables),
        }
    }

    /// A setting as it is, even if it is empty. One that is absent or of another type gives the default.
    pub fn get<T: DeserializeOwned + Default>(&self, name: &str) -> T {
        T::deserialize(&self.config[name]).unwrap_or_default()
    }

    pub fn variable(&self, names: &[&str]) -> Option<String> {
        names.iter().find_map(|name| self.variables.get(*name).cloned())
    }

    pub fn is_on(&self, name: &str, variables: &[&str]) -> bool {
        let in_environment =
            self.variable(variables).is_some_and(|text| text.eq_ignore_ascii_case("true") || text == "1");
        self.config[name] == true || in_environment
    }

    /// Whether this engine's backend has such a setting. `init` records the unset ones too.
    pub fn is_known(&self, name: &str) -> bool {
        self.config.get(name).is_some()
    }

    /// For a nested block that is not in the configuration.
    pub fn is_absent(&self) -> bool {
        !self.config.is_object()
    }

    /// The file that a setting or a variable names.
    pub fn path(&self, text: &str) -> PathBuf {
        match (text.strip_prefix("~/"), self.variables.get("HOME")) {
            (Some(inside), Some(home)) => Path::new(home).join(inside),
            _ => self.work_dir.join(text),
        }
    }

    pub fn list(&self, name: &str) -> Vec<String> {
        self.get(name)
    }

    /// The settings inside a nested block. The engines record one as an object or as a list of one.
    pub fn block(&self, name: &str) -> Self {
        let block = &self.config[name];
        Self { config: block.get(0).unwrap_or(block).clone(), ..self.clone() }
    }
}
