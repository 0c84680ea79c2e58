//! Every wait has a limit, obeys a stop request, and says what it waits for. The backend here never
//! answers, so each of these tests can end only if tfbelay stops waiting by itself.

use crate::support::{Engine::*, Signal::*, Storage::*, *};

#[test]
fn a_read_back_that_hangs_is_announced_and_given_up() {
    let stack = Stack::new(Terraform, Http, 1);
    stack.bare("apply -auto-approve -target=local_file.f").run().expect_code(0);
    let mut job = stack.start("--verify-timeout 2");
    stack.backend().from_nth("GET", 1, Mishap::Hang);
    stack.stuck.release();
    let finished = job.wait_for_all().expect_code(0).expect_said("waiting for the engine's `state pull`");
    finished.expect_said("gave no answer within 15s");
}

#[test]
fn a_cancelled_recover_leaves_with_a_report_of_what_it_did() {
    let stack = Stack::new(Terraform, Http, 2);
    stack.start("--no-journal").kill_everything();
    stack.backend().from_nth("GET", 1, Mishap::Hang);
    let mut recover = stack.recover("--grace 2").spawn();
    stack.backend().wait_until_hanging(&mut recover);
    recover.signal(SIGTERM);
    let report = recover.wait().expect_code(143).expect_told("pending-still-repairing").report();
    assert!(report.uncertain().contains("local_file.f[1]"), "{report}");
    recover.wait_for_end_of_output();
}
