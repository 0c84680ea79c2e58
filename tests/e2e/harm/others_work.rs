//! What a person or another job does to the state after a run has died stays, until a person says otherwise.

use crate::support::{Engine::*, Storage::*, *};

const APPLY: &str = "apply -auto-approve";
const REMOVED: &str = "local_file.f[1]";

/// The engine has saved the two files, and is killed in the last create.
fn killed_after_a_save(stack: &Stack) {
    let mut job = stack.start("--journal");
    let is_copied =
        |_: &Job| stack.run_files_with(".tfstate", "f-0") * stack.run_files_with(".tfstate", "f-1") > 0;
    job.wait_for("a checkpoint with both files", is_copied);
    job.kill_everything();
}

fn a_removal_is_undone_only_by_recover(removal: &str, next_command: &str) {
    let stack = Stack::new(Terraform, Local, 2);
    killed_after_a_save(&stack);
    stack.bare(&format!("{removal} {REMOVED}")).run().expect_code(0);
    let theirs = stack.saved_state();
    // If the object came back now, the next apply would destroy it.
    stack.write("main.tf", stack.files("f", 1));

    let next = stack.belay("", next_command).run().expect_told("journal-withheld");
    assert!(next.said(REMOVED), "{next}");
    assert_eq!(stack.saved_state().addresses(), theirs.addresses());
    assert!(stack.objects().contains("f-1"));

    // A pipeline runs `recover` after every job, with nobody looking.
    let unattended = stack.recover("").env("CI", "true").run().expect_told("journal-withheld").report();
    assert_eq!(stack.saved_state().addresses(), theirs.addresses());

    match next_command {
        APPLY => stack.recover("").run(),
        _ => stack.shell(unattended["steps"][0]["command"].as_str().unwrap()).env("CI", "true").run(),
    };
    assert!(stack.saved_state().addresses().contains(REMOVED));
}
crate::cases!(a_removal_is_undone_only_by_recover:
    before_an_apply("state rm", APPLY), without_a_lock_and_before_a_plan("state rm -lock=false", "plan"));

/// An interrupt makes the engine save after each change. The backend has no lock to show whose that state is.
fn a_state_that_the_engine_saved_on_its_way_is_told_from_a_later_one(is_touched: bool) {
    let (project, backend) = (Project::new(Terraform), Backend::start());
    let without_a_lock = format!("terraform {{\n backend \"http\" {{ address = \"{}\" }}\n}}", backend.url());
    let (second, last) = (project.stuck("second"), project.stuck("last"));
    let (after_second, after_last) = (second.config_after("local_file.f"), last.config_after("local_file.f"));
    project.configure(&[&project.files("f", 2), &after_second, &after_last, &without_a_lock]);
    let mut job = project.belay("--journal --grace 1h", APPLY).spawn();
    second.wait_until_blocking(&mut job);
    last.wait_until_blocking(&mut job);
    job.signal(Signal::SIGTERM);
    job.wait_for("the save to be seen", |_| project.run_files_with("events.jsonl", "state-seen") == 1);
    backend.from_nth("POST", 1, Mishap::Hang);
    second.release();
    backend.wait_until_hanging(&mut job);
    job.kill_everything();
    backend.release();
    if is_touched {
        project.bare(&format!("state rm {REMOVED}")).run().expect_code(0);
    }

    let report = project.belay("", "plan -refresh=false").run().expect_code(0).report();
    let addresses = backend.state().addresses();
    assert_eq!(report.has_code("journal-withheld"), is_touched, "{report}");
    assert_eq!([addresses.contains(REMOVED), addresses.contains(&second.address())], [!is_touched; 2]);
}
crate::cases!(a_state_that_the_engine_saved_on_its_way_is_told_from_a_later_one: untouched(false), touched(true));

fn with_a_store_on(stack: &Stack, machine: &str) -> String {
    format!("--store file://{} --lease 8s --run-dir ../{machine}", stack.outside("store").display())
}

/// No test can restart the machine, so the run's record is made to name another boot.
fn restart(stack: &Stack, machine: &str) {
    let files = Project::files_under(&stack.outside(machine));
    let (path, bytes) = files.iter().find(|(path, _)| path.ends_with("run.json")).unwrap();
    let mut record: serde_json::Value = serde_json::from_slice(bytes).unwrap();
    record["boot"] = "an earlier one".into();
    std::fs::write(path, record.to_string()).unwrap();
}

#[test]
fn after_a_restart_an_emptied_store_is_no_reason_to_release_the_lock() {
    let stack = Stack::new(Terraform, Http, 2);
    stack.start(&with_a_store_on(&stack, "one")).kill_everything();
    restart(&stack, "one");
    stack.shell("rm -r ../store/*").run().expect_code(0);

    stack.recover(&with_a_store_on(&stack, "one")).run().expect_code(123).expect_said("--assume-dead");
    assert!(stack.is_locked());
}

