//! Whether a remote state shows the apply that has just succeeded.

use crate::{
    engine::{ledger::Ledger, output::Counts, snapshot::Snapshot},
    report::compare::Evidence,
    rundir::format::{finding::Finding, losses::Losses},
};
use std::time::Duration;

/// The engine saves in mid-apply at most this often.
const SAVE_INTERVAL: Duration = Duration::from_secs(20);

/// Whether the apply must have changed the state.
pub fn is_due(ledger: &Ledger) -> bool {
    let changed = ledger.counts != Counts::default()
        || ledger.started_a_change()
        || ledger.outputs_planned == Some(true);
    ledger.completed && changed
}

/// `None` when the state shows all of it. `took` is how long the engine ran.
pub fn judge(ledger: &Ledger, before: Option<&Snapshot>, now: &Snapshot, took: Duration) -> Option<Finding> {
    let evidence = Evidence {
        now: Some(&now.objects),
        before: before.map(|before| &before.objects),
        ended_by_itself: true,
        fresh: true,
        ..Evidence::default()
    };
    let losses = Losses::find(ledger, evidence);
    let untracked = losses.untracked.into_iter().map(|object| object.address);
    let missing: Vec<_> =
        untracked.chain(losses.unrecorded.into_iter().map(|change| change.address)).collect();
    if !missing.is_empty() && before.is_some_and(|before| has_later_write(ledger, before, now, took)) {
        return Some(Finding::WrittenAgain { missing });
    }
    let unchanged = before.is_some_and(|before| before.summary == now.summary);
    if !missing.is_empty() || (unchanged && counts_show_other_addresses(ledger, now)) {
        Some(Finding::ObjectsNotShown)
    } else if unchanged && ledger.outputs_planned == Some(true) {
        Some(Finding::OutputsNotShown)
    } else if unchanged {
        Some(Finding::Unchanged {
            addresses: ledger.updated.iter().chain(ledger.created.keys()).cloned().collect(),
        })
    } else if before.is_none() && !shows_by_its_objects(ledger) {
        Some(Finding::NoBaselineToCompare)
    } else {
        None
    }
}

/// Imports, and all changes under -concise, are only counted. An object that is made again can come out just as it
/// was, so only a count that needs other addresses than those in `state` proves that a write is missing.
fn counts_show_other_addresses(ledger: &Ledger, state: &Snapshot) -> bool {
    let Counts { added, destroyed, imported, .. } = ledger.counts;
    let has_new_address = added > state.objects.objects().count()
        || ledger.to_create.iter().any(|address| state.objects.at(address).is_empty());
    imported > 0 || (!ledger.started_a_change() && (has_new_address || destroyed > added))
}

/// Whether the apply has added or removed an address. A replacement may look just like the old object.
fn shows_by_its_objects(ledger: &Ledger) -> bool {
    !ledger.created.keys().eq(ledger.deleted.keys())
}

/// Each write raises the serial by one. It has risen too far for this run's writes alone.
fn has_later_write(ledger: &Ledger, before: &Snapshot, now: &Snapshot, took: Duration) -> bool {
    let serial = |snapshot: &Snapshot| snapshot.serial().unwrap_or(0);
    let changes = ledger.created.len() + ledger.updated.len() + ledger.deleted.len();
    let writes_on_the_way = (took.as_secs() / SAVE_INTERVAL.as_secs()).min(changes as u64);
    serial(now) > serial(before) + writes_on_the_way + 1
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::{inventory::holding, ledger, state::Summary};

    #[test]
    fn with_no_baseline_only_an_added_or_removed_address_shows_the_apply() {
        let now = Snapshot { summary: None, objects: holding(&[("a", r#"{"id":"1"}"#)]) };
        let judged = |lines: &str| {
            let ledger = ledger::of(&format!("{lines}Apply complete! Resources: 1 added.\n"));
            judge(&ledger, None, &now, Duration::ZERO)
        };
        let created = "x.a: Creation complete after 0s [id=1]\n";
        assert_eq!(judged(created), None);
        let replaced = format!("x.a: Destruction complete after 0s\n{created}");
        for lines in ["", "x.a: Modifications complete after 0s [id=1]\n", &replaced] {
            assert_eq!(judged(lines), Some(Finding::NoBaselineToCompare), "{lines}");
        }
    }

    #[test]
    fn with_no_progress_lines_an_unchanged_state_fails_only_if_its_addresses_must_differ() {
        let state = Snapshot { summary: None, objects: holding(&[("a", r#"{"id":"1"}"#)]) };
        for (plan, counts, fails) in [
            ("  # x.a will be created\n", "1 added, 0 changed, 0 destroyed", false),
            ("  # x.a must be replaced\n", "1 added, 0 changed, 1 destroyed", false),
            ("  # x.b will be created\n", "1 added, 0 changed, 0 destroyed", true),
            ("", "1 added, 0 changed, 0 destroyed", false),
            ("", "2 added, 0 changed, 0 destroyed", true),
            ("", "0 added, 0 changed, 1 destroyed", true),
        ] {
            let ledger = ledger::of(&format!("{plan}\nApply complete! Resources: {counts}.\n"));
            let expected =
                if fails { Finding::ObjectsNotShown } else { Finding::Unchanged { addresses: Vec::new() } };
            assert_eq!(
                judge(&ledger, Some(&state), &state, Duration::ZERO),
                Some(expected),
                "{plan}{counts}"
            );
        }
    }

    #[test]
    fn a_removed_output_proves_nothing_about_an_unchanged_state() {
        let ledger = ledger::of(
            "Changes to Outputs:\n  - region = \"x\" -> null\n\nDestroy complete! Resources: 0 destroyed.\n",
        );
        assert!(ledger.completed && ledger.outputs_planned.is_some() && !is_due(&ledger));
    }

    #[test]
    fn a_state_that_was_written_again_is_not_the_runs_failure() {
        let ledger =
            ledger::of("x.a: Creation complete after 0s [id=1]\nApply complete! Resources: 1 added.\n");
        let empty_at = |serial| Snapshot {
            summary: Some(Summary { serial, ..Summary::default() }),
            objects: holding(&[]),
        };
        let after = |serial, seconds| {
            judge(&ledger, Some(&empty_at(5)), &empty_at(serial), Duration::from_secs(seconds))
        };
        assert_eq!(after(5, 1), Some(Finding::ObjectsNotShown));
        assert_eq!(after(6, 1), Some(Finding::ObjectsNotShown));
        assert_eq!(after(7, 1), Some(Finding::WrittenAgain { missing: vec!["x.a".into()] }));
        assert_eq!(after(7, 30), Some(Finding::ObjectsNotShown));
    }
}
