//! Imports with one `import` command for each object, where a plan of `import` blocks cannot be used.

use super::{
    importer::{Candidate, Importer},
    schema::GeneratedSecrets,
};
use crate::{
    engine::{
        address::{self, type_of},
        failure::Failure,
    },
    report::imports::progress,
    rundir::format::import::{self, Hindrance},
    sys::say::say,
};
use std::collections::BTreeMap;

/// An error with one of these holds for a whole type, so its other objects need not be tried.
const UNSUPPORTED: [&str; 3] = ["not support import", "n't support import", "Import Not Implemented"];

pub fn import(
    importer: &mut Importer,
    objects: &[Candidate],
    secrets: &GeneratedSecrets,
) -> Result<(), Failure> {
    let mut unsupported: BTreeMap<String, Hindrance> = BTreeMap::new();
    for (index, object) in objects.iter().enumerate() {
        let kind = type_of(&object.address);
        // With no plan, nothing shows beforehand whether a secret would come back.
        let hindrance = import::known_hindrance(&object.address, Some(&object.id))
            .or((!secrets.of(&kind).is_empty()).then_some(Hindrance::SecretUnchecked))
            .filter(|_| !object.is_given)
            .or(unsupported.get(&kind).cloned());
        if let Some(hindrance) = hindrance {
            importer.leave_out(object, hindrance);
            continue;
        }

        say("importing", progress::importing(&object.address, index + 1, objects.len()));
        let variables = importer.client.variables.clone();
        let finished =
            importer.supervise("import", variables, vec![object.address.clone(), object.id.clone()])?;
        let Some(failure) = Importer::failure_of(&finished) else {
            importer.note_imported(std::slice::from_ref(object));
            continue;
        };
        // An error from before the engine turned to the object would only repeat for every other one.
        let names_it = failure.heading.contains(&address::type_and_name(&object.address));
        let ended_in_order =
            finished.end.is_some_and(|end| end.exited_normally()) && finished.report.todo.is_empty();
        if !(finished.ledger.working || names_it) || !ended_in_order {
            return Err(failure);
        }
        let hindrance = if failure.heading.contains("already managed") {
            Hindrance::AddressTaken
        } else {
            Hindrance::Failed { cause: failure.heading.clone() }
        };
        if UNSUPPORTED.iter().any(|phrase| failure.heading.contains(phrase)) {
            unsupported.insert(kind, hindrance.clone());
        }
        importer.leave_out(object, hindrance);
    }
    Ok(())
}
