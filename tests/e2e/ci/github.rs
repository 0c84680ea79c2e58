//! Annotations, the step summary and step outputs.

use std::fs;

use pulldown_cmark::Options;

use crate::support::{Engine::*, *};

/// The workflow commands that the runner would find in this log: name, and the rest of the line.
fn commands(log: &str) -> Vec<(&str, &str)> {
    let modern = log.lines().filter_map(|line| line.trim_start().strip_prefix("::")?.split_once([' ', ':']));
    // The older form counts anywhere in a line that is not itself a command.
    let plain = log.lines().filter(|line| !line.trim_start().starts_with("::"));
    modern.chain(plain.filter_map(|line| line.split_once("##[")?.1.split_once(']'))).collect()
}

/// A remote apply of `resource` on GitHub, killed outright after it, so that all its instances are untracked.
fn killed_after(resource: &str) -> (Project, Backend) {
    let (mut project, backend) = (Project::new(Terraform), Backend::start());
    let stuck = project.stuck("stuck");
    project.configure(&[&backend.config(), resource, &stuck.config_after("terraform_data.named")]);
    project.on_github();
    let mut job = project.belay("--no-journal", "apply -auto-approve").spawn();
    stuck.wait_until_blocking(&mut job);
    backend.wait_for_known_lock(&project, &mut job);
    job.kill_everything();
    (project, backend)
}

#[test]
fn a_clean_run_sets_outputs_and_adds_nothing_else() {
    let mut project = Project::with_files(Terraform, 1);
    project.on_github();

    let finished = project.belay("", "apply -auto-approve").run().expect_code(0);

    assert_eq!(commands(&finished.output()), []);
    assert_eq!(project.read("../github/summary"), "");
    let outputs = project.github_outputs();
    let expected =
        [("outcome", "completed"), ("exit-code", "0"), ("untracked", "0"), ("needs-person", "false")];
    expected.iter().for_each(|(name, value)| assert_eq!(outputs[*name], *value, "{outputs:?}"));
}

#[test]
fn a_scripts_outputs_are_the_scripts_and_not_its_last_engines() {
    let mut project = Project::with_files(Terraform, 1);
    project.on_github();

    project.command("tfbelay -- bash -c 'terraform apply -auto-approve; exit 3'").run().expect_code(3);

    let outputs = project.github_outputs();
    assert_eq!((&*outputs["outcome"], &*outputs["exit-code"]), ("failed", "3"));
}

#[test]
fn untracked_objects_are_annotated_and_get_import_blocks() {
    let (project, _backend) = killed_after(r#"resource "terraform_data" "named" { count = 3 }"#);

    let recovered = project.recover("").run().expect_code(123);

    let (log, summary) = (recovered.output(), project.read("../github/summary"));
    assert!(commands(&log).iter().any(|(name, text)| *name == "error" && text.contains("named[0]")), "{log}");
    assert!(!recovered.stdout.contains("::"), "stdout belongs to the engine\n{recovered}");
    let ids = recovered.report().untracked_ids();
    assert_eq!((ids.len(), summary.matches("import {").count()), (3, 3), "{summary}");
    assert!(ids.iter().all(|(address, id)| summary.contains(address) && summary.contains(id)), "{summary}");
    let outputs = project.github_outputs();
    let expected = [("untracked", "3"), ("uncertain", "1"), ("lock", "held"), ("needs-person", "true")];
    expected.iter().for_each(|(name, value)| assert_eq!(outputs[*name], *value, "{outputs:?}"));
}

#[test]
fn no_resource_name_becomes_a_command_an_output_or_markup() {
    let names = r###"[
        "a\n::set-output name=planted::1", "b ##[set-output name=planted]1", "c\r::add-mask::x %0A::stop-commands::x",
        "d\nplanted=1", "e | <img src=x> [link](x) **bold**", "f ``` <h1>x</h1>\n```\n# x", "g` <script>x</script> `",
    ]"###;
    let resource = format!(r#"resource "terraform_data" "named" {{ for_each = toset({names}) }}"#);
    let (project, _backend) = killed_after(&resource);

    let recovered = project.recover("").run().expect_code(123);

    assert_eq!(recovered.report().untracked().len(), 7);
    let log = recovered.output().replace('\r', "\n");
    for (name, text) in commands(&log) {
        assert!(["error", "warning", "notice"].contains(&name), "{name} is obeyed\n{log}");
        assert!(!text.contains("%0A::stop"), "an escape is not escaped\n{log}");
    }
    assert!(!project.github_outputs().contains_key("planted"));
    let summary = project.read("../github/summary");
    let mut html = String::new();
    pulldown_cmark::html::push_html(
        &mut html,
        pulldown_cmark::Parser::new_ext(&summary, Options::ENABLE_TABLES),
    );
    for markup in ["<img", "<a href=\"x", "<strong>bold", "<h1>x", "<script"] {
        assert!(!html.contains(markup), "{markup} is rendered\n{summary}");
    }
    assert!(html.contains("&lt;img src=x&gt;"), "{summary}");
}

#[test]
fn a_huge_report_stays_inside_the_runners_limits() {
    // Ten of these names are too long for an annotation, and all are too long for what is left of the summary.
    let long = r#"for_each = toset([for n in range(150) : format("%0600d", n)])"#;
    let (project, _backend) = killed_after(&format!(r#"resource "terraform_data" "named" {{ {long} }}"#));
    let earlier = "x".repeat(1_000_000) + "\n";
    fs::write(project.outside("github/summary"), &earlier).unwrap();

    let recovered = project.recover("").run().expect_code(123);

    assert!(recovered.report().untracked().len() > 140, "the engine saved too early for this test");
    let (log, summary) = (recovered.output(), project.read("../github/summary"));
    assert!(summary.starts_with(&earlier) && summary.contains("terraform_data.named"));
    assert!(summary.len() <= 1 << 20, "the runner drops a summary of {} bytes", summary.len());
    let annotations = commands(&log);
    assert!((1..=10).contains(&annotations.iter().filter(|(name, _)| *name == "error").count()));
    assert!(annotations.iter().all(|(_, text)| text.split_once("::").map_or(*text, |it| it.1).len() <= 4096));
}
