//! A queue of output for one of the caller's streams. Only the queue's own thread writes to the stream,
//! so a slow reader holds up nothing else.

use crate::{engine::stream::CHUNK, sys::say};
use parking_lot::{Condvar, Mutex, MutexGuard};
use std::{
    collections::VecDeque,
    fs::File,
    io,
    ops::Range,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::fs::FileExt,
    },
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

/// Output that no file holds waits in memory. Past this much, the engine has to wait for the reader.
const FULL: usize = 8 << 20;
/// Past this much, output is left out. That takes a writer which cannot be kept waiting.
const OVERFLOWING: usize = 2 * FULL;

enum Item {
    /// tfbelay's own lines.
    Own(String),
    Bytes(Vec<u8>),
    /// The bytes stay in the file, so a stalled reader costs no memory.
    Part(Arc<File>, Range<u64>),
    /// Closes the stream. Whatever comes after this is thrown away.
    Close,
}

impl Item {
    fn bytes_in_memory(&self) -> usize {
        match self {
            Self::Own(lines) => lines.len(),
            Self::Bytes(bytes) => bytes.len(),
            Self::Part(..) | Self::Close => 0,
        }
    }
}

#[derive(Clone)]
pub struct OutputQueue(Arc<Shared>);

struct Shared {
    pending: Mutex<Pending>,
    changed: Condvar,
}

struct Pending {
    items: VecDeque<Item>,
    bytes_in_memory: usize,
    is_at_prompt: bool,
    /// The thread has taken an item and is still writing it.
    busy: bool,
    last_used: Instant,
}

impl Pending {
    fn has_work(&self) -> bool {
        self.busy || !self.items.is_empty()
    }
}

impl OutputQueue {
    pub fn to(target: BorrowedFd) -> io::Result<Self> {
        let writer = Writer { target: Some(target.try_clone_to_owned()?), at_line_start: true };
        let pending = Pending {
            items: VecDeque::new(),
            bytes_in_memory: 0,
            is_at_prompt: false,
            busy: false,
            last_used: Instant::now(),
        };
        let queue = Self(Arc::new(Shared { pending: Mutex::new(pending), changed: Condvar::new() }));
        let served = queue.clone();
        thread::spawn(move || served.serve(writer));
        Ok(queue)
    }

    /// Whether the two are handles of one queue.
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub fn say(&self, lines: String) {
        // Unmarked lines are the providers' logs, of which there is no end.
        if lines.starts_with(say::PREFIX) || !self.is_overflowing() {
            self.push(Item::Own(lines));
        }
    }

    pub fn is_full(&self) -> bool {
        self.pending().bytes_in_memory > FULL
    }

    pub fn is_overflowing(&self) -> bool {
        self.pending().bytes_in_memory > OVERFLOWING
    }

    pub fn set_at_prompt(&self, is_at_prompt: bool) {
        self.pending().is_at_prompt = is_at_prompt;
    }

    pub fn is_at_prompt(&self) -> bool {
        self.pending().is_at_prompt
    }

    pub fn show_bytes(&self, bytes: &[u8]) {
        self.push(Item::Bytes(bytes.to_vec()));
    }

    pub fn show_part(&self, file: &Arc<File>, range: Range<u64>) {
        self.push(Item::Part(file.clone(), range));
    }

    /// Closes the stream once all that is in the queue has been written.
    pub fn close(&self) {
        self.push(Item::Close);
    }

    pub fn last_used(&self) -> Instant {
        self.pending().last_used
    }

    /// Waits until everything has been written, or for `limit`. Returns whether it has.
    pub fn drain(&self, limit: Duration) -> bool {
        let mut pending = self.pending();
        self.0.changed.wait_while_for(&mut pending, |pending| pending.has_work(), limit);
        !pending.has_work()
    }

    fn pending(&self) -> MutexGuard<'_, Pending> {
        self.0.pending.lock()
    }

    fn push(&self, item: Item) {
        let mut pending = self.pending();
        pending.last_used = Instant::now();
        pending.bytes_in_memory += item.bytes_in_memory();
        match (pending.items.back_mut(), item) {
            (Some(Item::Part(file, range)), Item::Part(next, more))
                if Arc::ptr_eq(file, &next) && range.end == more.start =>
            {
                range.end = more.end;
            }
            (_, item) => pending.items.push_back(item),
        }
        self.0.changed.notify_all();
    }

    fn serve(&self, mut writer: Writer) {
        let mut buffer = vec![0; CHUNK];
        loop {
            match self.wait_for_item() {
                Item::Own(lines) if writer.at_line_start => writer.write(lines.as_bytes()),
                Item::Own(lines) => writer.write(format!("\n{lines}").as_bytes()),
                Item::Bytes(bytes) => writer.write(&bytes),
                Item::Part(file, range) => writer.copy(&file, range, &mut buffer),
                Item::Close => writer.target = None,
            }
        }
    }

    fn wait_for_item(&self) -> Item {
        let mut pending = self.pending();
        loop {
            if let Some(item) = pending.items.pop_front() {
                pending.busy = true;
                pending.bytes_in_memory -= item.bytes_in_memory();
                return item;
            }
            pending.busy = false;
            self.0.changed.notify_all();
            self.0.changed.wait(&mut pending);
        }
    }
}

struct Writer {
    /// `None` once the stream is closed or its reader has left. The run goes on without it.
    target: Option<OwnedFd>,
    at_line_start: bool,
}

impl Writer {
    fn write(&mut self, bytes: &[u8]) {
        if let Some(last) = bytes.last() {
            self.at_line_start = *last == b'\n';
        }
        // After any other error, such as a full disk under a log file, the next write may work again.
        if let Some(target) = &self.target
            && let Err(error) = say::write_all(target.as_fd(), bytes)
            && error.kind() == io::ErrorKind::BrokenPipe
        {
            self.target = None;
        }
    }

    fn copy(&mut self, file: &File, mut range: Range<u64>, buffer: &mut [u8]) {
        while !range.is_empty() && self.target.is_some() {
            let wanted = (range.end - range.start).min(buffer.len() as u64) as usize;
            let Ok(length @ 1..) = file.read_at(&mut buffer[..wanted], range.start) else { break };
            range.start += length as u64;
            self.write(&buffer[..length]);
        }
    }
}
