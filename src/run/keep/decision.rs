//! What to do about each object of a note, from the state and from a look at the object.

use crate::{
    engine::snapshot::Snapshot,
    journal::receipts::row_of,
    report::keeping::WhyLeft,
    rundir::format::cut_short::{CutShortNote, CutShortObject},
};

/// An object of a note that the state still has, tainted, with the same id.
#[derive(Debug, PartialEq)]
pub struct Remaining<'a> {
    pub object: &'a CutShortObject,
    pub is_to_be_kept: bool,
    /// It would have been kept, had nobody else written the state.
    pub state_has_changed: bool,
}

/// What a refresh found.
#[derive(Clone, Debug, PartialEq)]
pub enum Sighting {
    Gone,
    /// The provider did not find the id, searched by name, and found this other object.
    Another {
        id: String,
    },
    Found {
        status: Option<String>,
        /// False if its row awaits an attribute that is still empty.
        is_complete: bool,
    },
}

#[derive(Debug, PartialEq)]
pub enum Step {
    Nothing,
    Wait { status: String },
    Untaint,
    Remove { other_id: String },
    Leave(WhyLeft),
}

pub fn remaining<'a>(note: &'a CutShortNote, state: &Snapshot, wants_keeping: bool) -> Vec<Remaining<'a>> {
    let entry = |object: &CutShortObject| {
        state.objects.at(&object.address).iter().find(|entry| entry.label.as_ref() == Some(&object.id))
    };
    // Each untaint is one write. After any other, a person may have tainted the object on purpose, or another
    // apply may have made an object of the same name and failed.
    let untainted = note.objects.iter().filter_map(entry).filter(|entry| !entry.tainted).count();
    let is_untouched = state.serial() == Some(note.serial + untainted as u64);

    let tainted = note.objects.iter().filter(|object| entry(object).is_some_and(|entry| entry.tainted));
    tainted
        .map(|object| {
            let is_wanted = wants_keeping && object.may_keep;
            Remaining {
                object,
                is_to_be_kept: is_wanted && is_untouched,
                state_has_changed: is_wanted && !is_untouched,
            }
        })
        .collect()
}

impl Remaining<'_> {
    pub fn needs_a_look(&self) -> bool {
        self.is_to_be_kept || self.may_lead_to_another()
    }

    /// Whether its provider would take another object of the same name for it, were it gone.
    pub fn may_lead_to_another(&self) -> bool {
        row_of(&self.object.type_name).is_some_and(|row| row.searched_name.is_some())
    }
}

