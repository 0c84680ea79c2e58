//! What is retried, and how.

use super::{
    RETRY, attempts,
    cloud::{Cloud, THROTTLED},
    said,
};
use crate::support::{Engine::*, *};

fn each_object_is_created_once(engine: Engine) {
    let cloud = Cloud::throttling(engine, 2, "");

    let finished = cloud.project.belay(RETRY, "apply -auto-approve").run().expect_code(0);

    assert_eq!(cloud.created(), ["early", "late"]);
    assert_eq!(cloud.project.state("terraform.tfstate").addresses().len(), 2);
    assert_eq!(attempts(&finished), 3);
    assert!(said(&finished).matches("throttl").count() >= 2, "no reason for each retry\n{finished}");
    finished.report().expect("/outcome", "completed").expect("/uncertain", serde_json::json!([]));
}
crate::cases!(each_object_is_created_once:
    terraform(Terraform), opentofu(OpenTofu), terraform_1_5(Terraform1_5), terraform_0_12(Terraform0_12));

#[test]
fn json_output_is_understood() {
    let cloud = Cloud::throttling(Terraform, 1, "");

    let finished = cloud.project.belay(RETRY, "apply -auto-approve -json").run().expect_code(0);

    assert_eq!(cloud.created(), ["early", "late"]);
    assert!(finished.stdout.lines().all(|line| serde_json::from_str::<serde_json::Value>(line).is_ok()));
}

fn the_next_attempt_starts_from_state_out(engine: Engine, has_input: bool) {
    let cloud = Cloud::throttling(engine, 1, r#"resource "terraform_data" "old" {}"#);
    let project = &cloud.project;
    if has_input {
        // Without the shim, which counts applies.
        let args = "apply -auto-approve -state=in.tfstate -target=terraform_data.old";
        project.command(&format!("{} {args}", engine.path().display())).run().expect_code(0);
    }
    let input = || std::fs::read(project.path("in.tfstate")).ok();
    let before = input();

    project.belay(RETRY, "apply -auto-approve -state in.tfstate -state-out out.tfstate").run().expect_code(0);

    assert_eq!(cloud.calls("apply").len(), 2);
    assert_eq!(cloud.created(), ["early", "late"]);
    assert_eq!(project.state("out.tfstate").addresses().len(), 3);
    assert_eq!(input(), before);
}
crate::cases!(the_next_attempt_starts_from_state_out:
    terraform(Terraform, true), opentofu(OpenTofu, true), on_a_first_run(Terraform, false));

#[test]
fn state_flags_from_the_environment_are_followed_too() {
    let cloud = Cloud::throttling(Terraform, 1, "");
    let apply = cloud.project.belay(RETRY, "apply -auto-approve");

    apply.env("TF_CLI_ARGS_apply", "-state=in.tfstate -state-out=out.tfstate").run().expect_code(0);

    assert_eq!(cloud.created(), ["early", "late"]);
}

#[test]
fn a_remote_backend_is_left_complete_and_unlocked() {
    let backend = Backend::start();
    let cloud = Cloud::throttling(Terraform, 1, &backend.config());

    cloud.project.belay(RETRY, "apply -auto-approve").run().expect_code(0);

    assert_eq!(cloud.created(), ["early", "late"]);
    assert_eq!((backend.state().addresses().len(), backend.lock()), (2, None));
}

#[test]
fn parallelism_is_halved_each_time() {
    let cloud = Cloud::throttling(Terraform, 2, "");

    cloud.project.belay(RETRY, "apply -auto-approve -parallelism=8").run().expect_code(0);

    let last = |call: &String| call.rsplit_once("-parallelism=").unwrap().1.chars().next();
    assert_eq!(cloud.calls("apply").iter().filter_map(last).collect::<String>(), "842");
}

fn the_engines_failure_stands_when_retries_run_out(options: &str, applies: usize) {
    let cloud = Cloud::throttling(Terraform, 9, "");

    cloud
        .project
        .belay(options, "apply -auto-approve")
        .run()
        .expect_code(1)
        .report()
        .expect("/outcome", "failed");

    assert_eq!(cloud.calls("apply").len(), applies);
}
crate::cases!(the_engines_failure_stands_when_retries_run_out: by_default("", 1), after_two(RETRY, 3));

#[test]
fn a_permanent_error_beside_it_forbids_a_retry() {
    let cloud = Cloud::new(Terraform);
    let blocks = [cloud.refused("late", THROTTLED, 1, ""), cloud.refused("denied", "AccessDenied", 1, "")];
    cloud.project.configure(&blocks.each_ref().map(String::as_str));

    let finished = cloud.project.belay(RETRY, "apply -auto-approve").run().expect_code(1);

    assert_eq!(cloud.calls("apply").len(), 1);
    assert!(said(&finished).to_lowercase().contains("not retr"), "no reason was given\n{finished}");
}

#[test]
fn a_word_in_the_quoted_source_is_no_reason_to_retry() {
    let cloud = Cloud::new(Terraform);
    let resource = r#"resource "local_file" "ThrottlingException" {
                        filename = "main.tf/impossible"
                        content  = "x"
                      }"#;
    cloud.project.configure(&[resource]);

    cloud.project.belay(RETRY, "apply -auto-approve").run().expect_code(1).expect_text("ThrottlingException");

    assert_eq!(cloud.calls("apply").len(), 1);
}

