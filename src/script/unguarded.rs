//! Engines that a script calls by a path, so that no inner tfbelay supervises them. They get the
//! interrupt and lose their providers like any other, but nothing guards their state.

use super::{clean_up::CleanUp, inners::Inners};
use crate::{
    ci::process_env,
    engine::{
        args::{Invocation, Role},
        binary,
        family::{ProcessQuery, ProcessSet},
    },
    process::{
        ladder::{Act, Input, Ladder, Profile},
        signaller::Signaller,
        wire::Purpose,
    },
    sys::{
        process::proc_file,
        process_table::Process,
        say::say,
        signals::{self, Signal},
    },
};
use std::{
    collections::{BTreeMap, BTreeSet},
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
    /// A call that changes objects has begun, and its tfbelay has not joined the script's yet.
    shim_is_starting: bool,
    pub seen: Seen,
}

/// What is known of the unguarded engines that change objects.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Seen {
    #[default]
    None,
    Running,
    /// One was still running when the script was stopped or had ended.
    Stopped,
}

impl UnguardedEngines {
    pub fn new(search: ProcessQuery) -> Self {
        Self {
            signaller: Signaller::new(search, None),
            ladder: new_ladder(),
            running: BTreeMap::new(),
            running_at_stop: None,
            shim_is_starting: false,
            seen: Seen::None,
            interrupted: BTreeSet::new(),
        }
    }

    /// Finds the engines, and warns of the first that changes objects. Returns all of the script's processes,
    /// without the inner calls and what they started.
    pub fn look(&mut self, inners: &Inners) -> ProcessSet {
        self.signaller.search.except = inners.pids();
        let family = self.signaller.search.find();
        let mut engines = self.signaller.search.engines(&family);
        // A version manager's proxy has the engine's name, and may have passed the call on to tfbelay.
        let callers = inners.callers();
        engines.retain(|engine| !callers.contains(&engine.pid) && !has_gone(engine.pid));
        // A shim that has not joined the supervisor yet has started nothing, and is admitted or refused when it joins.
        let (shims, engines): (Vec<_>, Vec<_>) = engines.into_iter().partition(|engine| is_shim(engine.pid));
        self.shim_is_starting = shims.iter().any(|shim| purpose_of(shim) != Purpose::Other);
        self.running = engines.iter().map(|engine| (engine.pid, purpose_of(engine))).collect();

        if self.seen == Seen::None
            && let Some(engine) = engines.iter().find(|engine| self.was_never_guarded(engine))
        {
            self.seen = Seen::Running;
            say(
                "unguarded-engine",
                format!(
                    "the script has started {} past tfbelay, by a path or through a PATH of its own. If the job is \
                     killed, nothing will restore its objects or release its lock. Write `tfbelay --` before that call.",
                    engine.args[0]
                ),
            );
        }
        family
    }

    /// An engine with another mark belongs to a run whose supervisor has died, and that run is repaired.
    fn was_never_guarded(&self, engine: &Process) -> bool {
        let has_a_run = engine.mark.as_ref().is_some_and(|mark| *mark != self.signaller.search.mark);
        !has_a_run && purpose_of(engine) != Purpose::Other
    }

    /// Whether the last [`Self::look`] found a call that changes objects, and that no inner tfbelay has.
    pub fn any_is_changing_objects(&self) -> bool {
        self.shim_is_starting || self.running.values().any(|purpose| *purpose != Purpose::Other)
    }

    /// Moves the ladder on, for the engines that the last [`Self::look`] found.
    pub fn step(&mut self, input: Input, clean_up: &CleanUp) {
        if self.running_at_stop.is_none() {
            self.running_at_stop = Some(self.running.keys().copied().collect());
        }
        if self.seen == Seen::Running && self.running.values().any(|purpose| *purpose != Purpose::Other) {
            self.seen = Seen::Stopped;
        }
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
fn is_shim(pid: i32) -> bool {
    cfg!(target_os = "linux") && binary::is_tfbelay(&proc_file(pid, "exe"))
}

fn has_gone(pid: i32) -> bool {
    cfg!(target_os = "linux") && proc_file(pid, "exe").try_exists().is_ok_and(|exists| !exists)
}

fn purpose_of(engine: &Process) -> Purpose {
    let invocation = Invocation::parse(engine.args.get(1..).unwrap_or_default(), &process_env);
    if invocation.role() == Role::NoState {
        Purpose::Other
    } else {
        Purpose::of(&invocation, invocation.mode())
    }
}
