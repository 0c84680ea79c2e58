//! Getting untracked objects into the state: `recover --import`, and `import` blocks.

use std::collections::BTreeSet;

use crate::support::{Engine::*, *};

/// A `random_uuid` is imported by its id; a `local_file` cannot be imported at all.
const UUIDS: &str = r#"variable "keys" { default = ["plain", "a: b]", "it's \"$${quoted}\""] }
                       resource "random_uuid" "u" { for_each = toset(var.keys) }"#;

const WAIT: &str = "touch up; sleep 600";

/// Kills every process once `config` is applied, before any of it is saved. Terraform saves a local state after
/// each object, so it needs a backend for this.
fn lost(project: &Project, config: &str, addresses: &str, args: &str) -> Report {
    project.configure(&[config, &blocks::script_after("wait", addresses, WAIT)]);
    kill_at_the_end(project, config, args)
}

fn kill_at_the_end(project: &Project, config: &str, args: &str) -> Report {
    let mut job = project.belay("--no-journal", &format!("apply -auto-approve {args}")).spawn();
    job.wait_for("the last resource", |_| project.path("up").exists());
    job.wait_for_text(".wait: Creating");
    if config.contains("backend") {
        job.wait_for("the lock's ID", |_| project.run_files_with("events.jsonl", "lock-learnt") > 0);
    }
    job.kill_everything();
    project.write("main.tf", config);
    let report = project.recover("").run().expect_code(123).report();
    assert!(!report.untracked().is_empty(), "nothing was lost: {report}");
    report
}

fn imported_objects_are_not_created_again(engine: Engine, storage: Storage) {
    let (project, backend) = (Project::new(engine), Backend::start());
    let config =
        UUIDS.to_owned() + "\n" + &if storage == Storage::Http { backend.config() } else { String::new() };
    let before = lost(&project, &config, "random_uuid.u", "");
    assert_eq!(before.untracked().len(), 3, "{before}");

    let after = project.recover("--import").run().report();
    assert!(after.untracked().is_empty(), "{after}");
    project.bare("plan -detailed-exitcode").run().expect_code(0);
    let state = State::parse(&project.bare("state pull").run().stdout);
    let mut ids = [state.ids(), before.untracked_ids()].map(|ids| ids.into_values().collect::<Vec<_>>());
    ids.iter_mut().for_each(|ids| ids.sort());
    assert_eq!(ids[0], ids[1]);
    assert!(project.recover("--import").run().report().untracked().is_empty());
}
crate::cases!(imported_objects_are_not_created_again:
    terraform_http(Terraform, Storage::Http), opentofu_local(OpenTofu, Storage::Local));

fn an_imported_object_hides_what_its_configuration_takes_from_a_secret(engine: Engine) {
    let (project, backend) = (Project::new(engine), Backend::start());
    let config = r#"resource "random_integer" "n" {
                      for_each = toset(["a"])
                      min      = 1
                      max      = sensitive(987654321)
                      keepers  = { open = "x", hidden = sensitive("y") }
                    }"#;
    lost(&project, &[config, &backend.config()].join("\n"), "random_integer.n", "");
    project.shell(r#"tfbelay recover --import 'random_integer.n["a"]=5,1,987654321'"#).run();

    project.write("main.tf", backend.config());
    project.bare("plan").run().expect_code(0).expect_text("1 to destroy").expect_no_text("987654321");
    let marks = backend.state().instances().into_values().next().unwrap()["sensitive_attributes"].to_string();
    assert!(marks.contains("hidden") && !marks.contains("open") && !marks.contains("min"), "{marks}");
}
crate::cases!(an_imported_object_hides_what_its_configuration_takes_from_a_secret:
    terraform(Terraform), opentofu(OpenTofu));

