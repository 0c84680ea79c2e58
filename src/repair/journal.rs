//! Reads a run's journal, and says what it adds to the run's story. `rebuilt.rs` makes a state of it.

use super::options::{RepairOptions, RepairPurpose};
use crate::{
    engine::{ledger::Ledger, output::Action},
    journal::{self, Contents, Ending, Replay, Unreadable},
    report::assess::RunEvidence,
    rundir::{
        Mark, Run, RunFile,
        format::{
            cut_short::CutShortNote,
            finding::{Finding, JournalFinding, Obstacle},
            history::{Assessment, History, RunEvent},
            incomplete::{Cause, Incomplete},
            report::LockStatus,
            seal::Key,
        },
    },
};
use bytes::Bytes;
use std::{collections::BTreeSet, fs, io};

/// The journal of a run whose engine may have known more than it saved.
pub struct Journal<'a> {
    run: &'a Run,
    replay: Result<Replay<'a>, Obstacle>,
    /// It has every call that the run made.
    is_whole: bool,
}

/// Reads the journal, unless the run cannot need it.
pub fn read(run: &Run, known: &RunEvidence) -> Option<Result<Contents, Obstacle>> {
    // Without its output, an engine's own last state is better evidence than the journal.
    if known.end.succeeded() || (known.end.saved() && known.output_lost) {
        return None;
    }
    let unreadable = |why: String| Obstacle::JournalUnreadable { why };
    let bytes = match fs::read(run.path(RunFile::Journal)) {
        Ok(bytes) => Bytes::from(bytes),
        Err(error) if error.kind() == io::ErrorKind::NotFound => return None,
        Err(error) => return Some(Err(unreadable(format!("cannot be read: {error}")))),
    };
    // A key that is too short is not the one that encrypted a journal, and a plain one needs none.
    let key = Key::from_environment();
    Some(match (journal::read(&bytes, key.as_ref().ok().and_then(Option::as_ref)), key.is_err()) {
        (Ok(contents), _) => Ok(contents),
        (Err(Unreadable::NotAJournal), _) => {
            Ok(Contents { records: Vec::new(), ending: Ending::Damaged { offset: 0 } })
        }
        (Err(Unreadable::NeedsKey), true) => Err(unreadable(Unreadable::OtherKey.to_string())),
        (Err(why), _) => Err(unreadable(why.to_string())),
    })
}

impl<'a> Journal<'a> {
    /// `None` if the journal has no change to replay. Notes in `assessment` where it ends early.
    pub fn of(
        run: &'a Run,
        contents: &'a Result<Contents, Obstacle>,
        known: &RunEvidence,
        assessment: &mut Assessment,
    ) -> Option<Self> {
        let contents = match contents {
            Ok(contents) => contents,
            Err(obstacle) => return Some(Self { run, replay: Err(obstacle.clone()), is_whole: false }),
        };
        let is_cut = run.path(RunFile::JournalCut).exists();
        let mut note = |finding| assessment.findings.push(Finding::Journal(finding));
        if let Ending::Damaged { offset } = contents.ending {
            note(JournalFinding::Damaged { offset });
        } else if is_cut && !known.end.saved() {
            note(JournalFinding::Cut);
        }
        // After a power cut or from a store, a journal can lack its end and not show it.
        let is_whole = contents.ending == Ending::Whole && !is_cut && known.history.seen_end().is_some();
        match journal::replay(&contents.records, known.ledger) {
            Ok(replay) => Some(Self { run, replay: Ok(replay), is_whole }),
            Err(Incomplete::NoChanges) => None,
            Err(Incomplete::NoStart) => {
                note(JournalFinding::NoStart);
                None
            }
        }
    }

    /// What the engine printed, corrected with what its providers did.
    pub fn ledger(&self, printed: &Ledger) -> Option<Ledger> {
        Some(self.replay.as_ref().ok()?.correct(printed, self.is_whole))
    }

