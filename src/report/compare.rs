//! Compares a ledger with a state. Each change that began must be shown by the state, or be proved to have
//! done nothing. The rest is listed.

use super::failed_calls::FailedCalls;
use crate::{
    engine::{
        address::type_of,
        inventory::{self, Inventory},
        ledger::Ledger,
        output::Action,
    },
    rundir::format::losses::{Change, HalfDone, HalfDoneKind, Losses, Object, gap_in},
};
use std::collections::{BTreeSet, HashMap};

#[derive(Clone, Copy, Default)]
pub struct Evidence<'a> {
    /// `None` when the state cannot be read.
    pub now: Option<&'a Inventory>,
    pub before: Option<&'a Inventory>,
    /// Another job may have written the state after `before`. What that has is old, but what it lacks need not be new.
    pub before_is_outdated: bool,
    /// The engine reached its own end, so it has reported every call that failed.
    pub ended_by_itself: bool,
    /// Nobody else has had the time to write the state.
    pub fresh: bool,
    /// The engine's last write may be missing.
    pub unsaved: bool,
    /// A state that was rebuilt from the journal stands in for that write.
    pub is_rebuilt: bool,
}

impl Evidence<'_> {
    /// Whether `before` is the very state that the engine read.
    fn knows_the_start(&self) -> bool {
        self.before.is_some() && !self.before_is_outdated
    }

    /// Whether the state may lack what the run did at this address.
    pub fn may_be_unsaved(&self, ledger: &Ledger, address: &str) -> bool {
        self.unsaved && (!self.is_rebuilt || ledger.not_replayed.contains(address))
    }
}

impl Losses {
    pub fn find(ledger: &Ledger, evidence: Evidence) -> Self {
        let comparison = Comparison::new(ledger, evidence);
        let mut losses = Self::default();
        comparison.check_finished_creates(&mut losses);
        comparison.check_open_changes(&mut losses);
        comparison.check_finished_updates(&mut losses);
        comparison.check_finished_deletes(&mut losses);
        comparison.find_tainted(&mut losses);
        comparison.find_half_done(&mut losses);
        comparison.find_occupied(&mut losses);
        for create in losses.uncertain.iter_mut().filter(|change| change.action == Action::Create) {
            create.name = ledger.planned_names.get(&create.address).cloned();
            create.started = ledger.create_times.get(&create.address).copied();
        }
        losses
    }

    /// A tainted object that has come to the address of an uncertain create since `earlier` is another run's,
    /// unless tfbelay has put it there. The uncertain create's own object may then exist too.
    pub fn doubt_later_taints(&mut self, earlier: &Self, was_put_back: impl Fn(&str) -> bool) {
        for create in earlier.uncertain.iter().filter(|change| change.action == Action::Create) {
            let is_there = |object: &Object| object.address == create.address;
            if self.tainted.iter().any(is_there)
                && !earlier.tainted.iter().any(is_there)
                && !was_put_back(&create.address)
            {
                self.tainted.retain(|object| !is_there(object));
                self.uncertain
                    .retain(|change| (&change.address, change.action) != (&create.address, create.action));
                self.uncertain.push(Change { superseded: true, ..create.clone() });
            }
        }
    }

    /// For an apply that failed by itself. The engine's own errors tell of what it left tainted or unfinished.
    pub fn forget_what_only_a_stop_leaves(&mut self) {
        self.tainted.clear();
        self.half_done.clear();
    }

