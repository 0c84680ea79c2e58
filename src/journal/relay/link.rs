//! The supervisor's end of the relay: starts its process, and connects an engine's command to it.

use super::{
    control::{self, FromRelay, Setup, ToRelay},
    nested,
};
use crate::{
    engine::family::RELAY_COMMAND,
    sys::{
        child::{self, Placement},
        lock_ignoring_poison,
    },
};
use std::{
    env,
    ffi::OsString,
    fs, io,
    os::{
        fd::{OwnedFd, RawFd},
        unix::{fs::PermissionsExt, net::UnixStream},
    },
    path::Path,
    process::{Command, Stdio},
    sync::{Arc, Mutex},
};
use tempfile::TempDir;

/// A socket's path is limited to about a hundred bytes, and providers add a name of their own.
const LONGEST_TEMP_DIR: usize = 55;

/// Any thread may send with a clone.
#[derive(Clone)]
pub struct Link(Arc<Mutex<UnixStream>>);

/// A directory that only this user can enter, since whoever reaches a socket can use the provider's credentials.
pub fn socket_directory() -> io::Result<TempDir> {
    let inside = |parent: &Path| {
        tempfile::Builder::new()
            .prefix("tfbelay-")
            .permissions(fs::Permissions::from_mode(0o700))
            .tempdir_in(parent)
    };
    let usual = std::path::absolute(env::temp_dir())?;
    if usual.as_os_str().len() <= LONGEST_TEMP_DIR
        && let Ok(directory) = inside(&usual)
    {
        return Ok(directory);
    }
    inside("/tmp".as_ref()).or_else(|error| inside("/dev/shm".as_ref()).map_err(|_| error))
}

impl Link {
    /// Starts the relay with the environment that `engine` is to get. It inherits `keep_open`, as the engine
    /// does. Also returns its messages, which end when it has ended.
    pub fn start(
        setup: Setup,
        engine: &Command,
        work_dir: &Path,
        keep_open: RawFd,
    ) -> io::Result<(Self, impl Iterator<Item = FromRelay> + Send + use<>)> {
        let (ours, theirs) = UnixStream::pair()?;
        let mut command = Command::new(env::current_exe()?);
        command.arg(RELAY_COMMAND).current_dir(work_dir);
        // The relay alone keeps the key, which the engine's command removes.
        for (name, value) in
            engine.get_envs().filter(|(name, _)| *name != crate::rundir::format::seal::VARIABLE)
        {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        // It must not hold the job's log open, since it may outlive the supervisor.
        command.stdout(OwnedFd::from(theirs)).stderr(Stdio::null());
        child::spawn(command, Placement { keep_open: Some(keep_open), ..Placement::default() }, |_| {})?;

        let messages = control::messages(ours.try_clone()?);
        let link = Self(Arc::new(Mutex::new(ours)));
        link.send(&ToRelay::Setup(setup));
        Ok((link, messages))
    }

    pub fn send(&self, message: &ToRelay) {
        control::send(&lock_ignoring_poison(&self.0), message);
    }
}

/// Puts the shims of `nested.rs` first on the engine's `PATH`.
pub fn hide_from_nested_engines(engine: &mut Command, sockets: &Path) -> io::Result<()> {
    let set_for_engine = engine.get_envs().find(|(name, _)| *name == "PATH").and_then(|(_, value)| value);
    let path = set_for_engine.map(OsString::from).or_else(|| env::var_os("PATH"));
    let path = path.unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
    engine.env("PATH", nested::make_shims(sockets, &path)?);
    Ok(())
}
