//! Each helper that judges a result is given a wrong one here, and must fail.

use std::{
    collections::BTreeSet,
    fs,
    io::{Read, Write},
    net::TcpStream,
    path::Path,
    process::Command,
    thread,
};

use serde_json::{Value, json};

use super::{Engine::Terraform, *};

fn printed(stderr: &str) -> Finished {
    Project::new(Terraform).command("sh -c 'printf %s \"$TEXT\" >&2'").env("TEXT", stderr).run()
}

#[test]
fn only_whole_words_on_tfbelay_s_own_lines_count_as_said() {
    let finished = printed("tfbelay: the workspace is Locked.\nError: no plan\n  tfbelay: quoted\n");
    assert!(finished.said("workspace is Locked"));
    for wrong in ["space", "work", "locked", "plan", "quoted", "tfbelay"] {
        assert!(!finished.said(wrong), "{wrong}");
    }
}

#[test]
#[should_panic(expected = "did not say")]
fn expect_said_fails_on_the_engine_s_words() {
    printed("tfbelay: stopping.\nError: no space\n").expect_said("no space");
}

/// The SHA-1 of "f 0", which is the id of the one object that [`one_object`] makes.
const ID: &str = "a300d98380ab163553af3122afed347bb4363422";

fn one_object() -> Project {
    let project = Project::new(Terraform);
    project.write("../objects/f-0", "f 0");
    project
}

fn state_with(instances: Value) -> State {
    State(
        json!({"resources": [{"mode": "managed", "type": "local_file", "name": "f", "instances": instances}]}),
    )
}

fn report(untracked_id: Option<&str>, uncertain: usize, needs_person: bool) -> Report {
    let untracked = Vec::from_iter(untracked_id.map(|id| json!({"address": "local_file.f[0]", "id": id})));
    let uncertain = Vec::from_iter((0..uncertain).map(|n| json!({"address": format!("local_file.f[{n}]")})));
    let report =
        json!({"version": 1, "untracked": untracked, "uncertain": uncertain, "needs_person": needs_person});
    Report::parse(&report.to_string())
}

#[test]
fn a_true_account_passes() {
    let project = one_object();
    project.assert_accounted_for(&State::default(), &report(Some(ID), 0, true));
    project.assert_accounted_for(&State::default(), &report(None, 1, true));
    let state = state_with(json!([{"index_key": 0, "attributes": {"id": ID}}]));
    project.assert_accounted_for(&state, &report(None, 0, false));
}

#[test]
#[should_panic(expected = "too much is called uncertain")]
fn an_account_that_doubts_everything_fails() {
    one_object().assert_accounted_for(&State::default(), &report(None, 11, true));
}

#[test]
#[should_panic(expected = "too few objects")]
fn an_account_of_nothing_fails() {
    Project::new(Terraform).assert_accounted_for(&State::default(), &report(None, 0, false));
}

#[test]
#[should_panic(expected = "wrong id")]
fn an_account_with_a_wrong_id_fails() {
    one_object().assert_accounted_for(&State::default(), &report(Some("other"), 0, true));
}

#[test]
#[should_panic(expected = "nobody is asked")]
fn an_account_of_a_loss_that_needs_nobody_fails() {
    one_object().assert_accounted_for(&State::default(), &report(Some(ID), 0, false));
}

#[test]
#[should_panic(expected = "neither the state nor the report")]
fn an_account_that_misses_a_replacement_fails() {
    let state = state_with(json!([{"index_key": 0, "attributes": {"id": "the old one"}}]));
    one_object().assert_accounted_for(&state, &report(None, 0, true));
}

#[test]
#[should_panic(expected = "neither the state nor the report: {\"local_file.stuck\"}")]
fn an_account_that_misses_a_stuck_create_fails() {
    let project = one_object();
    project.stuck_creates.lock().unwrap().insert("local_file.stuck".to_owned());
    project.assert_accounted_for(&State::default(), &report(Some(ID), 0, true));
}

#[test]
#[should_panic(expected = "is not a directory")]
fn a_missing_directory_does_not_read_as_empty() {
    Project::new(Terraform).run_files_with("", "secret");
}

#[test]
#[should_panic(expected = "no file in the run directory ends in")]
fn a_secret_is_not_shown_absent_by_looking_at_no_file() {
    let project = Project::new(Terraform);
    project.write("../state/tfbelay/run.json", "{}");
    project.assert_no_run_file_has(".tfstate", "secret");
}

#[test]
#[should_panic(expected = "holds \"secret\"")]
fn a_secret_in_a_run_file_is_found() {
    let project = Project::new(Terraform);
    project.write("../state/tfbelay/run/a.tfstate", "a secret");
    project.assert_no_run_file_has(".tfstate", "secret");
}

#[test]
fn a_deposed_object_does_not_hide_the_current_one() {
    let state =
        state_with(json!([{"attributes": {"id": "new"}}, {"deposed": "1a", "attributes": {"id": "old"}}]));
    assert_eq!(json!(state.ids()), json!({"local_file.f": "new", "local_file.f (deposed 1a)": "old"}));
}

