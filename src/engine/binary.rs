//! Which commands are engines, and where the real one is behind links, shims and wrappers.

use crate::{exit::Refusal, sys::files::identity};
use std::{
    env,
    ffi::OsStr,
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

pub const NAMES: [&str; 2] = ["terraform", "tofu"];

/// `terraform` and `tofu`, also with a version or `-bin` after the name, but not `terraform-docs`.
pub fn is_engine(program: impl AsRef<OsStr>) -> bool {
    let name = Path::new(&program).file_name().unwrap_or_default().to_string_lossy();
    let mut suffixes =
        ["terraform", "tofu", "opentofu"].iter().filter_map(|engine| name.strip_prefix(engine));
    suffixes.any(|suffix| {
        let version = suffix.trim_start_matches(['-', '_', '@', '.']).trim_start_matches('v');
        matches!(suffix, "" | "-bin") || version.starts_with(|c: char| c.is_ascii_digit())
    })
}

/// The command that a person types for this program. It does not say which engine that is: `identity.rs` does.
pub fn usual_name(program: &Path) -> &'static str {
    let is_named_tofu = program.file_name().is_some_and(|name| name.to_string_lossy().contains("tofu"));
    if is_named_tofu { "tofu" } else { "terraform" }
}

/// Beside a shim, a link with this suffix leads to the engine that the shim stands for.
pub const REAL: &str = "real";

/// Finds the engine that `program` means, passing over tfbelay itself and the wrappers in
/// `visited`, which have already led back here.
pub fn find(program: &OsStr, visited: &[PathBuf]) -> Result<PathBuf, Refusal> {
    let given = Path::new(program);
    let name = given.file_name().unwrap_or(program);
    let has_directory = name != program;
    if has_directory && !is_tfbelay(given) {
        let path = check_executable(given).map_err(|error| Refusal::cannot_start(given.display(), &error))?;
        return Ok(behind_wrapper(path));
    }
    let pinned = if has_directory { fs::read_link(given.with_extension(REAL)).ok() } else { None };
    let mut candidates: Vec<_> = pinned.into_iter().chain(on_path(name)).collect();
    // A visited script is a wrapper that would only lead back here. A visited binary is the engine itself, one
    // of whose provisioners is calling, so it stays as the last choice.
    candidates.retain(|path| !(visited.contains(path) && is_script(path)));
    candidates.sort_by_key(|path| visited.contains(path));
    let found = candidates.into_iter().next().map(behind_wrapper);
    found.ok_or_else(|| Refusal::cannot_start(name.display(), &io::ErrorKind::NotFound.into()))
}

/// Returns the absolute path.
fn check_executable(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    nix::unistd::access(&path, nix::unistd::AccessFlags::X_OK)?;
    Ok(path)
}

/// Every executable of this name on the PATH, other than tfbelay.
pub fn on_path(name: &OsStr) -> impl Iterator<Item = PathBuf> {
    let found = which::which_all(name).into_iter().flatten();
    found.filter(|path| !is_tfbelay(path)).filter_map(|path| std::path::absolute(path).ok())
}

/// This binary, or another install of it.
pub fn is_tfbelay(path: &Path) -> bool {
    let own = env::current_exe().ok().and_then(|own| identity(&own));
    (own.is_some() && identity(path) == own)
        || path.canonicalize().is_ok_and(|real| real.ends_with("tfbelay"))
}

/// setup-terraform and setup-opentofu put a script in the engine's place that passes no signal on
/// and copies stdout, which can be the whole state, into step outputs. Given that script, this returns
/// the real engine. Any other path stays as it is.
fn behind_wrapper(path: PathBuf) -> PathBuf {
    let (variable, real) = match path.file_name().and_then(OsStr::to_str) {
        Some("terraform") => ("TERRAFORM_CLI_PATH", "terraform-bin"),
        Some("tofu") => ("TOFU_CLI_PATH", "tofu-bin"),
        _ => return path,
    };
    let sibling = path.with_file_name(real);
    let named =
        env::var_os(variable).map(|directory| Path::new(&directory).join(real)).filter(|real| real.is_file());
    match named {
        Some(_) if sibling.is_file() && is_script(&path) => sibling,
        Some(named) if first_line(&path).contains("node") => named,
        None if sibling.is_file() && first_line(&path).contains("node") => sibling,
        _ => path,
    }
}

pub fn is_script(path: &Path) -> bool {
    !first_line(path).is_empty()
}

/// A script's `#!` line. Empty for a binary.
fn first_line(path: &Path) -> String {
    let mut start = Vec::new();
    let _ = File::open(path).and_then(|file| file.take(128).read_to_end(&mut start));
    let text = String::from_utf8_lossy(&start);
    text.lines().next().filter(|line| line.starts_with("#!")).unwrap_or_default().to_owned()
}

#[cfg(test)]
mod tests {
    use super::is_engine;

    #[test]
    fn engines_are_told_from_tools_named_after_them() {
        for name in
            ["terraform", "/opt/tofu", "terraform-bin", "terraform_1.5.7", "terraform0.11", "tofu-v1.9"]
        {
            assert!(is_engine(name), "{name}");
        }
        for name in
            ["terragrunt", "terraform-docs", "terraform.sh", "terraform-provider-aws_v5", "terraform/run"]
        {
            assert!(!is_engine(name), "{name}");
        }
    }
}
