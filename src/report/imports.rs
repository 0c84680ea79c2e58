//! The words for imports: `import` blocks for the untracked objects, and why an object gets none.

use super::{commands::RunPlace, duplicates};
use crate::{
    engine::{
        address,
        failure::{Failure, FailureKind},
    },
    rundir::format::{
        import::{self, Hindrance},
        report::{Object, Report, Todo, some_of},
    },
    sys::say::{break_commands, escape_for_log},
};
use std::collections::BTreeMap;

/// How many addresses one sentence names.
const NAMED: usize = 20;

const HOW_TO_USE: &str = "\
# Plan with these blocks, and check that the plan replaces nothing that it imports.
# Each id is the one that the engine printed, and some types are imported by another. One block that
# fails stops the whole plan, often without naming it. It is then a block whose `Preparing import...`
# line has no `Refreshing state...` line after it. Mend or delete that block, and plan again.

";

/// Each untracked object, with the reason not to import it if there is one.
fn hindrances(report: &Report) -> Vec<(&Object, Option<Hindrance>)> {
    let tried: BTreeMap<_, _> =
        report.not_imported.iter().map(|it| ((&it.address, &it.id), &it.hindrance)).collect();
    let last_ids: BTreeMap<_, _> =
        report.untracked.iter().map(|it| ((&it.unit, &it.address), &it.id)).collect();
    let hindrance = |object: &Object| match tried.get(&(&object.address, &object.id)) {
        Some(found) => Some((*found).clone()),
        None if *last_ids[&(&object.unit, &object.address)] != object.id => Some(Hindrance::AddressShared),
        None => import::known_hindrance(&object.address, object.id.as_deref()),
    };
    report.untracked.iter().map(|object| (object, hindrance(object))).collect()
}

/// Whether `report --format imports` has a block to give.
pub fn has_blocks(report: &Report) -> bool {
    hindrances(report).iter().any(|(_, hindrance)| hindrance.is_none())
}

/// Whether `recover --import` has an object to try that it has not tried yet.
pub fn has_untried(report: &Report) -> bool {
    let is_untried =
        |hindrance: &Option<Hindrance>| matches!(hindrance, None | Some(Hindrance::SettingsUnchecked));
    hindrances(report).iter().any(|(_, hindrance)| is_untried(hindrance))
}

/// What to do about the objects that cannot simply be imported. Those with one reason share a step.
/// `place` is `None` for a reader whose `recover` cannot reach the run.
pub fn advice(report: &Report, place: Option<RunPlace>) -> Vec<Todo> {
    let mut groups: BTreeMap<String, (Hindrance, Vec<&str>)> = BTreeMap::new();
    let untracked = hindrances(report).into_iter().filter_map(|(object, why)| Some((&object.address, why?)));
    let is_uncertain = |address: &String| report.uncertain.iter().any(|change| change.address == *address);
    let uncertain = report.not_imported.iter().filter(|tried| is_uncertain(&tried.address));
    for (address, hindrance) in untracked.chain(uncertain.map(|it| (&it.address, it.hindrance.clone()))) {
        groups.entry(explain(&hindrance)).or_insert((hindrance, Vec::new())).1.push(address);
    }
    let step = |(why, (hindrance, addresses)): (String, (Hindrance, Vec<&str>))| {
        let takes_an_id = matches!(
            hindrance,
            Hindrance::NotPrintedInFull
                | Hindrance::SecretUnchecked
                | Hindrance::MayBeAnother { .. }
                | Hindrance::Failed { .. }
        );
        // The step for the uncertain creates has their command.
        let has_command = takes_an_id && report.untracked.iter().any(|it| it.address == addresses[0]);
        let command = place.filter(|_| has_command).map(|place| import_command(place, &addresses));
        Todo::coded("import-by-hand", format!("{}: {why}", some_of(addresses, NAMED)), command)
    };
    groups.into_iter().map(step).collect()
}

/// With the word `ID` for each id that a person has to find.
pub fn import_command(place: RunPlace, addresses: &[&str]) -> String {
    let pairs: Vec<String> = addresses.iter().take(NAMED).map(|address| format!("{address}=ID")).collect();
    let options: Vec<&str> = pairs.iter().flat_map(|pair| ["--import", pair]).collect();
    place.command("recover", &options)
}

