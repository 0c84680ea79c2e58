//! Whatever stands between a CI system and the engine: scripts, Terragrunt, links and other wrappers.

mod clean_up;
mod concourse_resource;
mod drop_in;
mod forgotten_exec;
mod left_running;
mod mise;
mod refused_apply;
mod shell;
mod terragrunt;
mod unguarded;
mod wrappers;

use crate::support::*;

fn remote_stack(engine: Engine) -> Stack {
    Stack::new(engine, Storage::Http, 20)
}

/// Every process ends, with nothing lost, no lock left, and the stuck create in the report.
#[track_caller]
fn assert_comes_down_whole(stack: &Stack, job: &mut Job) -> Finished {
    let finished = job.wait_for_all().expect_no_text("Two interrupts");
    stack.assert_whole();
    assert_eq!(finished.report().uncertain(), [stack.stuck.address()].into());
    finished
}
