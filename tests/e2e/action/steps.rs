//! Plain `run:` steps after the action, stopped as GitHub does it: INT, then TERM at 7.5 s, to the shell alone.

use super::{
    runner::{BINARY, Inputs, Runner},
    supervised_commands,
};
use crate::{
    examples::site::NEW_CONTAINER,
    servers::moto,
    support::{Engine::*, *},
};

#[derive(Clone, Copy, PartialEq)]
enum Setup {
    /// The engine is on the machine's PATH.
    None,
    BeforeTheAction,
    AfterTheAction,
}

fn job(engine: Engine, setup: Setup, inputs: Inputs) -> Stack {
    let mut stack = Stack::new(engine, Storage::Http, 3).with_every_default();
    stack.start_job();
    if setup == Setup::BeforeTheAction {
        stack.install_setup_action();
    }
    stack.uses(&[&[BINARY], inputs].concat()).expect_code(0);
    if setup == Setup::AfterTheAction {
        stack.install_setup_action();
    }
    stack
}

/// The shell holds the INT and dies of the TERM. tfbelay must notice that, with no help from the post step.
fn cancel(step: &mut Job) {
    CiStop::github().replay(step).in_time().expect_code(143);
    wait_until("the engine's interrupt", || step.output().contains("Interrupt received"));
}

fn the_post_step_lets_a_slow_create_finish(engine: Engine, setup: Setup) {
    let stack = job(engine, setup, &[]);
    let mut apply = stack.start_with(stack.step(&format!("{} apply -auto-approve", engine.name())));

    cancel(&mut apply);
    let mut post = stack.post().spawn();
    post.wait_for_text("waiting for it");
    wait_until("twice the time that a step gets", || {
        apply.output().matches("stuck: Still creating").count() >= 2
    });
    assert!(stack.stuck.is_blocking(&apply), "the create was cut short\n{}", apply.output());
    stack.stuck.release();

    post.wait().expect_code(0);
    stack.assert_whole();
    assert!(stack.saved_state().addresses().contains(&stack.stuck.address()));
    assert_eq!(stack.summaries(), 0);
    apply.wait_for_all().expect_no_text("Two interrupts");
}
crate::cases!(the_post_step_lets_a_slow_create_finish:
    terraform_set_up_after_the_action(Terraform, Setup::AfterTheAction),
    opentofu_set_up_before_the_action(OpenTofu, Setup::BeforeTheAction),
);

/// The runner kills tfbelay's entry process at 10 s. The supervisor lives on, and the post step waits for it.
#[test]
fn with_tfbelay_as_the_shell_the_first_signal_stops_the_run_and_a_slow_create_still_finishes() {
    let stack = job(Terraform, Setup::BeforeTheAction, &[]);
    let mut apply = stack.start_with(stack.step_in("tfbelay -- bash -e", "terraform apply -auto-approve"));

    apply.signal(Signal::SIGINT);
    apply.wait_for_text("Interrupt received");
    apply.signal(Signal::SIGTERM);
    apply.signal(Signal::SIGKILL);
    let mut post = stack.post().spawn();
    post.wait_for_text("waiting for it");
    wait_until("twice the time that a step gets", || {
        apply.output().matches("stuck: Still creating").count() >= 2
    });
    stack.stuck.release();

    post.wait().expect_code(0);
    stack.assert_whole();
    assert!(stack.saved_state().addresses().contains(&stack.stuck.address()));
    apply.wait_for_all().expect_no_text("Two interrupts");
}

#[test]
fn terragrunt_outlives_the_step_and_its_units_come_down_whole() {
    let mut project = Project::new(Terraform);
    let units = Units::new(&project);
    project.find_providers_offline();
    project.start_job();
    project.set_env("TFBELAY_GRACE", "4s");
    project.uses(&[BINARY]).expect_code(0);
    let mut apply = project.step("terragrunt run --all --non-interactive apply").spawn();
    units.wait_until_blocking(&mut apply);

    cancel(&mut apply);
    let post = project.post().run().expect_code(123);

    units.assert_came_down_whole(&project, &post.report());
    assert_eq!(project.summaries(), 1);
    apply.wait_for_all().expect_no_text("Two interrupts");
}

