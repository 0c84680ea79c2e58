//! Recovery from a journal when something else has gone wrong too.

use std::{collections::BTreeSet, fs};

use super::recovered;
use crate::{
    cases,
    support::{Engine::*, Storage::*, *},
};

/// Three files have been created, and only the journal has them.
fn killed(storage: Storage) -> Stack {
    let stack = Stack::new(Terraform, storage, 3);
    stack.start("--journal").kill_everything();
    if storage == Local {
        // Whatever the engine had saved is gone, as if it had died before its first write.
        stack.write("terraform.tfstate", "");
        for checkpoint in stack.run_files(".tfstate").into_keys() {
            fs::remove_file(checkpoint).unwrap();
        }
    }
    assert!(storage == Local || stack.saved_state().addresses().is_empty());
    stack
}

fn creates_of(indexes: &[usize]) -> BTreeSet<String> {
    indexes.iter().map(|index| format!("create local_file.f[{index}]")).collect()
}

cases!(a_state_that_someone_else_changed_gets_only_what_it_lacks_and_only_on_request: local(Local), http(Http));

fn a_state_that_someone_else_changed_gets_only_what_it_lacks_and_only_on_request(storage: Storage) {
    let stack = killed(storage);
    if storage == Http {
        stack.backend().set_lock(None);
    }
    stack.write("override.tf", r#"resource "local_file" "f" { content = "theirs" }"#);
    stack.bare("apply -auto-approve -target=local_file.f[0]").run().expect_code(0);
    let theirs = stack.saved_state();

    let report = stack.recover("").run().expect_code(123).expect_told("journal-refused").report();
    assert_eq!(stack.saved_state(), theirs);
    assert_eq!(recovered(&report), BTreeSet::new());
    assert!(report.untracked().contains("local_file.f[1]"), "{report}");

    let report = stack.recover("--import").run().report();
    assert_eq!(recovered(&report), creates_of(&[1, 2]));
    let state = stack.saved_state();
    assert_eq!(state.instances()["local_file.f[0]"], theirs.instances()["local_file.f[0]"]);
    assert_eq!(state.instances()["local_file.f[1]"]["attributes"]["content"], "f 1");
}

#[test]
fn what_precedes_the_damage_in_a_journal_is_used_and_the_rest_is_named() {
    let stack = Stack::new(Terraform, Http, 3);
    stack.start_with(stack.belay("--journal", "apply -auto-approve -parallelism=1")).kill_everything();
    let (path, mut journal) = stack.run_files("journal").pop_first().unwrap();
    let last_mention = |journal: &[u8], index: usize| {
        let name = format!("objects/f-{index}");
        journal.windows(name.len()).rposition(|window| window == name.as_bytes()).unwrap()
    };
    let last = (0..3).max_by_key(|index| last_mention(&journal, *index)).unwrap();
    let place = last_mention(&journal, last);
    journal[place] ^= 1;
    fs::write(path, journal).unwrap();

    let report = stack.recover("").run().expect_code(123).expect_told("journal-damaged").report();
    assert_eq!(recovered(&report), &creates_of(&[0, 1, 2]) - &creates_of(&[last]));
    assert_eq!(report.untracked(), [format!("local_file.f[{last}]")].into());
}

#[test]
fn the_lock_and_the_journal_stay_until_the_backend_takes_the_state() {
    let stack = killed(Http);
    stack.backend().set_fault(Fault::DropWrites);
    stack
        .recover("")
        .run()
        .expect_code(123)
        .expect_told("journal-not-written")
        .report()
        .expect("/lock/status", "held");
    assert!(stack.saved_state().addresses().is_empty());

    // This time the write lands, and its reply is lost.
    stack.backend().set_fault(Fault::None);
    stack.backend().on_next("POST", Mishap::LoseReply);
    let report = stack.recover("").run().report().expect("/lock/status", "released");
    assert_eq!(recovered(&report), creates_of(&[0, 1, 2]));
    stack.assert_whole();
}

#[test]
fn nothing_is_written_while_a_rival_holds_the_lock() {
    let stack = killed(Http);
    stack.backend().set_lock(Some(Backend::rival_lock("rival")));
    stack.recover("").run().expect_code(123);
    assert_eq!((stack.backend().raw_state(), stack.backend().lock_id()), (None, Some("rival".into())));

    stack.backend().set_lock(None);
    assert_eq!(recovered(&stack.recover("").run().report()), creates_of(&[0, 1, 2]));
    stack.assert_whole();
}

#[test]
fn a_journal_that_is_not_written_stops_imports_and_is_kept_on_dismissal() {
    let stack = killed(Http);
    stack.command("tfbelay report").run().expect_text("journal holds is not in the state yet");
    stack.backend().set_lock(Some(Backend::rival_lock("rival")));
    stack.recover("--import").run().expect_code(123).expect_told("nothing-imported");
    stack.recover("--dismiss").run().expect_code(0);
    assert_eq!(stack.run_files("kept-journal").len(), 1);
}

#[test]
fn objects_are_brought_back_once_and_not_again_after_a_person_removes_them() {
    let stack = killed(Local);
    assert_eq!(recovered(&stack.recover("").run().report()), creates_of(&[0, 1, 2]));
    stack.bare("state rm local_file.f[0]").run().expect_code(0);
    stack.recover("").run();
    assert!(!stack.saved_state().addresses().contains("local_file.f[0]"));
}

#[test]
fn a_new_run_does_not_take_a_journal_where_there_is_no_state_file() {
    let stack = killed(Local);
    fs::remove_file(stack.path("terraform.tfstate")).unwrap();
    stack.belay("", "plan").run().expect_code(0).expect_text("4 to add");
    assert_eq!(stack.saved_state(), State::default());
    stack.recover("").run();
    stack.assert_whole();
}