/// The configuration's own `import` block rules a plan of imports out, and an encrypted plan cannot be cut down.
fn an_object_that_is_imported_by_itself_hides_its_secrets_too(engine: Engine, is_encrypted: bool) {
    let (mut project, backend) = (Project::new(engine), Backend::start());
    let (address, id) = ("random_integer.n", "5,1,987654321");
    let resource = r#"resource "random_integer" "n" {
                        min     = 1
                        max     = sensitive(987654321)
                        keepers = { open = "x", hidden = sensitive("y") }
                      }"#;
    project.set_env("TF_VAR_passphrase", "correct-horse-battery-staple");
    let encryption =
        blocks::ENCRYPTION.replace("state {", "plan { method = method.aes_gcm.method }\nstate {");
    let storage = if is_encrypted { encryption } else { backend.config() };
    lost(&project, &[resource, &storage].join("\n"), address, "");
    if !is_encrypted {
        project.write("imports.tf", format!("import {{\n to = {address}\n id = {id:?}\n}}\n"));
    }

    let recovered = project.recover(&format!("--import {address}={id}")).run();
    recovered.expect_told("importing").expect_not_told("secrets-not-marked");

    project.write("main.tf", storage);
    project.write("imports.tf", "");
    project.bare("plan").run().expect_code(0).expect_text("1 to destroy").expect_no_text("987654321");
    let state = State::parse(&project.bare("state pull").run().stdout);
    let marks = state.instances()[address]["sensitive_attributes"].to_string();
    assert!(marks.contains("hidden") && !marks.contains("open"), "{marks}");
    assert!(!is_encrypted || project.read("terraform.tfstate").contains("encrypted_data"));
}
crate::cases!(an_object_that_is_imported_by_itself_hides_its_secrets_too:
    beside_an_import_block(Terraform, false), under_encryption(OpenTofu, true));

#[test]
fn what_the_provider_will_not_import_is_listed_and_the_rest_is_adopted() {
    let project = Project::new(OpenTofu);
    let config = [UUIDS, &project.files("f", 1)].join("\n");
    lost(&project, &config, "random_uuid.u, local_file.f", "");
    let recovered = project.recover("--import").run().expect_code(123).expect_said("local_file.f[0]");
    assert_eq!(recovered.report().untracked(), ["local_file.f[0]".into()].into());
    assert_eq!(project.state("terraform.tfstate").addresses().len(), 3);
}

#[test]
fn the_import_goes_to_the_run_s_own_state_with_the_variables_given_again() {
    let project = Project::new(OpenTofu);
    let config = "variable \"n\" {}\nresource \"random_uuid\" \"u\" { count = var.n }";
    project.write("in", blocks::state("one", 1));
    lost(&project, &[config, blocks::FIRST].join("\n"), "random_uuid.u", "-var n=2 -state=in -state-out=out");
    assert!(project.recover("--import -- -var n=2").run().report().untracked().is_empty());
    assert_eq!(project.state("out").addresses().len(), 3);
    assert_eq!(project.read("in"), blocks::state("one", 1));
    assert!(!project.path("terraform.tfstate").exists());
}

/// The address now belongs to a second object, and the first is still out there.
#[test]
fn an_object_that_was_created_again_is_not_imported_over_its_successor() {
    let project = Project::new(OpenTofu);
    let before = lost(&project, UUIDS, "random_uuid.u", "");
    project.bare("apply -auto-approve").run().expect_code(0);
    let state = project.state("terraform.tfstate");
    let after = project.recover("--import").run().expect_code(123).report();
    assert_eq!(after.untracked_ids(), before.untracked_ids());
    assert_eq!(project.state("terraform.tfstate").ids(), state.ids());
}

fn import_blocks_work_as_printed(engine: Engine) {
    let (project, backend) = (Project::new(engine), Backend::start());
    lost(&project, &[UUIDS, &backend.config()].join("\n"), "random_uuid.u", "");
    project.shell("tfbelay report --format imports > imports.tf").run().expect_code(0);
    project.belay("", "apply -auto-approve").run().expect_code(0).expect_text("3 imported, 0 added");
    assert!(project.recover("").run().report().untracked().is_empty());
}
crate::cases!(import_blocks_work_as_printed: terraform(Terraform), opentofu(OpenTofu));

/// Logs each call of the engine. Before an `apply`, it runs the script `../before-apply` if there is one.
fn watch_calls(project: &Project) {
    let (calls, hook) = (project.outside("calls"), project.outside("before-apply"));
    project.fake_engine(&format!(
        "echo \"$*\" >>{calls:?}\n[ \"$1\" != apply ] || [ ! -f {hook:?} ] || sh {hook:?} >&2\nexec {:?} \"$@\"",
        project.engine.path()
    ));
}

fn count_calls(project: &Project, subcommand: &str) -> usize {
    project.read("../calls").lines().filter(|call| call.split(' ').any(|word| word == subcommand)).count()
}

fn printed_blocks(project: &Project) -> String {
    let text = project.command("tfbelay report --format imports").run().expect_code(0).stdout;
    text.lines().filter(|line| !line.starts_with('#')).collect()
}

