//! An `init` is refused while a run blocks only if it would move the state, and then for a run in any workspace.

use std::fs;

use crate::{
    backends::sites::Kind,
    support::{Engine::*, Storage::*, *},
};

#[test]
fn an_init_that_moves_nothing_goes_on_whatever_its_flags() {
    let mut stack = Stack::new(Terraform, Http, 1).with_every_default();
    stack.start("").kill_everything();
    let init = format!("{} -migrate-state -force-copy", stack.init_args());
    let address = |url: &str| format!("{init} -backend-config=address={url}");

    stack.belay("", &init).run().expect_code(0).expect_silence();
    stack.belay("", &address(&stack.backend().url())).run().expect_code(0);
    let elsewhere = Backend::start();
    stack.belay("", &address(&elsewhere.url())).run().expect_code(125);

    fs::remove_dir_all(stack.path(".terraform")).unwrap();
    stack.set_env("TFBELAY_STORE", "auto");
    stack.belay("", &init).run().expect_code(0).expect_silence();
}

#[test]
fn two_inits_work_side_by_side_in_a_fresh_checkout() {
    let (project, backend) = (Project::new(OpenTofu), Backend::start());
    project.write("main.tf", backend.config());
    let init = |data_dir: &str| project.belay("", &project.init_args()).env("TF_DATA_DIR", data_dir);
    backend.on_next("GET", Mishap::AnswerLate);
    let mut first = init(".first").spawn();
    backend.wait_until_hanging(&mut first);

    init(".second").run().expect_code(0).expect_silence();
    backend.release();
    first.wait_for_all().expect_code(0);
}

#[test]
fn an_apply_goes_on_beside_an_init_that_leaves_its_local_state_alone() {
    let project = Project::with_files(OpenTofu, 1);
    let engine = OpenTofu.path();
    project.fake_engine(&format!(
        "if [ \"$1\" = init ]; then touch begun; until [ -e go ]; do sleep 0.05; done; fi\nexec {engine:?} \"$@\""
    ));
    let mut init = project.belay("", &format!("{} -backend=false", project.init_args())).spawn();
    init.wait_for("its start", |_| project.path("begun").exists());

    project.belay("", "apply -auto-approve").run().expect_code(0);
    project.write("go", "");
    init.wait_for_all().expect_code(0).expect_silence();
    project.assert_nothing_lost(&project.state("terraform.tfstate"));
}

#[test]
fn a_run_in_another_workspace_keeps_a_local_state_from_moving() {
    let (stack, backend) = (Stack::new(OpenTofu, Local, 1).with_every_default(), Backend::start());
    stack.bare("workspace new blue").run().expect_code(0);
    stack.start("").kill_everything();
    stack.bare("workspace select default").run().expect_code(0);
    let init = format!("{} -force-copy", stack.init_args());
    stack.belay("", &init).run().expect_code(0);

    stack.write("backend.tf", backend.config());
    // With no flag, the engine would offer to copy it. The first try meets a file that the kill has left empty.
    for init in [stack.init_args(), init] {
        stack.belay("", &init).run().expect_code(125).expect_told("blocked-by-loss");
    }
}

fn a_stored_run_in_another_workspace_keeps_a_remote_state_from_moving(engine: Engine, kind: Kind) {
    let site = kind.site("blue");
    let mut project = site.project(engine);
    project.unset_env("TFBELAY_BLOCK_ON_LOSS");
    project.set_env("TFBELAY_STORE", format!("file://{}", project.outside("store").display()));
    let stuck = project.stuck("stuck");
    project.write("main.tf", stuck.config());
    let mut job = project.belay("", "apply -auto-approve").spawn();
    stuck.wait_until_blocking(&mut job);
    let lock = site.lock().unwrap();
    job.wait_for("the lock's ID", |_| project.knows_lock(&lock));
    job.kill_everything();
    project.recover("").run().expect_code(123);
    // Only the store knows of the run now.
    fs::remove_dir_all(project.run_dir()).unwrap();
    project.bare("workspace select default").run().expect_code(0);

    project.write("backend.tf", "");
    let refused = project.belay("", &format!("{} -force-copy", project.init_args())).run().expect_code(125);
    refused.expect_not_told("store-not-searched").expect_text("workspace blue");
}
crate::cases!(a_stored_run_in_another_workspace_keeps_a_remote_state_from_moving:
    terraform_on_s3(Terraform, Kind::S3LockFile), opentofu_on_gcs(OpenTofu, Kind::Gcs));
