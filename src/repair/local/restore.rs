//! After the engine has gone: leaves each state file valid and as new as can be.

use super::project::configuration_digest;
use crate::{
    engine::{
        self,
        args::Role,
        backend::Backend,
        ledger::Ledger,
        output::ProblemKind,
        state::{self, Summary, Unusable},
    },
    repair::{
        local_decision::{Decision, Facts, decide},
        options::RepairOptions,
        remote::rescue,
    },
    report::assess::RunEvidence,
    rundir::{
        Run, RunFile,
        copies::{self, Copy},
        format::{
            finding::{Damage, Finding, RepairAction},
            history::{Assessment, RunEvent},
            report::{State, StateAction},
        },
    },
    sys::{
        debug::debug,
        files::{self, Durability},
        locks,
    },
};
use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

/// One of the run's state files.
pub(super) struct StateFile<'a> {
    pub run: &'a Run,
    pub known: &'a RunEvidence<'a>,
    pub options: &'a RepairOptions,
    index: usize,
    /// Where it is now.
    pub path: PathBuf,
}

enum Repaired {
    Yes,
    /// A restore is due, and was withheld.
    No,
}

pub fn restore_files(run: &Run, known: &RunEvidence, options: &RepairOptions, assessment: &mut Assessment) {
    if known.history.path_given_up {
        let has_copy = |it: &&Finding| matches!(it, Finding::NotRestored { .. } | Finding::PathTaken { .. });
        return assessment.findings.extend(known.history.findings().iter().filter(has_copy).cloned());
    }
    if known.history.files_repaired || run.record.files.is_empty() {
        return;
    }
    // An engine that did not get the lock has written nothing, and the file is someone else's.
    if known.ledger.saw(ProblemKind::LockRefused) {
        return run.log(RunEvent::FilesRepaired);
    }
    if run.record.remote.is_none()
        && !known.end.saved()
        && let Err(error) = take_rescued_as_checkpoint(run, known.ledger)
    {
        // An older copy put in its place would look like a person's repair.
        return assessment.findings.push(Finding::RescueNotCopied { why: error.to_string() });
    }
    let mut all_repaired = true;
    for index in (0..run.record.files.len()).rev() {
        let file = StateFile::new(run, index, known, options);
        match file.repair(assessment) {
            Ok(Repaired::Yes) => {}
            Ok(Repaired::No) => all_repaired = false,
            Err(error) => {
                let copy = copies::newest(run, index, None).map(|copy| copy.path);
                assessment.findings.push(Finding::FileNotRepaired {
                    file: file.path,
                    why: error.to_string(),
                    copy,
                });
                all_repaired = false;
            }
        }
    }
    if all_repaired {
        run.log(RunEvent::FilesRepaired);
    }
}

/// A new run is about to write where this run's state was. From now on no `recover` restores there.
pub fn give_up_path(run: &Run) -> io::Result<()> {
    run.log_first(RunEvent::PathGivenUp)?;
    // Its report must stop offering to copy the old state there.
    let mut assessment = Assessment::clone(&run.history().assessment.unwrap_or_default());
    for finding in &mut assessment.findings {
        if let Finding::NotRestored { file, copy, serial } = finding.clone() {
            *finding = Finding::PathTaken { file, copy, serial };
        }
    }
    run.log_first(RunEvent::Assessed(Box::new(assessment)))
}

/// What the engine wrote elsewhere when its last write failed is one more checkpoint.
fn take_rescued_as_checkpoint(run: &Run, ledger: &Ledger) -> io::Result<()> {
    let Some(bytes) = rescue::left_by_engine(run, ledger) else { return Ok(()) };
    let Ok(summary) = state::validate(&bytes) else { return Ok(()) };
    if run.record.files[0].input.is_none() && !rescue::has_all_created(&bytes, ledger) {
        return Ok(());
    }
    run.write(
        RunFile::Checkpoint { file: 0, serial: summary.serial, count: u64::MAX },
        &bytes,
        Durability::PowerCut,
    )
}

