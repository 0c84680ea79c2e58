//! After the engine is killed, local state is the newest that it wrote.

use std::{
    fs,
    os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink},
};

use crate::support::{Engine::*, Signal::*, Storage::*, *};

const STATE: &str = "terraform.tfstate";

/// Freezes the engine again and again until it is caught with its state file emptied, and kills it there.
fn kill_in_mid_write(project: &Project, job: &mut Job) {
    let engine = job.processes().into_iter().find(Process::is_engine).unwrap();
    let is_empty = || project.path(STATE).metadata().unwrap().len() == 0;
    job.wait_for("the engine in mid-write", |job| {
        engine.signal(SIGSTOP);
        wait_until("the engine to freeze", || job.processes().iter().any(|process| process.suspended));
        let caught = is_empty();
        engine.signal(if caught { SIGKILL } else { SIGCONT });
        caught
    });
}

fn a_kill_in_mid_write_costs_only_the_work_in_flight(engine: Engine) {
    let stack = Stack::new(engine, Local, 250);
    let mut job = stack.belay("--no-journal", "apply -auto-approve").spawn();
    job.wait_for("fifty objects", |_| stack.objects().len() >= 50);
    kill_in_mid_write(&stack, &mut job);
    let report = job.wait_for_all().expect_code(137).report().expect("/state/action", "restored-checkpoint");
    let state = stack.saved_state();
    // Ten creates run at once; as many again may have finished while tfbelay waited for a processor.
    assert!(stack.lost(&state).len() <= 20, "{:?}", stack.lost(&state));
    stack.assert_accounted_for(&state, &report);
    report.expect("/state/serial", state.serial());

    stack.stuck.release();
    stack.belay("", "apply -auto-approve").run().expect_code(0);
    assert_eq!(stack.objects().len(), 250);
    stack.assert_whole();
}
crate::cases!(a_kill_in_mid_write_costs_only_the_work_in_flight:
    terraform(Terraform), terraform_1_5(Terraform1_5));

/// OpenTofu saves at most every 20 s, so there the report is the only record.
#[test]
fn what_opentofu_had_not_saved_is_named() {
    let stack = Stack::new(OpenTofu, Local, 30);
    let mut job = stack.start("--no-journal");
    job.kill_engine();
    let report = job.wait_for_all().expect_code(137).report();
    stack.assert_accounted_for(&stack.saved_state(), &report);
    assert_eq!(report.untracked(), stack.lost(&stack.saved_state()));
    stack.stuck.release();
    stack.belay("", "apply -auto-approve").run().expect_code(0);
    stack.assert_whole();
}

/// Starts an apply of five files, and returns when a checkpoint has them all.
fn checkpointed(stack: &Stack) -> (Job, String) {
    let mut job = stack.start("--no-journal");
    let written = stack.read(STATE);
    assert_eq!(State::parse(&written).addresses().len(), 5);
    job.wait_for("the checkpoint", |_| stack.run_files_with(".tfstate", &written) > 0);
    (job, written)
}