    /// Whether the state may lack something that the journal has, and may be given it.
    pub fn is_pending(&self, known: &RunEvidence, options: &RepairOptions) -> bool {
        let history = self.run.history();
        // An engine that saved has all but the answers that never reached it. So has a state that it left behind.
        let has_more = !known.end.saved()
            || self.replay.as_ref().is_ok_and(|replay| {
                replay.unprinted_changes().next().is_some() || replay.has_objects_known_by_receipt()
            });
        let is_allowed = !history.journal.is_refused || (options.purpose == RepairPurpose::RecoverAndImport);
        has_more
            && is_allowed
            && !history.journal.is_written
            && !history.rescue_saved
            && !options.is_dismissing()
    }

    pub fn replay(&self) -> Result<&Replay<'a>, Obstacle> {
        self.replay.as_ref().map_err(Obstacle::clone)
    }

    /// Leaves the next run a note about the slow objects that the stop left tainted, once they are in the state.
    /// `earlier` is the run's history from before this round.
    pub fn note_cut_short_creates(&self, known: &RunEvidence, earlier: &History, assessment: &Assessment) {
        let (Ok(replay), Some(serial), None) = (&self.replay, assessment.state.serial, &earlier.cut_short)
        else {
            return;
        };
        // The note vouches for each taint. Long after the run, one that was there already may be someone else's.
        let held_its_lock = !earlier.lock_gone
            && assessment.lock.status != LockStatus::None
            && assessment.lock.id.is_some()
            && assessment.lock.id == earlier.lock_id;
        let just_written = self.run.history().journal.recovered.split_off(earlier.journal.recovered.len());
        let mut objects = replay.cut_short_objects();
        objects.retain(|object| {
            let mut tainted = assessment.losses.tainted.iter();
            tainted.any(|it| it.address == object.address && it.id.as_ref() == Some(&object.id))
        });
        for object in &mut objects {
            let was_just_written = just_written.iter().any(|change| change.address == object.address);
            object.may_keep &= known.right_after_exit || held_its_lock || was_just_written;
        }
        if !objects.is_empty() {
            self.run.log(RunEvent::CutShort(CutShortNote { serial, objects }));
            self.run.mark(Mark::CutShort);
        }
    }

    /// Says why objects that the assessment names did not come back from the journal.
    pub fn explain_losses(&self, assessment: &mut Assessment) {
        let Ok(replay) = &self.replay else { return };
        let (losses, history) = (&assessment.losses, self.run.history().journal);
        let mut named: BTreeSet<&str> = losses.untracked.iter().map(|object| &*object.address).collect();
        if history.is_refused && !history.is_written && !named.is_empty() {
            assessment.findings.push(Finding::Journal(JournalFinding::Refused { at: history.refused_at }));
        }
        let lost_updates = losses.unrecorded.iter().map(|change| &*change.address);
        for address in named.iter().copied().chain(lost_updates).collect::<BTreeSet<_>>() {
            let users = replay.users_of_built_in(address);
            if !users.is_empty() {
                let finding = JournalFinding::BuiltInLost { address: address.to_owned(), users };
                assessment.findings.push(Finding::Journal(finding));
            }
        }
        named.extend(losses.uncertain.iter().chain(&losses.unrecorded).map(|change| &*change.address));
        for doubt in replay.doubts() {
            let addresses: Vec<String> = doubt.addresses.iter().map(ToString::to_string).collect();
            let is_nameless_create = addresses.is_empty() && doubt.action == Action::Create;
            let is_named = addresses.iter().any(|address| named.contains(&**address));
            if is_nameless_create || (is_named && doubt.cause != Cause::InFlight) {
                assessment.findings.push(Finding::Journal(JournalFinding::Unplaced {
                    action: doubt.action,
                    type_name: doubt.type_name.clone(),
                    addresses,
                    id: doubt.id.clone(),
                    cause: doubt.cause,
                }));
            }
        }
    }
}

/// Whether the journal may be the only copy of an object.
pub fn is_only_copy(run: &Run) -> bool {
    let is_such = |finding: &Finding| {
        matches!(
            finding,
            Finding::JournalNotWritten(_)
                | Finding::FileNotRepaired { .. }
                | Finding::NotRestored { .. }
                | Finding::Journal(
                    JournalFinding::Refused { .. }
                        | JournalFinding::Withheld { .. }
                        | JournalFinding::Unloadable { .. }
                        | JournalFinding::Unplaced { .. }
                )
        )
    };
    run.history().assessment.is_none_or(|assessment| assessment.findings.iter().any(is_such))
}
