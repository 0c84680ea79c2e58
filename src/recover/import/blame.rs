//! Works out which objects a failed plan of imports failed on, and why.
//!
//! A provider's refusal to import comes with no address. The engine's own log has one for each error, so the
//! plan is run with that log on. An error that nothing ties to an object is never blamed on an id.

use super::importer::Candidate;
use crate::engine::{
    address,
    failure::Failure,
    output::json::{self, Diagnostic},
};
use std::collections::{BTreeMap, BTreeSet};

/// The file of `import` blocks. Of two blocks for one address the engine blames the later, so it sorts last.
pub const FILE: &str = "zzz_tfbelay_import.tf";
const LINES_IN_A_BLOCK: usize = 4;

const OWN_BLOCK: &str = "Duplicate import configuration for ";
const PENDING_MOVE: &str = "Moved resource instances excluded";

/// What the configuration has that rules out a plan of nothing but tfbelay's imports.
#[derive(Debug, Default, PartialEq)]
pub struct Obstacles {
    /// The addresses for which it has an `import` block of its own.
    pub own_blocks: BTreeSet<String>,
    /// The addresses of its moves that are not applied yet. The engine refuses targets that leave those out.
    pub moving: BTreeSet<String>,
}

impl Obstacles {
    /// Returns whether any of them is new.
    pub fn add(&mut self, found: Self) -> bool {
        let is_known = found.own_blocks.is_subset(&self.own_blocks) && found.moving.is_subset(&self.moving);
        self.own_blocks.extend(found.own_blocks);
        self.moving.extend(found.moving);
        !is_known
    }
}

#[derive(Debug, PartialEq)]
pub enum Blame {
    /// The cause for each object that failed, by its address.
    Objects(BTreeMap<String, String>),
    Configuration(Obstacles),
    WholePlan(Failure),
}

/// The content of [`FILE`]. Each object has the same number of lines, so that an error's line tells whose it is.
pub fn blocks(objects: &[Candidate], obstacles: &Obstacles) -> String {
    let block = |object: &Candidate| {
        if obstacles.own_blocks.contains(&object.address) {
            "\n".repeat(LINES_IN_A_BLOCK)
        } else {
            address::import_block(&object.address, &object.id)
        }
    };
    objects.iter().map(block).collect()
}

/// `stdout` is that of `plan -json`, and `log` is the engine's log. `None` if the output has no error.
pub fn find(objects: &[Candidate], stdout: &str, log: &str) -> Option<Blame> {
    let errors: Vec<_> = stdout.lines().filter_map(json::error_in).collect();
    let obstacles = obstacles_in(&errors, objects);
    if obstacles != Obstacles::default() {
        return Some(Blame::Configuration(obstacles));
    }
    let mut causes = BTreeMap::new();
    for error in &errors {
        for object in named_among(error, objects) {
            causes.entry(object.address.clone()).or_insert_with(|| failure(error, true).heading);
        }
    }
    for (address, summary) in log.lines().filter_map(logged_error) {
        let mut alike = errors.iter().filter(|error| error.summary.lines().next() == Some(summary));
        if let Some(error) = alike.next().filter(|_| objects.iter().any(|it| it.address == address)) {
            // Where errors differ only in their detail, nothing tells whose is whose.
            let detail_is_its_own = alike.all(|other| other.detail == error.detail);
            causes.entry(address).or_insert_with(|| failure(error, detail_is_its_own).heading);
        }
    }
    if causes.is_empty() {
        return Some(Blame::WholePlan(failure(errors.first()?, false)));
    }
    Some(Blame::Objects(causes))
}

fn obstacles_in(errors: &[Diagnostic], objects: &[Candidate]) -> Obstacles {
    let mut obstacles = Obstacles::default();
    for error in errors {
        if let Some(rest) = error.summary.strip_prefix(OWN_BLOCK) {
            // Terraform leaves an instance's key out of the summary. OpenTofu may point at the configuration's block.
            let in_summary = quoted_address(rest);
            let named = named_among(error, objects).into_iter();
            let named = named.chain(objects.iter().filter(|it| Some(&it.address) == in_summary.as_ref()));
            obstacles.own_blocks.extend(named.map(|object| object.address.clone()));
        } else if error.summary.starts_with(PENDING_MOVE) {
            let targets = error.detail.lines().filter_map(|line| line.trim().strip_prefix("-target="));
            obstacles.moving.extend(targets.filter_map(quoted_address));
        }
    }
    obstacles
}

/// From `"x.y[\"key\"]"`.
fn quoted_address(text: &str) -> Option<String> {
    Some(address::canonical(&serde_json::from_str::<String>(text).ok()?))
}

