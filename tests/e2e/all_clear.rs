//! An all-clear needs every change that began to be accounted for. What a stop leaves half done is named.

use crate::support::{Engine::*, Signal::*, Storage::*, *};

const APPLY: &str = "apply -auto-approve -no-color";
const WAIT: &str = "touch waiting; test -e go || exec sleep 600";

fn start_and_wait(project: &Project, launch: Launch) -> Job {
    let mut job = launch.spawn();
    job.wait_for("the script", |_| project.path("waiting").exists());
    job
}

#[test]
fn a_stop_that_leaves_nothing_behind_is_an_all_clear() {
    let project = Project::with_files(Terraform, 1);
    let mut job = project.belay("", "apply").spawn();
    job.wait_for_text("Enter a value");
    job.signal(SIGTERM);
    job.wait_for_all().expect_told("nothing-lost").report().expect("/checked", true);
}

#[test]
fn a_tainted_object_is_named_and_its_printed_command_keeps_it() {
    let project = Project::new(OpenTofu);
    project.write("main.tf", blocks::script("cut", WAIT));
    let mut job = start_and_wait(&project, project.belay("", APPLY));
    job.signal(SIGTERM);
    let report = job.wait_for_all().expect_not_told("nothing-lost").report().expect("/needs_person", false);
    assert_eq!(report["tainted"][0]["id"], project.state("terraform.tfstate").ids()["terraform_data.cut"]);

    assert_eq!(report.step_codes(), ["untaint"]);
    assert!(
        report["steps"][0]["text"].as_str().unwrap().contains(report["unit"].as_str().unwrap()),
        "{report}"
    );
    project.shell(report["steps"][0]["command"].as_str().unwrap()).run().expect_code(0);
    project.belay("", APPLY).run().expect_code(0).expect_text("0 added");
}

#[test]
fn a_replacement_whose_old_object_is_gone_is_half_done() {
    let stack = Stack::new(Terraform, Local, 0);
    let replaced = |trigger| format!("resource \"terraform_data\" \"r\" {{ triggers_replace = {trigger} }}");
    stack.write("r.tf", replaced("1"));
    stack.bare("apply -auto-approve -target=terraform_data.r").run().expect_code(0);
    stack.write("r.tf", replaced("local_file.stuck.id"));
    let mut job = stack.start("--no-journal");
    job.wait_for_text("Destruction complete");
    job.kill_engine();
    let half_done = serde_json::json!([{"address": "terraform_data.r", "kind": "old-object-gone"}]);
    job.wait_for_all().report().expect("/half_done", half_done);
}

fn an_action_that_was_killed_needs_a_person(flags: &str) {
    let project = Project::new(Terraform);
    let action = format!(
        "action \"local_command\" \"seed\" {{\n config {{\n command = \"sh\"\n arguments = [\"-c\", {WAIT:?}]\n}}\n}}"
    );
    let trigger = r#"resource "local_file" "db" {
                       filename = "db"
                       content  = "x"
                       lifecycle {
                         action_trigger {
                           events  = [after_create]
                           actions = [action.local_command.seed]
                         }
                       }
                     }"#;
    project.configure(&[&action, trigger]);
    start_and_wait(&project, project.belay("", &format!("{APPLY} {flags}"))).kill_everything();
    let report = project.recover("").run().expect_code(123).report();
    let report = report.expect("/half_done/0/address", "action.local_command.seed");
    assert_eq!(report.step_codes(), ["invoke-action", "dismiss"]);
}
crate::cases!(an_action_that_was_killed_needs_a_person: human(""), json("-json"));

#[test]
fn silence_behind_a_wrapper_is_no_all_clear() {
    let stack = Stack::new(Terraform, Local, 1);
    let real = Terraform.path();
    stack.fake_engine(&format!("test $1 = apply || exec {real:?} \"$@\"\nexec {real:?} \"$@\" >apply.log"));
    let mut job = stack.belay("--no-journal", APPLY).spawn();
    job.wait_for("the last create", |_| {
        std::fs::read_to_string(stack.path("apply.log")).is_ok_and(|log| log.contains("stuck: Creating"))
    });
    job.kill_everything();
    stack.recover("").run().expect_code(123).expect_told("incomplete-output-lost");
}

#[test]
fn progress_behind_a_wrappers_prefix_is_a_blind_spot_only_if_the_apply_is_cut_short() {
    let stack = Stack::new(Terraform, Local, 1);
    let real = Terraform.path();
    stack.fake_engine(&format!(
        "test $1 = apply || exec {real:?} \"$@\"\n{real:?} \"$@\" | sed -u 's/^/[prod] /'"
    ));
    let mut job = stack.start("--no-journal");
    job.wait_for_text("local_file.stuck: Creating");
    job.kill_everything();
    let report = stack.recover("").run().expect_code(123).expect_told("incomplete-output-unread").report();
    assert_eq!(report["checked"], false, "{report}");

    stack.recover("--dismiss").run().expect_code(0);
    stack.stuck.release();
    stack.belay("--no-journal", APPLY).run().expect_code(0).expect_silence();
}

#[test]
fn a_killed_command_that_writes_once_is_no_all_clear() {
    let stack = Stack::new(Terraform, Http, 1);
    stack.bare("apply -auto-approve -target=local_file.f").run().expect_code(0);
    stack.backend().on_next("POST", Mishap::Hang);
    let mut job = stack.belay("", "taint local_file.f[0]").spawn();
    stack.backend().wait_until_hanging(&mut job);
    job.kill_engine();
    job.wait_for_all().expect_told("write-unconfirmed").expect_not_told("nothing-lost");
}

#[test]
fn a_recover_that_could_not_search_its_store_needs_a_person() {
    let project = Project::new(Terraform);
    project.recover("--store auto").run().expect_code(123).expect_told("store-not-searched");
}

#[test]
fn a_failed_push_has_one_way_on() {
    let stack = Stack::new(Terraform, Http, 2).with_every_default();
    let launch = stack.belay("", APPLY).env("BUILD_URL", "https://ci.invalid/job/7/");
    let mut job = stack.start_with(launch);
    stack.backend().set_fault(Fault::Forbidden);
    stack.stuck.release();
    let failed = job.wait_for_all().expect_not_advised("force-unlock").expect_not_advised("--import");
    let report = failed.report().expect("/job_url", "https://ci.invalid/job/7/");
    assert_eq!(report.step_codes(), ["repair"]);

    stack.backend().set_fault(Fault::None);
    stack.shell(report["steps"][0]["command"].as_str().unwrap()).run().expect_code(0);
    stack.assert_whole();
}
