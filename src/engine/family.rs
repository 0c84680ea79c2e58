//! Sorts the processes of a run: the engine, its plugins, and whatever else they started.

use super::binary;
use crate::sys::{
    process_table::{self, Process},
    signals::{self, Signal},
};
use std::{
    collections::{BTreeMap, BTreeSet},
    thread,
    time::{Duration, Instant},
};

/// The hidden subcommand of the relay, which stands between a journalled engine and its providers.
pub const RELAY_COMMAND: &str = "relay-providers";
/// Tells a relay that a ladder is running, so that it keeps the engine's stop request from busy providers.
pub const HOLD_STOPS: Signal = Signal::SIGUSR2;
/// Tells a relay to ask every provider to stop.
pub const PASS_STOPS_ON: Signal = Signal::SIGUSR1;

/// How to find a run's processes.
#[derive(Clone, Debug, Default)]
pub struct ProcessQuery {
    /// The value of the mark in their environment.
    pub mark: String,
    /// A process that adopts their orphans, so that one which dropped the mark is found too.
    pub adopter: Option<i32>,
    /// Processes that are left out, with everything below them.
    pub except: Vec<i32>,
    /// The engine's command, such as `apply`. With `None`, any engine counts.
    pub command: Option<String>,
}

pub struct ProcessSet(BTreeMap<i32, Process>);

impl ProcessQuery {
    pub fn marked(mark: impl Into<String>) -> Self {
        Self { mark: mark.into(), ..Self::default() }
    }

    pub fn find(&self) -> ProcessSet {
        self.among(process_table::read(), crate::sys::process::id())
    }

    fn among(&self, table: Vec<Process>, own: i32) -> ProcessSet {
        let all = ProcessSet(table.into_iter().map(|process| (process.pid, process)).collect());
        let client = super::client::mark_for(&self.mark);
        let belongs = |process: &&Process| {
            let line = || all.line_of(process);
            let ours = line().any(|p| p.mark.as_ref() == Some(&self.mark) || Some(p.parent) == self.adopter);
            let is_helper = |mark: &str| mark == client || mark == process_table::ASIDE;
            let apart =
                line().any(|p| self.except.contains(&p.pid) || p.mark.as_deref().is_some_and(is_helper));
            ours && !apart && process.pid != own
        };
        ProcessSet(all.0.values().filter(belongs).map(|process| (process.pid, process.clone())).collect())
    }

    /// The engine's own processes: 0.11 and 0.12 are two, and a version manager adds more.
    pub fn engines(&self, family: &ProcessSet) -> Vec<Process> {
        let is_engine = |process: &&Process| {
            let word = self.command.as_ref().and_then(|command| command.split(' ').next());
            let has_command = word.is_none_or(|word| process.args.iter().any(|arg| arg == word));
            !process.plugin && process.args.first().is_some_and(binary::is_engine) && has_command
        };
        family.0.values().filter(is_engine).cloned().collect()
    }

    /// What could write the state: each engine, and whatever may be one or start one. That leaves out the
    /// relay, the providers and the provisioners.
    pub fn engines_and_wrappers(&self) -> ProcessSet {
        let family = self.find();
        let engines: BTreeSet<i32> = self.engines(&family).iter().map(|engine| engine.pid).collect();
        let works_for_an_engine = |process: &Process| {
            process.plugin || family.line_of(process).any(|p| is_relay(p) || engines.contains(&p.pid))
        };
        let chosen = family.0.values().filter(|p| engines.contains(&p.pid) || !works_for_an_engine(p));
        ProcessSet(chosen.map(|process| (process.pid, process.clone())).collect())
    }

    /// The run's own relay, and not that of a tfbelay which a provisioner has started.
    pub fn relay(&self, family: &ProcessSet) -> Option<i32> {
        let is_own = |process: &&Process| {
            // A provider looks like its relay from the fork until the exec.
            let is_fork = family.0.get(&process.parent).is_some_and(is_relay);
            is_relay(process) && !is_fork && process.mark.as_ref() == Some(&self.mark)
        };
        family.0.values().find(is_own).map(|process| process.pid)
    }

    /// What the engine may be stuck on: its plugins, and of the processes in `running_at_stop`
    /// those that it started. One that it starts later may be fetching credentials to save with.
    pub fn plugins_and_provisioners(
        &self,
        family: &ProcessSet,
        first: Option<i32>,
        running_at_stop: &BTreeSet<i32>,
    ) -> Vec<i32> {
        let engines: BTreeSet<i32> = self.engines(family).iter().map(|engine| engine.pid).collect();
        let tops =
            family.0.values().filter(|process| engines.contains(&process.pid) || Some(process.pid) == first);
        let spared: BTreeSet<i32> =
            tops.flat_map(|top| family.line_of(top)).map(|process| process.pid).collect();
        let relay = self.relay(family);
        let is_obstacle = |process: &&Process| {
            if Some(process.pid) == relay {
                return false;
            }
            let line = || family.line_of(process);
            let orphan = self.command.is_some() && !line().any(|p| spared.contains(&p.pid));
            let started_by_engine = orphan || line().any(|p| engines.contains(&p.pid));
            let old = line().any(|p| !spared.contains(&p.pid) && running_at_stop.contains(&p.pid));
            !spared.contains(&process.pid) && (process.plugin || old) && started_by_engine
        };
        family.0.values().filter(is_obstacle).map(|process| process.pid).collect()
    }

