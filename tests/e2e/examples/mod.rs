//! Takes the commands out of the files in `ci-examples/`, and runs them under a replay of each system's stop.

mod atlantis;
mod azure;
mod buildkite;
mod concourse;
mod gitlab;
mod jenkins;
mod kubernetes;
mod lint;
mod local;
pub mod site;

use std::{
    fs,
    path::{Path, PathBuf},
};

use yaml_rust2::{Yaml, YamlLoader};

fn path(example: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("ci-examples").join(example)
}

fn text(example: &str) -> String {
    fs::read_to_string(path(example)).unwrap()
}

/// The file's last YAML document.
fn yaml(example: &str) -> Yaml {
    YamlLoader::load_from_str(&text(example)).unwrap().pop().unwrap()
}

/// A list, which may be left out.
fn list(node: &Yaml) -> &[Yaml] {
    node.as_vec().map_or(&[], Vec::as_slice)
}

#[track_caller]
fn string(node: &Yaml) -> &str {
    node.as_str().unwrap()
}

fn strings(node: &Yaml) -> Vec<&str> {
    list(node).iter().map(string).collect()
}

/// A map of variables, which may be left out.
fn variables(node: &Yaml) -> impl Iterator<Item = (&str, &str)> {
    node.as_hash().into_iter().flatten().map(|(name, value)| (string(name), string(value)))
}
