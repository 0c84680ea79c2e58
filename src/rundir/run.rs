//! One call of the engine: its record, its history and its files.

use super::{
    format::{
        engine_end::EngineEnd,
        history::{Entry, History, RunEvent, Source},
        record::{self, Record},
        report,
    },
    log,
    names::{KEPT, Mark, RunFile},
    version_1,
};
use crate::{
    engine::ledger::Ledger,
    sys::{
        child::Ended,
        debug::debug,
        files::{self, Durability},
        host, locks,
    },
};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

/// Clones share one history, so what one thread logs the others see.
#[derive(Clone)]
pub struct Run {
    /// For messages and scratch directories. [`Self::path`] names the files.
    pub dir: PathBuf,
    pub record: Record,
    logged: Arc<Mutex<Logged>>,
}

#[derive(Default)]
struct Logged {
    history: History,
    /// Why an event of `history` is not in the file.
    unsaved: Option<String>,
}

/// The right to work on a run.
pub struct Claim(#[expect(dead_code, reason = "it holds the lock")] File);

#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error("{} is from a newer tfbelay", .0.display())]
    Newer(PathBuf),
    #[error("{} is damaged", .0.display())]
    Damaged(PathBuf),
    #[error("{} cannot be read: {}", .0.display(), .1)]
    Io(PathBuf, io::Error),
}

impl Unreadable {
    pub fn path(&self) -> &Path {
        match self {
            Self::Newer(path) | Self::Damaged(path) | Self::Io(path, _) => path,
        }
    }
}

impl Run {
    /// Also returns the lock for the engine to inherit.
    pub(super) fn create(dir: PathBuf, record: Record) -> io::Result<(Self, Claim, File)> {
        files::create_private_dir(&dir)?;
        let mut run = Self { dir, record, logged: Arc::default() };
        let (claim, engine_lock) = run.create_files().inspect_err(|_| run.discard())?;
        run.record.boot = host::boot_id();
        run.record.lock_identity = files::identity(&run.path(RunFile::EngineLock));
        Ok((run, claim, engine_lock))
    }

    fn create_files(&self) -> io::Result<(Claim, File)> {
        let open = files::open_private(&self.path(RunFile::Open))?;
        open.lock()?;
        let engine_lock = files::open_private(&self.path(RunFile::EngineLock))?;
        engine_lock.lock()?;
        log::create(&self.path(RunFile::Log))?;
        Ok((Claim(open), engine_lock))
    }

    pub fn open(dir: PathBuf) -> Result<Self, Unreadable> {
        let record = read_json(&dir.join(RunFile::Record.name()), record::VERSION)?;
        let run = Self { dir, record, logged: Arc::default() };
        run.reload()?;
        Ok(run)
    }

    /// Reads the history again, since another process may have added to it.
    pub fn reload(&self) -> Result<(), Unreadable> {
        let mut history = History::default();
        if self.record.version == 1 {
            let stored = |file| read_json(&self.path(file), report::VERSION).ok();
            let changing = read_json(&self.path(RunFile::Record), 1)?;
            let (report, summary) = (stored(RunFile::ReportOfVersion1), stored(RunFile::SummaryOfVersion1));
            history = version_1::history(changing, report, summary);
        }
        let path = self.path(RunFile::Log);
        let entries = log::read(&path).map_err(|error| match error.kind() {
            io::ErrorKind::Unsupported => Unreadable::Newer(path),
            _ => Unreadable::Io(path, error),
        });
        for entry in entries? {
            history.add(entry, Source::Stored);
        }
        self.logged.lock().history = history;
        Ok(())
    }

    pub fn path(&self, file: RunFile) -> PathBuf {
        self.dir.join(file.name())
    }

    /// Stores the record, once, before anything is started for the run.
    pub fn save(&self) -> io::Result<()> {
        self.write(RunFile::Record, &serde_json::to_vec_pretty(&self.record)?, Durability::Kill)
    }

    pub fn write(&self, file: RunFile, bytes: &[u8], durability: Durability) -> io::Result<()> {
        files::write_private(&self.path(file), bytes, durability)
    }

    pub fn history(&self) -> History {
        self.logged.lock().history.clone()
    }

    /// Logs something that has happened. If the log cannot be written, this process still knows of it,
    /// and the report tells of the failure.
    pub fn log(&self, event: RunEvent) {
        let mut logged = self.logged.lock();
        let (entry, appended) = self.append(event);
        logged.history.add(entry, Source::ThisProcess);
        if let Err(error) = appended {
            logged.unsaved = Some(error.to_string());
        }
    }

