//! tfbelay guards the very file that the engine writes, however that is chosen.

use crate::support::{Engine::*, *};

/// Paths are relative to the directory that tfbelay starts in.
#[derive(Clone, Copy)]
struct Layout {
    engine: Engine,
    module: &'static str,
    /// The body of a `backend "local"` block.
    backend: Option<&'static str>,
    env: &'static [(&'static str, &'static str)],
    /// Engine commands to run first, after `init`.
    prepare: &'static [&'static str],
    command: &'static str,
    input: &'static str,
    output: Option<&'static str>,
}

const PLAIN: Layout = Layout {
    engine: Terraform,
    module: ".",
    backend: None,
    env: &[],
    prepare: &[],
    command: "apply -auto-approve",
    input: "terraform.tfstate",
    output: None,
};
const IN_OUT: Layout = Layout { input: "s/in.json", output: Some("s/out.json"), ..PLAIN };
const BLUE: Layout =
    Layout { prepare: &["workspace new blue"], input: "terraform.tfstate.d/blue/terraform.tfstate", ..PLAIN };

/// The crash happens only if the engine has locked the expected output, so the engine checks each layout.
fn the_state_is_found(layout: Layout) {
    let mut project = Project::new(layout.engine);
    let output = layout.output.unwrap_or(layout.input);
    let backend = layout.backend.map(|body| format!("terraform {{\n backend \"local\" {{\n{body}\n}}\n}}"));
    let config = [blocks::FIRST, &blocks::crash(&project.path(output)), &backend.unwrap_or_default()];
    project.write(&format!("{}/main.tf", layout.module), config.join("\n"));
    layout.env.iter().for_each(|(name, value)| project.set_env(name, value));
    for args in layout.backend.map(|_| "init").iter().chain(layout.prepare) {
        project.bare(args).dir(layout.module).without_env("TF_CLI_ARGS").run().expect_code(0);
    }
    project.write(layout.input, blocks::state("one", 5));

    let finished = project.belay("", layout.command).run().expect_code(137);
    assert_ne!(project.read(output), "", "{finished}");
    assert_eq!(project.state(output).ids()["terraform_data.first"], "first-id");
    let mut states = Project::files_under(&project.path(""));
    states.retain(|path, bytes| {
        let is_ours = [output, layout.input].iter().any(|name| *path == project.path(name));
        !is_ours
            && path.extension().is_none_or(|it| it != "backup")
            && bytes.windows(8).any(|it| it == b"first-id")
    });
    assert!(states.is_empty(), "state was written elsewhere too: {:?}", states.keys());
}
crate::cases!(the_state_is_found:
    by_default(PLAIN),
    by_default_on_opentofu(Layout { engine: OpenTofu, ..PLAIN }),
    from_state_alone(Layout { command: "apply -auto-approve -state=s/in.json", output: None, ..IN_OUT }),
    from_state_out_alone(Layout { command: "apply -auto-approve -state-out=out", output: Some("out"), ..PLAIN }),
    with_equals_signs(Layout { command: "apply -auto-approve -state=s/in.json -state-out=s/out.json", ..IN_OUT }),
    with_spaces(Layout { command: "apply -state s/in.json -state-out s/out.json -auto-approve", ..IN_OUT }),
    with_two_dashes(Layout { command: "apply --state=s/in.json --state-out s/out.json --auto-approve", ..IN_OUT }),
    with_two_dashes_on_opentofu(Layout {
        engine: OpenTofu, command: "apply --state s/in.json --state-out=s/out.json -auto-approve", ..IN_OUT
    }),
    from_the_last_of_two_flags(Layout {
        command: "apply -auto-approve -state=no -state-out=no -state=s/in.json -state-out=s/out.json", ..IN_OUT
    }),
    with_empty_flags(Layout { command: "apply -auto-approve -state= -state-out=", ..PLAIN }),
    past_a_value_that_looks_like_a_flag(Layout { command: "apply -auto-approve -backup -state=no.backup", ..PLAIN }),
    without_a_backup(Layout { command: "apply -auto-approve -backup=-", ..PLAIN }),
    after_chdir(Layout {
        module: "m", command: "-chdir=m apply -auto-approve", input: "m/terraform.tfstate", ..PLAIN
    }),
    relative_to_chdir(Layout {
        module: "m", command: "-chdir=m apply -auto-approve -state=../s/in.json -state-out=../s/out.json", ..IN_OUT
    }),
    from_tf_cli_args(Layout { env: &[("TF_CLI_ARGS", "-state=s/in.json -state-out s/out.json")], ..IN_OUT }),
    from_quoted_tf_cli_args(Layout {
        env: &[("TF_CLI_ARGS_apply", r#"-state="my dir/in" -state-out=my\ dir/'o ut'"#)],
        input: "my dir/in", output: Some("my dir/o ut"), ..PLAIN
    }),
    from_the_general_variable_over_the_command_s(Layout {
        env: &[("TF_CLI_ARGS_apply", "-state=no -state-out=s/out.json"), ("TF_CLI_ARGS", "-state=s/in.json")],
        ..IN_OUT
    }),
    from_the_command_line_over_the_variables(Layout {
        env: &[("TF_CLI_ARGS", "-state=no -state-out=s/out.json")],
        command: "apply -auto-approve -state=s/in.json", ..IN_OUT
    }),
    despite_another_command_s_variable(Layout { env: &[("TF_CLI_ARGS_destroy", "-state=no")], ..PLAIN }),
    in_the_selected_workspace(BLUE),
    in_the_selected_workspace_on_opentofu(Layout { engine: OpenTofu, ..BLUE }),
    from_tf_workspace(Layout { env: &[("TF_WORKSPACE", "blue")], prepare: &[], ..BLUE }),
    with_an_empty_tf_workspace(Layout { env: &[("TF_WORKSPACE", "")], ..BLUE }),
    back_in_the_default_workspace(Layout { prepare: &["workspace new blue", "workspace select default"], ..PLAIN }),
    from_state_in_a_workspace(Layout { command: "apply -auto-approve -state=s/in.json", input: "s/in.json", ..BLUE }),
    from_the_backend_s_path(Layout { backend: Some(r#"path = "s/in.json""#), input: "s/in.json", ..PLAIN }),
    from_state_over_the_backend_s_path(Layout {
        backend: Some(r#"path = "no""#), command: "apply -auto-approve -state=s/in.json", input: "s/in.json", ..PLAIN
    }),
    from_backend_config(Layout {
        backend: Some(""), prepare: &["init -reconfigure -backend-config=path=s/in.json"], input: "s/in.json", ..PLAIN
    }),
    in_a_workspace_despite_the_backend_s_path(Layout { backend: Some(r#"path = "no""#), ..BLUE }),
    from_workspace_dir(Layout {
        backend: Some(r#"workspace_dir = "spaces""#), input: "spaces/blue/terraform.tfstate", ..BLUE
    }),
    through_tf_data_dir(Layout {
        module: "m", backend: Some(r#"workspace_dir = "spaces""#), env: &[("TF_DATA_DIR", "../data")],
        command: "-chdir=m apply -auto-approve", input: "m/spaces/blue/terraform.tfstate", ..BLUE
    }),
);

/// The plan's backend wins over the data directory's.
fn a_saved_plan_brings_its_own_backend(engine: Engine) {
    let project = Project::new(engine);
    let backend = "terraform {\n backend \"local\" {}\n}";
    project.write("main.tf", [blocks::FIRST, &blocks::crash(&project.path("planned")), backend].join("\n"));
    project.write("planned", blocks::state("one", 5));
    project.bare("init -backend-config=path=planned").run().expect_code(0);
    project.bare("plan -out=saved").run().expect_code(0);
    project.bare("init -reconfigure -backend-config=path=other").run().expect_code(0);
    project.belay("", "apply saved").run().expect_code(137);
    assert_eq!(project.state("planned").ids()["terraform_data.first"], "first-id");
    assert!(!project.path("other").exists());
}
crate::cases!(a_saved_plan_brings_its_own_backend: terraform(Terraform), opentofu(OpenTofu));

fn the_files_of_a_remote_backend_are_not_local_state(engine: Engine) {
    let stack = Stack::new(engine, Storage::Http, 2);
    // What a migration leaves behind, which would be refused if it were the state.
    stack.write("terraform.tfstate", "");
    stack.write("terraform.tfstate.backup", blocks::state("old", 3));
    stack.write("ignored.tfstate", "not a state");
    let before = Project::files_under(&stack.path(""));
    let mut job = stack
        .start_with(stack.belay("--no-journal", "apply -auto-approve -state=ignored.tfstate -state-out=out"));
    job.kill_engine();
    job.wait_for_all().expect_code(137);
    assert_eq!(Project::files_under(&stack.path("")), before);
}
crate::cases!(the_files_of_a_remote_backend_are_not_local_state: terraform(Terraform), opentofu(OpenTofu));

#[test]
fn state_rm_with_a_state_flag_is_local_even_on_a_remote_backend() {
    let stack = Stack::new(Terraform, Storage::Http, 1);
    stack.write("copy.tfstate", blocks::state("one", 4));
    stack.fake_engine(": > copy.tfstate; kill -9 $$");
    stack.belay("", "state rm -state=copy.tfstate a.b").run().expect_code(137);
    assert_eq!(stack.read("copy.tfstate"), blocks::state("one", 4));
}

#[test]
fn a_directory_whose_name_is_not_utf_8_is_refused_and_not_left_unguarded() {
    let project = Project::new(Terraform);
    let crash = blocks::script("crash", ": > terraform.tfstate; kill -9 $PPID");
    project.write("m/main.tf", [blocks::FIRST, &crash].join("\n"));
    project.write("m/terraform.tfstate", blocks::state("one", 5));
    let script = r"mv m $'caf\xe9'; tfbelay terraform -chdir=$'caf\xe9' apply -auto-approve; code=$?; mv caf* m; exit $code";
    project.shell(script).run().expect_code(125).expect_said("UTF-8");
    assert_eq!(project.state("m/terraform.tfstate").ids()["terraform_data.first"], "first-id");
}