/// In a `container:` job no signal arrives, and the post step is the first to know of the cancel.
fn a_script_that_outlives_the_cancel_starts_no_more_engines(in_container: bool) {
    let mut stack = job(Terraform, Setup::None, &[]);
    stack.set_env("TFBELAY_GRACE", "4s");
    stack.write("deploy.sh", "terraform apply -auto-approve; terraform destroy -auto-approve");
    let mut step = stack.start_with(stack.step("sh deploy.sh"));

    if !in_container {
        cancel(&mut step);
        step.wait_for_all();
    }
    let post = stack.post().run().expect_code(123);

    step.wait_for_all().expect_said("nothing more is started");
    stack.assert_whole();
    assert_eq!(post.report().uncertain(), [stack.stuck.address()].into());
    assert_eq!(stack.summaries(), 1);
}
crate::cases!(a_script_that_outlives_the_cancel_starts_no_more_engines: on_the_host(false), in_a_container(true));

fn a_step_keeps_what_the_setup_wrapper_gives(setup: Setup, shell: &str) {
    let stack = job(Terraform, setup, &[]);

    stack.step_in(shell, "terraform plan -detailed-exitcode").run().expect_code(0);

    let outputs = stack.github_outputs();
    assert!(outputs["exitcode"] == "2" && outputs["stdout"].contains("4 to add"), "{outputs:?}");
    assert_eq!(supervised_commands(&stack), ["plan"]);
}
crate::cases!(a_step_keeps_what_the_setup_wrapper_gives:
    in_bash(Setup::AfterTheAction, "bash -e"),
    in_another_shell(Setup::BeforeTheAction, "sh -e"),
);

#[test]
fn a_step_in_another_shell_is_supervised_and_stopped() {
    let stack = job(Terraform, Setup::None, &[]);
    let mut apply = stack.start_with(stack.step_in("sh -e", "terraform apply -auto-approve"));

    cancel(&mut apply);
    stack.stuck.release();

    stack.post().run().expect_code(0);
    stack.assert_whole();
}

#[test]
fn a_run_that_was_put_in_the_background_outlives_its_step() {
    let stack = job(Terraform, Setup::None, &[]);
    let mut step = stack.step("terraform apply -auto-approve &").spawn();
    step.wait().expect_code(0);

    wait_until("the last create", || stack.stuck.is_blocking(&step));
    stack.stuck.release();

    step.wait_for_all().expect_text("Apply complete").expect_no_text("Interrupt received");
}

const NO_JOURNAL: (&str, &str) = ("journal", "false");

/// Kills every process of an apply, and runs the post step.
fn killed(inputs: Inputs) -> (Stack, Finished) {
    let stack = job(Terraform, Setup::None, inputs);
    stack.start_with(stack.step("terraform apply -auto-approve")).kill_everything();
    let post = stack.post().run().expect_code(123).expect_text("::error ");
    assert_eq!(stack.summaries(), 1);
    (stack, post)
}

#[test]
fn by_default_a_loss_stops_a_rerun_on_another_runner() {
    let (stack, post) = killed(&[NO_JOURNAL]);
    assert_eq!(post.report().untracked().len(), 3);
    let lock = stack.backend().lock_id().expect("nothing stops a re-run");
    assert!(stack.read("../github/summary").contains(&lock), "the summary does not say how to unlock");

    stack.stuck.release();
    let rerun = stack.belay("--run-dir ../other-runner", "apply -auto-approve").env("TFBELAY_ACTION", "");

    rerun.run().expect_code(1).expect_no_text("Creating...");
}

#[test]
fn without_block_on_loss_the_post_step_frees_the_lock() {
    let (stack, post) = killed(&[NO_JOURNAL, ("block-on-loss", "false")]);

    stack.assert_accounted_for(&stack.saved_state(), &post.report());
    assert!(!stack.is_locked());
}

#[test]
fn by_default_a_killed_step_loses_no_finished_object() {
    let (stack, post) = killed(&[]);

    stack.assert_nothing_lost(&stack.saved_state());
    assert_eq!(post.report().uncertain(), [stack.stuck.address()].into());
}

/// A later job on the same machine, which has the run directory and not the last job's `BASH_ENV`.
fn next_job(stack: &mut Stack, inputs: Inputs) {
    stack.finish_step();
    stack.unset_env("BASH_ENV");
    stack.uses(inputs).expect_code(0);
}