    /// Logs something that is about to be done. After an error it must not be done.
    pub fn log_first(&self, event: RunEvent) -> io::Result<()> {
        let mut logged = self.logged.lock();
        let (entry, appended) = self.append(event);
        match &appended {
            Ok(()) => logged.history.add(entry, Source::ThisProcess),
            Err(error) => logged.unsaved = Some(error.to_string()),
        }
        appended
    }

    fn append(&self, event: RunEvent) -> (Entry, io::Result<()>) {
        debug(format_args!("run {}: {}", self.record.id, event.summary()));
        let entry = Entry { at: jiff::Timestamp::now(), event };
        let appended = log::append(&self.path(RunFile::Log), &entry);
        (entry, appended)
    }

    /// Why the log on disk lacks an event, if it does.
    pub fn log_failure(&self) -> Option<String> {
        self.logged.lock().unsaved.clone()
    }

    pub fn mark(&self, mark: Mark) {
        if let Err(error) = files::open_private(&self.path(RunFile::Mark(mark))) {
            self.logged.lock().unsaved = Some(error.to_string());
        }
    }

    /// A mark that cannot be removed only makes the report more careful.
    pub fn unmark(&self, mark: Mark) {
        let _ = fs::remove_file(self.path(RunFile::Mark(mark)));
    }

    pub fn is_marked(&self, mark: Mark) -> bool {
        self.path(RunFile::Mark(mark)).exists()
    }

    pub fn engine_end(&self, ledger: &Ledger) -> EngineEnd {
        self.engine_end_if(ledger, self.history().seen_end())
    }

    /// As [`Self::engine_end`], for an exit that is not in the history yet.
    pub fn engine_end_if(&self, ledger: &Ledger, seen: Option<Ended>) -> EngineEnd {
        EngineEnd::of(&self.record, ledger, seen, self.is_marked(Mark::OutputLost))
    }

    pub fn is_open(&self) -> bool {
        self.path(RunFile::Open).exists()
    }

    /// `None` while a supervisor or a `recover` is working on the run.
    pub fn claim(&self) -> io::Result<Option<Claim>> {
        let file = File::options().append(true).open(self.path(RunFile::Open))?;
        Ok(file.try_lock().ok().map(|()| Claim(file)))
    }

    pub fn is_claimed(&self) -> bool {
        locks::is_held(&self.path(RunFile::Open))
    }

    /// Whether the engine, or something that it started, is alive in any container of this machine.
    pub fn has_processes(&self) -> bool {
        self.history().death.is_none() && locks::is_held(&self.path(RunFile::EngineLock))
    }

    /// Whether a free lock proves death: it is the very file that the engine held, on the same kernel.
    pub fn lock_is_original(&self) -> bool {
        let same_boot = self.record.boot.is_some() && self.record.boot == host::boot_id();
        let found = files::identity(&self.path(RunFile::EngineLock));
        same_boot && found.is_some() && found == self.record.lock_identity
    }

    /// Renames a file so that it is never deleted, and returns its new path.
    pub fn keep(&self, file: RunFile) -> io::Result<PathBuf> {
        let kept = self.dir.join(format!("{KEPT}{}", file.name()));
        fs::rename(self.path(file), &kept).map(|()| kept)
    }

    /// Deletes the copies of state and the output, which hold secrets, but nothing that is kept.
    /// If one cannot be deleted the run stays open, so that a later `recover` tries again.
    pub fn close(&self) -> io::Result<()> {
        let open = RunFile::Open.name();
        for name in files::names_in(&self.dir) {
            let path = self.dir.join(&name);
            if path.is_dir() {
                fs::remove_dir_all(path)?;
            } else if name != open && !RunFile::stays(&name) {
                fs::remove_file(path)?;
            }
        }
        if self.path(RunFile::Log).exists() {
            log::shrink(&self.path(RunFile::Log))?;
        }
        fs::remove_file(self.path(RunFile::Open))
    }

    /// For a run whose engine never started. What cannot be deleted now is pruned later.
    pub fn discard(&self) {
        let _ = fs::remove_dir_all(&self.dir);
    }
}

fn read_json<T: DeserializeOwned>(path: &Path, known_version: u32) -> Result<T, Unreadable> {
    #[derive(serde::Deserialize)]
    struct Versioned {
        version: u32,
    }
    let bytes = fs::read(path).map_err(|error| Unreadable::Io(path.to_owned(), error))?;
    let damaged = |_| Unreadable::Damaged(path.to_owned());
    if serde_json::from_slice::<Versioned>(&bytes).map_err(damaged)?.version > known_version {
        return Err(Unreadable::Newer(path.to_owned()));
    }
    serde_json::from_slice(&bytes).map_err(damaged)
}
