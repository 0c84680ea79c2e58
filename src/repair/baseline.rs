//! When to pull a remote state, so that the answer shows it as it was before the apply.
//!
//! That answer is the run's *baseline*. Rescued state may be pushed over it, so it must never be a
//! state that another job wrote after our engine had unlocked.

use crate::{
    engine::{backend, ledger::Ledger},
    lock::owner::Activity,
    rundir::format::record::Record,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Timing {
    /// The engine starts only when the pull has ended.
    BeforeEngine,
    /// The pull and the engine start together. An answer that comes too late is not used.
    BesideEngine,
    /// The journal needs the same state, and the relay holds the engine until it has been pulled.
    AtGate,
}

/// What is known of an apply before its engine starts.
#[derive(Clone, Copy, Debug)]
pub struct Setting {
    /// The backend is known to have a lock.
    pub backend_locks: bool,
    /// A script or a version manager starts the engine, and may hold its output back.
    pub is_wrapped: bool,
    pub has_providers: bool,
    /// The run has a journal, and all of its resources are a provider's.
    pub relay_sees_every_change: bool,
}

pub fn timing(record: &Record, setting: Setting) -> Timing {
    let pull_may_lock =
        record.remote.as_ref().is_none_or(|remote| backend::pull_may_lock(&remote.kind, &record.workspace));
    // Without the lock, another job could write after the engine has read the state and before the pull does.
    let engine_locks = record.locking && setting.backend_locks;
    if pull_may_lock || !engine_locks || setting.is_wrapped {
        return Timing::BeforeEngine;
    }
    if setting.relay_sees_every_change {
        return Timing::AtGate;
    }
    // An engine that has to start providers and make a plan is much slower than a pull. Others may not be.
    if setting.has_providers && record.plan.is_none() { Timing::BesideEngine } else { Timing::BeforeEngine }
}

/// When a pull was answered, compared with the engine's first finished change and its unlock.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Arrival {
    InTime,
    /// The engine has its plan and has shown no change. It is either on its way to the first one, or it
    /// will show none and may have unlocked already. Only its later output tells which.
    InTimeIfAChangeFollows,
    TooLate,
}

/// Judges an answer that comes now. It is in time if the engine has finished no change and is not on its way
/// out. The engine may have saved what it has read or imported by then, but that is still this run's state.
pub fn arrival(record: &Record, ledger: &Ledger, activity: Activity) -> Arrival {
    if ledger.is_ending() || ledger.interrupted || ledger.finished_a_change() {
        return Arrival::TooLate;
    }
    let has_a_plan_to_make = record.plan.is_none() && !ledger.is_past_planning();
    if has_a_plan_to_make || !ledger.open.is_empty() || activity.at_prompt || activity.is_held {
        return Arrival::InTime;
    }
    Arrival::InTimeIfAChangeFollows
}

#[cfg(test)]
mod tests {
    use super::{Arrival::*, Timing::*, *};
    use crate::{engine::ledger, rundir::format::record};

    const PLAIN: Setting = Setting {
        backend_locks: true,
        is_wrapped: false,
        has_providers: true,
        relay_sees_every_change: false,
    };
    const JOURNALLED: Setting = Setting { relay_sees_every_change: true, ..PLAIN };

    fn of_a_saved_plan() -> Record {
        Record { plan: Some("digest".into()), ..record::of_an_apply("s3") }
    }

    #[test]
    fn the_engine_waits_for_a_pull_that_could_lock_or_lose_the_race() {
        let s3 = record::of_an_apply("s3");
        assert_eq!(timing(&s3, PLAIN), BesideEngine);
        assert_eq!(timing(&s3, Setting { has_providers: false, ..PLAIN }), BeforeEngine);
        assert_eq!(timing(&of_a_saved_plan(), PLAIN), BeforeEngine);
        assert_eq!(timing(&of_a_saved_plan(), JOURNALLED), AtGate);

        let in_a_workspace = Record { workspace: "new".into(), ..s3.clone() };
        let unlocked = Record { locking: false, ..s3.clone() };
        for setting in [PLAIN, JOURNALLED] {
            assert_eq!(timing(&s3, Setting { is_wrapped: true, ..setting }), BeforeEngine);
            assert_eq!(timing(&s3, Setting { backend_locks: false, ..setting }), BeforeEngine);
            for record in [&record::of_an_apply("gcs"), &in_a_workspace, &unlocked] {
                assert_eq!(timing(record, setting), BeforeEngine);
            }
        }
    }

    #[test]
    fn an_answer_counts_only_while_the_engine_cannot_have_written() {
        let apply = record::of_an_apply("http");
        let after = |output| arrival(&apply, &ledger::of(output), Activity::default());
        assert_eq!(after(""), InTime);
        assert_eq!(after("x.a: Refreshing state... [id=1]\n"), InTime);
        assert_eq!(after("Plan: 2 to add\n"), InTimeIfAChangeFollows);
        assert_eq!(after("Plan: 2 to add\nx.a: Creating...\n"), InTime);
        // An apply that only imports, moves or sets outputs prints nothing between its plan and its write.
        assert_eq!(after("Plan: 1 to import, 0 to add\n"), InTimeIfAChangeFollows);
        assert_eq!(after("No changes.\n"), InTimeIfAChangeFollows);
        let finished = "x.a: Creating...\nx.b: Creating...\nx.a: Creation complete after 0s [id=1]\n";
        assert_eq!(after(finished), TooLate);
        assert_eq!(after("x.a: Creating...\nInterrupt received.\n"), TooLate);
        assert_eq!(after("x.a: Creating...\nError: denied\n"), TooLate);
    }

    #[test]
    fn a_silent_engine_with_a_saved_plan_may_have_written_unless_the_relay_holds_it() {
        let during = |activity| arrival(&of_a_saved_plan(), &Ledger::default(), activity);
        assert_eq!(during(Activity::default()), InTimeIfAChangeFollows);
        assert_eq!(during(Activity { is_held: true, ..Activity::default() }), InTime);
    }
}
