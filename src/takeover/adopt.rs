//! Makes a run of this machine's from fetched files.

use super::place::Place;
use crate::{
    engine::binary,
    repair::remote::rescue::{self, ERRORED},
    rundir::{
        Mark, Run, RunFile, Unreadable,
        format::{
            history::RunEvent,
            record::{LocalFile, Record},
        },
        root::{self, Root},
    },
    store::{Error, Growth, STORED_FILES, Sighting, Store},
    sys::files::{self, Durability},
};
use std::{fs, io, path::PathBuf};
use tempfile::TempDir;

/// A private directory for fetched files. If a kill leaves it behind, it is pruned as a run that never
/// started would be.
pub(super) struct Fetched(TempDir);

impl Fetched {
    pub fn prepare(root: &Root) -> io::Result<Self> {
        let fetched =
            Self(tempfile::Builder::new().prefix(&root::new_id()).rand_bytes(0).tempdir_in(&root.path)?);
        files::create_private_dir(&fetched.path())?;
        Ok(fetched)
    }

    /// One level down, so that nothing takes the stored record for that of a local run.
    pub fn path(&self) -> PathBuf {
        self.0.path().join("fetched")
    }

    fn file(&self, file: &RunFile) -> PathBuf {
        self.path().join(file.name())
    }
}

/// Copies a stored run into `root`, and changes nothing in the store. `None` if it has been finished.
pub fn peek(store: &Store, id: &str, root: &Root, place: &Place) -> Result<Option<(Run, Sighting)>, Error> {
    let fetched = Fetched::prepare(root)?;
    let Some(sighting) = store.peek(id, &fetched.path())? else { return Ok(None) };
    Ok(Some((create(id, &fetched, root, place)?, sighting)))
}

pub(super) fn create(id: &str, fetched: &Fetched, root: &Root, place: &Place) -> Result<Run, Error> {
    let stored = Run::open(fetched.path()).map_err(|unreadable| match unreadable {
        Unreadable::Newer(_) => Error::Record("is from a newer tfbelay. Use that version or a later one"),
        _ => Error::DamagedRecord,
    })?;
    let record = local_record(id, stored.record, root, place)?;
    let (mut run, _claim, _) = root.new_run(record).map_err(|refusal| Error::Local(refusal.message))?;
    // No engine has held the new directory's file lock, so that lock must not pass for proof of its death.
    (run.record.boot, run.record.lock_identity) = (None, None);
    for (file, _) in STORED_FILES {
        if file != RunFile::Record && fetched.file(&file).exists() {
            fs::copy(fetched.file(&file), run.path(file))?;
        }
    }
    // The record comes last, since it is what makes the directory a run.
    run.save()?;
    run.reload().map_err(|unreadable| Error::Local(unreadable.to_string()))?;
    Ok(run)
}

/// Every field is listed, so that whoever adds one must decide whether the store may choose it.
fn local_record(id: &str, stored: Record, root: &Root, place: &Place) -> Result<Record, Error> {
    if stored.id != id || !root::is_id(id) || stored.version < 2 || !place.state.shares_name_in_store(&stored)
    {
        return Err(Error::Record("is not that of this run and this state"));
    }
    Ok(Record {
        program: place.program.clone().unwrap_or_else(|| engine_on_path(&stored)),
        cwd: place.cwd.clone(),
        work_dir: place.work_dir.clone(),
        data_dir: place.data_dir.clone(),
        workspace: place.state.workspace.clone(),
        root: root.path.clone(),
        files: local_files(&stored, place)?,
        // Whatever this checkout has there is not the run's.
        old_errored: files::stamp(&place.work_dir.join(ERRORED)),
        boot: None,
        lock_identity: None,
        process_namespace: None,

        version: stored.version,
        id: stored.id,
        job: stored.job,
        supervisor: stored.supervisor,
        started: stored.started,
        command: stored.command,
        role: stored.role,
        locking: stored.locking,
        concise: stored.concise,
        had_variables: stored.had_variables,
        plan: stored.plan,
        remote: stored.remote,
        host: stored.host,
        job_url: stored.job_url,
        detailed_exit_code: stored.detailed_exit_code,
    })
}

