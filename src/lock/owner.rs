//! Whose lock is this? Parallel jobs share a user, a host and a moment, so those details can only
//! rule a lock out. Only a look while our own engine must hold the lock proves that it is ours.

use crate::{
    engine::{ledger::Ledger, lock_info::Holder, output::ProblemKind},
    rundir::format::{history::History, record::Record},
};
use jiff::Timestamp;
use std::time::{Duration, SystemTime};

/// The operations that tfbelay's own calls put into a lock. A pull locks as `init` where there is no state.
const OWN_OPERATIONS: [&str; 3] = ["state-rm", "state-push", "init"];

#[derive(Clone, Debug, PartialEq)]
pub enum LockOwner {
    Nobody,
    /// The very ID that our engine was seen to hold.
    OurEngine(String),
    /// It may be our engine's or one of our own calls', and that cannot be proved.
    PerhapsUs(Holder),
    SomeoneElse(Holder),
}

/// Whether the run takes a lock that a look can learn and that is safe to release.
pub fn is_learnable(record: &Record) -> bool {
    let lasts = matches!(&*record.command, "apply" | "destroy" | "plan" | "refresh" | "import");
    let can_look = record.backend().is_some_and(|backend| backend.look.tells_whose());
    let reachable = record.remote.as_ref().is_some_and(|remote| remote.reachable);
    record.locking && lasts && can_look && reachable
}

/// What shows that the engine is in the middle of its work, beside its ledger.
#[derive(Clone, Copy, Default)]
pub struct Activity {
    /// The engine ends its providers before it unlocks.
    pub has_provider: bool,
    pub at_prompt: bool,
}

/// Whether the engine has certainly not unlocked yet. It unlocks before it prints its last line, and
/// an unlock can take effect long before it is answered, so a living engine proves nothing.
pub fn engine_still_holds_its_lock(record: &Record, ledger: &Ledger, activity: Activity) -> bool {
    if ledger.is_ending() {
        return false;
    }
    let makes_a_plan = record.command == "plan" || (record.applies() && record.plan.is_none());
    let is_planning = makes_a_plan && ledger.working && !ledger.is_past_planning() && !ledger.interrupted;
    !ledger.open.is_empty() || activity.has_provider || activity.at_prompt || is_planning
}

/// Whether the holder's details fit a lock that the run's engine took before `taken_by`.
fn fits_engine(record: &Record, holder: &Holder, taken_by: Timestamp) -> bool {
    let operation = match &*record.command {
        "apply" | "destroy" => Some("OperationTypeApply"),
        "plan" => Some("OperationTypePlan"),
        "refresh" => Some("OperationTypeRefresh"),
        _ => None,
    };
    let Some(host) = host_of(holder) else { return true };
    record.host.as_ref().is_none_or(|ours| ours == host)
        && operation.is_none_or(|ours| ours == holder.operation)
        && was_created_within(holder, record.started, taken_by)
}

/// Whether a holder that was found while the engine was at work is the engine. A lock that was stamped after
/// `taken_by` is that of a job which has forced ours open, even where the server names no host. A stamp that is
/// still in the future shows only that the server's clock is ahead.
pub fn is_the_working_engine(record: &Record, holder: &Holder, taken_by: Timestamp, now: Timestamp) -> bool {
    let (Ok(taken), Ok(now)) = (SystemTime::try_from(taken_by), SystemTime::try_from(now)) else {
        return false;
    };
    let was_taken_since = holder.created_at().is_some_and(|created| taken < created && created <= now);
    fits_engine(record, holder, taken_by) && !was_taken_since
}

/// Whose the lock is that a look found after the engine's end. If the engine took one, that was before `taken_by`.
pub fn owner(
    record: &Record,
    history: &History,
    holder: Holder,
    taken_by: Timestamp,
    now: Timestamp,
) -> LockOwner {
    if history.lock_id.as_ref() == Some(&holder.id) {
        return LockOwner::OurEngine(holder.id);
    }
    let engine_may_have_it = record.locking && history.lock_id.is_none() && !history.lock_gone;
    let fits_own_call = |since| {
        host_of(&holder).is_none()
            || (OWN_OPERATIONS.contains(&&*holder.operation) && was_created_within(&holder, since, now))
    };
    if (engine_may_have_it && fits_engine(record, &holder, taken_by))
        || history.locking_call_since.is_some_and(fits_own_call)
    {
        return LockOwner::PerhapsUs(holder);
    }
    LockOwner::SomeoneElse(holder)
}

