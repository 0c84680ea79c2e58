//! Cuts a saved plan down to its imports.
//!
//! An engine imports while it plans: the objects are already in the state that the plan file carries, and
//! an apply starts by saving that state. But the plan also updates or replaces each object that differs from
//! its configuration, and creates whatever is missing, and no flag prevents that. So this takes every change
//! out of the file. The file's format is the engine's own business, so the caller must have the engine show
//! the result before it is applied.

use super::import_marks;
use prost::encoding::{self, DecodeContext};
use serde_json::value::RawValue;
use std::{
    collections::BTreeMap,
    error::Error,
    io::{Cursor, Read, Write},
};
use zip::{ZipArchive, ZipWriter, write::SimpleFileOptions};

/// The fields of the plan's protobuf that make an apply do something.
const RESOURCE_CHANGES: u32 = 3;
const OUTPUT_CHANGES: u32 = 4;
const TARGETS: u32 = 5;
const ACTION_INVOCATIONS: u32 = 30;

/// With a target that matches nothing, the apply evaluates nothing that could miss a dropped change.
const NO_RESOURCE: &str = "tfbelay_none.none";

/// Fails for a plan that cannot be looked into, such as an encrypted one.
pub fn without_changes(plan_file: &[u8]) -> Result<Vec<u8>, Box<dyn Error>> {
    let mut archive = ZipArchive::new(Cursor::new(plan_file))?;
    let mut files = BTreeMap::new();
    for index in 0..archive.len() {
        let (mut file, mut content) = (archive.by_index(index)?, Vec::new());
        file.read_to_end(&mut content)?;
        files.insert(String::from_utf8(file.name_raw().to_vec())?, content);
    }
    let part = |name: &str| files.get(name).ok_or_else(|| format!("the plan has no {name}"));
    let changes = without_change_fields(part("tfplan")?)?;
    let state = with_outputs_of(part("tfstate")?, part("tfstate-prev")?)?;
    let state = import_marks::added_to(&state, part("tfplan")?)?;
    files.insert("tfplan".to_owned(), changes);
    files.insert("tfstate".to_owned(), state);

    let mut writer = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in files {
        writer.start_file(name, SimpleFileOptions::default())?;
        writer.write_all(&content)?;
    }
    Ok(writer.finish()?.into_inner())
}

/// Every other field is copied as it is, known or not.
fn without_change_fields(mut rest: &[u8]) -> Result<Vec<u8>, prost::DecodeError> {
    let mut kept = Vec::new();
    while !rest.is_empty() {
        let field = rest;
        let (tag, wire_type) = encoding::decode_key(&mut rest)?;
        encoding::skip_field(wire_type, tag, &mut rest, DecodeContext::default())?;
        if ![RESOURCE_CHANGES, OUTPUT_CHANGES, TARGETS, ACTION_INVOCATIONS].contains(&tag) {
            kept.extend_from_slice(&field[..field.len() - rest.len()]);
        }
    }
    encoding::string::encode(TARGETS, &NO_RESOURCE.to_owned(), &mut kept);
    Ok(kept)
}

/// Planning has already given the outputs the values that they would have after the dropped changes.
fn with_outputs_of(planned: &[u8], stored: &[u8]) -> serde_json::Result<Vec<u8>> {
    let mut state: BTreeMap<String, &RawValue> = serde_json::from_slice(planned)?;
    let stored: BTreeMap<String, &RawValue> = serde_json::from_slice(stored)?;
    match stored.get("outputs") {
        Some(outputs) => state.insert("outputs".to_owned(), outputs),
        None => state.remove("outputs"),
    };
    serde_json::to_vec(&state)
}
