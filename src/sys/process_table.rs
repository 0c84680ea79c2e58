//! A snapshot of the machine's live processes.

/// Set on everything that a run starts, so that it can be found after its supervisor has died.
pub const MARK: &str = "TFBELAY_RUN";
/// The value of [`MARK`] for a helper of tfbelay's own that belongs to no run, even though a supervisor starts it.
pub const ASIDE: &str = "aside";
const PLUGIN_COOKIE: &str = "TF_PLUGIN_MAGIC_COOKIE";

#[derive(Clone, Debug, Default)]
pub struct Process {
    pub pid: i32,
    pub parent: i32,
    pub group: i32,
    /// Known only on Linux.
    pub session: i32,
    /// It does not ignore SIGINT, as a shell's background job does. Known only on Linux.
    pub hears_interrupt: bool,
    pub args: Vec<String>,
    /// The value of [`MARK`] in its environment.
    pub mark: Option<String>,
    /// A provider or provisioner plugin, or something that one started.
    pub plugin: bool,
}

impl Process {
    fn with_environment<'a>(mut self, entries: impl Iterator<Item = &'a str>) -> Self {
        for (name, value) in entries.filter_map(|entry| entry.split_once('=')) {
            match name {
                MARK => self.mark = Some(value.to_owned()),
                PLUGIN_COOKIE => self.plugin = true,
                _ => {}
            }
        }
        self
    }
}

/// Every process but zombies. Empty where `/proc` shows another PID namespace, whose ids would
/// name the wrong processes here.
#[cfg(target_os = "linux")]
pub fn read() -> Vec<Process> {
    if !procfs::process::Process::myself().is_ok_and(|own| own.pid == super::process::id()) {
        return Vec::new();
    }
    let processes = procfs::process::all_processes().into_iter().flatten().flatten();
    processes.filter_map(|process| read_one(&process)).collect()
}

/// `None` for a process that has ended, and for a thread of the kernel.
#[cfg(target_os = "linux")]
fn read_one(process: &procfs::process::Process) -> Option<Process> {
    use std::io::Read;

    let stat = process.stat().ok()?;
    // A process shows as a zombie once its first thread has ended, while others may still run and hold its files.
    let has_ended = matches!(stat.state, 'Z' | 'X') && stat.num_threads <= 1;
    let is_kernel_thread = stat.pgrp == 0 && (stat.pid == 2 || stat.ppid == 2);
    if has_ended || is_kernel_thread {
        return None;
    }
    // The crate's own `cmdline` fails on bytes that are not UTF-8, and such a process must still be found.
    let text = |name: &str| {
        let mut bytes = Vec::new();
        let _ = process.open_relative(name).map(|mut file| file.read_to_end(&mut bytes));
        String::from_utf8_lossy(&bytes).into_owned()
    };
    let args = text("cmdline").split_terminator('\0').map(str::to_owned).collect();
    let found = Process {
        pid: stat.pid,
        parent: stat.ppid,
        group: stat.pgrp,
        session: stat.session,
        hears_interrupt: stat.sigignore & (1 << (nix::libc::SIGINT - 1)) == 0,
        args,
        ..Process::default()
    };
    Some(found.with_environment(text("environ").split('\0')))
}

/// Every process but zombies. `ps` gives arguments and environment as one line of words.
#[cfg(not(target_os = "linux"))]
pub fn read() -> Vec<Process> {
    let listing = {
        let _registry = super::child::pause_reaper();
        std::process::Command::new("/bin/ps")
            .args(["-axEww", "-o", "pid=,ppid=,pgid=,stat=,command="])
            .output()
    };
    let Ok(listing) = listing else { return Vec::new() };
    let read_one = |line: &str| {
        let mut words = line.split_whitespace();
        let mut number = || words.next()?.parse().ok();
        let (pid, parent, group) = (number()?, number()?, number()?);
        if words.next()?.starts_with('Z') {
            return None;
        }
        let args = words.clone().map(str::to_owned).collect();
        Some(Process { pid, parent, group, args, ..Process::default() }.with_environment(words))
    };
    String::from_utf8_lossy(&listing.stdout).lines().filter_map(read_one).collect()
}
