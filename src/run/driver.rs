//! Drives the ladder for a running engine, and says what it is waiting for.

use super::journalling::Journalling;
use crate::{
    engine::{
        family::{HOLD_STOPS, ProcessQuery},
        ledger::Ledger,
    },
    process::{
        ladder::{Act, Input, Ladder},
        session::{Event, Session, spoken},
        signaller::{DYING_TIME, Signaller},
    },
    repair::orphans,
    rundir::{Mark, Run, format::report::some_of},
    sys::{
        child::Ended,
        say::say,
        signals::{self, Signal},
    },
};
use parking_lot::Mutex;
use std::time::{Duration, Instant};

/// For engine processes that are not our children.
const POLL: Duration = Duration::from_millis(20);
/// How long paused providers wait for the engine to say that it has had the ladder's interrupt.
const TIME_TO_HEAR: Duration = Duration::from_millis(500);
const FIRST_WORD: Duration = Duration::from_secs(1);
const LONGEST_SILENCE: Duration = Duration::from_secs(30);

struct Driver<'a> {
    session: &'a mut Session,
    run: &'a Run,
    ledger: &'a Mutex<Ledger>,
    journalling: Option<&'a Journalling>,
    signaller: Signaller,
    ladder: Ladder,
    /// The relay's process. It is looked up beforehand, so that it hears of a stop request at once.
    relay: Option<i32>,
    has_braked: bool,
    resume_providers_at: Option<Instant>,
    /// When to say next what is being waited for.
    speak_at: Option<Instant>,
    said_killing: bool,
    saw_relay_die: bool,
}

/// Returns when no engine process is left, and after a stop or a crash no process at all.
pub fn drive(
    session: &mut Session,
    run: &Run,
    first: i32,
    ledger: &Mutex<Ledger>,
    journalling: Option<Journalling>,
) -> Ended {
    let search = ProcessQuery { command: Some(run.record.command.clone()), ..session.family(&run.record.id) };
    let signaller = Signaller::new(search, Some(first));
    let mut driver = Driver {
        session,
        run,
        ledger,
        journalling: journalling.as_ref(),
        relay: journalling.as_ref().and_then(|_| signaller.relay()),
        has_braked: false,
        resume_providers_at: None,
        signaller,
        ladder: Ladder::new(orphans::profile(run)).with_relay(journalling.is_some()),
        speak_at: None,
        said_killing: false,
        saw_relay_die: false,
    };
    let ended = driver.until_the_engine_ends();
    driver.signaller.resume_providers();
    if let Some(journalling) = &journalling {
        driver.let_changes_finish(journalling);
        if !matches!(ended, Ended::Code(0)) {
            journalling.tell_of_crashes();
        }
    }
    let ended_by_itself = matches!(ended, Ended::Code(0..=2)) && driver.session.stop.is_none();
    if !ended_by_itself && !driver.signaller.kill_all() {
        say("outlived-kill", "a process of this run has outlived SIGKILL.");
    }
    ended
}

