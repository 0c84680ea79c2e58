//! What an earlier run on the same state means for a new one.

use crate::{
    engine::args::Role,
    report::duplicates,
    rundir::format::{finding::Finding, history::History, losses::Change, record::Record},
};

/// What the earlier run has left, beside its history.
#[derive(Clone, Copy, Default)]
pub struct Left {
    pub rescue_pending: bool,
    /// Whether there is any file where the new run reads its local state.
    pub has_state_file: bool,
    /// Blocking on loss is on, and the new run could lead to a duplicate: it may create objects without importing
    /// the lost ones, or it moves the state to where the earlier run would no longer be found.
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
        }
    }
}

/// Whether a round of repair could change anything that matters to the new run. A run that has only
/// named its losses is left alone, or each would cost every later run a pull.
pub fn is_worth_repairing(earlier: &History, new: &Record, block_on_loss: bool) -> bool {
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
    // An apply since may have made these again, which is all that they need, and then the run can be closed.
    let is_harmless = |change: &Change| change.needs_person() && !duplicates::may_exist(change);
    let may_be_over = new.applies() && assessment.losses.uncertain.iter().any(is_harmless);
    assessment.stored_report.is_some()
        || may_be_over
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
    let assessment = earlier.assessment.as_ref()?;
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
