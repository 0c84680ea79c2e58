//! The image's `out`, in front of a stand-in for the resource's own.

use std::{fs, os::unix::fs::symlink};

use serde_json::{Value, json};

use crate::support::{Engine::*, *};

/// Lays the image's files out.
fn install(project: &Project) {
    project.write_executable("../resource/out", include_str!("../../../concourse-resource/out"));
    let stand_in = include_str!("resource_stand_in.py");
    let python = cached("venv/bin/python");
    project.write_executable("../resource/out.upstream", &format!("#!{}\n{stand_in}", python.display()));
    if matches!(project.engine, OpenTofu) {
        symlink(OpenTofu.path(), project.outside("bin/terraform")).unwrap();
    }
}

/// Each put has a new container, so none finds an earlier one's run directory.
fn put(project: &Project, params: Value) -> Launch {
    let _ = fs::remove_dir_all(project.run_dir());
    let request = json!({"source": {"delete_on_failure": true}, "params": params});
    project.write("../request", request.to_string());
    project
        .shell("exec ../resource/out . <../request")
        .env("ATC_EXTERNAL_URL", "http://127.0.0.1")
        .reporting()
}

#[track_caller]
fn version_of(put: Launch) -> Value {
    let response: Value = serde_json::from_str(&put.run().expect_code(0).stdout).expect("stdout is not JSON");
    response["version"].clone()
}

#[test]
fn a_plan_its_apply_and_a_destroy_each_print_only_their_json() {
    let (project, backend) = (Project::new(OpenTofu), Backend::start());
    project.configure(&[&project.files("f", 2), &backend.config()]);
    install(&project);

    assert_eq!(version_of(put(&project, json!({"plan_only": true})))["plan_only"], "true");
    assert_eq!(
        version_of(put(&project, json!({"plan_run": true})))["serial"],
        backend.state().serial().to_string()
    );
    assert_eq!(project.objects().len(), 2);
    assert_eq!(version_of(put(&project, json!({"action": "destroy"}))), json!({}));
    assert_eq!(project.objects().len(), 0);
}

#[test]
fn an_apply_that_fails_by_itself_still_sets_off_delete_on_failure() {
    let (project, backend) = (Project::new(Terraform), Backend::start());
    let failing = blocks::script_after("failing", "local_file.f", "false");
    project.configure(&[&project.files("f", 2), &failing, &backend.config()]);
    install(&project);

    put(&project, json!({})).run().expect_code(1).expect_text("Destroy complete");

    assert_eq!(project.objects().len(), 0);
}

#[test]
fn a_timeout_destroys_nothing() {
    let (project, backend) = (Project::new(Terraform), Backend::start());
    project.configure(&[&project.files("f", 2), &backend.config()]);
    project.bare("apply -auto-approve").run().expect_code(0);
    project.write("slow.tf", blocks::script("slow", "exec sleep 3600"));
    install(&project);

    let finished = put(&project, json!({"env": {"TFBELAY_TIMEOUT": "3s"}})).run();

    finished.expect_code(1).expect_told("destroy-not-started");
    assert_eq!((project.objects().len(), backend.lock()), (2, None));
}

#[test]
fn an_abort_loses_nothing_and_a_refusal_destroys_nothing_until_a_put_dismisses_the_run() {
    let stack = Stack::new(Terraform, Storage::Http, 5).with_every_default();
    install(&stack);
    let store = format!("file://{}", stack.outside("store").display());
    let stored = json!({"env": {"TFBELAY_STORE": store}});

    let mut job = stack.start_with(put(&stack, stored.clone()));
    job.signal(Signal::SIGTERM);
    let aborted = job.wait_for_all().expect_code(143).report();
    stack.assert_whole();
    assert_eq!((stack.objects().len(), aborted.uncertain()), (5, [stack.stuck.address()].into()));
    stack.stuck.release();

    put(&stack, stored).run().expect_code(1).expect_told("destroy-not-started");
    assert_eq!(stack.objects().len(), 5);

    let run = &aborted["runs"][0]["run"];
    version_of(put(&stack, json!({"env": {"TFBELAY_STORE": store, "TFBELAY_DISMISS": run}})));
    assert!(stack.saved_state().addresses().contains(&stack.stuck.address()));
}
