//! `--block-on-loss`: nothing may create lost objects a second time.

use crate::support::{Engine::*, Storage::*, *};

const IMPORTABLE: &str = r#"resource "random_uuid" "made" {}"#;

/// Loses `random_uuid.made`, which can be imported by its id, and returns that id.
fn killed(storage: Storage) -> (Stack, String) {
    let stack = Stack::new(OpenTofu, storage, 0);
    stack
        .write("main.tf", stack.read("main.tf").replace("[local_file.f]", "[random_uuid.made]") + IMPORTABLE);
    stack.bare(&stack.init_args()).run().expect_code(0);
    let mut job = stack.start("--no-journal --block-on-loss");
    job.kill_engine();
    let id = job.wait_for_all().expect_code(137).report().untracked_ids()["random_uuid.made"].clone();
    stack.stuck.release();
    (stack, id)
}

fn it_refuses_an_apply_and_keeps_the_lock_until(way_on: &str) {
    let (stack, _) = killed(Http);
    let id = stack.backend().lock_id().expect("the lock was released");
    let recovered =
        stack.recover("--block-on-loss").run().expect_code(123).expect_said(&format!("force-unlock {id}"));
    recovered.report().expect("/lock/status", "held");
    let refused = stack.belay("--block-on-loss", "apply -auto-approve").run().expect_code(125);
    refused.expect_said("random_uuid.made").expect_no_text("Creating...");
    stack.belay("", "plan").run().expect_code(1);
    assert_eq!(stack.backend().lock_id(), Some(id));

    stack.recover(&format!("--block-on-loss {way_on}")).run().report().expect("/lock/status", "released");
    let again = stack.belay("--block-on-loss", "apply -auto-approve").run().expect_code(0);
    assert_eq!(again.mentions("random_uuid.made: Creating"), way_on == "--dismiss");
}
crate::cases!(it_refuses_an_apply_and_keeps_the_lock_until: an_import("--import"), a_dismissal("--dismiss"));

#[test]
fn an_apply_whose_import_blocks_adopt_the_objects_may_run() {
    let (stack, id) = killed(Http);
    stack.belay("--block-on-loss", "apply -auto-approve").run().expect_code(125);
    stack.write("imports.tf", format!("import {{\n to = random_uuid.made\n id = {id:?}\n}}\n"));
    stack.belay("--block-on-loss", "apply -auto-approve").run().expect_code(0).expect_text("1 imported");
    stack.recover("").run().expect_code(0);
}

#[test]
fn uncertain_objects_and_terraform_data_do_not_block() {
    let stack = Stack::new(OpenTofu, Http, 0);
    stack.write(
        "main.tf",
        stack.read("main.tf").replace("[local_file.f]", "[terraform_data.first]") + blocks::FIRST,
    );
    let mut job = stack.start("--no-journal --block-on-loss");
    job.kill_engine();
    let report = job.wait_for_all().report().expect("/lock/status", "released");
    assert_eq!((report.untracked().len(), report.uncertain().len()), (1, 1));
    stack.stuck.release();
    stack.belay("--block-on-loss", "apply -auto-approve").run().expect_code(0);
}

#[test]
fn without_it_the_report_says_what_a_re_run_would_do() {
    let stack = Stack::new(OpenTofu, Http, 1);
    let mut job = stack.start("--no-journal");
    job.kill_engine();
    job.wait_for_all().expect_said("a re-run of this job, would create the untracked objects again");
}
