//! A script that ends before its engine does, as a test runner does at its own time limit.

use super::remote_stack;
use crate::support::{Engine::*, Project};

/// tfbelay is PID 1, so nothing can be saved after it has exited.
fn the_engine_is_brought_down_before_tfbelay_exits(ending: &str, code: i32) {
    let stack = remote_stack(Terraform);
    stack.write("test.sh", format!("terraform apply -auto-approve &\nread -r\n{ending}\n"));
    let line = "unshare --map-root-user --pid --fork --mount-proc tfbelay --grace 6s -- bash test.sh";
    let mut job = stack.start_with(stack.command(line).reporting());

    job.send("\n");

    let finished = job.wait_for_all().expect_code(code).expect_told("script-left-an-engine");
    stack.assert_whole();
    assert_eq!(finished.report().uncertain(), [stack.stuck.address()].into());
}
crate::cases!(the_engine_is_brought_down_before_tfbelay_exits:
    after_a_success("exit 0", 143),
    after_it_has_killed_the_call("kill -9 $!; exit 2", 2),
);

/// The plan may finish first, or stop itself because its caller has gone. Neither is the script's failure.
#[test]
fn a_script_that_ends_just_ahead_of_a_plan_keeps_its_exit_code() {
    let project = Project::with_files(Terraform, 1);
    project.write("check.sh", "grep -q 'will be created' <(terraform plan)");

    project
        .command("tfbelay --grace 100s -- bash check.sh")
        .reporting()
        .run()
        .expect_code(0)
        .expect_not_told("script-left-an-engine");
}