/// From `[ERROR] vertex "x.y[\"key\"]" error: SUMMARY`.
fn logged_error(line: &str) -> Option<(String, &str)> {
    let (_, rest) = line.split_once("[ERROR] vertex ")?;
    let mut strings = serde_json::Deserializer::from_str(rest).into_iter::<String>();
    let name = strings.next()?.ok()?;
    Some((address::canonical(&name), rest[strings.byte_offset()..].strip_prefix(" error: ")?))
}

fn named_among<'a>(error: &Diagnostic, objects: &'a [Candidate]) -> Vec<&'a Candidate> {
    if let Some(range) = error.range.as_ref().filter(|range| range.filename == FILE) {
        return objects.get(range.start.line.saturating_sub(1) / LINES_IN_A_BLOCK).into_iter().collect();
    }
    let mut named: Vec<String> = error.address.iter().map(|text| address::canonical(text)).collect();
    // The engine's own errors about an import name its address in their detail.
    if error.summary.contains(" import") {
        let starts = error.detail.match_indices([' ', '"']).map(|(at, _)| &error.detail[at + 1..]);
        named.extend(starts.filter_map(address::parse).map(|parsed| parsed.address));
    }
    objects.iter().filter(|object| named.contains(&object.address)).collect()
}

/// The detail of an error that points into the configuration can quote its values, so it is left out.
fn failure(error: &Diagnostic, with_detail: bool) -> Failure {
    let detail = error.detail.split_whitespace().collect::<Vec<_>>().join(" ");
    let is_shown = with_detail && error.range.is_none() && !detail.is_empty();
    let separator = if is_shown { ": " } else { "\n" };
    Failure::classify("", &format!("Error: {}{separator}{detail}", error.summary))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::failure::FailureKind;
    use serde_json::{Value, json};

    fn blame(errors: &[Value], log: &str) -> Blame {
        let objects = ["x.a", "x.a_b", "x.c[\"k\"]"].map(|it| Candidate {
            address: it.into(),
            id: "1".into(),
            listed_id: None,
            is_given: false,
        });
        let mut stdout = String::new();
        for mut error in errors.iter().cloned() {
            error["severity"] = "error".into();
            stdout += &format!("{}\n", json!({"diagnostic": error}));
        }
        find(&objects, &stdout, log).unwrap()
    }

    fn causes(pairs: &[(&str, &str)]) -> Blame {
        Blame::Objects(
            pairs.iter().map(|(address, cause)| (address.to_string(), cause.to_string())).collect(),
        )
    }

    #[test]
    fn an_error_is_tied_to_its_object_by_its_place_its_text_or_the_log() {
        let placed = json!({"summary": "No block", "range": {"filename": FILE, "start": {"line": 6}}});
        assert_eq!(blame(&[placed], ""), causes(&[("x.a_b", "No block")]));

        let named = json!({"summary": "Cannot import", "detail": "to \"x.a_b\", no."});
        assert_eq!(blame(&[named], ""), causes(&[("x.a_b", "Cannot import: to \"x.a_b\", no")]));

        let log = "T [ERROR] vertex \"x.c[\\\"k\\\"]\" error: Bad id\nT [ERROR] vertex \"x.c (expand)\" error: Bad id";
        let bare = |detail: &str| json!({"summary": "Bad id", "detail": detail});
        assert_eq!(blame(&[bare("too short")], log), causes(&[("x.c[\"k\"]", "Bad id: too short")]));
        assert_eq!(blame(&[bare("too short"), bare("too long")], log), causes(&[("x.c[\"k\"]", "Bad id")]));
    }

    #[test]
    fn a_pending_move_and_the_configurations_own_block_are_blamed_on_no_id() {
        let detail = "Add these:\n  -target=\"x.old\"\n  -target=\"module.m[\\\"k\\\"].x.new\"\n\nNote that";
        let moved = json!({"summary": "Moved resource instances excluded by targeting", "detail": detail});
        let place = json!({"filename": FILE, "start": {"line": 5}});
        let by_place = json!({"summary": "Duplicate import configuration for \"x\"", "range": place});
        let by_summary = json!({"summary": format!("{OWN_BLOCK}{:?}", "x.c[\"k\"]")});
        let expected = Obstacles {
            own_blocks: ["x.a_b", "x.c[\"k\"]"].map(String::from).into(),
            moving: ["x.old", "module.m[\"k\"].x.new"].map(String::from).into(),
        };
        assert_eq!(blame(&[moved, by_place, by_summary], ""), Blame::Configuration(expected));
    }

    #[test]
    fn an_error_of_the_whole_plan_is_blamed_on_no_id() {
        let error = json!({"summary": "No value for required variable", "detail": "x.a needs it"});
        let found = blame(&[error], "T [ERROR] vertex \"var.n\" error: No value for required variable");
        assert!(matches!(found, Blame::WholePlan(failure) if failure.kind == FailureKind::NeedsVariables));
    }
}
