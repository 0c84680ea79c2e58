//! A job is aborted at the approval prompt, and the file that it uploads afterwards must not be empty.

use crate::support::{Engine::*, Signal::*, *};

#[derive(Clone, Copy)]
enum Abort {
    TermEntry,
    TermEverything,
    KillEngine,
}
use Abort::*;

const ABORTS: [Abort; 3] = [TermEntry, TermEverything, KillEngine];

fn abort_at_the_prompt(launch: Launch, abort: Abort) -> Finished {
    let mut job = launch.spawn();
    job.wait_for_text("Enter a value");
    match abort {
        TermEntry => job.signal(SIGTERM),
        TermEverything => job.signal_everything(SIGTERM),
        KillEngine => job.kill_engine(),
    }
    let finished = job.wait_for_all();
    assert_ne!(finished.code, 0, "{finished}");
    finished.expect_no_text("Two interrupts received")
}

/// A project whose state has one file, and whose configuration asks for two.
fn with_work_to_do(engine: Engine, state: &str) -> Project {
    let project = Project::with_files(engine, 1);
    project.bare(&format!("apply -auto-approve -state {state}")).run().expect_code(0);
    project.write("main.tf", project.files("f", 2));
    project
}

const APPLY: &str = "apply -state in.tfstate -state-out out.tfstate";

fn the_bare_engine_leaves_an_empty_output(engine: Engine) {
    let project = with_work_to_do(engine, "in.tfstate");
    let mut job = project.bare(APPLY).spawn();
    job.wait_for_text("Enter a value");
    job.kill_everything();
    assert_eq!(project.read("out.tfstate"), "");
}
crate::cases!(the_bare_engine_leaves_an_empty_output: terraform(Terraform), opentofu(OpenTofu));

fn the_output_equals_the_input(engine: Engine, abort: Abort) {
    let project = with_work_to_do(engine, "in.tfstate");
    let input = project.read("in.tfstate");
    let finished = abort_at_the_prompt(project.belay("", APPLY), abort);
    assert_eq!(project.read("in.tfstate"), input);
    assert_eq!(project.read("out.tfstate"), input, "{finished}");
    let report = finished.expect_code(if matches!(abort, KillEngine) { 137 } else { 143 }).report();
    assert!(report.untracked().is_empty() && report.uncertain().is_empty(), "{report}");
    project.command("tfbelay check out.tfstate").run().expect_code(0);
}
crate::cases!(the_output_equals_the_input:
    terraform_0_11_term(Terraform0_11, TermEntry),
    terraform_0_11_term_everything(Terraform0_11, TermEverything),
    terraform_0_11_kill(Terraform0_11, KillEngine),
    terraform_0_12_term(Terraform0_12, TermEntry),
    terraform_1_5_kill(Terraform1_5, KillEngine),
    terraform_term(Terraform, TermEntry),
    terraform_term_everything(Terraform, TermEverything),
    terraform_kill(Terraform, KillEngine),
    opentofu_term(OpenTofu, TermEntry),
    opentofu_term_everything(OpenTofu, TermEverything),
    opentofu_kill(OpenTofu, KillEngine),
);

fn the_default_state_is_as_it_was(engine: Engine) {
    let project = with_work_to_do(engine, "terraform.tfstate");
    let before = project.read("terraform.tfstate");
    for abort in ABORTS {
        let finished = abort_at_the_prompt(project.belay("", "apply"), abort);
        assert_eq!(project.read("terraform.tfstate"), before, "{finished}");
    }
}
crate::cases!(the_default_state_is_as_it_was:
    terraform_0_11(Terraform0_11), terraform(Terraform), opentofu(OpenTofu));

fn a_first_run_leaves_no_empty_file(engine: Engine) {
    let project = Project::with_files(engine, 1);
    for abort in ABORTS {
        for args in ["apply", APPLY] {
            let finished = abort_at_the_prompt(project.belay("", args), abort);
            for name in ["terraform.tfstate", "in.tfstate", "out.tfstate"] {
                let is_empty = project.path(name).metadata().is_ok_and(|file| file.len() == 0);
                assert!(!is_empty, "{name} is empty\n{finished}");
            }
        }
    }
}
crate::cases!(a_first_run_leaves_no_empty_file:
    terraform_0_11(Terraform0_11), terraform(Terraform), opentofu(OpenTofu));

/// The upload step runs after a failure too, and must find the state there as well.
fn a_failed_or_declined_apply_leaves_the_input_as_its_output(engine: Engine) {
    let project = with_work_to_do(engine, "in.tfstate");
    let mut job = project.belay("", APPLY).spawn();
    job.send("no\n");
    job.wait().expect_code(1);
    assert_eq!(project.read("out.tfstate"), project.read("in.tfstate"));

    std::fs::remove_file(project.path("out.tfstate")).unwrap();
    project.write("broken.tf", "resource {");
    project.belay("", APPLY).run().expect_code(1).report().expect("/outcome", "failed");
    assert_eq!(project.read("out.tfstate"), project.read("in.tfstate"));
}
crate::cases!(a_failed_or_declined_apply_leaves_the_input_as_its_output:
    terraform_0_11(Terraform0_11), terraform(Terraform), opentofu(OpenTofu));

fn an_apply_with_nothing_to_do_still_has_an_output(engine: Engine) {
    let project = with_work_to_do(engine, "in.tfstate");
    project.write("main.tf", project.files("f", 1));
    project.belay("", &format!("{APPLY} -auto-approve")).run().expect_code(0);
    assert_eq!(project.state("out.tfstate").ids(), project.state("in.tfstate").ids());
}
crate::cases!(an_apply_with_nothing_to_do_still_has_an_output: terraform(Terraform), opentofu(OpenTofu));
