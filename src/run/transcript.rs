//! The engine's output, as stored in the run's directory, and the ledger that it gives.

use super::{Run, ledger::Ledger};
use crate::engine::output::{
    Reader,
    dump::{self, Filter, Piece},
    lines::Lines,
};
use regex_lite::Regex;
use std::{fs::File, io::Read, sync::Arc};

/// Also takes stderr, where the caller's two streams are one.
pub const STDOUT: &str = "output";
pub const STDERR: &str = "errors";
/// What a person's terminal showed.
pub const TERMINAL: &str = "terminal";
pub const CHUNK: usize = 64 << 10;

/// Reads one of the files, piece by piece.
pub struct Stream {
    lines: Lines,
    reader: Reader,
}

impl Stream {
    pub fn new(patterns: Arc<[Regex]>) -> Self {
        Self { lines: Lines::default(), reader: Reader::for_run(patterns) }
    }

    pub fn feed(&mut self, bytes: &[u8], ledger: &mut Ledger) {
        self.lines.feed(bytes, &mut |line| self.reader.line(line, &mut |event| ledger.add(event)));
    }

    pub fn finish(&mut self, ledger: &mut Ledger) {
        self.feed(b"\n", ledger);
        self.reader.finish(&mut |event| ledger.add(event));
    }
}

fn each_file(run: &Run) -> impl Iterator<Item = File> {
    [STDOUT, TERMINAL, STDERR].into_iter().filter_map(|name| File::open(run.path(name)).ok())
}

pub fn each_chunk(mut source: impl Read, mut each: impl FnMut(&[u8])) -> std::io::Result<()> {
    let mut buffer = vec![0; CHUNK];
    loop {
        match source.read(&mut buffer)? {
            0 => return Ok(()),
            length => each(&buffer[..length]),
        }
    }
}

pub fn replay(run: &Run) -> Ledger {
    let mut ledger = Ledger::default();
    for file in each_file(run) {
        let mut stream = Stream::new([].into());
        if each_chunk(file, |bytes| stream.feed(bytes, &mut ledger)).is_err() {
            run.mark(super::Mark::Gap);
        }
        stream.finish(&mut ledger);
    }
    ledger
}

/// The state that the engine printed as its last resort.
pub fn dumped_state(run: &Run) -> Option<Vec<u8>> {
    let mut found = Vec::new();
    for file in each_file(run) {
        let mut filter = Filter::default();
        let _ = each_chunk(file, |bytes| {
            filter.feed(bytes, &mut |piece| match piece {
                Piece::DumpStarts => found.clear(),
                Piece::Dump(bytes) => found.extend_from_slice(bytes),
                Piece::Text(_) => {}
            });
        });
    }
    (!found.is_empty()).then(|| dump::state_in(found))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    const PIECES: &[&str] = &[
        "x.y",
        "[0]",
        "[\"é: ]\"]",
        "module.m.",
        ": Creating...",
        ": Creation complete after 1s",
        " [id=a]",
        " (ID: b)",
        ": Destroying...",
        ": Destruction complete",
        " (deposed object 1a2b3c4d)",
        "\n",
        "\n",
        "\n",
        "\r\n",
        "\x1b[1m",
        "\x1b[",
        "Error: ",
        "│ ",
        "╷",
        "  with x.y,",
        "* ",
        "Plan: ",
        "o = <<EOT",
        "EOT",
        "Interrupt received",
        r#"{"@level":"info","type":"apply_start","hook":{"resource":{"addr":"x.z"},"action":"create"}}"#,
        r#"{"@level":"error","@message":""#,
    ];

    fn output() -> impl Strategy<Value = Vec<u8>> {
        let known = proptest::sample::select(PIECES).prop_map(|text| text.as_bytes().to_vec());
        let piece = prop_oneof![9 => known, 1 => proptest::collection::vec(any::<u8>(), 0..6)];
        proptest::collection::vec(piece, 0..80).prop_map(|pieces| pieces.concat())
    }

    fn read<'a>(chunks: impl Iterator<Item = &'a [u8]>) -> Ledger {
        let (mut stream, mut ledger) = (Stream::new([].into()), Ledger::default());
        chunks.for_each(|bytes| stream.feed(bytes, &mut ledger));
        stream.finish(&mut ledger);
        ledger
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn any_bytes_split_anywhere_give_the_same_ledger(bytes in output(), size in 1..40usize) {
            prop_assert_eq!(read(bytes.chunks(size)), read([&*bytes].into_iter()));
        }

        #[test]
        fn no_bytes_hide_a_start_that_came_before_them(bytes in output()) {
            let ledger = read([b"a.first: Creating...\n", &*bytes].into_iter());
            prop_assert!(ledger.open_creates().any(|address| address == "a.first"));
        }
    }
}
