//! The words for what a journal could not bring back.

use crate::rundir::format::{
    finding::JournalFinding,
    incomplete::Cause,
    report::{Report, some_of},
};

/// `recover` gives the command line of `tfbelay recover` with these options.
pub fn add(finding: &JournalFinding, recover: &dyn Fn(&[&str]) -> String, report: &mut Report) {
    match finding {
        JournalFinding::Refused { at } => {
            let at = at.as_ref().map(|address| format!(", as at {address}")).unwrap_or_default();
            report.note(format!(
                "The journal was not written, because someone else has changed the state since{at}. \
                 `{}` adds the objects that it lacks from the journal, and changes nothing else.",
                recover(&["--import"])
            ));
        }
        JournalFinding::Withheld { addresses } => {
            let text = format!(
                "The journal was not written, because someone may have changed the state on purpose since the run, as \
                 with `state rm`. It has changes that the state lacks at {}. Check that you want them back. If you do not, run `{}` and stop here.",
                some_of(addresses, 20),
                recover(&["--dismiss", report.run.as_deref().unwrap_or("RUN_ID")])
            );
            report.add_todo(text, Some(recover(&["--import"])));
        }
        JournalFinding::Unloadable { why } => report.note(format!(
            "The journal was not written, because the engine does not accept the state that it gives: {why}. The run's \
             changes are only named. This is a fault in tfbelay."
        )),
        JournalFinding::Damaged { offset } => report.note(format!(
            "The journal is damaged at byte {offset}. It is used up to there, and later changes are only named."
        )),
        JournalFinding::Cut => {
            report.note("The journal ends early, so tfbelay cannot restore the objects that the run created after that.");
        }
        JournalFinding::NoStart => {
            report.note("The journal lacks the state that the run started from, so the run's changes are only named.");
        }
        JournalFinding::BuiltInLost { address, users } => report.note(format!(
            "The run's change to {address} is not in the state. The next apply makes that change again, \
             and may then replace {}. Read that plan before you approve it.",
            some_of(users, 10)
        )),
        JournalFinding::Unplaced { type_name, addresses, id, .. } if addresses.is_empty() => {
            let id = id.as_ref().map(|id| format!(" with the id {id}")).unwrap_or_default();
            let text = format!(
                "The run may have created a {type_name}{id}, and its address is not known. Import it or delete it."
            );
            report.add_todo(text, None);
        }
        JournalFinding::Unplaced { action, addresses, id, cause, .. } => {
            let why = match cause {
                Cause::InFlight => "the provider had not answered",
                Cause::UnknownAddress => "nothing shows which object it was for",
                Cause::UnknownProvider => "its provider block cannot be told without evaluating the configuration",
                Cause::AddressTaken => "the address has an older object, which may or may not still exist",
                Cause::UnknownSetting => "its configuration has a block or an argument that this tfbelay does not know",
                Cause::UnreadableAnswer => "the provider's answer does not fit its schema",
            };
            let which = if addresses.len() == 1 { "" } else { "one of " };
            let id = id.as_ref().map(|id| format!(" (id {id})")).unwrap_or_default();
            report.note(format!(
                "The journal has the {} of {which}{}{id}, but that is not put into the state: {why}.",
                action.name(),
                some_of(addresses, 10)
            ));
        }
    }
}
