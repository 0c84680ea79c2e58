//! Each create is journalled under its own address, however the engine's output reaches the run's directory.

use super::*;
use crate::support::Engine::*;

const COUNT: usize = 60;

#[derive(PartialEq)]
enum Output {
    Direct,
    Json,
    Terminal,
    /// A wrapper's pipe, which holds each line back for a moment.
    Piped,
}

/// The file that each address has, by the journal alone.
#[track_caller]
fn replayed_files(project: &Project) -> Vec<(String, String)> {
    project.write("../empty", "");
    let state = State::parse(
        &project.command("tfbelay replay-journal ../journal ../empty").run().expect_code(0).stdout,
    );
    let file_name = |instance: &serde_json::Value| {
        instance["attributes"]["filename"].as_str().unwrap().rsplit('/').next().unwrap().to_owned()
    };
    let files = state.instances().into_iter().filter(|(address, _)| address.starts_with("local_file."));
    files.map(|(address, instance)| (address, file_name(instance))).collect()
}

fn files_named(name: &str, count: usize) -> Vec<(String, String)> {
    let mut files: Vec<_> =
        (0..count).map(|index| (format!("local_file.{name}[{index}]"), format!("{name}-{index}"))).collect();
    files.sort();
    files
}

fn parallel_creates_of_one_type_are_told_apart(engine: Engine, output: Output) {
    let mut project = Project::new(engine);
    project.use_engine_defaults();
    project.configure(&[&project.files("f", COUNT), &keep_journal()]);
    if output == Output::Piped {
        let slowly = r#"while IFS= read -r line; do case $line in *Creating* | *Plan:*) sleep 0.02;; esac; printf '%s\n' "$line"; done"#;
        project.fake_engine(&format!("'{}' \"$@\" | {slowly}", engine.path().display()));
    }
    let json = if output == Output::Json { "-json" } else { "" };
    let mut launch = project.belay("--journal", &format!("{APPLY} -parallelism=30 {json}"));
    if output == Output::Terminal {
        launch = launch.terminal(24, 80);
    }
    launch.spawn().wait_for_all().expect_code(0);
    assert_eq!(replayed_files(&project), files_named("f", COUNT));
}
crate::cases!(parallel_creates_of_one_type_are_told_apart:
    written_straight_to_the_file(OpenTofu, Output::Direct),
    in_json(Terraform, Output::Json),
    at_a_terminal(Terraform, Output::Terminal),
    through_a_wrappers_pipe(Terraform, Output::Piped),
);

/// The engine finds that these plans differ from the saved ones, and makes no call for them.
#[test]
fn plans_that_no_call_follows_hold_the_others_up_only_for_a_while() {
    let project = Project::new(Terraform);
    project.write("changing", "at the plan");
    let doomed = project.files("doomed", 20).replace(r#""doomed ${count.index}""#, r#"file("changing")"#);
    project.configure(&[&doomed, &project.files("f", 1), &keep_journal()]);
    project.bare("plan -out=saved").run().expect_code(0);
    project.write("changing", "at the apply");

    project.belay("--journal", "apply saved").run().expect_code(1).expect_text("inconsistent");
    assert_eq!(replayed_files(&project), files_named("f", 1));
}
