//! The cases that a real provider cannot be made to show on demand. `tests/e2e/journal` has the rest.

use super::{
    merge::Changed,
    schema::{WireAttribute, WireBlock, WireSchema},
    *,
};
use crate::journal::{
    facts::{Provider, Resource},
    format::records::{self, Printed, Request},
};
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
use Reply::*;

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
    let describe = |entry: &super::document::Entry| {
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

    fn call(&mut self, method: Method, names: &[&str], change: [Option<&str>; 2], reply: Reply) -> &mut Self {
        let number = self.records.len() as u64;
        let [prior, planned] = change.map(packed);
        let request =
            Request { method: method.into(), type_name: "t".into(), prior, planned, ..Request::default() };
        let addresses = names.iter().map(|name| format!("t.{name}")).collect();
        self.records.push(Record::Call(Box::new(Call {
            number,
            provider: SOURCE.into(),
            connection: 0,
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
            Record::Facts(self.facts.to_bytes().into()),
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
    run.resource("a").provisioners = true;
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
fn an_object_that_was_only_upgraded_keeps_its_provider() {
    let mut run = Run::from(&["a=1"]);
    run.call(Method::UpgradeState, &[], [None, None], Fine(Some("upgraded")));
    let Record::Call(upgrade) = &mut run.records[0] else { panic!() };
    upgrade.request.stored = r#"{"id":"1"}"#.into();
    let journal = run.create("b", "2", Fine(Some("2"))).journal();
    let merged =
        replay(&journal, &Ledger::default()).unwrap().over(run.before.as_bytes(), Writer::Unknown, "new");
    let state = merged.unwrap().state.unwrap();
    assert_eq!(listed(&state), ["a=upgraded", "b=2"]);
    let providers: Vec<String> =
        Document::parse(&state).unwrap().entries.into_iter().map(|it| it.provider).collect();
    assert_eq!(providers, ["p".to_owned(), format!("provider[\"{SOURCE}\"]")]);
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
