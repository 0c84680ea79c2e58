//! After a kill, the rebuilt state is one that the engine would have written. The oracle compares each field with
//! the engine's own. These tests ask the engine what it makes of the result.

use std::{collections::BTreeSet, fs, os::unix::fs::PermissionsExt};

use super::planned_in;
use crate::{
    cases,
    support::{Engine::*, Storage::*, *},
};

/// Writes `blocks`, and makes the stack's stuck create wait for the resources `last`.
fn configure(stack: &Stack, blocks: &str, last: &str) {
    stack.write("more.tf", format!("{blocks}\n"));
    stack.write(
        "override.tf",
        format!("resource \"local_file\" \"stuck\" {{ content = length([{last}]) }}\n"),
    );
    fs::create_dir_all(stack.outside("plugins")).unwrap();
    stack.bare(&format!("{} -plugin-dir=../plugins", stack.init_args())).run().expect_code(0);
}

fn kill_and_recover(stack: &Stack) -> Report {
    stack.start("--journal").kill_everything();
    let report = stack.recover("").run().report();
    stack.stuck.release();
    report
}

/// What the bare engine would now do, each as `ACTION ADDRESS`, besides the stuck create.
fn left_to_do(stack: &Stack) -> BTreeSet<String> {
    let mut planned = planned_in(&stack.bare("plan -json").run().expect_code(0).stdout);
    planned.remove(&stack.stuck.address());
    let describe = |(address, actions): (&String, &BTreeSet<String>)| {
        Vec::from_iter(actions.iter().map(|action| format!("{action} {address}")))
    };
    planned.iter().flat_map(describe).collect()
}

