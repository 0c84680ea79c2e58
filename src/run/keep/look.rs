//! Asks the provider how some objects are, with a plan that only refreshes. It takes no lock and writes no state.
//!
//! The engine configures the provider for that plan, so tfbelay needs no credentials of its own.

use super::decision::Sighting;
use crate::{
    engine::{
        address,
        client::{CallLimits, EngineClient, Log},
    },
    journal::receipts::{LogLine, Status, row_of},
    process::session::Session,
    run::resolve::NewRun,
    rundir::format::cut_short::CutShortObject,
};
use nix::{sys::stat::Mode, unistd::mkfifo};
use serde::Deserialize;
use serde_json::Value;
use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, BufRead, BufReader},
    path::Path,
    thread,
    time::Duration,
};

const TIME_LIMIT: Duration = Duration::from_secs(600);

/// By address. An object is missing if the look at it failed.
pub fn look(
    session: &mut Session,
    new_run: &NewRun,
    client: &EngineClient,
    objects: &[&CutShortObject],
) -> BTreeMap<String, Sighting> {
    // Without the variables that a pipe holds, the provider might look in another account.
    if objects.is_empty() || client.variables != new_run.options.variables {
        return BTreeMap::new();
    }
    let Ok(scratch) = session.scratch() else { return BTreeMap::new() };
    let file = scratch.join("look.tfplan").to_string_lossy().into_owned();
    let limits = CallLimits {
        limit: TIME_LIMIT,
        kill_on: Some(session.halt()),
        in_background: true,
        ..CallLimits::default()
    };
    let mut flags = ["-refresh-only", "-lock=false", "-input=false"].map(str::to_owned).to_vec();
    flags.push(format!("-out={file}"));
    flags.extend(new_run.call.invocation.words_of(&["state"]));

    let refresh = |targets: &[&CutShortObject]| {
        let targets = targets.iter().map(|object| format!("-target={}", object.address));
        let flags: Vec<String> = flags.iter().cloned().chain(targets).collect();
        // An output that needs the unfinished object fails the plan. Its file still has the refreshed object.
        let plan = |pipe: &Path| client.plan(&flags, Log::EverythingAsJson, pipe, &limits);
        let (planned, replies) = with_replies_logged(&scratch.join("look.log"), plan).ok()?;
        planned.ok()?;
        let shown = client.call(&["show", "-json", &file], &[], &limits).and_then(|reply| reply.into_json());
        // The file holds the whole state.
        let _ = fs::remove_file(&file);
        Some(sightings(objects, &serde_json::from_slice(&shown.ok()?).ok()?, &replies))
    };
    session.run_in_thread(|| {
        let targeted = refresh(objects).unwrap_or_default();
        let is_known = |object: &&CutShortObject| match targeted.get(&object.address) {
            Some(Sighting::Found { status, .. }) => status.is_some(),
            other => other.is_some(),
        };
        if objects.iter().all(is_known) {
            return targeted;
        }
        // The engine refuses targets that leave out a pending `moved` block. This also gets over a passing fault.
        refresh(&[]).unwrap_or(targeted)
    })
}

/// Gives `plan` a pipe for its log, which is large and holds secrets. Only the cloud's replies about types with a row
/// are kept, and only in memory.
fn with_replies_logged<T>(pipe: &Path, plan: impl FnOnce(&Path) -> T) -> io::Result<(T, Vec<LogLine>)> {
    mkfifo(pipe, Mode::S_IRUSR | Mode::S_IWUSR)?;
    // While this end is open, no other waits to be opened, and the reader meets no end of file.
    let held_open = File::options().read(true).write(true).open(pipe)?;
    let log = BufReader::new(File::open(pipe)?);
    let reader = thread::spawn(move || {
        let lines = log.split(b'\n').map_while(Result::ok);
        let of_refreshes = lines.filter_map(|line| LogLine::of_a_refresh(&String::from_utf8_lossy(&line)));
        of_refreshes.filter(|line| line.reply.is_some()).collect()
    });
    let result = plan(pipe);
    drop(held_open);
    fs::remove_file(pipe)?;
    Ok((result, reader.join().unwrap_or_default()))
}

/// The part of `show -json` that has the state after the refresh. It holds secrets.
#[derive(Deserialize)]
struct ShownPlan {
    #[serde(default)]
    errored: bool,
    #[serde(default)]
    prior_state: Value,
    #[serde(default)]
    resource_drift: Vec<Value>,
}

