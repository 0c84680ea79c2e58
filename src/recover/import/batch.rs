//! Imports any number of objects with one saved plan of `import` blocks.
//!
//! One failed block fails the whole plan, so the objects that fail are taken out and the rest is planned again.
//! A plan that cannot be applied is made all the same, since it shows which ids lead to the wrong object.

use super::{
    blame::{self, Blame, Obstacles},
    importer::{Candidate, Importer},
    mirror::Mirror,
    schema::GeneratedSecrets,
};
use crate::{
    engine::{
        address::type_of,
        client::{EngineClient, Log},
        failure::Failure,
        ledger::Ledger,
        plan::{Plan, only_imports},
    },
    report::imports::progress,
    rundir::format::import::{self, Hindrance},
    sys::{
        files::{self, Durability},
        say::say,
    },
};
use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

const NO_PLAN_POSSIBLE: &str = "the configuration's own imports or moves rule out a plan that checks the ids";
const OTHER_OBJECT: &str = "the configuration's `import` block for it does not lead to this id";

/// Returns the objects that no plan can import here. Nothing has been done about those.
pub fn import(
    importer: &mut Importer,
    mut objects: Vec<Candidate>,
    secrets: &GeneratedSecrets,
    ledger: &Ledger,
) -> Result<Vec<Candidate>, Failure> {
    let mirror =
        Mirror::of(&importer.client.work_dir).map_err(|error| cannot("mirror the configuration", error))?;
    let scratch = importer.scratch()?;
    let file = scratch.path().join("imports.tfplan");
    let (mut obstacles, mut taken_on_trust) = (Obstacles::default(), Vec::new());
    while !objects.is_empty() {
        say("planning-import", progress::planning(objects.len()));
        let is_only_a_check = obstacles != Obstacles::default();
        let hindrances = match plan(importer, &mirror, &objects, &obstacles, &file)? {
            Some(Blame::WholePlan(failure)) if is_only_a_check => {
                return only_given([objects, taken_on_trust].concat(), failure);
            }
            Some(Blame::WholePlan(failure)) => return Err(failure),
            Some(Blame::Configuration(found)) => {
                // The plan would check the block's id, and not the one that the person gave.
                let has_own_block =
                    |it: &mut Candidate| it.is_given && found.own_blocks.contains(&it.address);
                taken_on_trust.extend(objects.extract_if(.., has_own_block));
                if obstacles.add(found) {
                    continue;
                }
                return only_given([objects, taken_on_trust].concat(), Failure::other(NO_PLAN_POSSIBLE));
            }
            Some(Blame::Objects(causes)) => {
                causes.into_iter().map(|(address, cause)| (address, Hindrance::Failed { cause })).collect()
            }
            None => {
                let plan = importer.show(&file)?;
                if name_their_regions(&mut objects, &plan) {
                    continue;
                }
                let mut hindrances = follow_own_blocks(&mut objects, &plan);
                hindrances.extend(hindrances_in(&plan, &objects, secrets, ledger));
                if hindrances.is_empty() && is_only_a_check {
                    break;
                }
                if hindrances.is_empty() {
                    return apply(importer, objects, &plan, &file);
                }
                hindrances
            }
        };
        for object in objects.extract_if(.., |object| hindrances.contains_key(&object.address)) {
            importer.leave_out(&object, hindrances[&object.address].clone());
        }
    }
    Ok([objects, taken_on_trust].concat())
}

/// For when no plan can check the ids. One that a person gave needs no check.
fn only_given(mut objects: Vec<Candidate>, failure: Failure) -> Result<Vec<Candidate>, Failure> {
    objects.retain(|object| object.is_given);
    if objects.is_empty() { Err(failure) } else { Ok(objects) }
}

/// The plan has another id than tfbelay gave it where the configuration's own `import` block has won. That may be
/// another way to write the printed id, and is then used. Returns the objects whose block may lead to another object.
fn follow_own_blocks(objects: &mut [Candidate], plan: &Plan) -> BTreeMap<String, Hindrance> {
    let imports: BTreeMap<_, _> = plan.imports().map(|entry| (&entry.address, &entry.change)).collect();
    let mut hindrances = BTreeMap::new();
    for object in objects {
        let Some(change) = imports.get(&object.address) else { continue };
        let is_the_printed_object =
            !object.is_given && change.before["id"].as_str() == object.listed_id.as_deref();
        match change.importing.as_ref().and_then(|importing| importing["id"].as_str()) {
            Some(id) if id == object.id || is_the_printed_object => object.id = id.to_owned(),
            _ => {
                hindrances
                    .insert(object.address.clone(), Hindrance::Failed { cause: OTHER_OBJECT.to_owned() });
            }
        }
    }
    hindrances
}

