//! A local file as a state's home. The journal is written to it once `restore.rs` has left it valid.

use super::restore::{StateFile, has_left_local, lock_info_of, restore_files};
use crate::{
    ci::process_env,
    engine::{
        client::EngineClient,
        encryption,
        inventory::{Detail, Inventory},
        load,
        snapshot::Snapshot,
        state::{self, Summary, Unusable},
    },
    journal::{Replay, facts::Encryption},
    repair::{
        journal::Journal,
        local_decision::{self, Decision},
        next_step::{Facts, PushProof},
        options::RepairOptions,
        rebuilt::Rebuilt,
        writer::{self, Current, StateHome},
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
    fs::{self, File},
    io::Cursor,
    path::Path,
};

/// Restores each of the run's state files, and then writes the journal to its state.
pub fn repair(
    run: &Run,
    known: &RunEvidence,
    journal: Option<&Journal>,
    options: &RepairOptions,
    assessment: &mut Assessment,
) {
    let has_local_state = run.record.remote.is_none() && !run.record.files.is_empty();
    let Some(journal) = journal.filter(|_| has_local_state) else {
        return restore_files(run, known, options, assessment);
    };
    // A restore removes the empty file of a first apply, and the dead engine's note of its lock. So what
    // those show is taken down first.
    let file = StateFile::new(run, 0, known, options);
    let was_missing = !file.path.exists();
    if known.history.death.is_some()
        && !known.history.files_repaired
        && let Some(summary) = as_the_engine_left_it(run, known, &file.path)
    {
        run.log(RunEvent::StateSeen(summary));
    }
    restore_files(run, known, options, assessment);
    write_journal(file, was_missing, journal, assessment);
}

fn write_journal(file: StateFile, was_missing: bool, journal: &Journal, assessment: &mut Assessment) {
    let StateFile { run, known, options, .. } = file;
    let history = run.history();
    if !journal.is_pending(known, options) || !history.files_repaired || history.path_given_up {
        return;
    }
    // A file that is older than the run's last checkpoint may be a person's repair.
    let is_another =
        assessment.findings.iter().any(|finding| matches!(finding, Finding::FileIsAnother { .. }));
    if is_another || has_left_local(run) {
        return run.log(RunEvent::JournalRefused { at: None });
    }
    let replay = match journal.replay() {
        Ok(replay) => replay,
        Err(obstacle) => return assessment.findings.push(Finding::JournalNotWritten(obstacle)),
    };
    let client = run.client(&options.variables);
    let mut home = FileHome { file, was_missing, replay, client, lock: None, found: Vec::new(), kept: None };
    let mut rebuilt = Rebuilt::new(run, replay, options.purpose);
    let mut facts = Facts::of_local_file(history.death);
    let written = writer::write(run, options, &mut home, Some(&mut rebuilt), &mut facts);

    if facts.has_state_to_push() {
        let obstacle = facts.obstacle.unwrap_or(Obstacle::DeathUnproved);
        assessment.findings.push(home.kept.unwrap_or(Finding::JournalNotWritten(obstacle)));
    } else if run.history().journal.recovered.len() > history.journal.recovered.len() {
        let serial = written.current.and_then(|current| current.serial());
        assessment.state = State { action: StateAction::RestoredCheckpoint, serial };
    }
    assessment.findings.extend(rebuilt.finding);
}

/// Any later engine would have replaced or removed the dead one's note of its lock, unless it took no lock. So the
/// file must also still have each of the run's objects that the last checkpoint has.
fn as_the_engine_left_it(run: &Run, known: &RunEvidence, path: &Path) -> Option<Summary> {
    let changed = |path: &Path| fs::metadata(path).and_then(|meta| meta.modified()).ok();
    if changed(&lock_info_of(path))? > changed(&run.path(RunFile::Journal))? {
        return None;
    }
    let bytes = state::read(path).ok()?;
    let summary = state::validate(&bytes).ok()?;
    if let Some(copy) = copies::newest(run, 0, None) {
        let then = Inventory::of(&state::read(&copy.path).ok()?, Detail::Identity)?;
        let now = Inventory::of(&bytes, Detail::Identity)?;
        let is_removed = |address: &String| !then.at(address).is_empty() && now.at(address).is_empty();
        let is_new = |address: &&String| !known.ledger.deleted.contains_key(*address);
        if summary.is_behind(&copy.summary) || known.ledger.created.keys().filter(is_new).any(is_removed) {
            return None;
        }
    }
    Some(summary)
}

struct FileHome<'a> {
    file: StateFile<'a>,
    /// There was no file before the restore either.
    was_missing: bool,
    replay: &'a Replay<'a>,
    client: EngineClient,
    /// The engine's own kind of lock, which is held from each read to the write that follows it.
    lock: Option<File>,
    /// The file's bytes at the last read. Empty if there was no file.
    found: Vec<u8>,
    /// Says where the rebuilt state is, if it was set aside in place of a write.
    kept: Option<Finding>,
}

