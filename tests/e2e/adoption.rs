//! Getting untracked objects into the state: `recover --import`, and `import` blocks.

use crate::support::{Engine::*, *};

/// A `random_uuid` is imported by its id; a `local_file` cannot be imported at all.
const UUIDS: &str = r#"variable "keys" { default = ["plain", "a: b]", "it's \"$${quoted}\""] }
                       resource "random_uuid" "u" { for_each = toset(var.keys) }"#;

/// Kills every process once `config` is applied, before any of it is saved.
fn lost(project: &Project, config: &str, addresses: &str, args: &str) -> Report {
    project.configure(&[config, &blocks::script_after("wait", addresses, "touch up; sleep 600")]);
    let mut job = project.belay("", &format!("apply -auto-approve {args}")).spawn();
    job.wait_for("the last resource", |_| project.path("up").exists());
    if config.contains("backend") {
        job.wait_for("the lock's ID", |_| project.run_files_with("run.json", "\"lock_id\": \"") > 0);
    }
    job.kill_everything();
    project.write("main.tf", config);
    project.recover("").run().expect_code(123).report()
}

fn imported_objects_are_not_created_again(engine: Engine, storage: Storage) {
    let (project, backend) = (Project::new(engine), Backend::start());
    let config =
        UUIDS.to_owned() + "\n" + &if storage == Storage::Http { backend.config() } else { String::new() };
    let before = lost(&project, &config, "random_uuid.u", "");
    assert_eq!(before.untracked().len(), 3, "{before}");

    let after = project.recover("--import").run().report();
    assert!(after.untracked().is_empty(), "{after}");
    project.bare("plan -detailed-exitcode").run().expect_code(0);
    let state = State::parse(&project.bare("state pull").run().stdout);
    let mut ids = [state.ids(), before.untracked_ids()].map(|ids| ids.into_values().collect::<Vec<_>>());
    ids.iter_mut().for_each(|ids| ids.sort());
    assert_eq!(ids[0], ids[1]);
    assert!(project.recover("--import").run().report().untracked().is_empty());
}
crate::cases!(imported_objects_are_not_created_again:
    terraform_http(Terraform, Storage::Http), opentofu_local(OpenTofu, Storage::Local));

#[test]
fn what_the_provider_will_not_import_is_listed_and_the_rest_is_adopted() {
    let project = Project::new(OpenTofu);
    let config = [UUIDS, &project.files("f", 1)].join("\n");
    lost(&project, &config, "random_uuid.u, local_file.f", "");
    let recovered = project.recover("--import").run().expect_code(123).expect_said("local_file.f[0]");
    assert_eq!(recovered.report().untracked(), ["local_file.f[0]".into()].into());
    assert_eq!(project.state("terraform.tfstate").addresses().len(), 3);
}

#[test]
fn the_import_goes_to_the_run_s_own_state_with_the_variables_given_again() {
    let project = Project::new(OpenTofu);
    let config = "variable \"n\" {}\nresource \"random_uuid\" \"u\" { count = var.n }";
    project.write("in", blocks::state("one", 1));
    lost(&project, &[config, blocks::FIRST].join("\n"), "random_uuid.u", "-var n=2 -state=in -state-out=out");
    assert!(project.recover("--import -- -var n=2").run().report().untracked().is_empty());
    assert_eq!(project.state("out").addresses().len(), 3);
    assert_eq!(project.read("in"), blocks::state("one", 1));
    assert!(!project.path("terraform.tfstate").exists());
}

/// The address now belongs to a second object, and the first is still out there.
#[test]
fn an_object_that_was_created_again_is_not_imported_over_its_successor() {
    let project = Project::new(OpenTofu);
    let before = lost(&project, UUIDS, "random_uuid.u", "");
    project.bare("apply -auto-approve").run().expect_code(0);
    let state = project.state("terraform.tfstate");
    let after = project.recover("--import").run().expect_code(123).report();
    assert_eq!(after.untracked_ids(), before.untracked_ids());
    assert_eq!(project.state("terraform.tfstate").ids(), state.ids());
}

fn import_blocks_work_as_printed(engine: Engine) {
    let (project, backend) = (Project::new(engine), Backend::start());
    lost(&project, &[UUIDS, &backend.config()].join("\n"), "random_uuid.u", "");
    project.shell("tfbelay report --format imports > imports.tf").run().expect_code(0);
    project.bare("apply -auto-approve").run().expect_code(0).expect_text("3 imported, 0 added");
    assert!(project.recover("").run().report().untracked().is_empty());
}
crate::cases!(import_blocks_work_as_printed: terraform(Terraform), opentofu(OpenTofu));
