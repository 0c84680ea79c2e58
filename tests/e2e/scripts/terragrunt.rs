//! The real Terragrunt, which holds a signal back for fifteen seconds.

use std::os::unix::fs::symlink;

use crate::support::{Engine::*, *};

const APPLY: &str = "terragrunt run --all --non-interactive apply";

enum Found {
    OnThePath,
    ByItsPath,
    ThroughALink,
}

fn two_units_come_down_whole(engine: Engine, found: Found) {
    let mut project = Project::new(engine);
    let units = Units::new(&project);
    project.find_providers_offline();
    let link = project.outside("home/terraform");
    symlink(TFBELAY, &link).unwrap();
    let path = match found {
        Found::OnThePath => engine.name().into(),
        Found::ByItsPath => engine.path(),
        Found::ThroughALink => link,
    };
    project.set_env("TG_TF_PATH", path);
    let mut job = project.command(&format!("tfbelay -- {APPLY}")).reporting().spawn();
    units.wait_until_blocking(&mut job);

    let stopped = CiStop::concourse().replay(&mut job).in_time().expect_code(143);

    units.assert_came_down_whole(&project, &stopped.report());
    job.wait_for_all();
}
crate::cases!(two_units_come_down_whole:
    terraform(Terraform, Found::OnThePath),
    opentofu(OpenTofu, Found::ByItsPath),
    with_a_link_as_well(Terraform, Found::ThroughALink),
);

/// With no tfbelay around Terragrunt, the engines hear of the stop when it is killed.
#[test]
fn a_link_alone_stops_the_units_when_terragrunt_dies() {
    let mut project = Project::new(Terraform);
    let units = Units::new(&project);
    project.find_providers_offline();
    symlink(TFBELAY, project.outside("home/terraform")).unwrap();
    let mut job = project.command(APPLY).env("TG_TF_PATH", project.outside("home/terraform")).spawn();
    units.wait_until_blocking(&mut job);

    job.signal(Signal::SIGKILL);

    job.wait_for_all();
    units.assert_came_down_whole(&project, &project.recover("").run().expect_code(123).report());
}

#[test]
fn outputs_pass_from_one_unit_to_the_next() {
    let project = Project::new(Terraform);
    symlink(cached("tools/terragrunt/bin/terragrunt"), project.outside("bin/terragrunt")).unwrap();
    project.write("first/main.tf", r#"output "word" { value = "belayed" }"#);
    project.write("first/terragrunt.hcl", "");
    project.write("second/main.tf", "variable \"word\" {}\noutput \"echo\" { value = var.word }");
    let dependency = r#"dependency "first" { config_path = "../first" }
                        inputs = { word = dependency.first.outputs.word }"#;
    project.write("second/terragrunt.hcl", dependency);

    // Terragrunt picks its engine by trying `tofu`, which is not installed.
    project.command(&format!("tfbelay -- {APPLY}")).run().expect_code(0).expect_text(r#"echo = "belayed""#);
}