impl StateHome for FileHome<'_> {
    fn read(&mut self) -> Result<Current, Obstacle> {
        let StateFile { run, path, .. } = &self.file;
        self.lock = None;
        self.lock = match locks::lock_state(path) {
            Ok(None) => return Err(Obstacle::Locked),
            Ok(lock) => lock,
            // There is nothing to lock where there is no file.
            Err(_) => None,
        };
        self.found =
            state::read_or_empty(path).map_err(|why| Obstacle::file(path, format_args!("it {why}")))?;
        let bytes = if self.found.is_empty() {
            self.replay.starting_state().to_vec()
        } else {
            encryption::decrypt(&self.client, self.found.clone(), &run.dir)?
        };
        let is_newest_copy = copies::newest(run, 0, None)
            .is_some_and(|copy| fs::read(copy.path).is_ok_and(|copy| copy == self.found));
        // An envelope's summary is not that of the state inside it.
        let was_seen =
            state::validate(&self.found).is_ok_and(|found| Some(found) == run.history().last_own_state);
        Ok(Current { snapshot: Snapshot::of(&bytes)?, bytes, is_runs_own: is_newest_copy || was_seen })
    }

    fn try_loading(&mut self, state: &[u8]) -> Result<Option<String>, Obstacle> {
        Ok(load::complaint(&self.client, state, &self.file.run.dir)?)
    }

    fn write(&mut self, state: &[u8], _over: &Snapshot, _proof: PushProof) -> Result<(), Obstacle> {
        let state = self.encrypted_as_the_engine_would(state)?;
        let StateFile { run, known, path, .. } = &self.file;
        let summary = state::validate(&state)?;
        let failed = |error| Obstacle::file(path, error);
        if self.found.is_empty() && self.may_be_another_project(&summary) {
            run.write(RunFile::KeptNewest(0), &state, Durability::PowerCut).map_err(failed)?;
            let copy = run.path(RunFile::KeptNewest(0));
            self.kept = Some(Finding::NotRestored { file: path.clone(), copy, serial: summary.serial });
            return Err(Obstacle::StateNotInPlace);
        }
        // No lock keeps out a first apply where there was no file, or a command with `-lock=false`.
        if state::read(path).unwrap_or_default() != self.found {
            return Err(Obstacle::Locked);
        }
        if known.right_after_exit {
            fs::create_dir_all(files::directory_of(path)).map_err(failed)?;
        }
        files::replace(path, &mut Cursor::new(state), 0o600).map_err(failed)
    }
}

impl FileHome<'_> {
    fn encrypted_as_the_engine_would(&self, state: &[u8]) -> Result<Vec<u8>, Obstacle> {
        let (had, is_set_now) = (self.replay.encryption(), process_env("TF_ENCRYPTION").is_some());
        if had == Encryption::None && !is_set_now && !state::is_envelope(&self.found) {
            return Ok(state.to_vec());
        }
        let is_opentofu = self.client.identify(&self.file.options.halt)?.is_opentofu;
        if (had == Encryption::Environment && !is_set_now) || (had != Encryption::None && !is_opentofu) {
            return Err(Obstacle::EncryptionMissing);
        }
        Ok(encryption::encrypt(&self.client, state, &self.file.run.dir)?)
    }

    /// The rule for restoring a checkpoint where there is no state holds for the journal too.
    fn may_be_another_project(&self, rebuilt: &Summary) -> bool {
        let found = Err(if self.was_missing { Unusable::Missing } else { Unusable::Empty });
        local_decision::decide(&found, self.file.facts(&found, Some(rebuilt))) != Decision::Restore
    }
}
