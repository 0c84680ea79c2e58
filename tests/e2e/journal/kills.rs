//! With a journal, a kill loses nothing that had finished.

use std::{collections::BTreeSet, fs};

use super::{planned_in, recovered};
use crate::{
    cases,
    support::{Engine::*, Storage::*, *},
};

const FILES: usize = 24;
const PARALLELISM: usize = 4;

/// Makes each of the stack's files hold a generated password. Another `version` replaces them all.
fn write_passwords(stack: &Stack, version: usize) {
    let config = format!(
        r#"resource "random_password" "p" {{
             length  = 20
             keepers = {{ version = {version} }}
           }}"#
    );
    stack.write("password.tf", config);
    let content = r#"resource "local_file" "f" { content = "version VERSION ${random_password.p.result}" }"#;
    stack.write("override.tf", content.replace("VERSION", &version.to_string()));
    stack.bare(&stack.init_args()).run().expect_code(0);
}

/// The content of each file that this version has written in full, by its address.
fn files_of(stack: &Stack, version: usize) -> Vec<(String, String)> {
    let read = |name: String| {
        let content = fs::read_to_string(stack.outside("objects").join(&name)).ok()?;
        let address = format!("local_file.f[{}]", name.strip_prefix("f-")?);
        content.starts_with(&format!("version {version} ")).then_some((address, content))
    };
    stack.objects().into_iter().filter_map(read).collect()
}

cases!(after_a_total_kill_only_the_unfinished_work_is_left:
    terraform_local(Terraform, Local),
    opentofu_http(OpenTofu, Http),
);

/// The first kill comes among creates, and the second among replacements.
fn after_a_total_kill_only_the_unfinished_work_is_left(engine: Engine, storage: Storage) {
    let mut random = fastrand::Rng::with_seed(10 * engine as u64 + storage as u64);
    let stack = Stack::new(engine, storage, FILES);
    for version in 0..2 {
        write_passwords(&stack, version);
        let mut job =
            stack.belay("--journal", &format!("apply -auto-approve -parallelism={PARALLELISM}")).spawn();
        let enough = random.usize(1..FILES);
        job.wait_for("enough files", |_| files_of(&stack, version).len() >= enough);
        job.kill_everything();

        let finished = stack.recover("").run();
        println!("version {version}\n{finished}");
        let (report, state) = (finished.report(), stack.saved_state());
        let (instances, uncertain) = (state.instances(), report.uncertain());
        assert!(!stack.is_locked());
        assert_eq!(report.untracked(), BTreeSet::new());
        assert!(uncertain.len() <= PARALLELISM, "{report}");

        let password = instances["random_password.p"]["attributes"]["result"].as_str().unwrap();
        assert!(!report.to_string().contains(password) && !finished.mentions(password));
        let mut done = BTreeSet::from(["random_password.p".to_owned()]);
        for (address, content) in files_of(&stack, version) {
            assert_eq!(content, format!("version {version} {password}"));
            if instances.contains_key(&address) {
                assert_eq!(instances[&address]["attributes"]["content"], content);
                done.insert(address);
            } else {
                assert!(uncertain.contains(&address), "{address} is lost in silence: {report}");
            }
        }
        assert_eq!(state.addresses(), done);
        let planned = planned_in(&stack.bare("plan -json").run().expect_code(0).stdout);
        assert!(
            planned.iter().all(|(address, actions)| !done.contains(address) && actions.iter().eq(["create"])),
            "{planned:?}"
        );
        assert_eq!(planned.len() + done.len(), FILES + 2);
        stack.recover("--dismiss").run().expect_code(0);
    }
}

cases!(a_killed_engine_loses_nothing_at_all: terraform_http(Terraform, Http), opentofu_local(OpenTofu, Local));

fn a_killed_engine_loses_nothing_at_all(engine: Engine, storage: Storage) {
    let stack = Stack::new(engine, storage, 3);
    let mut job = stack.start("--journal");
    job.kill_engine();
    job.wait_for("the engine's end", |job| job.processes().iter().all(|process| !process.is_engine()));
    stack.stuck.release();

    let report = job.wait_for_all().expect_code(137).report().expect("/needs_person", false);
    assert!(recovered(&report).contains("create local_file.stuck"), "{report}");
    report.expect("/state/action", if storage == Http { "pushed" } else { "restored-checkpoint" });
    stack.assert_whole();
    stack.bare("plan -refresh=false -detailed-exitcode").run().expect_code(0);
    assert!(stack.run_files("journal").is_empty());
}

cases!(the_next_run_recovers_by_itself: terraform_local(Terraform, Local), opentofu_http(OpenTofu, Http));

fn the_next_run_recovers_by_itself(engine: Engine, storage: Storage) {
    let stack = Stack::new(engine, storage, 3);
    stack.start("--journal").kill_everything();
    stack.stuck.release();
    let next = stack.belay("--journal", "apply -auto-approve").run().expect_code(0);
    next.expect_text("Resources: 1 added, 0 changed, 0 destroyed");
    stack.assert_whole();
    stack.recover("--dismiss").run().expect_code(0);
    assert!(stack.run_files("journal").is_empty());
}

cases!(encrypted_state_is_recovered_and_never_lies_open: local(Local), http(Http));

fn encrypted_state_is_recovered_and_never_lies_open(storage: Storage) {
    const VARIABLE: &str = "-var=passphrase=correct-horse-battery-staple";
    const KEY: &str = "a key that is long enough not to be guessed";
    let stack = Stack::new(OpenTofu, storage, 3);
    write_passwords(&stack, 0);
    stack.write("encryption.tf", blocks::ENCRYPTION);
    let apply = stack.belay("--journal", &format!("apply -auto-approve {VARIABLE}"));
    stack.start_with(apply.env("TFBELAY_KEY", KEY)).kill_everything();
    let (_, content) = files_of(&stack, 0).remove(0);
    let password = content.strip_prefix("version 0 ").unwrap();

    let recover = || stack.recover(&format!("-- {VARIABLE}"));
    recover().run().expect_code(123).expect_said("is encrypted, and TFBELAY_KEY is not set");
    recover()
        .env("TFBELAY_KEY", KEY.to_uppercase())
        .run()
        .expect_code(123)
        .expect_said("under another TFBELAY_KEY");
    let again = stack.belay("", &format!("apply -auto-approve {VARIABLE}"));
    again.run().expect_code(125).expect_told("blocked-by-journal");

    let report = recover().env("TFBELAY_KEY", KEY).run().report();
    assert_eq!(report.uncertain(), [stack.stuck.address()].into());
    let state = State::parse(&stack.bare(&format!("state pull {VARIABLE}")).run().expect_code(0).stdout);
    stack.assert_nothing_lost(&state);
    assert_eq!(state.instances()["random_password.p"]["attributes"]["result"], password);
    let stored =
        if storage == Http { stack.backend().raw_state().unwrap() } else { stack.read("terraform.tfstate") };
    assert!(stored.contains("encrypted_data"));
    stack.assert_no_run_file_has("", password);
}
