//! What the way in which an engine ended says about the state that it left.

use crate::{
    engine::output::ProblemKind,
    exit,
    run::{ledger::Ledger, record::Record, report::Outcome},
    sys::{child::Ended, signals::Signal},
};

#[derive(Clone, Copy, Debug)]
pub struct Fate {
    pub outcome: Outcome,
    pub exit_code: u8,
    /// It reached its last write and its list of errors.
    pub by_itself: bool,
    /// And it did not say that the write failed.
    pub saved: bool,
    pub succeeded: bool,
    pub may_hold_lock: bool,
}

impl Fate {
    pub fn of(record: &Record, ledger: &Ledger) -> Self {
        let seen = record.ended.and_then(|ending| ending.engine);
        // Both of these lines come after the last write, and before the unlock.
        let inferred = match (ledger.completed, ledger.saw(ProblemKind::Halted)) {
            (true, _) => 0,
            (false, true) => 1,
            (false, false) => exit::for_signal(Signal::SIGKILL as i32),
        };
        let exit_code = seen.map_or(inferred, Ended::exit_code);
        // Elsewhere, 2 is a Go panic.
        let succeeded = exit_code == 0 || (exit_code == 2 && record.command == "plan" && !ledger.abandoned);
        let by_itself = succeeded || (exit_code == 1 && !ledger.abandoned);
        let outcome = match exit_code {
            _ if succeeded => Outcome::Completed,
            129.. => Outcome::Killed,
            _ => Outcome::Failed,
        };
        Self {
            outcome,
            exit_code,
            by_itself,
            saved: by_itself && (succeeded || !ledger.saw(ProblemKind::SaveFailed)),
            succeeded,
            may_hold_lock: !by_itself || seen.is_none() || ledger.saw(ProblemKind::UnlockFailed),
        }
    }
}
