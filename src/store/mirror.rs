//! Turns a run's files into changes, and changes back into files. Each byte is stored once, so what
//! a run stores grows in step with its files.

use super::piece::Change;
use crate::{
    rundir::{Mark, RunFile},
    sys::files::{self, Stamp},
};
use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

/// How a file of a run changes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Growth {
    /// Only its first version is stored.
    Fixed,
    Appended,
    /// It is replaced by a rename, and is of use only when whole.
    Replaced,
}

/// The files that are stored. Checkpoints of a local state are not: each is a whole copy, so together
/// they grow with the square of the objects.
pub const STORED_FILES: [(RunFile, Growth); 12] = [
    (RunFile::Record, Growth::Fixed),
    (RunFile::Log, Growth::Appended),
    (RunFile::Output, Growth::Appended),
    (RunFile::Errors, Growth::Appended),
    (RunFile::Terminal, Growth::Appended),
    (RunFile::Journal, Growth::Appended),
    (RunFile::JournalCut, Growth::Appended),
    (RunFile::Mark(Mark::Interrupted), Growth::Appended),
    (RunFile::Mark(Mark::OutputLost), Growth::Appended),
    (RunFile::Baseline, Growth::Replaced),
    (RunFile::Rescued, Growth::Replaced),
    (RunFile::Input(0), Growth::Replaced),
];

/// These grow with the state, and tell a rescuer nothing until the run has begun a change.
pub fn is_bulk(name: &str) -> bool {
    let bulk = [RunFile::Output, RunFile::Errors, RunFile::Terminal, RunFile::Journal, RunFile::Baseline];
    bulk.iter().any(|file| file.name() == name)
}

/// `None` for a name that does not belong in the store. No such file is sent, and none is accepted.
fn growth_of(name: &str) -> Option<Growth> {
    STORED_FILES.into_iter().find(|(file, _)| file.name() == name).map(|(_, growth)| growth)
}

pub struct Mirror {
    directory: PathBuf,
    files: BTreeMap<String, Tracked>,
}

struct Tracked {
    /// Kept open, so that a file that is replaced in the middle of its upload is still sent whole.
    file: File,
    stamp: Option<Stamp>,
    /// `None` until its first change, which even an empty file needs.
    sent: Option<u64>,
}

impl Mirror {
    pub fn new(directory: &Path) -> Self {
        Self { directory: directory.to_owned(), files: BTreeMap::new() }
    }

    /// Notes what the store has already, given a directory with the fetched files.
    pub fn skip_what_is_in(&mut self, fetched: &Path) -> io::Result<()> {
        self.track()?;
        for (name, tracked) in &mut self.files {
            let Ok(stored) = File::open(fetched.join(name)) else { continue };
            let (stored_length, length) = (stored.metadata()?.len(), tracked.file.metadata()?.len());
            let growth = growth_of(name);
            let may_match =
                stored_length == length || (stored_length < length && growth == Some(Growth::Appended));
            if growth == Some(Growth::Fixed) {
                tracked.sent = Some(length);
            } else if may_match && starts_with(&tracked.file, stored)? {
                tracked.sent = Some(stored_length);
            }
        }
        Ok(())
    }

    /// The next changes to the files that are wanted, with at most `room` bytes in all, and whether they
    /// are all that there is.
    pub fn take_changes(
        &mut self,
        mut room: u64,
        is_wanted: impl Fn(&str) -> bool,
    ) -> io::Result<(Vec<Change>, bool)> {
        self.track()?;
        let mut waiting = Vec::new();
        for (name, tracked) in &mut self.files {
            let length = tracked.file.metadata()?.len();
            if is_wanted(name) && tracked.sent.is_none_or(|sent| sent < length) {
                waiting.push((length - tracked.sent.unwrap_or(0), name, tracked));
            }
        }
        // The smallest go first, so that a large state cannot hold up the record or the events.
        waiting.sort_by_key(|(unsent, ..)| *unsent);
        let everything = waiting.iter().map(|(unsent, ..)| unsent).sum::<u64>() <= room;

        let mut changes = Vec::new();
        for (unsent, name, tracked) in waiting {
            if room == 0 && unsent > 0 {
                break;
            }
            let (offset, size) = (tracked.sent.unwrap_or(0), unsent.min(room));
            let mut bytes = vec![0; size as usize];
            tracked.file.read_exact_at(&mut bytes, offset)?;
            changes.push(Change { file: name.clone(), offset, complete: size == unsent, bytes });
            tracked.sent = Some(offset + size);
            room -= size;
        }
        Ok((changes, everything))
    }