    /// Without what `earlier` did not name. That was in the state then, so if it has gone, someone meant it to.
    pub fn limited_to(mut self, earlier: &Self) -> Self {
        let untracked = earlier.untracked.iter().map(|object| (&*object.address, Action::Create));
        let changes = earlier.uncertain.iter().chain(&earlier.unrecorded);
        let named: BTreeSet<_> =
            untracked.chain(changes.map(|change| (&*change.address, change.action))).collect();
        self.untracked.retain(|object| named.contains(&(&*object.address, Action::Create)));

        // With no id to go by, an object that has appeared since may be another one.
        let still_untracked: BTreeSet<_> = self.untracked.iter().map(|object| &object.address).collect();
        for object in &earlier.untracked {
            if object.id.is_none() && !still_untracked.contains(&object.address) {
                self.uncertain
                    .push(Change { superseded: true, ..Change::new(&object.address, Action::Create, None) });
            }
        }
        for changes in [&mut self.uncertain, &mut self.unrecorded] {
            changes.retain(|change| named.contains(&(&*change.address, change.action)));
        }
        // A create that was lost at first can come into the state as tainted, from the journal.
        self.tainted.retain(|object| {
            earlier.tainted.contains(object) || named.contains(&(&*object.address, Action::Create))
        });
        self.half_done
            .retain(|it| earlier.half_done.contains(it) || named.contains(&(&*it.address, Action::Create)));
        self
    }
}

struct Comparison<'a> {
    ledger: &'a Ledger,
    evidence: Evidence<'a>,
    /// For each object that the run only moved: its old address, by its new one.
    origins: HashMap<&'a str, &'a str>,
}

impl<'a> Comparison<'a> {
    fn new(ledger: &'a Ledger, evidence: Evidence<'a>) -> Self {
        let mut origins = HashMap::new();
        // A saved plan prints no moves, so they are read from the two states.
        if let (Some(before), Some(now)) = (evidence.before, evidence.now) {
            let left_its_address = before
                .objects()
                .filter(|(at, object)| !now.tracks(at, object) && !ledger.deleted.contains_key(*at));
            let left: HashMap<u64, &str> =
                left_its_address.map(|(at, object)| (object.identity, at)).collect();
            for (at, object) in now.objects() {
                if let Some(origin) = left.get(&object.identity)
                    && !before.tracks(at, object)
                {
                    origins.insert(at, *origin);
                }
            }
        }
        Self { ledger, evidence, origins }
    }

    fn check_finished_creates(&self, losses: &mut Losses) {
        let Some(now) = self.evidence.now else {
            for (address, made) in &self.ledger.created {
                losses
                    .uncertain
                    .extend(made.iter().map(|it| Change::new(address, Action::Create, it.id.clone())));
            }
            return;
        };
        let mut moved_objects = None;
        for (address, made) in &self.ledger.created {
            for id in made.iter().map(|created| &created.id) {
                let is_tracked = self.tracks(now, address, id.as_deref())
                    || moved_objects
                        .get_or_insert_with(|| MovedObjects::new(self.ledger, now, self.evidence))
                        .take(address, id);
                if !is_tracked {
                    losses.untracked.push(Object { address: address.clone(), id: id.clone(), unit: None });
                } else if self.may_be_unsaved(address) && self.is_as_before(now, address, id) {
                    // Many ids are just a name, and every `random_password` has the same one.
                    losses.uncertain.push(Change::new(address, Action::Create, id.clone()));
                }
            }
        }
    }

    fn check_open_changes(&self, losses: &mut Losses) {
        let errors = FailedCalls::new(self.ledger, self.evidence.ended_by_itself);
        for ((address, action), id) in &self.ledger.open {
            let objects = self.evidence.now.map(|now| now.at(address));
            // A replacement that has failed half-way can have the old object's id, where that is a name.
            let is_this_runs = |object: &&inventory::Object| {
                self.is_new(address, object) || (object.tainted && !self.is_old_taint(address, object))
            };
            let new = objects.into_iter().flatten().find(is_this_runs);
            let (shown, superseded) = match (action, new) {
                (Action::Create, Some(_)) if self.may_be_the_replaced_object(address) => (false, false),
                // An object that a refresh found gone is created again, and the state may still have the old one.
                (Action::Create, Some(object)) if self.is_blind(address) && !object.tainted => {
                    (false, !self.evidence.fresh)
                }
                // An unfinished create is saved only as tainted. Any other object came later.
                (Action::Create, Some(object)) => (object.tainted || self.evidence.fresh, true),
                (Action::Delete, _) => (objects.is_some_and(<[_]>::is_empty), false),
                _ => (false, false),
            };
            if !shown && !errors.prove_no_effect(address, *action) {
                losses.uncertain.push(Change { superseded, ..Change::new(address, *action, id.clone()) });
            }
        }
    }

