//! The journal as bytes: a header, and then one frame for each record. It is only ever appended to.
//!
//! ```text
//! header: MAGIC | version (1) | sealed (1) | random ID of this journal (8)
//! frame:  length (4) | CRC-32 of the length (4) | CRC-32 of the place and payload (4) | payload
//! ```
//!
//! A record's place is the header and the record's number. So a frame from another journal, or one that
//! follows a missing piece, reads as damage. The length has a checksum of its own so that a damaged length
//! is not taken for a record that was cut short.

use super::records::Record;
use crate::rundir::format::seal::{self, Key, OpenError};
use bytes::Bytes;
use prost::Message;

const MAGIC: &[u8] = b"tfbelay journal\n";
const VERSION: u8 = 1;
const HEADER_LENGTH: usize = MAGIC.len() + 10;
const FRAME_HEAD_LENGTH: usize = 12;

#[derive(Message)]
struct Envelope {
    #[prost(oneof = "Record", tags = "1, 2, 3, 4, 5, 6, 7, 8, 9")]
    record: Option<Record>,
}

/// Turns records into the bytes to append. After a failed write, append nothing more.
pub struct Encoder {
    header: Vec<u8>,
    key: Option<Key>,
    written: u64,
}

impl Encoder {
    /// `id` tells this journal from others, so pick it at random.
    pub fn new(id: u64, key: Option<Key>) -> Self {
        let header = [MAGIC, &[VERSION, u8::from(key.is_some())], &id.to_le_bytes()].concat();
        Self { header, key, written: 0 }
    }

    /// The first result starts with the journal's header.
    pub fn encode(&mut self, record: Record) -> Vec<u8> {
        let place = place(&self.header, self.written);
        let mut payload = Envelope { record: Some(record) }.encode_to_vec();
        if let Some(key) = &self.key {
            payload = key.seal(&place, &payload);
        }
        // A state is at most 2 GiB, and so is a gRPC message.
        let length = u32::try_from(payload.len()).unwrap_or(u32::MAX).to_le_bytes();
        let header: &[u8] = if self.written == 0 { &self.header } else { &[] };
        self.written += 1;
        [header, &length, &checksum(&[&length]), &checksum(&[&place, &payload]), &payload].concat()
    }
}

#[derive(Debug, PartialEq)]
pub struct Contents {
    pub records: Vec<Record>,
    pub ending: Ending,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Whole,
    /// The writer died in the middle of the last record, which is normal.
    Torn,
    /// The record at this offset is damaged, and nothing from there on was read.
    Damaged {
        offset: usize,
    },
}

/// Completes the sentence "The journal ...".
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Unreadable {
    #[error("does not start as a journal does")]
    NotAJournal,
    #[error("has format version {0}, which needs a newer tfbelay")]
    Newer(u8),
    #[error("is encrypted, and {} is not set", seal::VARIABLE)]
    NeedsKey,
    #[error("is encrypted under another {}", seal::VARIABLE)]
    OtherKey,
}

/// Reads every record up to the end, or up to the first that is torn or damaged.
pub fn read(bytes: &Bytes, key: Option<&Key>) -> Result<Contents, Unreadable> {
    let mut records = Vec::new();
    if !bytes.starts_with(MAGIC) && !MAGIC.starts_with(bytes) && !is_unwritten(bytes) {
        return Err(Unreadable::NotAJournal);
    }
    if bytes.len() < HEADER_LENGTH || is_unwritten(bytes) {
        return Ok(Contents { records, ending: Ending::Torn });
    }
    let header = &bytes[..HEADER_LENGTH];
    let key = match (header[MAGIC.len()], header[MAGIC.len() + 1]) {
        (VERSION, 0) => None,
        (VERSION, _) => Some(key.ok_or(Unreadable::NeedsKey)?),
        (version, _) => return Err(Unreadable::Newer(version)),
    };

    let (mut offset, mut number) = (HEADER_LENGTH, 0);
    while offset < bytes.len() {
        let place = place(header, number);
        let mut payload = match frame_at(bytes, offset, &place) {
            Ok(payload) => payload,
            Err(ending) => return Ok(Contents { records, ending }),
        };
        let next = offset + FRAME_HEAD_LENGTH + payload.len();
        if let Some(key) = key {
            payload = match key.open(&place, &payload) {
                Ok(plain) => plain.into(),
                Err(OpenError::OtherKey) if number == 0 => return Err(Unreadable::OtherKey),
                Err(_) => return Ok(Contents { records, ending: Ending::Damaged { offset } }),
            };
        }
        let Ok(envelope) = Envelope::decode(payload) else {
            return Ok(Contents { records, ending: Ending::Damaged { offset } });
        };
        records.extend(envelope.record);
        (offset, number) = (next, number + 1);
    }
    Ok(Contents { records, ending: Ending::Whole })
}