/// `sighting` is `None` if there was no look, or if it failed.
pub fn decide(remaining: &Remaining, sighting: Option<&Sighting>, may_wait: bool) -> Step {
    match sighting {
        // The engine's own refresh drops the entry, and its plan creates the object again.
        Some(Sighting::Gone) => Step::Nothing,
        Some(Sighting::Another { id }) => Step::Remove { other_id: id.clone() },
        _ if remaining.state_has_changed => Step::Leave(WhyLeft::StateHasChanged),
        _ if !remaining.is_to_be_kept => Step::Nothing,
        Some(Sighting::Found { status: Some(status), is_complete }) => {
            let keeping = row_of(&remaining.object.type_name).and_then(|row| row.keeping.as_ref());
            let is_ready = keeping.is_some_and(|keeping| keeping.ready.contains(&&**status));
            let is_busy = keeping.is_some_and(|keeping| keeping.busy.contains(&&**status));
            if is_ready && *is_complete {
                Step::Untaint
            } else if !is_ready && !is_busy {
                Step::Leave(WhyLeft::Status(status.clone()))
            } else if may_wait {
                Step::Wait { status: status.clone() }
            } else {
                Step::Leave(WhyLeft::TookTooLong)
            }
        }
        Some(Sighting::Found { status: None, .. }) | None => Step::Leave(WhyLeft::StatusUnknown),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn object(name: &str, may_keep: bool) -> CutShortObject {
        let type_name = "aws_db_instance".to_owned();
        CutShortObject {
            address: format!("{type_name}.{name}"),
            type_name,
            id: format!("db-{name}"),
            may_keep,
        }
    }

    /// Each entry is a name, an id, and whether it is tainted.
    fn state(serial: u64, entries: &[(&str, &str, bool)]) -> Snapshot {
        let resource = |(name, id, tainted): &(&str, &str, bool)| {
            let instance = json!({"status": tainted.then_some("tainted"), "attributes": {"id": id}});
            json!({"mode": "managed", "type": "aws_db_instance", "name": name, "instances": [instance]})
        };
        let resources: Vec<_> = entries.iter().map(resource).collect();
        let state = json!({"version": 4, "serial": serial, "lineage": "l", "resources": resources});
        Snapshot::of(state.to_string().as_bytes()).unwrap()
    }

    fn to_keep(note: &CutShortNote, state: &Snapshot) -> Vec<String> {
        let remaining = remaining(note, state, true);
        remaining.iter().filter(|it| it.is_to_be_kept).map(|it| it.object.id.clone()).collect()
    }

    #[test]
    fn an_object_is_kept_only_while_nothing_but_untaints_has_been_written() {
        let note = CutShortNote { serial: 5, objects: vec![object("a", true), object("b", true)] };
        let both = [("a", "db-a", true), ("b", "db-b", true)];
        assert_eq!(to_keep(&note, &state(5, &both)), ["db-a", "db-b"]);
        // A job was killed between its two untaints.
        assert_eq!(to_keep(&note, &state(6, &[("a", "db-a", false), ("b", "db-b", true)])), ["db-b"]);
        for serial in [4, 6, 7] {
            let state = state(serial, &both);
            let left = remaining(&note, &state, true);
            assert_eq!(decide(&left[0], None, true), Step::Leave(WhyLeft::StateHasChanged));
            assert!(to_keep(&note, &state).is_empty());
        }
    }

    #[test]
    fn another_id_or_another_address_is_not_the_object_of_the_note() {
        let note = CutShortNote { serial: 5, objects: vec![object("a", true)] };
        assert_eq!(remaining(&note, &state(5, &[("a", "db-new", true), ("b", "db-a", true)]), true), []);
    }

    #[test]
    fn only_a_ready_object_is_untainted() {
        let object = object("a", true);
        let kept = Remaining { object: &object, is_to_be_kept: true, state_has_changed: false };
        let found = |status: &str, is_complete| Sighting::Found { status: Some(status.into()), is_complete };
        let wait = |status: &str| Step::Wait { status: status.into() };
        let cases = [
            (Some(found("available", true)), true, Step::Untaint),
            (Some(found("available", false)), true, wait("available")),
            (Some(found("creating", true)), true, wait("creating")),
            (Some(found("creating", true)), false, Step::Leave(WhyLeft::TookTooLong)),
            (Some(found("failed", true)), true, Step::Leave(WhyLeft::Status("failed".into()))),
            (
                Some(Sighting::Found { status: None, is_complete: true }),
                true,
                Step::Leave(WhyLeft::StatusUnknown),
            ),
            (None, true, Step::Leave(WhyLeft::StatusUnknown)),
            (Some(Sighting::Gone), true, Step::Nothing),
        ];
        for (sighting, may_wait, step) in cases {
            assert_eq!(decide(&kept, sighting.as_ref(), may_wait), step, "{sighting:?}");
        }
    }

    #[test]
    fn an_entry_that_leads_to_another_object_is_removed_even_if_it_is_not_to_be_kept() {
        let note = CutShortNote { serial: 5, objects: vec![object("a", false)] };
        let state = state(5, &[("a", "db-a", true)]);
        let left = &remaining(&note, &state, false)[0];
        assert!(left.needs_a_look());
        let another = Sighting::Another { id: "db-theirs".into() };
        assert_eq!(decide(left, Some(&another), true), Step::Remove { other_id: "db-theirs".into() });
        let ready = Sighting::Found { status: Some("available".into()), is_complete: true };
        assert_eq!(decide(left, Some(&ready), true), Step::Nothing);
    }
}
