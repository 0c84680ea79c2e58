//! The manual's commands work, and its links lead somewhere.

use std::{collections::BTreeSet, fs, path::Path};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

use crate::support::{Engine, Project};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// All of a page's code blocks in one language, joined.
fn code_in(page: &str, language: &str) -> String {
    let (mut code, mut is_inside) = (String::new(), false);
    for event in Parser::new(page) {
        match event {
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(name))) => is_inside = &*name == language,
            Event::End(TagEnd::CodeBlock) => is_inside = false,
            Event::Text(text) if is_inside => code += &text,
            _ => {}
        }
    }
    code
}

#[test]
fn getting_started_keeps_the_password_of_its_killed_apply() {
    let page = fs::read_to_string(format!("{ROOT}/docs/getting-started.md")).unwrap();
    let mut project = Project::new(Engine::Terraform);
    project.find_providers_offline();
    project.write("main.tf", code_in(&page, "hcl"));

    let script = format!("set -e\n{}", code_in(&page, "sh"));
    let finished = project.shell(&script).run().expect_code(0).expect_text("1 added, 0 changed, 0 destroyed");
    assert!(finished.mentions("time_sleep.database  (create") && finished.mentions("exit code 123"));
    let state = project.state("terraform.tfstate");
    assert_eq!(
        state.instances()["random_password.admin"]["attributes"]["result"],
        project.read("password.txt")
    );
}

/// As GitHub makes them from the headings.
fn anchors_of(page: &str) -> BTreeSet<String> {
    let headings = page.lines().filter_map(|line| line.strip_prefix('#'));
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.chars().filter(|it| it.is_alphanumeric() || matches!(it, '-' | '_')).collect()
    };
    headings.map(anchor).collect()
}

#[test]
fn each_link_leads_to_a_file_and_a_heading() {
    let root = Path::new(ROOT);
    let mut pages = Project::files_under(&root.join("docs"));
    for name in ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "ci-examples/README.md"] {
        pages.insert(root.join(name), fs::read(root.join(name)).unwrap());
    }
    let (mut links, mut broken) = (0, Vec::new());
    for (path, page) in pages {
        for event in Parser::new_ext(&String::from_utf8_lossy(&page), Options::ENABLE_TABLES) {
            let Event::Start(Tag::Link { dest_url, .. }) = event else { continue };
            if dest_url.contains("://") {
                continue;
            }
            links += 1;
            let (file, anchor) = dest_url.split_once('#').unwrap_or((&dest_url, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let has_anchor = || anchors_of(&fs::read_to_string(&target).unwrap()).contains(anchor);
            if !target.exists() || !(anchor.is_empty() || has_anchor()) {
                broken.push(format!("{}: {dest_url}", path.display()));
            }
        }
    }
    assert!(links > 0 && broken.is_empty(), "{broken:#?}");
}