impl Driver<'_> {
    fn until_the_engine_ends(&mut self) -> Ended {
        // How the process that was started has ended. Others of the engine's may outlive it.
        let mut ended = None;
        loop {
            self.tend_the_relay();
            let poll_at = ended.map(|_| Instant::now() + POLL);
            let wakes = [self.ladder.wake_at(), self.speak_at, self.resume_providers_at, poll_at];
            let input = match self.session.next(wakes.into_iter().flatten().min()) {
                Some(Event::Stop(request)) => {
                    self.prepare_to_stop();
                    self.speak_at.get_or_insert(Instant::now() + FIRST_WORD);
                    Input::Stop { grace: request.grace, broadcast: request.broadcast }
                }
                Some(Event::Escalate) => Input::Escalate,
                Some(Event::EngineInterrupted) => {
                    self.signaller.resume_providers();
                    Input::EngineInterrupted
                }
                Some(Event::Ended(end @ Ended::Code(0..=2))) if self.session.stop.is_none() => return end,
                // It may have been a wrapper, or half of an old engine. The rest must not run on alone.
                Some(Event::Ended(end)) => {
                    ended = Some(end);
                    self.prepare_to_stop();
                    Input::Stop { grace: Some(self.session.grace()), broadcast: true }
                }
                _ => Input::Tick,
            };
            if let Some(end) = ended
                && self.signaller.engines().is_empty()
            {
                return end;
            }
            self.climb(input);
            self.say_what_is_awaited();
        }
    }

    /// Keeps new changes from beginning in the time until the engine has had its interrupt.
    fn prepare_to_stop(&mut self) {
        if std::mem::replace(&mut self.has_braked, true) {
            return;
        }
        if let Some(journalling) = self.journalling {
            if let Some(relay) = self.relay.filter(|_| !journalling.relay_has_ended()) {
                signals::send(relay, HOLD_STOPS);
            }
        } else if self.run.record.applies() && !self.ladder.engine_is_interrupted() {
            self.signaller.pause_providers();
        }
        self.run.mark(Mark::Stopping);
        self.signaller.note_running_processes();
        let Ledger { open, created, updated, deleted, .. } = &*self.ledger.lock();
        self.ladder.allow_for_changes(open.len() + created.len() + updated.len() + deleted.len());
    }

    fn tend_the_relay(&mut self) {
        let Some(journalling) = self.journalling else { return };
        if journalling.relay_has_ended() && !self.saw_relay_die {
            self.saw_relay_die = true;
            say(
                "relay-died",
                "the relay to the providers has died, so the engine cannot go on. Stopping it.",
            );
            // Nobody would hear their answers.
            self.signaller.act(Act::KillProviders);
            self.signaller.note_running_processes();
            self.climb(Input::Stop { grace: Some(self.session.grace()), broadcast: false });
        }
    }

    fn climb(&mut self, input: Input) {
        let rung_before = self.ladder.rung();
        if self.resume_providers_at.take_if(|at| *at <= Instant::now()).is_some() {
            self.signaller.resume_providers();
        }
        for act in self.ladder.step(input, Instant::now()) {
            if act == Act::Interrupt {
                self.run.mark(Mark::Interrupted);
                self.resume_providers_at = Some(Instant::now() + TIME_TO_HEAR);
            }
            let found_a_process = self.signaller.act(act);
            if act == Act::KillProviders && found_a_process && !self.said_killing {
                self.said_killing = true;
                say(
                    "providers-killed",
                    "killed the providers and provisioners, so that the engine saves its state and unlocks.",
                );
            }
            if act == Act::KillEngine {
                say("engine-killed", "the engine has not ended. Killed it.");
            }
        }
        let a_person_decides = self.session.stop.is_some() && self.session.leave_at().is_none();
        if a_person_decides && self.ladder.rung() != rung_before {
            offer_next_rung(self.ladder.rung(), self.journalling.is_some());
        }
    }

    fn say_what_is_awaited(&mut self) {
        let now = Instant::now();
        if self.speak_at.is_none_or(|at| now < at) {
            return;
        }
        let awaited = match self.changes_in_flight() {
            Some(changes) if self.ladder.rung() < Some(Act::KillProviders) => changes,
            _ if self.ladder.rung().is_some() => "the engine to save and exit".to_owned(),
            _ => "the engine".to_owned(),
        };
        let left = self.session.leave_at().and_then(|at| at.checked_duration_since(now));
        let time = left.map(|left| format!("; {} left", spoken(left))).unwrap_or_default();
        say("waiting-for-engine", format!("waiting for {awaited}{time}."));
        let silence = left.map_or(LONGEST_SILENCE, |left| (left / 3).clamp(2 * FIRST_WORD, LONGEST_SILENCE));
        self.speak_at = Some(now + silence);
    }

    fn changes_in_flight(&self) -> Option<String> {
        let ledger = self.ledger.lock();
        (!ledger.open.is_empty()).then(|| some_of(ledger.open.keys().map(|(address, _)| address), 3))
    }

    /// After the engine's end, waits for the relay, which journals the changes that are still in flight.
    /// Mostly there are none, and it ends at once.
    fn let_changes_finish(&mut self, journalling: &Journalling) {
        journalling.engine_has_ended();
        let mut input = if self.session.stop.is_none() {
            // Nobody is about to kill the job, so there is as much time as after a timeout.
            Input::Stop { grace: Some(self.session.options.timeout_grace()), broadcast: false }
        } else if self.ladder.wake_at().is_none() && self.ladder.rung().is_none() {
            // The engine ended just as the request came.
            Input::Stop { grace: Some(self.session.grace()), broadcast: false }
        } else {
            Input::Tick
        };
        let (mut speak_at, mut give_up_at) = (Instant::now() + FIRST_WORD, None);
        while !journalling.relay_has_ended() {
            let now = Instant::now();
            for act in self.ladder.step(input, now) {
                if matches!(act, Act::StopProviders | Act::KillProviders) {
                    self.signaller.act(act);
                }
            }
            if self.ladder.rung() == Some(Act::KillProviders) {
                give_up_at.get_or_insert(now + DYING_TIME);
            }
            if self.ladder.rung() == Some(Act::KillEngine) || give_up_at.is_some_and(|at| at <= now) {
                break;
            }
            if speak_at <= now {
                speak_at = now + LONGEST_SILENCE;
                if let Some(changes) = self.changes_in_flight() {
                    say(
                        "waiting-for-changes-in-flight",
                        format!("the engine has ended. Waiting for {changes}, which the journal will keep."),
                    );
                }
            }
            let wakes = [self.ladder.wake_at(), Some(speak_at), give_up_at];
            input = match self.session.next(wakes.into_iter().flatten().min()) {
                Some(Event::Stop(request)) => Input::Stop { grace: request.grace, broadcast: false },
                Some(Event::Escalate) => Input::Escalate,
                _ => Input::Tick,
            };
        }
        if !journalling.relay_ended_in_order() {
            self.signaller.signal_relay(Signal::SIGKILL);
            self.signaller.act(Act::KillProviders);
        }
    }
}

fn offer_next_rung(rung: Option<Act>, has_relay: bool) {
    match rung {
        Some(Act::Interrupt) if has_relay => say(
            "next-ctrl-c-stops-providers",
            "changes in flight may finish. Another Ctrl-C asks the providers to give them up.",
        ),
        Some(Act::Interrupt | Act::StopProviders) => say(
            "next-ctrl-c-kills-providers",
            "another Ctrl-C kills the providers: the state is saved, but creates in flight are left uncertain.",
        ),
        Some(Act::KillProviders) => say(
            "next-ctrl-c-kills-engine",
            "another Ctrl-C kills the engine, which may not have saved its state.",
        ),
        _ => {}
    }
}
