//! What has happened to a run since it started: the events of its log, and what they add up to.
//! Every report is worked out from this, so none can go stale. No event holds a secret.

use super::{
    cut_short::CutShortNote,
    finding::{Finding, RepairAction},
    import::NotImported,
    losses::Losses,
    record::Cause,
    report::{Change, Lock, Object, Report, State},
};
use crate::{engine::state::Summary, sys::child::Ended};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, sync::Arc};

/// One line of `events.jsonl`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub at: Timestamp,
    pub event: RunEvent,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RunEvent {
    /// The engine was seen to hold this lock.
    LockLearnt {
        id: String,
        /// The look began when the pull of the baseline was over, so the engine had its lock all through that pull.
        #[serde(default)]
        after_baseline: bool,
    },
    /// Another job may have written the state between the pull of the baseline and the engine's own read.
    BaselineOutdated,
    /// The baseline has been pulled again, and is now the state that the engine has read.
    BaselineRenewed,
    /// tfbelay starts a call of its own that may take the lock, such as a probe.
    LockingCallBegan,
    /// No call of tfbelay's own has left a lock.
    LockingCallsCleared,
    /// The run is in this store, where another job may take it over.
    Stored {
        url: String,
    },
    /// The run's bucket was emptied or deleted while it held the lease, so nobody can take it over.
    LeftStore,
    /// The stored run has changes that pass no relay, so one may start before the store has any word of it.
    NothingWrittenAhead,
    /// The apply has no journal. `reason` completes the sentence "This run has no journal: ...".
    NoJournal {
        reason: String,
    },
    /// The journal could not be written to the run's end.
    JournalEnded {
        reason: String,
    },
    StopRequested(Cause),
    EngineDied(Death),
    /// Part of the saved plan was applied.
    PlanSpent,
    /// Each local state file is valid, or has been left to a person.
    #[serde(rename = "files-settled")]
    FilesRepaired,
    /// The path of the local state now belongs to another run, which may be another project's.
    PathGivenUp,
    /// The backend holds this state, which the run read or wrote, and tfbelay is about to replace it.
    PushBegan {
        over: Option<Summary>,
    },
    /// The state was seen to be this one while only the run can have written it.
    StateSeen(Summary),
    /// The backend has all that the rescued state holds.
    #[serde(rename = "rescue-settled")]
    RescueSaved,
    /// tfbelay is about to write a state with these changes, which come from the journal.
    JournalWriteBegan(Vec<Change>),
    /// The state has all that the journal holds, or with `recover --import` all that can be added to it.
    JournalWritten,
    /// The state is not one that the run read or wrote. `at` is an address that shows it.
    JournalRefused {
        at: Option<String>,
    },
    /// What another machine has written was only the start of the journal. The run's own machine has more.
    JournalGrew,
    /// These slow objects are in the state as tainted, and the next run is to see to them.
    CutShort(CutShortNote),
    UnlockBegan {
        id: String,
    },
    /// The engine's lock is known to be gone.
    #[serde(rename = "lock-settled")]
    LockGone,
    Did(RepairAction),
    /// A round of repair has ended with this result, which replaces any earlier one.
    Assessed(Box<Assessment>),
    /// `recover --import` has put this object into the state.
    Imported(Object),
    /// `recover --import` has left this object out.
    NotImported(NotImported),
    /// The report of the whole command, where that made several calls. It is logged with the last of them.
    CommandEnded(Box<Report>),
    /// A person has said that the run needs nothing more.
    Dismissed,
}

/// How it is known that the engine will write nothing more.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Death {
    /// Its supervisor saw it end.
    Seen(Ended),
    /// The file lock that it held is free, or only a process that cannot be an engine holds it.
    Proved,
    /// A person said so, with `--assume-dead`.
    Assumed,
    /// The run has been silent in the store for its whole lease, before whose end it kills its engine.
    LeaseRanOut,
}

/// How a run stood at the end of a round of repair.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Assessment {
    pub end: Option<Conclusion>,
    pub state: State,
    pub lock: Lock,
    pub losses: Losses,
    /// There is evidence that `losses` names everything, so a later list can only be shorter.
    pub losses_known: bool,
    pub findings: Vec<Finding>,
    /// The `report.json` of a run of version 1, whose findings are only words. It speaks for the run until that
    /// is assessed again.
    #[serde(skip)]
    pub stored_report: Option<Box<Report>>,
}

/// How the engine ended. It is kept because the output that shows it is deleted with the run's secrets.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Conclusion {
    pub outcome: super::report::Outcome,
    pub exit_code: u8,
}

#[derive(Clone, Debug)]
pub struct LoggedAction {
    pub action: RepairAction,
    /// When it was done, if another process did it. A report must not tell it as news.
    pub earlier: Option<Timestamp>,
}

#[derive(Clone, Debug, Default)]
pub struct History {
    pub lock_id: Option<String>,
    /// The engine was seen to hold its lock after the baseline had been pulled.
    pub lock_outlasted_baseline: bool,
    /// An object that the baseline lacks may be another job's, and not this run's.
    pub baseline_is_outdated: bool,
    /// When the first call of tfbelay's own began that may have left a lock.
    pub locking_call_since: Option<Timestamp>,
    pub stored_in: Option<String>,
    pub nothing_written_ahead: bool,
    pub stop: Option<Cause>,
    pub death: Option<Death>,
    /// When the engine was first known to be dead.
    pub seen_dead_at: Option<Timestamp>,
    /// This process has stopped the engine or seen it end, so `seen_dead_at` is about when it died.
    pub was_watched: bool,
    pub plan_spent: bool,
    pub files_repaired: bool,
    pub path_given_up: bool,
    /// The last remote state that is known to be of this run's reading or writing.
    pub last_own_state: Option<Summary>,
    pub rescue_saved: bool,
    pub journal: JournalHistory,
    pub cut_short: Option<CutShortNote>,
    pub lock_gone: bool,
    pub actions: Vec<LoggedAction>,
    pub assessment: Option<Arc<Assessment>>,
    pub imported: Vec<Object>,
    /// The last reason for each object, by its address and id.
    pub not_imported: BTreeMap<(String, Option<String>), NotImported>,
    pub command_report: Option<Arc<Report>>,
    pub dismissed: bool,
}