    /// Opens the files that are new, or that have been replaced.
    fn track(&mut self) -> io::Result<()> {
        for name in files::names_in(&self.directory) {
            let Some(growth) = growth_of(&name) else { continue };
            let path = self.directory.join(&name);
            let stamp = files::stamp(&path);
            if let Some(tracked) = self.files.get(&name)
                && (growth != Growth::Replaced || tracked.stamp == stamp)
            {
                continue;
            }
            match File::open(&path) {
                Ok(file) => drop(self.files.insert(name, Tracked { file, stamp, sent: None })),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

fn starts_with(file: &File, mut start: File) -> io::Result<bool> {
    let (mut expected, mut found, mut offset) = (vec![0; 1 << 16], vec![0; 1 << 16], 0);
    loop {
        let count = start.read(&mut expected)?;
        file.read_exact_at(&mut found[..count], offset)?;
        if count == 0 || expected[..count] != found[..count] {
            return Ok(count == 0);
        }
        offset += count as u64;
    }
}

/// Writes a fetched change into a directory. Returns false, and writes nothing, if the change names
/// no file of a run or does not follow on from the changes before it.
pub fn apply(change: &Change, directory: &Path) -> io::Result<bool> {
    let Some(growth) = growth_of(&change.file) else {
        return Ok(false);
    };
    let path = directory.join(&change.file);
    // An earlier version stays in place until the new one is whole.
    let growing =
        if growth == Growth::Appended { path.clone() } else { directory.join(format!(".{}", change.file)) };
    if change.offset != 0 && change.offset != fs::metadata(&growing).map_or(0, |file| file.len()) {
        return Ok(false);
    }
    let mut file = files::open_private(&growing)?;
    file.set_len(change.offset)?;
    file.write_all(&change.bytes)?;
    if change.complete {
        fs::rename(growing, path)?;
    }
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::files::Durability;

    /// Moves one batch of changes across, and returns its size.
    fn ship(mirror: &mut Mirror, to: &Path, room: u64) -> usize {
        let (changes, _) = mirror.take_changes(room, |_| true).unwrap();
        for change in &changes {
            assert!(apply(change, to).unwrap());
        }
        changes.iter().map(|change| change.bytes.len()).sum()
    }

    #[test]
    fn each_byte_is_sent_once_and_a_replaced_file_appears_only_when_whole() {
        let (from, to) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let (from, to) = (from.path(), to.path());
        let replace = |name, text: &str| {
            files::write_private(&from.join(name), text.as_bytes(), Durability::Kill).unwrap()
        };
        let append = |text: &str| {
            files::open_private(&from.join("output")).unwrap().write_all(text.as_bytes()).unwrap()
        };
        let fetched = |name| fs::read_to_string(to.join(name)).ok();
        let mut mirror = Mirror::new(from);

        replace("baseline.json", "old");
        replace("socket", "not for the store");
        append("one ");
        assert_eq!(ship(&mut mirror, to, 100), 7);
        assert_eq!(ship(&mut mirror, to, 100), 0);

        replace("baseline.json", "a longer state");
        append("two");
        assert_eq!(ship(&mut mirror, to, 10), 10);
        assert_eq!(
            (fetched("output").unwrap(), fetched("baseline.json").unwrap()),
            ("one two".into(), "old".into())
        );
        assert_eq!(ship(&mut mirror, to, 10), 7);
        assert_eq!((fetched("baseline.json").unwrap(), fetched("socket")), ("a longer state".into(), None));

        append("!");
        let mut resumed = Mirror::new(from);
        resumed.skip_what_is_in(to).unwrap();
        assert_eq!(ship(&mut resumed, to, 100), 1);
        assert_eq!(fetched("output").unwrap(), "one two!");
    }

    #[test]
    fn a_change_cannot_choose_a_path_or_leave_a_hole() {
        let directory = tempfile::tempdir().unwrap();
        for (file, offset) in [("output/../../x", 0), ("/etc/x", 0), ("engine.lock", 0), ("output", 5)] {
            let change = Change { file: file.into(), offset, complete: true, bytes: b"x".into() };
            assert!(!apply(&change, directory.path()).unwrap(), "{file}");
        }
        assert!(files::names_in(directory.path()).is_empty());
    }
}