/// The payload of the frame at `offset`.
fn frame_at(bytes: &Bytes, offset: usize, place: &[u8]) -> Result<Bytes, Ending> {
    let Some((head, rest)) = bytes[offset..].split_first_chunk::<FRAME_HEAD_LENGTH>() else {
        return Err(Ending::Torn);
    };
    let length = [head[0], head[1], head[2], head[3]];
    if is_unwritten(&bytes[offset..]) {
        return Err(Ending::Torn);
    }
    if head[4..8] != checksum(&[&length]) {
        return Err(Ending::Damaged { offset });
    }
    let payload = rest.get(..u32::from_le_bytes(length) as usize).ok_or(Ending::Torn)?;
    if head[8..] != checksum(&[place, payload]) {
        return Err(Ending::Damaged { offset });
    }
    Ok(bytes.slice_ref(payload))
}

/// After a power cut, a file can end in zeros where its data had not reached the disk.
fn is_unwritten(bytes: &[u8]) -> bool {
    bytes.iter().all(|byte| *byte == 0)
}

fn place(header: &[u8], number: u64) -> Vec<u8> {
    [header, &number.to_le_bytes()].concat()
}

fn checksum(parts: &[&[u8]]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    for part in parts {
        hasher.update(part);
    }
    hasher.finalize().to_le_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::journal::Answer;
    use proptest::{collection::vec, prelude::*, sample::Index};

    fn key(letter: u8) -> Key {
        Key::new(&[letter; 32]).unwrap()
    }

    /// The records, and the frame of each.
    fn journal(objects: Vec<Vec<u8>>, key: Option<Key>) -> (Vec<Record>, Vec<Vec<u8>>) {
        let answer = |object: Vec<u8>| Record::Answer(Answer { object: object.into(), ..Answer::default() });
        let records: Vec<Record> = objects.into_iter().map(answer).collect();
        let mut encoder = Encoder::new(7, key);
        let frames = records.iter().map(|record| encoder.encode(record.clone())).collect();
        (records, frames)
    }

    fn objects() -> impl Strategy<Value = Vec<Vec<u8>>> {
        vec(vec(any::<u8>(), 0..30), 1..5)
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_cut_journal_gives_exactly_its_whole_records(objects in objects(), sealed: bool, cut: Index) {
            let key = sealed.then(|| key(b'a'));
            let (records, frames) = journal(objects, key.clone());
            let bytes = Bytes::from(frames.concat());
            let cut = cut.index(bytes.len() + 1);
            let whole = (1..=frames.len()).filter(|count| frames[..*count].concat().len() <= cut).count();
            let contents = read(&bytes.slice(..cut), key.as_ref()).unwrap();
            prop_assert_eq!(&contents.records[..], &records[..whole]);
            prop_assert!(matches!(contents.ending, Ending::Whole | Ending::Torn));
        }

        #[test]
        fn a_changed_byte_is_reported_and_what_precedes_it_is_used(
            objects in objects(), sealed: bool, place: Index, change in 1..=255u8,
        ) {
            let key = sealed.then(|| key(b'a'));
            let (records, frames) = journal(objects, key.clone());
            let mut bytes = frames.concat();
            let place = place.index(bytes.len());
            bytes[place] ^= change;
            let before = (1..=frames.len()).filter(|count| frames[..*count].concat().len() <= place).count();
            match read(&bytes.into(), key.as_ref()) {
                Ok(contents) => {
                    prop_assert_eq!(&contents.records[..], &records[..before]);
                    let reported = matches!(contents.ending, Ending::Damaged { .. });
                    prop_assert!(reported);
                }
                Err(_) => prop_assert!(place < HEADER_LENGTH),
            }
        }

        #[test]
        fn any_bytes_after_a_journal_add_no_record(objects in objects(), noise in vec(any::<u8>(), 0..80)) {
            let (records, frames) = journal(objects, None);
            let contents = read(&[frames.concat(), noise.clone()].concat().into(), None).unwrap();
            prop_assert_eq!(contents.records, records);
            if let Ok(contents) = read(&noise.into(), None) {
                prop_assert!(contents.records.is_empty());
            }
        }
    }

    #[test]
    fn a_missing_piece_is_damage_and_zeros_at_the_end_are_not() {
        let (records, frames) = journal(vec![vec![1], vec![2], vec![3]], None);
        let contents = read(&[&frames[0][..], &frames[2]].concat().into(), None).unwrap();
        assert_eq!(contents.records, records[..1]);
        assert_eq!(contents.ending, Ending::Damaged { offset: frames[0].len() });
        let contents = read(&[frames.concat(), vec![0; 100]].concat().into(), None).unwrap();
        assert_eq!(contents, Contents { records, ending: Ending::Torn });
    }

    #[test]
    fn a_sealed_journal_hides_its_records_and_says_which_key_is_wrong() {
        let bytes = Bytes::from(journal(vec![b"a password".to_vec()], Some(key(b'a'))).1.concat());
        assert!(memchr::memmem::find(&bytes, b"password").is_none());
        assert_eq!(read(&bytes, None), Err(Unreadable::NeedsKey));
        assert_eq!(read(&bytes, Some(&key(b'b'))), Err(Unreadable::OtherKey));
    }
}
