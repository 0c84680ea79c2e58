//! `--converge`: after a successful apply, a new plan must be empty.

use super::{RETRY, cloud::Cloud, said};
use crate::support::{Engine::*, *};

const VALUE: &str = "hunter2";

/// `churn` wants replacing on every apply. `steady` needs a variable.
fn cloud(engine: Engine) -> Cloud {
    let cloud = Cloud::new(engine);
    let churn = cloud.object("churn", "objects", &format!(r#"content = "{VALUE} ${{uuid()}}""#));
    let steady = cloud.object("steady", "objects", "content = var.text");
    cloud.project.configure(&[&churn, &steady, r#"variable "text" {}"#]);
    cloud
}

fn what_never_settles_is_applied_once_and_named(engine: Engine, options: &str, saved_plan: bool) {
    let cloud = cloud(engine);
    if saved_plan {
        cloud.project.bare("plan -out=saved -var text=a").run().expect_code(0);
    }
    let args = if saved_plan { "apply saved" } else { "apply -auto-approve -var text=a" };

    let finished = cloud.project.belay(&format!("--converge {options}"), args).run().expect_code(123);

    assert_eq!((cloud.calls("apply").len(), cloud.created()), (1, vec!["churn".into(), "steady".into()]));
    for text in [said(&finished), finished.report()["unsettled"].to_string()] {
        assert!(["local_file.churn", "replace", "content"].iter().all(|word| text.contains(word)), "{text}");
        assert!(!text.contains("steady") && !text.contains(VALUE), "{text}");
    }
}
crate::cases!(what_never_settles_is_applied_once_and_named:
    terraform(Terraform, "", false),
    opentofu(OpenTofu, "", false),
    terraform_0_12(Terraform0_12, "", false),
    with_retries(Terraform, RETRY, false),
    from_a_saved_plan(Terraform, "", true),
);

fn only_what_was_applied_is_judged(plan: Option<&str>, apply: &str) {
    let cloud = cloud(Terraform);
    cloud.project.write("values.tfvars", r#"text = "a""#);
    plan.map(|args| cloud.project.bare(args).run().expect_code(0));

    let finished = cloud.project.belay("--converge", apply).run().expect_code(0);

    assert_eq!(cloud.created(), ["steady"]);
    assert_eq!(cloud.calls("plan").len(), 1 + usize::from(plan.is_some()));
    assert!(!finished.stdout.contains("No changes"), "the second plan is on stdout\n{finished}");
}
crate::cases!(only_what_was_applied_is_judged:
    targets(None, "apply -auto-approve -var-file values.tfvars -target local_file.steady"),
    state_out(None, "apply -auto-approve -var text=a -target=local_file.steady -state=in -state-out=out"),
    a_replacement_asked_for(None, "apply -auto-approve -var text=a -target=local_file.steady -replace=local_file.steady"),
    a_saved_plans_targets(Some("plan -out=saved -var text=a -target=local_file.steady"), "apply saved"),
);

#[test]
fn a_destroy_has_converged_when_nothing_is_left() {
    let project = Project::with_files(Terraform, 2);
    project.bare("apply -auto-approve").run().expect_code(0);

    project.belay("--converge", "apply -destroy -auto-approve").run().expect_code(0);

    assert_eq!(project.objects(), [].into());
}

#[test]
fn a_plan_that_fails_is_no_proof() {
    let cloud = cloud(Terraform);
    cloud.before("plan", 1, "echo 'resource {' >broken.tf");

    cloud.project.belay("--converge", "apply -auto-approve -var text=a").run().expect_code(123);
}

#[test]
fn the_second_plan_is_stopped_like_any_other_run() {
    let (cloud, backend) = (Cloud::new(Terraform), Backend::start());
    let project = &cloud.project;
    let (stuck, fifo) = (project.stuck("stuck"), project.outside("stuck.fifo"));
    project.configure(&[&backend.config(), &project.files("f", 2)]);
    // Reading the FIFO never ends.
    project.write("../read.tf", format!(r#"data "local_file" "read" {{ filename = {fifo:?} }}"#));
    cloud.before("plan", 1, "cp ../read.tf .");
    let mut job = project.belay("--converge", "apply -auto-approve").spawn();
    stuck.wait_until_blocking(&mut job);

    CiStop::concourse().replay(&mut job).in_time().expect_code(143);

    job.wait_for_all();
    project.assert_nothing_lost(&backend.state());
    assert_eq!(backend.lock(), None);
}