    /// An engine that saved has recorded its updates. Otherwise only an object's content can show one.
    fn check_finished_updates(&self, losses: &mut Losses) {
        let Some(now) = self.evidence.now else { return };
        for address in self.ledger.updated.iter().filter(|address| self.may_be_unsaved(address)) {
            let is_unchanged = |object: &inventory::Object| {
                object.has_content()
                    && self.evidence.before.is_some_and(|it| it.holds(self.origin(address), object))
            };
            if now.at(address).iter().any(is_unchanged) {
                losses.unrecorded.push(Change::new(address, Action::Update, None));
            } else if !self.evidence.knows_the_start() {
                losses.uncertain.push(Change::new(address, Action::Update, None));
            }
        }
    }

    fn check_finished_deletes(&self, losses: &mut Losses) {
        let Some(now) = self.evidence.now else { return };
        for (address, id) in &self.ledger.deleted {
            if (id.is_none() && !self.may_be_unsaved(address)) || self.ledger.created.contains_key(address) {
                continue;
            }
            let objects = now.at(address);
            // A deposed object can have the id of the current one.
            let as_before = self.is_blind(address)
                || self.evidence.before.is_none_or(|before| before.at(address).len() == objects.len());
            if as_before && objects.iter().any(|object| object.label == *id) {
                losses.unrecorded.push(Change::new(address, Action::Delete, id.clone()));
            }
        }
    }

    fn find_tainted(&self, losses: &mut Losses) {
        let Some(now) = self.evidence.now else { return };
        let created = self.ledger.created.keys().map(String::as_str);
        for address in self.ledger.open_creates().chain(created).collect::<BTreeSet<_>>() {
            for object in
                now.at(address).iter().filter(|object| object.tainted && !self.is_old_taint(address, object))
            {
                let id = object.label.clone().filter(|_| !object.is_label_secret);
                losses.tainted.push(Object { address: address.to_owned(), id, unit: None });
            }
        }
    }

    /// The run set out to replace this tainted object, and the state does not show that it did.
    fn is_old_taint(&self, address: &str, object: &inventory::Object) -> bool {
        let is_same = |old: &inventory::Object| old.tainted && old.identity == object.identity;
        let was_there =
            self.evidence.before.is_some_and(|before| before.at(self.origin(address)).iter().any(is_same));
        // A plain create at its address shows that the refresh found it gone.
        let has_gone = self.ledger.deleted.contains_key(address) || self.ledger.to_create.contains(address);
        was_there && (self.may_be_unsaved(address) || !has_gone)
    }

    fn find_half_done(&self, losses: &mut Losses) {
        let Self { ledger, evidence, .. } = self;
        let objects_at =
            |state: Option<&Inventory>, address| state.map_or(0, |state| state.at(address).len());
        let open_creates: BTreeSet<&str> = ledger.open_creates().collect();
        for address in ledger.deleted.keys().filter(|address| !ledger.created.contains_key(*address)) {
            let is_replaced = ledger.to_replace.contains(address) || open_creates.contains(&**address);
            let has_successor = evidence.now.is_some_and(|now| {
                now.at(address).iter().any(|object| object.label != ledger.deleted[address])
            });
            if is_replaced && !has_successor {
                losses.half_done.push(HalfDone::new(address, HalfDoneKind::OldObjectGone));
            }
        }
        for address in ledger.created.keys() {
            if objects_at(evidence.now, address) > objects_at(evidence.before, address).max(1) {
                losses.half_done.push(HalfDone::new(address, HalfDoneKind::OldObjectLeft));
            }
        }
        for action in ledger.unfinished_actions.iter().collect::<BTreeSet<_>>() {
            losses.half_done.push(HalfDone::new(action, HalfDoneKind::ActionUnfinished));
        }
    }

