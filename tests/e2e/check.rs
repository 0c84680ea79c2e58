//! `tfbelay check`, the gate in front of a pipeline's upload step.

use crate::support::{Engine::*, *};

fn what_an_engine_wrote_passes(engine: Engine) {
    let project = Project::with_files(engine, 2);
    project.bare("apply -auto-approve").run().expect_code(0);
    assert_eq!(project.command("tfbelay check terraform.tfstate").run().expect_code(0).stdout, "");
}
crate::cases!(what_an_engine_wrote_passes:
    terraform_0_11(Terraform0_11), terraform_0_12(Terraform0_12), terraform(Terraform), opentofu(OpenTofu));

#[test]
fn it_agrees_with_the_engine_on_unusual_files() {
    let project = Project::new(Terraform);
    let old = |version: u8| {
        format!(
            r#"{{"version": {version}, "serial": 2, "modules": [{{"path": ["root"], "resources": {{}}}}]}}"#
        )
    };
    let good = blocks::state("one", 1);
    for content in [
        old(1),
        old(2),
        old(3),
        old(0),
        r#"{"version": 4}"#.into(),
        r#"{"version": 4, "resources": null, "outputs": null}"#.into(),
        r#"{"version": "4"}"#.into(),
        r#"{"version": 4, "serial": -1}"#.into(),
        r#"{"version": 4, "resources": 7}"#.into(),
        r#"{"version": 4, "serial": 1, "serial": 2, "novelty": true}"#.into(),
        good.replace('\n', "\r\n") + "\n\n",
        good.clone() + "\0",
    ] {
        project.write("terraform.tfstate", &content);
        let engine = project.bare("state pull").run();
        let check = project.command("tfbelay check terraform.tfstate").run();
        assert_eq!(check.code, if engine.code == 0 { 0 } else { 123 }, "{content}\n{engine}\n{check}");
    }
}

#[test]
fn every_bad_file_is_named() {
    let project = Project::new(Terraform);
    project.write("good.json", blocks::state("one", 1));
    project.write("blank.json", "");
    let finished = project.command("tfbelay check blank.json good.json absent.json").run().expect_code(123);
    finished.expect_said("blank.json").expect_said("empty").expect_said("absent.json");
}

/// It has `"version": 3` and the same name as a state, and may hold the backend's credentials.
#[test]
fn the_data_directory_s_record_of_the_backend_is_not_a_state() {
    let stack = Stack::new(Terraform, Storage::Http, 1);
    stack.command("tfbelay check .terraform/terraform.tfstate").run().expect_code(123).expect_said("backend");
}
