//! Whether rescued state may be pushed over what the backend holds now.

use super::baseline_trust::{self, Pulled};
use crate::{
    engine::{
        inventory::{Inventory, is_output},
        ledger::Ledger,
        snapshot::Snapshot,
        state::Summary,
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
    Differs(Pushable),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pushable {
    /// The backend holds a state that the run read or wrote.
    Yes,
    /// The state looks like one that the run saved on its way. So does one from which someone has
    /// removed the run's objects again, so nobody else may have had the chance to write.
    IfUndisturbed,
    /// The state from before the run is not known, so only the run's own lock shows whose this one is.
    UnderOwnLock,
    No(Conflict),
}

#[derive(Clone, Copy)]
pub struct States<'a> {
    /// From just before the run.
    pub baseline: Option<&'a Snapshot>,
    pub baseline_pulled: Pulled,
    pub current: &'a Snapshot,
    pub rescued: &'a Snapshot,
    /// A state that the backend was seen to hold while only this run can have written.
    pub last_own: Option<&'a Summary>,
}

pub fn judge(states: &States, ledger: &Ledger) -> PushDecision {
    let mut states = *states;
    states.baseline = states.baseline.filter(|baseline| {
        baseline_trust::is_trusted(baseline, states.baseline_pulled, states.rescued, ledger)
    });
    let pushable = match compare(&states) {
        PushDecision::Differs(Pushable::No(conflict)) => {
            return PushDecision::Differs(Pushable::No(conflict));
        }
        PushDecision::Differs(pushable) => pushable,
        repaired => return repaired,
    };
    let is_first_state = states.current.is_empty() && states.baseline.is_none_or(Snapshot::is_empty);
    let rescued = &states.rescued.objects;
    if !has_all_created(rescued, ledger) || (is_first_state && !is_recognisable(rescued, ledger)) {
        return PushDecision::Differs(Pushable::No(Conflict::MayBeAnotherWorkspace));
    }
    let seen_before = states.last_own.is_some() && states.last_own == states.current.summary.as_ref();
    PushDecision::Differs(if seen_before { Pushable::Yes } else { pushable })
}

/// Serials prove nothing by themselves: each failed write raises the rescued one.
fn compare(&States { baseline, current, rescued, .. }: &States) -> PushDecision {
    let (now, wanted) = (&current.objects, &rescued.objects);
    if now.differences(wanted).is_empty() {
        return PushDecision::AlreadyThere;
    }
    let Some(baseline) = baseline else {
        let follows = same_lineage(current, rescued) && current.serial() < rescued.serial();
        let may_push = follows || current.is_empty();
        return PushDecision::Differs(if may_push {
            Pushable::UnderOwnLock
        } else {
            Pushable::No(Conflict::BaselineUnknown)
        });
    };
    let before = &baseline.objects;
    let unchanged = current.summary == baseline.summary && now.differences(before).is_empty();
    // Opening a new workspace can store an empty state. A later destroy leaves one too, further on.
    let never_used =
        current.is_empty() && baseline.is_empty() && current.serial() <= baseline.serial().max(Some(1));
    if never_used || (unchanged && same_lineage(baseline, rescued)) {
        return PushDecision::Differs(Pushable::Yes);
    }

    // A state that the run saved on its way has nothing but what the run started or ended with.
    let in_order = baseline.serial() < current.serial() && current.serial() < rescued.serial();
    let nothing_foreign =
        now.objects().all(|(at, object)| before.holds(at, object) || wanted.holds(at, object));
    let nothing_removed =
        before.objects().all(|(at, object)| !now.at(at).is_empty() || !wanted.tracks(at, object));
    if same_lineage(current, rescued) && in_order && nothing_foreign && nothing_removed {
        return PushDecision::Differs(Pushable::IfUndisturbed);
    }

    let made: Vec<_> =
        wanted.objects().filter(|(at, object)| !before.holds(at, object) && !is_output(at)).collect();
    if !made.is_empty() && made.iter().all(|(at, object)| now.holds(at, object)) {
        return PushDecision::Overtaken;
    }
    PushDecision::Differs(Pushable::No(Conflict::WrittenSince))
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
    use super::{PushDecision::*, Pushable::*, *};
    use crate::engine::{inventory::holding, ledger};

    const CONFLICT: PushDecision = Differs(No(Conflict::WrittenSince));

    fn state(lineage: &str, serial: u64, names: &str) -> Snapshot {
        let objects: Vec<_> = names.split_whitespace().map(|name| (name, r#"{"id":"1"}"#)).collect();
        Snapshot {
            summary: Some(Summary { lineage: lineage.into(), serial, resources: None }),
            objects: holding(&objects),
        }
    }

    fn decide(baseline: Option<&Snapshot>, current: &Snapshot, rescued: &Snapshot) -> PushDecision {
        let made_c = ledger::of("x.c: Creation complete after 0s [id=1]\n");
        let states =
            States { baseline, baseline_pulled: Pulled::BeforeEngine, current, rescued, last_own: None };
        judge(&states, &made_c)
    }

    #[test]
    fn only_a_state_that_the_run_read_or_wrote_is_pushed_over() {
        let (baseline, rescued) = (state("l", 1, "a b"), state("l", 9, "a b c d"));
        let over = |current| decide(Some(&baseline), &current, &rescued);
        assert_eq!(over(state("l", 1, "a b")), Differs(Yes));
        assert_eq!(over(state("l", 2, "a b c")), Differs(IfUndisturbed));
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
    fn without_a_baseline_it_takes_the_runs_own_lock() {
        let rescued = state("l", 9, "a c");
        assert_eq!(decide(None, &state("l", 1, "a"), &rescued), Differs(UnderOwnLock));
        assert_eq!(decide(None, &state("other", 1, "a"), &rescued), Differs(No(Conflict::BaselineUnknown)));
    }

    #[test]
    fn a_first_state_must_be_recognisable() {
        let none = Snapshot::default();
        let first = |names| decide(Some(&none), &none, &state("l", 1, names));
        assert_eq!(first("c"), Differs(Yes));
        assert_eq!(first("c stranger"), Differs(No(Conflict::MayBeAnotherWorkspace)));
        assert_eq!(first("stranger"), Differs(No(Conflict::MayBeAnotherWorkspace)));
    }
}
