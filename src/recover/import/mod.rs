//! `recover --import`: brings lost objects into the state, by the ids that the engine printed or a person gave.

mod batch;
mod blame;
mod importer;
mod marks;
mod mirror;
mod one_by_one;
mod schema;
mod wanted;

pub use wanted::{GivenId, ImportArg};

use crate::{
    engine::{
        backend,
        failure::{Failure, FailureKind},
        ledger::Ledger,
    },
    process::session::Session,
    repair::{self, RepairOptions},
    report::{findings, imports},
    rundir::{
        Run,
        format::{
            cut_short::CutShortNote,
            history::RunEvent,
            import::{Hindrance, known_hindrance},
            losses::Object,
            report::{Report, Todo},
        },
        root::Root,
        transcript,
    },
    sys::say::say,
};
use importer::{Candidate, Importer};
use schema::{GeneratedSecrets, ObjectTypes};
use std::collections::BTreeMap;

/// The first versions of Terraform that have these. Every OpenTofu is later.
const SCHEMAS_AS_JSON: (u32, u32) = (0, 12);
const MARKS_IN_PLANS: (u32, u32) = (0, 15);
const IMPORT_BLOCKS: (u32, u32) = (1, 5);

/// Returns the run's report as it is afterwards.
pub fn lost_objects(
    session: &mut Session,
    root: &Root,
    run: &Run,
    mut report: Report,
    given: &[GivenId],
    options: &RepairOptions,
) -> Report {
    let is_given = |object: &Object| given.iter().any(|given| given.address == object.address);
    // An address holds one object. The report says what to do about an earlier one there.
    let latest: BTreeMap<_, _> = report.untracked.iter().map(|object| (&object.address, object)).collect();
    let by_printed_id = latest.into_values().filter(|object| !is_given(object)).filter_map(candidate);
    let by_given_id = given.iter().filter_map(|GivenId { address, id }| {
        let mut listed_id = listed(&report, address)?.clone();
        // Of several objects at one address, only the id shows which the person means.
        if report.untracked.iter().filter(|object| object.address == *address).count() > 1 {
            let is_listed = |object: &Object| object.address == *address && object.id.as_ref() == Some(id);
            listed_id = report.untracked.iter().any(is_listed).then(|| id.clone());
        }
        Some(Candidate { address: address.clone(), id: id.clone(), listed_id, is_given: true })
    });
    let candidates: Vec<Candidate> = by_printed_id.chain(by_given_id).collect();
    if candidates.is_empty() {
        return report;
    }
    let access = match repair::write_access(run, options) {
        Ok(access) => access,
        Err(obstacle) => {
            let text = format!("Nothing was imported: {}.", findings::obstacle(&obstacle));
            report.add(Todo::coded("nothing-imported", text, None));
            return report;
        }
    };

    if let Some(why) = why_variables_are_missing(run, &options.variables) {
        report.add(imports::stopped(&Failure::new(FailureKind::NeedsVariables, why), &report));
        return report.with_needs_person();
    }

    let serial_before = report.state.serial;
    let mut importer = Importer::new(session, root, run, &options.variables, access);
    let plans_elsewhere = run.record.remote.as_ref().is_some_and(|it| backend::runs_at_a_server(&it.kind));
    let result = import(&mut importer, candidates, &transcript::replay(run), plans_elsewhere);
    let mut report = importer.finish(|| repair::repair_run(run, &transcript::replay(run), options));
    if let Some(note) = run.history().cut_short
        && let Some(serial) = report.state.serial
        && serial_before == Some(note.serial)
    {
        // An import taints nothing, so the next run may still keep what the stop cut short.
        run.log(RunEvent::CutShort(CutShortNote { serial, ..note }));
    }
    if let Err(failure) = result {
        report.add(imports::stopped(&failure, &report));
    }
    report.with_needs_person()
}

/// On their defaults, the same id could lead to an object in another account.
fn why_variables_are_missing(run: &Run, given: &[String]) -> Option<String> {
    let client = run.client(given);
    if let Some(dropped) = given.iter().find(|word| !client.variables.contains(word)) {
        return Some(format!("{dropped} names no regular file in {}", client.work_dir.display()));
    }
    (run.record.had_variables && given.is_empty())
        .then(|| "the run or its saved plan was given variables".to_owned())
}

/// If the report lists this address as untracked or as an uncertain create: the id that it has there.
pub fn listed<'a>(report: &'a Report, address: &str) -> Option<&'a Option<String>> {
    let untracked = report.untracked.iter().map(|object| (&object.address, &object.id));
    let creates = report.uncertain.iter().filter(|change| change.needs_person());
    let mut all = untracked.chain(creates.map(|change| (&change.address, &change.id)));
    all.find(|(listed, _)| *listed == address).map(|(_, id)| id)
}

/// `None` for an object that no import could bring back. The report says why by itself.
fn candidate(object: &Object) -> Option<Candidate> {
    match known_hindrance(&object.address, object.id.as_deref()) {
        None | Some(Hindrance::SettingsUnchecked) => {
            let (address, listed_id) = (object.address.clone(), object.id.clone());
            Some(Candidate { address, id: listed_id.clone()?, listed_id, is_given: false })
        }
        Some(_) => None,
    }
}

/// An error is one that no single object caused. Those of single objects go into the run's log.
fn import(
    importer: &mut Importer,
    mut objects: Vec<Candidate>,
    ledger: &Ledger,
    plans_elsewhere: bool,
) -> Result<(), Failure> {
    let version = importer.engine()?.release().unwrap_or_default();

    let (mut schemas, mut secrets) = (Vec::new(), GeneratedSecrets::default());
    if version >= SCHEMAS_AS_JSON {
        say("reading-schemas", imports::progress::READING_SCHEMAS);
        schemas = importer.ask_for_json(&["providers", "schema", "-json"])?;
        secrets = GeneratedSecrets::parse(&schemas)
            .map_err(|_| Failure::other("the providers' schemas have an unknown shape"))?;
    }
    if version >= IMPORT_BLOCKS && !plans_elsewhere {
        objects = batch::import(importer, objects, &secrets, ledger)?;
    }
    let result = one_by_one::import(importer, &objects, &secrets);
    let mut imported: Vec<&str> = objects.iter().map(|object| &*object.address).collect();
    imported.retain(|address| importer.imported.iter().any(|done| done == address));
    if !imported.is_empty()
        && version >= MARKS_IN_PLANS
        && !plans_elsewhere
        && let Err(failure) = marks::add(importer, &imported, &ObjectTypes::parse(&schemas))
    {
        let text = format!(
            "until the next apply, a plan may print values that the imported objects take from a secret. \
             They could not be marked as sensitive: {failure}."
        );
        say("secrets-not-marked", text);
    }
    result
}