fn reason<'a>(report: &'a Report, address: &str) -> &'a serde_json::Value {
    let mut left_out = report["not_imported"].as_array().into_iter().flatten();
    left_out.find(|object| object["address"] == address).unwrap_or_else(|| panic!("no {address}: {report}"))
}

/// One object of each kind that a plan of imports does not simply adopt, and many that it does.
const MIXED: &str = r#"resource "random_uuid" "u" { count = 30 }
    resource "random_password" "db" {
      length = 24
      lifecycle { ignore_changes = all }
    }
    resource "random_id" "kept" {
      byte_length = 4
      keepers     = { image = "one" }
    }
    resource "random_id" "prefixed" {
      byte_length = 4
      prefix      = "web-"
      lifecycle { ignore_changes = all }
    }
    resource "random_id" "plain" { byte_length = 4 }
    resource "random_integer" "other_id" {
      min = 1
      max = 9
    }
    resource "terraform_data" "replaced" {
      triggers_replace = "one"
      depends_on       = [random_password.db, random_integer.other_id]
      provisioner "local-exec" { command = "echo ran >>../provisioned" }
    }
    output "first" { value = random_uuid.u[0].id }"#;

fn many_objects_are_adopted_in_one_apply_that_does_nothing_else(engine: Engine) {
    let (project, backend) = (Project::new(engine), Backend::start());
    watch_calls(&project);
    let all = "random_uuid.u, random_id.kept, random_id.prefixed, random_id.plain, terraform_data.replaced";
    // Terraform 1.5 saves after 20 seconds, whatever it is told.
    backend.set_fault(Fault::DropWrites);
    let before = lost(&project, &[MIXED, &backend.config()].join("\n"), all, "");
    backend.set_fault(Fault::None);
    assert!(!printed_blocks(&project).contains("random_password"));
    assert!(printed_blocks(&project).contains("random_integer.other_id"));
    project.write("../calls", "");

    let finished = project.recover("--import").run().expect_code(123);

    let calls = ["plan", "apply", "import"].map(|subcommand| count_calls(&project, subcommand));
    assert_eq!(calls, [3, 1, 0]);
    let report = finished.report();
    let left = ["random_id.kept", "random_id.prefixed", "random_integer.other_id", "random_password.db"];
    assert_eq!(report.untracked(), left.map(String::from).into());
    let mut adopted = before.untracked_ids();
    adopted.retain(|address, _| !left.contains(&&**address));
    let state = backend.state();
    assert_eq!((state.ids(), &state.0["outputs"]), (adopted, &serde_json::json!({})));
    assert_eq!(project.read("../provisioned"), "ran\n");

    assert_eq!(reason(&report, "random_id.kept")["attributes"][0], "keepers");
    assert_eq!(reason(&report, "random_id.prefixed")["attributes"][0], "prefix");
    assert!(reason(&report, "random_integer.other_id")["cause"].to_string().contains("{result},{min},{max}"));
    finished
        .expect_said("random_password.db: the generated secret is lost")
        .expect_said("The next plan would replace terraform_data.replaced");
    assert!(!report.step_codes().contains(&"import-untracked".into()), "{report}");
    assert_eq!(printed_blocks(&project), "");
}
crate::cases!(many_objects_are_adopted_in_one_apply_that_does_nothing_else:
    terraform(Terraform), terraform_1_5(Terraform1_5), opentofu(OpenTofu));

#[test]
fn a_missing_variable_is_blamed_on_no_id() {
    let (project, backend) = (Project::new(Terraform), Backend::start());
    let config = "variable \"n\" {}\nresource \"random_uuid\" \"u\" { count = var.n }";
    project.write("terraform.tfvars", "n = 2");
    lost(&project, &[config, &backend.config()].join("\n"), "random_uuid.u", "");
    project.write("terraform.tfvars", "");

    let finished = project.recover("--import").run().expect_code(123);

    assert!(finished.report().get("not_imported").is_none(), "{finished}");
    finished.expect_said("No value for required variable").expect_said("-var=NAME=VALUE");
    project.recover("--import -- -var n=2").run();
    assert_eq!(backend.state().addresses().len(), 2);
}

#[test]
fn nothing_is_imported_on_the_defaults_of_variables_that_the_run_was_given() {
    let project = Project::new(OpenTofu);
    let config = "variable \"n\" { default = 1 }\nresource \"random_uuid\" \"u\" { count = var.n }";
    lost(&project, config, "random_uuid.u", "-var n=2");

    for args in ["--import", "--import -- -var-file=misspelt.tfvars"] {
        let refused = project.recover(args).run().expect_code(123).expect_told("import-stopped");
        assert_eq!(refused.report().untracked().len(), 2);
    }

    project.shell("tfbelay recover --import -- -var-file=<(echo 'n = 2'; echo 'undeclared = 1')").run();
    assert_eq!(project.state("terraform.tfstate").addresses().len(), 2);
}

