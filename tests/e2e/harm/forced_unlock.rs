//! A job can write the state during our run, after forcing our lock open or with `-lock=false`. Its work must stay.

use super::baseline::stack_with_a_state;
use crate::support::{Engine::*, *};

const APPLY: &str = "apply -auto-approve";
const SHARED: &str = "random_id.shared";
const THEY_REPLACE: &str = "apply -auto-approve -target=random_id.shared";

/// Our apply will replace `random_id.shared`, and then block.
fn stack_with_a_shared_object(engine: Engine) -> Stack {
    let stack = stack_with_a_state(engine);
    let configure = |value: &str| {
        let block = format!(
            r#"resource "random_id" "shared" {{
                 byte_length = 8
                 keepers     = {{ value = "{value}" }}
                 lifecycle {{ create_before_destroy = true }}
               }}"#
        );
        stack.write("shared.tf", block);
    };
    configure("old");
    stack.bare(&stack.init_args()).run().expect_code(0);
    stack.bare(THEY_REPLACE).run().expect_code(0);
    configure("new");
    stack
}

fn force_the_lock(stack: &Stack) {
    let lock_id = stack.backend().lock_id().unwrap();
    stack.bare(&format!("force-unlock -force {lock_id}")).run().expect_code(0);
}

/// Terraform's serial gives the other job away. OpenTofu's passes theirs after one failed write.
fn their_state_is_not_pushed_over(engine: Engine, their_command: &str) {
    let stack = stack_with_a_state(engine);
    // The engine has read the state when it is held for the look at its lock.
    stack.backend().on_nth("LOCK", 2, Mishap::AnswerLate);
    let mut job = stack.belay("--journal", APPLY).spawn();
    stack.backend().wait_until_hanging(&mut job);
    stack.write("theirs.tf", blocks::FIRST);
    if !their_command.contains("-lock=false") {
        force_the_lock(&stack);
    }
    stack.bare(their_command).run().expect_code(0);
    let theirs = stack.backend().raw_state();
    stack.backend().release();

    stack.stuck.wait_until_blocking(&mut job);
    stack.backend().on_next("POST", Mishap::Fail(500, ""));
    stack.stuck.release();
    job.wait_for_all().expect_code(1).expect_told("rescue-conflicts");
    stack.recover("").run().expect_code(123);
    assert_eq!(stack.backend().raw_state(), theirs);
    assert_eq!(stack.run_files_with("rescued.tfstate", "stuck"), 1);
}
crate::cases!(their_state_is_not_pushed_over:
    an_addition(Terraform, "apply -auto-approve -target=terraform_data.first"),
    a_taint(OpenTofu, "taint local_file.f[0]"),
    a_removal_without_a_lock(OpenTofu, "state rm -lock=false local_file.f[0]"),
);

/// Kills everything once our replacement exists, and recovers. Replayed over the other job's replacement, our
/// journal would depose their object, and the next apply would destroy it.
#[track_caller]
fn assert_their_replacement_stays(stack: &Stack, mut job: Job) {
    let theirs = stack.saved_state().ids()[SHARED].clone();
    stack.backend().release();
    job.wait_for_text("random_id.shared: Creation complete");
    stack.stuck.wait_until_blocking(&mut job);
    job.kill_everything();

    let report = stack.recover("").run().expect_code(123).report();
    assert!(report.untracked().contains(SHARED), "{report}");
    assert_eq!(stack.saved_state().ids()[SHARED], theirs);
    assert!(!stack.backend().raw_state().unwrap().contains("deposed"));
}

#[test]
fn a_journal_does_not_start_from_the_state_of_a_job_that_takes_no_lock() {
    let stack = stack_with_a_shared_object(Terraform);
    stack.backend().on_nth("LOCK", 2, Mishap::AnswerLate);
    let mut job = stack.belay("--journal", APPLY).spawn();
    stack.backend().wait_until_hanging(&mut job);
    stack.bare(&format!("{THEY_REPLACE} -lock=false")).run().expect_code(0);
    assert_their_replacement_stays(&stack, job);
}

/// With no baseline the gate has to pull, and only a second look shows whose state it got.
fn a_journal_does_not_start_from_the_state_of_a_job_that_forced_the_lock(second_look: Option<Mishap>) {
    let stack = stack_with_a_shared_object(OpenTofu);
    stack.backend().on_next("PULL", Mishap::Fail(403, ""));
    stack.backend().on_nth("PULL", 2, Mishap::ArriveLate);
    let mut job = stack.belay("--journal", APPLY).spawn();
    stack.backend().wait_until_hanging(&mut job);
    force_the_lock(&stack);
    stack.bare(THEY_REPLACE).run().expect_code(0);

    // A release cancels the mishaps that are to come, so the pull is kept from ending until the look's is set.
    let pull = job.processes().into_iter().find(|process| process.has_argument("pull")).unwrap();
    pull.signal(Signal::SIGSTOP);
    stack.backend().release();
    let looks = stack.backend().count("LOCK");
    if let Some(mishap) = second_look {
        stack.backend().on_next("LOCK", mishap);
    }
    pull.signal(Signal::SIGCONT);
    job.wait_for("the second look", |_| stack.backend().count("LOCK") > looks);
    assert_their_replacement_stays(&stack, job);
}
crate::cases!(a_journal_does_not_start_from_the_state_of_a_job_that_forced_the_lock:
    the_look_is_answered(None), the_look_fails(Some(Mishap::Fail(400, ""))));

#[test]
fn a_job_that_has_queued_starts_its_journal_from_what_the_one_before_it_wrote() {
    let stack = stack_with_a_shared_object(Terraform);
    let mut theirs = stack.bare("apply -target=random_id.shared").spawn();
    theirs.wait_for_text("Enter a value");
    let mut ours =
        stack.belay("--journal", "apply -auto-approve -lock-timeout=10m -replace=random_id.shared").spawn();
    ours.wait_for_text("Acquiring state lock");
    theirs.send("yes\n");
    theirs.wait().expect_code(0);
    let their_id = stack.saved_state().ids()[SHARED].clone();
    ours.wait_for_text("random_id.shared: Creation complete");
    ours.wait_for_text("Destruction complete");
    stack.stuck.wait_until_blocking(&mut ours);
    ours.kill_everything();

    assert!(stack.recover("").run().report().untracked().is_empty());
    assert_ne!(stack.saved_state().ids()[SHARED], their_id);
}

/// GitLab puts a user's name in the lock, and no host. The gate opens once tfbelay has judged the look's answer.
#[test]
fn a_lock_with_no_host_that_replaced_ours_before_the_look_stays() {
    let stack = stack_with_a_state(Terraform);
    stack.backend().on_nth("LOCK", 2, Mishap::ArriveLate);
    let mut job = stack.belay("--journal", APPLY).spawn();
    stack.backend().wait_until_hanging(&mut job);
    let mut theirs = Backend::rival_lock("rival");
    theirs["Who"] = "ci_bot".into();
    stack.backend().set_lock(Some(theirs.clone()));
    stack.backend().release();
    stack.stuck.wait_until_blocking(&mut job);

    job.kill_engine();
    stack.stuck.release();

    job.wait_for_all().expect_code(137);
    assert_eq!(stack.backend().lock(), Some(theirs));
}
