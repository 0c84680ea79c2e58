//! Pins the wording of each finding once, in the table at the end of `docs/codes.md`. Other tests assert codes.
//!
//! After a change of wording, write the table again with `UPDATE_DOCS=1 cargo test --lib report::tests`.

use super::findings::{self, Wording};
use crate::{
    engine::client::EngineClient,
    rundir::format::{
        finding::{Finding, RepairAction},
        report::Report,
    },
};
use std::{collections::BTreeMap, fmt::Write, fs};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/codes.md");
const TABLE_HEAD: &str = "| Code | Example |\n|---|---|\n";

/// One example for each code, in the form in which a run's log stores it.
const EXAMPLES: &str = include_str!("examples.jsonl");

fn wording() -> Wording {
    let client = EngineClient {
        program: "terraform".into(),
        cwd: "/infra".into(),
        work_dir: "/infra".into(),
        data_dir: "/infra/.terraform".into(),
        workspace: "default".into(),
        variables: Vec::new(),
        run: "RUN_ID".into(),
    };
    Wording { client, run_dir: None, store: None }
}

fn code_and_words(stored: &str) -> (&'static str, String) {
    if let Ok(action) = serde_json::from_str::<RepairAction>(stored) {
        return (action.code(), findings::action(&action));
    }
    let finding: Finding = serde_json::from_str(stored).expect(stored);
    let mut report = Report::default();
    findings::add(&finding, &wording(), &mut report);
    let mut sentences = [report.notes, report.incomplete].concat();
    for task in report.todo {
        sentences.push(task.text);
        sentences.extend(task.command.map(|command| format!("`{command}`")));
    }
    (finding.code(), sentences.join(" "))
}

#[test]
fn every_code_has_an_example() {
    let examples: BTreeMap<_, _> = EXAMPLES.lines().map(code_and_words).collect();
    let codes = include_str!("../rundir/format/codes.rs").split('"').skip(1).step_by(2);
    let missing: Vec<&str> = codes.filter(|code| !examples.contains_key(code)).collect();
    assert!(missing.is_empty(), "add a line to src/report/examples.jsonl for {missing:?}");
}

#[test]
fn the_manual_has_the_wording_of_each_code() {
    let mut table = String::new();
    for (code, words) in EXAMPLES.lines().map(code_and_words).collect::<BTreeMap<_, _>>() {
        writeln!(table, "| `{code}` | {} |", words.replace('|', "\\|")).unwrap();
    }
    let page = fs::read_to_string(PAGE).unwrap();
    let (text, in_the_manual) = page.split_once(TABLE_HEAD).unwrap();
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(PAGE, [text, TABLE_HEAD, &table].concat()).unwrap();
    } else {
        let new_rows: Vec<&str> = table.lines().filter(|row| !in_the_manual.contains(row)).collect();
        assert!(table == in_the_manual, "run this test with UPDATE_DOCS=1 if these are meant: {new_rows:#?}");
    }
}
