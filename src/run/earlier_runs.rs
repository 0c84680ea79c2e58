//! What an earlier run on the same state means for a new one.

use crate::{
    engine::{args::Role, ledger::Ledger},
    report::{duplicates, findings::Wording},
    rundir::format::{finding::Finding, history::History, losses::Change, record::Record},
};

pub const HOW_TO_END_PROCESSES: &str = "`tfbelay recover` stops that run's processes. If it cannot reach them, end the \
    container that the run was in. Only if neither can be done, --no-block-on-loss goes on without the repair.";

/// What the earlier run has left, beside its history.
#[derive(Clone, Copy, Default)]
pub struct Left {
    pub rescue_pending: bool,
    /// It began changes and has lost its supervisor, and cannot be repaired while its processes may be alive.
    pub has_unrepaired_changes: bool,
    /// Whether there is any file where the new run reads its local state.
    pub has_state_file: bool,
    /// Blocking on loss is on, and the new run may create objects without importing the lost ones.
    pub block_on_loss: bool,
}

#[derive(Debug, PartialEq)]
pub enum Blocker {
    /// The backend lacks objects that only the rescued state holds.
    RescueUnpushed,
    /// The state lacks objects that only the run's journal holds.
    JournalUnwritten,
    /// The local state is broken, and a copy that could repair it exists.
    FileUnrepaired,
    /// Objects exist, or may exist, outside the state.
    ObjectsLost,
    /// What the state lacks cannot be worked out until the run's processes have ended.
    ProcessesLeft,
    /// No bar to the new run, which may be another project's. But the earlier one must let go of the path.
    TakesOverPath,
}

impl Blocker {
    pub fn code(&self) -> &'static str {
        match self {
            Self::RescueUnpushed => "blocked-by-rescued-state",
            Self::JournalUnwritten => "blocked-by-journal",
            Self::FileUnrepaired | Self::TakesOverPath => "blocked-by-broken-state",
            Self::ObjectsLost => "blocked-by-loss",
            Self::ProcessesLeft => "blocked-by-live-process",
        }
    }

    /// Why the new run may not start. The earlier run's report gives the way on.
    pub fn explain(&self, run: &str, wording: &Wording) -> String {
        let cause = match self {
            Self::ObjectsLost => {
                return format!(
                    "this command is refused: run {run} has left objects that exist, or may exist, outside the state, and \
                     an apply would create them again."
                );
            }
            Self::ProcessesLeft => {
                return format!(
                    "run {run} has begun changes and lost its supervisor. It cannot be repaired while one of its processes \
                     may be alive, so an apply could create its objects twice.\n\
                     {HOW_TO_END_PROCESSES}"
                );
            }
            Self::RescueUnpushed => format!(
                "run {run} has left a newer state that is not in the backend yet, so an apply could create its objects twice."
            ),
            Self::JournalUnwritten => format!(
                "the state lacks what run {run} has in its journal, so an apply could create its objects twice."
            ),
            Self::FileUnrepaired | Self::TakesOverPath => {
                format!("the state that run {run} left is not repaired.")
            }
        };
        let dismiss = wording.recover(&["--dismiss", run]);
        format!("{cause}\nOnly if the steps below cannot be taken, `{dismiss}` goes on without it.")
    }
}

/// With `-concise`, or lines that tfbelay cannot read, the plan is the last sign of what an engine has done.
pub fn may_have_left_objects(earlier: &Record, ledger: &Ledger) -> bool {
    earlier.applies() && ledger.is_past_planning() && !ledger.completed
}

/// Whether a round of repair could change anything that matters to the new run. A run that has only
/// named its losses is left alone, or each would cost every later run a pull.
pub fn is_worth_repairing(earlier: &History, new: &Record, block_on_loss: bool) -> bool {
    // An apply since may have made these again, which is all that they need, and then the run can be closed.
    let is_harmless = |change: &Change| change.needs_person() && !duplicates::may_exist(change);
    let has_harmless =
        earlier.assessment.as_ref().is_some_and(|it| it.losses.uncertain.iter().any(is_harmless));
    (new.applies() && has_harmless) || has_left_work(earlier, new, block_on_loss)
}

