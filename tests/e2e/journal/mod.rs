//! From journal to state: the replay against the engine's own result, and recovery after kills.

mod aws;
mod generator;
mod kills;
mod oracle;
mod rebuilt;
mod trouble;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

/// The planned actions at each address.
type Planned = BTreeMap<String, BTreeSet<String>>;

/// Reads the output of `plan -json` or `apply -json`.
fn planned_in(output: &str) -> Planned {
    let mut planned = Planned::new();
    for record in output.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
        if record["type"] == "planned_change" {
            let text = |value: &Value| value.as_str().unwrap().to_owned();
            let change = &record["change"];
            planned.entry(text(&change["resource"]["addr"])).or_default().insert(text(&change["action"]));
        }
    }
    planned
}

/// The report's `recovered`, each as `ACTION ADDRESS`.
fn recovered(report: &crate::support::Report) -> BTreeSet<String> {
    let changes = report["recovered"].as_array().unwrap().iter();
    changes
        .map(|it| format!("{} {}", it["action"].as_str().unwrap(), it["address"].as_str().unwrap()))
        .collect()
}
