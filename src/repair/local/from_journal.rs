//! Brings a local state up to date from the run's journal, once the file itself has been repaired.

use crate::{
    ci::process_env,
    engine::{
        encryption,
        state::{self, Summary, Unusable},
    },
    journal::{Writer, facts::Encryption},
    repair::{
        journal::Journal,
        local_decision::{Decision, Facts, decide},
        options::RepairOptions,
    },
    report::assess::RunEvidence,
    rundir::{
        Run, RunFile, copies,
        format::{
            finding::{Finding, Obstacle},
            history::{Assessment, RunEvent},
            report::{State, StateAction},
        },
    },
    sys::{
        files::{self, Durability},
        locks,
    },
};
use std::{
    fs,
    io::Cursor,
    path::{Path, PathBuf},
};

use super::restore::{StateFile, has_left_local, lock_info_of};

pub struct FromJournal<'a> {
    run: &'a Run,
    journal: &'a Journal<'a>,
    path: PathBuf,
    /// Before the file was repaired. The empty file of a first apply is removed by that.
    was_missing: bool,
    /// The dead engine's note of its lock was still there. Any later engine would have replaced or removed it.
    had_own_lock_note: bool,
}

impl<'a> FromJournal<'a> {
    /// Call it before the file is repaired.
    pub fn prepare(run: &'a Run, journal: &'a Journal<'a>) -> Option<Self> {
        let file = run.record.files.first().filter(|_| run.record.remote.is_none())?;
        let path = run.find_file(&file.output);
        let changed = |path: &Path| fs::metadata(path).and_then(|meta| meta.modified()).ok();
        let had_own_lock_note =
            changed(&lock_info_of(&path)).is_some_and(|at| Some(at) <= changed(&run.path(RunFile::Journal)));
        Some(Self { run, journal, had_own_lock_note, was_missing: !path.exists(), path })
    }

    pub fn write(&self, known: &RunEvidence, options: &RepairOptions, assessment: &mut Assessment) {
        let history = self.run.history();
        if !self.journal.is_pending(known, options) || !history.files_repaired || history.path_given_up {
            return;
        }
        // The file is older than the run's last checkpoint, which may be a person's repair.
        if assessment.findings.iter().any(|finding| matches!(finding, Finding::FileIsAnother { .. })) {
            return self.run.log(RunEvent::JournalRefused { at: None });
        }
        if let Err(obstacle) = self.try_to_write(known, options, assessment) {
            assessment.findings.push(Finding::JournalNotWritten(obstacle));
        }
    }

    fn try_to_write(
        &self,
        known: &RunEvidence,
        options: &RepairOptions,
        assessment: &mut Assessment,
    ) -> Result<(), Obstacle> {
        if has_left_local(self.run) {
            self.run.log(RunEvent::JournalRefused { at: None });
            return Ok(());
        }
        if known.history.death.is_none() {
            return Err(Obstacle::DeathUnproved);
        }
        let failed = |why: &dyn std::fmt::Display| Obstacle::other(format!("{}: {why}", self.path.display()));
        // There is nothing to lock where there is no file.
        let _lock = match locks::lock_state(&self.path) {
            Ok(None) => return Err(Obstacle::Locked),
            Ok(lock) => lock,
            Err(_) => None,
        };
        let found = match state::read(&self.path) {
            Ok(bytes) => bytes,
            Err(Unusable::Missing) => Vec::new(),
            Err(why) => return Err(failed(&why)),
        };
        let client = self.run.client(&options.variables);
        let saved = if found.is_empty() {
            self.journal.starting_state()?.to_vec()
        } else if state::is_envelope(&found) {
            encryption::decrypt(&client, &found, &self.run.dir)?
        } else {
            found.clone()
        };
        let Some(mut rebuilt) = self.journal.state_over(&saved, self.last_writer(&found, known), options)?
        else {
            return Ok(());
        };

        if self.journal.encryption() == Encryption::Environment && process_env("TF_ENCRYPTION").is_none() {
            return Err(Obstacle::other("the run had TF_ENCRYPTION, and it is not set now"));
        }
        if self.journal.encryption() != Encryption::None || state::is_envelope(&found) {
            rebuilt = encryption::encrypt(&client, &rebuilt, &self.run.dir)?;
        }
        let summary =
            state::validate(&rebuilt).map_err(|why| Obstacle::other(format!("the rebuilt state {why}")))?;
        if found.is_empty() && self.may_be_another_project(&summary, known, options) {
            self.run
                .write(RunFile::KeptNewest(0), &rebuilt, Durability::PowerCut)
                .map_err(|error| failed(&error))?;
            let copy = self.run.path(RunFile::KeptNewest(0));
            assessment.findings.push(Finding::NotRestored {
                file: self.path.clone(),
                copy,
                serial: summary.serial,
            });
            return Ok(());
        }
        if known.right_after_exit {
            fs::create_dir_all(files::directory_of(&self.path)).map_err(|error| failed(&error))?;
        }
        files::replace(&self.path, &mut Cursor::new(rebuilt), 0o600).map_err(|error| failed(&error))?;
        self.run.log(RunEvent::JournalWritten);
        assessment.state = State { action: StateAction::RestoredCheckpoint, serial: Some(summary.serial) };
        Ok(())
    }

    fn last_writer(&self, found: &[u8], known: &RunEvidence) -> Writer {
        let is_copy = |file| fs::read(self.run.path(file)).is_ok_and(|copy| copy == found);
        let is_ours = known.right_after_exit
            || self.had_own_lock_note
            || copies::all(self.run).into_iter().any(is_copy);
        if is_ours { Writer::ThisRun } else { Writer::Unknown }
    }

    /// The rule for restoring a checkpoint where there is no state holds for the journal too.
    fn may_be_another_project(
        &self,
        rebuilt: &Summary,
        known: &RunEvidence,
        options: &RepairOptions,
    ) -> bool {
        let found = Err(if self.was_missing { Unusable::Missing } else { Unusable::Empty });
        let file = StateFile { run: self.run, index: 0, path: self.path.clone() };
        let facts = file.facts(&found, None, known, options);
        decide(&found, Facts { newest_copy: Some(rebuilt), ..facts }) != Decision::Restore
    }
}
