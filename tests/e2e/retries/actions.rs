//! Terraform's `action` blocks. The state does not record them, so a second apply cannot resume them.

use super::{RETRY, attempts, cloud::Cloud};
use crate::support::Engine::*;

const INVOKE: &str = "-invoke=action.local_command.a";
const TRIGGER: &str = "lifecycle {
                         action_trigger {
                           events  = [after_create]
                           actions = [action.local_command.a]
                         }
                       }";
const FAILS_ONCE: &str =
    "test -e tried || { touch tried; echo 'ThrottlingException: Rate exceeded' >&2; exit 1; }";

fn action(script: &str) -> String {
    format!(
        r#"action "local_command" "a" {{
             config {{
               command   = "sh"
               arguments = ["-c", {script:?}]
             }}
           }}"#
    )
}

/// `local_file.x`, whose create triggers an action that runs `script`.
fn triggering(script: &str) -> Cloud {
    let cloud = Cloud::new(Terraform);
    cloud.project.configure(&[&action(script), &cloud.object("x", "objects", TRIGGER)]);
    cloud
}

fn a_failed_action_fails_the_run(plan: Option<&str>, apply: &str) {
    let cloud = triggering(FAILS_ONCE);
    if let Some(flags) = plan {
        cloud.project.bare(&format!("plan -out=saved {flags}")).run().expect_code(0);
    }

    let finished = cloud.project.belay(RETRY, apply).run().expect_code(1).expect_said("an action failed");

    assert_eq!(attempts(&finished), 1);
}
crate::cases!(a_failed_action_fails_the_run:
    after_a_create(None, "apply -auto-approve"),
    as_json(None, "apply -auto-approve -json"),
    from_a_saved_invoke(Some(INVOKE), "apply saved"),
);

#[test]
fn an_apply_with_actions_is_not_retried_for_another_error() {
    let cloud = Cloud::new(Terraform);
    let throttled = cloud.refused("x", super::cloud::THROTTLED, 1, TRIGGER);
    cloud.project.configure(&[&action("true"), &throttled]);

    cloud.project.belay(RETRY, "apply -auto-approve").run().expect_code(1).expect_said("invokes actions");

    assert_eq!(cloud.calls("apply").len(), 1);
}

#[test]
fn an_invoke_has_nothing_to_converge_on() {
    let cloud = triggering("touch invoked");

    cloud.project.belay("--converge", &format!("apply -auto-approve {INVOKE}")).run().expect_code(0);

    assert!(cloud.project.path("invoked").exists());
    assert_eq!(cloud.calls("plan").len(), 0);
}

fn what_an_action_prints_is_not_the_engines(saved_plan: bool) {
    let cloud = triggering(
        "echo 'aws_instance.a: Creating...'; echo 'aws_instance.b: Creation complete after 1s [id=i-1]'",
    );
    if saved_plan {
        cloud.project.bare("plan -out=saved").run().expect_code(0);
    }
    let apply = if saved_plan { "apply saved" } else { "apply -auto-approve" };

    let report = cloud.project.belay("", apply).run().expect_code(0).expect_text("[id=i-1]").report();

    assert!(report.untracked().is_empty() && report.uncertain().is_empty(), "{report}");
}
crate::cases!(what_an_action_prints_is_not_the_engines: with_its_plan(false), from_a_saved_plan(true));
