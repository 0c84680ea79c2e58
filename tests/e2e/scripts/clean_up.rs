//! A script's trap may destroy what the script made, in the grace period that is left.

use crate::support::{Engine::*, Signal::*, *};

/// Starts a script whose apply has made three files and waits in a create that can be cancelled.
fn start(project: &Project, options: &str, script: &str) -> Job {
    start_with(project, script, project.command(&format!("tfbelay {options} -- bash test.sh")))
}

fn start_with(project: &Project, script: &str, launch: Launch) -> Job {
    let slow = blocks::script_after("slow", "local_file.f", "touch sleeping; exec sleep 3600");
    project.configure(&[&project.files("f", 3), &slow]);
    project.write("test.sh", script);
    // With a journal, the create would get most of the long grace period to finish in.
    let mut job = launch.env("TFBELAY_JOURNAL", "false").reporting().spawn();
    job.wait_for("the slow create", |_| project.path("sleeping").exists());
    job
}

fn a_trap_destroys_what_the_script_made(engine: Engine, trap: &str) {
    let project = Project::new(engine);
    let name = engine.name();
    let trap = trap.replace("ENGINE", name).replace("PATH", &engine.path().to_string_lossy());
    let script = format!("trap {trap}\n{name} apply -auto-approve -no-color\ntouch went-on");
    let mut job = start(&project, "--grace 10m", &script);
    assert_eq!(project.objects().len(), 3);

    job.signal(SIGTERM);

    job.wait_for_all()
        .expect_code(143)
        .expect_text("Destroy complete")
        .report()
        .expect("/outcome", "stopped");
    assert!(project.objects().is_empty() && project.state("terraform.tfstate").addresses().is_empty());
    assert!(!project.path("went-on").exists());
}
crate::cases!(a_trap_destroys_what_the_script_made:
    on_exit(Terraform, "'ENGINE destroy -auto-approve' EXIT"),
    after_other_calls(OpenTofu, "'ENGINE state list && ENGINE plan -destroy && ENGINE destroy -auto-approve; exit' TERM"),
    by_the_engine_s_path(Terraform, "'PATH destroy -auto-approve' EXIT"),
);

/// A resource whose destroy goes on until it is interrupted.
const STUCK_DESTROY: &str = r#"resource "terraform_data" "base" {
      provisioner "local-exec" {
        when    = destroy
        command = "touch destroying; sleep 600"
      }
    }"#;

const DESTROY_ON_EXIT: &str =
    "trap 'terraform destroy -auto-approve' EXIT\nterraform apply -auto-approve -no-color";

/// Returns when the trap's destroy has removed the files and is stuck.
fn start_stuck_clean_up(project: &Project, launch: Launch, stop: impl Fn(&mut Job)) -> Job {
    project.write("base.tf", STUCK_DESTROY);
    let mut job = start_with(project, DESTROY_ON_EXIT, launch);
    job.wait_for_text("terraform_data.base: Creation complete");
    stop(&mut job);
    job.wait_for("the destroy", |_| project.path("destroying").exists() && project.objects().is_empty());
    job.wait_for_count("Destruction complete", 4);
    job
}

#[track_caller]
fn assert_stopped_with_care(project: &Project, finished: Finished) {
    let finished = finished.expect_told("stopping-clean-up").expect_no_text("Two interrupts");
    assert_eq!(finished.stdout.matches("Interrupt received").count(), 2, "one for each engine\n{finished}");
    assert_eq!(project.state("terraform.tfstate").addresses(), ["terraform_data.base".into()].into());
}

/// The first request has a long grace period, and a cancel in the middle of the clean-up shortens it.
#[test]
fn a_destroy_that_outlasts_the_grace_comes_down_by_the_ladder() {
    let project = Project::new(Terraform);
    let launch = project.command("tfbelay -- bash test.sh");
    let recover = std::cell::OnceCell::new();
    let ask_for_a_long_stop = |_: &mut Job| drop(recover.set(project.recover("--grace 10m").spawn()));
    let mut job = start_stuck_clean_up(&project, launch, ask_for_a_long_stop);

    CiStop::concourse().replay(&mut job).in_time();

    assert_stopped_with_care(&project, job.wait_for_all());
}

#[test]
fn a_person_stops_the_clean_up_with_another_ctrl_c() {
    let project = Project::new(Terraform);
    let launch = project.shell("exec tfbelay -- bash test.sh 2> errors").terminal(40, 100);
    let mut job = start_stuck_clean_up(&project, launch, |job| job.send("\x03"));

    job.send("\x03");

    let mut finished = job.wait_for_all().expect_code(130);
    finished.stderr = project.read("errors");
    assert_stopped_with_care(&project, finished);
}