/// The record says only which of the two engines it was.
fn engine_on_path(stored: &Record) -> PathBuf {
    let name = binary::usual_name(&stored.program);
    binary::find(name.as_ref(), &[]).unwrap_or_else(|_| name.into())
}

/// A local state is restored only to the file that this directory uses, and only if the run used it too.
fn local_files(stored: &Record, place: &Place) -> Result<Vec<LocalFile>, Error> {
    let (None, Some(ours)) = (&stored.remote, &place.state_file) else { return Ok(Vec::new()) };
    let is_ours = |file: &LocalFile| {
        let inside = file.output.strip_prefix(&stored.work_dir);
        file.output == *ours || inside.is_ok_and(|inside| place.work_dir.join(inside) == *ours)
    };
    match &stored.files[..] {
        [file] if is_ours(file) => {
            Ok(vec![LocalFile { output: ours.clone(), directory: None, configuration: None, ..file.clone() }])
        }
        _ => Err(Error::Record("is for another state file than the one that this directory uses")),
    }
}

/// For a run that this machine has a copy of. If a job elsewhere has worked on it since, that job's
/// history replaces ours, or its work would be done again.
pub(super) fn catch_up(run: &Run, fetched: &Fetched) -> Result<(), Error> {
    if !run.lock_is_original() {
        take_what_the_disk_lost(run, fetched)?;
    }
    let stored_log = fs::read(fetched.file(&RunFile::Log)).unwrap_or_default();
    if fs::read(run.path(RunFile::Log))?.starts_with(&stored_log) {
        return Ok(());
    }
    if rescue::is_pending(run) {
        run.keep(RunFile::Rescued)?;
    }
    for file in [RunFile::Rescued, RunFile::Baseline, RunFile::Log] {
        if let Ok(bytes) = fs::read(fetched.file(&file)) {
            run.write(file, &bytes, Durability::PowerCut)?;
        }
    }
    run.reload().map_err(|unreadable| Error::Local(unreadable.to_string()))?;
    // Changes in flight finish into the local journal while the store is out of reach.
    let length = |path: PathBuf| fs::metadata(path).map_or(0, |file| file.len());
    let has_more = length(run.path(RunFile::Journal)) > length(fetched.file(&RunFile::Journal));
    if has_more && run.history().journal.is_written {
        run.log_first(RunEvent::JournalGrew)?;
    }
    Ok(())
}

/// A run's files are not flushed as they grow. After a power cut they can be shorter than the store's, or end in zeroes.
fn take_what_the_disk_lost(run: &Run, fetched: &Fetched) -> io::Result<()> {
    for (file, growth) in STORED_FILES {
        let Ok(stored) = fs::read(fetched.file(&file)) else { continue };
        let path = run.path(file.clone());
        let ours = fs::read(&path).ok();
        let has_lost = match (&file, growth) {
            // These follow the log, which may be another job's.
            (RunFile::Log | RunFile::Rescued, _) => false,
            // A supervisor that sees the output to its end removes this mark, and the store never learns of that.
            (RunFile::Mark(Mark::OutputLost), _) if run.history().seen_end().is_some() => false,
            (_, Growth::Appended) => ours.is_none_or(|ours| !ours.starts_with(&stored)),
            (_, Growth::Fixed | Growth::Replaced) => ours.is_none_or(|ours| ours.is_empty()),
        };
        if has_lost {
            // A repair tells the run's own work from later work by the times of its files.
            let written = path.metadata().or_else(|_| run.path(RunFile::Record).metadata())?.modified()?;
            run.write(file, &stored, Durability::PowerCut)?;
            fs::File::options().write(true).open(&path)?.set_modified(written)?;
        }
    }
    Ok(())
}
