//! tfbelay called through a link named `terraform` or `tofu`.

use std::os::unix::fs::symlink;

use super::{assert_comes_down_whole, remote_stack};
use crate::support::{Engine::*, *};

/// Puts the link first on the PATH, where it will find itself.
fn link(project: &Project) {
    symlink(TFBELAY, project.outside("bin").join(project.engine.name())).unwrap();
}

fn output_is_the_engines_byte_for_byte(engine: Engine) {
    let project = Project::new(engine);
    project.configure(&[r#"output "text" { value = "naïve\r\n\u001b[0m ::error::" }"#]);
    project.bare("apply -auto-approve").run().expect_code(0);
    let commands =
        ["-version", "--version", "-help", "output -json", "output -raw text", "recover", "plan", ""];
    let outcome = |it: Finished| (it.code, without_slow_calls(&it.stdout), without_slow_calls(&it.stderr));
    let run_all = || commands.map(|args| outcome(project.bare(args).run()));
    let bare = run_all();

    link(&project);

    assert_eq!(run_all(), bare);
}
crate::cases!(output_is_the_engines_byte_for_byte: terraform(Terraform), opentofu(OpenTofu));

#[test]
fn the_environment_configures_it() {
    let stack = remote_stack(Terraform);
    link(&stack);
    let apply = stack.bare("apply -auto-approve").env("TFBELAY_RUN_DIR", "../runs");
    let mut job = stack.start_with(apply.reporting());

    CiStop::concourse().replay(&mut job).in_time().expect_code(143);

    assert_comes_down_whole(&stack, &mut job);
    stack.recover("--run-dir ../runs").run().expect_code(123);
}

fn a_link_or_a_copy_on_the_path_is_not_taken_for_the_engine(line: &str) {
    let mut project = Project::with_files(Terraform, 1);
    link(&project);
    project.shell(&format!("mkdir ../copy; cp '{TFBELAY}' ../copy/terraform")).run().expect_code(0);
    project.prepend_path(project.outside("copy"));

    project.command(line).run().expect_code(0);

    project.assert_nothing_lost(&project.state("terraform.tfstate"));
}
crate::cases!(a_link_or_a_copy_on_the_path_is_not_taken_for_the_engine:
    alone("terraform apply -auto-approve"),
    under_tfbelay("tfbelay -- terraform apply -auto-approve"),
    in_a_script("tfbelay -- sh -c 'terraform apply -auto-approve'"),
);

#[test]
fn a_link_with_no_engine_behind_it_says_so() {
    let project = Project::new(Terraform);
    symlink(TFBELAY, project.outside("bin/tofu")).unwrap();

    project.command("tofu apply").run().expect_code(127).expect_text("tofu");
}
