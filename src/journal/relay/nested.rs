//! Keeps the relay from engines that a provisioner starts. They would inherit the variable that leads to it,
//! and with that variable an `init` installs no provider. So the engine's `PATH` starts with shims: links to
//! tfbelay, named after the programs that provisioners run, which remove the variable and run the real program.

use crate::exit::Refusal;
use std::{
    collections::BTreeSet,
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

/// Makes a shim for each of `programs` that is on `path`, and returns `path` with the shims in front.
pub fn make_shims(sockets: &Path, programs: &BTreeSet<String>, path: &OsStr) -> io::Result<OsString> {
    let shims = sockets.join(SHIMS);
    fs::create_dir(&shims)?;
    // A script may ask whether a program exists.
    for name in programs.iter().filter(|name| which::which_in(name, Some(path), ".").is_ok()) {
        symlink(env::current_exe()?, shims.join(name))?;
    }
    env::join_paths([shims].into_iter().chain(env::split_paths(path))).map_err(io::Error::other)
}

/// Whether a shell with this `PATH` finds a shim when it looks the program up.
pub fn finds_shim(program: &str, path: &OsStr) -> bool {
    which::which_in(program, Some(path), ".").is_ok_and(|found| is_shim(&found))
}

fn is_shim(program: &Path) -> bool {
    program.parent().is_some_and(|directory| directory.ends_with(SHIMS))
}

pub fn without_shims(path: &OsStr) -> OsString {
    let others = env::split_paths(path).filter(|directory| !directory.ends_with(SHIMS));
    env::join_paths(others).unwrap_or_else(|_| path.to_owned())
}

/// If this tfbelay was started from inside a journalled apply, as a shim or by its own name, it starts the
/// same command again as if there were no relay. So this returns only elsewhere, or with an error.
pub fn leave_relay(args: &[OsString]) -> Result<(), Refusal> {
    let (Some(path), Some(program)) = (env::var_os("PATH"), args.first()) else { return Ok(()) };
    let program = Path::new(program);
    if !is_shim(program) && !env::split_paths(&path).any(|directory| directory.ends_with(SHIMS)) {
        return Ok(());
    }
    let program =
        if is_shim(program) { program.file_name().unwrap_or_default() } else { program.as_os_str() };
    let error =
        Command::new(program).args(&args[1..]).env("PATH", without_shims(&path)).env_remove(REATTACH).exec();
    Err(Refusal::cannot_start(program.display(), &error))
}
