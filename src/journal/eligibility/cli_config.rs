//! Looks for `dev_overrides` in the engine's CLI configuration. Those files are in an older HCL that our
//! parser does not read, so this searches their text, and errs towards finding one.

use super::lock_file::Locked;
use crate::{ci::Env, sys::files};
use std::{fs, path::PathBuf};

/// The text of every file that either engine may read.
pub fn read(env: Env) -> Vec<String> {
    let paths = match env("TF_CLI_CONFIG_FILE").or_else(|| env("TERRAFORM_CONFIG")) {
        Some(path) => vec![path.into()],
        None => usual_paths(env),
    };
    let contents = paths.iter().filter(|path| path.is_file()).filter_map(|path| fs::read(path).ok());
    contents.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).collect()
}

fn usual_paths(env: Env) -> Vec<PathBuf> {
    let home = env("HOME").map(PathBuf::from).or_else(std::env::home_dir).unwrap_or_default();
    let opentofu =
        env("XDG_CONFIG_HOME").map_or_else(|| home.join(".config"), PathBuf::from).join("opentofu");
    let mut paths = vec![home.join(".terraformrc"), home.join(".tofurc"), opentofu.join("tofurc")];
    for directory in [home.join(".terraform.d"), opentofu] {
        let names = files::names_in(&directory);
        paths.extend(names.iter().filter(|name| name.contains(".tfrc")).map(|name| directory.join(name)));
    }
    paths
}

pub fn may_override(text: &str, provider: &Locked) -> bool {
    let Some((_, overrides)) = text.split_once("dev_overrides") else { return false };
    overrides.split(|c: char| c.is_whitespace() || "\"={".contains(c)).any(|word| provider.may_be(word))
}
