//! The end of a session: publishes the report, lets the output drain, and releases the entry process.

use super::{Event, Session, outer::Outer};
use crate::{
    ci, exit, report,
    run::report::Report,
    supervise::wire::{self, ToEntry},
    sys::{process, say::say},
};
use std::time::{Duration, Instant};

/// What even a stalled reader is given, when the grace period is spent.
const LAST_CHANCE: Duration = Duration::from_millis(50);
const LOOK_AGAIN: Duration = Duration::from_millis(20);

pub struct Verdict {
    pub report: Report,
    pub code: u8,
    voice: Voice,
}

#[derive(Clone, Copy, PartialEq)]
enum Voice {
    Full,
    /// The engine calls have spoken for themselves.
    Brief,
    /// There is no report to give.
    Silent,
}

impl Verdict {
    pub fn of(report: Report) -> Self {
        Self { code: report.exit_code.unwrap_or(exit::REFUSED), report, voice: Voice::Full }
    }

    pub fn of_script(report: Report) -> Self {
        Self { voice: Voice::Brief, ..Self::of(report) }
    }

    pub fn silent(report: Report) -> Self {
        Self { voice: Voice::Silent, ..Self::of(report) }
    }

    pub fn with_code(self, code: u8) -> Self {
        Self { code, ..self }
    }
}

impl Session {
    pub fn finish(mut self, mut verdict: Verdict) {
        self.when_late = None;
        self.publish(&verdict);
        // With no stop request this waits for as long as the bare engine would have.
        let stopped_before = self.stop.is_some();
        while !self.relay.drain(LOOK_AGAIN) && self.may_stay() {}
        if let Some(cause) = self.stop.filter(|_| !stopped_before) {
            verdict.report.stopped_by(cause);
            verdict.code = cause.exit_code();
            let file = self.options.report.iter().filter(|_| verdict.voice != Voice::Silent);
            file.for_each(|path| report::write_file(&verdict.report, path));
        }
        if verdict.voice != Voice::Silent {
            self.outer.hand_over(&verdict.report, false);
        }
        while matches!(self.outer, Outer::Holding(_)) && verdict.voice != Voice::Silent && self.may_stay() {
            std::thread::sleep(Duration::from_millis(2));
        }
        self.place = None;
        process::reap_ended();
        self.release_entry(verdict.code, false);
    }

    pub(super) fn leave_early(&mut self) {
        let Some(mut report) = self.when_late.as_ref().map(|report| report()) else { return };
        self.stop.into_iter().for_each(|cause| report.stopped_by(cause));
        let verdict = Verdict::of(report);
        self.publish(&verdict);
        self.outer.hand_over(&verdict.report, true);
        self.relay.drain(LAST_CHANCE);
        self.release_entry(verdict.code, true);
    }

    fn may_stay(&mut self) -> bool {
        let now = Instant::now();
        let impatient =
            std::iter::from_fn(|| self.next(Some(now))).any(|event| matches!(event, Event::Again));
        !impatient && self.leave_at.is_none_or(|at| now < at)
    }

    fn publish(&self, Verdict { report, voice, .. }: &Verdict) {
        match voice {
            Voice::Silent => return,
            Voice::Brief if report.needs_person => {
                say("something above needs attention. `tfbelay report` has all of it.")
            }
            Voice::Brief => {}
            Voice::Full => report::tell(report),
        }
        if let Some(path) = &self.options.report {
            report::write_file(report, path);
        }
        if matches!(self.outer, Outer::None | Outer::Dead)
            && !self.has_left
            && ci::is_github(&ci::process_env)
        {
            report::github::publish(report);
        }
    }

    fn release_entry(&mut self, code: u8, lingering: bool) {
        if !std::mem::replace(&mut self.has_left, true) {
            self.relay.console.iter().for_each(|console| console.close());
            wire::send(&self.entry, &ToEntry::Exit { code, lingering });
        }
    }
}