#[test]
fn a_users_pattern_adds_to_the_rules() {
    let cloud = Cloud::new(Terraform);
    cloud.project.configure(&[&cloud.refused("late", "the vault is warming up", 2, "")]);

    cloud.project.belay(RETRY, "apply -auto-approve").run().expect_code(1);
    let options = format!("{RETRY} --retry-pattern 'vault is (warming|waking) up'");
    let finished = cloud.project.belay(&options, "apply -auto-approve").run().expect_code(0);

    assert_eq!((attempts(&finished), cloud.calls("apply").len()), (2, 3));
}

/// A data source fails in the plan phase, which each of these commands has.
fn other_commands_are_retried(args: &str, code: i32) {
    let cloud = Cloud::new(Terraform);
    let (file, subcommand) = (format!("../{THROTTLED}"), args.split(' ').next().unwrap());
    cloud.project.configure(&[&format!(
        r#"data "local_file" "read" {{ filename = "{file}" }}
           resource "terraform_data" "copy" {{ input = data.local_file.read.content }}"#
    )]);
    if subcommand != "plan" {
        cloud.project.write(&file, "");
        cloud.project.bare("apply -auto-approve").run().expect_code(0);
        std::fs::remove_file(cloud.project.path(&file)).unwrap();
    }
    cloud.before(subcommand, 2, &format!("touch '{file}'"));

    cloud.project.belay(RETRY, args).run().expect_code(code);

    assert_eq!(cloud.calls(subcommand).len(), 2);
}
crate::cases!(other_commands_are_retried:
    plan("plan -detailed-exitcode", 2), refresh("refresh", 0), destroy("destroy -auto-approve", 0));

#[test]
fn init_is_retried_when_a_module_server_is_busy() {
    let cloud = Cloud::new(Terraform);
    let server = std::sync::Arc::new(tiny_http::Server::http("127.0.0.1:0").unwrap());
    let source = format!("http://{}/module.zip", server.server_addr());
    cloud.project.write("main.tf", format!(r#"module "m" {{ source = "{source}" }}"#));
    let serving = server.clone();
    std::thread::spawn(move || {
        serving.incoming_requests().for_each(|request| drop(request.respond(tiny_http::Response::empty(503))))
    });
    cloud.before("init", 2, r#"echo 'locals {}' >main.tf"#);

    cloud.project.belay(RETRY, "init -input=false").run().expect_code(0).expect_text("503");

    server.unblock();
    assert_eq!(cloud.calls("init").len(), 2);
}

#[test]
fn a_secret_from_the_environment_stays_off_the_command_line() {
    let cloud = Cloud::throttling(Terraform, 1, "variable \"pw\" {}\noutput \"pw\" { value = var.pw }");
    let apply = cloud.project.belay(&format!("{RETRY} --converge"), "apply -auto-approve");

    apply.env("TF_CLI_ARGS_apply", r#"-var "pw=it's (hunter2)""#).run().expect_code(0);

    assert_eq!(cloud.project.state("terraform.tfstate").0["outputs"]["pw"]["value"], "it's (hunter2)");
    assert!(!cloud.project.read("../calls").contains("hunter2"));
}
