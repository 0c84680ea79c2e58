//! Whether the baseline of a stored run that has `pulled_during_the_run` can stand for the state that its engine read.
//!
//! Someone may have forced the engine's lock open and applied, all before that pull was answered. The answer is then
//! their state, and a push over it would undo their work.

use crate::engine::{
    inventory::{Object, is_output},
    ledger::Ledger,
    output::Action,
    snapshot::Snapshot,
};
use std::collections::BTreeSet;

/// What is known of the time at which the baseline was pulled.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pulled {
    BeforeEngine,
    /// A look that began after the answer found the engine's lock. A lock that was forced open never comes back.
    UnderEnginesLock,
    /// The engine was running, and nothing shows that it still had its lock.
    DuringTheRun,
}

/// Whether `rescued` may be pushed over a backend that still holds `baseline`.
pub fn is_trusted(baseline: &Snapshot, pulled: Pulled, rescued: &Snapshot, ledger: &Ledger) -> bool {
    if pulled == Pulled::BeforeEngine {
        return true;
    }
    // The engine raises the serial that it read before it tries to write. A lower serial proves nothing, since
    // each failed write raises it again.
    if baseline.saved_serial().is_some() && baseline.serial() >= rescued.serial() {
        return false;
    }
    if pulled == Pulled::UnderEnginesLock {
        // A job with `-lock=false` can still have written.
        return !has_a_stranger(baseline, rescued, ledger);
    }
    let differences = baseline.objects.differences(&rescued.objects);
    differences.iter().all(|at| loses_nothing_at(at, baseline, rescued, ledger))
}

/// Whether the baseline has an object that the rescued state lacks, and that the engine did not change.
fn has_a_stranger(baseline: &Snapshot, rescued: &Snapshot, ledger: &Ledger) -> bool {
    // Objects are matched by identity alone, since the run may have moved them.
    let in_rescued: BTreeSet<_> = rescued.objects.objects().map(|(_, object)| object.identity).collect();
    baseline
        .objects
        .objects()
        .any(|(at, object)| !is_output(at) && !in_rescued.contains(&object.identity) && !ledger.mentions(at))
}

/// Whether a push would only add what the engine created here, and drop what it destroyed. An update or a refresh
/// does not count, because it could hide another job's change to the same object.
fn loses_nothing_at(at: &str, baseline: &Snapshot, rescued: &Snapshot, ledger: &Ledger) -> bool {
    let (before, after) = (baseline.objects.at(at), rescued.objects.at(at));
    if is_output(at) {
        return before.is_empty();
    }
    // An id that outlasts a replacement, as a password's "none" does, could also be that of another job's object.
    let was_destroyed = |old: &Object| match ledger.deleted.get(at) {
        Some(Some(id)) => id != "none" && old.has_label(id) && !rescued.objects.tracks(at, old),
        _ => false,
    };
    let has_created =
        ledger.created.contains_key(at) || ledger.open.contains_key(&(at.to_owned(), Action::Create));
    before.iter().all(|old| rescued.objects.holds(at, old) || was_destroyed(old))
        && after.iter().all(|new| baseline.objects.holds(at, new) || has_created)
}

#[cfg(test)]
mod tests {
    use super::{Pulled::*, *};
    use crate::engine::{inventory::holding, ledger, state::Summary};

