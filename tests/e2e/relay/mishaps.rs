//! One of the processes dies, or the journal cannot be written.

use super::*;
use crate::support::{Engine::*, Storage::*};

#[test]
fn a_provider_that_panics_shows_its_trace() {
    let project = Project::new(Terraform);
    // The size of this range overflows.
    project.configure(&[r#"resource "random_integer" "n" {
        min = 0
        max = 9223372036854775807
    }"#]);
    let finished =
        project.belay("--journal", APPLY).run().expect_code(1).expect_text("Plugin did not respond");
    finished
        .expect_said("terraform-provider-random_v3.9.0 has crashed")
        .expect_said("panic: invalid argument")
        .expect_said("goroutine");
}

fn the_relays_death_loses_nothing_that_had_finished(engine: Engine, storage: Storage) {
    let stack = Stack::new(engine, storage, 5);
    let mut job = stack.start("--journal");
    relay_of(&job).signal(Signal::SIGKILL);
    let finished = job.wait_for_all().expect_told("relay-died");
    assert_ne!(finished.code, 0);
    stack.assert_whole();
    assert_eq!(finished.report().uncertain(), [stack.stuck.address()].into());
}
crate::cases!(the_relays_death_loses_nothing_that_had_finished: local(Terraform, Local), remote(OpenTofu, Http));

#[test]
fn the_engine_finishes_without_its_supervisor_and_the_relay_then_ends() {
    let stack = Stack::new(Terraform, Http, 2);
    stack.write("more.tf", stack.files("g", 3).replace("count ", "depends_on = [local_file.stuck]\n count "));
    let mut job = stack.start("--journal");
    kill_supervisor(&mut job);
    stack.stuck.release();
    job.wait_for_all();
    assert_eq!(stack.saved_state().addresses().len(), 6);
    assert_eq!(stack.run_files_with("journal", "g 2"), 1);
    assert_eq!(fs::read_dir(stack.outside("tmp")).unwrap().count(), 0, "sockets are left");
    stack.recover("").run().expect_code(0);
    stack.assert_whole();
}

#[test]
fn the_apply_goes_on_when_the_journal_cannot_be_written() {
    let stack = Stack::new(Terraform, Local, 2);
    stack.write("more.tf", stack.files("g", 3).replace("count ", "depends_on = [local_file.stuck]\n count "));
    let mut job = stack.start("--journal");
    stack.command(&format!("prlimit --pid {} --fsize=1", relay_of(&job).pid)).run().expect_code(0);
    stack.stuck.release();
    let finished = job.wait_for_all().expect_code(0).expect_told("journal-failed");
    assert_eq!(finished.stderr.matches("the journal ends here").count(), 1, "{finished}");
    assert_eq!(stack.saved_state().addresses().len(), 6);
}

/// The id of the stuck file is a SHA-1 of its content, which only the provider's answer has.
const ID_OF_THE_STUCK_FILE: &str = "cfb18e81efbda9473cefbd150d9be1eb0ac7840b";

#[test]
fn recover_lets_a_change_finish_that_has_outlived_both_engine_and_supervisor() {
    let stack = Stack::new(Terraform, Http, 2);
    let mut job = stack.start("--journal");
    kill_supervisor(&mut job);
    job.kill_engine();
    fs::hard_link(stack.run_files("journal").keys().next().unwrap(), stack.outside("journal")).unwrap();

    let mut recover = stack.recover("--grace 100s").spawn();
    recover.wait_for_text("Waiting for its changes in flight");
    stack.stuck.release();
    recover.wait();
    job.wait_for_all();
    assert!(kept_journal(&stack).contains(ID_OF_THE_STUCK_FILE));
}

#[test]
fn a_wrappers_second_engine_ends_the_journal_and_its_creates_are_still_named() {
    let stack = Stack::new(Terraform, Local, 2);
    let real = Terraform.path();
    stack.fake_engine(&format!(
        "if [ \"$1\" != version ] && [ \"$1\" != state ]; then {real:?} \"$@\" -target='local_file.f[0]'; fi\nexec {real:?} \"$@\""
    ));
    let mut job = stack.start("--journal");
    job.wait_for_text("the journal ends here: the command has started another engine");
    job.kill_everything();

    let report = stack.recover("").run().report();
    assert_eq!(report.uncertain(), [stack.stuck.address()].into(), "{report}");
    stack.assert_accounted_for(&stack.saved_state(), &report);
}
