//! Tells one project from another that has come to the same path.

use crate::{engine, sys::files};
use std::{fs, path::Path};

const SUFFIXES: [&str; 7] =
    [".tf", ".tofu", ".tf.json", ".tofu.json", ".tfvars", ".tfvars.json", "terragrunt.hcl"];

/// A digest of the root module's files and variable files. `None` for a directory that has none.
pub fn configuration_digest(work_dir: &Path) -> Option<String> {
    let mut digests = Vec::new();
    for name in files::names_in(work_dir) {
        let path = work_dir.join(&name);
        // A variable file can be a pipe, which only the engine may read.
        if SUFFIXES.iter().any(|suffix| name.ends_with(suffix)) && path.is_file() {
            digests.push(engine::digest(fs::read(path).unwrap_or_default()));
        }
    }
    if digests.is_empty() { None } else { Some(engine::digest(digests.concat())) }
}
