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

/// One unit's backend can be reached only with a variable that its `extra_arguments` set.
#[test]
fn report_and_recover_find_each_unit_on_a_new_machine() {
    let mut project = Project::new(Terraform);
    let units = Units::new(&project);
    project.find_providers_offline();
    let url = units.backends().next().unwrap().url();
    let module = project.read("network/main.tf");
    let is_address = |line: &&str| line.trim_start().starts_with("address");
    assert_eq!(module.lines().filter(is_address).count(), 1, "{module}");
    project.write(
        "network/main.tf",
        module.lines().filter(|line| !is_address(line)).collect::<Vec<_>>().join("\n"),
    );
    let address = module.lines().find(is_address).unwrap().split('"').nth(1).unwrap();
    assert!(address.starts_with(&url));
    let extra = format!(
        r#"terraform {{
             extra_arguments "backend" {{
               commands = ["init", "apply"]
               env_vars = {{ TF_HTTP_ADDRESS = "{address}" }}
             }}
           }}"#
    );
    project.write("network/terragrunt.hcl", extra);
    project.set_env("TFBELAY_STORE", format!("file://{}", project.outside("store").display()));
    let mut job = project.command(&format!("tfbelay --lease 10s -- {APPLY}")).spawn();
    units.wait_until_blocking(&mut job);
    job.kill_everything();
    for gone in ["../state/tfbelay", "network/.terragrunt-cache", "storage/.terragrunt-cache"] {
        std::fs::remove_dir_all(project.path(gone)).unwrap();
    }

    let listed = project.report("");
    let named: Vec<_> = listed["runs"].as_array().unwrap().iter().map(|run| run["unit"].clone()).collect();
    assert_eq!(
        named,
        ["network", "storage"].map(|unit| project.path(unit).display().to_string()),
        "{listed}"
    );

    let recovered =
        project.recover("--no-block-on-loss").run().expect_code(123).expect_not_told("terragrunt-failed");
    units.assert_came_down_whole(&project, &recovered.report());
}

#[test]
fn a_recover_that_cannot_prepare_a_unit_fails() {
    let project = Project::new(Terraform);
    symlink(cached("tools/terragrunt/bin/terragrunt"), project.outside("bin/terragrunt")).unwrap();
    project.write("app/terragrunt.hcl", r#"terraform { source = "../no-such-module" }"#);

    let store = format!("--store file://{}", project.outside("store").display());

    project.recover(&store).run().expect_code(123).expect_told("unit-not-searched");
}
