//! Engines that a script calls by a path, so that no inner tfbelay supervises them. They get the
//! interrupt and lose their providers like any other, but nothing guards their state.

use super::clean_up::CleanUp;
use crate::{
    ci::process_env,
    engine::{
        args::Invocation,
        binary,
        family::{ProcessQuery, ProcessSet},
    },
    process::{
        ladder::{Act, Input, Ladder, Profile},
        signaller::Signaller,
        wire::Purpose,
    },
    sys::{
        process_table::Process,
        signals::{self, Signal},
    },
};
use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    time::Instant,
};

pub struct UnguardedEngines {
    signaller: Signaller,
    ladder: Ladder,
    /// What the running engines are for, by their ids.
    running: BTreeMap<i32, Purpose>,
    /// Those that were running at the stop request. `None` before it.
    running_at_stop: Option<BTreeSet<i32>>,
    /// Those that have had their one interrupt.
    interrupted: BTreeSet<i32>,
    /// Whether one that changes objects has been seen.
    pub met_a_changing_one: bool,
}

impl UnguardedEngines {
    pub fn new(search: ProcessQuery) -> Self {
        Self {
            signaller: Signaller::new(search, None),
            ladder: new_ladder(),
            running: BTreeMap::new(),
            running_at_stop: None,
            met_a_changing_one: false,
            interrupted: BTreeSet::new(),
        }
    }

    /// Finds the engines. Returns all of the script's processes, without those in `supervised` and below them.
    pub fn look(&mut self, supervised: Vec<i32>) -> ProcessSet {
        self.signaller.search.except = supervised;
        let family = self.signaller.search.find();
        let mut engines = self.signaller.search.engines(&family);
        // A shim that has not joined the supervisor yet has started nothing, and is admitted or refused when it joins.
        engines.retain(|engine| !is_shim_or_gone(engine.pid));
        self.running = engines.iter().map(|engine| (engine.pid, purpose_of(engine))).collect();
        self.met_a_changing_one |= self.running.values().any(|purpose| *purpose != Purpose::Other);
        if self.running_at_stop.is_none() {
            self.running_at_stop = Some(self.running.keys().copied().collect());
        }
        family
    }

    /// Moves the ladder on, for the engines that the last [`Self::look`] found.
    pub fn step(&mut self, input: Input, clean_up: &CleanUp) {
        if matches!(input, Input::Stop { .. }) && !self.running.is_empty() {
            self.signaller.note_running_processes();
        }
        // Their output cannot be read, so where every process is signalled they are taken to have heard.
        if matches!(input, Input::Stop { broadcast: true, .. }) {
            self.interrupted.extend(self.running.keys());
        }
        let acts = self.ladder.step(input, Instant::now());
        for (pid, purpose) in &self.running {
            let is_refused = clean_up.is_under_way() && clean_up.admit(*purpose).is_err();
            if (self.ladder.rung().is_some() || is_refused) && self.interrupted.insert(*pid) {
                signals::send(*pid, Signal::SIGINT);
                signals::send(*pid, Signal::SIGCONT);
            }
        }
        for act in acts {
            if act != Act::Interrupt && !self.running.is_empty() {
                self.signaller.act(act);
            }
        }
    }

    /// The engines of a script's clean-up get a ladder of their own, which starts at the next stop input.
    pub fn start_over(&mut self) {
        self.ladder = new_ladder();
        self.signaller = Signaller::new(self.signaller.search.clone(), None);
    }

    /// One that started after the stop request does not count, or a retry loop would keep its script alive.
    pub fn are_worth_waiting_for(&self) -> bool {
        self.running_at_stop.iter().flatten().any(|pid| self.running.contains_key(pid))
    }

    pub fn any_is_running(&self) -> bool {
        !self.running.is_empty()
    }

    pub fn any_is_destroying(&self) -> bool {
        self.running.values().any(|purpose| *purpose == Purpose::Destroy)
    }

    pub fn includes(&self, pid: i32) -> bool {
        self.running.contains_key(&pid)
    }

    pub fn are_given_up(&self) -> bool {
        self.ladder.rung() >= Some(Act::KillEngine)
    }

    /// The script's processes, without these engines and what they started.
    pub fn others(&self) -> ProcessQuery {
        let mut search = self.signaller.search.clone();
        search.except.extend(self.running.keys());
        search
    }
}

/// As for remote state, an engine is never killed while it may be saving.
fn new_ladder() -> Ladder {
    Ladder::new(Profile { remote: true, ..Profile::default() })
}

/// A shim has the engine's name, so only its executable tells it apart. Only Linux shows that.
fn is_shim_or_gone(pid: i32) -> bool {
    let executable = PathBuf::from(format!("/proc/{pid}/exe"));
    cfg!(target_os = "linux")
        && (binary::is_tfbelay(&executable) || executable.try_exists().is_ok_and(|exists| !exists))
}

fn purpose_of(engine: &Process) -> Purpose {
    Purpose::of(&Invocation::parse(engine.args.get(1..).unwrap_or_default(), &process_env))
}
