//! The cases that a real provider cannot be made to show on demand. `tests/e2e/journal` has the rest.

use super::{merge::Changed, *};
use crate::{
    engine::{document::Entry, output::Step},
    journal::{
        facts::{Mark, Origin, PathStep, Provider, Resource},
        format::{
            records::{self, Planned, Printed, Request},
            schema::{WireAttribute, WireBlock, WireSchema},
        },
    },
};
use Reply::*;
use bytes::Bytes;
use proptest::{collection::vec, prelude::*, sample::Index};
use prost::Message;
use serde_json::{Value, json};

const SOURCE: &str = "example.test/test/t";

/// A journal in the making. Its one resource type is `t`, whose objects have nothing but an `id`.
struct Run {
    before: String,
    facts: Facts,
    records: Vec<Record>,
}

/// How a provider answers: with an object that has this id, or with none.
#[derive(Clone, Copy)]
enum Reply {
    Fine(Option<&'static str>),
    Error(Option<&'static str>),
    Never,
}

fn packed(id: Option<&str>) -> Bytes {
    let value = id.map_or(rmpv::Value::Nil, |id| rmpv::Value::Map(vec![("id".into(), id.into())]));
    let mut bytes = Vec::new();
    rmpv::encode::write_value(&mut bytes, &value).unwrap();
    bytes.into()
}

/// A state with an object for each `NAME=ID`.
fn state(serial: u64, objects: &[&str]) -> String {
    let resource = |object: &&str| {
        let (name, id) = object.split_once('=').unwrap();
        let instances = [json!({"schema_version": 0, "attributes": {"id": id}})];
        json!({"mode": "managed", "type": "t", "name": name, "provider": "p", "instances": instances})
    };
    json!({"version": 4, "serial": serial, "lineage": "l", "resources": Value::from_iter(objects.iter().map(resource))})
        .to_string()
}

/// Each object of a state as `NAME=ID`, and whether it is tainted or deposed.
fn listed(state: &[u8]) -> Vec<String> {
    let describe = |entry: &Entry| {
        let id = &entry.get::<Value>("attributes").unwrap()["id"];
        let marks = [(entry.is_tainted(), " tainted"), (entry.is_deposed(), " deposed")];
        let marks: String = marks.iter().filter(|mark| mark.0).map(|mark| mark.1).collect();
        format!("{}={}{marks}", &entry.address.to_string()[2..], id.as_str().unwrap_or("?"))
    };
    Document::parse(state).unwrap().entries.iter().map(describe).collect()
}

impl Run {
    fn from(objects: &[&str]) -> Self {
        let mut facts = Facts::default();
        for name in ["t.a", "t.b", "t.c"] {
            let provider =
                Provider { source: "test/t".into(), module: String::new(), alias: None, key: None };
            facts.resources.insert(name.into(), Resource { provider: Some(provider), ..Resource::default() });
        }
        Self { before: state(1, objects), facts, records: Vec::new() }
    }

    fn resource(&mut self, name: &str) -> &mut Resource {
        self.facts.resources.get_mut(&format!("t.{name}")).unwrap()
    }

    fn print(&mut self, name: &str, action: Action, finished: Option<&str>) -> &mut Self {
        let step = Step {
            address: format!("t.{name}"),
            action,
            id: finished.map(Into::into),
            finished: finished.is_some(),
        };
        self.records.push(Record::Printed(Printed::from(&step)));
        self
    }

    fn plan(&mut self, name: &str, intent: Intent) -> &mut Self {
        self.records.push(Record::Planned(Planned::new(format!("t.{name}"), intent)));
        self
    }

    /// The request of the latest call.
    fn request(&mut self) -> &mut Request {
        let mut calls = self.records.iter_mut().filter_map(|record| match record {
            Record::Call(call) => Some(&mut call.request),
            _ => None,
        });
        calls.next_back().unwrap()
    }

    fn upgrade(&mut self, id: &str, upgraded: &'static str) -> &mut Self {
        self.call(Method::UpgradeState, &[], [None, None], Fine(Some(upgraded)));
        self.request().stored = json!({"id": id}).to_string().into();
        self
    }

    fn import(&mut self, id: &'static str) -> &mut Self {
        self.call(Method::Import, &[], [None, None], Fine(Some(id)));
        self.request().import_id = id.into();
        self
    }

    /// Sets a field of the starting state's object at this place.
    fn set_before(&mut self, place: usize, field: &str, value: Value) {
        let mut state: Value = serde_json::from_str(&self.before).unwrap();
        state["resources"][place]["instances"][0][field] = value;
        self.before = state.to_string();
    }

    /// The objects of the state that the replay makes of `saved`, which this run wrote.
    fn entries_over(&self, saved: &str) -> Vec<Entry> {
        let merged = replay(&self.journal(), &Ledger::default()).unwrap().over(
            saved.as_bytes(),
            Writer::ThisRun,
            "new",
        );
        Document::parse(&merged.unwrap().state.unwrap()).unwrap().entries
    }

    fn call(&mut self, method: Method, names: &[&str], change: [Option<&str>; 2], reply: Reply) -> &mut Self {
        let number = self.records.len() as u64;
        let [prior, planned] = change.map(packed);
        let request =
            Request { method: method.into(), type_name: "t".into(), prior, planned, ..Request::default() };
        let addresses = names.iter().map(|name| format!("t.{name}")).collect();
        self.records.push(Record::Call(Box::new(Call {
            number,
            provider: SOURCE.into(),
            started_millis: 0,
            addresses,
            request,
        })));
        if let Fine(id) | Error(id) = reply {
            let failed = matches!(reply, Error(_));
            self.records.push(Record::Answer(Answer {
                number,
                object: packed(id),
                failed,
                ..Answer::default()
            }));
        }
        self
    }

    fn create(&mut self, name: &str, id: &'static str, reply: Reply) -> &mut Self {
        self.print(name, Action::Create, None).call(Method::Apply, &[name], [None, Some(id)], reply)
    }

    fn destroy(&mut self, id: &str, reply: Reply) -> &mut Self {
        self.call(Method::Apply, &[], [Some(id), None], reply)
    }

    fn refresh(&mut self, id: &str, found: Option<&'static str>) -> &mut Self {
        self.call(Method::Read, &[], [Some(id), None], Fine(found))
    }

    fn journal(&self) -> Vec<Record> {
        let id = WireAttribute { name: "id".into(), kind: br#""string""#.into(), sensitive: false };
        let schema = WireSchema {
            version: 0,
            block: WireBlock { attributes: vec![id.encode_to_vec()], blocks: vec![] },
        };
        let schema = schema.encode_to_vec().into();
        let mut records = vec![
            Record::Facts(self.facts.to_json().into()),
            Record::Start(Start { state: self.before.clone().into(), ..Start::default() }),
            Record::Schema(records::Schema {
                provider: SOURCE.into(),
                type_name: "t".into(),
                protocol: 5,
                schema,
                identity: None,
            }),
        ];
        records.extend(self.records.clone());
        records
    }

    fn over(&self, saved: &str) -> Result<Vec<String>, Changed> {
        let merged = replay(&self.journal(), &Ledger::default()).unwrap().over(
            saved.as_bytes(),
            Writer::Unknown,
            "new",
        )?;
        Ok(listed(merged.state.as_deref().unwrap_or(saved.as_bytes())))
    }

    #[track_caller]
    fn expect(&self, objects: &[&str], causes: &[Cause]) {
        assert_eq!(self.over(&self.before).unwrap(), objects);
        let journal = self.journal();
        let doubts = replay(&journal, &Ledger::default()).unwrap().doubts;
        assert_eq!(doubts.iter().map(|doubt| doubt.cause).collect::<Vec<_>>(), causes);
    }
}

#[test]
fn a_failed_create_is_tainted_if_it_left_an_object_and_so_is_one_that_breaks_its_plan() {
    let mut run = Run::from(&[]);
    run.create("a", "1", Error(Some("1"))).create("b", "2", Error(None)).create(
        "c",
        "3",
        Fine(Some("other")),
    );
    run.expect(&["a=1 tainted", "c=other tainted"], &[]);
    run.print("c", Action::Create, Some("other")).expect(&["a=1 tainted", "c=other"], &[]);
}

#[test]
fn a_failed_destroy_or_update_keeps_its_object() {
    let mut run = Run::from(&["a=1", "b=2", "c=3"]);
    run.destroy("1", Error(None)).destroy("2", Error(Some("half")));
    run.call(Method::Apply, &[], [Some("3"), Some("4")], Error(None)).expect(&["a=1", "b=half", "c=3"], &[]);
}

#[test]
fn only_provisioners_make_a_missing_completion_taint() {
    let mut run = Run::from(&[]);
    run.resource("a").taints_unless_finished = true;
    run.create("a", "1", Fine(Some("1")))
        .create("b", "2", Fine(Some("2")))
        .expect(&["a=1 tainted", "b=2"], &[]);
    assert_eq!(run.over(&state(2, &["a=1"])).unwrap(), ["a=1 tainted", "b=2"]);
    run.print("a", Action::Create, Some("1")).expect(&["a=1", "b=2"], &[]);
}

#[test]
fn an_object_is_deposed_only_on_evidence() {
    let replaced = |creates_first, found| {
        let mut run = Run::from(&["a=1"]);
        run.resource("a").create_before_destroy = creates_first;
        run.refresh("1", found).create("a", "2", Fine(Some("2")));
        run
    };
    replaced(true, Some("1")).expect(&["a=2", "a=1 deposed"], &[]);
    replaced(true, None).expect(&["a=2"], &[]);
    replaced(false, Some("1")).expect(&["a=1"], &[Cause::AddressTaken]);
    replaced(false, Some("1")).destroy("1", Fine(None)).expect(&["a=2"], &[]);

    // One of two equal objects is gone, and nothing says which.
    let mut run = Run::from(&["a=1", "b=1"]);
    run.resource("a").create_before_destroy = true;
    run.refresh("1", None).refresh("1", Some("1")).create("a", "2", Fine(Some("2")));
    run.expect(&["a=1", "b=1"], &[Cause::AddressTaken]);
}

#[test]
fn of_equal_objects_only_the_one_that_the_engine_names_is_destroyed() {
    let destroying_both = |second| {
        let mut run = Run::from(&["a=1", "b=1", "c=1"]);
        run.print("a", Action::Delete, None)
            .print("b", Action::Delete, None)
            .destroy("1", Fine(None))
            .destroy("1", second);
        run
    };
    destroying_both(Fine(None)).expect(&["c=1"], &[]);
    destroying_both(Never).expect(&["a=1", "b=1", "c=1"], &[Cause::UnknownAddress, Cause::InFlight]);
    destroying_both(Never).print("b", Action::Delete, Some("1")).expect(&["a=1", "c=1"], &[Cause::InFlight]);
}

#[test]
fn an_instance_that_is_yet_to_be_destroyed_keeps_its_create_before_destroy() {
    for (intent, keeps_it) in [(Intent::Remove, true), (Intent::Replace, false)] {
        let mut run = Run::from(&["a=1"]);
        run.set_before(0, "create_before_destroy", json!(true));
        run.upgrade("1", "1").plan("a", intent).create("b", "2", Fine(Some("2")));
        let entries = run.entries_over(&run.before);
        assert_eq!(entries[0].get("create_before_destroy"), keeps_it.then_some(true));
    }
}

#[test]
fn the_destroy_of_a_twin_goes_to_the_one_that_finishes_next() {
    // The third twin is announced in one case, and then never gets its call.
    for (announced, finishing) in
        [(&["a", "b"][..], ["b", "a"]), (&["a", "b", "c"], ["b", "a"]), (&["a", "b", "c"], ["a", "b"])]
    {
        let mut run = Run::from(&["a=1", "b=1", "c=1"]);
        for name in announced {
            run.print(name, Action::Delete, None);
        }
        for name in finishing {
            run.destroy("1", Fine(None)).print(name, Action::Delete, Some("1"));
        }
        run.expect(&["c=1"], &[]);
    }
}

#[test]
fn each_of_two_deposed_objects_is_destroyed_though_one_equals_other_objects() {
    for first_has_finished in [false, true] {
        let mut run = Run::from(&["a=1", "a=0", "b=1"]);
        run.set_before(1, "deposed", json!("0123abcd"));
        run.resource("a").create_before_destroy = true;
        run.create("a", "1", Fine(Some("1")));
        run.print("a", Action::Delete, None).print("a", Action::Delete, None).destroy("0", Fine(None));
        if first_has_finished {
            run.print("a", Action::Delete, Some("0"));
        }
        run.destroy("1", Fine(None)).expect(&["a=1", "b=1"], &[]);
    }
}

#[test]
fn a_deposed_object_that_the_engine_has_not_announced_is_not_taken_for_its_twin() {
    let mut run = Run::from(&["a=1", "a=0", "b=1"]);
    run.set_before(1, "deposed", json!("0123abcd"));
    run.resource("a").create_before_destroy = true;
    run.create("a", "2", Fine(Some("2")));
    run.print("a", Action::Delete, None).destroy("0", Fine(None)).print("a", Action::Delete, Some("0"));
    run.print("b", Action::Delete, None).destroy("1", Fine(None)).print("b", Action::Delete, Some("1"));
    run.expect(&["a=2", "a=1 deposed"], &[]);
}

#[test]
fn an_object_is_named_and_not_written_if_its_address_or_provider_is_in_doubt() {
    let mut run = Run::from(&[]);
    run.resource("c").provider = None;
    run.call(Method::Apply, &["a", "b"], [None, Some("1")], Fine(Some("1"))).create(
        "c",
        "3",
        Fine(Some("3")),
    );
    run.expect(&[], &[Cause::UnknownAddress, Cause::UnknownProvider]);
    let journal = run.journal();
    let ledger = replay(&journal, &Ledger::default()).unwrap().correct(&Ledger::default(), true);
    assert_eq!(Vec::from_iter(ledger.open_creates()), ["t.a", "t.b"]);
    assert_eq!(ledger.created["t.c"][0].id.as_deref(), Some("3"));

    run.print("b", Action::Create, Some("1")).expect(&["b=1"], &[Cause::UnknownProvider]);
}

#[test]
fn a_change_that_no_provider_was_asked_for_is_uncertain_only_if_the_journal_may_be_cut() {
    let mut run = Run::from(&[]);
    run.create("a", "1", Fine(Some("1"))).create("b", "2", Never).print("c", Action::Create, None);
    let journal = run.journal();
    let replay = replay(&journal, &Ledger::default()).unwrap();
    assert_eq!(Vec::from_iter(replay.correct(&Ledger::default(), true).open_creates()), ["t.b"]);
    assert_eq!(Vec::from_iter(replay.correct(&Ledger::default(), false).open_creates()), ["t.b", "t.c"]);
}

#[test]
fn nothing_is_written_over_a_state_that_someone_else_has_changed() {
    let mut run = Run::from(&["a=1"]);
    run.create("b", "2", Fine(Some("2"))).create("c", "3", Fine(Some("3")));
    assert_eq!(run.over(&state(5, &["a=1", "c=3"])).unwrap(), ["a=1", "b=2", "c=3"]);
    for (objects, at) in
        [(&["a=1", "b=9"][..], "t.b"), (&["a=9"], "t.a"), (&["b=2"], "t.a"), (&["a=1", "d=2"], "t.d")]
    {
        assert_eq!(run.over(&state(2, objects)), Err(Changed { at: Some(at.into()) }));
    }
    assert_eq!(run.over(&state(0, &["a=1"])), Err(Changed { at: None }));
    assert_eq!(run.over(&run.before.replace("\"l\"", "\"another\"")), Err(Changed { at: None }));
    assert_eq!(run.over(""), Err(Changed { at: None }));

    let journal = run.journal();
    let replay = replay(&journal, &Ledger::default()).unwrap();
    let added = |objects| {
        replay.add_missing(state(2, objects).as_bytes(), "new").unwrap().state.map(|it| listed(&it))
    };
    assert_eq!(added(&["b=9"]).unwrap(), ["b=9", "c=3"]);
    assert_eq!(added(&["b=9", "renamed=3"]), None);
}

#[test]
fn the_engine_may_have_saved_an_answer_that_a_store_did_not_get() {
    let mut run = Run::from(&[]);
    run.create("a", "1", Fine(Some("1"))).create("b", "2", Never);
    assert_eq!(run.over(&state(2, &["b=2"])).unwrap(), ["a=1", "b=2"]);
}

#[test]
fn a_destroy_is_replayed_over_a_later_state_only_if_this_run_wrote_that() {
    let mut run = Run::from(&["a=1"]);
    run.destroy("1", Fine(None)).create("b", "2", Fine(Some("2"))).expect(&["b=2"], &[]);
    let later = state(4, &["a=1"]);
    assert_eq!(run.over(&later).unwrap(), ["a=1", "b=2"]);
    let journal = run.journal();
    let merged = replay(&journal, &Ledger::default()).unwrap().over(later.as_bytes(), Writer::ThisRun, "new");
    assert_eq!(listed(&merged.unwrap().state.unwrap()), ["b=2"]);
}

#[test]
fn an_object_goes_over_to_its_new_provider_only_if_the_plan_shows_that_it_stays() {
    let providers =
        |run: &Run| Vec::from_iter(run.entries_over(&run.before).into_iter().map(|it| it.provider));
    let new = format!("provider[\"{SOURCE}\"]");
    let mut run = Run::from(&["a=1", "b=2"]);
    run.upgrade("1", "upgraded").upgrade("2", "2").create("c", "3", Fine(Some("3")));
    run.expect(&["a=upgraded", "b=2", "c=3"], &[]);
    assert_eq!(providers(&run), ["p", "p", &new]);
    assert_eq!(providers(run.plan("b", Intent::Remove)), [&new, "p", &new]);
}

#[test]
fn the_objects_of_a_resource_share_one_provider_block() {
    let mut document = Document::default();
    for (key, provider, provider_is_new) in [("a", "old[\"a\"]", false), ("b", "new[\"b\"]", true)] {
        let mut entry = Entry::at(Address::parse(&format!("t.a[\"{key}\"]")).unwrap());
        (entry.provider, entry.provider_is_new) = (format!("provider[\"p\"].{provider}"), provider_is_new);
        document.entries.push(entry);
    }
    let written = Document::parse(&document.to_bytes("1.11.5")).unwrap().entries;
    let providers = Vec::from_iter(written.iter().map(|entry| &entry.provider));
    assert_eq!(providers, [r#"provider["p"].new["a"]"#, r#"provider["p"].new["b"]"#]);
}

#[test]
fn old_dependencies_stay_until_the_change_unless_they_close_a_cycle() {
    let of_a = |run: &Run| Vec::from_iter(run.entries_over(&run.before)[0].dependencies());
    let mut run = Run::from(&["a=1", "b=2"]);
    run.set_before(0, "dependencies", json!(["t.b", "t.gone"]));
    run.resource("b").dependencies.insert("t.a".into());
    run.upgrade("1", "1").upgrade("2", "2").create("c", "3", Fine(Some("3")));
    assert_eq!(of_a(&run), ["t.gone"], "with no plan, a change may be to come");
    assert_eq!(of_a(run.plan("c", Intent::Create)), [""; 0]);
    assert_eq!(of_a(run.plan("a", Intent::Replace)), ["t.gone"]);
}

#[test]
fn an_attribute_that_the_provider_has_dropped_does_not_make_it_another_object() {
    let mut run = Run::from(&["a=1"]);
    run.set_before(0, "attributes", json!({"id": "1", "dropped": "x"}));
    run.upgrade("1", "1").create("b", "2", Fine(Some("2")));
    assert_eq!(run.over(&state(2, &["a=1"])).unwrap(), ["a=1", "b=2"]);
    run.destroy("1", Fine(None)).expect(&["b=2"], &[]);
}

#[test]
fn what_this_run_saved_and_the_journal_cannot_explain_costs_only_that_address() {
    let mut run = Run::from(&["a=1", "gone=0"]);
    run.create("b", "2", Fine(Some("2"))).create("c", "3", Fine(Some("3")));
    let (journal, saved) = (run.journal(), state(2, &["a=9", "b=8"]));
    let merged =
        replay(&journal, &Ledger::default()).unwrap().over(saved.as_bytes(), Writer::ThisRun, "new").unwrap();
    assert_eq!(listed(&merged.state.unwrap()), ["a=9", "b=8", "c=3"]);
    assert_eq!(merged.recovered, [("t.c".to_owned(), Action::Create)].into());
}

#[test]
fn an_imported_object_that_is_replaced_is_deposed_or_else_keeps_its_address_free() {
    let replaced = || {
        let mut run = Run::from(&[]);
        run.resource("a").create_before_destroy = true;
        run.import("1").plan("a", Intent::Replace).create("a", "2", Fine(Some("2")));
        run
    };
    replaced().plan("a", Intent::Import { id: "1".into() }).expect(&["a=2", "a=1 deposed"], &[]);
    replaced().expect(&[], &[Cause::AddressTaken]);
    replaced().destroy("1", Fine(None)).expect(&["a=2"], &[Cause::UnknownAddress]);
}

#[test]
fn a_candidate_that_another_call_is_certain_of_is_ruled_out() {
    let mut run = Run::from(&[]);
    run.call(Method::Apply, &["a", "b"], [None, Some("same")], Fine(Some("same"))).print(
        "a",
        Action::Create,
        Some("same"),
    );
    run.create("b", "same", Fine(Some("same"))).print("b", Action::Create, Some("same"));
    run.expect(&["a=same", "b=same"], &[]);
}

#[test]
fn an_object_with_a_setting_that_is_not_known_is_named_and_left_as_it_was() {
    let mut run = Run::from(&["a=1"]);
    run.facts.not_understood.insert("t.a".into());
    run.resource("b").arguments.insert("not_in_the_schema".into());
    run.resource("c").arguments.insert("id".into());
    run.destroy("1", Fine(None)).create("b", "2", Fine(Some("2"))).create("c", "3", Fine(Some("3")));
    run.expect(&["a=1", "c=3"], &[Cause::UnknownSetting, Cause::UnknownSetting]);
}

#[test]
fn a_value_is_sensitive_unless_its_provider_has_said_that_it_is_not() {
    let is_marked = |secrets: Option<&str>| {
        let mut run = Run::from(&[]);
        let origin = Origin::Attribute { type_name: "data.v".into(), name: "text".into() };
        run.resource("a").sensitive.insert(Mark::new(vec![PathStep::Name("id".into())], origin));
        run.facts.traced_types.insert("data.v".into());
        let record =
            |name: &str| records::Secrets { type_name: "data.v".into(), attributes: vec![name.into()] };
        run.records.extend(secrets.map(record).map(Record::Secrets));
        !run.create("a", "1", Fine(Some("1"))).entries_over(&state(1, &[]))[0].marks().is_empty()
    };
    assert_eq!([Some("text"), Some("other"), None].map(is_marked), [true, false, true]);
}

#[test]
fn an_update_with_no_call_marks_the_object_even_if_it_was_saved_before() {
    let mut run = Run::from(&["a=1"]);
    run.resource("a").sensitive.insert(Mark::new(vec![PathStep::Name("id".into())], Origin::Sensitive));
    run.create("b", "2", Fine(Some("2"))).print("a", Action::Update, None).print(
        "a",
        Action::Update,
        Some("1"),
    );
    assert_eq!(run.entries_over(&state(2, &["a=1", "b=2"]))[0].marks().len(), 1);
}

proptest! {
    #![proptest_config(crate::seeded())]

    /// A checksum stops such damage before it gets here, but a provider can send anything.
    #[test]
    fn any_answer_and_any_cut_leave_the_other_objects_right(garbage in vec(any::<u8>(), 0..12), cut: Index) {
        let mut run = Run::from(&["a=1"]);
        run.refresh("1", Some("1")).create("b", "2", Fine(Some("2"))).create("c", "3", Fine(Some("3")));
        let mut journal = run.journal();
        let Some(Record::Answer(last)) = journal.last_mut() else { panic!() };
        last.object = garbage.into();
        journal.truncate(cut.index(journal.len() + 1));
        if let Ok(replay) = replay(&journal, &Ledger::default())
            && let Some(state) = replay.over(run.before.as_bytes(), Writer::Unknown, "new").unwrap().state
        {
            prop_assert_eq!(&listed(&state)[..2], ["a=1", "b=2"]);
        }
    }
}
