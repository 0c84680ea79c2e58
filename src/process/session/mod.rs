//! The supervisor's view of the world. Every signal, timer and message becomes an event in one
//! queue, and whoever is driving a command takes them in turn.
//!
//! `events`, `deadlines` and `outer` know nothing of the session. Its own methods are here and in `stopping`,
//! `work` and `leaving`.

mod deadlines;
mod events;
mod leaving;
mod limits;
mod outer;
mod result;
mod stopping;
mod work;

use super::{
    caller::Caller,
    options::Options,
    streams::Streams,
    suspended::Suspended,
    wire::{self, Hello, Purpose, StopRequest, ToInner},
};
use crate::{
    ci,
    engine::family::ProcessQuery,
    exit::{OrRefuse, Refusal},
    rundir::{
        format::{record::Cause, report::Report},
        presence::Presence,
        root::Root,
    },
    sys::{
        flag::Flag,
        process,
        say::say,
        signals::{self, Signal},
    },
};
use deadlines::{Deadlines, earliest};
use events::Input;
pub use events::{Event, Sender};
pub use limits::spoken;
use outer::OuterLink;
pub use result::SessionResult;
use std::{
    os::unix::net::UnixStream,
    path::PathBuf,
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

pub struct Session {
    pub id: String,
    /// The id of the outermost supervisor.
    pub job: String,
    pub options: Options,
    pub streams: Streams,
    pub sender: Sender,
    /// The first reason to stop.
    pub stop: Option<Cause>,
    /// Where this is set, the entry process leaves on time with this report, and the supervisor stays.
    pub report_at_deadline: Option<Box<dyn Fn() -> Report>>,
    /// The reports of the earlier runs because of which this command is refused.
    pub blocked_by: Vec<Report>,
    /// Called on each stop request, before whoever drives the command hears of it.
    pub on_stop_request: Option<Box<dyn Fn()>>,
    /// The entry process is PID 1, so the container ends with it.
    pub is_init: bool,
    /// One of a script's engine calls waits for an answer.
    pub inner_call_is_at_prompt: bool,

    inputs: mpsc::Receiver<Input>,
    deadlines: Deadlines,
    started: Instant,
    /// What a person's Ctrl-Z has stopped.
    suspended: Suspended,
    entry: UnixStream,
    /// The entry process has been given its exit code.
    entry_is_released: bool,
    /// The entry process has ended or was killed.
    entry_is_gone: bool,
    outer: OuterLink,
    /// Why the tfbelay around the script does not let this call start.
    refusal_by_outer: Option<String>,
    halt: Flag,
    place: Option<(Root, Presence)>,
}

impl Session {
    pub fn start(
        id: String,
        options: Options,
        purpose: Purpose,
        caller: &Caller,
        entry: UnixStream,
    ) -> Result<Self, Refusal> {
        let (sender, inputs) = mpsc::channel();
        let sender = Sender(sender);
        let from_entry = wire::messages(entry.try_clone().or_refuse("start the supervisor")?);
        let to_queue = sender.clone();
        wire::listen(from_entry, move |message| to_queue.send_input(Input::Entry(message)));
        listen_for_signals(caller.stop_signals.clone(), grace(&options), sender.clone());
        let halt = Flag::default();
        let streams =
            Streams::start(caller.person.as_ref(), halt.clone()).or_refuse("take the standard streams")?;

        let hello = Hello { pids: [caller.entry, process::id()], parent: caller.parent, purpose };
        let (outer, welcome) = OuterLink::join(&hello, sender.clone());
        let script_limit = welcome.as_ref().and_then(|it| it.time_left).map(|left| Instant::now() + left);
        let mut session = Self {
            job: id.clone(),
            stop: None,
            report_at_deadline: None,
            blocked_by: Vec::new(),
            on_stop_request: None,
            is_init: caller.entry == 1,
            deadlines: Deadlines::new(limits::of(&options), script_limit),
            started: Instant::now(),
            suspended: Suspended::default(),
            entry_is_released: false,
            entry_is_gone: false,
            inner_call_is_at_prompt: false,
            refusal_by_outer: None,
            halt,
            place: None,
            id,
            options,
            streams,
            sender,
            inputs,
            entry,
            outer,
        };
        if let Some(welcome) = welcome {
            session.job = welcome.job;
            session.refusal_by_outer = welcome.refusal;
            if let Some(request) = welcome.stop {
                session.hear_outer(Some(ToInner::Stop(request)));
            }
        }
        Ok(session)
    }

    /// Whether the tfbelay around the script lets this call start. If that one was killed, the script has been
    /// cancelled.
    pub fn check_outer(&self) -> Result<(), Refusal> {
        if let Some(why) = &self.refusal_by_outer {
            return Err(Refusal::because("destroy-not-started", why));
        }
        if self.outer.is_dead() {
            return Err(Refusal::new(
                "the tfbelay around this script was killed, so nothing more is started.",
            ));
        }
        Ok(())
    }

    /// Makes the run directory, and lets a `recover` in one of `directories` stop this session.
    pub fn announce(&mut self, directories: &[PathBuf]) -> Result<Root, Refusal> {
        let root = Root::prepare(self.options.run_dir.as_deref())?;
        let (sender, usual) = (self.sender.clone(), self.grace());
        let on_stop = move |grace: Option<Duration>| {
            sender.request_stop(StopRequest::new(Cause::Recover, grace.unwrap_or(usual)));
        };
        let presence = Presence::announce(&root, &self.id, directories, on_stop)
            .or_refuse(format_args!("write to the run directory {}", root.path.display()))?;
        self.place = Some((root.clone(), presence));
        Ok(root)
    }

    pub fn root(&self) -> Option<Root> {
        self.place.as_ref().map(|(root, _)| root.clone())
    }

    /// A directory for files with secrets that only this session needs.
    pub fn scratch(&self) -> Result<PathBuf, String> {
        let (_, presence) = self.place.as_ref().ok_or("there is no run directory")?;
        presence.scratch().map_err(|error| format!("cannot write to the run directory: {error}"))
    }

    /// A flag for other threads, which a stop request raises.
    pub fn halt(&self) -> Flag {
        self.halt.clone()
    }

    /// The time until this session's own limit, or that of the script around it.
    pub fn time_left(&self) -> Option<Duration> {
        self.deadlines.time_left(Instant::now())
    }

    /// Just before the grace period ends. `None` before a stop request, and for a person.
    pub fn leave_at(&self) -> Option<Instant> {
        self.deadlines.leave_at()
    }

    /// The grace period for a stop that no person will follow up.
    pub fn grace(&self) -> Duration {
        grace(&self.options)
    }

    /// Every process that carries `mark`, or that descends from this supervisor.
    pub fn family(&self, mark: &str) -> ProcessQuery {
        ProcessQuery { adopter: Some(process::id()), ..ProcessQuery::marked(mark) }
    }

    /// The next event, or `None` once it is `until`.
    pub fn next(&mut self, until: Option<Instant>) -> Option<Event> {
        loop {
            let now = Instant::now();
            if let Some(grace) = self.deadlines.take_reached_limit(now) {
                return Some(self.request_stop(StopRequest::new(Cause::Timeout, grace)));
            }
            if self.leave_early_at().is_some_and(|at| at <= now) {
                self.leave_early();
            }
            let beat_at = self.tend_heartbeat();
            let wake_at = earliest([until, self.deadlines.own_limit(), self.leave_early_at(), beat_at]);
            let wait = wake_at.map_or(Duration::MAX, |at| at.saturating_duration_since(Instant::now()));
            if let Ok(input) = self.inputs.recv_timeout(wait) {
                if let Some(event) = self.handle(input) {
                    return Some(event);
                }
            } else if until.is_some_and(|until| until <= Instant::now()) {
                return None;
            }
        }
    }

    /// `--heartbeat`: a line now and then, for CI systems that kill a job which is silent. Returns when to call
    /// it again.
    fn tend_heartbeat(&mut self) -> Option<Instant> {
        let period = self.options.heartbeat.filter(|period| !period.is_zero())?;
        let (due, now) = (self.streams.last_output() + period, Instant::now());
        // An engine at a prompt holds its lock, and in CI only the system's limit on silence ends that wait.
        let is_at_prompt = self.inner_call_is_at_prompt || self.streams.is_at_prompt();
        self.outer.tell_of_prompt(is_at_prompt);
        // Only the outermost tfbelay knows that its stderr is the job's log.
        if is_at_prompt || self.outer.is_linked() {
            return Some(now + (period / 4).min(Duration::from_secs(1)));
        }
        if now < due {
            return Some(due);
        }
        say("heartbeat", format!("still running, after {}.", spoken(now - self.started)));
        Some(now + period)
    }
}

fn grace(options: &Options) -> Duration {
    let under_action = || ci::action::grace(&ci::process_env, &process::namespace());
    options.grace.or_else(under_action).unwrap_or_else(|| ci::default_grace(&ci::process_env))
}

/// Only a CI system that signals every process reaches the supervisor itself.
fn listen_for_signals(stop_signals: Vec<Signal>, grace: Duration, sender: Sender) {
    thread::spawn(move || {
        while let Some(signal) = signals::wait_for(&stop_signals) {
            let request = StopRequest::new(Cause::Signal(signal as i32), grace);
            sender.request_stop(StopRequest { broadcast: true, ..request });
        }
    });
}
