//! Set-up actions and version managers that shadow the engine. The stand-ins treat signals, streams and exit
//! codes as the real ones' source does.

use super::{assert_comes_down_whole, remote_stack};
use crate::support::{Engine::*, *};

fn a_setup_actions_wrapper_is_passed_by(engine: Engine, line: &str) {
    let mut project = Project::with_files(engine, 1);
    project.on_github();
    project.install_setup_action();
    let plan = format!("{} plan -detailed-exitcode", engine.name());

    project.command(&line.replace("PLAN", &plan)).run().expect_code(2);

    assert!(!project.github_outputs().contains_key("stdout"));
    project.command(&plan).run().expect_code(0);
    assert!(project.github_outputs().contains_key("stdout"), "the wrapper is not in the way");
}
crate::cases!(a_setup_actions_wrapper_is_passed_by:
    terraform(Terraform, "tfbelay -- PLAN"),
    opentofu(OpenTofu, "tfbelay -- PLAN"),
    in_a_script(Terraform, "tfbelay -- bash -c 'PLAN'"),
);

/// tfenv and asdf.
const ENDS_IN_EXEC: &str = "#!/usr/bin/env bash\nexec 'ENGINE' \"$@\"\n";

/// tenv: two parents that swallow INT, and that copy stdout into the step's outputs on GitHub.
const STAYS_AS_PARENT: &str = r#"#!/usr/bin/env bash
set -o pipefail
trap : INT
(
  trap : INT
  if [ -z "$GITHUB_ACTIONS" ]; then
    'ENGINE' "$@"
  else
    'ENGINE' "$@" | (trap '' INT; exec tee -a "$RUNNER_TEMP/tenv-outputs")
  fi
  exit $?
)
exit $?
"#;

fn shadow(project: &Project, shim: &str) {
    project.write_executable("../bin/terraform", &shim.replace("ENGINE", Terraform.path().to_str().unwrap()));
}

fn a_version_manager_does_not_get_in_the_way_of_a_stop(shim: &str) {
    let stack = remote_stack(Terraform);
    shadow(&stack, shim);
    let mut job = stack.start_with(stack.belay("", "apply -auto-approve"));

    CiStop::concourse().replay(&mut job).in_time().expect_code(143);

    assert_comes_down_whole(&stack, &mut job);
}
crate::cases!(a_version_manager_does_not_get_in_the_way_of_a_stop:
    tfenv_and_asdf(ENDS_IN_EXEC), tenv(STAYS_AS_PARENT));

#[test]
fn tfbelays_own_reads_of_the_state_stay_out_of_tenvs_step_outputs() {
    let (mut project, backend) = (Project::new(Terraform), Backend::start());
    project.configure(&[&backend.config(), &project.files("f", 1)]);
    project.on_github();
    shadow(&project, STAYS_AS_PARENT);

    project.belay("", "apply -auto-approve").run().expect_code(0);

    let copied = project.read("../tmp/tenv-outputs");
    assert!(copied.contains("Apply complete") && !copied.contains("lineage"), "{copied}");
}
