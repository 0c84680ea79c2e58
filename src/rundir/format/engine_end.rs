//! What the way in which an engine ended says about the state and the lock that it left.

use super::{record::Record, report::Outcome};
use crate::{
    engine::{ledger::Ledger, output::ProblemKind},
    exit,
    sys::{child::Ended, signals::Signal},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct EngineEnd {
    pub outcome: Outcome,
    pub exit_code: u8,
    pub last_write: LastWrite,
    pub lock: LockAtEnd,
}

/// What became of the write with which the engine ends its work.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LastWrite {
    Made,
    /// The engine said that it failed.
    Failed,
    /// The engine died with each of its changes finished, so the write may be on its way to the backend.
    MayBeUnderWay,
    NotReached,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LockAtEnd {
    Released,
    MayBeHeld,
}

impl EngineEnd {
    /// `seen` is `None` when nobody saw the engine end. `output_lost`: the ledger may lack lines.
    pub fn of(record: &Record, ledger: &Ledger, seen: Option<Ended>, output_lost: bool) -> Self {
        let exit_code = seen.map_or_else(|| inferred_exit_code(ledger), Ended::exit_code);
        // Go's runtime also exits 2, when it crashes or runs out of memory.
        let plan_has_changes =
            exit_code == 2 && record.command == "plan" && record.detailed_exit_code && !ledger.abandoned;
        // A wrapper can turn a killed engine's end into 0 or 1. An engine that ends by itself prints a result.
        let printed_result = ledger.completed || ledger.declined || !ledger.problems.is_empty();
        let left_work_open = !ledger.open.is_empty() || ledger.has_unread_steps;
        let succeeded =
            (exit_code == 0 || plan_has_changes) && (printed_result || !left_work_open || output_lost);
        // If the second of 0.11's two processes is killed, the first starts over and meets its lock.
        let restarted = ledger.started_a_change() && ledger.saw(ProblemKind::LockRefused);
        let had_begun = ledger.started_a_change() || ledger.working;
        let failed_in_order =
            exit_code == 1 && !ledger.abandoned && !restarted && (printed_result || !had_begun);

        let last_write = if succeeded {
            LastWrite::Made
        } else if failed_in_order {
            if ledger.saw(ProblemKind::SaveFailed) { LastWrite::Failed } else { LastWrite::Made }
        } else if !printed_result && ledger.started_a_change() && ledger.open.is_empty() {
            LastWrite::MayBeUnderWay
        } else {
            LastWrite::NotReached
        };
        // The engine unlocks after it has printed its result, so only a seen exit shows that it did.
        let unlocked =
            (succeeded || failed_in_order) && seen.is_some() && !ledger.saw(ProblemKind::UnlockFailed);
        let outcome = match exit_code {
            _ if succeeded => Outcome::Completed,
            129.. => Outcome::Killed,
            _ => Outcome::Failed,
        };
        let lock = if unlocked { LockAtEnd::Released } else { LockAtEnd::MayBeHeld };
        Self { outcome, exit_code, last_write, lock }
    }

    pub fn succeeded(&self) -> bool {
        self.outcome == Outcome::Completed
    }

    /// Whether the engine reached its last write and its list of errors.
    pub fn exited_normally(&self) -> bool {
        matches!(self.last_write, LastWrite::Made | LastWrite::Failed)
    }

    pub fn saved(&self) -> bool {
        self.last_write == LastWrite::Made
    }
}

/// Both of these lines come after the engine's last write.
fn inferred_exit_code(ledger: &Ledger) -> u8 {
    if ledger.completed {
        0
    } else if ledger.saw(ProblemKind::Halted) {
        1
    } else {
        exit::for_signal(Signal::SIGKILL as i32)
    }
}

#[cfg(test)]
mod tests {
    use super::{LastWrite::*, LockAtEnd::*, *};
    use crate::{engine::ledger, rundir::format::record};

    const STARTED: &str = "x.a: Creating...\n";
    const CREATED: &str = "x.a: Creating...\nx.a: Creation complete after 0s [id=1]\n";

    #[test]
    fn each_way_of_ending_says_what_is_left() {
        let completed = format!("{CREATED}Apply complete! Resources: 1 added.\n");
        let (code, killed) = (|code| Some(Ended::Code(code)), Some(Ended::Signal(9)));
        let cases = [
            (&*completed, code(0), Outcome::Completed, Made, Released),
            (&completed, None, Outcome::Completed, Made, MayBeHeld),
            (&format!("{STARTED}Error: denied\n"), code(1), Outcome::Failed, Made, Released),
            (&format!("{CREATED}Error: Failed to save state\n"), code(1), Outcome::Failed, Failed, Released),
            ("Error: Error releasing the state lock\n", code(1), Outcome::Failed, Made, MayBeHeld),
            (STARTED, killed, Outcome::Killed, NotReached, MayBeHeld),
            (CREATED, killed, Outcome::Killed, MayBeUnderWay, MayBeHeld),
            // A wrapper has hidden the kill.
            (STARTED, code(0), Outcome::Failed, NotReached, MayBeHeld),
            (STARTED, code(1), Outcome::Failed, NotReached, MayBeHeld),
        ];
        for (output, seen, outcome, last_write, lock) in cases {
            let end = EngineEnd::of(&record::of_an_apply("s3"), &ledger::of(output), seen, false);
            assert_eq!((end.outcome, end.last_write, end.lock), (outcome, last_write, lock), "{output}");
        }
    }

    #[test]
    fn code_2_is_a_plan_with_changes_only_if_that_was_asked_for_and_nothing_crashed() {
        let succeeded = |detailed_exit_code, output| {
            let plan = Record { command: "plan".into(), detailed_exit_code, ..record::of_an_apply("s3") };
            EngineEnd::of(&plan, &ledger::of(output), Some(Ended::Code(2)), false).succeeded()
        };
        assert!(succeeded(true, "Plan: 1 to add\n"));
        assert!(!succeeded(false, "Plan: 1 to add\n"));
        assert!(!succeeded(true, "fatal error: runtime: out of memory\n"));
    }
}
