//! The end of a session: publishes the report, lets the output drain, and releases the entry process.

use super::{
    Session,
    events::Event,
    result::{ReportDetail, SessionResult},
};
use crate::{
    ci, exit,
    process::wire::{self, ToEntry},
    report,
    sys::{
        process,
        say::{self, say},
    },
};
use std::{
    thread,
    time::{Duration, Instant},
};

/// What even a stalled reader is given, when the grace period is spent.
const LAST_CHANCE: Duration = Duration::from_millis(50);
const LOOK_AGAIN: Duration = Duration::from_millis(20);
const LOOK_FOR_RELEASE: Duration = Duration::from_millis(2);

impl Session {
    pub fn finish(mut self, mut result: SessionResult) {
        self.report_at_deadline = None;
        result.report.add_notices(say::codes_said());
        self.publish(&result);

        // With no stop request, this waits for a slow reader for as long as the bare engine would have.
        let stopped_before = self.stop.is_some();
        while !self.streams.drain(LOOK_AGAIN) && self.may_stay() {}
        if !stopped_before && let Some(cause) = self.stop {
            result.report.stopped_by(cause);
            result.report.add_notices(say::codes_said());
            result.code = cause.exit_code();
            self.write_report_file(&result);
        }

        self.outer.hand_over(result.for_outer(false));
        while self.outer.is_holding() && self.may_stay() {
            thread::sleep(LOOK_FOR_RELEASE);
        }
        self.place = None;
        process::reap_ended();
        self.release_entry(result.code, false);
    }

    /// When the caller has to be let go, although the work is not done.
    pub(super) fn leave_early_at(&self) -> Option<Instant> {
        // A container ends with its first process, and would take the work with it.
        if self.is_init || self.entry_is_released {
            return None;
        }
        if self.report_at_deadline.is_some() || self.entry_is_gone { self.leave_at() } else { None }
    }

    /// Lets the entry process exit on time, and lets go of the caller's streams. The supervisor carries on
    /// in the background.
    pub(super) fn leave_early(&mut self) {
        if let Some(report_so_far) = &self.report_at_deadline {
            let mut report = report_so_far();
            if let Some(cause) = self.stop {
                report.stopped_by(cause);
            }
            report.add_notices(say::codes_said());
            let result = SessionResult::of(report);
            self.publish(&result);
            self.outer.hand_over(result.for_outer(true));
            self.streams.drain(LAST_CHANCE);
            self.release_entry(result.code, true);
        } else {
            // The entry process was killed, so nobody reads this code.
            self.release_entry(exit::REFUSED, true);
        }
        self.streams.close_after_the_engine();
    }

    /// Takes in the events that have arrived. Returns false if they, or the clock, leave no time to wait.
    fn may_stay(&mut self) -> bool {
        let now = Instant::now();
        while let Some(event) = self.next(Some(now)) {
            if matches!(event, Event::Escalate) {
                return false;
            }
        }
        self.leave_at().is_none_or(|at| now < at)
    }

    fn publish(&self, result: &SessionResult) {
        match result.detail {
            ReportDetail::Silent => return,
            ReportDetail::Brief if result.report.needs_person => say(
                "script-needs-attention",
                "something above needs attention. `tfbelay report` has all of it.",
            ),
            ReportDetail::Brief => {}
            ReportDetail::Full => report::tell(&result.report),
        }
        self.write_report_file(result);
        // A step gets one summary: from the outermost tfbelay, while the step still runs.
        if !self.outer.is_linked() && !self.entry_is_released && ci::is_github(&ci::process_env) {
            report::github::publish(&result.report, result.code);
        }
    }

    fn write_report_file(&self, result: &SessionResult) {
        if result.detail != ReportDetail::Silent
            && let Some(path) = &self.options.report
        {
            report::write_file(&result.report, path);
        }
    }

    /// Leaves a person's terminal as it was found, and lets the entry process exit. Only the first call counts.
    fn release_entry(&mut self, code: u8, lingering: bool) {
        if self.entry_is_released {
            return;
        }
        self.entry_is_released = true;
        if let Some(console) = &self.streams.console {
            console.close();
        }
        wire::send(&self.entry, &ToEntry::Exit { code, lingering });
    }
}