/// Whether the run has left anything that must be seen to before the new one may change the state.
pub fn has_left_work(earlier: &History, new: &Record, block_on_loss: bool) -> bool {
    let Some(assessment) = &earlier.assessment else { return true };
    let is_work_left = |finding: &Finding| match finding {
        Finding::RescueConflicts { .. } => new.applies(),
        Finding::FileNotRepaired { .. }
        | Finding::NotRestored { .. }
        | Finding::RescueNotCopied { .. }
        | Finding::NotPushed { .. }
        | Finding::JournalNotWritten(_)
        | Finding::NotUnlocked { .. }
        | Finding::LockMayBeOurs(_)
        | Finding::LockKept { .. } => true,
        _ => false,
    };
    let may_block = block_on_loss && new.applies() && duplicates::are_possible(&assessment.losses);
    assessment.stored_report.is_some()
        || !assessment.losses_known
        || may_block
        || assessment.findings.iter().any(is_work_left)
}

pub fn blocker(earlier: &History, new: &Record, left: Left) -> Option<Blocker> {
    if earlier.dismissed {
        return None;
    }
    // Its supervisor may be trying to push at this very moment, and have no assessment yet.
    if left.rescue_pending && new.applies() {
        return Some(Blocker::RescueUnpushed);
    }
    let Some(assessment) = &earlier.assessment else {
        return (left.block_on_loss && left.has_unrepaired_changes).then_some(Blocker::ProcessesLeft);
    };
    let is_unrepaired = assessment.findings.iter().any(|finding| match finding {
        Finding::FileNotRepaired { .. } | Finding::NotRestored { .. } => true,
        Finding::RescueNotCopied { .. } => new.remote.is_none(),
        _ => false,
    });
    let has_kept_its_state = assessment.findings.iter().any(|it| matches!(it, Finding::NotRestored { .. }));
    if has_kept_its_state && !left.has_state_file {
        return matches!(new.role, Role::Writes | Role::Replaces).then_some(Blocker::TakesOverPath);
    }
    if is_unrepaired && new.role != Role::Replaces {
        return Some(Blocker::FileUnrepaired);
    }
    // A plan, an import or a push creates nothing, and a repair by hand needs them.
    if new.applies()
        && assessment.findings.iter().any(|finding| matches!(finding, Finding::JournalNotWritten(_)))
    {
        return Some(Blocker::JournalUnwritten);
    }
    (left.block_on_loss && duplicates::are_possible(&assessment.losses)).then_some(Blocker::ObjectsLost)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rundir::format::{
        history::Assessment,
        losses::{Losses, Object},
        record,
    };

    fn assessed(untracked: &[&str], findings: Vec<Finding>) -> History {
        let object = |address: &&str| Object { address: (*address).to_owned(), id: None, unit: None };
        let losses = Losses { untracked: untracked.iter().map(object).collect(), ..Losses::default() };
        let assessment = Assessment { losses, losses_known: true, findings, ..Assessment::default() };
        History { assessment: Some(assessment.into()), ..History::default() }
    }

    #[test]
    fn only_what_would_create_objects_twice_is_barred() {
        let apply = record::of_an_apply("s3");
        let plan = Record { command: "plan".into(), role: Role::Reads, ..apply.clone() };
        let (lost, blocking) =
            (assessed(&["x.a", "terraform_data.b"], vec![]), Left { block_on_loss: true, ..Left::default() });
        assert_eq!(blocker(&lost, &apply, Left::default()), None);
        assert_eq!(blocker(&lost, &apply, blocking), Some(Blocker::ObjectsLost));
        assert_eq!(blocker(&assessed(&["terraform_data.b"], vec![]), &apply, blocking), None);
        let rescued = Left { rescue_pending: true, ..Left::default() };
        assert_eq!(blocker(&lost, &apply, rescued), Some(Blocker::RescueUnpushed));
        assert_eq!(blocker(&lost, &plan, rescued), None);

        let unrepaired = Left { has_unrepaired_changes: true, ..blocking };
        assert_eq!(blocker(&History::default(), &apply, unrepaired), Some(Blocker::ProcessesLeft));
        assert_eq!(blocker(&History::default(), &apply, blocking), None);
        assert_eq!(blocker(&History::default(), &apply, Left { block_on_loss: false, ..unrepaired }), None);

        let withheld =
            assessed(&[], vec![Finding::NotRestored { file: "f".into(), copy: "c".into(), serial: 1 }]);
        assert_eq!(blocker(&withheld, &apply, Left::default()), Some(Blocker::TakesOverPath));
        assert_eq!(blocker(&withheld, &plan, Left::default()), None);
        assert_eq!(
            blocker(&withheld, &apply, Left { has_state_file: true, ..Left::default() }),
            Some(Blocker::FileUnrepaired)
        );

        assert!(!is_worth_repairing(&lost, &apply, false) && !is_worth_repairing(&lost, &plan, true));
        assert!(
            is_worth_repairing(&lost, &apply, true) && is_worth_repairing(&History::default(), &plan, false)
        );
    }
}
