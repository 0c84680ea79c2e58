//! A saved plan that was half applied must not be applied again: it would make its objects twice.

use crate::support::{Engine::*, Storage::*, *};

/// The state has not moved, so the engine itself would take the plan for fresh.
fn it_is_refused_after_a_kill(engine: Engine, storage: Storage, recover_first: bool) {
    let stack = Stack::new(engine, storage, 3);
    stack.bare("apply -auto-approve -target=local_file.f[0]").run().expect_code(0);
    stack.bare("plan -out=saved").run().expect_code(0);
    stack.start_with(stack.belay("--no-journal", "apply saved")).kill_everything();
    stack.stuck.release();
    if recover_first {
        stack.recover("").run().expect_code(123);
    }
    stack.command("cp saved downloaded-again").run().expect_code(0);
    for plan in ["saved", "downloaded-again"] {
        let again = stack.belay("", &format!("apply {plan}")).run().expect_no_text("Creating...");
        again.expect_code(125).expect_told("spent-plan");
    }

    stack.belay("", "plan -out=saved").run().expect_code(0);
    stack.belay("", "apply saved").run().expect_code(0);
    stack.assert_whole();
}
crate::cases!(it_is_refused_after_a_kill:
    opentofu_local(OpenTofu, Local, false),
    terraform_http(Terraform, Http, false),
    opentofu_http_after_recover(OpenTofu, Http, true),
);

#[test]
fn it_is_refused_after_only_the_engine_was_killed() {
    let stack = Stack::new(OpenTofu, Local, 3);
    stack.bare("plan -out=saved").run().expect_code(0);
    let mut job = stack.start_with(stack.belay("--no-journal", "apply saved"));
    job.kill_engine();
    job.wait_for_all().expect_code(137);
    stack.stuck.release();
    stack.belay("", "apply saved").run().expect_code(125).expect_no_text("Creating...");
}

#[test]
fn a_plan_that_never_started_may_be_tried_again() {
    let (project, backend) = (Project::new(Terraform), Backend::start());
    project.configure(&[&project.files("f", 1), &backend.config()]);
    project.bare("plan -out=saved").run().expect_code(0);
    backend.set_fault(Fault::Forbidden);
    project.belay("", "apply saved").run().expect_code(1);
    backend.set_fault(Fault::None);
    project.belay("", "apply saved").run().expect_code(0);
}

#[test]
fn a_plan_whose_only_create_was_refused_may_be_tried_again() {
    let (project, backend) = (Project::new(Terraform), Backend::start());
    let file = "resource \"local_file\" \"f\" {\n filename = \"directory/f\"\n content = \"x\"\n}";
    project.configure(&[blocks::FIRST, file, &backend.config()]);
    project.bare("apply -auto-approve -target=terraform_data.first").run().expect_code(0);
    project.bare("plan -out=saved").run().expect_code(0);
    project.write("directory", "a file that is in the way");
    project.belay("", "apply saved").run().expect_code(1).expect_text("Creating...");
    project.command("rm directory").run().expect_code(0);
    project.belay("", "apply saved").run().expect_code(0);
}
