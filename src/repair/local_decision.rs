//! What to do with a state file once its engine has gone.

use super::RepairPurpose;
use crate::engine::state::{Summary, Unusable};

#[derive(Debug, PartialEq)]
pub enum Decision {
    Keep,
    /// Valid but not the newest. It may be a person's repair, so the newest is set aside.
    KeepBoth,
    Restore,
    /// There never was any state, and this run made the file.
    Remove,
    Leave,
    /// It needs a restore, but what is at its path may be another project.
    Withhold,
    /// It could not be judged.
    Ask,
}

#[derive(Clone, Copy, Default)]
pub struct Facts<'a> {
    pub newest_copy: Option<&'a Summary>,
    /// What another run had left at the output's path.
    pub old_output: Option<&'a Summary>,
    pub existed: bool,
    pub purpose: RepairPurpose,
    /// The file's directory has been deleted and made again, or cannot be told from such a one.
    pub other_directory: bool,
    /// The configuration is not the run's. It may have been edited, or be another project's.
    pub other_configuration: bool,
    /// `state push` and `init` may go back, or change the lineage.
    pub may_replace: bool,
    /// The state has moved to another backend, which empties the file on purpose.
    pub moved_away: bool,
}

pub fn decide(found: &Result<Summary, Unusable>, facts: Facts) -> Decision {
    let is_later = facts.purpose != RepairPurpose::AfterRun;
    match (found, facts.newest_copy) {
        (Ok(found), Some(copy)) if !facts.may_replace => {
            let other_lineage = !copy.lineage.is_empty() && found.lineage != copy.lineage;
            let untouched = facts.old_output == Some(found);
            let is_out_of_date = found.is_behind(copy) || (other_lineage && untouched);
            if is_out_of_date && facts.purpose == RepairPurpose::AfterRun {
                Decision::Restore
            } else if is_out_of_date || other_lineage {
                Decision::KeepBoth
            } else {
                Decision::Keep
            }
        }
        (Ok(_), _) => Decision::Keep,
        (Err(_), _) if facts.moved_away => Decision::Leave,
        (Err(Unusable::TooLarge(_) | Unusable::NotAFile | Unusable::Unreadable(_)), _) => Decision::Ask,
        // A path is no identity: with no file there, this may be another project's first apply.
        (Err(Unusable::Missing), Some(_)) if facts.purpose.is_before_new_run() => Decision::Withhold,
        (Err(Unusable::Missing), Some(_)) if is_later && facts.other_configuration => Decision::Withhold,
        (Err(_), Some(_)) if is_later && facts.other_directory => Decision::Withhold,
        (Err(_), Some(_)) => Decision::Restore,
        (Err(Unusable::Missing), None) => Decision::Leave,
        (Err(Unusable::Empty), None) if facts.existed => Decision::Leave,
        // The run had no state to lose. A new run refuses a broken file, as the engine does.
        (Err(_), None) if is_later && (facts.other_directory || facts.other_configuration) => Decision::Leave,
        (Err(_), None) => Decision::Remove,
    }
}

#[cfg(test)]
mod tests {
    use super::{Decision::*, *};

    fn state(lineage: &str, serial: u64, resources: usize) -> Summary {
        Summary { lineage: lineage.into(), serial, resources: Some(resources) }
    }

    #[test]
    fn valid_progress_is_never_rolled_back() {
        let copy = state("a", 5, 9);
        for purpose in [RepairPurpose::AfterRun, RepairPurpose::Recover, RepairPurpose::BeforeNewRun] {
            let fresh = purpose == RepairPurpose::AfterRun;
            let facts = Facts { newest_copy: Some(&copy), purpose, ..Facts::default() };
            assert_eq!(decide(&Ok(state("a", 6, 0)), facts), Keep);
            assert_eq!(decide(&Ok(state("b", 1, 0)), facts), KeepBoth);
            assert_eq!(decide(&Ok(state("a", 4, 99)), facts), if fresh { Restore } else { KeepBoth });
            assert_eq!(decide(&Ok(state("a", 4, 0)), Facts { may_replace: true, ..facts }), Keep);
            assert_eq!(decide(&Err(Unusable::Empty), facts), Restore);
            assert_eq!(decide(&Err(Unusable::Empty), Facts { moved_away: true, ..facts }), Leave);
            assert_eq!(decide(&Err(Unusable::TooLarge(1 << 40)), facts), Ask);
        }
    }

    #[test]
    fn nothing_is_restored_into_what_may_be_another_project() {
        let copy = state("a", 5, 9);
        let on = |found, purpose, other_directory| {
            decide(
                &Err(found),
                Facts { newest_copy: Some(&copy), purpose, other_directory, ..Facts::default() },
            )
        };
        assert_eq!(on(Unusable::Missing, RepairPurpose::BeforeNewRun, false), Withhold);
        assert_eq!(on(Unusable::Missing, RepairPurpose::Recover, false), Restore);
        assert_eq!(on(Unusable::Missing, RepairPurpose::Recover, true), Withhold);
        assert_eq!(on(Unusable::Empty, RepairPurpose::BeforeNewRun, true), Withhold);
        assert_eq!(on(Unusable::Missing, RepairPurpose::AfterRun, true), Restore);

        let edited = Facts { newest_copy: Some(&copy), other_configuration: true, ..Facts::default() };
        assert_eq!(decide(&Err(Unusable::Missing), edited), Withhold);
        assert_eq!(decide(&Err(Unusable::Empty), edited), Restore);
        assert_eq!(decide(&Err(Unusable::NotJson(1, 1)), Facts { newest_copy: None, ..edited }), Leave);
    }

    #[test]
    fn only_an_empty_file_of_the_runs_own_making_is_removed() {
        assert_eq!(decide(&Err(Unusable::Empty), Facts::default()), Remove);
        assert_eq!(decide(&Err(Unusable::Empty), Facts { existed: true, ..Facts::default() }), Leave);
    }
}
