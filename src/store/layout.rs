//! The names in a store, below one state's prefix:
//!
//! ```text
//! v1/runs/RUN/NUMBER   the pieces of an unfinished run
//! v1/plans/DIGEST      empty; a saved plan that was half applied
//! v1/cut-short/RUN     the note of a run whose stop cut slow creates short
//! v1/probes/RANDOM     empty and short-lived; written to read the store's clock
//! ```

use super::bucket::Entry;
use std::collections::{BTreeMap, BTreeSet};

const VERSION: u32 = 1;

pub fn run(id: &str) -> String {
    format!("v{VERSION}/runs/{id}")
}

pub fn piece(id: &str, number: u64) -> String {
    format!("{}/{number:08}", run(id))
}

pub fn spent_plan(digest: &str) -> String {
    format!("v{VERSION}/plans/{digest}")
}

pub fn notes() -> String {
    format!("v{VERSION}/cut-short")
}

pub fn note(run_id: &str) -> String {
    format!("{}/{run_id}", notes())
}

pub fn new_probe() -> String {
    format!("v{VERSION}/probes/{:016x}", fastrand::u64(..))
}

/// A run's pieces, by number.
pub type Pieces = BTreeMap<u64, Entry>;

/// What a listing holds.
#[derive(Debug, Default, PartialEq)]
pub struct Contents {
    /// By the run's ID, and so oldest first.
    pub runs: BTreeMap<String, Pieces>,
    pub spent_plans: BTreeSet<String>,
    /// The IDs of the runs that have left a note.
    pub notes: BTreeSet<String>,
    /// The folder of a later version of this layout, if there is one.
    pub newer: Option<String>,
}

impl Contents {
    /// Names that tfbelay would not write, such as a file manager's, are passed over.
    pub fn of(entries: Vec<Entry>) -> Self {
        let mut contents = Self::default();
        for entry in entries {
            let name = entry.name.clone();
            let parts: Vec<&str> = name.split('/').collect();
            let Some(Ok(version)) = parts[0].strip_prefix('v').map(str::parse::<u32>) else { continue };
            match parts[1..] {
                _ if version > VERSION => contents.newer = Some(parts[0].to_owned()),
                ["plans", digest] => drop(contents.spent_plans.insert(digest.to_owned())),
                ["cut-short", id] if is_plain_name(id) => drop(contents.notes.insert(id.to_owned())),
                ["runs", id, number] if is_plain_name(id) => {
                    if let Ok(number) = number.parse::<u32>()
                        && name == piece(id, number.into())
                    {
                        contents.runs.entry(id.to_owned()).or_default().insert(number.into(), entry);
                    }
                }
                _ => {}
            }
        }
        contents
    }
}

/// Whether a stored name is safe as one part of a local path.
pub fn is_plain_name(name: &str) -> bool {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
    (1..=100).contains(&name.len()) && !name.starts_with(['.', '-']) && name.bytes().all(plain)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listing_gives_runs_and_plans_and_passes_over_other_names() {
        let names = [
            piece("a", 1),
            piece("a", 0),
            spent_plan("abc"),
            new_probe(),
            "v1/runs/a/.DS_Store".into(),
            "v1/runs/a/2".into(),
            "v1/runs/../00000000".into(),
            "notes.txt".into(),
        ];
        let entry = |name| Entry { name, size: 0, written: std::time::UNIX_EPOCH };
        let contents = Contents::of(names.map(entry).into());
        assert_eq!(contents.runs.keys().collect::<Vec<_>>(), ["a"]);
        assert_eq!(contents.runs["a"].keys().collect::<Vec<_>>(), [&0, &1]);
        assert_eq!(contents.spent_plans, ["abc".to_owned()].into());
        assert_eq!(contents.newer, None);
        assert_eq!(Contents::of(vec![entry("v2/anything".into())]).newer.as_deref(), Some("v2"));
    }
}
