//! Turns the bytes of one of the engine's streams into entries of a ledger.

use super::{
    ledger::Ledger,
    output::{Reader, lines::Lines},
};
use regex_lite::Regex;
use std::{io::Read, sync::Arc};

pub const CHUNK: usize = 64 << 10;

/// Reads one stream, piece by piece.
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

pub fn each_chunk(mut source: impl Read, mut each: impl FnMut(&[u8])) -> std::io::Result<()> {
    let mut buffer = vec![0; CHUNK];
    loop {
        match source.read(&mut buffer)? {
            0 => return Ok(()),
            length => each(&buffer[..length]),
        }
    }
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
