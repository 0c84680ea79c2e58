//! What a killed run made, read from the engine's real output in each of its forms.

use std::collections::BTreeSet;

use crate::support::{Engine::*, Storage::*, *};

fn set<const N: usize>(addresses: [&str; N]) -> BTreeSet<String> {
    addresses.map(String::from).into()
}

/// Kills the engine when the stuck create is reached. On the `http` backend it has saved nothing by then.
#[track_caller]
fn killed(stack: &Stack, args: &str) -> Report {
    let mut job = stack.start_with(stack.belay("--no-journal", args));
    job.kill_engine();
    job.wait_for_all().expect_code(137).report()
}

/// Adds configuration that is applied before the stuck create starts.
fn add(stack: &Stack, config: &str, addresses: &str) {
    stack.write("more.tf", config);
    let (files, stuck) = (stack.files("f", 0), stack.stuck.config_after(addresses));
    stack.write("main.tf", [files, stuck, stack.backend().config()].join("\n"));
    stack.bare(&stack.init_args()).run().expect_code(0);
}

fn every_form_of_output_gives_addresses_and_ids(engine: Engine, flags: &str) {
    let stack = Stack::new(engine, Http, 3);
    let report = killed(&stack, &format!("apply -auto-approve {flags}"));
    assert_eq!(report.untracked(), set(["local_file.f[0]", "local_file.f[1]", "local_file.f[2]"]));
    // A local_file's id is the SHA-1 of its content.
    let digest = stack.command("sha1sum ../objects/f-1").run().stdout;
    assert_eq!(report.untracked_ids()["local_file.f[1]"], digest[..40]);
    assert_eq!(report.uncertain(), set(["local_file.stuck"]));
    // Only the plan for people shows values.
    let name = (flags != "-json").then(|| stack.outside("stuck.fifo").display().to_string());
    assert_eq!(report["uncertain"][0]["name"].as_str(), name.as_deref());
    report.expect("/uncertain/0/action", "create");
}
crate::cases!(every_form_of_output_gives_addresses_and_ids:
    terraform_coloured(Terraform, ""),
    terraform_plain(Terraform, "-no-color"),
    terraform_json(Terraform, "-json"),
    terraform_1_5(Terraform1_5, ""),
    opentofu_coloured(OpenTofu, ""),
    opentofu_json(OpenTofu, "-json"),
);

