//! The supervisor's end of the relay: starts its process, and sends it messages.

use super::control::{FromRelay, Setup, ToRelay};
use crate::{
    engine::family::RELAY_COMMAND,
    process::{streams::Console, wire},
    rundir::format::seal,
    sys::child::{self, Placement},
};
use parking_lot::Mutex;
use std::{
    env, io,
    os::{
        fd::{OwnedFd, RawFd},
        unix::net::UnixStream,
    },
    path::Path,
    process::{Command, Stdio},
    sync::Arc,
};

/// Any thread may send with a clone.
#[derive(Clone)]
pub struct Link(Arc<Mutex<UnixStream>>);

impl Link {
    /// Starts the relay with what its providers inherit: the variables that `engine` is to get, and its stdin.
    /// It inherits `keep_open`, as the engine does. Also returns its messages, which end when it has ended.
    pub fn start(
        engine: &Command,
        work_dir: &Path,
        console: Option<&Console>,
        setup: Setup,
        keep_open: RawFd,
    ) -> io::Result<(Self, impl Iterator<Item = FromRelay> + Send + use<>)> {
        let mut command = Command::new(env::current_exe()?);
        command.arg(RELAY_COMMAND).current_dir(work_dir);
        child::set_variables(&mut command, engine.get_envs());
        // The relay alone keeps the key, which the engine's command removes.
        command.envs(env::var_os(seal::VARIABLE).map(|key| (seal::VARIABLE, key)));
        if let Some(console) = console {
            console.connect_input(&mut command)?;
        }
        let (ours, theirs) = UnixStream::pair()?;
        // It must not hold the job's log open, since it may outlive the supervisor.
        command.stdout(OwnedFd::from(theirs)).stderr(Stdio::null());
        child::spawn(command, Placement { keep_open: Some(keep_open), ..Placement::default() }, |_| {})?;

        let messages = wire::messages(ours.try_clone()?);
        let link = Self(Arc::new(Mutex::new(ours)));
        link.send(&ToRelay::Setup(setup));
        Ok((link, messages))
    }

    pub fn send(&self, message: &ToRelay) {
        wire::send(&self.0.lock(), message);
    }
}
