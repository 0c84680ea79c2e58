//! When all is well, the streams, the exit code and the engine's surroundings are as they are bare.

use crate::support::{Engine::*, *};

fn project(engine: Engine) -> Project {
    let project = Project::new(engine);
    project.write("terraform.tfstate", blocks::state("one", 1));
    let second = "resource \"terraform_data\" \"second\" { input = \"naïve ✓\" }\noutput \"o\" { value = 1 }";
    project.write("main.tf", [blocks::FIRST, second].join("\n"));
    project
}

#[track_caller]
fn assert_same(bare: &Finished, supervised: &Finished) {
    assert_eq!(without_slow_calls(&supervised.stdout), without_slow_calls(&bare.stdout));
    assert_eq!(without_slow_calls(&supervised.stderr), without_slow_calls(&bare.stderr));
    assert_eq!(supervised.code, bare.code);
}

fn streams_and_exit_code_are_the_engine_s(engine: Engine) {
    let project = project(engine);
    for (args, code) in [
        ("plan", 0),
        ("plan -detailed-exitcode", 2),
        ("plan -var undeclared=1", 1),
        ("apply", 1),
        ("apply -no-such-flag", 1),
        ("apply absent.plan", 1),
        ("apply -help", 0),
        ("state rm a.b", 1),
        ("-chdir=absent apply", 1),
        ("no-such-command", 1),
    ] {
        let bare = project.bare(args).run().expect_code(code);
        assert_same(&bare, &project.belay("", args).run());
    }
}
crate::cases!(streams_and_exit_code_are_the_engine_s: terraform(Terraform), opentofu(OpenTofu));

#[test]
fn bytes_and_their_order_on_one_stream_are_kept() {
    let project = Project::new(Terraform);
    project.fake_engine(
        r#"for i in $(seq 300); do echo "out $i"; echo "err $i" >&2; done; printf '\0\377\r\033[1mend'"#,
    );
    let digest = |prefix: &str| project.shell(&format!("{prefix} terraform apply 2>&1 | od -c")).run().stdout;
    assert!(digest("").contains("377"));
    assert_eq!(digest("tfbelay"), digest(""));
}

#[test]
fn output_is_appended_to_a_log_file() {
    let project = project(Terraform);
    let log = |prefix: &str| {
        project
            .shell(&format!("{{ echo before; {prefix} terraform plan; echo after; }} > log 2>&1; cat log"))
            .run()
    };
    assert_same(&log(""), &log("tfbelay"));
}

fn prompts_appear_at_once_and_read_stdin(engine: Engine) {
    let project = Project::with_files(engine, 1);
    project.write("variable.tf", r#"variable "name" {}"#);
    let mut job = project.belay("", "apply").spawn();
    job.wait_for_text("Enter a value");
    job.send("anything\n");
    job.wait_for_count("Enter a value", 2);
    job.send("yes\n");
    job.wait().expect_code(0).expect_silence();
    assert_eq!(project.objects().len(), 1);
}
crate::cases!(prompts_appear_at_once_and_read_stdin:
    terraform_0_11(Terraform0_11), terraform(Terraform), opentofu(OpenTofu));

/// As in `while read stack; do terraform apply …; done < stacks`. The helper calls must not read it either.
#[test]
fn input_that_the_engine_leaves_is_left_for_the_next_command() {
    let stack = Stack::new(OpenTofu, Storage::Http, 1);
    stack.stuck.release();
    let script = "echo next | { tfbelay tofu apply -auto-approve > /dev/null; cat; }";
    assert_eq!(without_slow_calls(&stack.shell(script).run().output()), "next\n");
}

/// Such a file can be read only once, and it is the engine's to read.
fn a_var_file_may_be_a_process_substitution(engine: Engine) {
    let stack = Stack::new(engine, Storage::Http, 1);
    stack.stuck.release();
    stack.write("variable.tf", "variable \"v\" {}\noutput \"v\" { value = var.v }");
    let script = format!("tfbelay {} apply -auto-approve -input=false -var-file=<(echo v=42)", engine.name());
    stack.shell(&script).run().expect_code(0);
    assert_eq!(stack.saved_state().0["outputs"]["v"]["value"], 42);
}
crate::cases!(a_var_file_may_be_a_process_substitution: terraform(Terraform), opentofu(OpenTofu));

#[test]
fn the_engine_s_environment_umask_and_limits_are_the_caller_s() {
    let project = Project::new(Terraform);
    let survey =
        "{ umask; ulimit -a; pwd; env | grep -v -e ^TFBELAY_ -e ^_= -e ^E2E_ -e ^SHLVL= | sort; } > survey";
    project.write("main.tf", blocks::script("survey", survey));
    let seen = |prefix: &str| {
        let script = format!(
            "umask 027; {prefix} terraform apply -auto-approve > /dev/null
             cat survey; stat -c %a terraform.tfstate; rm terraform.tfstate"
        );
        project.shell(&script).run().expect_code(0)
    };
    assert_same(&seen(""), &seen("tfbelay"));
}

fn commands_that_write_no_state_just_run(engine: Engine) {
    let project = project(engine);
    project.write("broken/terraform.tfstate", "{");
    let before = Project::files_under(&project.outside(""));
    for args in [
        "",
        "version",
        "-version",
        "apply -v",
        "fmt -check -diff",
        "validate",
        "output -json",
        "show -json",
        "state list",
        "state pull",
        "workspace show",
        "-chdir=broken output",
    ] {
        let supervised = project.command(&format!("tfbelay {} {args}", engine.name())).run();
        assert_same(&project.bare(args).run(), &supervised);
    }
    assert_eq!(Project::files_under(&project.outside("")), before);
    assert!(!project.run_dir().exists());
}
crate::cases!(commands_that_write_no_state_just_run: terraform(Terraform), opentofu(OpenTofu));

#[test]
fn options_after_the_command_are_the_engine_s() {
    let project = Project::new(Terraform);
    project.fake_engine(r#"printf '[%s]' "$@""#);
    let finished = project.command("tfbelay terraform apply --timeout 0 --help '' -- 'a b'").run();
    assert_eq!(finished.expect_code(0).stdout, "[apply][--timeout][0][--help][][--][a b]");
}

#[test]
fn a_clean_apply_leaves_the_same_files_in_the_workspace() {
    let names = |prefix: &str| {
        let script = format!("{prefix} terraform apply -auto-approve > /dev/null && find . ../tmp | sort");
        project(Terraform).shell(&script).run().expect_code(0).stdout
    };
    assert_eq!(names("tfbelay"), names(""));
}

#[test]
fn an_output_that_looks_like_a_state_is_shown() {
    let project = Project::new(Terraform);
    let state =
        r#"{"version": 4, "terraform_version": "1.5.7", "serial": 2, "lineage": "l", "resources": []}"#;
    project.write("main.tf", format!("output \"o\" {{\n value = <<EOT\n{state}\nEOT\n}}\n"));
    let finished = project.belay("", "apply -auto-approve").run().expect_code(0);
    finished.expect_text(&format!("\n{state}\n")).expect_silence();
}
