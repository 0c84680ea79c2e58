//! The real mise, which puts the engine that it manages first on the PATH of its command.

use super::{assert_comes_down_whole, remote_stack};
use crate::support::{Engine::*, *};

fn an_apply_under_mise_exec_is_guarded(command: &str) {
    let mut stack = remote_stack(Terraform);
    let tools = format!("[tools]\nterraform = \"path:{}\"\n", Terraform.bin_dir().display());
    stack.write("mise.toml", tools);
    let (checkout, own) = (stack.path(""), stack.outside("bin"));
    stack.set_env("MISE_TRUSTED_CONFIG_PATHS", checkout);
    stack.set_env("MISE_OFFLINE", "1");
    // Only mise knows where the engine is.
    stack.set_env("PATH", format!("{}:{}:/usr/bin:/bin", own.display(), cached("tools/mise/bin").display()));
    let mut job = stack.start_with(stack.command(&format!("{command} apply -auto-approve")).reporting());

    CiStop::concourse().replay(&mut job).in_time().expect_code(143);

    assert_comes_down_whole(&stack, &mut job);
}
crate::cases!(an_apply_under_mise_exec_is_guarded:
    with_tfbelay_outside("tfbelay -- mise exec -- terraform"),
    with_tfbelay_inside("mise exec -- tfbelay -- terraform"),
);