/// Whether `init` has pointed the directory at another backend since the run used its local one.
pub fn has_left_local(run: &Run) -> bool {
    let bypassed_the_backend = run.record.command.starts_with("state ");
    !bypassed_the_backend && !Backend::of_data_dir(&run.client(&[]).data_dir).is_local()
}

impl<'a> StateFile<'a> {
    pub fn new(run: &'a Run, index: usize, known: &'a RunEvidence, options: &'a RepairOptions) -> Self {
        Self { run, known, options, index, path: run.find_file(&run.record.files[index].output) }
    }

    fn repair(&self, assessment: &mut Assessment) -> io::Result<Repaired> {
        let known = self.known;
        let lock = match locks::lock_state(&self.path) {
            // Whoever takes the lock after a good run has the state that it wrote, and may be rewriting it.
            Ok(None) if known.end.saved() && known.right_after_exit => return Ok(Repaired::Yes),
            Ok(None) => return Err(io::Error::other("it is in use by another process")),
            Ok(lock) => lock,
            Err(_) => None,
        };
        let found = state::inspect(&self.path);
        let copy = copies::newest(self.run, self.index, found.as_ref().ok());
        let decision = decide(&found, self.facts(&found, copy.as_ref().map(|copy| &copy.summary)));
        debug(format_args!("{} is {found:?}: {decision:?}", self.path.display()));

        let kept = |found: &Summary| State { action: StateAction::Kept, serial: Some(found.serial) };
        match (decision, &found, &copy) {
            (Decision::Keep, Ok(found), _) => assessment.state = kept(found),
            // A plan that ended in order has broken nothing. Someone without a lock may be writing.
            _ if self.run.record.role == Role::Reads && known.end.saved() => {}
            (Decision::KeepBoth, Ok(found), Some(copy)) => {
                assessment.state = kept(found);
                let (copy, serial) = (self.keep_newest(copy)?, copy.summary.serial);
                assessment.findings.push(Finding::FileIsAnother { file: self.path.clone(), copy, serial });
            }
            (Decision::Withhold, _, Some(copy)) => {
                let (copy, serial) = (self.keep_newest(copy)?, copy.summary.serial);
                assessment.findings.push(Finding::NotRestored { file: self.path.clone(), copy, serial });
                return Ok(Repaired::No);
            }
            // Someone has run `init` for another backend since. Nothing shows that the state went along.
            (Decision::Leave, Err(_), Some(copy)) if self.run.record.role != Role::Migrates => {
                let (copy, serial) = (self.keep_newest(copy)?, copy.summary.serial);
                assessment.findings.push(Finding::BackendChanged { copy, serial });
            }
            (Decision::Restore, _, Some(copy)) => assessment.state = self.restore(copy, &found)?,
            (Decision::Remove, ..) => {
                self.remove()?;
                assessment.state = State { action: StateAction::RemovedEmpty, serial: None };
            }
            (Decision::Ask, Err(why), _) => return Err(io::Error::other(format!("it {why}"))),
            _ => {}
        }
        if lock.is_some() && !known.end.exited_normally() {
            remove_lock_info(&self.path);
        }
        Ok(Repaired::Yes)
    }

