//! Splits bytes into lines of bounded length, without their colours.

use std::borrow::Cow;

/// The rest of a longer line is dropped. An address and an id fit many times over.
const LINE_LIMIT: usize = 256 << 10;

#[derive(Default)]
pub struct Lines {
    partial: Vec<u8>,
}

impl Lines {
    pub fn feed(&mut self, mut bytes: &[u8], each: &mut dyn FnMut(&str)) {
        while let Some(end) = memchr::memchr2(b'\n', b'\r', bytes) {
            self.keep(&bytes[..end]);
            self.finish(each);
            bytes = &bytes[end + 1..];
        }
        self.keep(bytes);
    }

    /// Hands over a last line that has no end.
    pub fn finish(&mut self, each: &mut dyn FnMut(&str)) {
        if !self.partial.is_empty() {
            each(&without_colour(&String::from_utf8_lossy(&self.partial)));
            self.partial.clear();
        }
    }

    fn keep(&mut self, bytes: &[u8]) {
        self.partial.extend_from_slice(&bytes[..bytes.len().min(LINE_LIMIT - self.partial.len())]);
    }
}

fn without_colour(line: &str) -> Cow<'_, str> {
    if !line.contains('\x1b') {
        return line.into();
    }
    // Buildkite ends its time stamps with a bell, which ends no such sequence in the standard.
    let line = line
        .strip_prefix("\x1b_bk;")
        .and_then(|stamp| stamp.split_once('\x07'))
        .map_or(line, |(_, rest)| rest);
    anstream::adapter::strip_str(line).collect::<String>().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endless_line_takes_bounded_memory_and_hides_nothing_after_it() {
        let (mut lines, mut lengths) = (Lines::default(), Vec::new());
        for _ in 0..1000 {
            lines.feed(&[b'x'; 65536], &mut |line| lengths.push(line.len()));
            assert!(lines.partial.capacity() <= 2 * LINE_LIMIT);
        }
        lines.feed(b"\r\n\x1b_bk;t=1\x07\x1b[1mnext\x1b[0m\n", &mut |line| lengths.push(line.len()));
        assert_eq!(lengths, [LINE_LIMIT, 4]);
    }
}