fn sightings(objects: &[&CutShortObject], plan: &ShownPlan, lines: &[LogLine]) -> BTreeMap<String, Sighting> {
    let mut refreshed = Vec::new();
    add_resources(&plan.prior_state["values"]["root_module"], &mut refreshed);
    let mut sightings = BTreeMap::new();
    for object in objects {
        // Many ids are just names, which another region or account may have too. So only the address counts, and a
        // `moved` block may have changed that.
        let was_there = |drift: &&Value| {
            let old_address = drift.get("previous_address").unwrap_or(&drift["address"]);
            is_at(old_address, &object.address) && drift["deposed"].is_null()
        };
        let drift = plan.resource_drift.iter().find(was_there);
        // A plan that failed may lack any part of the state, or have it as it was before the refresh.
        if plan.errored && drift.is_none_or(|drift| drift["change"]["actions"][0] == "no-op") {
            continue;
        }
        let entry =
            refreshed.iter().filter(|entry| entry["deposed_key"].is_null()).find(|entry| match drift {
                Some(drift) => entry["address"] == drift["address"],
                None => is_at(&entry["address"], &object.address),
            });
        let sighting = match entry.map(|entry| &entry["values"]) {
            Some(values) if values["id"] == *object.id => found(object, values, lines),
            Some(values) => Sighting::Another { id: values["id"].as_str().unwrap_or_default().to_owned() },
            None => Sighting::Gone,
        };
        sightings.insert(object.address.clone(), sighting);
    }
    sightings
}

fn is_at(shown: &Value, address: &str) -> bool {
    shown.as_str().is_some_and(|shown| address::canonical(shown) == address)
}

fn add_resources<'a>(module: &'a Value, resources: &mut Vec<&'a Value>) {
    let own = module["resources"].as_array().into_iter().flatten();
    resources.extend(own.filter(|resource| resource["mode"] == "managed"));
    for child in module["child_modules"].as_array().into_iter().flatten() {
        add_resources(child, resources);
    }
}

fn found(object: &CutShortObject, attributes: &Value, lines: &[LogLine]) -> Sighting {
    let Some(keeping) = row_of(&object.type_name).and_then(|row| row.keeping.as_ref()) else {
        return Sighting::Found { status: None, is_complete: false };
    };
    let text = |name: &str| attributes[name].as_str().filter(|text| !text.is_empty());
    let status = match keeping.status {
        Status::Attribute(name) => text(name),
        Status::Logged { operation, id_field, status_field } => {
            let lines = lines.iter().filter(|line| line.row.type_name == object.type_name);
            let statuses: Vec<&str> = lines
                .filter_map(|line| line.reply.as_ref())
                .filter(|reply| reply.operation == operation && reply.field(id_field) == Some(&object.id))
                .filter_map(|reply| reply.field(status_field))
                .collect();
            // A reply does not say which of several objects with one name it is about, so all must be ready.
            statuses.iter().find(|status| !keeping.ready.contains(status)).or(statuses.first()).copied()
        }
    };
    let is_complete = keeping.awaited_attribute.is_none_or(|name| text(name).is_some());
    Sighting::Found { status: status.map(str::to_owned), is_complete }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    const OURS: &str = "aws_eks_cluster.ours";

    /// Each entry is an address and a status. All are clusters with the same name.
    fn sighting(entries: &[(&str, &str)], drift: Value, errored: bool) -> Option<Sighting> {
        let resources: Vec<Value> = entries
            .iter()
            .map(|(at, status)| json!({"address": at, "mode": "managed", "values": {"id": "main", "status": status}}))
            .collect();
        let prior_state = json!({"values": {"root_module": {"resources": resources}}});
        let plan = ShownPlan { errored, prior_state, resource_drift: vec![drift] };
        let object = CutShortObject {
            address: OURS.into(),
            type_name: "aws_eks_cluster".into(),
            id: "main".into(),
            may_keep: true,
        };
        sightings(&[&object], &plan, &[]).remove(OURS)
    }

    fn with_status(status: &str) -> Option<Sighting> {
        Some(Sighting::Found { status: Some(status.into()), is_complete: true })
    }

    #[test]
    fn an_object_of_the_same_name_elsewhere_does_not_answer_for_it() {
        let twin = ("aws_eks_cluster.elsewhere", "ACTIVE");
        let drift = |action| json!({"address": OURS, "change": {"actions": [action]}});
        assert_eq!(sighting(&[twin, (OURS, "FAILED")], drift("update"), false), with_status("FAILED"));
        assert_eq!(sighting(&[twin], drift("delete"), false), Some(Sighting::Gone));
        let moved = json!({"address": "aws_eks_cluster.new", "previous_address": OURS, "change": {"actions": ["update"]}});
        assert_eq!(
            sighting(&[twin, ("aws_eks_cluster.new", "CREATING")], moved, false),
            with_status("CREATING")
        );
    }

    #[test]
    fn a_plan_that_failed_shows_only_what_its_refresh_has_changed() {
        let drift = |at| json!({"address": at, "change": {"actions": ["update"]}});
        assert_eq!(sighting(&[(OURS, "CREATING")], drift(OURS), true), with_status("CREATING"));
        assert_eq!(sighting(&[(OURS, "")], drift("aws_eks_cluster.elsewhere"), true), None);
    }
}