#[test]
#[should_panic(expected = "not a string")]
fn a_missing_id_is_not_an_empty_one() {
    state_with(json!([{"attributes": {}}])).ids();
}

/// Sends one request to the test's own server, and returns the status.
fn request(backend: &Backend, method: &str, query: &str, body: &str) -> u16 {
    let url = backend.url();
    let mut socket = TcpStream::connect(url.split('/').nth(2).unwrap()).unwrap();
    write!(socket, "{method} /state{query} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len())
        .unwrap();
    let mut status_line = [0; 12];
    socket.read_exact(&mut status_line).unwrap();
    str::from_utf8(&status_line[9..]).unwrap().parse().unwrap()
}

#[test]
fn a_mishap_meets_only_the_chosen_requests() {
    let backend = Backend::start();
    let write = |state| (request(&backend, "POST", "", state), backend.raw_state().unwrap());
    assert_eq!(write("a"), (200, "a".into()));
    backend.on_nth("POST", 2, Mishap::Fail(403, "Request blocked"));
    backend.from_nth("POST", 4, Mishap::LoseReply);
    assert_eq!(request(&backend, "GET", "", ""), 200);
    let expected = [(200, "b"), (403, "b"), (200, "d"), (502, "e"), (502, "f")];
    assert_eq!(["b", "c", "d", "e", "f"].map(write), expected.map(|(status, state)| (status, state.into())));
    backend.release();
    assert_eq!(write("g"), (200, "g".into()));
}

#[test]
fn a_request_that_waits_takes_effect_when_its_mishap_says() {
    let cases = [
        (Mishap::Hang, false, false, 504),
        (Mishap::ArriveLate, false, true, 200),
        (Mishap::AnswerLate, true, true, 200),
    ];
    for (mishap, locked_meanwhile, locked_after, status) in cases {
        let backend = Backend::start();
        backend.on_next("LOCK", mishap);
        thread::scope(|scope| {
            let client = scope.spawn(|| request(&backend, "LOCK", "", r#"{"ID":"ours"}"#));
            wait_until("the request", || backend.is_hanging());
            let meanwhile = (backend.lock().is_some(), client.is_finished());
            backend.release();
            assert_eq!((meanwhile, client.join().unwrap()), ((locked_meanwhile, false), status));
        });
        assert_eq!(backend.lock().is_some(), locked_after);
    }
}

#[test]
fn the_backend_can_demand_the_lock_s_id_and_change_its_holder() {
    let backend = Backend::start();
    backend.demand_lock_id_to_write();
    backend.demand_lock_id_to_unlock();
    assert_eq!(request(&backend, "LOCK", "", r#"{"ID":"ours"}"#), 200);
    assert_eq!(
        ["", "?ID=other", "?ID=ours"].map(|query| request(&backend, "POST", query, "a")),
        [409, 409, 200]
    );
    backend.on_next("UNLOCK", Mishap::HolderChanges(Backend::rival_lock("theirs")));
    assert_eq!(request(&backend, "UNLOCK", "", r#"{"ID":"ours"}"#), 409);
    assert_eq!(backend.lock_id().as_deref(), Some("theirs"));
    assert_eq!(request(&backend, "UNLOCK", "", r#"{"ID":"theirs"}"#), 200);
    assert_eq!(backend.lock(), None);
}

fn names_of_tests() -> BTreeSet<String> {
    let listing = Command::new(std::env::current_exe().unwrap()).arg("--list").output().unwrap();
    let listing = String::from_utf8(listing.stdout).unwrap();
    listing.lines().filter_map(|line| line.strip_suffix(": test")).map(String::from).collect()
}

fn names_in(list: &str) -> BTreeSet<String> {
    let text = fs::read_to_string(format!("{}/tests/e2e/{list}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).map(String::from).collect()
}

/// A name that matches nothing would quietly drop a test from `scripts/test quick`.
#[test]
fn each_name_in_the_quick_list_matches_a_test() {
    let (tests, mut stale) = (names_of_tests(), names_in("quick.txt"));
    stale.retain(|name| !tests.iter().any(|test| test.contains(name)));
    assert!(stale.is_empty(), "no test matches these lines of tests/e2e/quick.txt: {stale:#?}");
}

#[test]
fn each_repeat_is_a_case_of_a_story_that_the_first_tier_tells() {
    let (tests, repeats) = (names_of_tests(), names_in("repeats.txt"));
    let first_tier = &tests - &repeats;
    for name in &repeats {
        assert!(tests.contains(name), "tests/e2e/repeats.txt names no such test: {name}");
        // A story is a function in a file, and its cases are below it.
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/e2e");
        let is_file = |module: &&str| root.join(module.replace("::", "/") + ".rs").exists();
        let mut parents = name.match_indices("::").map(|(end, _)| &name[..end]).skip_while(|it| !is_file(it));
        let Some(story) = parents.nth(1) else {
            panic!("{name} is a story of its own, and not a case of one")
        };
        let is_told = first_tier.iter().any(|test| test.starts_with(&format!("{story}::")));
        assert!(is_told, "every case of {story} is in tests/e2e/repeats.txt");
    }
}
