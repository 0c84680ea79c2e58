//! `report --from-log`: the machine is gone, and a CI log of a bare run is all that is left.

use std::{path::Path, sync::LazyLock};

use serde_json::{Value, json};

use crate::support::{Engine::*, Storage::*, *};

fn killed_bare_run(engine: Engine, flags: &str) -> String {
    let stack = Stack::new(engine, Local, 3);
    let mut job = stack.bare(&format!("apply -auto-approve {flags}")).merged().spawn();
    stack.stuck.wait_until_blocking(&mut job);
    job.kill_everything().stdout
}

static COLOURED: LazyLock<String> = LazyLock::new(|| killed_bare_run(Terraform, ""));
static JSON: LazyLock<String> = LazyLock::new(|| killed_bare_run(OpenTofu, "-json"));

/// The SHA-1 of "f 1", which is that file's content.
const ID: &str = "de744ca1e54d15bb4b93b59d5c43b7872429b7d0";

fn read(log: impl AsRef<[u8]>) -> Report {
    let project = Project::new(Terraform);
    project.write("job.log", log);
    project.report("--from-log job.log")
}

fn prefixed(log: &str, prefix: &str) -> String {
    log.lines().map(|line| format!("{prefix}{line}\n")).collect()
}

fn utf_16(log: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{}", log.replace('\n', "\r\n")).encode_utf16().flat_map(to_bytes).collect()
}

fn the_ledger_is_the_same(log: impl AsRef<[u8]>) {
    let report = read(log);
    assert_eq!(report.untracked(), (0..3).map(|index| format!("local_file.f[{index}]")).collect());
    assert_eq!(report.untracked_ids()["local_file.f[1]"], ID);
    assert_eq!(report.uncertain(), ["local_file.stuck".into()].into());
}
crate::cases!(the_ledger_is_the_same:
    as_printed(&*COLOURED),
    without_colour(anstream::adapter::strip_str(&COLOURED).to_string()),
    as_json(&*JSON),
    from_github(format!("\u{feff}{}", prefixed(&COLOURED, "2026-03-04T05:06:07.1234567Z "))),
    from_github_as_json(prefixed(&JSON, "2026-03-04T05:06:07.1234567Z ")),
    from_the_github_cli(prefixed(&COLOURED, "deploy (prod)\tRun terraform apply\t2026-03-04T05:06:07.1234567Z ")),
    from_gitlab(prefixed(&COLOURED, "2026-03-04T05:06:07.123456Z 01O ")),
    from_jenkins(prefixed(&COLOURED, "[2026-03-04T05:06:07.123Z] ")),
    from_buildkite(prefixed(&COLOURED, "\x1b_bk;t=1772600767123\x07").replace('\n', "\r\n")),
    from_concourse(prefixed(&COLOURED, "05:06:07  ").replace('\n', "\r\r\n")),
    from_terragrunt(prefixed(&COLOURED, "\x1b[0;90m05:06:07.123\x1b[0m \x1b[0;37mSTDOUT\x1b[0m terraform: ")),
    from_terragrunt_on_github(prefixed(&COLOURED, "2026-03-04T05:06:07.1234567Z 05:06:07.123 STDOUT [app] tofu: ")),
    behind_an_unknown_prefix(prefixed(&COLOURED, "runner-7 (deploy) 00:12.5 > ")),
    behind_an_unknown_prefix_as_json(prefixed(&JSON, "runner-7 (deploy) 00:12.5 > ")),
    with_escapes_spelt_out(COLOURED.replace('\x1b', "^[")),
    with_its_braces_masked(JSON.replace(['{', '}'], "***")),
    in_utf_16_little_endian(utf_16(&COLOURED, u16::to_le_bytes)),
    in_utf_16_big_endian(utf_16(&COLOURED, u16::to_be_bytes)),
    among_bytes_that_are_not_text([b"\0\xff\xfe\x80 noise\n", COLOURED.as_bytes(), b"\xc3"].concat()),
    after_a_very_long_line("x".repeat(20 << 20) + "\n" + &COLOURED),
    without_a_last_newline(COLOURED.trim_end()),
);

#[test]
fn non_breaking_spaces_change_nothing() {
    let as_printed = read(&*COLOURED);
    assert!(as_printed["uncertain"][0]["name"].is_string(), "{as_printed}");
    for (spaces, copied) in [(" ", "\u{a0}"), ("  ", "\u{a0} ")] {
        let report = read(COLOURED.replace(spaces, copied));
        assert_eq!(report["uncertain"], as_printed["uncertain"]);
        assert_eq!(report.untracked_ids(), as_printed.untracked_ids());
    }
}