    /// Kills all of them. Returns false if one is still there after `limit`.
    pub fn kill_all(&self, limit: Duration) -> bool {
        let started = Instant::now();
        loop {
            let family = self.find();
            if family.0.is_empty() || started.elapsed() > limit {
                return family.0.is_empty();
            }
            family.signal(Signal::SIGKILL);
            thread::sleep(
                (started.elapsed() / 4).clamp(Duration::from_millis(2), Duration::from_millis(100)),
            );
        }
    }
}

fn is_relay(process: &Process) -> bool {
    process.args.get(1).is_some_and(|word| word == RELAY_COMMAND)
}

impl ProcessSet {
    pub fn pids(&self) -> BTreeSet<i32> {
        self.0.keys().copied().collect()
    }

    /// Whether the engine has started a plugin, which it does only once it has its lock. A relay starts
    /// its providers before the engine, so those show nothing.
    pub fn has_plugin(&self) -> bool {
        self.0.values().any(|process| process.plugin && !self.line_of(process).any(is_relay))
    }

    /// The processes that have left the script's session and their parent, as `ssh -f` does. The `callers` of an engine
    /// do not count, nor does whatever has started them.
    pub fn daemons(&self, script: i32, callers: &[i32]) -> Vec<i32> {
        let Some(script) = self.0.get(&script) else { return Vec::new() };
        let callers = callers.iter().filter_map(|pid| self.0.get(pid));
        let at_work: BTreeSet<i32> = callers.flat_map(|it| self.line_of(it)).map(|it| it.pid).collect();
        let is_daemon = |process: &&Process| {
            // The script's own parent adopts its orphans.
            process.parent == script.parent
                && process.session != script.session
                && !at_work.contains(&process.pid)
        };
        self.0.values().filter(is_daemon).map(|process| process.pid).collect()
    }

    /// Only the processes whose last arguments are these.
    pub fn ending_in(mut self, words: &[&str]) -> Self {
        self.0.retain(|_, process| process.args.iter().rev().take(words.len()).eq(words.iter().rev()));
        self
    }

    pub fn signal(&self, signal: Signal) {
        for pid in self.0.keys() {
            signals::send(*pid, signal);
        }
    }

    /// Sends SIGINT, as a terminal would. A process that ignores it gets SIGTERM.
    pub fn interrupt(&self) {
        for process in self.0.values() {
            signals::send(
                process.pid,
                if process.hears_interrupt { Signal::SIGINT } else { Signal::SIGTERM },
            );
        }
    }

    /// The process and its ancestors. The table is not read at one instant, so a loop is possible.
    fn line_of<'a>(&'a self, process: &'a Process) -> impl Iterator<Item = &'a Process> {
        std::iter::successors(Some(process), |process| self.0.get(&process.parent)).take(256)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn process(pid: i32, parent: i32, line: &str, mark: &str) -> Process {
        Process {
            pid,
            parent,
            group: 0,
            args: line.split(' ').map(String::from).collect(),
            mark: Some(mark.to_owned()).filter(|mark| !mark.is_empty()),
            plugin: line.contains("terraform-provider"),
            ..Process::default()
        }
    }

    #[test]
    fn the_relay_is_no_provider_and_its_providers_prove_no_lock() {
        let table = vec![
            process(10, 1, "tfbelay", ""),
            process(11, 10, "tfbelay relay-providers", "run"),
            process(12, 11, "terraform-provider-x", "run"),
            process(13, 10, "terraform apply", "run"),
        ];
        let search = ProcessQuery { command: Some("apply".into()), ..ProcessQuery::marked("run") };
        let family = search.among(table, 10);
        assert_eq!(search.relay(&family), Some(11));
        assert_eq!(search.plugins_and_provisioners(&family, Some(13), &family.pids()), [12]);
        assert!(!family.has_plugin());
    }

    #[test]
    fn only_what_the_engine_waits_for_is_an_obstacle() {
        let table = vec![
            process(10, 1, "tfbelay", ""),
            process(11, 10, "sh /bin/terraform apply", "run"),
            process(12, 11, "tee log", "run"),
            process(13, 11, "terraform apply", "run"),
            process(14, 13, "terraform apply", "run"),
            process(15, 14, "terraform-provider-x", "run"),
            process(16, 14, "sh -c provision", "run"),
            process(17, 16, "sleep 1", ""),
            process(18, 10, "daemon", ""),
            process(19, 14, "credentials", "run"),
            process(20, 10, "terraform state rm", "run/helper"),
            process(21, 1, "terraform-provider-x", "another run"),
        ];
        let search =
            ProcessQuery { adopter: Some(10), command: Some("apply".into()), ..ProcessQuery::marked("run") };
        let family = search.among(table, 10);
        assert_eq!(family.pids(), (11..=19).collect());
        assert_eq!(search.engines(&family).iter().map(|engine| engine.pid).collect::<Vec<_>>(), [13, 14]);
        assert_eq!(
            search.plugins_and_provisioners(&family, Some(11), &[11, 12, 13, 14, 16, 18].into()),
            [15, 16, 17, 18]
        );
    }
}
