//! With no option given, nothing may create a dead run's objects a second time.

use crate::support::{Engine::*, Storage::*, *};

const APPLY: &str = "apply -auto-approve";

/// Kills an apply in the stuck create, and returns its report. That create can then finish.
fn kill(stack: &Stack, options: &str) -> Report {
    let mut job = stack.start(options);
    job.kill_everything();
    stack.stuck.release();
    stack.recover("").run().expect_code(123).report()
}

/// Loses `random_uuid.made`, and leaves `time_sleep.slow` uncertain. Both can be imported.
fn lose_importable_objects() -> (Stack, Report) {
    let stack = Stack::new(OpenTofu, Http, 0).with_every_default();
    let slow = blocks::SLOW.replace("local_file.f", "random_uuid.made");
    stack.configure(&[r#"resource "random_uuid" "made" {}"#, &slow, &stack.backend().config()]);
    let mut job = stack.belay("--no-journal", APPLY).spawn();
    job.wait_for_text(blocks::SLOW_STARTED);
    stack.backend().wait_for_known_lock(&stack, &mut job);
    job.kill_engine();
    let report = job.wait_for_all().expect_code(137).report().expect("/lock/status", "held");
    stack.write("main.tf", stack.read("main.tf").replace("1h", "0s"));
    (stack, report)
}

#[test]
fn an_uncertain_create_keeps_the_lock_and_refuses_each_apply_until_a_job_dismisses_its_run() {
    let stack = Stack::new(Terraform, Http, 1).with_every_default();
    let report = kill(&stack, "--journal").expect("/lock/status", "held");
    let run = report["run"].as_str().unwrap();
    assert_eq!(report["uncertain"][0]["name"], stack.outside("stuck.fifo").to_str().unwrap());
    assert_ne!(report["uncertain"][0]["started"], report["started"]);

    // Neither the switch that is meant for `recover` nor another run's ID dismisses this run.
    for dismissal in ["true", "20200101T000000.000Z-000000"] {
        let refused = stack.belay("", APPLY).env("TFBELAY_DISMISS", dismissal).run().expect_code(125);
        let refused = refused.expect_told("blocked-by-loss").expect_no_text("Creating...").report();
        assert_eq!(refused.step_codes(), ["find-uncertain", "dismiss"]);
        assert_eq!(refused["blocked_by"][0]["run"], run);
    }
    assert!(stack.is_locked());

    stack.belay("", "plan").env("TFBELAY_DISMISS", run).run().expect_code(0).expect_told("dismissed");
    stack.belay("", APPLY).env("TFBELAY_DISMISS", run).run().expect_code(0).expect_silence();
    stack.assert_whole();
}

#[test]
fn the_printed_steps_import_what_was_lost_and_end_the_block() {
    let (stack, report) = lose_importable_objects();
    assert_eq!(report.step_codes(), ["import-untracked", "dismiss"]);
    stack.belay("", APPLY).run().expect_code(125).expect_told("blocked-by-loss");

    stack.shell(report["steps"][0]["command"].as_str().unwrap()).run().expect_code(123);
    assert_eq!(stack.saved_state().ids(), report.untracked_ids());
    assert!(
        !stack.is_locked(),
        "a time_sleep keeps nothing outside the state, and so must not keep the lock"
    );
    stack.belay("", APPLY).run().expect_code(0).expect_no_text("random_uuid.made: Creating");
}

#[test]
fn an_uncertain_create_is_imported_by_the_id_that_a_person_gives() {
    let (stack, _) = lose_importable_objects();
    let failed = stack.recover("--import time_sleep.slow=wrong --import time_sleep.other=0s,").run();
    let failed = failed.expect_code(123).expect_told("import-address-unknown").report();
    assert_eq!(failed["not_imported"][0]["address"], "time_sleep.slow");

    for _safe_to_repeat in 0..2 {
        stack.recover("--import time_sleep.slow=0s,").run().expect_code(0);
    }
    assert_eq!(
        stack.saved_state().addresses(),
        ["random_uuid.made", "time_sleep.slow"].map(String::from).into()
    );
}

#[test]
fn import_blocks_end_the_block_for_a_plan_and_its_apply() {
    let (stack, report) = lose_importable_objects();
    let id = &report.untracked_ids()["random_uuid.made"];
    stack.write("imports.tf", format!("import {{\n to = random_uuid.made\n id = {id:?}\n}}\n"));
    stack.belay("", "plan -out=saved").run().expect_code(0);
    stack.belay("", "apply saved").run().expect_code(0).expect_text("1 imported");
    stack.recover("").run().expect_code(0);
}

#[test]
fn commands_that_create_nothing_are_not_refused() {
    let stack = Stack::new(OpenTofu, Local, 1).with_every_default();
    kill(&stack, "");
    for command in ["apply -auto-approve -refresh-only", "destroy -auto-approve"] {
        stack.belay("", command).run().expect_code(0);
    }
    stack.belay("", APPLY).run().expect_code(125);
}

#[test]
fn a_local_state_is_not_migrated_away_from_the_run_that_blocks_it() {
    let (stack, backend) = (Stack::new(Terraform, Local, 1).with_every_default(), Backend::start());
    kill(&stack, "");
    stack.belay("", &stack.init_args()).run().expect_code(0);
    stack.write("backend.tf", backend.config());
    let migrate = format!("{} -migrate-state -force-copy", stack.init_args());
    stack.belay("", &migrate).run().expect_code(125).expect_told("blocked-by-loss");
}

#[test]
fn switching_it_off_releases_a_lock_that_was_kept() {
    let stack = Stack::new(OpenTofu, Http, 1).with_every_default();
    kill(&stack, "").expect("/lock/status", "held");
    stack.belay("--no-block-on-loss", APPLY).run().expect_code(0).expect_told("released");
}

#[test]
fn a_run_whose_creates_are_not_known_blocks_too() {
    let stack = Stack::new(OpenTofu, Http, 1).with_every_default();
    stack.start_with(stack.belay("--no-journal", "apply -auto-approve -concise")).kill_everything();
    stack.belay("", APPLY).run().expect_code(125).expect_told("incomplete-concise");
    assert!(stack.is_locked());
}

#[test]
fn the_mode_of_a_saved_plan_decides_whether_it_is_refused() {
    let stack = Stack::new(Terraform, Local, 1).with_every_default();
    kill(&stack, "");
    stack.belay("", "plan -out=saved").run().expect_code(0);
    for flag in ["-refresh-only", "-destroy"] {
        stack.belay("", &format!("apply {flag} saved")).run().expect_code(125).expect_told("blocked-by-loss");
    }
    for flag in ["-refresh-only", "-destroy"] {
        stack.belay("", &format!("plan {flag} -out=saved")).run().expect_code(0);
        stack.belay("", "apply saved").run().expect_code(0);
    }
    assert!(stack.objects().is_empty());
}
