//! Whether rescued state fits what the backend holds now. The writer also asks who can have written that.

use crate::{
    engine::{
        inventory::{Inventory, Object, is_output},
        ledger::Ledger,
        snapshot::Snapshot,
    },
    report::compare::Evidence,
    rundir::format::{finding::Conflict, losses::Losses},
};
use std::collections::BTreeSet;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PushDecision {
    AlreadyThere,
    /// A person pushed it, and the state has moved on from there.
    Overtaken,
    /// The backend's state looks like one that the run read, or saved on its way.
    Fits,
    Conflicts(Conflict),
}

/// `baseline` is the state from just before the run. `has_own_lock`: the run's lock has been held throughout.
pub fn judge(
    baseline: Option<&Snapshot>,
    current: &Snapshot,
    rescued: &Snapshot,
    ledger: &Ledger,
    has_own_lock: bool,
) -> PushDecision {
    // A save on the way holds an object as the refresh found it, before the run went on to change it. Another job's
    // update of that object would look the same.
    let may_be_refreshed = |at: &str, object: &Object| {
        has_own_lock && ledger.mentions(at) && baseline.is_some_and(|it| it.objects.tracks(at, object))
    };
    let decision = compare(baseline, current, rescued, may_be_refreshed);
    let is_first_state = current.is_empty() && baseline.is_none_or(Snapshot::is_empty);
    let is_this_runs = || {
        has_all_created(&rescued.objects, ledger)
            && (!is_first_state || is_recognisable(&rescued.objects, ledger))
    };
    if decision == PushDecision::Fits && !is_this_runs() {
        return PushDecision::Conflicts(Conflict::MayBeAnotherWorkspace);
    }
    decision
}

/// Serials prove nothing by themselves: each failed write raises the rescued one.
fn compare(
    baseline: Option<&Snapshot>,
    current: &Snapshot,
    rescued: &Snapshot,
    may_be_refreshed: impl Fn(&str, &Object) -> bool,
) -> PushDecision {
    let (now, wanted) = (&current.objects, &rescued.objects);
    if now.differences(wanted).is_empty() {
        return PushDecision::AlreadyThere;
    }
    let Some(baseline) = baseline else {
        let follows = same_lineage(current, rescued) && current.serial() < rescued.serial();
        let fits = follows || current.is_empty();
        return if fits { PushDecision::Fits } else { PushDecision::Conflicts(Conflict::BaselineUnknown) };
    };
    let before = &baseline.objects;
    if current.is_unchanged_from(baseline) && (baseline.is_empty() || same_lineage(baseline, rescued)) {
        return PushDecision::Fits;
    }

    // A state that the run saved on its way has nothing but what the run started or ended with.
    let in_order = baseline.serial() < current.serial() && current.serial() < rescued.serial();
    let nothing_foreign = now.objects().all(|(at, object)| {
        before.holds(at, object) || wanted.holds(at, object) || may_be_refreshed(at, object)
    });
    let nothing_removed =
        before.objects().all(|(at, object)| !now.at(at).is_empty() || !wanted.tracks(at, object));
    if same_lineage(current, rescued) && in_order && nothing_foreign && nothing_removed {
        return PushDecision::Fits;
    }

    let made: Vec<_> =
        wanted.objects().filter(|(at, object)| !before.holds(at, object) && !is_output(at)).collect();
    if !made.is_empty() && made.iter().all(|(at, object)| now.holds(at, object)) {
        return PushDecision::Overtaken;
    }
    PushDecision::Conflicts(Conflict::WrittenSince)
}

fn same_lineage(a: &Snapshot, b: &Snapshot) -> bool {
    matches!((&a.summary, &b.summary), (Some(a), Some(b)) if a.lineage == b.lineage)
}

/// Whether a state has each object that the engine said it created.
pub fn has_all_created(objects: &Inventory, ledger: &Ledger) -> bool {
    Losses::find(ledger, Evidence { now: Some(objects), ..Evidence::default() }).untracked.is_empty()
}

