//! The run directory: one subdirectory for each call of the engine.

use super::{
    format::{history::RunEvent, record::Record, report::Report},
    names::{KEPT, Mark, RunFile},
    run::{Claim, Run, Unreadable},
};
use crate::{
    ci::process_env,
    exit::{OrRefuse, Refusal},
    sys::{files, host},
};
use std::{
    env,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

const KEEP_FOR: Duration = Duration::from_secs(7 * 24 * 3600);
const KEEP_NEWEST: usize = 100;

#[derive(Clone)]
pub struct Root {
    pub path: PathBuf,
    /// The user named it, so every run in it is theirs to recover, wherever it ran.
    pub named: bool,
}

/// Unique, and sorted by time.
pub fn new_id() -> String {
    format!("{}-{:06x}", time_prefix(SystemTime::now()), fastrand::u32(..1 << 24))
}

/// How the ID of a run that starts at this time begins.
pub fn time_prefix(time: SystemTime) -> String {
    humantime::format_rfc3339_millis(time).to_string().replace(['-', ':'], "")
}

pub fn is_id(name: &str) -> bool {
    name.len() == 27 && name.get(8..9) == Some("T") && name.get(19..21) == Some("Z-")
}

impl Root {
    /// Makes the directory if need be.
    pub fn prepare(named: Option<&Path>) -> Result<Self, Refusal> {
        let make = |path: &Path| {
            files::create_private_dir(path)?;
            files::check_writable(&path.join(RunFile::Record.name()))?;
            path.canonicalize()
        };
        if let Some(path) = named {
            let made = make(path).or_refuse(format_args!("use {} as the run directory", path.display()))?;
            return Ok(Self { path: made, named: true });
        }
        let temporary = temporary_directory();
        let private = || make(&temporary).ok().filter(|_| files::is_private_dir(&temporary));
        let path = state_directory().and_then(|path| make(&path).ok()).or_else(private).ok_or_else(|| {
            let tried = temporary.display();
            Refusal::new(format!(
                "neither the user's state directory nor {tried} can hold the runs. Give --run-dir."
            ))
        })?;
        Ok(Self { path, named: false })
    }

    /// The places where runs may be. It makes none.
    pub fn existing(named: Option<&Path>) -> Vec<Self> {
        let paths = match named {
            Some(path) => [Some(path.to_owned()), None],
            None => {
                [state_directory(), Some(temporary_directory()).filter(|path| files::is_private_dir(path))]
            }
        };
        let paths = paths.into_iter().flatten().filter_map(|path| path.canonicalize().ok());
        paths.map(|path| Self { path, named: named.is_some() }).collect()
    }

    /// Whether work in these directories is the business of a `recover` or `report` started here.
    pub fn covers(&self, directories: &[&Path]) -> bool {
        self.named
            || env::current_dir().is_ok_and(|here| directories.iter().any(|path| path.starts_with(&here)))
    }

    /// The record is not stored until [`Run::save`].
    pub fn new_run(&self, record: Record) -> Result<(Run, Claim, File), Refusal> {
        Run::create(self.path.join(&record.id), record)
            .or_refuse(format_args!("write to the run directory {}", self.path.display()))
    }

    /// Oldest first.
    pub fn runs(&self) -> Vec<Result<Run, Unreadable>> {
        self.directories_with(RunFile::Record).map(Run::open).collect()
    }

    pub fn run(&self, id: &str) -> Option<Run> {
        is_id(id).then(|| Run::open(self.path.join(id)).ok())?
    }

    /// The runs that are under way or still need something, oldest first.
    pub fn open_runs(&self) -> Vec<Run> {
        self.directories_with(RunFile::Open).filter_map(|dir| Run::open(dir).ok()).collect()
    }

    pub fn runs_marked(&self, mark: Mark) -> Vec<Run> {
        self.directories_with(RunFile::Mark(mark)).filter_map(|dir| Run::open(dir).ok()).collect()
    }

    /// The unfinished runs that cannot be opened, where at least their record can be made out.
    pub fn unreadable_open_runs(&self) -> Vec<(Record, Unreadable)> {
        let with_record = |dir: PathBuf| {
            let unreadable = Run::open(dir.clone()).err()?;
            let record = serde_json::from_slice(&fs::read(dir.join(RunFile::Record.name())).ok()?).ok()?;
            Some((record, unreadable))
        };
        self.directories_with(RunFile::Open).filter_map(with_record).collect()
    }

    /// Whether a run that cannot be read may need something of a `recover` that was started here.
    pub fn may_concern(&self, unreadable: &Unreadable) -> bool {
        #[derive(serde::Deserialize)]
        struct Places {
            cwd: PathBuf,
            work_dir: PathBuf,
        }
        let dir = files::directory_of(unreadable.path());
        let is_open = dir.join(RunFile::Open.name()).exists();
        let record = fs::read(dir.join(RunFile::Record.name())).unwrap_or_default();
        match serde_json::from_slice::<Places>(&record) {
            Ok(places) => is_open && self.covers(&[&places.cwd, &places.work_dir]),
            Err(_) => is_open || self.named,
        }
    }

    fn directories_with(&self, file: RunFile) -> impl Iterator<Item = PathBuf> {
        let directories = files::names_in(&self.path).into_iter().map(|name| self.path.join(name));
        directories.filter(move |dir| dir.join(file.name()).exists())
    }

    /// Logs a report that covers several runs with the last of them.
    pub fn log_command_report(&self, report: &Report) -> io::Result<()> {
        let last = report.run_ids().into_iter().max().filter(|_| !report.runs.is_empty());
        let Some(run) = last.and_then(|id| self.run(id)) else { return Ok(()) };
        run.log_first(RunEvent::CommandEnded(report.clone().into()))
    }

    /// Removes old runs, except those that are open or keep a file.
    pub fn prune(&self) {
        let mut ids = files::names_in(&self.path);
        ids.retain(|name| is_id(name));
        let oldest_kept = time_prefix(SystemTime::now() - KEEP_FOR);
        let expired = ids.partition_point(|id| *id < oldest_kept).max(ids.len().saturating_sub(KEEP_NEWEST));
        for id in &ids[..expired] {
            let dir = self.path.join(id);
            let names = files::names_in(&dir);
            let has = |wanted: &str| names.iter().any(|name| name.starts_with(wanted));
            // Without a record, its supervisor died before it started an engine.
            let unneeded = if has(&RunFile::Record.name()) {
                let has_recent_note = has(&RunFile::Mark(Mark::CutShort).name()) && *id >= oldest_kept;
                !has(&RunFile::Open.name()) && !has(KEPT) && !has_recent_note
            } else {
                *id < oldest_kept
            };
            if unneeded {
                let _ = fs::remove_dir_all(dir);
            }
        }
    }
}

fn state_directory() -> Option<PathBuf> {
    let absolute = |name| process_env(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let base = absolute("XDG_STATE_HOME").or_else(|| Some(absolute("HOME")?.join(".local/state")))?;
    Some(base.join("tfbelay"))
}

fn temporary_directory() -> PathBuf {
    env::temp_dir().join(format!("tfbelay-{}", host::user_id()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pruning_spares_what_is_recent_open_kept_or_not_a_run() {
        let dir = tempfile::tempdir().unwrap();
        let old = |suffix| format!("20200101T000000.000Z-00000{suffix}");
        let recent = new_id();
        let runs = [
            (old(1), "x"),
            (old(2), "open.lock"),
            (old(3), "kept-0.tfstate"),
            (recent.clone(), "x"),
            ("own".into(), "x"),
        ];
        for (name, file) in runs {
            fs::create_dir(dir.path().join(&name)).unwrap();
            ["run.json", file]
                .iter()
                .for_each(|file| fs::write(dir.path().join(&name).join(file), "").unwrap());
        }
        Root { path: dir.path().to_owned(), named: true }.prune();
        assert_eq!(files::names_in(dir.path()), [old(2), old(3), recent, "own".into()]);
    }
}
