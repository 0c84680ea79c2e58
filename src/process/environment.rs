//! The variables through which tfbelay processes know of each other. None is for users to set.

use crate::{
    ci::process_env,
    engine::{self, args::Invocation, client},
};
use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
};

/// The socket of the tfbelay that supervises the script around this process.
pub const OUTER: &str = "TFBELAY_OUTER";
/// The supervisors around this process, which a `recover` must not stop and wait for.
const WITHIN: &str = "TFBELAY_WITHIN";
/// The engine call that is under way, and the programs that were started for it. See [`RecursionGuard`].
const CALL: &str = "TFBELAY_CALL";
/// Tells a `recover` or a `report` that it works on one Terragrunt unit, for the tfbelay that started it.
pub const UNIT: &str = "TFBELAY_UNIT";
/// Starts the name of a directory of shims.
pub const SHIMS: &str = "tfbelay-shims-";

pub fn is_within(supervisor: &str) -> bool {
    process_env(WITHIN).is_some_and(|ids| ids.split(' ').any(|id| id == supervisor))
}

pub fn enter(supervisor: &str, command: &mut Command) {
    command.env(WITHIN, format!("{supervisor} {}", process_env(WITHIN).unwrap_or_default()).trim_end());
}

/// Hides the script's tfbelay and its shims from an engine. If a provisioner starts another engine, that
/// one is not a call of the script, and runs as it would bare.
pub fn leave_script(command: &mut Command) {
    command.env_remove(OUTER).env_remove("TFBELAY_REPORT");
    let Some(inherited) = env::var_os("PATH") else { return };
    let (shims, others): (Vec<PathBuf>, Vec<PathBuf>) =
        env::split_paths(&inherited).partition(|directory| holds_shims(directory));
    if !shims.is_empty()
        && let Ok(path) = env::join_paths(others)
    {
        command.env("PATH", path);
    }
}

fn holds_shims(directory: &Path) -> bool {
    directory.file_name().is_some_and(|name| name.to_string_lossy().starts_with(SHIMS))
}

/// Notices a wrapper that, asked for the engine, finds tfbelay again.
#[derive(Clone)]
pub struct RecursionGuard {
    call: String,
    visited: Vec<PathBuf>,
}

impl RecursionGuard {
    pub fn check(cwd: &Path, invocation: &Invocation) -> Self {
        let call = engine::digest(format!("{cwd:?} {:?} {}", invocation.chdir, invocation.command));
        let earlier =
            process_env(CALL).and_then(|text| serde_json::from_str::<(String, Vec<PathBuf>)>(&text).ok());
        let visited = match earlier {
            Some((earlier_call, visited)) if earlier_call == call => visited,
            _ => Vec::new(),
        };
        Self { call, visited }
    }

    pub fn visited(&self) -> &[PathBuf] {
        &self.visited
    }

    /// Whether this very call is supervised already, or is one of a supervisor's own.
    pub fn has_looped(&self) -> bool {
        !self.visited.is_empty() || client::is_calling()
    }

    pub fn pass_on(&self, engine: &Path, command: &mut Command) {
        let visited: Vec<_> =
            self.visited.iter().map(PathBuf::as_path).chain([engine]).map(Path::to_string_lossy).collect();
        command.env(CALL, serde_json::json!([self.call, visited]).to_string());
    }
}