fn a_saved_plans_variables_are_asked_for_unless_the_checkout_has_them(
    engine: Engine,
    flags: &str,
    is_asked: bool,
) {
    let (project, backend) = (Project::new(engine), Backend::start());
    let config = "variable \"n\" {}\nvariable \"unset\" { default = 1 }\nvariable \"tags\" { type = map(string) }\n\
                  resource \"random_uuid\" \"u\" { count = var.n }";
    let config = &[config, &backend.config()].join("\n");
    project.write("terraform.tfvars", "n = 1\ntags = { team = \"web\", share = 0.1 }");
    project.configure(&[config, &blocks::script_after("wait", "random_uuid.u", WAIT)]);
    project.bare(&format!("plan -out=saved {flags}")).run().expect_code(0);
    kill_at_the_end(&project, config, "saved");

    let report = project.recover("--import").run().report();
    assert_eq!(report.has_code("import-stopped"), is_asked, "{report}");
    assert_eq!(report.untracked().is_empty(), !is_asked, "{report}");
}
crate::cases!(a_saved_plans_variables_are_asked_for_unless_the_checkout_has_them:
    from_a_flag(Terraform, "-var n=2", true), terraform(Terraform, "", false), opentofu(OpenTofu, "", false));

#[test]
fn a_module_outside_the_directory_is_found_and_the_checkout_is_left_alone() {
    let project = Project::new(OpenTofu);
    project.write("../shared/main.tf", r#"resource "random_uuid" "u" { count = length(file("size")) }"#);
    project.write("size", "ab");
    lost(&project, r#"module "m" { source = "../shared" }"#, "module.m", "");
    let names = || Project::files_under(&project.path("")).into_keys().collect::<BTreeSet<_>>();
    let before = names();

    project.recover("--import").run();

    assert_eq!(project.state("terraform.tfstate").addresses().len(), 2);
    let new: Vec<_> = names().difference(&before).cloned().collect();
    assert!(new.iter().all(|path| path.to_string_lossy().contains("terraform.tfstate")), "{new:?}");
}

/// Three objects are lost, and the engine's calls are watched.
fn lost_on_http() -> (Project, Backend) {
    let (project, backend) = (Project::new(Terraform), Backend::start());
    watch_calls(&project);
    lost(&project, &[UUIDS, &backend.config()].join("\n"), "random_uuid.u", "");
    // Without the dead run's lock, the import has to take one, and a rival can write.
    project.recover("--no-block-on-loss").run().expect_code(123).expect_told("released");
    (project, backend)
}

#[test]
fn an_import_that_is_killed_while_it_plans_leaves_nothing_behind() {
    let (project, backend) = lost_on_http();
    let checkout = Project::files_under(&project.path(""));
    let hang = format!(
        "case \"$*\" in *' plan '*) touch ../planning; sleep 600;; esac\nexec {:?} \"$@\"",
        Terraform.path()
    );
    project.fake_engine(&hang);
    let mut job = project.recover("--import").spawn();
    job.wait_for("the plan", |_| project.outside("planning").exists());
    job.kill_everything();

    assert_eq!((Project::files_under(&project.path("")), backend.lock()), (checkout, None));
    watch_calls(&project);
    project.recover("--import").run();
    assert_eq!(backend.state().addresses().len(), 3);
}

#[test]
fn a_stop_request_ends_an_import_whose_backend_hangs() {
    let (project, backend) = lost_on_http();
    let (planning, go) = (project.outside("planning"), project.outside("go"));
    let wait = format!("touch {planning:?}; until [ -e {go:?} ]; do sleep 0.05; done");
    project.fake_engine(&format!(
        "case \"$*\" in *' plan '*) {wait};; esac\nexec {:?} \"$@\"",
        Terraform.path()
    ));
    let mut job = project.recover("--import").spawn();
    job.wait_for("the plan", |_| planning.exists());
    backend.on_next("GET", Mishap::Hang);
    project.write("../go", "");
    backend.wait_until_hanging(&mut job);

    job.signal(Signal::SIGTERM);

    assert_eq!(job.wait_for_all().expect_code(143).report().untracked().len(), 3);
    assert_eq!(backend.lock(), None);
}

#[test]
fn a_rival_s_write_between_the_plan_and_the_apply_is_kept() {
    let (project, backend) = lost_on_http();
    project.write("../rival.tfstate", blocks::state("rival", 7));
    let push = format!("{:?} state push -force ../rival.tfstate", Terraform.path());
    project.write("../before-apply", push);

    let finished = project.recover("--import").run().expect_code(123).expect_told("import-stopped");

    assert_eq!(backend.state().addresses(), ["terraform_data.first".into()].into());
    assert_eq!((finished.report().untracked().len(), backend.lock()), (3, None));
}

#[test]
fn objects_that_could_not_be_saved_are_not_called_imported() {
    let (project, backend) = lost_on_http();
    backend.set_fault(Fault::FailWrites);
    let report = project.recover("--import").run().expect_code(123).expect_not_told("imported").report();
    assert_eq!(report.untracked().len(), 3);

    backend.set_fault(Fault::None);
    assert!(project.recover("--import").run().report().untracked().is_empty());
    assert_eq!((backend.state().addresses().len(), backend.lock()), (3, None));
}

#[test]
fn the_configuration_s_own_import_blocks_do_not_stand_in_the_way() {
    let project = Project::new(OpenTofu);
    lost(&project, r#"resource "random_uuid" "u" {}"#, "random_uuid.u", "");
    project.shell("tfbelay report --format imports > imports.tf").run().expect_code(0);

    assert!(project.recover("--import").run().report().untracked().is_empty());
    assert_eq!(project.state("terraform.tfstate").addresses(), ["random_uuid.u".into()].into());
}

/// Either block keeps the plan of imports from being applied.
const OWN_IMPORT: &str = "import {\n to = time_static.t\n id = \"2001-01-01T00:00:00Z\"\n}\n";
const PENDING_MOVE: &str = "moved {\n from = terraform_data.old\n to = terraform_data.new\n}\n";

/// The printed id leads to another time than the configuration has, as a name can lead to another region's object.
fn lost_with_a_namesake(engine: Engine, block: &str) -> (Project, Backend) {
    let (project, backend) = (Project::new(engine), Backend::start());
    let saved = [r#"resource "terraform_data" "old" {}"#, &backend.config()].join("\n");
    project.configure(&[&saved]);
    project.bare("apply -auto-approve").run().expect_code(0);
    let resources = r#"resource "random_uuid" "u" {}
                       resource "time_static" "t" { rfc3339 = "2001-01-01T00:00:00Z" }"#;
    let config = [resources, &saved].join("\n");
    lost(&project, &config, "random_uuid.u, time_static.t", "");
    let name = if block == PENDING_MOVE { "\"new\"" } else { "\"old\"" };
    project.write("main.tf", config.replace("2001-", "2002-").replace("\"old\"", name));
    project.write("block.tf", block);
    (project, backend)
}

fn a_namesake_is_left_out_where_objects_are_imported_one_by_one(engine: Engine, block: &str) {
    let (project, backend) = lost_with_a_namesake(engine, block);

    let report = project.recover("--import").run().expect_code(123).expect_told("importing").report();

    assert_eq!(reason(&report, "time_static.t")["reason"], "may-be-another");
    assert_eq!(report.untracked(), ["time_static.t".into()].into());
    let addresses = backend.state().addresses();
    assert!(addresses.contains("random_uuid.u") && !addresses.contains("time_static.t"), "{addresses:?}");

    assert!(
        project.recover("--import time_static.t=2002-01-01T00:00:00Z").run().report().untracked().is_empty()
    );
    assert_eq!((backend.state().addresses().len(), backend.lock()), (3, None));
}
crate::cases!(a_namesake_is_left_out_where_objects_are_imported_one_by_one:
    terraform_beside_an_import(Terraform, OWN_IMPORT), terraform_beside_a_move(Terraform, PENDING_MOVE),
    opentofu_beside_an_import(OpenTofu, OWN_IMPORT), opentofu_beside_a_move(OpenTofu, PENDING_MOVE));

#[test]
fn an_import_block_for_another_object_does_not_hide_the_run_s_own() {
    let (project, backend) = lost_with_a_namesake(Terraform, &OWN_IMPORT.replace("2001", "2002"));
    let report = project.recover("--import").run().expect_code(123).report();
    assert_eq!(report.untracked(), ["time_static.t".into()].into());
    assert!(!backend.state().addresses().contains("time_static.t"));
}

#[test]
fn if_the_check_cannot_be_planned_only_a_given_id_is_imported() {
    let (project, backend) = lost_with_a_namesake(OpenTofu, PENDING_MOVE);
    let failing = r#""new" {
                       lifecycle {
                         precondition {
                           condition     = path.module == ""
                           error_message = "Not now."
                         }
                       }
                     }"#;
    project.write("main.tf", project.read("main.tf").replace(r#""new" {}"#, failing));

    let stopped = project.recover("--import").run().expect_code(123).expect_told("import-stopped");
    assert_eq!((stopped.report().untracked().len(), backend.state().addresses().len()), (2, 1));

    let id = &stopped.report().untracked_ids()["random_uuid.u"];
    let report = project.recover(&format!("--import random_uuid.u={id}")).run().report();
    assert_eq!(report.untracked(), ["time_static.t".into()].into(), "{report}");
}

/// OpenTofu refuses a second block for such an instance, and Terraform takes one of the two.
fn an_import_block_with_for_each_never_stands_for_another_object(engine: Engine) {
    let (project, backend) = (Project::new(engine), Backend::start());
    let printed = lost(&project, &[UUIDS, &backend.config()].join("\n"), "random_uuid.u", "").untracked_ids();
    let (same, other) = (&printed[r#"random_uuid.u["plain"]"#], "aabbccdd-eeff-0011-2233-445566778899");
    let ids = format!(r#"{{ plain = "{same}", "a: b]" = "{other}" }}"#);
    let block = format!("for_each = {ids}\n to = random_uuid.u[each.key]\n id = each.value");
    project.write("imports.tf", format!("import {{\n {block}\n}}\n"));

    let still_untracked = project.recover("--import").run().report().untracked_ids();

    let imported = backend.state().ids();
    assert!(
        imported.values().any(|id| id == same) && imported.values().all(|id| id != other),
        "{imported:?}"
    );
    let accounted_for: BTreeSet<_> = imported.values().chain(still_untracked.values()).collect();
    assert_eq!(accounted_for, printed.values().collect());
}
crate::cases!(an_import_block_with_for_each_never_stands_for_another_object:
    terraform(Terraform), opentofu(OpenTofu));

#[test]
fn an_engine_with_no_import_blocks_imports_one_by_one() {
    let (project, backend) = (Project::new(Terraform0_12), Backend::start());
    let config = [&backend.config(), &project.files("f", 3), r#"resource "random_uuid" "u" {}"#].join("\n");
    let wait = r#"resource "null_resource" "wait" {
                    depends_on = [random_uuid.u, local_file.f]
                    provisioner "local-exec" { command = "touch up; sleep 600" }
                  }"#;
    watch_calls(&project);
    project.write("main.tf", [&config, wait].join("\n"));
    // The current `random` provider still speaks to 0.12, which wants the directory that holds its binary.
    let mut random = cached("tools/providers/plugins/registry.terraform.io/hashicorp/random");
    for _version_then_platform in 0..2 {
        random = random.read_dir().unwrap().next().unwrap().unwrap().path();
    }
    project.bare(&format!("{} -plugin-dir={random:?}", project.init_args())).run().expect_code(0);
    kill_at_the_end(&project, &config, "");

    let report = project.recover("--import").run().expect_code(123).report();

    assert_eq!(backend.state().addresses(), ["random_uuid.u".into()].into());
    assert!(reason(&report, "local_file.f[2]")["cause"].to_string().contains("support import"), "{report}");
    assert_eq!(count_calls(&project, "import"), 2);
}

/// Each secret of the small providers is in tfbelay's own list. So the schema is edited on its way, to call
/// `keepers` a generated secret, which the real import then leaves null.
#[test]
fn a_secret_that_only_the_schema_tells_of_is_not_imported() {
    let project = Project::new(OpenTofu);
    let edit = r#"s/"keepers":{/&"sensitive":true,"computed":true,/g; s/"optional":true/"optional":false/g"#;
    let engine = OpenTofu.path();
    project.fake_engine(&format!(
        "[ \"$1\" = providers ] || exec {engine:?} \"$@\"\n{engine:?} \"$@\" | sed '{edit}'"
    ));
    lost(&project, r#"resource "random_uuid" "u" {}"#, "random_uuid.u", "");

    let report = project.recover("--import").run().expect_code(123).report();

    assert_eq!(reason(&report, "random_uuid.u")["reason"], "secret-unchecked");
    assert_eq!(report.untracked(), ["random_uuid.u".into()].into());
}