fn a_damaged_output_is_replaced_by_the_checkpoint(damage: &str) {
    let stack = Stack::new(Terraform, Local, 5);
    let (mut job, written) = checkpointed(&stack);
    stack.shell(damage).run().expect_code(0);
    let damaged = fs::read(stack.path(STATE)).unwrap_or_default();
    job.kill_engine();
    job.wait_for_all().expect_code(137).report().expect("/state/action", "restored-checkpoint");
    assert_eq!(stack.read(STATE), written);
    let is_kept = stack.run_files("").values().any(|bytes| *bytes == damaged);
    assert!(damaged.is_empty() || is_kept, "the bad bytes were thrown away");
}
crate::cases!(a_damaged_output_is_replaced_by_the_checkpoint:
    empty(": > terraform.tfstate"),
    missing("rm terraform.tfstate"),
    cut_short("truncate -s -100 terraform.tfstate"),
    padded_with_nul("truncate -s +100 terraform.tfstate"),
    behind(r#"old=$(sed 's/"serial": .*/"serial": 0,/' terraform.tfstate); echo "$old" > terraform.tfstate"#),
);

#[test]
fn a_valid_output_is_kept_as_the_same_file() {
    let stack = Stack::new(Terraform, Local, 5);
    let (mut job, written) = checkpointed(&stack);
    let inode = stack.path(STATE).metadata().unwrap().ino();
    job.kill_engine();
    job.wait_for_all().expect_code(137).report().expect("/state/action", "kept");
    assert_eq!((stack.read(STATE), stack.path(STATE).metadata().unwrap().ino()), (written, inode));
}

/// A destroy makes the state smaller, and that is progress.
#[test]
fn a_killed_destroy_does_not_bring_objects_back() {
    let project = Project::new(Terraform);
    let last = r#"resource "terraform_data" "last" {
                    provisioner "local-exec" {
                      when    = destroy
                      command = "touch reached; sleep 600"
                    }
                  }"#;
    let files = project.files("f", 5).replace("count ", "depends_on = [terraform_data.last]\ncount ");
    project.configure(&[last, &files]);
    project.bare("apply -auto-approve").run().expect_code(0);
    let mut job = project.belay("--no-journal", "destroy -auto-approve").spawn();
    job.wait_for("the last destroy", |_| project.path("reached").exists());
    let written = project.read(STATE);
    job.wait_for("the checkpoint", |_| project.run_files_with(".tfstate", &written) > 0);
    project.write(STATE, "");
    job.kill_engine();
    let report = job.wait_for_all().expect_code(137).report();
    assert_eq!(project.state(STATE).addresses(), ["terraform_data.last".into()].into());
    assert!(report.untracked().is_empty(), "{report}");
    report.expect("/uncertain/0/address", "terraform_data.last");
}

#[test]
fn snapshots_are_private_and_gone_after_a_clean_run() {
    let stack = Stack::new(Terraform, Local, 5);
    let (mut job, _) = checkpointed(&stack);
    for path in stack.run_files("").keys() {
        let Ok(file) = path.metadata() else { continue };
        assert_eq!(file.mode() & 0o777, 0o600, "{}", path.display());
        assert_eq!(path.parent().unwrap().metadata().unwrap().mode() & 0o777, 0o700);
    }
    stack.stuck.release();
    job.wait_for_all().expect_code(0);
    assert_eq!(stack.run_files(".tfstate").len() + stack.run_files_with("", "\"resources\""), 0);
}

fn crashing_project() -> Project {
    let project = Project::new(Terraform);
    project.write("main.tf", [blocks::FIRST, &blocks::crash(&project.path(STATE))].join("\n"));
    project
}

fn crash_and_restore(project: &Project) {
    project.belay("", "apply -auto-approve").run().expect_code(137).expect_told("restored");
}

#[test]
fn a_restore_keeps_mode_and_owner_and_leaves_no_temporary_file() {
    let project = crashing_project();
    project.write(STATE, blocks::state("one", 1));
    fs::set_permissions(project.path(STATE), fs::Permissions::from_mode(0o640)).unwrap();
    if nix::unistd::geteuid().is_root() {
        chown(project.path(STATE), Some(1234), Some(5678)).unwrap();
    }
    let before = project.path(STATE).metadata().unwrap();
    crash_and_restore(&project);
    let after = project.path(STATE).metadata().unwrap();
    assert_eq!((after.mode(), after.uid(), after.gid()), (before.mode(), before.uid(), before.gid()));
    let listing = project.shell("ls -A | grep -v -e backup$ -e lock.info$").run().stdout;
    assert_eq!(listing, "main.tf\nterraform.tfstate\n");
}

#[test]
fn a_symlinked_state_is_restored_at_its_target() {
    let project = crashing_project();
    project.write("../volume/real.tfstate", blocks::state("one", 1));
    symlink("../volume/real.tfstate", project.path(STATE)).unwrap();
    crash_and_restore(&project);
    assert!(project.path(STATE).is_symlink());
    assert!(project.state("../volume/real.tfstate").addresses().contains("terraform_data.first"));
}

