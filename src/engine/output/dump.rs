//! When it can save nowhere, the engine prints the whole state. This separates that from the rest.

/// How a dump starts, at the start of a line and with white space left out. `#` is a number.
const OPENINGS: &[&[u8]] = &[
    br#"{"version":#,"terraform_version":"#,
    br#"{"serial":#,"lineage":"#,
    br#"{"@level":"info","@message":"Emergencystatedump""#,
    br#"{"@level":"error","@message":"Emergencystatedump""#,
];
const HOLD_LIMIT: usize = 128;

pub enum Piece<'a> {
    Text(&'a [u8]),
    DumpStarts,
    Dump(&'a [u8]),
}

#[derive(Default)]
pub struct Filter {
    place: Place,
    /// The start of a line that may yet turn out to open a dump.
    held: Vec<u8>,
    outline: Vec<u8>,
}

#[derive(Clone, Copy, Default)]
enum Place {
    #[default]
    LineStart,
    InColour,
    InLine,
    Deciding,
    InDump {
        depth: usize,
        in_string: bool,
        escaped: bool,
    },
}

impl Filter {
    pub fn feed(&mut self, mut bytes: &[u8], emit: &mut dyn FnMut(Piece)) {
        while let Some(&byte) = bytes.first() {
            let used = match self.place {
                Place::LineStart => {
                    self.place = match byte {
                        b'{' => Place::Deciding,
                        0x1b => Place::InColour,
                        _ => Place::InLine,
                    };
                    0
                }
                Place::InColour | Place::InLine => {
                    let end = match self.place {
                        Place::InColour => memchr::memchr2(b'm', b'\n', bytes),
                        _ => memchr::memchr(b'\n', bytes),
                    };
                    self.place = if end.is_some() { Place::LineStart } else { self.place };
                    let length = end.map_or(bytes.len(), |end| end + 1);
                    emit(Piece::Text(&bytes[..length]));
                    length
                }
                Place::Deciding => self.decide(byte, emit),
                Place::InDump { .. } => {
                    let length = bytes
                        .iter()
                        .position(|byte| self.ends_dump(*byte))
                        .map_or(bytes.len(), |end| end + 1);
                    emit(Piece::Dump(&bytes[..length]));
                    length
                }
            };
            bytes = &bytes[used..];
        }
    }

    pub fn finish(&mut self, emit: &mut dyn FnMut(Piece)) {
        emit(Piece::Text(&self.held));
        *self = Self::default();
    }

    /// Returns how many bytes it took: this one, or none.
    fn decide(&mut self, byte: u8, emit: &mut dyn FnMut(Piece)) -> usize {
        let shape = if byte.is_ascii_digit() { b'#' } else { byte };
        if !(byte.is_ascii_whitespace() || (shape == b'#' && self.outline.last() == Some(&b'#'))) {
            self.outline.push(shape);
        }
        if self.held.len() > HOLD_LIMIT || !OPENINGS.iter().any(|opening| opening.starts_with(&self.outline))
        {
            let at_line_start = self.held.ends_with(b"\n");
            self.finish(emit);
            self.place = if at_line_start { Place::LineStart } else { Place::InLine };
            return 0;
        }
        self.held.push(byte);
        if OPENINGS.contains(&&*self.outline) {
            emit(Piece::DumpStarts);
            emit(Piece::Dump(&self.held));
            *self = Self {
                place: Place::InDump { depth: 1, in_string: false, escaped: false },
                ..Self::default()
            };
        }
        1
    }

    fn ends_dump(&mut self, byte: u8) -> bool {
        let Place::InDump { depth, in_string, escaped } = &mut self.place else { return true };
        match byte {
            b'"' if !*escaped => *in_string = !*in_string,
            b'{' if !*in_string => *depth += 1,
            b'}' if !*in_string => *depth -= 1,
            _ => {}
        }
        *escaped = byte == b'\\' && !*escaped;
        let ends = *depth == 0;
        if ends {
            self.place = Place::InLine;
        }
        ends
    }
}

/// The state inside a dump. With `-json` the dump is a record that holds it.
pub fn state_in(dump: Vec<u8>) -> Vec<u8> {
    #[derive(serde::Deserialize)]
    struct Record<'a> {
        #[serde(borrow)]
        state: &'a serde_json::value::RawValue,
    }
    serde_json::from_slice::<Record>(&dump)
        .map(|record| record.state.get().as_bytes().to_vec())
        .unwrap_or(dump)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn separate(input: &[u8], chunk: usize) -> (Vec<u8>, Vec<u8>) {
        let (mut filter, mut text, mut dump) = (Filter::default(), Vec::new(), Vec::new());
        let mut emit = |piece: Piece| match piece {
            Piece::Text(bytes) => text.extend(bytes),
            Piece::Dump(bytes) => dump.extend(bytes),
            Piece::DumpStarts => {}
        };
        input.chunks(chunk).for_each(|bytes| filter.feed(bytes, &mut emit));
        filter.finish(&mut emit);
        (text, dump)
    }

    #[test]
    fn each_form_of_dump_is_taken_out_whole() {
        let pretty =
            "{\n  \"version\": 4,\n  \"terraform_version\": \"1.5.7\",\n  \"a\": {\"b\": \"}\\\"\\\\\"}\n}";
        let record =
            r#"{"@level":"info","@message":"Emergency state dump","state":{"version":4},"type":"log"}"#;
        for (dump, state) in [(pretty, pretty), (record, r#"{"version":4}"#)] {
            for chunk in [1, 7, 4096] {
                let (text, found) = separate(format!("{{\n\x1b[31m{dump}\nError").as_bytes(), chunk);
                assert_eq!((&*text, &*state_in(found)), (&b"{\n\x1b[31m\nError"[..], state.as_bytes()));
            }
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn other_output_passes_unchanged(text in r#"(\{|\}|\n| |"version"|:|4|,|"@level"|\x1b\[|m|x){0,40}"#, chunk in 1..9usize) {
            prop_assert_eq!(separate(text.as_bytes(), chunk), (text.into_bytes(), Vec::new()));
        }
    }
}
