//! What repair did and what it found, as types. `render/findings.rs` puts them into words.
//! They are stored in a run's log, so their names in JSON must stay as they are.

use super::incomplete::Cause;
use crate::engine::{
    backend::{Blob, DigestItem, Secrets},
    failure::Failure,
    lock_info::Holder,
    output::Action,
    state::Unusable,
};
use serde::{Deserialize, Serialize};
use std::{
    fmt::Display,
    path::{Path, PathBuf},
};

/// Something that tfbelay changed. It happens once, and stays in the run's history.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RepairAction {
    Restored {
        file: PathBuf,
        was: Damage,
        from_input: bool,
        serial: u64,
    },
    /// The bytes that a restore replaced.
    KeptReplaced {
        file: PathBuf,
        copy: PathBuf,
    },
    /// A copy of the state that was never put back.
    KeptCopy {
        copy: PathBuf,
    },
    Pushed,
    /// Someone pushed the rescued state by hand, and the state has moved on from there.
    RescueOvertaken {
        copy: PathBuf,
    },
    Released {
        id: String,
    },
    Imported {
        addresses: Vec<String>,
    },
}

/// What was wrong with a state file that tfbelay replaced.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Damage {
    Missing,
    Empty,
    Invalid,
    OutOfDate,
}

/// Something that is so now. Each round of repair finds these anew.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Finding {
    // Local state.
    #[serde(rename = "file-not-mended")]
    FileNotRepaired {
        file: PathBuf,
        why: String,
        copy: Option<PathBuf>,
    },
    /// The file is valid, but is not the run's newest state.
    FileIsAnother {
        file: PathBuf,
        copy: PathBuf,
        serial: u64,
    },
    /// The file is gone or broken, and what is at its path may be another project.
    NotRestored {
        file: PathBuf,
        copy: PathBuf,
        serial: u64,
    },
    /// As [`Self::NotRestored`], and another run has written at that path since.
    PathTaken {
        file: PathBuf,
        copy: PathBuf,
        serial: u64,
    },
    /// The file is gone or broken, and the directory now uses a remote backend.
    BackendChanged {
        copy: PathBuf,
        serial: u64,
    },

    // Rescued state.
    RescueNotCopied {
        why: String,
    },
    NotPushed {
        copy: PathBuf,
        obstacle: Obstacle,
    },
    /// A push could undo someone else's work.
    RescueConflicts {
        copy: PathBuf,
        conflict: Conflict,
        differences: Vec<String>,
    },
    MayHaveDiedSaving,
    NoStateSaved,

    // The journal.
    JournalNotWritten(Obstacle),
    Journal(JournalFinding),

    // Locks.
    /// `id` is `None` if the run's lock was never learnt.
    NotUnlocked {
        id: Option<String>,
        obstacle: Obstacle,
    },
    /// The lock fits the run or one of tfbelay's own calls, but another job could have taken it too.
    LockMayBeOurs(Holder),
    ForeignLock(Holder),
    /// The engine could not take the lock, and no run that tfbelay knows of holds it.
    UnknownLock(Holder),
    /// The lock stays, since nothing else would stop an apply on another machine.
    LockKept {
        id: String,
    },
    /// The run may have left a lock, and the backend ends it by itself within this time.
    LockLapses {
        seconds: u64,
    },

    // The backend.
    Needs(Repair),
    UntestedBackend {
        kind: String,
    },

    // Read-back.
    NotReadBack(Obstacle),
    /// Only a new serial could show the apply, and the serial from before it is not known.
    NoBaselineToCompare,
    ObjectsNotShown,
    OutputsNotShown,
    /// The state is as it was before the apply, which is right if the apply only undid drift.
    Unchanged {
        addresses: Vec<String>,
    },
    /// Another job has written the state since, so what it lacks says nothing about this run.
    WrittenAgain {
        missing: Vec<String>,
    },

    // The run as a whole.
    RunsAtServer {
        url: String,
    },
    Incomplete(BlindSpot),
    /// A command such as `import` or `state mv` was cut short, before or after its one write.
    WriteUnconfirmed,
    /// The plan invokes this many actions that never began, and their triggers may have passed.
    ActionsNotStarted {
        count: usize,
    },
    /// The lists are those of the last round of repair.
    NotComparedAgain,
    LogNotSaved {
        why: String,
    },
    /// Repair has not run, or has not ended.
    #[serde(rename = "unsettled")]
    Unrepaired(Pending),
}