    pub fn facts(&self, found: &Result<Summary, Unusable>, newest_copy: Option<&'a Summary>) -> Facts<'a> {
        let Self { known, options, .. } = self;
        let (record, role) = (&self.run.record.files[self.index], self.run.record.role);
        let migrated = role == Role::Migrates && known.end.succeeded();
        let may_have_migrated = found.is_err() && (role == Role::Migrates || !known.right_after_exit);
        // A run directory that the user names may have been copied together with the state's.
        let directory_now = files::identity(files::directory_of(&self.path));
        let moved_with_run = options.named_root && self.path != record.output;
        let vouched_for =
            options.named_root && !options.is_right_after_exit() && !options.purpose.is_before_new_run();
        let is_replaced = record.directory.is_some() && record.directory != directory_now;
        let configuration =
            if known.right_after_exit { None } else { configuration_digest(&self.run.client(&[]).work_dir) };
        Facts {
            newest_copy,
            old_output: record.old_output.as_ref(),
            existed: record.output_existed,
            purpose: options.purpose,
            other_directory: is_replaced && !moved_with_run && !vouched_for,
            other_configuration: matches!((&record.configuration, &configuration), (Some(then), Some(now)) if then != now),
            may_replace: matches!(role, Role::Replaces | Role::Migrates),
            moved_away: migrated || (may_have_migrated && has_left_local(self.run)),
        }
    }

    fn keep_newest(&self, copy: &Copy) -> io::Result<PathBuf> {
        self.run.write(RunFile::KeptNewest(self.index), &fs::read(&copy.path)?, Durability::PowerCut)?;
        Ok(self.run.path(RunFile::KeptNewest(self.index)))
    }

    fn restore(&self, copy: &Copy, found: &Result<Summary, Unusable>) -> io::Result<State> {
        let directory = files::directory_of(&self.path);
        if !self.known.right_after_exit && !directory.is_dir() {
            return Err(io::Error::other("its directory is gone"));
        }
        // Copies are not synced as they are made, so one can be short after a power cut.
        state::inspect(&copy.path)
            .map_err(|why| io::Error::other(format!("{} {why}", copy.path.display())))?;
        self.keep_what_is_there()?;
        fs::create_dir_all(directory)?;
        files::replace(&self.path, &mut File::open(&copy.path)?, 0o600)?;

        let was = match found {
            Ok(_) => Damage::OutOfDate,
            Err(Unusable::Missing) => Damage::Missing,
            Err(Unusable::Empty) => Damage::Empty,
            Err(_) => Damage::Invalid,
        };
        let (from_input, serial) = (copy.is_input, copy.summary.serial);
        self.run.log(RunEvent::Did(RepairAction::Restored {
            file: self.path.clone(),
            was,
            from_input,
            serial,
        }));
        let action = if from_input { StateAction::RestoredInput } else { StateAction::RestoredCheckpoint };
        Ok(State { action, serial: Some(serial) })
    }

    fn remove(&self) -> io::Result<()> {
        self.keep_what_is_there()?;
        let target = files::follow_links(&self.path);
        if self.run.record.files[self.index].output_existed {
            fs::write(target, "")
        } else {
            fs::remove_file(target)
        }
    }

    /// Keeps the bytes that are about to be replaced.
    fn keep_what_is_there(&self) -> io::Result<()> {
        let bytes = state::read(&self.path).unwrap_or_default();
        if bytes.is_empty() {
            return Ok(());
        }
        // The output file is as it was before the run, and holds an older serial of the input state.
        // Overwriting it loses nothing, so no copy is made.
        let record = &self.run.record.files[self.index];
        if let (Some(old), Some(input)) = (&record.old_output, &record.input)
            && old.is_behind(input)
            && state::validate(&bytes).as_ref() == Ok(old)
        {
            return Ok(());
        }
        let kept = RunFile::KeptReplaced(self.index, engine::digest(&bytes)[..8].to_owned());
        self.run.write(kept.clone(), &bytes, Durability::PowerCut)?;
        self.run.log(RunEvent::Did(RepairAction::KeptReplaced {
            file: self.path.clone(),
            copy: self.run.path(kept),
        }));
        Ok(())
    }
}

/// The file names a holder that is gone. It blocks nothing, so it does not matter if it cannot be removed.
fn remove_lock_info(state: &Path) {
    let _ = fs::remove_file(lock_info_of(state));
}

/// The file in which an engine says that it holds this state's lock.
pub(super) fn lock_info_of(state: &Path) -> PathBuf {
    let name = state.file_name().unwrap_or_default().to_string_lossy();
    state.with_file_name(format!(".{}.lock.info", name.strip_prefix('.').unwrap_or(&name)))
}
