//! Never worse than the bare engine: each way in which a rescue could do harm, or tell a falsehood.

mod baseline;
mod block_on_loss;
mod dead_runs;
mod debug_log;
mod forced_unlock;
mod locks;
mod migration;
mod misplaced_state;
mod others_work;
mod own_calls;
mod truthful_reports;
mod waits;

use crate::support::*;

/// Lets a blocked apply finish against a backend that refuses everything, and then mends the backend.
fn leave_rescued_state(stack: &Stack) {
    let mut job = stack.start("");
    stack.backend().set_fault(Fault::Forbidden);
    stack.stuck.release();
    job.wait_for_all().expect_code(1).expect_said("credentials are expired");
    stack.backend().set_fault(Fault::None);
}