/// What has become of a run's journal.
#[derive(Clone, Debug, Default)]
pub struct JournalHistory {
    pub why_none: Option<String>,
    pub why_ended: Option<String>,
    /// The changes in a write that is not yet known to have landed.
    pub being_written: Vec<Change>,
    /// The changes that came into the state from the journal.
    pub recovered: Vec<Change>,
    pub is_written: bool,
    /// Once this is set, only `recover --import` takes anything from the journal.
    pub is_refused: bool,
    pub refused_at: Option<String>,
}

/// Whether an entry was read from the log, or has just happened in this process.
#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    Stored,
    ThisProcess,
}

impl History {
    pub fn add(&mut self, Entry { at, event }: Entry, source: Source) {
        let is_watching = matches!(event, RunEvent::StopRequested(_) | RunEvent::EngineDied(Death::Seen(_)));
        self.was_watched |= is_watching && source == Source::ThisProcess;
        match event {
            RunEvent::LockLearnt { id, after_baseline } => {
                self.lock_id = Some(id);
                self.lock_outlasted_baseline |= after_baseline;
            }
            RunEvent::BaselineOutdated => self.baseline_is_outdated = true,
            RunEvent::BaselineRenewed => self.baseline_is_outdated = false,
            RunEvent::LockingCallBegan => self.locking_call_since = self.locking_call_since.or(Some(at)),
            RunEvent::LockingCallsCleared => self.locking_call_since = None,
            RunEvent::Stored { url } => self.stored_in = Some(url),
            RunEvent::LeftStore => self.stored_in = None,
            RunEvent::NothingWrittenAhead => self.nothing_written_ahead = true,
            RunEvent::NoJournal { reason } => self.journal.why_none = Some(reason),
            RunEvent::JournalEnded { reason } => self.journal.why_ended = Some(reason),
            RunEvent::StopRequested(cause) => self.stop = self.stop.or(Some(cause)),
            RunEvent::EngineDied(death) => {
                self.death = self.death.or(Some(death));
                // Another machine's clock says nothing of when this engine's lock was stamped.
                if matches!(death, Death::Seen(_) | Death::Proved) {
                    self.seen_dead_at = self.seen_dead_at.or(Some(at));
                }
            }
            RunEvent::PlanSpent => self.plan_spent = true,
            RunEvent::FilesRepaired => self.files_repaired = true,
            RunEvent::PathGivenUp => self.path_given_up = true,
            RunEvent::PushBegan { over } => self.last_own_state = over,
            RunEvent::StateSeen(summary) => self.last_own_state = Some(summary),
            RunEvent::RescueSaved => self.rescue_saved = true,
            RunEvent::JournalWriteBegan(changes) => self.journal.being_written = changes,
            RunEvent::JournalWritten => {
                self.journal.recovered.append(&mut self.journal.being_written);
                self.journal.is_written = true;
            }
            RunEvent::JournalRefused { at } => {
                self.journal.being_written.clear();
                self.journal.is_refused = true;
                self.journal.refused_at = at;
            }
            RunEvent::JournalGrew => (self.journal.is_written, self.journal.is_refused) = (false, true),
            RunEvent::CutShort(note) => self.cut_short = Some(note),
            RunEvent::UnlockBegan { .. } => {}
            RunEvent::LockGone => self.lock_gone = true,
            RunEvent::Did(action) => {
                self.actions.push(LoggedAction { action, earlier: (source == Source::Stored).then_some(at) });
            }
            RunEvent::Assessed(assessment) => self.assessment = Some(assessment.into()),
            RunEvent::Imported(object) => self.imported.push(object),
            RunEvent::NotImported(object) => {
                self.not_imported.insert((object.address.clone(), object.id.clone()), object);
            }
            RunEvent::CommandEnded(report) => self.command_report = Some(report.into()),
            RunEvent::Dismissed => self.dismissed = true,
        }
    }

    /// How the engine ended, if anyone saw it.
    pub fn seen_end(&self) -> Option<Ended> {
        match self.death {
            Some(Death::Seen(ended)) => Some(ended),
            _ => None,
        }
    }

    /// Those of the last assessment.
    pub fn findings(&self) -> &[Finding] {
        self.assessment.as_ref().map_or(&[], |assessment| &assessment.findings)
    }

    pub fn found(&self, is_such: impl Fn(&Finding) -> bool) -> bool {
        self.findings().iter().any(is_such)
    }

    /// The losses of the last assessment, if they are known to be all.
    pub fn known_losses(&self) -> Option<&Losses> {
        self.assessment.as_ref().filter(|it| it.losses_known).map(|it| &it.losses)
    }
}

impl RunEvent {
    /// A line for the debug log. The long events are only named.
    pub fn summary(&self) -> String {
        match self {
            Self::Assessed(it) => format!("Assessed({:?}, {:?}, {:?})", it.state, it.lock, it.findings),
            Self::CommandEnded(_) => "CommandEnded".to_owned(),
            Self::JournalWriteBegan(changes) => format!("JournalWriteBegan({} changes)", changes.len()),
            other => format!("{other:?}"),
        }
    }
}