/// Each log in `saved_logs/` was written for this test. What is expected of it is model-labelled.
#[test]
fn each_kind_of_saved_log_is_read() {
    let files = Project::files_under(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/e2e/saved_logs"));
    let logs: Vec<_> = files.iter().filter(|(path, _)| path.extension().unwrap() == "log").collect();
    assert!(!logs.is_empty());
    for (path, log) in logs {
        let expected: Value = serde_json::from_slice(&files[&path.with_extension("expected.json")]).unwrap();
        let report = read(log);
        let found = json!({"created": report.untracked_ids(), "in_flight": report.uncertain()});
        assert_eq!(found, expected, "{}", path.display());
        report.expect("/incomplete", json!([]));
    }
}

/// Half an id would import the wrong object, or none.
#[test]
fn a_cut_last_line_names_the_object_without_half_an_id() {
    let report = read(&COLOURED[..COLOURED.find(ID).unwrap() + 20]);
    assert!((&report.untracked() | &report.uncertain()).contains("local_file.f[1]"), "{report}");
    assert!(!report.to_string().contains(&ID[..20]), "{report}");
}

#[test]
fn what_the_given_state_has_is_not_untracked() {
    let project = Project::with_files(Terraform, 2);
    project.bare("apply -auto-approve").run().expect_code(0);
    project.write("job.log", &*COLOURED);
    let report = project.report("--from-log job.log --state terraform.tfstate");
    assert_eq!(report.untracked(), ["local_file.f[2]".into()].into());
}

#[test]
fn a_supervised_run_s_log_gives_the_same_ledger_as_the_run() {
    let stack = Stack::new(OpenTofu, Local, 3);
    let mut job = stack.start_with(stack.belay("--no-journal", "apply -auto-approve").merged());
    job.kill_engine();
    let finished = job.wait_for_all();
    let (own, from_log) = (finished.report(), read(&finished.stdout));
    assert_eq!((&from_log["untracked"], from_log.uncertain()), (&own["untracked"], own.uncertain()));
}

/// Units share addresses, and their lines are mixed.
#[test]
fn terragrunt_units_are_kept_apart() {
    let report = read(
        "05:06:07.001 STDOUT [a] tofu: aws_s3_bucket.b: Creating...
05:06:07.002 STDOUT [b] tofu: aws_s3_bucket.b: Creating...
05:06:07.003 STDOUT [c] tofu: aws_s3_bucket.b: Creating...
05:06:08.001 STDOUT [a] tofu: aws_s3_bucket.b: Creation complete after 1s [id=bucket-a]
05:06:08.002 STDOUT [b] tofu: aws_s3_bucket.b: Creation complete after 1s [id=bucket-b]
",
    );
    let text = report["untracked"].to_string();
    assert!(text.contains("bucket-a") && text.contains("bucket-b"), "{report}");
    assert_eq!(report.uncertain(), ["aws_s3_bucket.b".into()].into());
}

#[test]
fn hidden_and_shortened_ids_get_no_import_block() {
    let project = Project::new(Terraform);
    let shortened = format!("{}...{}", "a".repeat(39), "z".repeat(38));
    project.write(
        "job.log",
        format!(
            "vault_token.hidden: Creating...\nvault_token.hidden: Creation complete after 0s\n\
             aws_thing.long: Creating...\naws_thing.long: Creation complete after 1s (ID: {shortened})\n"
        ),
    );
    assert_eq!(project.report("--from-log job.log").untracked().len(), 2);
    let blocks = project.command("tfbelay report --from-log job.log --format imports").run().stdout;
    assert!(blocks.lines().all(|line| line.is_empty() || line.starts_with('#')), "{blocks}");
    assert!(blocks.contains("vault_token.hidden") && blocks.contains("aws_thing.long"), "{blocks}");
}

#[test]
fn generated_secrets_and_masked_addresses_get_no_import_block() {
    let project = Project::new(Terraform);
    project.write(
        "job.log",
        "random_password.db: Creation complete after 0s [id=none]\n\
         random_id.suffix: Creation complete after 0s [id=p-9hUg]\n\
         aws_iam_access_key.ci: Creation complete after 1s [id=AKIAEXAMPLE]\n\
         module.***.aws_vpc.masked: Creation complete after 1s [id=vpc-1]\n\
         aws_vpc.main: Creation complete after 1s [id=vpc-earlier]\n\
         aws_vpc.main: Creation complete after 1s [id=vpc-2]\n",
    );
    let text = project.command("tfbelay report --from-log job.log --format imports").run().stdout;
    let code: String = text.lines().filter(|line| !line.starts_with('#')).collect();
    assert_eq!(code, r#"import {  to = aws_vpc.main  id = "vpc-2"}"#);
    project
        .command("tfbelay report --from-log job.log")
        .run()
        .expect_text("aws_iam_access_key.ci, random_password.db: the generated secret is lost");
}

/// An empty report would read as "nothing was lost".
#[test]
fn a_log_without_progress_lines_is_called_that() {
    let project = Project::new(Terraform);
    project.write("job.log", "<html>Please sign in</html>\n");
    project.command("tfbelay report --from-log job.log").run().expect_text("no progress");
}

#[test]
fn missing_and_unusable_files_are_named() {
    let project = Project::new(Terraform);
    project.write("job.log", &*COLOURED);
    project.write("cut.tfstate", &blocks::state("one", 1)[..99]);
    for (args, named) in [("absent.log", "absent.log"), ("job.log --state cut.tfstate", "cut.tfstate")] {
        project
            .command(&format!("tfbelay report --from-log {args}"))
            .run()
            .expect_code(125)
            .expect_said(named);
    }
}

#[test]
fn the_imports_of_an_empty_log_say_why_there_are_none() {
    let project = Project::new(Terraform);
    project.write("job.log", "");
    let file = project.command("tfbelay report --from-log job.log --format imports").run().stdout;
    assert!(file.starts_with("# This list may be incomplete: the log has no progress lines"), "{file}");
}
