//! The bytes of one piece of a stored run:
//!
//! ```text
//! tfbelay-piece VERSION CHECKSUM
//! HEADER                            one line of JSON, in the clear, so that anyone can judge the lease
//! BODY                              for each change, a line of JSON and its bytes; sealed if there is a key
//! ```
//!
//! The checksum and the seal both cover the object's name, so a piece is valid in one place only.

use super::error::Fault;
use crate::rundir::format::seal::{Key, OpenError};
use serde::{Deserialize, Serialize};
use std::time::Duration;

const MAGIC: &str = "tfbelay-piece";
const VERSION: u32 = 1;
/// The longest that `--lease` allows. No piece can make a reader wait longer.
const LONGEST_LEASE: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Header {
    pub status: Status,
    /// Random, so that no two writers make the same bytes, and each can recognise its own piece.
    pub writer: u64,
    pub lease: Duration,
    pub sealed: bool,
}

/// What the writer of a piece was doing.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    /// The run's own supervisor holds the lease.
    Running,
    /// A later job holds the lease.
    Repairing,
    /// Nobody holds the lease, and the run still needs something.
    Released,
    /// The run needs nothing more, and is being deleted.
    Closed,
}

/// Some bytes of one file of the run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub file: String,
    /// At 0, the file starts afresh.
    pub offset: u64,
    /// These bytes reach the end of the file as it then was.
    pub complete: bool,
    #[serde(skip)]
    pub bytes: Vec<u8>,
}

pub fn encode(name: &str, header: &Header, changes: &[Change], key: Option<&Key>) -> Vec<u8> {
    let mut body = Vec::new();
    for change in changes {
        body.extend(json_line(&(change, change.bytes.len())));
        body.extend(&change.bytes);
    }
    let header = json_line(header);
    if let Some(key) = key {
        body = key.seal(&[name.as_bytes(), &header].concat(), &body);
    }
    let rest = [header, body].concat();
    [format!("{MAGIC} {VERSION} {}\n", checksum(name, &rest)).into_bytes(), rest].concat()
}

/// A piece whose checksum holds.
pub struct Piece<'a> {
    pub header: Header,
    context: Vec<u8>,
    body: &'a [u8],
}

impl<'a> Piece<'a> {
    pub fn decode(name: &str, bytes: &'a [u8]) -> Result<Self, Fault> {
        let (first, rest) = split_line(bytes)?;
        let first = String::from_utf8_lossy(first);
        let words: Vec<&str> = first.split_whitespace().collect();
        match words[..] {
            [MAGIC, version, ..] if version.parse().is_ok_and(|version: u32| version > VERSION) => {
                return Err(Fault::Newer);
            }
            [MAGIC, version, sum] if version == VERSION.to_string() && sum == checksum(name, rest) => {}
            _ => return Err(Fault::Damaged),
        }
        let (line, body) = split_line(rest)?;
        let header: Header = serde_json::from_slice(line).map_err(|_| Fault::Damaged)?;
        if header.lease > LONGEST_LEASE {
            return Err(Fault::Damaged);
        }
        Ok(Self { header, context: [name.as_bytes(), line].concat(), body })
    }

    pub fn changes(&self, key: Option<&Key>) -> Result<Vec<Change>, Fault> {
        match (self.header.sealed, key) {
            (false, None) => parse_changes(self.body),
            (false, Some(_)) => Err(Fault::NotSealed),
            (true, None) => Err(Fault::NeedsKey),
            (true, Some(key)) => match key.open(&self.context, self.body) {
                Ok(body) => parse_changes(&body),
                Err(OpenError::OtherKey) => Err(Fault::OtherKey),
                Err(OpenError::Damaged) => Err(Fault::Damaged),
            },
        }
    }
}

fn parse_changes(mut body: &[u8]) -> Result<Vec<Change>, Fault> {
    let mut changes = Vec::new();
    while !body.is_empty() {
        let (line, rest) = split_line(body)?;
        let (change, length): (Change, usize) = serde_json::from_slice(line).map_err(|_| Fault::Damaged)?;
        let (bytes, rest) = rest.split_at_checked(length).ok_or(Fault::Damaged)?;
        changes.push(Change { bytes: bytes.to_vec(), ..change });
        body = rest;
    }
    Ok(changes)
}

fn json_line(value: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(value).expect("these types have no maps, so they always serialise");
    line.push(b'\n');
    line
}

