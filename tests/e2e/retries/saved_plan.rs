//! A half-applied saved plan is planned again, and goes on only as far as it was approved.

use super::{
    RETRY,
    cloud::{Cloud, THROTTLED},
    said,
};
use crate::support::{Engine::*, *};

const SECRET: &str = "hunter2-from-a-variable";

/// `late` takes its content from a variable that only the plan was given, from a file, and from `early`.
fn planned(engine: Engine, refusals: usize, more: &str, plan_args: &str) -> Cloud {
    let cloud = Cloud::new(engine);
    let content = r#"content = "${var.secret} ${var.sizes[1]}"
                     file_permission = file("mode")
                     directory_permission = local_file.early.id == "" ? "0700" : "0755""#;
    let variables = r#"variable "secret" { sensitive = true }
                       variable "sizes" { type = list(number) }"#;
    let late = cloud.refused("late", THROTTLED, refusals, content);
    cloud.project.write("mode", "0600");
    cloud.project.configure(&[variables, &cloud.object("early", "objects", ""), &late, more]);
    let plan = format!("plan -out=saved -var secret={SECRET} -var sizes=[1,2] {plan_args}");
    cloud.project.bare(&plan).run().expect_code(0);
    cloud
}

fn what_is_left_is_applied_with_the_same_variables(engine: Engine) {
    let cloud = planned(engine, 2, "", "");

    cloud.project.belay(RETRY, "apply saved").run().expect_code(0).expect_no_text(SECRET);

    assert_eq!(cloud.created(), ["early", "late"]);
    assert_eq!(cloud.project.read(&format!("../{THROTTLED}/late")), format!("{SECRET} 2"));
    assert!(!cloud.project.read("../calls").lines().skip(2).any(|call| call.contains(SECRET)));
    let kept = [cloud.project.run_dir(), cloud.project.outside("tmp")].map(|it| Project::files_under(&it));
    for (path, bytes) in kept.iter().flatten() {
        let is_plan = bytes.starts_with(b"PK");
        assert!(!is_plan && !String::from_utf8_lossy(bytes).contains(SECRET), "{path:?} was left behind");
    }
}
crate::cases!(what_is_left_is_applied_with_the_same_variables: terraform(Terraform), opentofu(OpenTofu));

#[test]
fn with_state_out() {
    let cloud = planned(Terraform, 1, "", "-state=in.tfstate");

    cloud.project.belay(RETRY, "apply -state=in.tfstate -state-out=out.tfstate saved").run().expect_code(0);

    assert_eq!(cloud.created(), ["early", "late"]);
    assert_eq!(cloud.project.state("out.tfstate").addresses().len(), 2);
}

#[test]
fn on_a_remote_backend_and_with_outputs() {
    let backend = Backend::start();
    let output = r#"output "late" { value = local_file.late.filename }"#;
    let cloud = planned(Terraform, 1, &format!("{}\n{output}", backend.config()), "");

    cloud.project.belay(RETRY, "apply saved").run().expect_code(0);

    assert_eq!(cloud.created(), ["early", "late"]);
    assert!(backend.state().0["outputs"]["late"]["value"].is_string());
    assert_eq!(backend.lock(), None);
}

#[test]
fn what_the_plan_left_out_stays_out() {
    let cloud = planned(Terraform, 1, r#"resource "terraform_data" "other" {}"#, "-target=local_file.late");

    cloud.project.belay(RETRY, "apply saved").run().expect_code(0);

    let addresses = cloud.project.state("terraform.tfstate").addresses();
    assert_eq!(addresses, ["local_file.early".into(), "local_file.late".into()].into());
}

/// `change` happens between the first apply and the second plan.
fn a_change_that_nobody_approved_is_refused(engine: Engine, change: &str, named: &[&str]) {
    let cloud = planned(engine, 1, "", "");
    cloud.before("plan", 2, change);

    let finished = cloud.project.belay(RETRY, "apply saved").run().expect_no_text(SECRET);

    assert_ne!(finished.code, 0);
    assert_eq!((cloud.calls("apply").len(), cloud.created()), (1, vec!["early".into()]));
    let said = said(&finished);
    assert!(named.iter().all(|name| said.contains(name)), "{named:?} is not named\n{finished}");
    assert!(!said.contains("0666"), "a value is shown\n{finished}");
}
crate::cases!(a_change_that_nobody_approved_is_refused:
    another_value(Terraform, "printf 0666 >mode", &["local_file.late", "file_permission"]),
    another_value_on_opentofu(OpenTofu, "printf 0666 >mode", &["local_file.late", "file_permission"]),
    a_value_that_is_no_longer_known(
        Terraform,
        r#"sed -i 's/file("mode")/uuid() == "" ? "0600" : "0666"/' main.tf"#,
        &["local_file.late", "file_permission"]
    ),
    another_address(
        Terraform,
        r#"sed -i 's/local_file.early.id/terraform_data.new.id/' main.tf
           echo 'resource "terraform_data" "new" {}' >>main.tf"#,
        &["terraform_data.new"]
    ),
    a_second_create_of_a_finished_object(Terraform, "rm ../objects/early", &["local_file.early"]),
);

/// 0.12 does not record that a plan is for a destroy.
fn a_destroy_plan_is_finished(engine: Engine) {
    let cloud = Cloud::new(engine);
    let project = &cloud.project;
    project.write("call", format!("[ -e called ] && exit\ntouch called\necho '{THROTTLED}'\nexit 1\n"));
    let throttled = "provisioner \"local-exec\" {\n when = destroy\n command = \"sh call\"\n}";
    let last = cloud.object("last", "objects", throttled);
    project.configure(&[&last, &cloud.object("first", "objects", "depends_on = [local_file.last]")]);
    project.bare("apply -auto-approve").run().expect_code(0);
    project.bare("plan -destroy -out=saved").run().expect_code(0);

    project.belay(&format!("{RETRY} --converge"), "apply saved").run().expect_code(0);

    assert_eq!(project.objects(), [].into());
}
crate::cases!(a_destroy_plan_is_finished: terraform(Terraform), terraform_0_12(Terraform0_12));

#[test]
fn a_concise_apply_is_not_retried_since_nobody_knows_what_it_made() {
    let cloud = planned(OpenTofu, 1, "", "");

    cloud.project.belay(RETRY, "apply -concise saved").run().expect_code(1).expect_said("-concise");

    assert_eq!(cloud.calls("apply").len(), 1);
}
