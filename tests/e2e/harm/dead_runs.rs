//! One dead run never blocks or slows unrelated work.

use crate::support::{Engine::*, Storage::*, *};

#[test]
fn a_newer_tfbelays_run_matters_only_while_it_is_unfinished_and_here() {
    let project = Project::new(Terraform);
    project.write("main.tf", blocks::FIRST);
    project.belay("", "apply -auto-approve").run().expect_code(0);
    let (record, bytes) = project.run_files("run.json").pop_first().unwrap();
    std::fs::write(&record, String::from_utf8(bytes).unwrap().replace("\"version\": 2", "\"version\": 999"))
        .unwrap();
    project.recover("").run().expect_code(0);

    std::fs::write(record.with_file_name("open.lock"), "").unwrap();
    project.recover("").run().expect_code(123).expect_said("newer tfbelay");
    project.recover("").dir("../objects").run().expect_code(0);
}

#[test]
fn a_provisioners_daemon_is_not_taken_for_the_engine() {
    let (project, backend) = (Project::new(Terraform), Backend::start());
    // Only the test's own mark stays in the daemon's environment, so that the test can end it.
    let script =
        "setsid env -u TFBELAY_RUN sleep 600 >/dev/null 2>&1 </dev/null & echo $! > daemon; sleep 600";
    project.configure(&[&blocks::script("s", script), &backend.config()]);
    let mut job = project.belay("", "apply -auto-approve").spawn();
    backend.wait_for_known_lock(&project, &mut job);
    job.wait_for("the daemon", |_| {
        std::fs::read_to_string(project.path("daemon")).is_ok_and(|pid| pid.ends_with('\n'))
    });
    let daemon: i32 = project.read("daemon").trim().parse().unwrap();
    job.wait_for("both sleeps", |job| job.processes().iter().filter(|it| it.name == "sleep").count() == 2);
    job.kill_tfbelay();
    for process in job.processes().iter().filter(|process| process.pid != daemon) {
        process.signal(Signal::SIGKILL);
    }
    wait_until("all but the daemon to end", || job.processes().len() == 1);

    project.recover("").run().report().expect("/lock/status", "released");
    assert_eq!(job.processes().len(), 1);
}

#[test]
fn runs_that_have_named_their_losses_cost_a_plan_nothing() {
    let stack = Stack::new(Terraform, Http, 1);
    for _ in 0..3 {
        stack.start("--no-journal").kill_everything();
    }
    stack.recover("").run().expect_code(123);
    let reads_of = |launch: Launch| {
        let before = stack.backend().count("GET");
        (launch.run().expect_code(0), stack.backend().count("GET") - before)
    };
    let (_, bare) = reads_of(stack.bare("plan"));
    let (plan, supervised) = reads_of(stack.belay("", "plan"));
    // A probe that arrives after the plan's unlock reads the state too.
    assert!(supervised <= bare + 2, "{supervised} reads against {bare}");
    assert_eq!(plan.lines_of_news(), 1, "{plan}");
    plan.expect_said("3 earlier runs on this state still need attention");
}

#[test]
fn a_dead_run_whose_directory_is_gone_stops_no_later_one() {
    let stack = Stack::new(Terraform, Local, 2);
    stack.write("out/state.tfstate", blocks::state("one", 1));
    stack
        .start_with(stack.belay("--no-journal", "apply -auto-approve -state=out/state.tfstate"))
        .kill_everything();
    stack.command("rm -r out").run().expect_code(0);
    stack.stuck.release();
    stack.belay("", "plan -lock=false -state=out/state.tfstate").run().expect_code(0);
    stack.write("out/.keep", "");
    for _ in 0..2 {
        stack.belay("", "apply -auto-approve -state=out/state.tfstate").run().expect_code(0);
    }
}

