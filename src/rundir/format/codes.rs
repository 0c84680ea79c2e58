//! The code of each finding, as the JSON report lists it. Programs match on these, so a code never changes.

use super::finding::{BlindSpot, Finding, JournalFinding, Pending, Repair, RepairAction};

impl RepairAction {
    pub fn code(&self) -> &'static str {
        match self {
            Self::Restored { .. } => "restored",
            Self::KeptReplaced { .. } => "kept-replaced",
            Self::KeptCopy { .. } => "kept-copy",
            Self::Pushed => "pushed",
            Self::RescueOvertaken { .. } => "rescue-overtaken",
            Self::Released { .. } => "released",
            Self::Imported { .. } => "imported",
        }
    }
}

impl Finding {
    pub fn code(&self) -> &'static str {
        match self {
            Self::FileNotRepaired { .. } => "file-not-repaired",
            Self::FileIsAnother { .. } => "file-is-another",
            Self::NotRestored { .. } => "not-restored",
            Self::PathTaken { .. } => "path-taken",
            Self::BackendChanged { .. } => "backend-changed",
            Self::RescueNotCopied { .. } => "rescue-not-copied",
            Self::NotPushed { .. } => "not-pushed",
            Self::RescueConflicts { .. } => "rescue-conflicts",
            Self::MayHaveDiedSaving => "may-have-died-saving",
            Self::NoStateSaved => "no-state-saved",
            Self::JournalNotWritten(_) => "journal-not-written",
            Self::Journal(inner) => inner.code(),
            Self::NotUnlocked { .. } => "not-unlocked",
            Self::LockMayBeOurs(_) => "lock-may-be-ours",
            Self::ForeignLock(_) => "foreign-lock",
            Self::UnknownLock(_) => "unknown-lock",
            Self::LockKept { .. } => "lock-kept",
            Self::LockLapses { .. } => "lock-lapses",
            Self::Needs(inner) => inner.code(),
            Self::UntestedBackend { .. } => "untested-backend",
            Self::NotReadBack(_) => "not-read-back",
            Self::NoBaselineToCompare => "no-baseline-to-compare",
            Self::ObjectsNotShown => "objects-not-shown",
            Self::OutputsNotShown => "outputs-not-shown",
            Self::Unchanged { .. } => "unchanged",
            Self::WrittenAgain { .. } => "written-again",
            Self::RunsAtServer { .. } => "runs-at-server",
            Self::Incomplete(inner) => inner.code(),
            Self::WriteUnconfirmed => "write-unconfirmed",
            Self::ActionsNotStarted { .. } => "actions-not-started",
            Self::NotComparedAgain => "not-compared-again",
            Self::LogNotSaved { .. } => "log-not-saved",
            Self::Unrepaired(inner) => inner.code(),
        }
    }
}

impl JournalFinding {
    pub fn code(&self) -> &'static str {
        match self {
            Self::Refused { .. } => "journal-refused",
            Self::Withheld { .. } => "journal-withheld",
            Self::Unloadable { .. } => "journal-unloadable",
            Self::Damaged { .. } => "journal-damaged",
            Self::Cut => "journal-cut",
            Self::NoStart => "journal-no-start",
            Self::BuiltInLost { .. } => "terraform-data-lost",
            Self::Unplaced { .. } => "journal-unplaced",
        }
    }
}

impl Repair {
    pub fn code(&self) -> &'static str {
        match self {
            Self::BreakLease(_) => "needs-break-lease",
            Self::SetDigest { .. } => "needs-set-digest",
            Self::CheckSecrets(_) => "needs-check-secrets",
        }
    }
}

impl BlindSpot {
    pub fn code(&self) -> &'static str {
        match self {
            Self::Concise => "incomplete-concise",
            Self::OutputLost => "incomplete-output-lost",
            Self::OutputUnread => "incomplete-output-unread",
            Self::EndNotStored => "incomplete-end-not-stored",
            Self::Test => "incomplete-test",
            Self::StateUnread(_) => "incomplete-state-unread",
        }
    }
}

impl Pending {
    pub fn code(&self) -> &'static str {
        match self {
            Self::NotRecovered => "pending-not-recovered",
            Self::EngineStillSaving => "pending-engine-still-saving",
            Self::StillRepairing => "pending-still-repairing",
            Self::AnotherTfbelay => "pending-another-tfbelay",
            Self::EngineOutOfReach => "pending-engine-out-of-reach",
            Self::DirectoryNotUsable { .. } => "pending-directory-not-usable",
        }
    }
}