fn explain(hindrance: &Hindrance) -> String {
    match hindrance {
        Hindrance::SecretLost => "the generated secret is lost, and an import cannot bring it back. The next apply \
            makes a new one. Rotate it wherever the old one was used, and revoke the old one if a provider holds it."
            .to_owned(),
        Hindrance::SecretUnchecked => "not imported, since the provider generates a secret for it that an import \
            may not bring back. If the provider says that it does, import it by hand. Otherwise delete it, and \
            rotate the secret."
            .to_owned(),
        Hindrance::ValueLost => "the generated value is lost, and an import cannot bring it back. The next apply \
            makes a new one, and changes or replaces whatever used the old one."
            .to_owned(),
        Hindrance::SettingsLost { attributes } => format!(
            "an import would bring the generated value back without its {}, so the value is lost. The next apply \
             makes a new one, and changes or replaces whatever used the old one.",
            if attributes.is_empty() { "settings".to_owned() } else { attributes.join(" and ") }
        ),
        Hindrance::SettingsUnchecked => "an import brings the generated value back without its keepers, prefix or \
            set of characters. Import it only if it has none. Otherwise the next apply makes a new value."
            .to_owned(),
        Hindrance::MayBeAnother { attributes } => format!(
            "not imported, since the object with this id has another {} than the configuration gives it, so the next \
             apply would destroy it. If it is the run's own all the same, import it by hand.",
            attributes.join(" and ")
        ),
        Hindrance::NotPrintedInFull => "the id or the address was not printed in full. Look the object up at its \
            provider, and import it by hand."
            .to_owned(),
        Hindrance::AddressTaken => "the state has another object at this address. Find out which of the two exist. \
            If the state's is gone, remove it with the engine's `state rm ADDRESS`, and import this one. If both \
            exist, keep the one that is in use."
            .to_owned(),
        Hindrance::AddressHoldsDestroyed => "this is the live object, and the state still has the one that it \
            replaced, which the run destroyed. Remove that with the engine's `state rm ADDRESS`, and then import again."
            .to_owned(),
        Hindrance::AddressShared => "a later untracked object has the same address, which can hold only one. \
            Keep the one that is in use, and delete the other at its provider."
            .to_owned(),
        Hindrance::Failed { cause } => format!(
            "the import failed ({}). Import it by the id that its provider describes, or delete it.",
            cause.trim_end_matches('.')
        ),
    }
}

pub fn would_be_replaced(address: &str, attributes: &[String]) -> String {
    let cause = if attributes.is_empty() {
        String::new()
    } else {
        format!(", because of {}", attributes.join(" and "))
    };
    format!("The next plan would replace {address}{cause}. Read that plan before you apply it.")
}

/// For a failure that no single object caused.
pub fn stopped(failure: &Failure, report: &Report) -> Todo {
    let mut words = vec!["--import"];
    let way_on = if failure.kind == FailureKind::NeedsVariables {
        words.extend(["--", "-var=NAME=VALUE", "-var-file=FILE"]);
        "Give the variables as the run had them."
    } else {
        "Put that right."
    };
    let what = format!("The import stopped: {}.", failure.heading.trim_end_matches('.'));
    Todo::coded(
        "import-stopped",
        format!("{what} {way_on}"),
        Some(RunPlace::of(report).command("recover", &words)),
    )
    .or_elsewhere(what, None)
}

/// A whole file of import blocks. With no word of its gaps, a short or an empty one would pass for complete.
pub fn file(report: &Report) -> String {
    let gaps =
        report.incomplete.iter().map(|why| comment(&format!("This list may be incomplete: {why}.")) + "\n");
    gaps.chain(blocks(report)).collect()
}

/// Pieces of HCL, each ending in a blank line. An object that must not be imported gets a comment.
pub fn blocks(report: &Report) -> impl Iterator<Item = String> {
    let mut pieces = Vec::new();
    if has_blocks(report) {
        pieces.push(HOW_TO_USE.to_owned());
    }
    for (object, hindrance) in hindrances(report) {
        let piece = match (hindrance, &object.id) {
            (None, Some(id)) => break_commands(&address::import_block(&object.address, id), "#\\u0023"),
            (hindrance, id) => {
                let why = explain(&hindrance.unwrap_or(Hindrance::NotPrintedInFull));
                comment(&format!("{}{}: {why}", object.address, with_id(id)))
            }
        };
        pieces.push(format!("{}{piece}\n", place(&object.unit)));
    }
    for change in report.uncertain.iter().filter(|change| duplicates::may_exist(change)) {
        let text = format!("{}{} may exist outside the state.", change.address, with_id(&change.id));
        pieces.push(format!("{}{}\n", place(&change.unit), comment(&text)));
    }
    pieces.into_iter()
}

fn comment(text: &str) -> String {
    format!("# {}\n", escape_for_log(text))
}

fn place(unit: &Option<String>) -> String {
    unit.as_ref().map(|unit| comment(&format!("In {unit}"))).unwrap_or_default()
}

fn with_id(id: &Option<String>) -> String {
    id.as_ref().map(|id| format!(" (id {id})")).unwrap_or_default()
}

/// The lines that `recover --import` prints as it goes.
pub mod progress {
    use crate::sys::say::escape_for_log;

    pub const READING_SCHEMAS: &str = "asking the providers which objects hold a generated secret.";

    pub fn planning(count: usize) -> String {
        format!("planning the import of {}.", objects(count))
    }

    pub fn saving(count: usize) -> String {
        format!("saving {} to the state. Nothing else is applied.", objects(count))
    }

    pub fn importing(address: &str, number: usize, count: usize) -> String {
        format!("importing {} ({number} of {count}).", escape_for_log(address))
    }

    fn objects(count: usize) -> String {
        if count == 1 { "1 object".to_owned() } else { format!("{count} objects") }
    }
}
