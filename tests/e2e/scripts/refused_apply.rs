//! A script must not take tfbelay's refusal for a failed apply, and destroy what exists.

use crate::support::{Engine::*, Storage::*, *};

#[test]
fn no_destroy_follows_even_if_another_stack_is_applied_meanwhile() {
    let stack = Stack::new(Terraform, Local, 2).with_every_default();
    stack.start("").kill_everything();
    stack.stuck.release();
    stack.write("other/main.tf", blocks::FIRST);
    let script = "terraform apply -auto-approve || failed=yes
                  terraform -chdir=other apply -auto-approve
                  test -z $failed || terraform destroy -auto-approve ||
                  { terraform plan -destroy -out=saved && terraform apply saved; }";
    stack.write("job.sh", script);

    let job = stack.command("tfbelay -- bash job.sh").reporting().run();

    job.expect_code(125)
        .expect_text("Apply complete")
        .expect_text("Saved the plan")
        .expect_told("destroy-not-started");
    assert_eq!(stack.objects().len(), 2);
}