#[test]
fn an_earlier_jobs_loss_only_warns_a_later_job_which_can_dismiss_it() {
    let (mut stack, post) = killed(&[NO_JOURNAL]);
    let run = post.report()["run"].as_str().unwrap().to_owned();
    stack.stuck.release();

    next_job(&mut stack, &[BINARY]);
    stack.post().run().expect_code(0).expect_text("::warning ").expect_no_text("::error ");

    next_job(&mut stack, &[BINARY, ("dismiss", &run)]);
    stack.step("terraform apply -auto-approve").run().expect_code(0);
    stack.post().run().expect_code(0).expect_no_text("::warning ");
    stack.assert_whole();
}

/// The backend refuses every request, as it does when the job's credentials have expired.
#[test]
fn a_repair_that_cannot_sign_in_fails_the_post_step() {
    let stack = job(Terraform, Setup::None, &[("block-on-loss", "false")]);
    stack.start_with(stack.step("terraform apply -auto-approve")).kill_everything();
    stack.backend().set_fault(Fault::Forbidden);

    stack.post().run().expect_code(123).expect_text("::error ");

    assert!(stack.is_locked());
}

#[test]
fn a_job_that_starts_no_engine_gets_no_warning() {
    let mut project = Project::new(Terraform);
    project.start_job();
    project.uses(&[BINARY, ("store", "auto")]).expect_code(0);

    project.post().run().expect_code(0).expect_no_text("::warning ");

    assert_eq!(project.summaries(), 0);
}

/// A Docker action inherits the job's variables, and has a PID namespace and a home of its own.
#[test]
fn tfbelay_in_a_docker_action_writes_its_own_summary() {
    let stack = job(Terraform, Setup::None, &[NO_JOURNAL]);
    let apply = stack.step("terraform apply -auto-approve").env("XDG_STATE_HOME", stack.outside("home"));
    stack.start_with(apply).kill_everything();

    let recover = stack.command(&format!("{NEW_CONTAINER} tfbelay recover"));
    recover.env("XDG_STATE_HOME", stack.outside("home")).run().expect_code(123).expect_text("::error ");

    assert_eq!(stack.summaries(), 1);
}

#[test]
fn the_timeout_stops_a_command() {
    let mut project = Project::with_files(Terraform, 1);
    project.start_job();
    project.uses(&[BINARY, ("timeout", "2s")]).expect_code(0);

    // Nobody answers the engine's question.
    let mut apply = project.step("terraform apply").spawn();

    apply.wait().expect_code(124);
}

/// The post step runs in the workspace, which is no module and has no backend to keep a store beside.
#[test]
fn an_automatic_store_works_for_a_module_in_a_subdirectory() {
    let mut project = Project::new(Terraform);
    let backend = format!(
        r#"terraform {{
             backend "s3" {{
               bucket                      = "{}"
               key                         = "app"
               region                      = "us-east-1"
               access_key                  = "test"
               secret_key                  = "test"
               endpoints                   = {{ s3 = "http://{}" }}
               use_path_style              = true
               use_lockfile                = true
               skip_credentials_validation = true
               skip_requesting_account_id  = true
             }}
           }}"#,
        moto::new_bucket(),
        moto::address()
    );
    let stuck = project.stuck("stuck");
    let blocks = [backend, project.files("f", 3), stuck.config_after("local_file.f")];
    project.write("infra/main.tf", blocks.join("\n"));
    project.set_env("AWS_EC2_METADATA_DISABLED", "true");
    project.find_providers_offline();
    project.start_job();
    project.uses(&[BINARY, ("store", "auto")]).expect_code(0);
    let mut apply = project.step("terraform init; terraform apply -auto-approve").dir("infra").spawn();
    stuck.wait_until_blocking(&mut apply);

    apply.kill_everything();
    project.post().run().expect_code(123).report().expect("/lock/status", "released");

    let state = project.step("terraform state pull").dir("infra").run().expect_code(0);
    project.assert_nothing_lost(&State::parse(&state.stdout));
}

#[test]
fn a_step_that_saves_its_variables_for_the_job_does_not_end_the_later_ones() {
    let mut stack = job(Terraform, Setup::None, &[]);
    let save = r#"for name in ${!TFBELAY_@}; do printf '%s<<END\n%s\nEND\n' "$name" "${!name}"; done >> "$GITHUB_ENV""#;
    stack.step(save).run().expect_code(0);
    stack.finish_step();
    let next = stack.outside("github/env-of-the-next-step");
    stack.set_env("GITHUB_ENV", next);

    stack.step("terraform plan").run().expect_code(0);
    stack.command("tfbelay -- terraform plan").run().expect_code(0);
    assert_eq!(supervised_commands(&stack), ["plan", "plan"]);
}
