//! The words for keeping the slow objects whose create a stop cut short.

use crate::rundir::format::{cut_short::CutShortObject, report::some_of};
use std::time::Duration;

const NAMED: usize = 10;
const REPLACED: &str = "It stays tainted, so an apply replaces it.";

/// Why an object that could have been kept stays tainted.
#[derive(Debug, PartialEq)]
pub enum WhyLeft {
    StateHasChanged,
    /// A status that means neither ready nor busy.
    Status(String),
    StatusUnknown,
    TookTooLong,
    NoRefresh,
}

fn name(object: &CutShortObject) -> String {
    format!("{} ({})", object.address, object.id)
}

pub fn looking(objects: &[&CutShortObject]) -> String {
    let names = some_of(objects.iter().map(|object| &object.address), NAMED);
    format!("a stop cut short the create of {names}. Asking the provider what has become of each.")
}

pub fn waiting(busy: &[(&CutShortObject, &str)], waited: Duration) -> String {
    let busy: Vec<String> =
        busy.iter().map(|(object, status)| format!("{} ({status})", object.address)).collect();
    let waited = humantime::format_duration(Duration::from_secs(waited.as_secs()));
    format!(
        "waiting for the cloud to finish {}; {waited} so far. --no-keep skips this.",
        some_of(&busy, NAMED)
    )
}

pub fn waiting_for_the_lock(object: &CutShortObject) -> String {
    format!("another job holds the state's lock. Waiting for it, to see to {}.", object.address)
}

pub fn kept(object: &CutShortObject) -> String {
    format!("kept {}: it is ready, and no longer tainted.", name(object))
}

pub fn left(object: &CutShortObject, why: &WhyLeft, untaint: &str) -> String {
    let why = match why {
        WhyLeft::StateHasChanged => {
            "the state has been written since the stop, so someone may have tainted it on purpose".to_owned()
        }
        WhyLeft::Status(status) => format!("the cloud gives its status as {status}"),
        WhyLeft::StatusUnknown => "a refresh did not show its status".to_owned(),
        WhyLeft::NoRefresh => "with -refresh=false, its entry would lack what the cloud has set".to_owned(),
        WhyLeft::TookTooLong => "the cloud has not finished it in two hours".to_owned(),
    };
    format!("did not keep {}: {why}. {REPLACED} If it is sound, keep it with: {untaint}", name(object))
}

pub fn under_a_saved_plan(object: &CutShortObject, untaint: &str) -> String {
    format!(
        "did not keep {}, since that would make the saved plan stale. The plan replaces it. To keep it, plan \
         again under tfbelay, or first run: {untaint}",
        name(object)
    )
}

pub fn not_untainted(object: &CutShortObject, untaint: &str) -> String {
    format!(
        "{} is ready, but this job could not write the state. {REPLACED} To keep it, run this before you plan \
         again: {untaint}",
        name(object)
    )
}

fn leads_to_another(object: &CutShortObject, other_id: &str) -> String {
    format!(
        "{} is gone, and {other_id}, which the stopped run did not create, now has its name.",
        name(object)
    )
}

pub fn removed(object: &CutShortObject, other_id: &str) -> String {
    format!(
        "{} Removed the entry from the state, so that no apply destroys {other_id}.",
        leads_to_another(object, other_id)
    )
}

pub fn not_removed(object: &CutShortObject, other_id: &str, remove: &str) -> String {
    format!(
        "{} An apply would destroy {other_id} in its place, and this job could not write the state. Run: {remove}",
        leads_to_another(object, other_id)
    )
}

pub fn not_seen(object: &CutShortObject) -> String {
    format!(
        "a stop cut short the create of {}, and it could not be refreshed. An apply would destroy whichever object has \
         its name. Run a plan with no -out. If that plan destroys the right object, repeat this \
         command with --no-keep.",
        name(object)
    )
}

pub fn state_unread(why: &str) -> String {
    format!("cannot keep the objects that a stop cut short, because the state cannot be read: {why}.")
}

pub fn notes_unread(why: &str) -> String {
    format!("cannot tell whether a stop has cut a create short, and so keeps none: {why}.")
}