/// The first line with its newline, and the rest.
fn split_line(bytes: &[u8]) -> Result<(&[u8], &[u8]), Fault> {
    let newline = memchr::memchr(b'\n', bytes).ok_or(Fault::Damaged)?;
    Ok(bytes.split_at(newline + 1))
}

fn checksum(name: &str, bytes: &[u8]) -> String {
    crate::engine::digest([name.as_bytes(), b"\n", bytes].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(key: Option<&Key>) -> (Vec<u8>, Vec<Change>) {
        let lease = Duration::from_secs(120);
        let header = Header { status: Status::Running, writer: 7, lease, sealed: key.is_some() };
        let change = |file: &str| Change {
            file: file.into(),
            offset: 3,
            complete: true,
            bytes: b"hunter2\n\xff".into(),
        };
        let changes = vec![change("output"), change("journal")];
        (encode("here", &header, &changes, key), changes)
    }

    fn read(name: &str, bytes: &[u8], key: Option<&Key>) -> Result<Vec<Change>, Fault> {
        Piece::decode(name, bytes)?.changes(key)
    }

    #[test]
    fn a_piece_opens_only_in_its_place_and_under_its_key() {
        let (key, other) = (Key::new(&[b'a'; 32]).unwrap(), Key::new(&[b'b'; 32]).unwrap());
        let (sealed, changes) = sample(Some(&key));
        assert!(memchr::memmem::find(&sealed, b"hunter2").is_none());
        assert_eq!(read("here", &sealed, Some(&key)), Ok(changes.clone()));
        assert_eq!(read("there", &sealed, Some(&key)), Err(Fault::Damaged));
        assert_eq!(read("here", &sealed, Some(&other)), Err(Fault::OtherKey));
        assert_eq!(read("here", &sealed, None), Err(Fault::NeedsKey));

        let (plain, _) = sample(None);
        assert_eq!(read("here", &plain, None), Ok(changes));
        assert_eq!(read("here", &plain, Some(&key)), Err(Fault::NotSealed));
    }

    #[test]
    fn a_piece_that_an_earlier_build_has_sealed_still_opens() {
        use base64::prelude::{BASE64_STANDARD, Engine};
        const PIECE: &str = "\
            dGZiZWxheS1waWVjZSAxIDMxNmE3MzEwZjc1MDIxMTdjNDFmM2NhMDg0NzJhMDUzYmEyN2E0NGFjNjE1ZjIxNmMyNGRk\
            NmU4YzIyMmUxM2UKeyJzdGF0dXMiOiJydW5uaW5nIiwid3JpdGVyIjozNzE2MDE2NDM1NTA1MTYyNzU2LCJsZWFzZSI6\
            eyJzZWNzIjoxMjAsIm5hbm9zIjowfSwic2VhbGVkIjp0cnVlfQp0ZmJzZWFsAbakDJo/bX/N4JrDjobLILzkhYfQNBF3\
            /OB9QycKPNElRfq5IukDKybgK9A32vHw0z0lfJN1g1BNln4V5LpoobG38U5l5bEwEdZhmC3A/V/g+mC43j6e8DKv3Ttm\
            OszVwfhgVVwQVU8StC2Vfr2syEGkJvlFUfOkvJmku2AO87NOEkyCudc1HHoVZfvpDCeGG4ky5dK6iCuSAfQ=";
        let name = "58b521cc4afddcf4f2fdae2df4f5d92f/v1/runs/20261230T034541.116Z-cb988d/00000003";
        let key = Key::new(b"0123456789abcdef0123456789abcdef").unwrap();
        let bytes = BASE64_STANDARD.decode(PIECE).unwrap();
        let changes = read(name, &bytes, Some(&key)).unwrap();
        // The format's name and the key's ID.
        assert!(memchr::memmem::find(&bytes, &key.seal(b"", b"")[..16]).is_some());
        assert!(changes.iter().any(|change| change.bytes == b"hunter2\n"));
    }

    #[test]
    fn every_cut_and_every_changed_byte_is_noticed() {
        let (bytes, _) = sample(None);
        for place in 0..bytes.len() {
            let mut changed = bytes.clone();
            changed[place] ^= 0x40;
            assert_eq!(read("here", &changed, None), Err(Fault::Damaged), "byte {place}");
            assert_eq!(read("here", &bytes[..place], None), Err(Fault::Damaged), "cut at {place}");
        }
    }

    #[test]
    fn a_later_version_is_not_called_damaged() {
        assert_eq!(read("here", b"tfbelay-piece 2\nanything", None), Err(Fault::Newer));
    }
}
