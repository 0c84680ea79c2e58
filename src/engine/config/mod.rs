//! Reads a configuration without evaluating it, for what a provider's calls do not say about a resource.

mod json;
pub mod load;
pub mod lock_file;
pub mod syntax;

pub use syntax::{Block, Module, literal_key};

use std::{collections::BTreeMap, io, path::PathBuf};

/// Every module of a configuration, with its override files merged in.
#[derive(Debug, Default)]
pub struct Config {
    /// By the names of the calls that lead to the module: `""` is the root, and `a.b` is `module.a.module.b`.
    pub modules: BTreeMap<String, Module>,
    pub opentofu: bool,
}

/// None of these quotes a file's content.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{} cannot be read: {source}", path.display())]
    Unreadable { path: PathBuf, source: io::Error },
    #[error("tfbelay cannot parse line {line} of {file}")]
    Syntax { file: String, line: usize },
    #[error("module {0} is not installed")]
    NotInstalled(String),
    #[error("tfbelay cannot look into the saved plan, which may be encrypted")]
    ClosedPlan,
}

/// The key of the module that the module `parent` calls as `name`.
pub fn child_key(parent: &str, name: &str) -> String {
    if parent.is_empty() { name.to_owned() } else { format!("{parent}.{name}") }
}

/// What goes before the address of a block in this module, such as `module.a.module.b.`.
pub fn module_prefix(key: &str) -> String {
    key.split('.').filter(|name| !name.is_empty()).map(|name| format!("module.{name}.")).collect()
}

impl Config {
    /// The key of the module that calls this one, and its `module` block. `None` for the root.
    pub fn call_of<'a>(&self, key: &'a str) -> Option<(&'a str, &Block)> {
        let (parent, name) = key.rsplit_once('.').unwrap_or(("", key));
        Some((parent, self.find(parent, &format!("module.{name}"))?))
    }

    /// A block of a module, by its `Block::name`.
    pub fn find(&self, module: &str, name: &str) -> Option<&Block> {
        self.modules.get(module)?.find(name)
    }
}
