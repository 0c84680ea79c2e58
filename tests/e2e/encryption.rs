//! OpenTofu's encrypted state, whose passphrase comes from the command line.

use std::fs;

use serde_json::json;

use crate::support::{Engine::*, Storage::*, *};

const PASSPHRASE: &str = "correct-horse-battery-staple";
const VAR: &str = "-var=passphrase=correct-horse-battery-staple";

fn encrypted(storage: Storage) -> Stack {
    let stack = Stack::new(OpenTofu, storage, 3);
    stack.write("encryption.tf", blocks::ENCRYPTION);
    stack
}

fn apply(stack: &Stack, more: &str) -> Launch {
    stack.belay("", &format!("apply -auto-approve {VAR} {more}"))
}

fn decrypted(stack: &Stack) -> State {
    State::parse(&stack.bare(&format!("state pull {VAR}")).run().expect_code(0).stdout)
}

#[test]
fn the_envelope_is_valid_state_and_is_restored() {
    let stack = encrypted(Local);
    apply(&stack, "-target=local_file.f").run().expect_code(0).expect_silence();
    let envelope = stack.read("terraform.tfstate");
    assert!(envelope.contains("encrypted_data"));
    stack.command("tfbelay check terraform.tfstate").run().expect_code(0);

    let mut job = stack.start_with(apply(&stack, ""));
    stack.write("terraform.tfstate", &envelope[..envelope.len() / 2]);
    stack.command("tfbelay check terraform.tfstate").run().expect_code(123);
    job.kill_engine();
    job.wait_for_all().expect_code(137);
    assert_eq!(stack.read("terraform.tfstate"), envelope);
    stack.assert_nothing_lost(&decrypted(&stack));
}

#[test]
fn objects_inside_the_envelope_are_not_called_untracked() {
    let stack = encrypted(Local);
    let mut job = stack.start_with(apply(&stack, ""));
    job.processes().iter().filter(|it| it.is_provider).for_each(|provider| provider.signal(Signal::SIGKILL));
    let report = job.wait_for_all().expect_code(1).report();
    stack.assert_nothing_lost(&decrypted(&stack));
    assert!(report.untracked().is_empty(), "{report}");
    assert_eq!(report.uncertain(), [stack.stuck.address()].into());
}

#[test]
fn recover_takes_the_variables_again_since_they_are_not_stored() {
    let stack = encrypted(Http);
    stack.start_with(apply(&stack, "")).kill_everything();
    stack.assert_no_run_file_has("", PASSPHRASE);
    let recovered = stack.recover(&format!("-- {VAR}")).run().expect_code(123).expect_no_text(PASSPHRASE);
    assert_eq!(recovered.report().expect("/lock/status", "released").untracked().len(), 3);
    assert!(!stack.is_locked());
    stack.assert_no_run_file_has("", PASSPHRASE);
}

#[test]
fn rescued_state_is_pushed_and_stays_encrypted() {
    let stack = encrypted(Http);
    apply(&stack, "-target=local_file.f[0]").run().expect_code(0).expect_silence();
    let mut job = stack.start_with(apply(&stack, ""));
    stack.backend().set_fault(Fault::Forbidden);
    stack.stuck.release();
    job.wait_for_all().expect_code(1);
    stack.backend().set_fault(Fault::None);
    stack.assert_no_run_file_has(".tfstate", "objects/f-");

    stack.recover("").run().expect_code(123).expect_said("-var");
    stack.recover(&format!("-- {VAR}")).run().expect_code(0).report().expect("/state/action", "pushed");
    assert!(stack.backend().raw_state().unwrap().contains("encrypted_data") && !stack.is_locked());
    stack.assert_nothing_lost(&decrypted(&stack));
}

#[test]
fn an_encrypted_plan_is_applied_under_guard() {
    let project = Project::new(OpenTofu);
    let encryption =
        blocks::ENCRYPTION.replace("state {", "plan { method = method.aes_gcm.method }\nstate {");
    project.write("main.tf", [blocks::FIRST, &encryption].join("\n"));
    project.belay("", &format!("apply -auto-approve {VAR}")).run().expect_code(0);
    let envelope = project.read("terraform.tfstate");
    project.write("crash.tf", blocks::crash(&project.path("terraform.tfstate")));
    project.belay("", &format!("plan -out=saved {VAR}")).run().expect_code(0);
    project.belay("", &format!("apply {VAR} saved")).run().expect_code(137);
    // The serial outside must match the one inside, so it cannot be raised to make the plan stale.
    assert_eq!(project.read("terraform.tfstate"), envelope);
    project.belay("", &format!("apply {VAR} saved")).run().expect_code(125);
}

/// Only the AWS provider leaves a note of a create that was cut short, and it is slow to start. So the test writes
/// the note, and has the engine take that provider for one that is running already.
#[test]
fn keeping_reads_the_encrypted_state_that_the_call_names() {
    let project = Project::new(OpenTofu);
    project.write("main.tf", [&blocks::script("slow", "false"), blocks::ENCRYPTION].join("\n"));
    project.belay("", &format!("apply -auto-approve {VAR}")).run().expect_code(1);
    let state = State::parse(&project.bare(&format!("state pull {VAR}")).run().expect_code(0).stdout);
    fs::rename(project.path("terraform.tfstate"), project.path("other.tfstate")).unwrap();

    let (record, text) = project.run_files("run.json").pop_first().unwrap();
    fs::write(&record, String::from_utf8(text).unwrap().replace("terraform.tfstate", "other.tfstate"))
        .unwrap();
    let (address, (log, events)) =
        ("terraform_data.slow", project.run_files("events.jsonl").pop_first().unwrap());
    let object = json!({"address": address, "type_name": "terraform_data", "id": state.ids()[address], "may_keep": true});
    let note = json!({"at": "2030-01-01T00:00:00Z", "event": {"cut-short": {"serial": state.serial(), "objects": [object]}}});
    fs::write(log, format!("{}\n{note}\n", String::from_utf8(events).unwrap().trim_end())).unwrap();
    fs::write(record.with_file_name("cut-short"), "").unwrap();
    let aws = "registry.opentofu.org/hashicorp/aws";
    project.write(".terraform.lock.hcl", format!("provider {aws:?} {{\n version = \"6.0.0\"\n}}\n"));
    let unused = json!({"Network": "unix", "String": project.outside("unused")});
    let running = json!({aws: {"Protocol": "grpc", "Test": true, "Addr": unused}});

    let plan = project.belay("", &format!("plan -refresh=false -state=other.tfstate {VAR}"));
    let plan = plan.env("TF_REATTACH_PROVIDERS", running.to_string()).run().expect_code(0);
    plan.expect_told("not-kept").expect_text("untaint -state=other.tfstate terraform_data.slow");
    assert!(record.with_file_name("cut-short").exists());
}
