//! Is this usable state? Versions 1 to 4, and OpenTofu's encrypted envelope.

use serde::{
    Deserialize, Serialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::error::Category;
use std::{collections::BTreeMap, fs, io, path::Path};

pub const SIZE_LIMIT: u64 = 2 << 30;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub lineage: String,
    pub serial: u64,
    /// `None` when encrypted.
    pub resources: Option<usize>,
}

impl Summary {
    pub fn is_encrypted(&self) -> bool {
        self.resources.is_none()
    }

    pub fn may_hold_resources(&self) -> bool {
        self.resources != Some(0)
    }

    /// An earlier version of the same state.
    pub fn is_behind(&self, other: &Self) -> bool {
        self.lineage == other.lineage && self.serial < other.serial
    }
}

/// Completes the sentence "FILE ...". It never quotes the content.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Unusable {
    #[error("does not exist")]
    Missing,
    #[error("is empty")]
    Empty,
    #[error("is empty but for white space, which the engine rejects")]
    Blank,
    #[error("has more data after the end of its JSON, at line {0}")]
    Trailing(usize),
    #[error("is truncated: its JSON ends early, at line {0}")]
    Truncated(usize),
    #[error("is not valid JSON (line {0}, column {1})")]
    NotJson(usize, usize),
    #[error("is JSON but not a state file: {0}")]
    NotState(String),
    #[error("starts with a UTF-8 byte-order mark, which the engine rejects")]
    ByteOrderMark,
    #[error("is UTF-16, as a PowerShell redirect writes it, and the engine reads only UTF-8")]
    Utf16,
    #[error("is {0} bytes, past the limit of 2 GiB on a state's size")]
    TooLarge(u64),
    #[error("is a directory, a pipe or a device, and not a file")]
    NotAFile,
    #[error("cannot be read: {0}")]
    Unreadable(String),
}

impl Unusable {
    /// How to repair the file, where its content is probably whole.
    pub fn mend(&self) -> Option<&'static str> {
        match self {
            Self::ByteOrderMark => Some("Drop its first three bytes: tail -c +4 FILE > NEW"),
            Self::Utf16 => Some("Convert it: iconv -f UTF-16 -t UTF-8 FILE > NEW"),
            Self::TooLarge(_) => Some("Split the state, or run the engine without tfbelay."),
            _ => None,
        }
    }
}

pub fn read(path: &Path) -> Result<Vec<u8>, Unusable> {
    let unreadable = |error: io::Error| match error.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => Unusable::Missing,
        _ => Unusable::Unreadable(error.to_string()),
    };
    match fs::metadata(path).map_err(unreadable)? {
        meta if !meta.is_file() => Err(Unusable::NotAFile),
        meta if meta.len() > SIZE_LIMIT => Err(Unusable::TooLarge(meta.len())),
        _ => fs::read(path).map_err(unreadable),
    }
}

/// As [`read`], but a file that does not exist is empty.
pub fn read_or_empty(path: &Path) -> Result<Vec<u8>, Unusable> {
    read(path).or_else(|why| if why == Unusable::Missing { Ok(Vec::new()) } else { Err(why) })
}

pub fn inspect(path: &Path) -> Result<Summary, Unusable> {
    validate(&read(path)?)
}

/// Whether this is OpenTofu's encrypted envelope. A plain state is told at once.
pub fn is_envelope(bytes: &[u8]) -> bool {
    let suspect = memchr::memmem::find(bytes, b"\"encrypted_data\"").is_some();
    suspect && validate(bytes).is_ok_and(|summary| summary.is_encrypted())
}

/// The serial, from the first bytes of a state as an engine writes it.
pub fn peek_serial(head: &[u8]) -> Option<u64> {
    const KEY: &[u8] = b"\"serial\":";
    let key_at = memchr::memmem::find(head, KEY)?;
    let value = head[key_at + KEY.len()..].trim_ascii_start();
    let length = value.iter().position(|byte| !byte.is_ascii_digit())?;
    str::from_utf8(&value[..length]).ok()?.parse().ok()
}

