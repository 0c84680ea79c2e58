//! While the engine runs: copies each state that it writes, before it empties the file again.
//!
//! Copying is cheap and parsing is not, so only some copies are validated as they are made. The last
//! validated one stays beside the newest few, and a restore validates whichever it uses.

use crate::{
    engine::{args::Role, state},
    rundir::{Run, RunFile},
    sys::{
        files,
        say::say,
        watch::{StopHandle, Watch},
    },
};
use std::{
    collections::VecDeque,
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::fs::FileExt,
    path::PathBuf,
    thread::{self, JoinHandle},
    time::Instant,
};

/// How many of the newest copies are kept without having been validated.
const UNVALIDATED: usize = 2;
/// Validation may take one part in this many of the time.
const VALIDATION_SHARE: u32 = 100;
/// A state's serial is within this many bytes of its start.
const HEAD: usize = 256;

/// Dropping this ends the copying, and waits for it.
pub struct Checkpoints(Vec<(StopHandle, JoinHandle<()>)>);

impl Checkpoints {
    pub fn start(run: &Run) -> io::Result<Self> {
        let mut checkpoints = Self(Vec::new());
        // The other commands write once, and may put an older state in place on purpose.
        if run.record.role != Role::Writes {
            return Ok(checkpoints);
        }
        for (index, file) in run.record.files.iter().enumerate() {
            let source = files::follow_links(&file.output);
            // The file is watched as well as its directory, which hears nothing of a bind-mounted file.
            let paths = vec![files::directory_of(&source).to_owned(), source.clone()];
            let (watch, stop_handle) = Watch::new(paths, source.file_name().map(Into::into))?;
            let copier = Copier::new(source, run.dir.clone(), index);
            checkpoints.0.push((stop_handle, thread::spawn(move || copier.follow(watch))));
        }
        Ok(checkpoints)
    }
}

impl Drop for Checkpoints {
    fn drop(&mut self) {
        for (stop_handle, thread) in self.0.drain(..) {
            drop(stop_handle);
            let _ = thread.join();
        }
    }
}

/// Tells one state from the next without reading all of it: the first bytes hold the serial.
#[derive(Clone, Copy, PartialEq)]
struct Outline {
    length: u64,
    head: [u8; HEAD],
}

impl Outline {
    /// `None` for an empty file, and for anything but a regular file.
    fn of(file: &File) -> Option<Self> {
        let meta = file.metadata().ok()?;
        let mut head = [0; HEAD];
        if !meta.is_file() || file.read_at(&mut head, 0).ok()? == 0 {
            return None;
        }
        Some(Self { length: meta.len(), head })
    }
}

struct Copier {
    source: PathBuf,
    directory: PathBuf,
    /// Which of the run's state files this is.
    file: usize,
    /// Of the state that was last copied, or that was there at the start.
    last: Option<Outline>,
    serial: u64,
    /// How many copies have been made.
    count: u64,
    /// The state that was last read.
    bytes: Vec<u8>,
    validated: Option<PathBuf>,
    /// The copies made since the validated one, oldest first.
    recent: VecDeque<PathBuf>,
    validate_at: Instant,
}

impl Copier {
    fn new(source: PathBuf, directory: PathBuf, file: usize) -> Self {
        // Opening a FIFO would block.
        let at_start = if source.is_file() { File::open(&source).ok() } else { None };
        Self {
            last: at_start.as_ref().and_then(Outline::of),
            source,
            directory,
            file,
            serial: 0,
            count: 0,
            bytes: Vec::new(),
            validated: None,
            recent: VecDeque::new(),
            validate_at: Instant::now(),
        }
    }

    fn follow(mut self, mut watch: Watch) {
        let mut warned = false;
        while watch.wait() {
            if let Some((outline, serial)) = self.read_new() {
                (self.last, self.serial) = (Some(outline), serial);
                if let Err(error) = self.store(&watch)
                    && !warned
                {
                    warned = true;
                    let directory = self.directory.display();
                    say(
                        "checkpoint-failed",
                        format!("cannot store a checkpoint in {directory}: {error}. The run goes on."),
                    );
                }
            }
        }
    }

    /// Reads the file into `bytes` if it holds a new state that looks whole, and returns its outline and serial.
    fn read_new(&mut self) -> Option<(Outline, u64)> {
        let mut file = File::open(&self.source).ok()?;
        let outline = Outline::of(&file)?;
        let serial = state::peek_serial(&outline.head)?;
        if Some(outline) == self.last || outline.length > state::SIZE_LIMIT || serial < self.serial {
            return None;
        }
        let mut tail = [0; 2];
        file.read_exact_at(&mut tail, outline.length.checked_sub(2)?).ok()?;
        if !tail.trim_ascii_end().ends_with(b"}") {
            return None;
        }

        self.bytes.resize(outline.length as usize, 0);
        file.read_exact(&mut self.bytes).ok()?;
        // A rewrite in mid-read could splice two states together. It would have changed the serial.
        let was_rewritten = Outline::of(&file).is_some_and(|after| after != outline);
        let head = &outline.head[..HEAD.min(self.bytes.len())];
        if was_rewritten || !self.bytes.starts_with(head) || !self.bytes.ends_with(&tail) {
            return None;
        }
        Some((outline, serial))
    }

    /// Writes `bytes` to a new copy, and deletes the copies that it makes needless.
    fn store(&mut self, watch: &Watch) -> io::Result<()> {
        self.count += 1;
        let copy = RunFile::Checkpoint { file: self.file, serial: self.serial, count: self.count };
        let path = self.directory.join(copy.name());
        if let Err(error) = files::open_private(&path)?.write_all(&self.bytes) {
            let _ = fs::remove_file(&path);
            return Err(error);
        }

        let started = Instant::now();
        let mut obsolete = Vec::new();
        // Once the engine has ended, repair is waiting for this thread, so nothing more is validated.
        if started < self.validate_at || watch.has_ended() {
            self.recent.push_back(path);
            obsolete.extend(self.recent.drain(..self.recent.len().saturating_sub(UNVALIDATED)));
        } else if state::validate(&self.bytes).is_ok() {
            self.validate_at = started + started.elapsed() * VALIDATION_SHARE;
            obsolete.extend(self.recent.drain(..));
            obsolete.extend(self.validated.replace(path));
        } else {
            obsolete.push(path);
        }
        for path in obsolete {
            fs::remove_file(path)?;
        }
        Ok(())
    }
}