    fn find_occupied(&self, losses: &mut Losses) {
        let is_occupied = |address: &String| match self.evidence.now.or(self.evidence.before) {
            Some(state) => !state.at(address).is_empty(),
            None => self.ledger.to_replace.contains(address),
        };
        let untracked = losses.untracked.iter().map(|object| &object.address);
        let uncertain = losses.uncertain.iter().filter(|it| it.needs_person()).map(|it| &it.address);
        losses.occupied =
            untracked.chain(uncertain).filter(|address| is_occupied(address)).cloned().collect();
    }

    fn tracks(&self, now: &Inventory, address: &str, id: Option<&str>) -> bool {
        let only_ours_can_be_new =
            self.evidence.fresh && self.evidence.before.is_some() && !self.is_blind(address);
        now.at(address).iter().any(|object| match id {
            Some(id) => {
                object.label.as_deref().is_some_and(|label| shows(id, label))
                    || (only_ours_can_be_new && self.is_new(address, object))
            }
            // A replacement can be just like the old object, so an engine that finished or saved is believed.
            None => self.ledger.completed || !self.may_be_unsaved(address) || self.is_new(address, object),
        })
    }

    fn is_as_before(&self, now: &Inventory, address: &str, id: &Option<String>) -> bool {
        let old_had_another_id =
            self.ledger.deleted.get(address).is_some_and(|old| old.is_some() && id.is_some() && old != id);
        if self.may_be_the_replaced_object(address) && !old_had_another_id {
            return true;
        }
        let Some(before) = self.evidence.before else { return false };
        let objects = now.at(address);
        !objects.is_empty() && objects.iter().all(|object| before.holds(self.origin(address), object))
    }

    /// The state may lack the run's work, and what it held before is not known. Any object in it may be an old one.
    fn is_blind(&self, address: &str) -> bool {
        !self.evidence.knows_the_start() && self.may_be_unsaved(address)
    }

    fn may_be_unsaved(&self, address: &str) -> bool {
        self.evidence.may_be_unsaved(self.ledger, address)
    }

    fn may_be_the_replaced_object(&self, address: &str) -> bool {
        let (is_replaced, is_deleted) =
            (self.ledger.to_replace.contains(address), self.ledger.deleted.contains_key(address));
        if self.is_blind(address) {
            return is_replaced || is_deleted;
        }
        // An engine that creates first saves an unfinished object as tainted, and beside the old one.
        let objects = self.evidence.now.map_or(&[][..], |now| now.at(address));
        let has_successor = objects.len() > 1 && objects.iter().any(|object| object.tainted);
        !self.evidence.knows_the_start() && is_replaced && !is_deleted && !has_successor
    }

    fn is_new(&self, address: &str, object: &inventory::Object) -> bool {
        self.evidence.before.is_none_or(|before| !before.tracks(self.origin(address), object))
    }

    fn origin<'b>(&'b self, address: &'b str) -> &'b str {
        self.origins.get(address).copied().unwrap_or(address)
    }
}

fn shows(printed: &str, label: &str) -> bool {
    let ends =
        gap_in(printed).and_then(|gap| Some((printed.split_once(gap)?.0, printed.rsplit_once(gap)?.1)));
    printed == label || ends.is_some_and(|(start, end)| label.starts_with(start) && label.ends_with(end))
}

/// Objects at addresses that the run never knew, by type and id. A person may have imported or moved
/// an untracked object there. Ids need not be unique, so each object answers for one only.
struct MovedObjects<'a>(HashMap<(String, &'a str), usize>);