/// Python runs its `finally` on SIGINT alone. A shell's background job ignores that signal.
#[cfg(target_os = "linux")]
fn ctrl_c_reaches_the_script_as_itself_and_ends_it(script: &str) {
    let project = Project::new(Terraform);
    let python = "import os, subprocess
try:
    subprocess.run(['terraform', 'apply', '-auto-approve'])
finally:
    os.mkdir('cleaned')";
    project.write("deploy.py", python);
    let launch = project.command("tfbelay -- bash test.sh").terminal(40, 100);
    let mut job = start_with(&project, &format!("sleep 6000 &\n{script}\ntouch went-on"), launch);

    job.send("\x03");

    job.wait_for_all().expect_code(130).expect_no_text("Two interrupts");
    assert!(project.path("cleaned").exists() && !project.path("went-on").exists());
}
#[cfg(target_os = "linux")]
crate::cases!(ctrl_c_reaches_the_script_as_itself_and_ends_it:
    in_python("python3 deploy.py"),
    with_a_trap_on_int("trap 'mkdir cleaned; exit 1' INT; terraform apply -auto-approve"),
    with_a_trap_on_exit("trap 'mkdir cleaned' EXIT; terraform apply -auto-approve"),
);

/// Bash would skip the trap if the call in its substitution died of SIGINT.
#[test]
fn with_no_terminal_an_interrupt_reaches_the_script_as_sigterm() {
    let project = Project::new(Terraform);
    let script = "trap 'mkdir cleaned; exit' TERM; output=$(terraform apply -auto-approve)";
    let mut job = start(&project, "--grace 10m", script);
    job.signal(SIGINT);
    job.wait_for_all().expect_code(130);
    assert!(project.path("cleaned").exists());
}

const APPLY_NEXT: &str = "terraform -chdir=next apply -auto-approve";

/// The loader holds the shim back, reading a pipe, while the supervisor deals with another call.
const APPLY_NEXT_WITH_A_SLOW_SHIM: &str = "
    mkfifo pipe
    LD_PRELOAD=$PWD/pipe terraform -chdir=next apply -auto-approve &
    exec 3> pipe
    terraform output 3>&-
    rm pipe
    exec 3>&-
    wait";

fn a_trap_may_not_apply(trap: &str) {
    let project = Project::new(Terraform);
    project.write("next/main.tf", r#"resource "terraform_data" "next" {}"#);
    let script = format!("trap '{trap}' EXIT\nterraform apply -auto-approve -no-color");
    let mut job = start(&project, "--grace 10m", &script);

    job.signal(SIGTERM);

    job.wait_for_all()
        .expect_code(143)
        .expect_not_told("unguarded-engine")
        .expect_said("may destroy objects, but not apply");
    assert!(!project.path("next/terraform.tfstate").exists());
}
crate::cases!(a_trap_may_not_apply: at_once(APPLY_NEXT), with_a_slow_shim(APPLY_NEXT_WITH_A_SLOW_SHIM));

/// The script keeps the pipe open, so a shim that was waited for would stay in the loader for the whole grace period.
#[test]
fn a_shim_that_has_not_joined_is_ended_with_its_script() {
    let project = Project::with_files(Terraform, 1);
    let script = "
        mkfifo pipe
        LD_PRELOAD=$PWD/pipe terraform apply -auto-approve &
        exec 3> pipe
        touch loading
        wait";
    project.write("test.sh", script);
    let mut job = project.command("tfbelay --grace 1h -- bash test.sh").reporting().spawn();
    job.wait_for("the shim's loader", |_| project.path("loading").exists());

    job.signal(SIGTERM);

    job.wait_for_all().expect_code(143).expect_not_told("unguarded-engine");
    assert!(project.objects().is_empty());
}

#[test]
fn a_cancelled_destroy_is_not_followed_by_the_next_one() {
    let project = Project::new(Terraform);
    project.write("main.tf", STUCK_DESTROY);
    project.bare("apply -auto-approve").run().expect_code(0);
    project.write("next/main.tf", blocks::FIRST);
    project.write("next/terraform.tfstate", blocks::state("one", 1));
    let script = "trap : TERM; for unit in . next; do terraform -chdir=$unit destroy -auto-approve; done";
    project.write("test.sh", script);
    let mut job = project.command("tfbelay --grace 10m -- bash test.sh").spawn();
    job.wait_for("the first destroy", |_| project.path("destroying").exists());

    job.signal(SIGTERM);

    job.wait_for_all().expect_code(143).expect_said("nothing more is destroyed");
    assert_eq!(project.state("next/terraform.tfstate").addresses().len(), 1);
}

#[test]
fn a_trap_may_apply_a_saved_destroy_plan() {
    let project = Project::new(Terraform);
    let script = "trap 'terraform plan -destroy -out=saved && terraform apply saved' EXIT
                  terraform apply -auto-approve -no-color";
    let mut job = start(&project, "--grace 10m", script);

    job.signal(SIGTERM);

    job.wait_for_all().expect_code(143).expect_told("script-cleaning-up");
    assert!(project.objects().is_empty());
}

/// The daemon stands for a tunnel that a provider needs. It answers through a pipe for as long as it lives.
#[cfg(target_os = "linux")]
#[test]
fn a_daemon_lives_until_the_trap_has_ended() {
    let project = Project::new(Terraform);
    project.write("daemon.sh", "touch up; read word < pipe; echo $word > heard; exec sleep 6000");
    let script = "mkfifo pipe
                  setsid -f sh daemon.sh
                  until [ -e up ]; do sleep 0.05; done
                  trap 'echo alive > pipe; until [ -s heard ]; do sleep 0.05; done' EXIT
                  terraform apply -auto-approve -no-color";
    let mut job = start(&project, "--grace 1h", script);

    job.signal(SIGTERM);

    job.wait_for_all().expect_code(143);
    assert_eq!(project.read("heard"), "alive\n");
}
