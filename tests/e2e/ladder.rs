//! Stopping a run: one interrupt, then the providers, then the engine, all inside the grace period.

use crate::support::{Engine::*, Signal::*, Storage::*, *};

fn slow_project(engine: Engine) -> Project {
    let project = Project::new(engine);
    project.configure(&[&project.files("f", 3), blocks::SLOW]);
    project
}

fn a_cancelled_job_loses_nothing(engine: Engine, storage: Storage, stop: CiStop, code: i32) {
    let stack = Stack::new(engine, storage, 200);
    let mut job = stack.start("");
    let report = stop.replay(&mut job).in_time().expect_code(code).report();
    stack.assert_whole();
    assert_eq!(stack.objects().len(), 200);
    assert_eq!(report.uncertain(), [stack.stuck.address()].into());
    assert!(report.untracked().is_empty(), "{report}");
    report.expect("/outcome", "stopped").expect("/exit_code", code);
    job.wait_for_all();
}
// Any two of an engine, a kind of state and a CI system meet in one case.
crate::cases!(a_cancelled_job_loses_nothing:
    terraform_local_concourse(Terraform, Local, CiStop::concourse(), 143),
    terraform_http_github(Terraform, Http, CiStop::github(), 130),
    opentofu_local_github(OpenTofu, Local, CiStop::github(), 130),
    opentofu_http_concourse(OpenTofu, Http, CiStop::concourse(), 143),
    terraform_1_5_http_concourse(Terraform1_5, Http, CiStop::concourse(), 143),
);

