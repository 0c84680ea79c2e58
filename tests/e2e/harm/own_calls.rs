//! tfbelay's own calls of the engine must know which engine it is, and have the run's variables.

use crate::support::{Engine::*, Storage::*, *};

#[test]
fn opentofu_under_terraforms_name_keeps_its_state_encrypted() {
    const ENCRYPTION: &str = r#"key_provider "pbkdf2" "k" {
          passphrase = "correct-horse-battery-staple"
          iterations = 200000
        }
        method "aes_gcm" "m" { keys = key_provider.pbkdf2.k }
        state { method = method.aes_gcm.m }"#;
    let mut stack = Stack::new(OpenTofu, Local, 2);
    stack.set_env("TF_ENCRYPTION", ENCRYPTION);
    stack.set_env("TFBELAY_KEY", "a key that is long enough not to be guessed");
    std::os::unix::fs::symlink(OpenTofu.path(), stack.outside("bin/terraform")).unwrap();
    stack.start_with(stack.command("tfbelay --journal -- terraform apply -auto-approve")).kill_everything();

    stack.recover("").run();
    assert!(stack.read("terraform.tfstate").contains("encrypted_data"));
    stack.assert_nothing_lost(&State::parse(&stack.bare("state pull").run().expect_code(0).stdout));
}

#[track_caller]
fn expect_whole_after_the_engine_is_killed(stack: &Stack, apply: Launch) {
    let mut job = stack.start_with(apply);
    job.kill_engine();
    stack.stuck.release();
    job.wait_for_all().expect_code(137);
    stack.assert_whole();
}

fn a_variable_that_the_backend_needs_may_come_from(script: &str) {
    let stack = Stack::new(OpenTofu, Http, 2);
    let url = stack.backend().url();
    let main = stack.read("main.tf").replace(&format!("\"{url}\""), "var.url");
    stack.write("main.tf", main + "variable \"url\" {}\n");
    stack.write("v.tfvars", format!("url = \"{url}\"\nundeclared = 1\n"));
    stack.bare(&format!("{} -var-file=v.tfvars", stack.init_args())).run().expect_code(0);
    let script = script.replace("APPLY", "exec tfbelay --journal -- tofu apply -auto-approve");

    expect_whole_after_the_engine_is_killed(&stack, stack.shell(&script));
}
crate::cases!(a_variable_that_the_backend_needs_may_come_from:
    a_saved_plan("tofu plan -var-file=v.tfvars -out=saved && APPLY saved"),
    a_pipe("APPLY -var-file=<(cat v.tfvars)"),
    a_named_pipe("mkfifo pipe; cat v.tfvars > pipe & APPLY -var-file=pipe"),
);

/// Terraform parses every `-var` for each of tfbelay's calls, and is stricter with those than with a file.
fn a_value_that_only_a_file_may_give_does_not_fail_the_calls(script: &str) {
    let stack = Stack::new(Terraform, Http, 2);
    stack.write("variables.tf", "variable \"loose\" { type = any }\n");
    stack.write("v.tfvars", "loose = \"two words\"\nundeclared = 1\n");
    let script = script.replace("APPLY", "exec tfbelay -- terraform apply -auto-approve");

    expect_whole_after_the_engine_is_killed(&stack, stack.shell(&script).env("TFBELAY_JOURNAL", "true"));
}
crate::cases!(a_value_that_only_a_file_may_give_does_not_fail_the_calls:
    from_a_saved_plan("terraform plan -var-file=v.tfvars -out=saved && APPLY saved"),
    from_a_pipe("APPLY -var-file=<(cat v.tfvars)"),
);

fn a_pipe_that_the_engine_opens_by_itself_is_left_to_it(script: &str, sign_of_its_content: &str) {
    let stack = Stack::new(OpenTofu, Http, 0);
    stack.write("more.tf", "variable \"word\" {}\noutput \"word\" { value = var.word }\n");
    stack.write("v.tfvars", "word = \"arrived\"\n");
    stack.stuck.release();
    let script = script.replace("APPLY", "exec tfbelay --verify-timeout 0 -- tofu apply -auto-approve");

    stack.shell(&script).run().expect_code(0).expect_text(sign_of_its_content);
}
crate::cases!(a_pipe_that_the_engine_opens_by_itself_is_left_to_it:
    variables("mkfifo a.auto.tfvars; cat v.tfvars > a.auto.tfvars & APPLY", "arrived"),
    settings("exec 7< <(echo 'broken {'); export TF_CLI_CONFIG_FILE=/dev/fd/7; APPLY -var-file=v.tfvars", "Error parsing"),
);
