//! A disk that is full from the start or fills up during the run, and a limit on the size of files.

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
    job.wait_for_all().expect_code(137).expect_told("incomplete-output-lost");
}

#[test]
fn the_run_directory_s_disk_fills_up_and_a_good_apply_keeps_its_state() {
    let mut stack = two_batches(Terraform);
    let mounts = small_disk(&mut stack, "../state");
    let mut job = stack.start("");
    mounts.fill(&stack.outside("state"));
    stack.stuck.release();
    let finished = job.wait_for_all().expect_code(0).expect_said("space").expect_text("Apply complete");
    assert_eq!(finished.stdout.matches("Creation complete").count(), 46, "{finished}");
    assert_eq!(stack.objects().len(), 45);
    stack.assert_whole();
}

/// The state that the engine printed in its log as a last resort.
#[track_caller]
fn dump_in(finished: &Finished) -> State {
    let Some(start) = finished.stderr.find("\n{") else { panic!("no dump\n{finished}") };
    let mut values = serde_json::Deserializer::from_str(&finished.stderr[start..]).into_iter();
    State(values.next().unwrap().expect("the dump is cut"))
}

/// The state, `errored.tfstate` and the run directory share one disk, and the dump is a megabyte long.
fn apply_until_one_disk_is_full(size: &str) -> (Stack, Mounts, Finished) {
    let mut stack = two_batches(OpenTofu);
    let large = r#"resource "terraform_data" "large" {
                     triggers_replace = [for n in range(100) : format("%10000s", local_file.stuck.id)]
                   }"#;
    stack.write("large.tf", large);
    stack.write("errored.tfstate/in-the-way", "");
    let mounts = Mounts::enter(&mut stack, &format!("mkdir disk; mount -t tmpfs -o size={size} small disk"));
    let args = "apply -auto-approve -no-color -state=disk/state";
    let mut job = stack.start_with(stack.belay("--run-dir disk/runs", args));
    job.wait_for_text("local_file.stuck: Creating");
    mounts.fill(&stack.path("disk"));
    stack.stuck.release();
    let finished = job.wait_for_all();
    (stack, mounts, finished)
}

#[test]
fn a_dump_that_a_small_disk_cannot_take_is_shown() {
    let (stack, _mounts, finished) = apply_until_one_disk_is_full("1m");
    stack.assert_nothing_lost(&dump_in(&finished));
    finished.expect_not_told("state-dump-hidden").report().expect("/needs_person", true);
}

#[test]
fn a_dump_is_stored_in_space_that_was_set_aside_before_the_disk_filled() {
    let (stack, mounts, finished) = apply_until_one_disk_is_full("80m");
    finished.expect_told("state-dump-hidden").expect_no_text("terraform_version");
    mounts.make_room(&stack.path("disk"));
    stack.recover("--run-dir disk/runs").run().expect_code(0);
    let state = State::parse(&fs::read_to_string(mounts.view(&stack.path("disk/state"))).unwrap());
    assert_eq!(stack.objects().len(), 45);
    stack.assert_nothing_lost(&state);
}

fn limited(project: &Project, kilobytes: u32, args: &str) -> Launch {
    let engine = project.engine.name();
    project.shell(&format!("ulimit -f {kilobytes}; exec tfbelay -- {engine} {args}")).reporting()
}

fn a_file_size_limit_does_not_cut_the_log(merged: bool) {
    let project = Project::new(Terraform);
    project.write("main.tf", blocks::script("talk", "seq 3000"));
    let launch = limited(&project, 32, "apply -auto-approve -no-color");
    let finished = if merged { launch.merged() } else { launch }.run().expect_code(0);
    assert_eq!(finished.stdout.matches("(local-exec): ").count(), 3001, "{finished}");
    finished.expect_text("Apply complete").expect_text("limit on a file's size");
}
crate::cases!(a_file_size_limit_does_not_cut_the_log: on_two_pipes(false), on_one_pipe(true));

fn a_state_past_the_file_size_limit_is_shown_and_never_called_safe(engine: Engine) {
    let project = Project::with_files(engine, 40);
    let finished = limited(&project, 20, "apply -auto-approve -no-color").run();
    assert_ne!(finished.code, 0);
    project.assert_nothing_lost(&dump_in(&finished));
    let finished = finished.expect_not_told("nothing-lost").expect_not_told("state-dump-hidden");
    let report = finished.report().expect("/needs_person", true);
    assert_ne!(report["incomplete"][0], serde_json::Value::Null, "{report}");
}
crate::cases!(a_state_past_the_file_size_limit_is_shown_and_never_called_safe:
    terraform(Terraform), opentofu(OpenTofu));

/// Under a limit the output passes through tfbelay, so lines can die with it.
fn under_a_file_size_limit_the_record_is_doubted(tfbelay_dies: bool) {
    let stack = Stack::new(OpenTofu, Local, 2);
    let mut job = stack.start_with(limited(&stack, 10_000, "apply -auto-approve"));
    let report = if tfbelay_dies {
        job.kill_everything();
        stack.recover("").run().expect_code(123).report()
    } else {
        job.kill_engine();
        job.wait_for_all().expect_code(137).report()
    };
    assert_eq!(!report["incomplete"][0].is_null(), tfbelay_dies, "{report}");
}
crate::cases!(under_a_file_size_limit_the_record_is_doubted: if_tfbelay_is_killed(true), and_only_then(false));

#[test]
fn an_engine_on_pipes_outlives_tfbelay() {
    let stack = Stack::new(OpenTofu, Local, 2);
    let mut job = stack.start_with(limited(&stack, 10_000, "apply -auto-approve"));
    job.kill_tfbelay();
    stack.stuck.release();
    job.wait_for_all();
    stack.assert_whole();
}