/// A first state has no lineage to know it by, so it takes a real id and no stranger's object.
fn is_recognisable(objects: &Inventory, ledger: &Ledger) -> bool {
    let has_real_id =
        ledger.created.values().flatten().any(|created| created.id.as_ref().is_some_and(|id| id != "none"));
    let tried: BTreeSet<_> = ledger.open_creates().collect();
    let is_ours = |at: &str| is_output(at) || ledger.created.contains_key(at) || tried.contains(at);
    has_real_id && objects.objects().all(|(at, _)| is_ours(at))
}

#[cfg(test)]
mod tests {
    use super::{PushDecision::*, *};
    use crate::engine::{inventory::holding, ledger, state::Summary};

    const CONFLICT: PushDecision = Conflicts(Conflict::WrittenSince);

    fn state(lineage: &str, serial: u64, names: &str) -> Snapshot {
        let objects: Vec<_> = names.split_whitespace().map(|name| (name, r#"{"id":"1"}"#)).collect();
        Snapshot {
            summary: Some(Summary { lineage: lineage.into(), serial, resources: None }),
            objects: holding(&objects),
        }
    }

    fn decide(baseline: Option<&Snapshot>, current: &Snapshot, rescued: &Snapshot) -> PushDecision {
        let made_c = ledger::of("x.c: Creation complete after 0s [id=1]\n");
        judge(baseline, current, rescued, &made_c, false)
    }

    #[test]
    fn only_a_state_that_the_run_could_have_read_or_written_fits() {
        let (baseline, rescued) = (state("l", 1, "a b"), state("l", 9, "a b c d"));
        let over = |current| decide(Some(&baseline), &current, &rescued);
        assert_eq!(over(state("l", 1, "a b")), Fits);
        assert_eq!(over(state("l", 2, "a b c")), Fits);
        assert_eq!(over(state("l", 2, "a b theirs")), CONFLICT);
        assert_eq!(over(state("l", 2, "a")), CONFLICT);
        assert_eq!(over(state("l", 9, "a b c")), CONFLICT);
        assert_eq!(over(state("other", 1, "a b")), CONFLICT);
        assert_eq!(over(Snapshot::default()), CONFLICT);
        assert_eq!(over(state("l", 12, "b c d later")), Overtaken);
        assert_eq!(over(state("l", 10, "a b c d")), AlreadyThere);
        assert_eq!(decide(Some(&baseline), &baseline, &state("other", 9, "a b c")), CONFLICT);
    }

    #[test]
    fn only_under_the_runs_own_lock_may_an_object_that_it_changed_be_in_between() {
        let with_a = |serial, a| Snapshot { objects: holding(&[("a", a)]), ..state("l", serial, "") };
        let (baseline, rescued) = (with_a(1, r#"{"id":"1"}"#), with_a(9, r#"{"id":"1","size":2}"#));
        let over = |a, output, has_own_lock| {
            judge(Some(&baseline), &with_a(2, a), &rescued, &ledger::of(output), has_own_lock)
        };
        let (refreshed, updates_a) =
            (r#"{"id":"1","tags":{}}"#, "x.a: Modifications complete after 0s [id=1]\n");
        assert_eq!(over(refreshed, updates_a, true), Fits);
        assert_eq!(over(refreshed, updates_a, false), CONFLICT);
        assert_eq!(over(refreshed, "", true), CONFLICT);
        assert_eq!(over(r#"{"id":"theirs"}"#, updates_a, true), CONFLICT);
    }

    #[test]
    fn without_a_baseline_only_the_lineage_and_the_serial_can_be_compared() {
        let rescued = state("l", 9, "a c");
        assert_eq!(decide(None, &state("l", 1, "a"), &rescued), Fits);
        assert_eq!(decide(None, &state("other", 1, "a"), &rescued), Conflicts(Conflict::BaselineUnknown));
    }

    #[test]
    fn a_first_state_must_be_recognisable() {
        let none = Snapshot::default();
        let first = |names| decide(Some(&none), &none, &state("l", 1, names));
        assert_eq!(first("c"), Fits);
        assert_eq!(first("c stranger"), Conflicts(Conflict::MayBeAnotherWorkspace));
        assert_eq!(first("stranger"), Conflicts(Conflict::MayBeAnotherWorkspace));
    }
}