/// What a person must do at the backend, because the engine has no command for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Repair {
    BreakLease(Blob),
    SetDigest { item: DigestItem, digest: String },
    CheckSecrets(Secrets),
}

/// What a run's journal could not bring into the state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum JournalFinding {
    /// The state is not one that the run read or wrote. `at` is an address that shows it.
    Refused {
        at: Option<String>,
    },
    /// The state may be one that the run saved, or someone's later edit of that. `recover` would write at `addresses`.
    Withheld {
        addresses: Vec<String>,
    },
    /// The engine does not accept the state that the journal gives.
    Unloadable {
        why: String,
    },
    Damaged {
        offset: usize,
    },
    /// The run went on after its journal could no longer be written.
    Cut,
    NoStart,
    /// A `terraform_data` did not come back, and these objects use it.
    BuiltInLost {
        address: String,
        users: Vec<String>,
    },
    /// `addresses` are all that the change may be for.
    Unplaced {
        action: Action,
        type_name: String,
        addresses: Vec<String>,
        id: Option<String>,
        cause: Cause,
    },
}

/// Why tfbelay could not do something to a remote state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Obstacle {
    Engine(Failure),
    DeathUnproved,
    /// The run is in a store, and this process does not hold its lease.
    NoLease {
        why: String,
    },
    /// Someone else holds the lock.
    Locked,
    /// The lock stays until the rescued state is pushed.
    RescueFirst,
    /// The backend took the write, and a pull does not show it.
    NotShown,
    /// Each push and unlock is logged first, and that failed.
    LogNotSaved,
    /// Repair has not got that far.
    NotYet,
    /// The directory now keeps its state elsewhere, or another run has the path.
    StateNotInPlace,
    /// `why` completes the sentence "The journal ...".
    JournalUnreadable {
        why: String,
    },
    /// A file on this machine cannot be read or written.
    File {
        path: PathBuf,
        why: String,
    },
    /// `why` completes the sentence "The state ...".
    BadState {
        why: String,
    },
    /// The run's state was encrypted, and the engine here would not encrypt it.
    EncryptionMissing,
    PlanForAnotherBackend {
        directory: PathBuf,
    },
    NotInitialised {
        directory: PathBuf,
    },
    AnotherBackend {
        directory: PathBuf,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Conflict {
    WrittenSince,
    BaselineUnknown,
    /// Workspaces share `errored.tfstate`.
    MayBeAnotherWorkspace,
}

/// Why the lists of objects may be missing something.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum BlindSpot {
    Concise,
    OutputLost,
    /// Some lines look like progress, and cannot be read.
    OutputUnread,
    /// The machine is gone, and the run's last output may not have reached the store.
    EndNotStored,
    Test,
    StateUnread(Obstacle),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Pending {
    /// The run is dead, and no `recover` has seen to it.
    NotRecovered,
    /// The grace period ended first.
    EngineStillSaving,
    #[serde(rename = "still-settling")]
    StillRepairing,
    AnotherTfbelay,
    EngineOutOfReach,
    DirectoryNotUsable {
        why: String,
    },
}

impl Finding {
    /// Whether it says that the backend does not show a successful apply.
    pub fn is_not_shown(&self) -> bool {
        matches!(self, Self::ObjectsNotShown | Self::OutputsNotShown)
    }
}

impl Obstacle {
    /// Whether another try, a few seconds later, may get past it.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Engine(failure) => failure.is_transient(),
            Self::NotShown => true,
            _ => false,
        }
    }

    pub fn file(path: &Path, why: impl Display) -> Self {
        Self::File { path: path.to_owned(), why: why.to_string() }
    }
}

impl From<Failure> for Obstacle {
    fn from(failure: Failure) -> Self {
        Self::Engine(failure)
    }
}

impl From<Unusable> for Obstacle {
    fn from(why: Unusable) -> Self {
        Self::BadState { why: why.to_string() }
    }
}