#[test]
fn a_secret_from_a_data_source_or_a_template_stays_hidden_and_false_progress_misplaces_nothing() {
    const SECRET: &str = "correct-horse-battery";
    let stack = Stack::new(Terraform, Http, 0);
    stack.write("../secret", SECRET);
    stack.write("secret.tftpl", r#"is ${sensitive(file("../secret"))}"#);
    stack.write("open.tftpl", "plain-to-${verb}");
    let blocks = r#"
        data "local_sensitive_file" "secret" { filename = "../secret" }
        resource "random_pet" "poser" { prefix = "\nrandom_password.other: Creating...\nx = <<EOT\n" }
        resource "random_password" "made" {
          length     = 8
          keepers    = {
            secret   = "is ${data.local_sensitive_file.secret.content}"
            inner    = nonsensitive(sensitive({ part = data.local_sensitive_file.secret.content })).part
            rendered = templatefile("secret.tftpl", {})
            open     = templatefile("${path.module}/open.tftpl", { verb = "see" })
          }
          depends_on = [random_pet.poser]
        }
        resource "random_password" "other" {
          count  = 0
          length = 9
        }"#;
    configure(&stack, blocks, "random_password.made");
    kill_and_recover(&stack);
    assert_eq!(left_to_do(&stack), BTreeSet::new());
    stack.bare("plan -destroy").run().expect_code(0).expect_text("plain-to-see").expect_no_text(SECRET);
}

#[test]
fn a_resource_that_changes_its_provider_block_and_its_dependencies_can_be_loaded_and_destroyed() {
    let stack = Stack::new(OpenTofu, Http, 0);
    let providers = "provider \"random\" {\n alias = \"by_key\"\n for_each = toset([\"a\", \"b\"])\n}";
    let blocks = |keys, provider, of_pets, of_id| {
        format!(
            r#"{providers}
               resource "random_pet" "p" {{
                 for_each   = toset({keys})
                 provider   = {provider}
                 depends_on = [{of_pets}]
               }}
               resource "random_id" "i" {{
                 byte_length = 4
                 depends_on  = [{of_id}]
               }}"#
        )
    };
    configure(&stack, &blocks(r#"["a"]"#, "random", "random_id.i", ""), "");
    stack.bare("apply -auto-approve -target=random_pet.p").run().expect_code(0);
    configure(
        &stack,
        &blocks(r#"["a", "b"]"#, "random.by_key[each.key]", "", "random_pet.p"),
        "random_pet.p",
    );
    kill_and_recover(&stack);
    assert_eq!(left_to_do(&stack), BTreeSet::new());

    stack.write("more.tf", providers);
    fs::remove_file(stack.path("override.tf")).unwrap();
    stack.bare("apply -auto-approve").run().expect_code(0).expect_text("3 destroyed");
}

#[test]
fn two_providers_may_give_one_type_different_attributes() {
    let stack = Stack::new(Terraform, Http, 0);
    let random = Terraform.plugin_dir().join("registry.terraform.io/hashicorp/random");
    let (path, mut program) =
        Project::files_under(&random).into_iter().max_by_key(|(_, bytes)| bytes.len()).unwrap();
    for place in Vec::from_iter(memchr::memmem::find_iter(&program, b"min_numeric")) {
        program[place..place + 11].copy_from_slice(b"min_numbers");
    }
    let version_and_platform = path.parent().unwrap().strip_prefix(&random).unwrap().display();
    let copy = format!("../plugins/example.test/test/beta/{version_and_platform}/terraform-provider-beta");
    stack.write(&copy, program);
    fs::set_permissions(stack.path(&copy), fs::Permissions::from_mode(0o755)).unwrap();
    let blocks = r#"
        terraform {
          required_providers {
            beta = { source = "example.test/test/beta" }
          }
        }
        resource "random_password" "stable" { length = 8 }
        resource "random_password" "beta" {
          provider    = beta
          length      = 8
          min_numbers = 1
        }"#;
    configure(&stack, blocks, "random_password.stable, random_password.beta");
    kill_and_recover(&stack);
    assert_eq!(left_to_do(&stack), BTreeSet::new());
}

#[test]
fn an_imported_object_that_was_being_replaced_is_still_destroyed() {
    let stack = Stack::new(Terraform, Http, 0);
    let blocks = r#"
        import {
          for_each = toset(["5"])
          to       = random_integer.n[each.key]
          id       = "${each.key},1,9"
        }
        resource "random_integer" "n" {
          for_each = toset(["5"])
          min      = 20
          max      = 20
          lifecycle { create_before_destroy = true }
        }"#;
    configure(&stack, blocks, "random_integer.n");
    kill_and_recover(&stack);
    let ids: BTreeSet<String> = stack.saved_state().ids().into_values().collect();
    assert_eq!(ids, ["20".to_owned(), "5".to_owned()].into());
    assert_eq!(left_to_do(&stack), [r#"delete random_integer.n["5"]"#.to_owned()].into());
}

cases!(terraform_data_comes_back_or_its_users_are_named: terraform(Terraform), opentofu(OpenTofu));

fn terraform_data_comes_back_or_its_users_are_named(engine: Engine) {
    let stack = Stack::new(engine, Http, 0);
    let blocks = r#"
        resource "terraform_data" "constant" { input = { list = [1, "a"], flag = true } }
        resource "terraform_data" "computed" { input = upper("a") }
        resource "random_pet" "kept" {
          keepers    = { id = terraform_data.constant.id }
          depends_on = [terraform_data.computed]
        }
        resource "random_pet" "user" { keepers = { id = terraform_data.computed.id } }"#;
    configure(&stack, blocks, "random_pet.kept, random_pet.user");
    let report = kill_and_recover(&stack);
    assert_eq!(report.untracked(), ["terraform_data.computed".to_owned()].into());
    let mut notes = report["notes"].as_array().unwrap().iter().map(|note| note.as_str().unwrap());
    let note = notes.find(|note| note.contains("terraform_data.computed")).unwrap_or_default();
    assert!(report.has_code("terraform-data-lost"), "{report}");
    assert!(note.contains("random_pet.user") && !note.contains("random_pet.kept"), "{report}");
    let expected = ["create terraform_data.computed", "replace random_pet.user"];
    assert_eq!(left_to_do(&stack), expected.map(String::from).into());
}

cases!(an_update_that_does_not_come_back_is_named: remote(Terraform, Http), local(OpenTofu, Local));

fn an_update_that_does_not_come_back_is_named(engine: Engine, storage: Storage) {
    let stack = Stack::new(engine, storage, 0);
    let blocks = |revision| {
        format!(
            r#"resource "terraform_data" "revision" {{ input = upper("{revision}") }}
               resource "random_pet" "user" {{
                 lifecycle {{ replace_triggered_by = [terraform_data.revision] }}
               }}"#
        )
    };
    configure(&stack, &blocks("a"), "random_pet.user");
    stack.bare("apply -auto-approve -target=random_pet.user").run().expect_code(0);
    stack.write("more.tf", blocks("b"));

    let report = kill_and_recover(&stack);

    assert_eq!(super::recovered(&report).len(), 2, "{report}");
    assert!(report.has_code("terraform-data-lost"), "{report}");
    report.expect("/unrecorded/0/address", "terraform_data.revision");
    let expected = ["update terraform_data.revision", "replace random_pet.user"];
    assert_eq!(left_to_do(&stack), expected.map(String::from).into());
}