/// Both of their processes are the engine, and neither is a provider to kill.
fn old_engines_come_down_whole(engine: Engine) {
    let (project, backend) = (Project::new(engine), Backend::start());
    let stuck = project.stuck("stuck");
    let backend_config = backend.config().replace("retry_max      = 0", "");
    project.configure(&[&project.files("f", 5), &stuck.config_after(r#""local_file.f""#), &backend_config]);
    let mut job = project.belay("", "apply -auto-approve").spawn();
    stuck.wait_until_blocking(&mut job);
    let report = CiStop::concourse().replay(&mut job).in_time().expect_code(143).report();
    let state = backend.raw_state().expect("no state was saved");
    assert!((0..5).all(|index| state.contains(&format!("objects/f-{index}"))), "{state}");
    assert_eq!(backend.lock(), None);
    assert!(report.untracked().is_empty(), "{report}");
    assert_eq!(report.uncertain(), [stuck.address()].into());
    job.wait_for_all();
}
crate::cases!(old_engines_come_down_whole: terraform_0_11(Terraform0_11), terraform_0_12(Terraform0_12));

fn a_stop_among_many_creates_loses_none_of_them(engine: Engine, storage: Storage) {
    let stack = Stack::new(engine, storage, 300);
    stack.write("main_override.tf", r#"resource "local_file" "stuck" { count = 0 }"#);
    stack.write("slow.tf", blocks::SLOW);
    stack.bare(&stack.init_args()).run().expect_code(0);
    let mut job = stack.belay("--no-journal --grace 1m", "apply -auto-approve").spawn();
    job.wait_for("a first object", |_| !stack.objects().is_empty());
    job.signal(SIGTERM);
    let report = job.wait_for_all().expect_code(143).report();
    stack.assert_whole();
    assert!(report.untracked().is_empty(), "{report}");
    // The engine announces creates that it then halts; it ended by itself, so those are no news.
    assert!(report.uncertain().iter().all(|address| address == "time_sleep.slow"), "{report}");
}
crate::cases!(a_stop_among_many_creates_loses_none_of_them:
    terraform_local(Terraform, Local), opentofu_http(OpenTofu, Http));

fn each_stop_signal_becomes_one_interrupt(signal: Signal) {
    let project = slow_project(Terraform);
    let mut job = project.belay("--no-journal --grace 1m", "apply -auto-approve -no-color").spawn();
    job.wait_for_text(blocks::SLOW_STARTED);
    job.signal(signal);
    let finished = job.wait_for_all().expect_code(128 + signal as i32).expect_no_text("Two interrupts");
    assert_eq!(finished.stdout.matches("Interrupt received").count(), 1, "{finished}");
    project.assert_nothing_lost(&project.state("terraform.tfstate"));
}
crate::cases!(each_stop_signal_becomes_one_interrupt: int(SIGINT), term(SIGTERM), hup(SIGHUP), quit(SIGQUIT));

#[test]
fn a_storm_of_signals_is_one_interrupt_and_a_stop_even_if_the_engine_finishes() {
    let stack = Stack::new(Terraform, Local, 3);
    let mut job = stack.start("--grace 1m");
    job.signal(SIGTERM);
    job.wait_for_text("Interrupt received");
    for signal in [SIGINT, SIGTERM, SIGHUP, SIGQUIT].repeat(10) {
        job.signal(signal);
        job.signal_group(signal);
    }
    stack.stuck.release();
    let report = job.wait_for_all().expect_code(143).expect_no_text("Two interrupts").report();
    assert!(stack.saved_state().addresses().contains(&stack.stuck.address()));
    assert!(report.uncertain().is_empty(), "{report}");
}

fn an_engine_that_was_signalled_directly_is_not_interrupted_again(engine: Engine) {
    let stack = Stack::new(engine, Http, 3);
    let mut job = stack.start("--grace 6");
    job.processes().iter().filter(|process| process.is_engine()).for_each(|engine| engine.signal(SIGTERM));
    job.wait_for_text("Interrupt received");
    job.signal(SIGTERM);
    job.wait_for_all().expect_code(143).expect_no_text("Two interrupts");
    stack.assert_whole();
}
crate::cases!(an_engine_that_was_signalled_directly_is_not_interrupted_again: terraform(Terraform));

#[test]
fn a_suspended_engine_is_woken_to_hear_the_interrupt() {
    let project = slow_project(OpenTofu);
    let mut job = project.belay("--no-journal --grace 1m", "apply -auto-approve -no-color").spawn();
    job.wait_for_text(blocks::SLOW_STARTED);
    job.processes().iter().filter(|process| process.is_engine()).for_each(|engine| engine.signal(SIGSTOP));
    job.signal(SIGTERM);
    job.wait_for_all().expect_code(143).expect_text("Interrupt received");
    project.assert_nothing_lost(&project.state("terraform.tfstate"));
}

#[test]
fn it_says_what_it_waits_for_and_for_how_long() {
    let stack = Stack::new(Terraform, Local, 1);
    let mut job = stack.start("--grace 10m");
    job.signal(SIGTERM);
    job.wait_for("a line on the blocked create", |job| {
        let says = |line: &str| ["tfbelay:", "local_file.stuck", "left"].iter().all(|it| line.contains(it));
        job.output().lines().any(says)
    });
    stack.stuck.release();
    job.wait_for_all().expect_code(143);
}

/// The engine does not stop the plan phase of an apply, and holds the lock all through it.
#[test]
fn a_read_that_blocks_the_plan_phase_is_cut_short() {
    let (project, backend) = (Project::new(Terraform), Backend::start());
    project.command("mkfifo ../unwritten").run().expect_code(0);
    project.configure(&[r#"data "local_file" "d" { filename = "../unwritten" }"#, &backend.config()]);
    let mut job = project.belay("", "apply -auto-approve -no-color").spawn();
    job.wait_for_text("Reading...");
    let report = CiStop::concourse().replay(&mut job).in_time().expect_code(143).report();
    assert_eq!(backend.lock(), None);
    assert!(report.uncertain().is_empty(), "{report}");
}

#[test]
fn an_engine_that_is_saving_to_a_slow_backend_is_left_to_finish() {
    let stack = Stack::new(Terraform, Http, 5);
    let mut job = stack.start("--grace 2");
    stack.backend().set_fault(Fault::HeldWrites);
    job.signal(SIGTERM);
    job.wait().expect_code(143);
    assert!(stack.is_locked() && job.processes().iter().any(Process::is_engine), "the step waited too long");
    stack.backend().set_fault(Fault::None);
    job.hang_up();
    job.wait_for_all();
    stack.assert_whole();
    let report = stack.report("");
    assert!(report.untracked().is_empty() && report["lock"]["status"] != "held", "{report}");
}

#[test]
fn a_local_engine_that_will_not_end_is_killed_and_its_state_restored() {
    let project = Project::new(Terraform);
    project.write("terraform.tfstate", blocks::state("one", 3));
    project.fake_engine("trap '' INT TERM; : > terraform.tfstate; echo ready; sleep 600");
    let mut job = project.belay("--grace 3", "apply").spawn();
    job.wait_for_text("ready");
    job.signal(SIGTERM);
    job.wait_for_all().expect_code(143);
    assert_eq!(project.state("terraform.tfstate").addresses(), ["terraform_data.first".into()].into());
}

const DAEMON: &str = "setsid nohup sleep 600 > /dev/null 2>&1 &";

#[test]
fn a_stopped_run_leaves_no_process_even_one_that_left_its_session() {
    let project = Project::new(Terraform);
    project.write("main.tf", blocks::script("busy", &format!("{DAEMON} trap '' INT TERM; sleep 600 & wait")));
    let mut job = project.belay("--grace 6", "apply -auto-approve").spawn();
    job.wait_for("both sleepers", |job| job.processes().iter().filter(|it| it.name == "sleep").count() == 2);
    job.signal(SIGTERM);
    job.wait().expect_code(143);
    let left: Vec<_> = job.processes().into_iter().filter(|process| process.name != "tfbelay").collect();
    assert!(left.is_empty(), "{left:?}");
    job.wait_for_all();
}

#[test]
fn a_daemon_outlives_a_run_that_ends_normally_and_does_not_keep_it_alive() {
    let project = Project::new(Terraform);
    project.write("main.tf", blocks::script("daemon", DAEMON));
    let mut job = project.belay("", "apply -auto-approve").spawn();
    job.wait().expect_code(0);
    project.belay("", "apply -auto-approve").run().expect_code(0);
    project.recover("").run().expect_code(0);
    let names = || job.processes().into_iter().map(|process| process.name).collect::<Vec<_>>();
    wait_until("the daemon to be all that is left", || names() == ["sleep"]);
}

#[test]
fn the_engine_does_not_inherit_ignored_signals() {
    let project = Project::new(Terraform);
    project.write("main.tf", blocks::script("mask", "grep SigIgn /proc/$PPID/status > mask"));
    project.shell("trap '' INT HUP QUIT; exec tfbelay terraform apply -auto-approve").run().expect_code(0);
    let ignored = u64::from_str_radix(project.read("mask").trim_start_matches("SigIgn:").trim(), 16).unwrap();
    assert_eq!(ignored & 1 << (SIGINT as u64 - 1), 0, "{ignored:b}");
}

#[test]
fn a_stopped_terraform_test_cleans_up_and_admits_that_its_record_is_incomplete() {
    let project = slow_project(Terraform);
    project.write("main.tftest.hcl", r#"run "create" {}"#);
    let mut job = project.belay("--grace 1m", "test").spawn();
    job.wait_for("the files", |_| project.objects().len() == 3);
    job.signal(SIGTERM);
    job.wait_for_all().expect_code(143).expect_told("incomplete-test");
}

/// Before the engine starts, nothing shows that the run will be at the server, so the state is pulled once.
#[test]
fn a_run_on_hcp_terraform_gets_one_interrupt_and_no_later_call() {
    let project = Project::new(Terraform);
    let backend = r#"{"version": 3, "backend": {"type": "cloud", "config": {"organization": "o"}}}"#;
    project.write(".terraform/terraform.tfstate", backend);
    project.write("main.tf", "terraform {\n cloud { organization = \"o\" }\n}");
    project.fake_engine(
        r#"echo "$1" >> calls
           [ "$1" != state ] || exit 0
           trap 'echo interrupt >> calls; exit 1' INT
           printf 'To view this run in a browser, visit:\nhttps://hcp.invalid/app/o/w/runs/run-abc\n\n'
           echo 'a.b: Creating...'
           while :; do sleep 0.1; done"#,
    );
    let mut job = project.belay("", "apply -auto-approve").spawn();
    job.wait_for_text("Creating...");
    job.signal(SIGTERM);
    job.wait_for_all().expect_code(143).expect_said("https://hcp.invalid/app/o/w/runs/run-abc");
    project.recover("").run();
    assert_eq!(project.read("calls"), "state\napply\ninterrupt\n");
}
