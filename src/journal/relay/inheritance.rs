//! What a process hands down to its children, apart from its variables: its user, namespaces, umask, limits,
//! open files and so on. The relay can stand in only for an engine that hands down what the relay does.

use crate::sys::{files, process::proc_file};
use nix::libc::O_CLOEXEC;
use std::{collections::BTreeMap, fs, os::unix::fs::MetadataExt};

/// Fields of `/proc/PID/status`.
const STATUS: [&str; 11] = [
    "Umask",
    "Uid",
    "Gid",
    "Groups",
    "CapEff",
    "CapBnd",
    "CapAmb",
    "NoNewPrivs",
    "Seccomp",
    "Seccomp_filters",
    "Cpus_allowed",
];
const NAMESPACES: [&str; 8] = ["cgroup", "ipc", "mnt", "net", "pid", "time", "user", "uts"];
/// The place of the priority in `/proc/PID/stat`, among the fields after the name.
const NICE: usize = 16;

/// Each value by a name for people. One that cannot be read is `None`.
#[derive(Clone)]
pub struct Inheritance(BTreeMap<String, Option<String>>);

impl Inheritance {
    /// Without the open files.
    pub fn of(pid: i32) -> Self {
        let text = |name: &str| fs::read_to_string(proc_file(pid, name)).ok();
        let mut values = BTreeMap::new();

        let status = text("status").unwrap_or_default();
        for name in STATUS {
            values.insert(name.to_owned(), field(&status, name).map(str::to_owned));
        }
        for name in NAMESPACES {
            values.insert(format!("{name} namespace"), link(pid, &format!("ns/{name}")));
        }
        let root = fs::metadata(proc_file(pid, "root")).ok();
        let nice = |stat: String| Some(stat.rsplit_once(") ")?.1.split(' ').nth(NICE)?.to_owned());
        let others = [
            ("root directory", root.map(|root| format!("{} {}", root.dev(), root.ino()))),
            ("control group", text("cgroup")),
            ("security label", text("attr/current")),
            ("out-of-memory score", text("oom_score_adj")),
            ("priority", text("stat").and_then(nice)),
            ("limits", text("limits").map(|limits| without_soft_limit_on_files(&limits))),
        ];
        values.extend(others.map(|(name, value)| (name.to_owned(), value)));
        Self(values)
    }

    /// Adds the files that stay open in a child. A provider gets a stdout and a stderr of its own.
    pub fn with_open_files_of(mut self, pid: i32) -> Self {
        for number in files::names_in(&proc_file(pid, "fd")) {
            let details = fs::read_to_string(proc_file(pid, &format!("fdinfo/{number}"))).unwrap_or_default();
            let flags = field(&details, "flags").and_then(|flags| i32::from_str_radix(flags, 8).ok());
            if flags.is_some_and(|flags| flags & O_CLOEXEC == 0) && number != "1" && number != "2" {
                self.0.insert(format!("file descriptor {number}"), link(pid, &format!("fd/{number}")));
            }
        }
        self
    }

    /// For a child that gets this process's descriptor `number` as its stdin.
    pub fn with_stdin_from(mut self, pid: i32, number: i32) -> Self {
        self.0.insert("file descriptor 0".to_owned(), link(pid, &format!("fd/{number}")));
        self
    }

    /// The name of something that this process hands down and `other` does not.
    pub fn difference_from(&self, other: &Self) -> Option<&str> {
        let mut values = self.0.iter();
        values.find(|(name, value)| other.0.get(*name) != Some(value)).map(|(name, _)| name.as_str())
    }
}

fn link(pid: i32, name: &str) -> Option<String> {
    Some(fs::read_link(proc_file(pid, name)).ok()?.to_string_lossy().into_owned())
}

fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).map(str::trim)
}

/// The engine, like any Go program, raises that limit for itself and not for its children.
fn without_soft_limit_on_files(limits: &str) -> String {
    let lines = limits.lines().map(|line| match line.strip_prefix("Max open files") {
        Some(numbers) => numbers.split_whitespace().nth(1).unwrap_or_default(),
        None => line,
    });
    lines.collect::<Vec<_>>().join("\n")
}
