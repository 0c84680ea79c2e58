//! Takes in one of the engine's streams, and sees that it is stored in one of the run's files.

use super::route::LEAST_HEADROOM;
use crate::sys::{
    files,
    pipes::{self, is_readable},
};
use std::{
    fs::File,
    io::{self, PipeReader, Read, Write},
    os::{
        fd::{AsFd, BorrowedFd},
        unix::fs::FileExt,
    },
    sync::Arc,
};

/// Why the file may lack some of the stream.
#[derive(Debug, thiserror::Error)]
pub enum Gap {
    #[error("its disk has no space left")]
    DiskFull,
    #[error("it has reached the limit on a file's size")]
    SizeLimit,
    #[error("a wrapper around the engine has emptied it")]
    Emptied,
    #[error(transparent)]
    Other(io::Error),
}

impl From<io::Error> for Gap {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::DiskFull,
            io::ErrorKind::FileTooLarge => Self::SizeLimit,
            _ => Self::Other(error),
        }
    }
}

/// Some of the stream, as [`Capture::read`] has put it in the caller's buffer.
pub struct Chunk {
    pub length: usize,
    /// Where the file has these bytes. `None` if they could not be stored.
    pub stored_at: Option<u64>,
}

pub struct Capture {
    pub file: Arc<File>,
    source: Source,
    /// How much of the file has been handed on.
    position: u64,
    /// The first thing that went wrong.
    pub gap: Option<Gap>,
}

enum Source {
    /// The engine writes to the file itself.
    File(Room),
    /// The engine writes to a pipe, which is copied to the file. `None` once every writer has closed it.
    Pipe(Option<PipeReader>),
}

/// Keeps disk space set aside for a file that the engine writes to. tfbelay cannot see the engine's write
/// fail, so this also judges from the file's length whether one may have.
struct Room {
    headroom: u64,
    size_limit: u64,
    /// The file can grow to this length even on a full disk.
    reserved: u64,
    /// The file's length at the last attempt to set more aside.
    renewed_at: Option<u64>,
}

impl Room {
    fn keep_ahead(&mut self, file: &File, length: u64) -> Result<(), Gap> {
        if length >= self.size_limit {
            return Err(Gap::SizeLimit);
        }
        if self.renewed_at.is_none_or(|at| length < at || length >= at + LEAST_HEADROOM / 4) {
            self.renewed_at = Some(length);
            if files::reserve(file, length + self.headroom) {
                self.reserved = length + self.headroom;
            }
        }
        if length + LEAST_HEADROOM / 2 > self.reserved { Err(Gap::DiskFull) } else { Ok(()) }
    }
}

impl Capture {
    pub fn of_file(file: File, headroom: u64) -> Self {
        let mut room = Room { headroom, size_limit: files::size_limit(), reserved: 0, renewed_at: None };
        let gap = room.keep_ahead(&file, 0).err();
        Self { file: Arc::new(file), source: Source::File(room), position: 0, gap }
    }

    pub fn of_pipe(file: File, pipe: PipeReader) -> Self {
        Self { file: Arc::new(file), source: Source::Pipe(Some(pipe)), position: 0, gap: None }
    }

    pub fn is_piped(&self) -> bool {
        matches!(self.source, Source::Pipe(_))
    }

    /// The pipe to wait on, while it is open.
    pub fn pipe(&self) -> Option<BorrowedFd<'_>> {
        match &self.source {
            Source::Pipe(pipe) => pipe.as_ref().map(AsFd::as_fd),
            Source::File(_) => None,
        }
    }

    /// How many bytes to read to catch up with the engine. It is a bound, since a writer may never pause.
    pub fn backlog(&mut self) -> u64 {
        let Source::File(room) = &mut self.source else { return pipes::ROOM as u64 };
        let length = self.file.metadata().map_or(self.position, |meta| meta.len());
        if length < self.position {
            // Opening `/dev/stdout` anew empties a file.
            self.position = 0;
            self.gap.get_or_insert(Gap::Emptied);
        }
        if let Err(gap) = room.keep_ahead(&self.file, length) {
            self.gap.get_or_insert(gap);
        }
        length - self.position
    }

    /// The next bytes of the stream, if there are any yet. It never waits.
    pub fn read(&mut self, buffer: &mut [u8]) -> Option<Chunk> {
        let Source::Pipe(source) = &mut self.source else {
            let length = self.file.read_at(buffer, self.position).ok().filter(|length| *length > 0)?;
            return Some(self.advance(length));
        };
        let pipe = source.as_mut().filter(|pipe| is_readable(pipe.as_fd()))?;
        let length = pipe.read(buffer).ok()?;
        if length == 0 {
            *source = None;
            return None;
        }
        // Nothing is stored after a gap, where it would join the halves of two different lines.
        if self.gap.is_none() {
            match (&*self.file).write_all(&buffer[..length]) {
                Ok(()) => return Some(self.advance(length)),
                Err(error) => self.gap = Some(error.into()),
            }
        }
        Some(Chunk { length, stored_at: None })
    }

    fn advance(&mut self, length: usize) -> Chunk {
        let stored_at = Some(self.position);
        self.position += length as u64;
        Chunk { length, stored_at }
    }
}
