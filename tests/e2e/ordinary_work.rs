//! Commands that empty, shrink, remove or rewind the state on purpose end as they do bare.

use crate::support::{Engine::*, *};

const STATE: &str = "terraform.tfstate";

fn applied(engine: Engine) -> Project {
    let project = Project::with_files(engine, 3);
    quietly(&project, "apply -auto-approve");
    project
}

/// Runs a supervised command that succeeds without a word from tfbelay.
#[track_caller]
fn quietly(project: &Project, args: &str) -> Finished {
    project.belay("", args).run().expect_code(0).expect_silence()
}

fn migrating_to_a_backend_and_back(engine: Engine) {
    let (project, backend) = (applied(engine), Backend::start());
    let migrate = format!("{} -force-copy", project.init_args());
    project.write("backend.tf", backend.config());
    quietly(&project, &migrate);
    assert_eq!(std::fs::read(project.path(STATE)).unwrap_or_default(), b"");

    // A local state that had been put back would now be copied over the newer remote one.
    project.write("main.tf", project.files("f", 5));
    quietly(&project, "apply -auto-approve");
    project.recover("").run().expect_code(0);
    std::fs::remove_dir_all(project.path(".terraform")).unwrap();
    quietly(&project, &migrate);
    assert_eq!(backend.state().addresses().len(), 5);

    project.write("backend.tf", "");
    quietly(&project, &migrate);
    assert_eq!(project.state(STATE).addresses().len(), 5);
}
crate::cases!(migrating_to_a_backend_and_back: terraform(Terraform), opentofu(OpenTofu));

fn workspaces_come_and_go(engine: Engine) {
    let project = Project::with_files(engine, 1);
    for args in [
        "workspace new blue",
        "apply -auto-approve",
        "workspace select default",
        "workspace delete -force blue",
    ] {
        quietly(&project, args);
    }
    project.recover("").run().expect_code(0);
    assert!(!project.path("terraform.tfstate.d/blue").exists());
    assert_eq!(quietly(&project, "workspace list").stdout.trim(), "* default");
    quietly(&project, "workspace new blue");
    quietly(&project, "apply -auto-approve").expect_text("1 added");
}
crate::cases!(workspaces_come_and_go: terraform(Terraform), opentofu(OpenTofu));

fn state_surgery_and_destroy(engine: Engine) {
    let project = applied(engine);
    quietly(&project, "state rm local_file.f[0]");
    quietly(&project, "taint local_file.f[1]");
    quietly(&project, "untaint local_file.f[1]");
    quietly(&project, "refresh");
    quietly(&project, "state mv -state-out=split.tfstate local_file.f[2] local_file.moved");
    assert_eq!(project.state(STATE).addresses(), ["local_file.f[1]".into()].into());
    assert_eq!(project.state("split.tfstate").addresses(), ["local_file.moved".into()].into());
    quietly(&project, "destroy -auto-approve");
    project.recover("").run().expect_code(0);
    assert!(project.state(STATE).addresses().is_empty());
    assert_eq!(project.objects(), ["f-0".into(), "f-2".into()].into());
}
crate::cases!(state_surgery_and_destroy: terraform(Terraform), opentofu(OpenTofu));

fn a_forced_push_may_go_back_or_change_lineage(engine: Engine) {
    let project = Project::new(engine);
    project.write(STATE, blocks::state("one", 40));
    project.write("older", blocks::state("one", 2).replace("first-id", "older-id"));
    project.write("other", blocks::state("two", 1).replace("first-id", "other-id"));
    project.belay("", "state push older").run().expect_code(1);
    assert_eq!(project.read(STATE), blocks::state("one", 40));

    quietly(&project, "state push -force older");
    assert_eq!(project.state(STATE).ids()["terraform_data.first"], "older-id");
    project.shell(&format!("tfbelay {} state push -force - < other", engine.name())).run().expect_code(0);
    project.recover("").run().expect_code(0);
    assert_eq!(project.state(STATE).ids()["terraform_data.first"], "other-id");
}
crate::cases!(a_forced_push_may_go_back_or_change_lineage: terraform(Terraform), opentofu(OpenTofu));

/// It is the way to go on from a refusal, so it cannot be refused itself.
#[test]
fn the_backup_can_be_pushed_over_an_empty_state() {
    let project = Project::new(Terraform);
    project.write(STATE, "");
    project.write("terraform.tfstate.backup", blocks::state("one", 4));
    project.belay("", "state push terraform.tfstate.backup").run().expect_code(0);
    assert_eq!(project.state(STATE).addresses().len(), 1);
}

fn console_reads_its_input(engine: Engine) {
    let project = applied(engine);
    let script = format!("echo 'length(local_file.f)' | tfbelay {} console", engine.name());
    assert_eq!(project.shell(&script).run().expect_code(0).output(), "3\n");
}
crate::cases!(console_reads_its_input: terraform(Terraform), opentofu(OpenTofu));

fn a_whole_life_cycle_is_silent(engine: Engine, storage: Storage) {
    let (project, backend) = (Project::new(engine), Backend::start());
    let backend_config = if storage == Storage::Http { backend.config() } else { String::new() };
    project.write("main.tf", project.files("f", 2) + "\n" + &backend_config);
    quietly(&project, &project.init_args());
    for args in ["plan -out=saved", "apply saved", "apply -auto-approve", "refresh", "destroy -auto-approve"]
    {
        quietly(&project, args).report().expect("/outcome", "completed").expect("/exit_code", 0);
    }
    assert!(project.objects().is_empty() && backend.lock().is_none());
    project.recover("").run().expect_code(0);
}
crate::cases!(a_whole_life_cycle_is_silent:
    terraform_0_11(Terraform0_11, Storage::Local),
    terraform_0_12_http(Terraform0_12, Storage::Http),
    terraform_1_5(Terraform1_5, Storage::Local),
    terraform_http(Terraform, Storage::Http),
    opentofu_http(OpenTofu, Storage::Http),
);

#[test]
fn starting_afresh_by_deleting_the_state_is_allowed() {
    let project = applied(Terraform);
    project.command("rm terraform.tfstate").run().expect_code(0);
    project.recover("").run().expect_code(0);
    quietly(&project, "apply -auto-approve").expect_text("3 added");
}

/// The second call starts from the first one's output, in a directory where the older file still lies.
#[test]
fn an_older_output_is_overwritten() {
    let project = Project::with_files(Terraform, 1);
    quietly(&project, "apply -auto-approve -state=a -state-out=b");
    for (count, args) in [(2, "-state=b -state-out=a"), (3, "-state=a -state-out=b")] {
        project.write("main.tf", project.files("f", count));
        quietly(&project, &format!("apply -auto-approve {args}"));
    }
    assert_eq!(project.state("b").addresses().len(), 3);
}

#[test]
fn an_unlocked_plan_neither_blocks_an_apply_nor_mends_its_file() {
    let project = applied(Terraform);
    project.command("mkfifo ../pause").run().expect_code(0);
    project.write("read.tf", r#"data "local_file" "d" { filename = "../pause" }"#);
    let mut plan = project.belay("", "plan -lock=false").spawn();
    plan.wait_for_text("Reading...");
    quietly(&project, "apply -auto-approve -target=local_file.f");
    project.write(STATE, "");
    project.write("../pause", "go on");
    plan.wait().expect_silence();
    assert_eq!(project.read(STATE), "");
}