/// As much of a state as it takes to recognise one. The rest is only checked for being JSON.
#[derive(Deserialize)]
struct Outline {
    version: Option<u64>,
    lineage: Option<String>,
    serial: Option<u64>,
    resources: Option<Vec<Resource>>,
    modules: Option<Vec<Module>>,
    backend: Option<IgnoredAny>,
    encryption_version: Option<IgnoredAny>,
    encrypted_data: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[expect(dead_code, reason = "the fields are there to be required")]
struct Resource {
    mode: Mode,
    #[serde(rename = "type")]
    kind: IgnoredAny,
    name: IgnoredAny,
    instances: Option<Vec<IgnoredAny>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Mode {
    Managed,
    Data,
    Ephemeral,
}

#[derive(Deserialize)]
struct Module {
    resources: Option<BTreeMap<String, IgnoredAny>>,
}

pub fn validate(bytes: &[u8]) -> Result<Summary, Unusable> {
    let not_state = |why: &str| Err(Unusable::NotState(why.to_owned()));
    match bytes {
        [] => return Err(Unusable::Empty),
        [0xef, 0xbb, 0xbf, ..] => return Err(Unusable::ByteOrderMark),
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [b'{', 0, _, 0, ..] | [0, b'{', ..] => {
            return Err(Unusable::Utf16);
        }
        _ if bytes.trim_ascii_start().is_empty() => return Err(Unusable::Blank),
        _ if bytes.trim_ascii_start().starts_with(b"[") => return not_state("it is a list"),
        _ => {}
    }
    let outline = read_outline(bytes)?;
    let has_resources = |module: &Module| module.resources.as_ref().is_some_and(|all| !all.is_empty());
    if outline.backend.is_some() && !outline.modules.iter().flatten().any(has_resources) {
        return not_state("it holds the backend settings that `init` records");
    }
    let resources = match (outline.version, &outline.modules) {
        (None, _) if outline.encryption_version.is_some() && outline.encrypted_data.is_some() => None,
        (None, _) => return not_state("it has no \"version\""),
        (Some(4), _) => Some(outline.resources.map_or(0, |resources| resources.len())),
        (Some(1..=3), None) if outline.serial.is_none() => {
            return not_state("it has no \"serial\" and no \"modules\"");
        }
        (Some(1..=3), modules) => {
            Some(modules.iter().flatten().flat_map(|module| &module.resources).map(BTreeMap::len).sum())
        }
        (Some(version), _) => return not_state(&format!("it has version {version}, and states have 1 to 4")),
    };
    Ok(Summary {
        lineage: outline.lineage.unwrap_or_default(),
        serial: outline.serial.unwrap_or(0),
        resources,
    })
}

fn read_outline(bytes: &[u8]) -> Result<Outline, Unusable> {
    match parse(bytes) {
        // A key may have come twice. The engine lets the last one win, and so does a `Value`.
        Err(misfit @ Unusable::NotState(_)) => serde_json::from_value(parse(bytes)?).map_err(|_| misfit),
        result => result,
    }
}

/// The parser's own message is left out, because it can quote the content.
fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Unusable> {
    let mut parser = serde_json::Deserializer::from_slice(bytes);
    let value = T::deserialize(&mut parser).map_err(|error| match error.classify() {
        Category::Eof => Unusable::Truncated(error.line()),
        Category::Data => Unusable::NotState(format!("line {} does not fit the format", error.line())),
        _ => Unusable::NotJson(error.line(), error.column()),
    })?;
    parser.end().map_err(|error| Unusable::Trailing(error.line()))?;
    Ok(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    const V4: &str = r#"{"version":4,"serial":7,"lineage":"l","resources":[
        {"mode":"managed","type":"a","name":"b","instances":[{"attributes":{"id":"x"}}]}]}"#;

    #[test]
    fn every_version_and_the_envelope_is_state() {
        let resources = |text: &str| validate(text.as_bytes()).unwrap().resources;
        assert_eq!(resources(V4), Some(1));
        assert_eq!(resources(r#"{"version":4}"#), Some(0));
        for version in 1..=3 {
            assert_eq!(
                resources(&format!(r#"{{"version":{version},"modules":[{{"resources":{{"a.b":{{}}}}}}]}}"#)),
                Some(1)
            );
        }
        assert_eq!(
            resources(r#"{"serial":1,"lineage":"l","encrypted_data":"AA","encryption_version":"v0"}"#),
            None
        );
    }

    #[test]
    fn no_prefix_of_a_state_is_state() {
        for end in 1..V4.len() {
            assert!(matches!(validate(&V4.as_bytes()[..end]), Err(Unusable::Truncated(_))), "{end}");
        }
    }

    #[test]
    fn other_json_is_refused_without_quoting_it() {
        let others = [
            r#"{"name":"secret","version":"secret"}"#,
            r#"{"version":1,"outcome":"secret"}"#,
            r#"{"version":5}"#,
            r#"[4,"secret"]"#,
            r#""secret""#,
            r#"{"version":4,"resources":[{"mode":"secret","type":"a","name":"b"}]}"#,
            r#"{"version":3,"serial":1,"backend":{"type":"s3"}}"#,
        ];
        for text in others {
            let error = validate(text.as_bytes()).unwrap_err();
            assert!(
                matches!(error, Unusable::NotState(_)) && !error.to_string().contains("secret"),
                "{text}"
            );
        }
    }
}