    const A: (&str, &str) = ("a", r#"{"id":"a"}"#);
    const A_UPDATED: (&str, &str) = ("a", r#"{"id":"a","size":2}"#);
    const A_REPLACED: (&str, &str) = ("a", r#"{"id":"second"}"#);
    const B: (&str, &str) = ("b", r#"{"id":"b"}"#);

    const CREATES_B: &str = "x.b: Creation complete after 0s [id=b]\n";
    const UPDATES_A: &str = "x.a: Modifications complete after 0s [id=a]\n";
    const DESTROYS_A: &str = "x.a: Destroying... [id=a]\nx.a: Destruction complete after 0s\n";

    fn state(serial: u64, objects: &[(&str, &str)]) -> Snapshot {
        let summary = Summary { lineage: "l".into(), serial, resources: None };
        Snapshot { summary: Some(summary), objects: holding(objects) }
    }

    fn trusts(pulled: Pulled, baseline: &[(&str, &str)], rescued: &[(&str, &str)], output: &str) -> bool {
        is_trusted(&state(2, baseline), pulled, &state(3, rescued), &ledger::of(output))
    }

    #[test]
    fn with_no_proof_of_the_lock_the_engines_own_creates_and_destroys_are_trusted() {
        assert!(trusts(DuringTheRun, &[A], &[A, B], CREATES_B));
        assert!(trusts(DuringTheRun, &[A], &[A, B], "x.b: Creating...\n"));
        assert!(trusts(DuringTheRun, &[A], &[], DESTROYS_A));
        let replaces_a = format!("{DESTROYS_A}x.a: Creation complete after 0s [id=second]\n");
        assert!(trusts(DuringTheRun, &[A], &[A_REPLACED], &replaces_a));
    }

    #[test]
    fn with_no_proof_of_the_lock_any_other_difference_may_be_another_jobs() {
        assert!(!trusts(DuringTheRun, &[A_UPDATED], &[A, B], CREATES_B), "they updated a");
        assert!(!trusts(DuringTheRun, &[], &[A, B], CREATES_B), "they removed a");
        assert!(!trusts(DuringTheRun, &[], &[A_UPDATED], UPDATES_A), "they removed what we updated");
        assert!(!trusts(DuringTheRun, &[A], &[B], CREATES_B), "they added a");
        assert!(!trusts(DuringTheRun, &[A_REPLACED], &[], DESTROYS_A), "they replaced what we destroyed");
        let their_b = ("b", r#"{"id":"theirs"}"#);
        assert!(!trusts(DuringTheRun, &[their_b], &[B], CREATES_B), "both created b");
        assert!(!trusts(DuringTheRun, &[A], &[A_UPDATED], UPDATES_A), "both updated a");
        let replaces_a = format!("{DESTROYS_A}x.a: Creation complete after 0s [id=a]\n");
        assert!(
            !trusts(DuringTheRun, &[A], &[A_UPDATED], &replaces_a),
            "both replaced a, which keeps its id"
        );
        let password = ("a", r#"{"id":"none"}"#);
        assert!(!trusts(DuringTheRun, &[password], &[], &DESTROYS_A.replace("id=a", "id=none")));
    }

    #[test]
    fn with_no_proof_of_the_lock_an_output_may_only_be_added() {
        let with_outputs = |serial: u64, outputs: &str| {
            let text = format!(
                r#"{{"version":4,"serial":{serial},"lineage":"l","outputs":{{{outputs}}},"resources":[]}}"#
            );
            Snapshot::of(text.as_bytes()).unwrap()
        };
        let trusts = |before, after| {
            is_trusted(&with_outputs(2, before), DuringTheRun, &with_outputs(3, after), &Ledger::default())
        };
        let (one, two) = (r#""o":{"value":1}"#, r#""o":{"value":2}"#);
        assert!(trusts("", one));
        assert!(!trusts(one, two));
        assert!(!trusts(one, ""));
    }

    #[test]
    fn under_the_engines_lock_a_refresh_may_have_changed_any_object() {
        assert!(trusts(UnderEnginesLock, &[A], &[A_UPDATED, B], CREATES_B));
        assert!(!trusts(UnderEnginesLock, &[A], &[B], CREATES_B), "a job that takes no lock added a");
        assert!(trusts(BeforeEngine, &[A], &[B], CREATES_B));
    }

    #[test]
    fn the_engine_cannot_have_read_a_baseline_that_is_as_new_as_its_own_state() {
        for pulled in [UnderEnginesLock, DuringTheRun] {
            assert!(!is_trusted(&state(3, &[A]), pulled, &state(3, &[A, B]), &ledger::of(CREATES_B)));
        }
    }
}
