//! Lines of human output that mean something by themselves, from Terraform 0.11 on.

use super::{Action, Counts, Event, Step};
use crate::engine::address;

/// Text, action, and whether it is the end. A log can start in the middle, so "Still" counts too.
const VERBS: &[(&str, Action, bool)] = &[
    ("Creating...", Action::Create, false),
    ("Creation complete", Action::Create, true),
    ("Still creating...", Action::Create, false),
    ("Modifying...", Action::Update, false),
    ("Modifications complete", Action::Update, true),
    ("Destroying...", Action::Delete, false),
    ("Destruction complete", Action::Delete, true),
];

/// The line must start with the text: whatever a provisioner or a plan quotes has something before it.
pub fn read(line: &str) -> Option<Event> {
    step(line).or_else(|| notice(line))
}

/// The address in a line that starts or ends a change.
pub fn step_address(line: &str) -> Option<String> {
    match step(line)? {
        Event::Step(step) => Some(step.address),
        _ => None,
    }
}

fn step(line: &str) -> Option<Event> {
    let parsed = address::parse(line)?;
    let rest = parsed.rest.strip_prefix(".deposed").unwrap_or(parsed.rest);
    let rest = match rest.strip_prefix(" (").and_then(|rest| rest.split_once(')')) {
        Some((marker, rest)) if is_deposed_marker(marker) => rest,
        _ => rest,
    };
    let text = rest.strip_prefix(": ")?;
    match VERBS.iter().find(|verb| text.starts_with(verb.0)) {
        Some(&(verb, action, finished)) if parsed.managed => {
            let id = if verb.starts_with("Still") { None } else { id(&text[verb.len()..]) };
            Some(Event::Step(Step { address: parsed.address, action, id, finished }))
        }
        _ => ["Refreshing state", "Reading...", "Importing from ID"]
            .iter()
            .any(|verb| text.starts_with(verb))
            .then_some(Event::Working),
    }
}

/// `deposed object 1a2b3c4d`, in 0.12 the key alone. Anything else is a provisioner's name.
fn is_deposed_marker(marker: &str) -> bool {
    marker.starts_with("deposed")
        || (marker.len() == 8 && marker.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

/// From ` after 1s [id=x]`, or 0.11's ` (ID: x)`. One that is cut short gives none, not a wrong one.
fn id(text: &str) -> Option<String> {
    let bracketed = text[text.find(['[', '('])?..].trim_end();
    let id = match bracketed.strip_prefix("(ID: ") {
        Some(rest) => rest.strip_suffix(')')?,
        None => bracketed.strip_suffix(']')?.split_once('=')?.1,
    };
    Some(id.to_owned()).filter(|id| !id.is_empty())
}

pub fn notice(line: &str) -> Option<Event> {
    let line = line.strip_prefix("  Enter a value: ").unwrap_or(line);
    let starts = |texts: &[&str]| texts.iter().any(|text| line.starts_with(text));
    if starts(&["Interrupt received"]) {
        Some(Event::Interrupted)
    } else if starts(&["Two interrupts received", "!!!!!!!!!!!!!!!!!!!!!!!!!!! "]) {
        Some(Event::Abandoned)
    } else if starts(&["Plan: ", "No changes."]) {
        Some(Event::Planned)
    } else if starts(&["Apply complete!", "Destroy complete!"]) {
        Some(Event::Completed(counts(line)))
    } else if starts(&["Apply cancelled", "Destroy cancelled", "Apply discarded"]) {
        Some(Event::Declined)
    } else if starts(&["https://"]) && line.contains("/runs/run-") && !line.contains([' ', '?', '@']) {
        Some(Event::RemoteRun(line.to_owned()))
    } else {
        None
    }
}

/// For a line that [`read`] made nothing of: whether it has the words of the engine's progress all the same.
pub fn unread(line: &str) -> Option<Event> {
    // A provisioner may run another engine, whose lines come behind the provisioner's name.
    let own_part = line.split_once("-exec): ").map_or(line, |(before, _)| before);
    let has_verb = |(at, _): (usize, &str)| VERBS.iter().any(|verb| own_part[at + 2..].starts_with(verb.0));
    if own_part.match_indices(": ").any(has_verb) {
        Some(Event::UnreadStep)
    } else if own_part.contains("Apply complete!") || own_part.contains("Destroy complete!") {
        Some(Event::UnreadCompletion)
    } else {
        None
    }
}

/// The number in a plan's summary that ends in `Actions: 1 to invoke.`, unless it is 0.
pub fn planned_actions(summary: &str) -> Option<usize> {
    let (_, rest) = summary.split_once(" Actions: ")?;
    rest.split(' ').next()?.parse().ok().filter(|count| *count > 0)
}

/// From `Resources: 1 imported, 2 added, 0 changed, 0 destroyed.`
fn counts(line: &str) -> Counts {
    let count = |word: &str| {
        line.split_once(word).and_then(|(before, _)| before.rsplit(' ').next()?.parse().ok()).unwrap_or(0)
    };
    Counts {
        added: count(" added"),
        changed: count(" changed"),
        destroyed: count(" destroyed"),
        imported: count(" imported"),
    }
}

/// Whether a line under `Changes to Outputs:` shows an output with a new value that is known. A removal does not count:
/// before 1.3.4, Terraform prints one when it destroys a state that is empty already.
pub fn is_certain_change(line: &str) -> bool {
    let shown = line.starts_with("  + ") || (line.starts_with("  ~ ") && line.contains(" -> "));
    shown && !line.contains("(known after apply)")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_versions_lines_give_the_same_step() {
        let created = |id: Option<&str>| {
            let (address, id) = ("x.y[1]".to_owned(), id.map(String::from));
            Some(Event::Step(Step { address, action: Action::Create, id, finished: true }))
        };
        assert_eq!(read("x.y[1]: Creation complete after 1m2s [id=a]b=c]"), created(Some("a]b=c")));
        assert_eq!(read("x.y.1: Creation complete after 0s (ID: a (b))"), created(Some("a (b)")));
        assert_eq!(read("x.y[1]: Creation complete after 0s [name=n]"), created(Some("n")));
        assert_eq!(read("x.y[1]: Creation complete after 0s"), created(None));
        assert_eq!(read("x.y[1]: Creation complete after 0s [id=cut sho"), created(None));
    }

    #[test]
    fn quoted_progress_is_not_progress() {
        for line in [
            "x.y (local-exec): Creating...",
            "x.y (local-exec): a.b: Creation complete after 0s [id=x]",
            "x.y (local-exec): Interrupt received.",
            "      a.b: Creating...",
            "data.x.y: Destroying... [id=x]",
        ] {
            assert_eq!(read(line), None, "{line}");
        }
        assert!(read("x.y (deposed object 1a2b3c4d): Destroying... [id=x]").is_some());
    }
}
