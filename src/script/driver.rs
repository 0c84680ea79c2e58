//! Waits for a script, and after a stop request brings it down in order.
//!
//! The engines stop first, so that a `tee` or a Terragrunt is still there for their last lines. Then the
//! script gets SIGTERM, or a person's Ctrl-C, and may clean up. After that its daemons get SIGTERM. Whatever is left at the end
//! of the grace period is killed. A script that ends while one of its engines still runs counts as a stop request too.

use super::{
    clean_up::{CleanUp, Refused},
    inners::Inners,
    unguarded::{Seen, UnguardedEngines},
};
use crate::{
    engine::family::ProcessSet,
    process::{
        ladder::Input,
        session::{Event, Session, spoken},
        signaller::DYING_TIME,
        wire::{self, Hello, Purpose, StopRequest, ToInner, Welcome},
    },
    rundir::{format::record::Cause, unguarded::UnguardedTrace},
    sys::{
        child::Ended,
        debug::debug,
        process,
        say::say,
        signals::{self, Signal},
    },
};
use std::{
    os::unix::net::UnixStream,
    path::Path,
    time::{Duration, Instant},
};

const POLL: Duration = Duration::from_millis(30);
const LOOK_FOR_UNGUARDED_ENGINES: Duration = Duration::from_millis(500);
const NO_DESTROY: &str = "this destroy was not started. It follows a call that tfbelay stopped or refused, which \
    is no reason to destroy what exists. Deal with the cause that is given above, and run the job again.";
/// What it takes to kill the script and report, at the end of the grace period.
const LAST_WORK: Duration = Duration::from_millis(150);

#[derive(Default)]
pub struct ScriptEnd {
    /// How the script's process ended, if it did.
    pub ended: Option<Ended>,
    pub inners: Inners,
    /// The script ended before any stop request, and left an engine running.
    pub left_an_engine: bool,
    pub unguarded: Seen,
    pub trace: Option<UnguardedTrace>,
}

pub fn drive(session: &mut Session, pid: i32, cwd: &Path) -> ScriptEnd {
    let mut script = Script {
        pid,
        ended: None,
        inners: Inners::default(),
        unguarded: UnguardedEngines::new(session.family(&session.id)),
        trace: None,
        cwd,
        request: None,
        clean_up: CleanUp::default(),
        daemons: Vec::new(),
        out_of_patience: false,
        left_an_engine: false,
        session,
    };
    if let Some(stop) = script.wait_for_end_or_stop() {
        script.wind_down(stop);
    }
    ScriptEnd {
        ended: script.ended,
        inners: script.inners,
        left_an_engine: script.left_an_engine,
        unguarded: script.unguarded.seen,
        trace: script.trace,
    }
}

struct Script<'a> {
    session: &'a mut Session,
    /// The script's own process, which leads its group.
    pid: i32,
    ended: Option<Ended>,
    inners: Inners,
    unguarded: UnguardedEngines,
    trace: Option<UnguardedTrace>,
    cwd: &'a Path,
    /// The latest stop request.
    request: Option<StopRequest>,
    clean_up: CleanUp,
    /// These have been spared, since the clean-up may need them.
    daemons: Vec<i32>,
    /// A person has pressed Ctrl-C again while only the script itself was left.
    out_of_patience: bool,
    left_an_engine: bool,
}

