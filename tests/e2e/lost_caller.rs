//! The run comes down whole when whoever started it is killed, hangs up, leaves or stops reading.

use std::io::{self, Read};

use crate::support::{Engine::*, Signal::*, Storage::*, *};

fn the_entry_group_is_killed(engine: Engine, storage: Storage) {
    let stack = Stack::new(engine, storage, 20);
    let mut job = stack.start("");
    job.signal_group(SIGKILL);
    job.hang_up();
    let report = job.wait_for_all().report();
    stack.assert_whole();
    assert_eq!(report.uncertain(), [stack.stuck.address()].into());
}
crate::cases!(the_entry_group_is_killed: terraform_http(Terraform, Http), opentofu_local(OpenTofu, Local));

#[test]
fn the_entry_is_killed_during_the_grace_period() {
    let stack = Stack::new(OpenTofu, Http, 20);
    let mut job = stack.start("");
    job.signal(SIGTERM);
    job.wait_for_text("Interrupt received");
    job.signal(SIGKILL);
    job.wait_for_all();
    stack.assert_whole();
    stack.assert_no_run_file_has("", "Two interrupts");
}

/// A person has no grace period, but one who has hung up can no longer press Ctrl-C again.
fn the_terminal_hangs_up(engine: Engine, storage: Storage, size: u16) {
    let stack = Stack::new(engine, storage, 20);
    let mut job = stack.start_with(stack.belay("", "apply -auto-approve").terminal(size, size));
    job.hang_up();
    job.wait_for_all().expect_code(129);
    stack.assert_whole();
}
crate::cases!(the_terminal_hangs_up: in_ci(Terraform, Http, 500), on_a_person(OpenTofu, Http, 80));

fn the_reader_leaves(engine: Engine, storage: Storage) {
    let stack = Stack::new(engine, storage, 100);
    stack.stuck.release();
    let pipeline = format!("tfbelay -- {} apply -auto-approve 2>&1 | head -1", engine.name());
    let finished = stack.shell(&pipeline).spawn().wait_for_all();
    assert_eq!(finished.stdout.lines().count(), 1);
    stack.assert_whole();
}
crate::cases!(the_reader_leaves: terraform_local(Terraform, Local), opentofu_http(OpenTofu, Http));

/// Two hundred files make a plan that is larger than a pipe.
fn a_stalled_reader_delays_neither_the_engine_nor_the_stop(merged: bool) {
    let stack = Stack::new(Terraform, Http, 200);
    let (_unread, writer) = io::pipe().unwrap();
    let launch = match merged {
        true => stack.shell("exec tfbelay terraform apply -auto-approve 2>&1"),
        false => stack.belay("", "apply -auto-approve"),
    };
    let mut job = stack.start_with(launch.stdout(writer));
    CiStop::concourse().replay(&mut job).in_time().expect_code(143);
    stack.assert_whole();
    job.wait_for_all();
}
crate::cases!(a_stalled_reader_delays_neither_the_engine_nor_the_stop: of_stdout(false), of_both(true));

#[test]
fn a_late_reader_gets_every_byte() {
    let project = Project::with_files(OpenTofu, 200);
    let (mut reader, writer) = io::pipe().unwrap();
    let mut job = project.belay("", "apply -auto-approve -no-color").stdout(writer).spawn();
    job.wait_for("the engine's end", |job| {
        project.objects().len() == 200 && !job.processes().iter().any(Process::is_engine)
    });
    let mut output = String::new();
    reader.read_to_string(&mut output).unwrap();
    job.wait().expect_code(0);
    assert_eq!(output.matches("Creation complete").count(), 200);
    assert!(output.ends_with("200 added, 0 changed, 0 destroyed.\n"));
}

#[test]
fn a_stop_that_cuts_the_output_short_is_no_success() {
    let project = Project::with_files(Terraform, 200);
    let (_unread, writer) = io::pipe().unwrap();
    let mut job = project.belay("--grace 1 --report done.json", "plan").stdout(writer).spawn();
    job.wait_for("the plan's end", |_| project.path("done.json").exists());
    job.signal(SIGTERM);
    job.wait_for_all().expect_code(143);
    Report::parse(&project.read("done.json")).expect("/outcome", "stopped");
}

#[test]
fn closed_standard_streams_do_no_harm() {
    let project = Project::with_files(Terraform, 3);
    project.shell("exec tfbelay terraform apply -auto-approve <&- >&- 2>&-").run().expect_code(0);
    project.assert_nothing_lost(&project.state("terraform.tfstate"));
}

#[test]
fn the_supervisor_is_killed_and_the_run_still_comes_down() {
    let stack = Stack::new(OpenTofu, Http, 5);
    let mut job = stack.start("--no-journal");
    let entry = job.pid();
    let processes = job.processes();
    processes.iter().filter(|it| it.name == "tfbelay" && it.pid != entry).for_each(|it| it.signal(SIGKILL));
    assert_ne!(job.wait().code, 0);
    stack.recover("").run().expect_code(123);
    job.wait_for_all();
    stack.assert_whole();
}

/// Every user of the machine can read a command line, and a saved plan's values were on none.
#[test]
fn the_recover_that_follows_a_killed_supervisor_has_no_variable_on_its_command_line() {
    let stack = Stack::new(OpenTofu, Http, 1);
    stack.write("variable.tf", "variable \"password\" {}");
    stack.bare("plan -out=saved -var password=hunter2").run().expect_code(0);
    let mut job = stack.start_with(stack.belay("--no-journal --grace 2", "apply saved"));
    stack.backend().from_nth("PULL", 1, Mishap::Hang);
    let entry = job.pid();
    job.processes()
        .iter()
        .filter(|it| it.name == "tfbelay" && it.pid != entry)
        .for_each(|it| it.signal(SIGKILL));
    stack.backend().wait_until_hanging(&mut job);

    let processes = job.processes();
    assert!(processes.iter().any(|it| it.has_argument("recover")));
    assert!(!processes.iter().any(|it| it.has_argument("-var=password=hunter2")));
}

/// The engine is dead, and the supervisor waits for a backend that does not answer.
fn a_supervisor_with_no_engine_does_not_hold_the_pipes(signal: Signal) {
    let stack = Stack::new(OpenTofu, Http, 1);
    let mut job = stack.start("--no-journal --grace 1");
    stack.backend().from_nth("GET", 1, Mishap::Hang);
    stack.backend().from_nth("LOCK", 1, Mishap::Hang);
    job.kill_engine();
    stack.backend().wait_until_hanging(&mut job);
    job.signal(signal);
    job.wait();
    job.wait_for_end_of_output();
    assert!(job.processes().iter().any(|it| it.name == "tfbelay"), "the pipes closed only at the very end");
}
crate::cases!(a_supervisor_with_no_engine_does_not_hold_the_pipes: cancelled(SIGTERM), killed(SIGKILL));

#[test]
fn the_pipes_stay_open_for_the_last_lines_of_an_engine_that_is_saving() {
    let stack = Stack::new(OpenTofu, Http, 1);
    let mut job = stack.start("--grace 2");
    stack.backend().set_fault(Fault::HeldWrites);
    job.signal(SIGTERM);
    job.wait().expect_code(143).expect_no_text("Error:");
    stack.backend().set_fault(Fault::None);
    job.wait_for_end_of_output();
    job.wait_for_all().expect_text("Error:");
}
