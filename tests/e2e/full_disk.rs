//! A disk that is full from the start, or fills up during the run.

use std::fs;

use crate::support::{Engine::*, Storage::*, *};

fn small_disk(project: &mut Project, at: &str) -> Mounts {
    Mounts::enter(project, &format!("mkdir -p {at}; mount -t tmpfs -o size=1m small {at}"))
}

fn a_full_disk_is_refused_before_anything_is_created(at: &str) {
    let mut project = Project::with_files(Terraform, 1);
    project.write("in", blocks::state("one", 1));
    project.write("../out/.keep", "");
    let mounts = small_disk(&mut project, &format!("../{at}"));
    mounts.fill(&project.outside(at));
    let finished = project.belay("", "apply -auto-approve -state=in -state-out=../out/state").run();
    finished.expect_code(125).expect_said("space");
    assert!(project.objects().is_empty());
    assert_eq!(project.read("in"), blocks::state("one", 1));
    assert!(!mounts.view(&project.outside("out/state")).exists());
}
crate::cases!(a_full_disk_is_refused_before_anything_is_created: for_the_state("out"), for_the_runs("state"));

/// The stuck create comes between two batches of files.
fn two_batches(engine: Engine) -> Stack {
    let stack = Stack::new(engine, Local, 5);
    stack.write("more.tf", stack.files("g", 40).replace("count ", "depends_on = [local_file.stuck]\ncount "));
    stack
}

fn the_state_s_disk_fills_up(engine: Engine) {
    let mut stack = two_batches(engine);
    let mounts = small_disk(&mut stack, "disk");
    let mut job = stack.start_with(stack.belay("", "apply -auto-approve -state=disk/state"));
    mounts.fill(&stack.path("disk"));
    stack.stuck.release();
    assert_ne!(job.wait_for_all().expect_said("space").code, 0);

    mounts.make_room(&stack.path("disk"));
    let report = stack.recover("").run().report();
    let state = State::parse(&fs::read_to_string(mounts.view(&stack.path("disk/state"))).unwrap());
    assert!(state.addresses().contains("local_file.f[4]"));
    stack.assert_accounted_for(&state, &report);
}
crate::cases!(the_state_s_disk_fills_up: terraform(Terraform), opentofu(OpenTofu));

#[test]
fn the_run_directory_s_disk_fills_up_and_the_report_admits_the_gap() {
    let mut stack = two_batches(OpenTofu);
    stack.write("last.tf", blocks::script_after("crash", "local_file.g", "kill -9 $PPID"));
    let mounts = small_disk(&mut stack, "../state");
    let mut job = stack.start("");
    mounts.fill(&stack.outside("state"));
    stack.stuck.release();
    job.wait_for_all().expect_code(137).expect_said("incomplete");
}

#[test]
fn the_run_directory_s_disk_fills_up_and_a_good_apply_keeps_its_state() {
    let mut stack = two_batches(Terraform);
    let mounts = small_disk(&mut stack, "../state");
    let mut job = stack.start("");
    mounts.fill(&stack.outside("state"));
    stack.stuck.release();
    job.wait_for_all().expect_code(0).expect_said("space");
    assert_eq!(stack.objects().len(), 45);
    stack.assert_whole();
}