#[test]
fn a_symlinked_state_is_checkpointed_at_its_target() {
    let stack = Stack::new(Terraform, Local, 5);
    fs::create_dir(stack.outside("volume")).unwrap();
    symlink("../volume/real.tfstate", stack.path(STATE)).unwrap();
    let (mut job, written) = checkpointed(&stack);
    stack.write(STATE, "");
    job.kill_engine();
    job.wait_for_all().expect_code(137);
    assert!(stack.path(STATE).is_symlink());
    assert_eq!(stack.read("../volume/real.tfstate"), written);
}

/// As with `docker run -v ./terraform.tfstate:/work/terraform.tfstate`.
#[test]
fn a_bind_mounted_state_is_checkpointed_and_restored_in_place() {
    let mut stack = Stack::new(Terraform, Local, 5);
    stack.write("../host.tfstate", "");
    stack.write(STATE, "");
    let _mounts = Mounts::enter(&mut stack, "mount --bind ../host.tfstate terraform.tfstate");
    let mut job = stack.start("--no-journal");
    let written = stack.read("../host.tfstate");
    assert_eq!(State::parse(&written).addresses().len(), 5);
    job.wait_for("the checkpoint", |_| stack.run_files_with(".tfstate", &written) > 0);
    stack.write("../host.tfstate", "");
    job.kill_engine();
    job.wait_for_all().expect_code(137);
    assert_eq!(stack.read("../host.tfstate"), written);
}

/// These commands are over in an instant, so a stand-in dies in mid-write for them.
#[test]
fn every_command_that_writes_state_is_guarded() {
    let project = Project::new(Terraform).without_blocking_on_loss();
    project.fake_engine(": > terraform.tfstate; kill -9 $$");
    project.write("other.tfstate", blocks::state("one", 9));
    for args in [
        "apply",
        "destroy",
        "refresh",
        "plan",
        "import a.b id",
        "taint a.b",
        "untaint a.b",
        "state mv a.b a.c",
        "state rm a.b",
        "state push other.tfstate",
        "state push -force other.tfstate",
        "state replace-provider a/b c/d",
        "init -migrate-state",
    ] {
        project.write(STATE, blocks::state("one", 4));
        let finished = project.belay("", args).run().expect_code(137);
        assert_eq!(project.read(STATE), blocks::state("one", 4), "{args}\n{finished}");
    }
}

#[test]
fn both_files_of_a_state_mv_are_guarded() {
    let project = Project::new(Terraform);
    project.fake_engine(": > from.tfstate; : > to.tfstate; kill -9 $$");
    project.write("from.tfstate", blocks::state("from", 4));
    project.write("to.tfstate", blocks::state("to", 7));
    project.belay("", "state mv -state=from.tfstate -state-out=to.tfstate a.b a.c").run().expect_code(137);
    assert_eq!(project.read("from.tfstate"), blocks::state("from", 4));
    assert_eq!(project.read("to.tfstate"), blocks::state("to", 7));
}

#[test]
fn terraform_0_11_state_is_checkpointed() {
    let project = Project::new(Terraform0_11);
    let stuck = project.stuck("stuck");
    project.configure(&[&project.files("f", 5), &stuck.config_after(r#""local_file.f""#)]);
    let mut job = project.belay("", "apply -auto-approve").spawn();
    stuck.wait_until_blocking(&mut job);
    job.wait_for_text("local_file.stuck: Creating");
    let written = project.read(STATE);
    job.wait_for("the checkpoint", |_| project.run_files_with(".tfstate", &written) > 0);
    project.write(STATE, "");
    job.kill_engine();
    let report = job.wait_for_all().expect_code(137).report();
    assert_eq!(project.read(STATE), written);
    assert!(report.untracked().is_empty(), "{report}");
    assert_eq!(report.uncertain(), [stuck.address()].into());
}
