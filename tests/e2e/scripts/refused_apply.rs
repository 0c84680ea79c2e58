//! A script must not take tfbelay's refusal for a failed apply, and destroy what exists.

use crate::support::{Engine::*, Storage::*, *};

#[test]
fn a_destroy_waits_until_an_apply_has_been_let_through() {
    let stack = Stack::new(Terraform, Local, 2).with_every_default();
    stack.start("").kill_everything();
    stack.stuck.release();
    let run = |script: &str| {
        stack.write("job.sh", script);
        stack.command("tfbelay -- bash job.sh").reporting().run()
    };

    let refused = run("terraform apply -auto-approve || terraform destroy -auto-approve");
    refused.expect_code(125).expect_told("destroy-not-started");
    assert_eq!(stack.objects().len(), 2);

    let script = "terraform apply -auto-approve || tfbelay recover --dismiss
                  terraform apply -auto-approve && terraform destroy -auto-approve";
    run(script).expect_text("Destroy complete");
    assert_eq!(stack.objects().len(), 0);
}
