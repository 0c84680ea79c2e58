//! Shows one of the engine's streams to the caller, all but a state that the engine prints.
//!
//! When the engine can save its state nowhere, it prints it, secrets and all. That dump is held back until
//! its end. It stays out of the log only if the run's file has a whole and valid copy. Otherwise the log may
//! be the only place where it survives, and it is shown as it would be bare.

use super::queue::OutputQueue;
use crate::{
    engine::{
        output::dump::{self, Filter, Piece},
        state,
    },
    sys::say::say,
};
use std::{fs::File, mem, path::PathBuf, sync::Arc};

/// Both engines ask every question with these words, and then leave the line unfinished.
const PROMPT: &[u8] = b"Enter a value:";

pub struct Display {
    queue: OutputQueue,
    /// The run's file that stores the stream.
    file: Arc<File>,
    path: PathBuf,
    /// `None` while the engine cannot print a dump.
    filter: Option<Filter>,
    dump: Vec<u8>,
    /// Everything that has passed through here is in the file.
    all_stored: bool,
    has_left_out_text: bool,
}

impl Display {
    pub fn new(queue: OutputQueue, file: Arc<File>, path: PathBuf, may_dump: bool) -> Self {
        let filter = may_dump.then(Filter::default);
        Self { queue, file, path, filter, dump: Vec::new(), all_stored: true, has_left_out_text: false }
    }

    /// Whether the reader is so far behind that the engine should wait for it.
    pub fn is_backed_up(&self) -> bool {
        self.queue.is_full()
    }

    /// `stored_at` is where the file has these bytes, if it has them.
    pub fn show(&mut self, bytes: &[u8], stored_at: Option<u64>) {
        self.all_stored &= stored_at.is_some();
        let last_line = bytes.rsplit(|byte| *byte == b'\n').next().unwrap_or_default();
        self.queue.set_at_prompt(memchr::memmem::find(last_line, PROMPT).is_some());
        let Some(mut filter) = self.filter.take() else { return self.show_unchanged(bytes, stored_at) };
        let mut text = Vec::new();
        filter.feed(bytes, &mut |piece| self.take(piece, &mut text));
        self.filter = Some(filter);
        if text == bytes {
            self.show_unchanged(bytes, stored_at);
        } else {
            self.show_unchanged(&text, None);
        }
    }

    /// Shows what was held back. From here on, nothing is taken for a dump.
    pub fn stop_filtering(&mut self) {
        let Some(mut filter) = self.filter.take() else { return };
        let mut text = Vec::new();
        filter.finish(&mut |piece| self.take(piece, &mut text));
        self.end_dump(&mut text);
        self.show_unchanged(&text, None);
    }

    fn show_unchanged(&mut self, bytes: &[u8], stored_at: Option<u64>) {
        match stored_at {
            _ if bytes.is_empty() => {}
            Some(start) => self.queue.show_part(&self.file, start..start + bytes.len() as u64),
            None if self.queue.is_overflowing() => self.leave_out(),
            None => self.queue.show_bytes(bytes),
        }
    }

    fn leave_out(&mut self) {
        if !mem::replace(&mut self.has_left_out_text, true) {
            say(
                "output-left-out",
                "this log lacks some of the engine's output, which nothing was reading and no file could take.",
            );
        }
    }

    /// Adds what is to be shown to `text`.
    fn take(&mut self, piece: Piece, text: &mut Vec<u8>) {
        match piece {
            Piece::DumpStarts => self.end_dump(text),
            Piece::Dump(bytes) => self.dump.extend_from_slice(bytes),
            Piece::Text(bytes) => {
                self.end_dump(text);
                text.extend_from_slice(bytes);
            }
        }
    }

    fn end_dump(&mut self, text: &mut Vec<u8>) {
        if self.dump.is_empty() {
            return;
        }
        let dump = mem::take(&mut self.dump);
        // Some file systems tell of a full disk only when the file is synced.
        let is_safe = self.all_stored
            && state::validate(&dump::state_in(dump.clone())).is_ok()
            && self.file.sync_data().is_ok();
        self.show_unchanged(&mem::take(text), None);
        if !is_safe {
            // It may be the only copy of the state, so it is queued however far behind the reader is.
            self.queue.show_bytes(&dump);
            return;
        }
        say(
            "state-dump-hidden",
            format!(
                "the engine could not save its state, and printed it. It is left out of this log because it may \
             hold secrets. A whole copy is in {}.",
                self.path.display()
            ),
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::{
        io::{self, Read, Write},
        os::fd::AsFd,
    };

    const STATE: &str =
        r#"{"version": 4, "terraform_version": "1.5.7", "serial": 2, "lineage": "l", "resources": []}"#;

    /// What the caller sees of `output`, when the file has room for `room` bytes of it.
    fn shown(output: &str, chunk_size: usize, room: usize) -> String {
        let (mut reader, writer) = io::pipe().unwrap();
        let queue = OutputQueue::to(writer.as_fd()).unwrap();
        drop(writer);
        let file = Arc::new(tempfile::tempfile().unwrap());
        let mut display = Display::new(queue.clone(), file.clone(), "output".into(), true);
        for (index, chunk) in output.as_bytes().chunks(chunk_size).enumerate() {
            let start = index * chunk_size;
            let fits = start + chunk.len() <= room;
            if fits {
                (&*file).write_all(chunk).unwrap();
            }
            display.show(chunk, fits.then_some(start as u64));
        }
        display.stop_filtering();
        queue.close();
        let mut text = String::new();
        reader.read_to_string(&mut text).unwrap();
        text
    }

    #[test]
    fn a_stalled_reader_loses_text_that_no_file_holds_but_never_a_dump() {
        let flood = "noise\n".repeat(4 << 20);
        let text = shown(&format!("{flood}{STATE}\n"), 1 << 16, 0);
        assert!(text.len() < flood.len() * 3 / 4 && text.contains(STATE));
    }

    #[test]
    fn a_dump_is_hidden_only_if_it_is_whole_valid_and_stored() {
        let whole = format!("before\n{STATE}\nafter\n");
        let cut = &whole[..70];
        let invalid = whole.replace("[]", "7");
        for chunk_size in [1, 7, 4096] {
            assert_eq!(shown(&whole, chunk_size, usize::MAX), "before\n\nafter\n");
            assert_eq!(shown(&whole, chunk_size, 60), whole);
            assert_eq!(shown(cut, chunk_size, usize::MAX), cut);
            assert_eq!(shown(&invalid, chunk_size, usize::MAX), invalid);
        }
    }
}
