//! `tfbelay recover`, and the same work done by a new run that finds a dead one.

use std::fs;

use crate::support::{Engine::*, Signal::*, Storage::*, *};

const STATE: &str = "terraform.tfstate";

/// Kills every process as if in mid-write, and returns the state that the engine had last written.
fn torn_down(stack: &Stack) -> String {
    let mut job = stack.start("--no-journal");
    let written = stack.read(STATE);
    job.wait_for("the checkpoint", |_| stack.run_files_with(".tfstate", &written) > 0);
    job.kill_everything();
    stack.write(STATE, "");
    written
}

#[test]
fn with_nothing_to_do_it_succeeds_without_calling_the_engine() {
    let stack = Stack::new(Terraform, Http, 1);
    stack.recover("").run().expect_code(0);
    stack.recover("--run-dir ../never-made").run().expect_code(0);
    stack.stuck.release();
    stack.belay("", "apply -auto-approve").run().expect_code(0);
    stack.fake_engine("touch called");
    let reads = stack.backend().count("GET");
    let report = stack.recover("").run().expect_code(0).report();
    assert!(report.untracked().is_empty() && !stack.path("called").exists());
    assert_eq!(stack.backend().count("GET"), reads);
}

#[test]
fn it_restores_the_checkpoint_and_can_be_repeated() {
    let stack = Stack::new(Terraform, Local, 5);
    let written = torn_down(&stack);
    let first = stack.recover("").run().expect_code(123).expect_said("local_file.stuck").report();
    let first = first.expect("/outcome", "killed").expect("/state/action", "restored-checkpoint");
    assert_eq!(stack.read(STATE), written);
    assert_eq!(stack.recover("").run().expect_code(123).report()["uncertain"], first["uncertain"]);
    assert_eq!(stack.read(STATE), written);
}

#[test]
fn it_is_content_once_a_later_apply_has_made_the_uncertain_object() {
    let stack = Stack::new(Terraform, Local, 5);
    torn_down(&stack);
    stack.recover("").run().expect_code(123);
    stack.stuck.release();
    stack.bare("apply -auto-approve").run().expect_code(0);
    let newer = stack.read(STATE);
    stack.recover("").run().expect_code(0).report().expect("/uncertain/0/superseded", true);
    assert_eq!(stack.read(STATE), newer);
}

/// No report has named the create, and the run needs nothing more, so the next job is the only one that can.
#[test]
fn an_uncertain_create_that_a_bare_apply_has_repeated_is_named_once() {
    let stack = Stack::new(Terraform, Local, 1).with_every_default();
    stack.start("").kill_everything();
    stack.stuck.release();
    stack.bare("apply -auto-approve").run().expect_code(0);
    let next_job = || stack.belay("", "apply -auto-approve").run().expect_code(0);
    next_job().expect_told("earlier-run-unfinished").expect_said(&stack.stuck.address());
    assert_eq!(without_slow_calls(&next_job().stderr), "");
}

fn a_valid_state_is_never_replaced_later(repair: String) {
    let stack = Stack::new(Terraform, Local, 5);
    let written = torn_down(&stack);
    let repair = repair.replace("SAME", State::parse(&written).0["lineage"].as_str().unwrap());
    stack.write(STATE, &repair);
    let report = stack.recover("").run().expect_code(123).report();
    assert_eq!(stack.read(STATE), repair);
    assert_eq!(report.untracked().len(), 5, "{report}");
    assert!(stack.run_files_with("", &written) > 0, "the only copy of the newer state is gone");
}
crate::cases!(a_valid_state_is_never_replaced_later:
    with_a_lower_serial(blocks::state("SAME", 0)), of_another_lineage(blocks::state("other", 1)));

/// The state was mended and has moved on, so the old checkpoint would now be a roll-back.
#[test]
fn a_run_that_was_recovered_once_does_not_restore_again() {
    let stack = Stack::new(Terraform, Local, 5);
    torn_down(&stack);
    stack.recover("").run().expect_code(123);
    let backend = Backend::start();
    stack.write("backend.tf", backend.config());
    stack.bare(&format!("{} -force-copy", stack.init_args())).run().expect_code(0);
    stack.recover("").run();
    assert_eq!(fs::read(stack.path(STATE)).unwrap_or_default(), b"");
}