/// Writes the plan to `file`, or says what it failed on. If a rival writes the state meanwhile, the engine
/// refuses the plan as stale.
fn plan(
    importer: &mut Importer,
    mirror: &Mirror,
    objects: &[Candidate],
    obstacles: &Obstacles,
    file: &Path,
) -> Result<Option<Blame>, Failure> {
    mirror
        .put(blame::FILE, &blame::blocks(objects, obstacles))
        .map_err(|error| cannot("write the import blocks", error))?;
    let log = file.with_extension("log");
    files::write_private(&log, b"", Durability::Kill)
        .map_err(|error| cannot("make the engine's log", error))?;

    let targets = objects.iter().map(|object| &object.address).chain(&obstacles.moving);
    let mut flags = importer.plan_flags(targets.map(String::as_str), file);
    flags.push("-json".to_owned());
    let reply = importer.ask(|client, limits| {
        EngineClient { work_dir: mirror.directory.clone(), ..client.clone() }.plan(
            &flags,
            Log::Errors,
            &log,
            limits,
        )
    })?;
    if reply.ok {
        return Ok(None);
    }
    let log = fs::read(&log).unwrap_or_default();
    let blame = blame::find(objects, &String::from_utf8_lossy(&reply.stdout), &String::from_utf8_lossy(&log));
    blame.map(Some).ok_or_else(|| reply.failure())
}

/// The AWS provider looks for an id in its default region, unless that ends in `@REGION`. So for a resource with a
/// `region` of its own it may have found another object of the same name. Returns whether any id has changed.
fn name_their_regions(objects: &mut [Candidate], plan: &Plan) -> bool {
    let mut has_changed = false;
    for entry in plan.imports().filter(|entry| type_of(&entry.address).starts_with("aws_")) {
        if entry.conflicting_attributes().iter().any(|name| name == "region")
            && let Some(region) = entry.change.after["region"].as_str()
            && let Some(object) = objects.iter_mut().find(|object| object.address == entry.address)
            && !object.id.ends_with(&format!("@{region}"))
        {
            object.id = format!("{}@{region}", object.id);
            has_changed = true;
        }
    }
    has_changed
}

/// By address, the objects that the plan does not import, or would import wrongly.
fn hindrances_in(
    plan: &Plan,
    objects: &[Candidate],
    secrets: &GeneratedSecrets,
    ledger: &Ledger,
) -> BTreeMap<String, Hindrance> {
    let current = plan.entries().iter().filter(|entry| entry.deposed.is_none());
    let entries: BTreeMap<_, _> = current.map(|entry| (&entry.address, entry)).collect();
    let hindrance = |Candidate { address, is_given, .. }: &Candidate| match entries.get(address) {
        Some(entry) if entry.change.importing.is_none() => {
            Some(import::taken_address(ledger, address, entry.change.before["id"].as_str()))
        }
        Some(_) if *is_given => None,
        Some(entry) => {
            let has_prefix = plan.configures(address, "prefix");
            import::planned_hindrance(entry, secrets.of(&type_of(address)), has_prefix)
        }
        None => Some(Hindrance::Failed { cause: "the configuration has no such resource".to_owned() }),
    };
    objects.iter().filter_map(|object| Some((object.address.clone(), hindrance(object)?))).collect()
}

/// Returns the objects as they came if the plan cannot be made to hold only their imports.
fn apply(
    importer: &mut Importer,
    objects: Vec<Candidate>,
    plan: &Plan,
    file: &Path,
) -> Result<Vec<Candidate>, Failure> {
    let wanted: BTreeSet<&str> = objects.iter().map(|object| &*object.address).collect();
    if plan.imports().any(|entry| !wanted.contains(&*entry.address)) {
        return Ok(objects);
    }
    if !plan.only_imports() {
        let whole = fs::read(file).map_err(|error| cannot("read the plan", error))?;
        let Ok(cut) = only_imports::without_changes(&whole) else { return Ok(objects) };
        files::write_private(file, &cut, Durability::Kill)
            .map_err(|error| cannot("write the plan", error))?;
        if !importer.show(file).is_ok_and(|cut| cut.only_imports()) {
            return Ok(objects);
        }
    }

    say("saving-import", progress::saving(objects.len()));
    let finished = importer.supervise("apply", Vec::new(), vec![file.to_string_lossy().into_owned()])?;
    if let Some(failure) = Importer::failure_of(&finished) {
        return Err(failure);
    }
    importer.note_imported(&objects);
    for entry in plan.imports().filter(|entry| entry.action() == "replace") {
        importer.note_replacement(&entry.address, entry.attributes());
    }
    Ok(Vec::new())
}

fn cannot(what: &str, error: std::io::Error) -> Failure {
    Failure::other(format!("cannot {what}: {error}"))
}
