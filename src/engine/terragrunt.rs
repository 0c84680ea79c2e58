//! How a Terragrunt tree is laid out. A *unit* is a directory with a `terragrunt.hcl`. Terragrunt copies it into
//! a cache below that directory, and runs the engine there.

use crate::sys::files;
use std::path::{Path, PathBuf};
use walkdir::{DirEntry, WalkDir};

const CACHE: &str = ".terragrunt-cache";
/// Holds the units that Terragrunt has generated from a stack.
const STACK: &str = ".terragrunt-stack";
const CONFIGURATIONS: [&str; 2] = ["terragrunt.hcl", "terragrunt.hcl.json"];
const DATA_DIR: &str = ".terraform";

/// The directory that a person knows: the unit's own for a path in its cache, and otherwise the path itself.
pub fn outside_cache(work_dir: &Path) -> &Path {
    let cache = work_dir.ancestors().filter(|directory| directory.ends_with(CACHE)).last();
    cache.and_then(Path::parent).unwrap_or(work_dir)
}

/// The unit for which an engine ran in `work_dir`, if there is one.
pub fn unit_of(work_dir: &Path) -> Option<&Path> {
    Some(outside_cache(work_dir)).filter(|directory| has_configuration(directory))
}

/// The units in `top` and below it, in the order of their paths.
pub fn units_below(top: &Path) -> Vec<PathBuf> {
    let may_hold_units = |entry: &DirEntry| {
        let name = entry.file_name().to_string_lossy();
        let is_hidden = (name.starts_with('.') && name != STACK) || name == "node_modules";
        entry.depth() == 0 || (entry.file_type().is_dir() && !is_hidden)
    };
    let directories =
        WalkDir::new(top).sort_by_file_name().into_iter().filter_entry(may_hold_units).flatten();
    let configured: Vec<_> =
        directories.map(DirEntry::into_path).filter(|it| has_configuration(it)).collect();
    // Older trees give the same name to the file that their units include.
    let is_only_included = |directory: &PathBuf| {
        let has_units_below =
            configured.iter().any(|other| other != directory && other.starts_with(directory));
        has_units_below && !has_module(directory) && !has_been_used(directory)
    };
    configured.iter().filter(|directory| !is_only_included(directory)).cloned().collect()
}

/// Whether Terragrunt has run the engine for this unit in this checkout.
fn has_been_used(unit: &Path) -> bool {
    unit.join(CACHE).is_dir() || unit.join(DATA_DIR).is_dir()
}

/// Where `init` has last run for this unit. The cache keeps a directory for each source that the unit has had.
pub fn initialised_directory(unit: &Path) -> Option<PathBuf> {
    let cached = WalkDir::new(unit.join(CACHE)).into_iter().filter_entry(|entry| {
        entry.file_type().is_dir() && entry.file_name() != DATA_DIR && entry.file_name() != ".git"
    });
    let directories = cached.flatten().map(DirEntry::into_path).chain([unit.to_owned()]);
    let with_time =
        |directory: PathBuf| Some((directory.join(DATA_DIR).metadata().ok()?.modified().ok()?, directory));
    directories.filter_map(with_time).max().map(|(_, directory)| directory)
}

fn has_configuration(directory: &Path) -> bool {
    CONFIGURATIONS.iter().any(|name| directory.join(name).is_file())
}

fn has_module(directory: &Path) -> bool {
    let is_source = |name: &String| [".tf", ".tofu", ".tf.json"].iter().any(|suffix| name.ends_with(suffix));
    files::names_in(directory).iter().any(is_source)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs;

    #[test]
    fn units_are_found_by_their_own_paths() {
        let tree = tempfile::tempdir().unwrap();
        let cached = "app/.terragrunt-cache/a/b";
        for directory in ["", "app", "app/dns", cached, ".terragrunt-stack/db", ".git/x"] {
            fs::create_dir_all(tree.path().join(directory)).unwrap();
            fs::write(tree.path().join(directory).join("terragrunt.hcl"), "").unwrap();
        }
        let (app, cached) = (tree.path().join("app"), tree.path().join(cached));
        fs::create_dir(cached.join(".terraform")).unwrap();

        let expected = [".terragrunt-stack/db", "app", "app/dns"].map(|unit| tree.path().join(unit));
        assert_eq!(units_below(tree.path()), expected);
        assert_eq!(unit_of(&cached), Some(&*app));
        assert_eq!(initialised_directory(&app), Some(cached));
        assert_eq!(initialised_directory(&app.join("dns")), None);
        assert_eq!(unit_of(&tree.path().join(".git")), None);
    }
}