#[test]
fn it_does_not_touch_a_file_that_another_engine_holds() {
    let stack = Stack::new(Terraform, Local, 5);
    torn_down(&stack);
    let mut other = stack.bare("apply").spawn();
    other.wait_for_text("Enter a value");
    stack.recover("--grace 2").run().expect_code(123);
    assert_eq!(stack.read(STATE), "");
    assert!(other.is_running());
}

#[test]
fn a_new_run_recovers_a_dead_one_first() {
    let stack = Stack::new(Terraform, Local, 5);
    torn_down(&stack);
    stack.stuck.release();
    stack
        .belay("", "apply -auto-approve")
        .run()
        .expect_code(0)
        .expect_told("restored")
        .expect_text("1 added");
    stack.assert_whole();
    stack.recover("").run().expect_code(0);
}

#[test]
fn a_new_run_releases_a_dead_one_s_lock_and_names_its_objects() {
    let stack = Stack::new(OpenTofu, Http, 2);
    stack.start("--no-journal").kill_everything();
    stack.stuck.release();
    stack.belay("", "plan").run().expect_code(0).expect_said("local_file.f[1]");
    assert!(!stack.is_locked());
}

#[test]
fn a_new_run_leaves_a_live_one_alone() {
    let stack = Stack::new(Terraform, Http, 2);
    let mut first = stack.start("");
    let lock = stack.backend().lock();
    assert_ne!(stack.belay("", "apply -auto-approve").run().code, 0);
    assert_eq!(stack.backend().lock(), lock);
    stack.stuck.release();
    first.wait().expect_code(0);
}

fn it_stops_and_awaits_a_live_run(engine: Engine, storage: Storage, supervisor_is_dead: bool) {
    let stack = Stack::new(engine, storage, 5);
    let mut job = stack.start("--no-journal --grace 1h");
    if supervisor_is_dead {
        job.kill_tfbelay();
    }
    let report = stack.recover("--grace 8").run().expect_code(123).report();
    let left: Vec<_> = job.processes().into_iter().filter(|process| process.name != "tfbelay").collect();
    assert!(left.is_empty(), "{left:?}");
    stack.assert_whole();
    assert_eq!(report.uncertain(), [stack.stuck.address()].into());
    assert_ne!(job.wait_for_all().code, 0);
}
crate::cases!(it_stops_and_awaits_a_live_run:
    with_its_supervisor(OpenTofu, Http, false),
    without_its_supervisor(Terraform, Http, true),
    on_local_state_without_its_supervisor(OpenTofu, Local, true),
);

#[test]
fn it_does_not_interrupt_an_orphaned_engine_a_second_time() {
    let stack = Stack::new(Terraform, Http, 5);
    let mut job = stack.start("--no-journal --grace 1h");
    job.signal(SIGTERM);
    job.wait_for_text("Interrupt received");
    job.kill_tfbelay();
    stack.recover("--grace 6").run().expect_code(123);
    stack.assert_no_run_file_has("", "Two interrupts");
    stack.assert_whole();
}

#[test]
fn an_orphaned_engine_that_finished_needs_nothing() {
    let stack = Stack::new(Terraform, Local, 5);
    let mut job = stack.start("--no-journal");
    job.kill_tfbelay();
    stack.stuck.release();
    job.wait_for_all();
    stack.recover("").run().expect_code(0);
    stack.assert_whole();
}

/// A provider that outlives its engine may still be creating something.
#[test]
fn orphaned_providers_are_killed_before_the_lock_is_released() {
    let stack = Stack::new(Terraform, Http, 2);
    let mut job = stack.start("--no-journal");
    job.kill_tfbelay();
    job.kill_engine();
    stack.recover("--grace 4").run().expect_code(123);
    assert!(job.processes().is_empty(), "{:?}", job.processes());
    assert!(!stack.is_locked());
}