/// Whether an engine that failed to lock may have been refused by its own lock: the backend stored
/// the first request, the answer was lost, and the engine asked again.
pub fn may_have_met_its_own_lock(record: &Record, ledger: &Ledger, now: Timestamp) -> bool {
    match &ledger.lock_refused_by {
        Some(holder) => host_of(holder).is_some() && fits_engine(record, holder, now),
        None => ledger.saw(ProblemKind::LockRefused),
    }
}

/// `None` where the backend gives only the ID, or the server has put its own details in.
fn host_of(holder: &Holder) -> Option<&str> {
    holder.who.rsplit_once('@').map(|(_, host)| host)
}

/// The engine stamps its lock by its own machine's clock. A server may round that down to a second.
fn was_created_within(holder: &Holder, from: Timestamp, until: Timestamp) -> bool {
    let (Ok(from), Ok(until)) = (SystemTime::try_from(from), SystemTime::try_from(until)) else {
        return true;
    };
    let rounding =
        if holder.created.contains('.') { Duration::from_millis(1) } else { Duration::from_secs(1) };
    holder.created_at().is_none_or(|created| from - rounding <= created && created <= until)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{engine::ledger, rundir::format::record};

    fn at(second: u32) -> Timestamp {
        format!("2026-01-01T00:00:{second:02}Z").parse().unwrap()
    }

    fn holder(who: &str, operation: &str, created: &str) -> Holder {
        let created = format!("{created} +0000 UTC");
        Holder { id: "id".into(), who: who.into(), operation: operation.into(), created }
    }

    #[test]
    fn details_can_rule_a_lock_out_and_never_prove_it() {
        let run = record::of_an_apply("s3");
        let perhaps = |history: &History, holder| {
            matches!(owner(&run, history, holder, at(20), at(30)), LockOwner::PerhapsUs(_))
        };
        let (unlearnt, during) = (History::default(), "2026-01-01 00:00:05.5");
        assert!(perhaps(&unlearnt, holder("ci@here", "OperationTypeApply", during)));
        assert!(perhaps(&unlearnt, holder("", "", "")));
        assert!(!perhaps(&unlearnt, holder("ci@there", "OperationTypeApply", during)));
        assert!(!perhaps(&unlearnt, holder("ci@here", "OperationTypePlan", during)));
        assert!(!perhaps(&unlearnt, holder("ci@here", "OperationTypeApply", "2025-12-31 23:59:59.5")));
        assert!(!perhaps(&unlearnt, holder("ci@here", "OperationTypeApply", "2026-01-01 00:00:25.5")));

        let learnt = History { lock_id: Some("ours".into()), ..History::default() };
        assert!(!perhaps(&learnt, holder("ci@here", "OperationTypeApply", during)));
        assert!(!perhaps(&learnt, holder("ci@here", "state-rm", during)));
        let probed = History { locking_call_since: Some(at(4)), ..learnt };
        assert!(perhaps(&probed, holder("ci@here", "state-rm", during)));
        assert!(!perhaps(&probed, holder("ci@here", "OperationTypeApply", during)));
    }

    #[test]
    fn a_lock_with_no_host_is_not_the_engines_if_it_was_taken_after_the_engines() {
        let run = record::of_an_apply("http");
        let is_ours = |created| is_the_working_engine(&run, &holder("ci_bot", "", created), at(10), at(20));
        assert!(is_ours("2026-01-01 00:00:09.5"));
        assert!(!is_ours("2026-01-01 00:00:10.5"));
        assert!(is_ours("2026-01-01 00:00:40.5"), "the server's clock is ahead");
    }

    #[test]
    fn an_engine_that_has_finished_its_changes_may_have_unlocked() {
        let run = record::of_an_apply("http");
        let holds = |output| engine_still_holds_its_lock(&run, &ledger::of(output), Activity::default());
        assert!(holds("x.a: Refreshing state... [id=1]\n"));
        assert!(holds("Plan: 1 to add\nx.a: Creating...\n"));
        assert!(!holds(""));
        assert!(!holds("x.a: Refreshing state... [id=1]\nNo changes.\n"));
        assert!(!holds("x.a: Creating...\nx.a: Creation complete after 0s [id=1]\n"));
        assert!(!holds("x.a: Creating...\nError: denied\n"));
    }
}