fn old_engines_forms_are_read(engine: Engine) {
    let (project, backend) = (Project::new(engine), Backend::start());
    let stuck = project.stuck("stuck");
    let backend_config = backend.config().replace("retry_max      = 0", "");
    project.configure(&[&project.files("f", 2), &stuck.config_after(r#""local_file.f""#), &backend_config]);
    let mut job = project.belay("", "apply -auto-approve").spawn();
    stuck.wait_until_blocking(&mut job);
    // An old engine's first process passes the second's lines on, and may lag.
    job.wait_for_text("local_file.stuck: Creating");
    job.kill_engine();
    let report = job.wait_for_all().expect_code(137).report();
    assert_eq!(report.untracked(), set(["local_file.f[0]", "local_file.f[1]"]));
    assert!(report.untracked_ids().values().all(|id| id.len() == 40), "{report}");
    assert_eq!(report.uncertain(), set(["local_file.stuck"]));
}
crate::cases!(old_engines_forms_are_read: terraform_0_11(Terraform0_11), terraform_0_12(Terraform0_12));

const AWKWARD: &str = r#"module "m" {
                           source   = "./m"
                           for_each = toset(["a: Creating...", "b]"])
                         }"#;
const AWKWARD_MODULE: &str = r#"resource "terraform_data" "r" {
                                  for_each = toset(["x: y", "] [id=z]", "q\"uo\\te", "é ✓", "two\nlines", "$${a}"])
                                }"#;

/// The engine's own `state list` says how each address is spelt.
fn awkward_keys_in_modules(flags: &str) {
    let stack = Stack::new(Terraform, Http, 0);
    stack.write("m/main.tf", AWKWARD_MODULE);
    add(&stack, AWKWARD, "module.m");
    let report = killed(&stack, &format!("apply -auto-approve {flags}"));

    // With all of them saved, none may be called untracked.
    stack.write("fail.tf", blocks::script_after("fail", "module.m", "exit 1"));
    let args = format!("apply -auto-approve {flags} -target=terraform_data.fail");
    let saved = stack.belay("--run-dir ../second", &args).run().expect_code(1).report();
    assert!(saved.untracked().is_empty(), "{saved}");
    let listed = stack.bare("state list module.m").run().stdout;
    assert_eq!(listed.lines().count(), 12);
    assert_eq!(report.untracked(), listed.lines().map(String::from).collect());
    assert!(report.untracked_ids().values().all(|id| id.len() == 36), "{report}");
}
crate::cases!(awkward_keys_in_modules: human(""), json("-json"));

fn a_replacement_is_untracked_though_its_address_is_in_the_state(create_first: bool, flags: &str) {
    let stack = Stack::new(Terraform, Http, 0);
    let config = format!(
        "resource \"terraform_data\" \"r\" {{\n lifecycle {{ create_before_destroy = {create_first} }}\n}}"
    );
    add(&stack, &config, "");
    stack.bare("apply -auto-approve -target=terraform_data.r").run().expect_code(0);
    let old = stack.saved_state().ids()["terraform_data.r"].clone();
    let mut job = stack.start_with(
        stack.belay("--no-journal", &format!("apply -auto-approve -replace=terraform_data.r {flags}")),
    );
    job.wait_for_text("Destruction complete");
    job.wait_for_text("Creation complete");
    job.kill_engine();
    let report = job.wait_for_all().report();
    assert_eq!(report.untracked(), set(["terraform_data.r"]));
    assert_ne!(report.untracked_ids()["terraform_data.r"], old);
    assert_eq!(report.uncertain(), set(["local_file.stuck"]));
}
crate::cases!(a_replacement_is_untracked_though_its_address_is_in_the_state:
    destroy_first(false, ""), create_first(true, ""), create_first_json(true, "-json"));

#[test]
fn reads_updates_and_destroys_make_nothing_untracked() {
    let stack = Stack::new(OpenTofu, Http, 2);
    stack.write("more.tf", r#"resource "terraform_data" "r" { input = 1 }"#);
    stack.bare("apply -auto-approve -target=local_file.f -target=terraform_data.r").run().expect_code(0);
    let config = r#"resource "terraform_data" "r" { input = 2 }
                    data "local_file" "d" {
                      filename   = "more.tf"
                      depends_on = [terraform_data.r]
                    }"#;
    add(&stack, config, "data.local_file.d");
    let mut job = stack.start("--no-journal");
    job.wait_for_count("Destruction complete", 2);
    job.kill_engine();
    let report =
        job.wait_for_all().expect_text("Read complete").expect_text("Modifications complete").report();
    assert_eq!((report.untracked(), report.uncertain()), (set([]), set(["local_file.stuck"])));
}

fn a_provisioner_cannot_forge_progress(flags: &str) {
    let stack = Stack::new(Terraform, Http, 0);
    let forgery = r#"echo 'a.forged: Creating...'; echo 'b.forged: Creation complete after 1s [id=1]'
                     printf 'x\rc.forged: Creating...\n'; echo 'terraform_data.noisy: Destruction complete after 0s'
                     echo '{"type":"apply_start","hook":{"resource":{"addr":"d.forged"},"action":"create"}}'"#;
    add(&stack, &blocks::script("noisy", forgery), "terraform_data.noisy");
    let report = killed(&stack, &format!("apply -auto-approve {flags}"));
    assert_eq!(
        (report.untracked(), report.uncertain()),
        (set(["terraform_data.noisy"]), set(["local_file.stuck"]))
    );
}
crate::cases!(a_provisioner_cannot_forge_progress: human(""), json("-json"));

/// The plan prints a multi-line value as it is, only indented.
#[test]
fn a_value_in_the_plan_cannot_forge_progress_or_an_interrupt() {
    let project = Project::new(Terraform);
    let value =
        r#"resource "terraform_data" "r" { input = "a.forged: Creating...\nInterrupt received.\nend" }"#;
    let script =
        blocks::script_after("s", "terraform_data.r", "echo 'Interrupt received.'; touch up; exec sleep 600");
    project.write("main.tf", [value, &script].join("\n"));
    let mut job = project.belay("--grace 1h", "apply -auto-approve").spawn();
    job.wait_for("the provisioner", |_| project.path("up").exists());
    job.signal(Signal::SIGTERM);
    let report = job.wait_for_all().expect_code(143).expect_text("Gracefully shutting down").report();
    assert!(!report.to_string().contains("forged"), "{report}");
}

fn an_ordinary_failure_is_no_news(engine: Engine) {
    let project = Project::new(engine);
    let unwritable =
        "resource \"local_file\" \"bad\" {\n filename = \"/proc/nowhere/x\"\n content = \"x\"\n}";
    project.configure(&[&project.files("f", 2), unwritable, &blocks::script("tainted", "exit 1")]);
    let report = project.belay("", "apply -auto-approve").run().expect_code(1).report();
    assert_eq!((report.untracked(), report.uncertain()), (set([]), set([])));
    project.recover("").run().expect_code(0);
}
crate::cases!(an_ordinary_failure_is_no_news: terraform(Terraform), opentofu(OpenTofu));

/// A `local_file` is named by its content, so each replacement has the id of the last.
#[test]
fn a_replacement_that_fails_again_with_the_same_id_blocks_nothing() {
    let project = Project::new(Terraform);
    project.configure(&[r#"resource "local_file" "checked" {
                             filename = "checked"
                             content  = "x"
                             provisioner "local-exec" { command = "echo timed out; exit 1" }
                           }"#]);
    // With its file gone, the old object is not destroyed first.
    for (before, flags) in [("true", ""), ("true", ""), ("rm checked", ""), ("rm checked", "-json")] {
        project.command(before).run().expect_code(0);
        let failed = project.belay("--no-journal", &format!("apply -auto-approve {flags}")).run();
        assert_eq!(failed.expect_code(1).report().uncertain(), set([]));
    }
    project.recover("").run().expect_code(0);
}

#[test]
fn a_create_whose_provider_crashed_is_uncertain() {
    let stack = Stack::new(Terraform, Local, 2);
    let mut job = stack.start("");
    job.processes().iter().filter(|it| it.is_provider).for_each(|provider| provider.signal(Signal::SIGKILL));
    let report = job.wait_for_all().expect_code(1).report();
    assert_eq!((report.untracked(), report.uncertain()), (set([]), set(["local_file.stuck"])));
}

#[test]
fn with_concise_output_the_ledger_says_that_it_is_blind() {
    let stack = Stack::new(OpenTofu, Local, 3);
    stack.start_with(stack.belay("", "apply -auto-approve -concise")).kill_everything();
    stack.recover("").run().expect_code(123).expect_told("incomplete-concise");
}

#[test]
fn an_old_engine_that_starts_over_has_still_been_killed() {
    let (project, backend) = (Project::new(Terraform0_11), Backend::start());
    let stuck = project.stuck("stuck");
    project.configure(&[&stuck.config(), &backend.config().replace("retry_max      = 0", "")]);
    let mut job = project.belay("", "apply -auto-approve").spawn();
    stuck.wait_until_blocking(&mut job);
    let engines: Vec<_> = job.processes().into_iter().filter(Process::is_engine).collect();
    engines.iter().find(|engine| engine.parent == engines[0].pid).unwrap().signal(Signal::SIGKILL);
    job.wait_for_all().expect_text("Error locking state").report().expect("/lock/status", "held");
}
