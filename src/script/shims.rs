//! A private directory with tfbelay under the engines' names, and the socket that those calls use.

use crate::{
    engine::binary,
    process::environment::{OUTER, SHIMS},
    sys::files,
};
use std::{
    collections::BTreeSet,
    env, fs, io,
    os::unix::{fs::symlink, net::UnixListener},
    path::{Path, PathBuf},
    process::Command,
};
use tempfile::TempDir;

const SOCKET: &str = "socket";
const TERRAGRUNT_PATHS: [&str; 2] = ["TG_TF_PATH", "TERRAGRUNT_TFPATH"];

pub struct Shims(TempDir);

impl Shims {
    pub fn make() -> io::Result<(Self, UnixListener)> {
        let inside = |parent: &Path| {
            let directory =
                tempfile::Builder::new().prefix(SHIMS).permissions(private()).tempdir_in(parent)?;
            let listener = UnixListener::bind(directory.path().join(SOCKET))?;
            Ok((Self(directory), listener))
        };
        // A socket's path is limited to about a hundred bytes, so a long TMPDIR needs a fallback.
        inside(&env::temp_dir()).or_else(|error: io::Error| {
            inside("/tmp".as_ref()).or(inside("/dev/shm".as_ref())).or(Err(error))
        })
    }

    pub fn connect(&self, command: &mut Command) -> io::Result<()> {
        let (own, directory) = (env::current_exe()?, self.0.path());
        // Terragrunt and scripts choose an engine by which one exists, so a missing engine gets no shim.
        for name in engine_names_on_path() {
            symlink(&own, directory.join(name))?;
        }
        // Where Terragrunt is given the engine's path, it gets a shim that leads to that very engine.
        for variable in TERRAGRUNT_PATHS {
            let Some(engine) = env::var_os(variable).map(PathBuf::from) else { continue };
            if !engine.is_absolute() || !binary::is_engine(&engine) || binary::is_tfbelay(&engine) {
                continue;
            }
            let name = binary::usual_name(&engine);
            let shim = directory.join(variable).join(name);
            fs::create_dir(directory.join(variable))?;
            symlink(&own, &shim)?;
            symlink(engine, shim.with_extension(binary::REAL))?;
            command.env(variable, shim);
        }
        let inherited = env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
        let paths = env::join_paths([directory.to_owned()].into_iter().chain(env::split_paths(&inherited)));
        command.env("PATH", paths.map_err(io::Error::other)?).env(OUTER, directory.join(SOCKET));
        Ok(())
    }
}

/// Such as `terraform`, and `terraform1.5.7` where several versions are installed side by side.
fn engine_names_on_path() -> BTreeSet<String> {
    let path = env::var_os("PATH").unwrap_or_default();
    let mut names: BTreeSet<_> = binary::NAMES.map(str::to_owned).into();
    for directory in env::split_paths(&path) {
        names.extend(files::names_in(&directory).into_iter().filter(|name| binary::is_engine(name)));
    }
    names.retain(|name| binary::on_path(name.as_ref()).next().is_some());
    names
}

fn private() -> fs::Permissions {
    std::os::unix::fs::PermissionsExt::from_mode(0o700)
}