#[test]
fn the_way_on_works_from_the_checkout_that_was_refused() {
    let stack = Stack::new(OpenTofu, Http, 1);
    let mut job = stack.start("--no-journal --block-on-loss");
    stack.command("cp -a . ../second").run().expect_code(0);
    stack.recover("").dir("../second").run().expect_code(0);
    assert!(job.is_running(), "a recover in another checkout stopped a live run");
    job.kill_engine();
    job.wait_for_all();
    stack.stuck.release();

    let apply = || stack.belay("--block-on-loss", "apply -auto-approve").dir("../second").run();
    apply().expect_code(125).expect_said("tfbelay recover --dismiss");
    stack.recover("--dismiss").dir("../second").run().expect_code(0);
    apply().expect_code(0);
}

#[test]
fn an_apply_does_not_start_over_a_run_that_a_newer_tfbelay_has_added_to() {
    let stack = Stack::new(OpenTofu, Local, 1);
    stack.start("").kill_everything();
    let (log, events) = stack.run_files("events.jsonl").pop_first().unwrap();
    std::fs::write(log, [&events[..], br#"{"at":"2030-01-01T00:00:00Z","event":"unheard-of"}"#].concat())
        .unwrap();
    stack.belay("", "apply -auto-approve").run().expect_code(125).expect_said("newer tfbelay");
}

/// The test holds the engine's file lock, as a process of that other container would.
#[test]
fn an_apply_does_not_start_over_a_run_whose_processes_may_be_alive() {
    let stack = Stack::new(OpenTofu, Local, 1).with_every_default();
    let in_container = "unshare --map-root-user --pid --fork --mount-proc tfbelay tofu apply -auto-approve";
    stack.start_with(stack.command(in_container)).kill_everything();
    stack.stuck.release();
    let (path, _) = stack.run_files("engine.lock").pop_first().unwrap();
    let engine_lock = std::fs::File::open(&path).unwrap();
    engine_lock.lock().unwrap();

    let apply = || stack.belay("", "apply -auto-approve");
    apply().run().expect_code(125).expect_told("blocked-by-live-process").expect_no_text("Creating...");
    stack.belay("", "plan").run().expect_code(0);

    // A process that is only dying is waited for.
    let mut next = apply().spawn();
    let claim = path.with_file_name("open.lock");
    next.wait_for("its claim on the run", |job| job.processes().iter().any(|it| it.has_open(&claim)));
    engine_lock.unlock().unwrap();
    next.wait().expect_code(125).expect_told("blocked-by-loss");
    assert_eq!(stack.saved_state().addresses(), ["local_file.f[0]".into()].into());
}

#[test]
fn an_apply_may_queue_behind_an_engine_that_has_lost_its_supervisor() {
    let stack = Stack::new(Terraform, Http, 1).with_every_default();
    let mut orphan = stack.start("--no-journal");
    orphan.kill_tfbelay();
    stack.belay("", "apply -auto-approve").run().expect_code(125).expect_told("blocked-by-live-process");

    let mut next = stack.belay("", "apply -auto-approve -lock-timeout=10m").spawn();
    next.wait_for_text("Acquiring state lock");
    orphan.kill_everything();
    stack.backend().set_lock(None);
    next.wait().expect_code(125).expect_told("predecessor-died").expect_no_text("Creating...");
}

#[test]
fn a_lock_timeout_neither_lets_a_migration_past_a_live_process_nor_stops_a_destroy() {
    let stack = Stack::new(OpenTofu, Http, 1).with_every_default();
    let mut orphan = stack.start("--no-journal");
    orphan.kill_tfbelay();
    // Some backends free a lock while its run still has processes.
    stack.backend().set_lock(None);

    let migrate =
        format!("{} -migrate-state -backend-config=address={}/new", stack.init_args(), stack.backend().url());
    let with_timeout = |command: &str| stack.belay("", &format!("{command} -lock-timeout=10m")).run();
    with_timeout(&migrate).expect_code(125).expect_told("blocked-by-live-process");
    with_timeout("apply -auto-approve").expect_code(125).expect_said("--no-block-on-loss");
    with_timeout("destroy -auto-approve").expect_code(0);
}
