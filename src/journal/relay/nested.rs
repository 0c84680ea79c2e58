//! Keeps the relay from engines that a provisioner starts. They inherit the variable that leads to it,
//! and with that variable an `init` installs no provider. So the engine's `PATH` starts with shims,
//! links to tfbelay under the engines' names, which remove the variable and run the real engine.

use crate::{engine::binary, exit::Refusal};
use std::{
    env,
    ffi::{OsStr, OsString},
    fs, io,
    os::unix::{fs::symlink, process::CommandExt},
    path::Path,
    process::Command,
};

pub const REATTACH: &str = "TF_REATTACH_PROVIDERS";
/// The directory of shims, inside that of the sockets.
const SHIMS: &str = "tfbelay-nested";
/// Terragrunt may be told its engine by path, and would then pass the variable to it.
const TERRAGRUNT: &str = "terragrunt";

/// Makes the shims, and returns `path` with them in front.
pub fn make_shims(sockets: &Path, path: &OsStr) -> io::Result<OsString> {
    let shims = sockets.join(SHIMS);
    fs::create_dir(&shims)?;
    // Scripts choose an engine by which one exists.
    for name in binary::NAMES.into_iter().chain([TERRAGRUNT]) {
        if which::which_in(name, Some(path), ".").is_ok() {
            symlink(env::current_exe()?, shims.join(name))?;
        }
    }
    env::join_paths([shims].into_iter().chain(env::split_paths(path))).map_err(io::Error::other)
}

pub fn without_shims(path: &OsStr) -> OsString {
    let others = env::split_paths(path).filter(|directory| !directory.ends_with(SHIMS));
    env::join_paths(others).unwrap_or_else(|_| path.to_owned())
}

/// If this tfbelay was started from inside a journalled apply, as a shim or by its own name, it starts the
/// same command again as if there were no relay. So this returns only elsewhere, or with an error.
pub fn leave_relay(args: &[OsString]) -> Result<(), Refusal> {
    let (Some(path), Some(program)) = (env::var_os("PATH"), args.first()) else { return Ok(()) };
    if !env::split_paths(&path).any(|directory| directory.ends_with(SHIMS)) {
        return Ok(());
    }
    let program = Path::new(program);
    let is_path_of_shim = program.parent().is_some_and(|directory| directory.ends_with(SHIMS));
    let program = if is_path_of_shim { program.file_name().unwrap_or_default() } else { program.as_os_str() };
    let error =
        Command::new(program).args(&args[1..]).env("PATH", without_shims(&path)).env_remove(REATTACH).exec();
    Err(Refusal::cannot_start(program.display(), &error))
}
