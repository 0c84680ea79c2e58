//! Turns what the outside world says into stop requests, and takes those in.

use super::{
    Session,
    events::{Event, Input},
    limits::spoken,
};
use crate::{
    process::wire::{FromEntry, StopRequest, ToInner},
    rundir::format::record::Cause,
    sys::say::say,
};
use std::time::Instant;

impl Session {
    /// Takes a stop request in, and returns it as an event.
    pub fn request_stop(&mut self, request: StopRequest) -> Event {
        if self.stop.is_none() && !self.outer.is_stopping() {
            let within = request.grace.map(|grace| format!(" within {}", spoken(grace))).unwrap_or_default();
            say("stopping", format!("{}. Stopping{within}.", request.cause));
        }
        self.stop.get_or_insert(request.cause);
        self.halt.raise();
        if let Some(listener) = &self.on_stop_request {
            listener();
        }
        self.terminal.wake_processes();
        if let Some(grace) = request.grace {
            self.deadlines.start_grace(grace, Instant::now());
        }
        Event::Stop(request)
    }

    /// Returns the event that the command should see, if the input comes to one.
    pub(super) fn handle(&mut self, input: Input) -> Option<Event> {
        match input {
            Input::Event(event) => Some(event),
            Input::Entry(message) => self.hear_entry(message),
            Input::Outer(message) => self.hear_outer(message),
            Input::Signalled(signal) => {
                let request = StopRequest::new(Cause::Signal(signal as i32), self.grace());
                Some(self.request_stop(StopRequest { broadcast: true, ..request }))
            }
            Input::Stop(request) => Some(self.request_stop(request)),
            Input::Recover(grace) => {
                Some(self.request_stop(StopRequest::new(Cause::Recover, grace.unwrap_or(self.grace()))))
            }
        }
    }

    fn hear_entry(&mut self, message: Option<FromEntry>) -> Option<Event> {
        match message {
            Some(FromEntry::Signal(signal)) => return Some(self.hear_signal(signal)),
            Some(FromEntry::ParentGone) => return Some(self.lose_caller()),
            None => {
                self.entry.is_gone = true;
                return Some(self.lose_caller());
            }
            Some(FromEntry::Suspend) => {
                self.terminal.suspend();
                self.entry.confirm_suspended();
            }
            Some(FromEntry::Resume { foreground }) => self.terminal.resume(foreground),
            Some(FromEntry::Resize) => self.terminal.resize(),
        }
        None
    }

    fn hear_signal(&mut self, signal: i32) -> Event {
        let request = StopRequest::new(Cause::Signal(signal), self.grace());
        if !self.terminal.is_key(signal) {
            return self.request_stop(request);
        }
        if self.stop.is_some() {
            return Event::Escalate;
        }
        // A person can press the key again, so there is a time limit only if they have set one.
        self.request_stop(StopRequest { grace: self.options.grace, ..request })
    }

    pub(super) fn hear_outer(&mut self, message: Option<ToInner>) -> Option<Event> {
        if !self.outer.is_linked() {
            return None;
        }
        match message {
            Some(ToInner::Stop(request)) => {
                self.outer.hold();
                return Some(self.request_stop(request));
            }
            Some(ToInner::Escalate) => return Some(Event::Escalate),
            Some(ToInner::Release) => self.outer.release(),
            Some(ToInner::Receipt) => self.outer.take_receipt(),
            Some(ToInner::Welcome(_)) => {}
            None => {
                self.outer.mark_dead();
                return Some(self.lose_caller());
            }
        }
        None
    }

    fn lose_caller(&mut self) -> Event {
        self.request_stop(StopRequest::new(Cause::CallerGone, self.grace()))
    }
}