impl Script<'_> {
    /// Returns the ladder's first input, or `None` if the script has ended and nothing needs stopping.
    fn wait_for_end_or_stop(&mut self) -> Option<Input> {
        let mut look_at = Instant::now() + LOOK_FOR_UNGUARDED_ENGINES;
        loop {
            let Some(event) = self.session.next(Some(look_at)) else {
                self.look();
                look_at = Instant::now() + LOOK_FOR_UNGUARDED_ENGINES;
                continue;
            };
            let input = self.take(event);
            if self.request.is_some() {
                return Some(input);
            }
            if let Some(ended) = self.ended {
                return self.wait_for_harmless_calls().or_else(|| self.stop_engines_left_running(ended));
            }
        }
    }

    /// A script can end just ahead of a call that changes no object, as in `grep -q x <(terraform plan)`.
    /// Returns the ladder's first input if a stop request comes meanwhile.
    fn wait_for_harmless_calls(&mut self) -> Option<Input> {
        let until = Instant::now() + self.session.grace();
        while !self.inners.all_reported() && !self.inners.any_is_changing_objects() {
            let event = self.session.next(Some(until))?;
            let input = self.take(event);
            if self.request.is_some() {
                return Some(input);
            }
        }
        None
    }

    /// Looks for unguarded engines. Returns the script's processes.
    fn look(&mut self) -> ProcessSet {
        let family = self.unguarded.look(&self.inners);
        if self.unguarded.seen != Seen::None
            && self.trace.is_none()
            && let Some(root) = self.session.root()
        {
            self.trace = UnguardedTrace::leave(&root, &self.session.id, self.cwd).ok();
        }
        family
    }

    /// The job is over when tfbelay exits, and its machine or container may go with it.
    fn stop_engines_left_running(&mut self, ended: Ended) -> Option<Input> {
        self.look();
        let dies_with_us = self.session.is_init && self.inners.any_is_lingering();
        if self.inners.all_reported() && !self.unguarded.any_is_changing_objects() && !dies_with_us {
            return None;
        }
        self.left_an_engine = true;
        say("script-left-an-engine", "the script has ended while one of its engine calls is still running.");
        let cause = match ended {
            Ended::Signal(signal) => Cause::Signal(signal),
            Ended::Code(_) => Cause::CallerGone,
        };
        let request = StopRequest::new(cause, self.session.grace());
        self.session.request_stop(request);
        Some(self.take_stop(request))
    }

    fn wind_down(&mut self, mut input: Input) {
        loop {
            let family = self.look();
            if self.clean_up.is_due_to_end(Instant::now()) {
                input = self.end_clean_up();
            }
            if self.unguarded.any_is_destroying() {
                self.clean_up.note_stopped_destroy();
            }
            self.unguarded.step(input, &self.clean_up);

            let engines_have_stopped = self.inners.all_reported() && !self.unguarded.are_worth_waiting_for();
            if engines_have_stopped && !self.clean_up.has_begun() {
                self.terminate(&family);
            }
            self.end_daemons_if_nothing_needs_them();
            if self.has_all_ended(&family) {
                return;
            }
            let out_of_time = self.session.leave_at().is_some_and(|at| at <= Instant::now() + LAST_WORK);
            if (out_of_time || self.out_of_patience) && self.may_leave_engines() {
                return self.kill();
            }
            input = match self.session.next(Some(Instant::now() + POLL)) {
                Some(event) => self.take(event),
                None => Input::Tick,
            };
        }
    }

    /// Acts on an event, and returns what it means for the unguarded engines.
    fn take(&mut self, event: Event) -> Input {
        match event {
            Event::Stop(request) => return self.take_stop(request),
            Event::Escalate => return self.escalate(),
            Event::Joined(number, socket, hello) => {
                self.welcome(&socket, &hello);
                self.inners.add(number, socket, hello);
            }
            Event::Inner(number, message) => {
                self.inners.hear(number, message);
                self.session.inner_call_is_at_prompt = self.inners.any_is_at_prompt();
            }
            Event::Ended(ended) => self.ended = Some(ended),
            _ => {}
        }
        Input::Tick
    }

    fn take_stop(&mut self, request: StopRequest) -> Input {
        self.request = Some(request);
        if self.clean_up.is_under_way() {
            self.clean_up.fit_before(self.session.leave_at(), Instant::now());
            // CI systems repeat their signals. That ends the clean-up only if its engines got the signal too.
            return if request.broadcast && self.any_engine_runs() {
                self.end_clean_up()
            } else {
                Input::Tick
            };
        }
        if self.inners.any_is_destroying() {
            self.clean_up.note_stopped_destroy();
        }
        self.inners.tell(&ToInner::Stop(self.for_inner(request)));
        Input::Stop { grace: request.grace, broadcast: request.broadcast }
    }

    fn escalate(&mut self) -> Input {
        if self.clean_up.is_under_way() && self.any_engine_runs() {
            return self.end_clean_up();
        }
        self.out_of_patience |= self.clean_up.has_begun() && self.inners.all_reported();
        self.inners.tell(&ToInner::Escalate);
        Input::Escalate
    }

    fn any_engine_runs(&self) -> bool {
        !self.inners.all_reported() || self.unguarded.any_is_running()
    }

    /// Tells a new call whether it may start, and how long it has.
    fn welcome(&self, socket: &UnixStream, hello: &Hello) {
        let (job, time_left) = (self.session.job.clone(), self.session.time_left());
        let mut welcome = Welcome { job, time_left, stop: None, refusal: None };
        let follows_a_stop = self.request.is_some() || self.inners.failed_one;
        // With the bare engine, `apply || destroy` would not have come to its destroy.
        let bars_destroys =
            self.inners.refused_an_apply || (self.session.options.no_destroy_after_stop && follows_a_stop);
        if bars_destroys && hello.purpose == Purpose::Destroy {
            welcome.refusal = Some(NO_DESTROY.to_owned());
        } else if let Some(request) = self.request {
            welcome.time_left = self.clean_up.time_left(Instant::now());
            match self.admit(hello) {
                Ok(()) if hello.purpose == Purpose::Destroy => {
                    let limit = welcome.time_left.map(|left| format!(" It has {}.", spoken(left)));
                    say(
                        "script-cleaning-up",
                        format!("the script is cleaning up with a destroy.{}", limit.unwrap_or_default()),
                    );
                }
                Ok(()) => {}
                Err(why) => {
                    say("engine-call-not-started", format!("a call of the engine was not started: {why}."));
                    welcome.stop = Some(self.for_inner(request));
                }
            }
        }
        let is_refused = welcome.stop.is_some();
        wire::send(socket, &ToInner::Welcome(welcome));
        if is_refused && self.clean_up.has_begun() {
            wire::send(socket, &ToInner::Release);
        }
    }

    fn admit(&self, hello: &Hello) -> Result<(), Refused> {
        // This supervisor adopts orphans. An orphan is a shell's next step, started just as the shell was ended.
        if hello.parent == process::id() {
            return Err(Refused::Stopping);
        }
        self.clean_up.admit(hello.purpose)
    }

    /// An inner call must be done a little sooner, which leaves the script a moment to end.
    fn for_inner(&self, request: StopRequest) -> StopRequest {
        let left = self.session.leave_at().map(|at| at.saturating_duration_since(Instant::now()));
        StopRequest { grace: left.map(|left| left - (left / 10).min(Duration::from_secs(5))), ..request }
    }

    /// Tells the script to end, and lets its engine calls return to it.
    fn terminate(&mut self, family: &ProcessSet) {
        self.daemons = family.daemons(self.pid, &self.inners.callers());
        let others = self.without_daemons();
        debug(format_args!(
            "the engines have stopped, so the script is told to end: processes {:?}",
            others.pids()
        ));
        // Where the process table cannot be read, the script's group is all there is to go by.
        let table_is_unreadable = family.pids().is_empty() && self.ended.is_none();
        let is_ctrl_c = self.session.streams.console.is_some()
            && self.session.stop == Some(Cause::Signal(Signal::SIGINT as i32));
        if table_is_unreadable {
            signals::send_to_group(self.pid, Signal::SIGTERM);
            signals::send_to_group(self.pid, Signal::SIGCONT);
        } else {
            if is_ctrl_c {
                others.interrupt();
            } else {
                others.signal(Signal::SIGTERM);
            }
            others.signal(Signal::SIGCONT);
        }
        self.inners.tell(&ToInner::Release);
        self.clean_up.begin(self.session.leave_at(), Instant::now());
        self.unguarded.start_over();
    }

    /// The script's processes, without its engines and its daemons.
    fn without_daemons(&self) -> ProcessSet {
        let mut search = self.unguarded.others();
        search.except.extend(&self.daemons);
        search.find()
    }

    fn end_daemons_if_nothing_needs_them(&mut self) {
        if self.daemons.is_empty() || self.any_engine_runs() || !self.without_daemons().pids().is_empty() {
            return;
        }
        self.daemons.clear();
        let daemons = self.unguarded.others().find();
        daemons.signal(Signal::SIGTERM);
        daemons.signal(Signal::SIGCONT);
    }

    /// Starts the ladder for the calls of the clean-up.
    fn end_clean_up(&mut self) -> Input {
        self.clean_up.end();
        let Some(request) = self.request else { return Input::Tick };
        if self.any_engine_runs() {
            say(
                "stopping-clean-up",
                "stopping the script's clean-up. What it has not destroyed stays in the state.",
            );
        }
        let request = self.for_inner(request);
        self.inners.tell(&ToInner::Stop(request));
        self.inners.tell(&ToInner::Release);
        Input::Stop { grace: request.grace, broadcast: request.broadcast }
    }

    fn has_all_ended(&self, family: &ProcessSet) -> bool {
        let inners_are_done =
            if self.session.is_init { self.inners.all_gone() } else { self.inners.all_gone_or_lingering() };
        self.ended.is_some() && family.pids().is_empty() && inners_are_done
    }

    /// As PID 1, leaving would end the container under an engine that is saving.
    fn may_leave_engines(&self) -> bool {
        let none_is_left = !self.unguarded.any_is_running() && self.inners.all_gone();
        !self.session.is_init || none_is_left || self.unguarded.are_given_up()
    }

    /// Kills all but the engines.
    fn kill(&mut self) {
        debug(format_args!("the script has not ended in time, and is killed"));
        if self.ended.is_none() && !self.unguarded.includes(self.pid) {
            signals::send(self.pid, Signal::SIGKILL);
        }
        self.unguarded.others().kill_all(DYING_TIME);
        self.inners.tell(&ToInner::Release);
    }
}
