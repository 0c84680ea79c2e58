//! The directory and environment of the engine at the other end of a connection. Its providers must get
//! those and not the relay's: a wrapper may have set `AWS_PROFILE`, and so chosen another account.

use super::nested;
use crate::{
    engine::binary,
    rundir::format::seal,
    sys::{files, process::proc_file},
};
use std::{
    collections::BTreeMap,
    env,
    ffi::{OsStr, OsString},
    fs, io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

pub type Variables = BTreeMap<OsString, OsString>;

#[derive(Clone, PartialEq)]
pub struct Surroundings {
    pub directory: PathBuf,
    pub environment: Variables,
    /// At a terminal, the engine's process group. A credential helper that a provider starts may ask for a
    /// one-time code, and only the foreground group can read it.
    pub foreground: Option<i32>,
}

impl Surroundings {
    /// The supervisor starts the relay as it starts the engine, so these are right unless a wrapper changes them.
    pub fn own() -> io::Result<Self> {
        Ok(Self::new(env::current_dir()?, env::vars_os().collect()))
    }

    pub fn of_process(pid: i32) -> io::Result<Self> {
        Ok(Self::new(fs::read_link(proc_file(pid, "cwd"))?, variables_of(pid)?))
    }

    fn new(directory: PathBuf, mut environment: Variables) -> Self {
        environment.remove(OsStr::new(seal::VARIABLE));
        // A provider may run an engine too, as `external` can.
        environment.remove(OsStr::new(nested::REATTACH));
        if let Some(path) = environment.get_mut(OsStr::new("PATH")) {
            *path = nested::without_shims(path);
        }
        Self { directory, environment, foreground: None }
    }

    pub fn variable(&self, name: &str) -> Option<String> {
        let value = self.environment.get(OsStr::new(name)).filter(|value| !value.is_empty())?;
        Some(value.to_string_lossy().into_owned())
    }
}

/// Whether [`Surroundings::of_process`] works here. `/proc` may be missing, or show another PID namespace.
pub fn can_be_read() -> bool {
    fs::read_link("/proc/self").is_ok_and(|own| own.as_os_str() == &*std::process::id().to_string())
}

pub fn group_of(pid: i32) -> Option<i32> {
    nix::unistd::getpgid(Some(nix::unistd::Pid::from_raw(pid))).ok().map(i32::from)
}

pub fn variables_of(pid: i32) -> io::Result<Variables> {
    let entries = fs::read(proc_file(pid, "environ"))?;
    let variables = entries.split(|byte| *byte == 0).filter_map(|entry| {
        let equals = entry.iter().position(|byte| *byte == b'=')?;
        Some((OsStr::from_bytes(&entry[..equals]).into(), OsStr::from_bytes(&entry[equals + 1..]).into()))
    });
    Ok(variables.collect())
}

/// Whether the process has an engine's name, as its file's or as the one that it was started by.
pub fn is_engine(pid: i32) -> bool {
    let line = fs::read(proc_file(pid, "cmdline")).unwrap_or_default();
    let started_as = line.split(|byte| *byte == 0).next().unwrap_or_default();
    binary::is_engine(OsStr::from_bytes(started_as))
        || fs::read_link(proc_file(pid, "exe")).is_ok_and(binary::is_engine)
}

pub fn has_open(pid: i32, file: &Path) -> bool {
    let descriptors = proc_file(pid, "fd");
    let is_the_file =
        |number: &String| fs::read_link(descriptors.join(number)).is_ok_and(|open| open == file);
    files::names_in(&descriptors).iter().any(is_the_file)
}

/// False if the process's arguments are known and lack `command`: a wrapper may plan before it applies.
pub fn may_apply(pid: i32, command: &str) -> bool {
    match fs::read(proc_file(pid, "cmdline")) {
        Ok(line) if can_be_read() => line.split(|byte| *byte == 0).any(|word| word == command.as_bytes()),
        _ => true,
    }
}