fn after_a_power_cut_the_store_has_what_the_disk_has_lost(damage: fn(&[u8]) -> Vec<u8>) {
    let stack = Stack::new(Terraform, Http, 2);
    stack.start(&with_a_store_on(&stack, "one")).kill_everything();
    restart(&stack, "one");
    let mut files = Project::files_under(&stack.outside("one"));
    files.retain(|path, _| ["journal", "output", "baseline.json"].iter().any(|name| path.ends_with(name)));
    assert_eq!(files.len(), 3);
    for (path, bytes) in files {
        let left = if path.ends_with("baseline.json") { Vec::new() } else { damage(&bytes) };
        std::fs::write(path, left).unwrap();
    }

    let report = stack.recover(&with_a_store_on(&stack, "one")).run().expect_code(123).report();
    assert_eq!(report.uncertain(), [stack.stuck.address()].into());
    stack.assert_whole();
}
crate::cases!(after_a_power_cut_the_store_has_what_the_disk_has_lost:
    cut_short(|bytes| bytes[..bytes.len() / 4].to_vec()), zeroed(|bytes| vec![0; bytes.len()]));

fn a_run_that_was_finished_on_another_machine_is_not_repaired_again(has_restarted: bool) {
    let stack = Stack::new(Terraform, Http, 2);
    let on = |machine: &str| with_a_store_on(&stack, machine);
    stack.start(&on("one")).kill_everything();
    if has_restarted {
        restart(&stack, "one");
    }
    stack.recover(&on("two")).run().expect_code(123);
    stack.recover(&format!("--dismiss {}", on("two"))).run().expect_code(0);
    stack.bare(&format!("state rm {REMOVED}")).run().expect_code(0);
    let main = [stack.files("f", 1), stack.backend().config()];
    stack.write("main.tf", main.join("\n"));

    stack.belay(&on("one"), APPLY).run().expect_code(0).expect_told("finished-elsewhere");
    assert!(stack.objects().contains("f-1") && !stack.saved_state().addresses().contains(REMOVED));
}
crate::cases!(a_run_that_was_finished_on_another_machine_is_not_repaired_again: at_once(false), after_a_restart(true));

/// The backend frees a dead job's lock, as `pg` does.
fn a_job_that_was_queued_does_not_apply_over_a_run_that_died_meanwhile(options: &str) {
    let stack = Stack::new(Terraform, Http, 2);
    // Another machine knows the state by its lineage.
    stack.bare("apply -auto-approve -target=local_file.f[0]").run().expect_code(0);
    let options =
        options.replace("STORE", &format!("--lease 8s --store file://{}", stack.outside("store").display()));
    let mut first = stack.start(&format!("--journal {}", options.replace("MACHINE", "../one")));
    let queued = format!("--journal {}", options.replace("MACHINE", "../two"));
    let mut second = stack.belay(&queued, "apply -auto-approve -lock-timeout=10m").spawn();
    second.wait_for_text("Acquiring state lock");
    first.kill_everything();
    stack.backend().set_lock(None);

    second.wait_for_all().expect_code(125).expect_told("predecessor-died").expect_no_text("Creating...");
    assert!(!stack.is_locked());
    stack.belay(&queued, "plan").run().expect_code(0);
    stack.assert_whole();
}
crate::cases!(a_job_that_was_queued_does_not_apply_over_a_run_that_died_meanwhile:
    on_this_machine(""), on_another_machine("STORE --run-dir MACHINE"));

#[test]
fn a_job_that_was_queued_behind_a_healthy_one_goes_on() {
    let stack = Stack::new(Terraform, Http, 2);
    let mut first = stack.start("--journal");
    let mut second = stack.belay("--journal", "apply -auto-approve -lock-timeout=10m -refresh=false").spawn();
    second.wait_for_text("Acquiring state lock");
    stack.stuck.release();
    first.wait_for_all().expect_code(0);
    second.wait_for_all().expect_code(0).expect_not_told("predecessor-died");
}

#[test]
fn a_job_that_was_queued_goes_on_after_a_cancel_that_left_nothing_outside_the_state() {
    let (project, backend) = (Project::new(Terraform), Backend::start());
    project.configure(&[&project.files("f", 1), blocks::SLOW, &backend.config()]);
    let mut first = project.belay("--no-journal --grace 1m", APPLY).spawn();
    first.wait_for_text(blocks::SLOW_STARTED);
    let mut second = project.belay("", &format!("{APPLY} -lock-timeout=10m -target=local_file.f")).spawn();
    second.wait_for_text("Acquiring state lock");
    first.signal(Signal::SIGTERM);

    assert_eq!(first.wait_for_all().report().uncertain(), ["time_sleep.slow".to_owned()].into());
    second.wait_for_all().expect_code(0).expect_not_told("predecessor-died");
}

/// The first job is alive when the second is admitted, and is over before the second's engine starts.
#[test]
fn a_run_that_loses_an_object_while_the_next_one_pulls_its_baseline_stops_that_one() {
    let stack = Stack::new(Terraform, Http, 1).with_every_default();
    let mut first = stack.start("--grace 8");
    stack.backend().on_next("PULL", Mishap::AnswerLate);
    let mut second = stack.belay("", APPLY).spawn();
    stack.backend().wait_until_hanging(&mut second);
    first.signal(Signal::SIGTERM);
    assert_eq!(first.wait_for_all().report().uncertain(), [stack.stuck.address()].into());
    stack.stuck.release();
    stack.backend().release();

    second.wait_for_all().expect_code(125).expect_told("predecessor-died").expect_no_text("Creating...");
}
