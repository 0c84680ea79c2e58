//! A retry never does harm.

use super::{
    RETRY,
    cloud::{Cloud, THROTTLED},
    said,
};
use crate::support::{Engine::*, *};

#[test]
fn none_after_a_stop_request() {
    let cloud = Cloud::new(Terraform);
    let slow = r#"resource "terraform_data" "slow" {
                    provisioner "local-exec" { command = "echo 'Rate exceeded, waiting'; touch waiting; sleep 600" }
                  }"#;
    cloud.project.configure(&[&cloud.refused("late", THROTTLED, 1, ""), slow]);
    // The pattern makes every error one to retry, so that only the stop request stands in the way.
    let options = format!("{RETRY} --grace 60 --retry-pattern .");
    let mut job = cloud.project.belay(&options, "apply -auto-approve").spawn();
    job.wait_for("the slow create", |_| cloud.project.path("waiting").exists());

    job.signal(Signal::SIGTERM);

    job.wait_for_all().expect_code(143);
    assert_eq!(cloud.calls("apply").len(), 1);
}

#[test]
fn a_signal_ends_the_wait() {
    let cloud = Cloud::throttling(Terraform, 1, "");
    let mut job =
        cloud.project.belay("--retries 2 --retry-delay 1h --grace 1h", "apply -auto-approve").spawn();
    job.wait_for("the decision to retry", |job| {
        job.output().lines().any(|line| line.starts_with("tfbelay:") && line.contains("throttl"))
    });

    job.signal(Signal::SIGTERM);

    job.wait_for_all().expect_code(143).report().expect("/outcome", "stopped");
    assert_eq!(cloud.calls("apply").len(), 1);
    assert_eq!(cloud.project.state("terraform.tfstate").addresses().len(), 1);
}

#[test]
fn none_without_time_left() {
    let cloud = Cloud::throttling(Terraform, 1, "");

    let apply = cloud.project.belay("--retries 2 --retry-delay 10h --timeout 3m", "apply -auto-approve");
    let finished = apply.run().expect_code(1);

    assert_eq!(cloud.calls("apply").len(), 1);
    assert!(said(&finished).contains("time"), "no reason was given\n{finished}");
}

#[test]
fn none_after_a_failed_state_write() {
    let backend = Backend::start();
    let cloud = Cloud::throttling(Terraform, 1, &backend.config());
    backend.set_fault(Fault::FailNextWrites(1));

    let apply = cloud.project.belay(&format!("{RETRY} --retry-pattern ."), "apply -auto-approve");
    apply.run().expect_code(1).expect_text("Failed to persist state");

    assert_eq!(cloud.calls("apply").len(), 1);
    assert_eq!(backend.state().addresses(), ["local_file.early".into()].into());
}

fn the_prompt_asks_again(second_answer: &str, code: i32, created: &[&str]) {
    let cloud = Cloud::throttling(Terraform, 1, "");
    let mut job = cloud.project.belay(RETRY, "apply").terminal(40, 100).spawn();
    job.wait_for_count("Enter a value", 1);
    job.send("yes\n");

    job.wait_for_count("Enter a value", 2);
    assert_eq!(cloud.created(), ["early"]);
    job.send(second_answer);

    job.wait().expect_code(code);
    assert_eq!(cloud.created(), created);
}
crate::cases!(the_prompt_asks_again: yes("yes\n", 0, &["early", "late"]), no("no\n", 1, &["early"]));

/// `churn` wants replacing on every apply, so a blind second attempt would destroy what the first one made.
fn what_an_earlier_attempt_made_is_not_replaced(engine: Engine) {
    let cloud = Cloud::new(engine);
    let churn = cloud.object("churn", "objects", "content = uuid()");
    cloud
        .project
        .configure(&[&churn, &cloud.refused("late", THROTTLED, 1, "depends_on = [local_file.churn]")]);

    let finished = cloud.project.belay(RETRY, "apply -auto-approve").run();

    assert_eq!(cloud.created(), ["churn"], "{finished}");
    assert_ne!(finished.code, 0);
    assert!(said(&finished).contains("local_file.churn"), "{finished}");
}
crate::cases!(what_an_earlier_attempt_made_is_not_replaced: terraform(Terraform), opentofu(OpenTofu));

fn what_an_earlier_attempt_left_tainted_is_replaced(saved_plan: bool) {
    let cloud = Cloud::new(Terraform);
    let project = &cloud.project;
    project.write("call", format!("[ -e called ] && exit\ntouch called\necho '{THROTTLED}'\nexit 1\n"));
    let tainted = r#"resource "terraform_data" "provisioned" {
                       depends_on = [local_file.early]
                       provisioner "local-exec" { command = "sh call" }
                     }"#;
    project.configure(&[&cloud.object("early", "objects", ""), tainted]);
    if saved_plan {
        project.bare("plan -out=saved").run().expect_code(0);
    }

    project.belay(RETRY, if saved_plan { "apply saved" } else { "apply -auto-approve" }).run().expect_code(0);

    assert_eq!((cloud.calls("apply").len(), cloud.created()), (2, vec!["early".into()]));
    assert!(!project.read("terraform.tfstate").contains("tainted"));
}
crate::cases!(what_an_earlier_attempt_left_tainted_is_replaced: plain(false), from_a_saved_plan(true));

fn none_over_what_another_job_has_applied_meanwhile(storage: Storage) {
    let backend = Backend::start();
    let config = if storage == Storage::Http { backend.config() } else { String::new() };
    let cloud = Cloud::throttling(Terraform, 1, &config);
    let rival = format!(
        "echo '{}' > newer.tf; '{}' apply -auto-approve -target=terraform_data.newer >/dev/null; rm newer.tf",
        r#"resource "terraform_data" "newer" {}"#,
        Terraform.path().display()
    );
    cloud.before("plan", 1, &rival);

    let options = format!("{RETRY} --no-journal");
    let finished = cloud.project.belay(&options, "apply -auto-approve").run().expect_code(1);

    assert!(said(&finished).contains("another job has changed the state"), "{finished}");
    cloud.project.bare("state list").run().expect_text("terraform_data.newer");
}
crate::cases!(none_over_what_another_job_has_applied_meanwhile: local(Storage::Local), remote(Storage::Http));

#[test]
fn none_of_a_saved_plan_in_the_state_of_another_backend() {
    let cloud = Cloud::throttling(Terraform, 1, "terraform {\n backend \"local\" {}\n}");
    let init = |path: &str| format!("{} -reconfigure -backend-config=path={path}", cloud.project.init_args());
    for command in [init("planned"), "plan -out=saved".to_owned(), init("other")] {
        cloud.project.bare(&command).run().expect_code(0);
    }

    let finished = cloud.project.belay(RETRY, "apply saved").run().expect_code(1);

    assert!(said(&finished).contains("another backend"), "{finished}");
    assert!(!cloud.project.path("other").exists());
}
