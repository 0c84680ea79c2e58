//! With a journal, an apply that goes well does what the bare engine's does.

use super::*;
use crate::support::{Engine::*, Storage::*};

/// Objects of two providers, some in a module, with known ids so that two runs can be compared.
fn varied_project(engine: Engine) -> Project {
    let project = Project::new(engine);
    project.write(
        "part/main.tf",
        r#"resource "local_file" "inner" {
        filename = "made/inner"
        content  = "inner"
    }"#,
    );
    project.configure(&[r#"module "part" { source = "./part" }
        resource "random_integer" "n" {
          for_each = toset(["a b", "é\"]"])
          min      = 1
          max      = 1000
          seed     = each.key
        }
        resource "local_file" "outer" {
          count    = 12
          filename = "made/${count.index}"
          content  = "${random_integer.n["a b"].result} ${count.index}"
        }"#]);
    project
}

fn the_state_and_the_output_are_the_bare_engines(engine: Engine, args: &str) {
    let project = varied_project(engine);
    let outcome = |launch: Launch| {
        if args.contains("saved") {
            project.bare("plan -out=saved").run().expect_code(0);
        }
        let finished = launch.run().expect_code(0);
        let resources = project.state("terraform.tfstate").0["resources"].clone();
        assert_eq!(Project::files_under(&project.path("made")).len(), 13);
        fs::remove_dir_all(project.path("made")).unwrap();
        fs::remove_file(project.path("terraform.tfstate")).unwrap();
        // Progress comes in any order, with times in it.
        let is_fixed = |line: &&str| !line.contains("reating...") && !line.contains("complete after");
        let lines: Vec<_> =
            without_slow_calls(&finished.stdout).lines().filter(is_fixed).map(str::to_owned).collect();
        (resources, lines, without_slow_calls(&finished.stderr))
    };
    assert_eq!(outcome(project.belay("--journal", args)), outcome(project.bare(args)));
    assert!(Project::files_under(&project.run_dir()).keys().all(|path| !path.ends_with("journal")));
    assert_eq!(fs::read_dir(project.outside("tmp")).unwrap().count(), 0, "sockets are left");
}
crate::cases!(the_state_and_the_output_are_the_bare_engines:
    terraform(Terraform, APPLY),
    opentofu_from_a_saved_plan(OpenTofu, "apply saved"),
    terraform_1_5(Terraform1_5, APPLY),
);

#[test]
fn providers_work_in_the_directory_that_chdir_names() {
    let project = varied_project(OpenTofu);
    let launch = project.belay("--journal", "-chdir=work apply -auto-approve -json").dir("..");
    launch.run().expect_code(0).expect_silence();
    assert_eq!(project.read("made/inner"), "inner");
}

#[test]
fn the_plans_providers_are_retired_and_each_alias_keeps_one_process() {
    let stack = Stack::new(Terraform, Local, 1);
    let aliased = stack.files("g", 1).replace("count ", "provider = local.second\n count ");
    stack.write("alias.tf", format!("provider \"local\" {{ alias = \"second\" }}\n{aliased}"));
    let mut job = stack.start("--journal");
    job.wait_for_count("Creation complete", 2);
    job.wait_for("one provider for each alias", |job| providers_running(job) == 2);
    stack.stuck.release();
    job.wait_for_all().expect_code(0);
}

#[test]
fn each_of_terragrunts_units_gets_a_journal() {
    let mut project = Project::new(OpenTofu);
    let units = Units::new(&project);
    project.find_providers_offline();
    let mut job = project
        .command("tfbelay --journal -- terragrunt run --all --non-interactive apply")
        .reporting()
        .spawn();
    units.wait_until_blocking(&mut job);
    assert_eq!(["network 9", "storage 9"].map(|content| project.run_files_with("journal", content)), [1, 1]);
    units.release();
    job.wait_for_all().expect_code(0).expect_not_told("no-journal");
}

#[test]
fn providers_logs_go_where_the_engine_would_put_them() {
    const FROM_THE_PROVIDER: &str = "[DEBUG] provider.terraform-provider-local_v2.9.0: ";
    let mut project = Project::with_files(Terraform, 1);
    project.use_engine_defaults();
    let logging = |args| project.belay("--journal", args).env("TF_LOG_PROVIDER", "debug");
    let finished = logging(APPLY).run().expect_code(0).expect_no_text("[TRACE]");
    assert!(finished.stderr.contains(FROM_THE_PROVIDER), "{finished}");

    logging("destroy -auto-approve").env("TF_LOG_PATH", "log").run().expect_code(0).expect_no_text("[DEBUG]");
    assert!(project.read("log").contains(FROM_THE_PROVIDER));
}