impl<'a> MovedObjects<'a> {
    fn new(ledger: &Ledger, now: &'a Inventory, evidence: Evidence) -> Self {
        let mut counts = HashMap::new();
        let Some(before) = evidence.before.filter(|_| !evidence.fresh && evidence.knows_the_start()) else {
            return Self(counts);
        };
        let known = |address: &str| {
            let open = ledger.open.contains_key(&(address.to_owned(), Action::Create));
            open || ledger.created.contains_key(address) || !before.at(address).is_empty()
        };
        for (address, object) in now.objects().filter(|(address, _)| !known(address)) {
            if let Some(label) = &object.label {
                *counts.entry((type_of(address), &**label)).or_default() += 1;
            }
        }
        Self(counts)
    }

    fn take(&mut self, address: &str, id: &'a Option<String>) -> bool {
        let Some(id) = id.as_deref() else { return false };
        match self.0.get_mut(&(type_of(address), id)) {
            Some(count) if *count > 0 => {
                *count -= 1;
                true
            }
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::inventory::holding;
    use crate::engine::ledger;

    fn named(output: &str, before: &[(&str, &str)], now: &[(&str, &str)], ended_by_itself: bool) -> String {
        let (before, now) = (holding(before), holding(now));
        let evidence = Evidence {
            now: Some(&now),
            before: Some(&before),
            ended_by_itself,
            unsaved: !ended_by_itself,
            ..Evidence::default()
        };
        let losses = Losses::find(&ledger::of(output), evidence);
        let untracked = losses.untracked.iter().map(|object| format!("!{}", object.address));
        untracked.chain(losses.uncertain.iter().map(|change| format!("?{}", change.address))).collect()
    }

    #[test]
    fn an_object_is_tracked_by_its_id_and_not_by_its_address() {
        let made = "x.a: Creating...\nx.a: Creation complete after 1s [id=new]\nx.a: Destruction complete after 0s\n";
        let (old, new) = ([("a", r#"{"id":"old"}"#)], [("a", r#"{"id":"new"}"#)]);
        assert_eq!(named(made, &old, &old, false), "!x.a");
        assert_eq!(named(made, &old, &new, false), "");
        assert_eq!(named(&made.replace("new", "n***"), &old, &new, false), "");
        assert_eq!(named(&made.replace(" [id=new]", ""), &old, &old, false), "!x.a");
        assert_eq!(named(&made.replace(" [id=new]", ""), &old, &new, false), "");
    }

    #[test]
    fn an_equal_object_with_no_id_counts_as_made_again_only_if_the_engine_saved() {
        let (made, same) = ("x.a: Creation complete after 1s\n", [("a", r#"{"size":1}"#)]);
        assert_eq!(named(made, &same, &same, true), "");
        assert_eq!(named(made, &same, &same, false), "!x.a");
    }

    #[test]
    fn a_replacement_with_the_same_id_must_show_in_the_content() {
        let made = "x.a: Creation complete after 1s [id=none]\n";
        let (old, new) = ([("a", r#"{"id":"none","result":1}"#)], [("a", r#"{"id":"none","result":2}"#)]);
        assert_eq!(named(made, &old, &old, false), "?x.a");
        assert_eq!(named(made, &old, &new, false), "");
        assert_eq!(named(made, &old, &old, true), "");
    }

    #[test]
    fn with_no_state_from_before_an_old_object_does_not_answer_for_a_create() {
        let now = holding(&[("a", r#"{"id":"none"}"#)]);
        let evidence = Evidence { now: Some(&now), fresh: true, unsaved: true, ..Evidence::default() };
        let uncertain = |output: &str| Losses::find(&ledger::of(output), evidence).uncertain;
        let (planned, finished) =
            ("  # x.a must be replaced\n", "x.a: Creation complete after 0s [id=none]\n");
        let in_flight = [Change::new("x.a", Action::Create, None)];
        assert_eq!(uncertain("x.a: Creating...\n"), in_flight);
        assert_eq!(uncertain(&format!("{planned}x.a: Creating...\n")), in_flight);
        assert_eq!(
            uncertain(&format!("{planned}{finished}")),
            [Change::new("x.a", Action::Create, Some("none".into()))]
        );
        assert_eq!(uncertain(finished), []);
        let destroyed = "x.a: Destroying... [id=old]\nx.a: Destruction complete after 0s\n";
        assert_eq!(uncertain(&format!("{planned}{destroyed}{finished}")), []);
    }

    #[test]
    fn an_object_at_another_address_answers_for_one_with_its_id() {
        let made = "x.a: Creation complete after 1s [id=same]\nx.b: Creation complete after 1s [id=same]\n";
        assert_eq!(named(made, &[], &[("a", r#"{"id":"same"}"#)], false), "!x.b");
        assert_eq!(named(made, &[], &[("moved", r#"{"id":"same"}"#)], false), "!x.b");
    }

    #[test]
    fn an_object_that_was_only_moved_does_not_answer_for_its_replacement() {
        let (before, now) = (holding(&[("old", r#"{"id":"1"}"#)]), holding(&[("new", r#"{"id":"1"}"#)]));
        let evidence =
            Evidence { now: Some(&now), before: Some(&before), fresh: true, ..Evidence::default() };
        let started = Losses::find(&ledger::of("x.new: Creating...\n"), evidence);
        assert_eq!(started.uncertain, [Change::new("x.new", Action::Create, None)]);
        let finished = Losses::find(&ledger::of("x.new: Creation complete after 0s [id=2]\n"), evidence);
        assert_eq!(finished.untracked.len(), 1);
    }

    #[test]
    fn an_outdated_baseline_shows_what_is_old_and_not_what_is_new() {
        let (theirs, empty) = (holding(&[("a", r#"{"id":"theirs"}"#)]), holding(&[]));
        let losses = |output: &str, before, unsaved| {
            let evidence = Evidence {
                now: Some(&theirs),
                before: Some(before),
                before_is_outdated: true,
                fresh: true,
                unsaved,
                ..Evidence::default()
            };
            Losses::find(&ledger::of(output), evidence)
        };
        let replacing = "  # x.a must be replaced\nx.a: Creating...\n";
        for unsaved in [false, true] {
            assert_eq!(losses(replacing, &empty, unsaved).uncertain.len(), 1);
            assert_eq!(losses("x.a: Creating...\n", &theirs, unsaved).uncertain.len(), 1);
        }
        assert_eq!(losses("x.a: Creation complete after 0s [id=ours]\n", &empty, true).untracked.len(), 1);
        let saved = losses("x.a: Creation complete after 0s [name=no-id]\n", &empty, false);
        assert_eq!((saved.untracked.len(), saved.uncertain.len()), (0, 0));
        let updated = "x.a: Modifications complete after 0s [id=theirs]\n";
        assert_eq!(losses(updated, &empty, true).uncertain.len(), 1);
        assert_eq!(losses(updated, &theirs, true).unrecorded.len(), 1);
    }

    fn after_a_stop(output: &str, before: &Inventory, now: &Inventory) -> Losses {
        let evidence = Evidence { now: Some(now), before: Some(before), fresh: true, ..Evidence::default() };
        Losses::find(&ledger::of(output), evidence)
    }

    fn with_instances(instances: &str) -> Inventory {
        with_instances_at("a", instances)
    }

    fn with_instances_at(name: &str, instances: &str) -> Inventory {
        let state = format!(
            r#"{{"resources":[{{"mode":"managed","type":"x","name":"{name}","instances":[{instances}]}}]}}"#
        );
        Inventory::of(state.as_bytes(), inventory::Detail::Content).unwrap()
    }

    #[test]
    fn a_create_that_the_stop_tainted_is_named_with_its_id_unless_that_is_secret() {
        let tainted = |before: &Inventory, now| after_a_stop("x.a: Creating...\n", before, now).tainted;
        let open = with_instances(r#"{"status":"tainted","attributes":{"id":"1"}}"#);
        let secret = with_instances(
            r#"{"status":"tainted","attributes":{"id":"1"},"sensitive_attributes":[[{"type":"get_attr","value":"id"}]]}"#,
        );
        assert_eq!(tainted(&holding(&[]), &open)[0].id.as_deref(), Some("1"));
        assert_eq!(tainted(&holding(&[]), &secret)[0].id, None);
        assert_eq!(tainted(&open, &open), []);
    }

    #[test]
    fn an_old_taint_that_was_only_moved_does_not_answer_for_its_replacement() {
        let tainted_at = |name| with_instances_at(name, r#"{"status":"tainted","attributes":{"id":"1"}}"#);
        let losses = after_a_stop("x.new: Creating...\n", &tainted_at("old"), &tainted_at("new"));
        assert_eq!(losses.uncertain, [Change::new("x.new", Action::Create, None)]);
    }

    #[test]
    fn a_later_runs_tainted_object_does_not_answer_for_an_uncertain_create() {
        let (none, tainted) =
            (holding(&[]), with_instances(r#"{"status":"tainted","attributes":{"id":"1"}}"#));
        let earlier = after_a_stop("x.a: Creating...\n", &none, &none);
        for was_put_back in [true, false] {
            let mut later = after_a_stop("x.a: Creating...\n", &none, &tainted).limited_to(&earlier);
            later.doubt_later_taints(&earlier, |_| was_put_back);
            assert_eq!((later.tainted.is_empty(), later.uncertain.is_empty()), (!was_put_back, was_put_back));
        }
    }

    #[test]
    fn the_address_of_a_replacement_that_creates_first_is_occupied() {
        let (none, old) = (holding(&[]), holding(&[("a", r#"{"id":"old"}"#)]));
        assert_eq!(after_a_stop("x.a: Creating...\n", &old, &old).occupied, ["x.a"]);
        assert!(after_a_stop("x.a: Creating...\n", &none, &none).occupied.is_empty());
    }

    #[test]
    fn a_replacement_that_stopped_between_its_halves_is_named() {
        let (old, none) = (holding(&[("a", r#"{"id":"old"}"#)]), holding(&[]));
        let destroyed = "x.a: Destroying... [id=old]\nx.a: Destruction complete after 0s\n";
        assert_eq!(after_a_stop(destroyed, &old, &none).half_done, []);
        assert_eq!(
            after_a_stop(&format!("  # x.a must be replaced\n{destroyed}"), &old, &none).half_done,
            [HalfDone::new("x.a", HalfDoneKind::OldObjectGone)]
        );
        let both = with_instances(r#"{"attributes":{"id":"new"}},{"deposed":"1","attributes":{"id":"old"}}"#);
        assert_eq!(
            after_a_stop("x.a: Creation complete after 0s [id=new]\n", &old, &both).half_done,
            [HalfDone::new("x.a", HalfDoneKind::OldObjectLeft)]
        );
    }

    #[test]
    fn an_update_that_was_never_saved_is_unrecorded() {
        let (old, new) = (holding(&[("a", r#"{"id":"1","v":1}"#)]), holding(&[("a", r#"{"id":"1","v":2}"#)]));
        let unrecorded = |now| {
            let evidence =
                Evidence { now: Some(now), before: Some(&old), unsaved: true, ..Evidence::default() };
            Losses::find(&ledger::of("x.a: Modifications complete after 0s [id=1]\n"), evidence).unrecorded
        };
        assert_eq!(unrecorded(&old), [Change::new("x.a", Action::Update, None)]);
        assert_eq!(unrecorded(&new), []);
    }

    #[test]
    fn a_start_is_no_news_if_it_was_refused_or_halted() {
        let starts = "x.a: Creating...\nx.b: Creating...\n";
        let failed = |text: &str| format!("{starts}Error: {text}\n\n  with x.a,\n");
        assert_eq!(named(starts, &[], &[], false), "?x.a?x.b");
        assert_eq!(named(&failed("AccessDenied"), &[], &[], false), "?x.b");
        let halted = failed("Plugin did not respond") + "Error: execution halted\n";
        assert_eq!(named(&halted, &[], &[], true), "?x.a");
        assert_eq!(named(starts, &[], &[("a", r#"{"id":"later"}"#)], true), "?x.a?x.b");
    }
}