#[test]
fn it_covers_this_directory_and_those_below_and_no_other() {
    let project = Project::new(Terraform);
    for directory in ["envs/a", "envs/b", "envs-other"] {
        let config = [blocks::FIRST, &blocks::script("wait", "touch up; sleep 600")].join("\n");
        project.write(&format!("{directory}/main.tf"), config);
        project.write(&format!("{directory}/{STATE}"), blocks::state(directory, 3));
        let mut job = project.belay("", "apply -auto-approve").dir(directory).spawn();
        job.wait_for("the provisioner", |_| project.path(&format!("{directory}/up")).exists());
        job.kill_everything();
        project.write(&format!("{directory}/{STATE}"), "");
    }
    let report = project.recover("").dir("envs").run().expect_code(123).report();
    assert_eq!(report["runs"].as_array().unwrap().len(), 2, "{report}");
    assert_eq!(project.state("envs/a/terraform.tfstate").0["lineage"], "envs/a");
    assert_eq!(project.state("envs/b/terraform.tfstate").0["lineage"], "envs/b");
    assert_eq!(project.read("envs-other/terraform.tfstate"), "");

    project.recover(&format!("--run-dir {}", project.run_dir().display())).dir("/").run().expect_code(123);
    assert_eq!(project.state("envs-other/terraform.tfstate").0["lineage"], "envs-other");
}

#[test]
fn a_damaged_record_is_reported_and_does_not_hide_the_others() {
    let stack = Stack::new(Terraform, Local, 2);
    let written = torn_down(&stack);
    stack.write("../state/tfbelay/00-damaged/run.json", "{\"ver");
    stack.write("../state/tfbelay/notes.txt", "not a run");
    stack.recover("--run-dir ../state/tfbelay").run().expect_code(123).expect_said("00-damaged");
    assert_eq!(stack.read(STATE), written);
}

#[test]
fn two_at_once_do_no_harm() {
    let stack = Stack::new(OpenTofu, Http, 3);
    stack.start("--no-journal").kill_everything();
    for mut job in [stack.recover("").spawn(), stack.recover("").spawn()] {
        assert_eq!(job.wait().expect_code(123).report().untracked().len(), 3);
    }
    assert!(!stack.is_locked());
}

/// There is rescued state to push and a lock to release; `recover` dies at each request that this takes.
#[test]
fn it_can_be_killed_at_any_step_and_run_again() {
    for step in 0.. {
        let stack = Stack::new(Terraform, Http, 2);
        let mut job = stack.start("--no-journal");
        stack.backend().set_fault(Fault::Forbidden);
        stack.stuck.release();
        job.wait_for("the rescued state", |_| stack.run_files_with(".tfstate", "stuck.fifo") > 0);
        job.kill_everything();

        stack.backend().set_fault(Fault::HangAfter(step));
        let mut doomed = stack.recover("").spawn();
        wait_until("recover to hang or end", || stack.backend().is_hanging() || !doomed.is_running());
        let got_through = !stack.backend().is_hanging();
        doomed.kill_everything();
        stack.backend().set_fault(Fault::None);

        let again = stack.recover("").run();
        println!("killed at request {step}\n{again}");
        if let Some(id) = stack.backend().lock_id() {
            // A helper call died holding a lock of its own, whose ID nobody knew.
            again.expect_code(123).expect_said(&id);
            stack.bare(&format!("force-unlock -force {id}")).run().expect_code(0);
        }
        stack.recover("").run().expect_code(0);
        stack.assert_whole();
        if got_through {
            assert!(step > 3);
            break;
        }
    }
}

#[test]
fn a_dismissed_run_is_closed_and_keeps_the_only_copy() {
    let stack = Stack::new(Terraform, Http, 2);
    let mut job = stack.start("");
    stack.backend().set_fault(Fault::Forbidden);
    stack.stuck.release();
    job.wait_for_all().expect_code(1);
    stack.recover("--dismiss").run().expect_code(0).expect_said("kept-rescued.tfstate");
    stack.recover("").run().expect_code(0).expect_told("nothing-to-recover");
    assert_eq!(stack.run_files_with("kept-rescued.tfstate", "objects/f-1"), 1);
}
