//! The providers that the relay starts, and what it leaves behind.

use super::*;
use crate::{
    servers::tls,
    support::{Engine::*, Storage::*},
};

/// Writes `main.tf` and runs `init`, with a `local` provider that runs `script` before it becomes the real one.
fn configure_with_script_provider(project: &Project, script: &str, blocks: &[&str]) {
    let packages = project.engine.plugin_dir().join("registry.terraform.io/hashicorp/local/2.9.0");
    let platform = packages.read_dir().unwrap().next().unwrap().unwrap().file_name();
    let binary = format!("{}/terraform-provider-local_v2.9.0", platform.display());
    project.write_executable(
        &format!("../plugins/registry.terraform.io/hashicorp/local/2.9.0/{binary}"),
        &format!("#!/bin/sh\n{script}\nexec {:?}\n", packages.join(&binary)),
    );
    project.write("main.tf", blocks.join("\n") + "\n");
    project.bare("init -plugin-dir=../plugins").run().expect_code(0);
}

#[test]
fn a_provider_that_insists_on_tls_is_left_to_the_engine() {
    let mut project = Project::new(Terraform);
    project.use_engine_defaults();
    project.write("../certificate.pem", tls::certificate_pem());
    let always_tls = r#"export PLUGIN_CLIENT_CERT="${PLUGIN_CLIENT_CERT:-$(cat ../certificate.pem)}""#;
    configure_with_script_provider(&project, always_tls, &[&project.files("f", 1)]);

    project.belay("--journal", APPLY).run().expect_code(0).expect_told("no-journal");

    project.assert_nothing_lost(&project.state("terraform.tfstate"));
}

/// A destroy walks the graph three times, and only the second walk ends with a summary.
#[test]
fn no_provider_of_one_walk_lives_on_beside_those_of_the_next() {
    const ALIASES: usize = 3;
    let project = Project::new(Terraform);
    let count_the_living = r#"echo $$ >> ../started
        for pid in $(cat ../started); do [ ! -e /proc/$pid ] || echo; done | wc -l >> ../living"#;
    let aliased = |number: usize| {
        let files = project.files(&format!("f{number}"), 1);
        let files = files.replace("count ", &format!("provider = local.a{number}\n count "));
        format!("provider \"local\" {{ alias = \"a{number}\" }}\n{files}")
    };
    configure_with_script_provider(
        &project,
        count_the_living,
        &[&Vec::from_iter((0..ALIASES).map(aliased)).join("\n")],
    );
    project.bare(APPLY).run().expect_code(0);
    project.command("rm ../started ../living").run().expect_code(0);

    let mut job = project.belay("", "destroy").spawn();
    job.wait_for_text("Enter a value");
    job.wait_for("the plan's providers to end", |job| providers_running(job) == 0);
    job.send("yes\n");
    job.wait_for_all().expect_code(0);

    let living: Vec<usize> =
        project.read("../living").lines().map(|count| count.trim().parse().unwrap()).collect();
    assert!(living.len() >= 3 * ALIASES && living.iter().all(|count| *count <= ALIASES), "{living:?}");
    assert!(project.objects().is_empty());
}

fn the_sockets_of_a_killed_run_are_removed(next_command: &str) {
    let stack = Stack::new(Terraform, Local, 1);
    let directories =
        || stack.outside("tmp").read_dir().unwrap().filter(|it| it.as_ref().unwrap().path().is_dir()).count();
    let mut job = stack.start("");
    stack.recover("--run-dir ../another-jobs").run().expect_code(0);
    assert_eq!(directories(), 1, "a live run's sockets are gone");
    job.kill_everything();

    // With no record of the killed run, as when that was on another volume.
    stack.stuck.release();
    stack.command(next_command).env("TFBELAY_RUN_DIR", "../another-jobs").run().expect_code(0);

    assert_eq!(directories(), 0);
}
crate::cases!(the_sockets_of_a_killed_run_are_removed:
    by_recover("tfbelay recover"),
    by_the_next_apply("tfbelay terraform apply -auto-approve"),
);

/// The engine's check of their files would fail here, and takes a second for a large provider.
fn a_pull_a_look_and_an_unlock_do_not_read_the_providers(engine: Engine) {
    let stack = Stack::new(engine, Http, 1);
    stack.bare(&stack.init_args()).run().expect_code(0);
    stack.start("--no-journal").kill_everything();
    stack.command("rm -r .terraform/providers").run().expect_code(0);

    let report = stack.recover("--no-block-on-loss").run().expect_code(123).report();

    assert_eq!(report.expect("/lock/status", "released").untracked().len(), 1);
}
crate::cases!(a_pull_a_look_and_an_unlock_do_not_read_the_providers:
    terraform(Terraform), terraform_1_5(Terraform1_5), opentofu(OpenTofu));

fn a_clean_run_leaves_no_copy_of_its_state(storage: Storage) {
    const IN_THE_STATE: &str = "content_sha512";
    let stack = Stack::new(OpenTofu, storage, 2);
    stack.bare(&format!("{APPLY} -target=local_file.f")).run().expect_code(0);
    let mut job = stack.start("");
    assert_eq!(stack.run_files_with("journal", IN_THE_STATE), 1);

    stack.stuck.release();
    job.wait_for_all().expect_code(0).expect_silence();

    stack.assert_no_run_file_has("", IN_THE_STATE);
    assert_eq!(fs::read_dir(stack.outside("tmp")).unwrap().count(), 0);
}
crate::cases!(a_clean_run_leaves_no_copy_of_its_state: local(Local), remote(Http));
