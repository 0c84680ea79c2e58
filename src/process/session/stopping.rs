//! Turns what the outside world says into stop requests, and takes those in.

use super::{
    Session,
    events::{Event, Input},
    limits::spoken,
};
use crate::{
    process::wire::{self, FromEntry, StopRequest, ToEntry, ToInner},
    rundir::format::record::Cause,
    sys::{say::say, signals::Signal},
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
        self.suspended.resume();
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
            Input::Stop(request) => Some(self.request_stop(request)),
        }
    }

    /// The supervisor's children are in another session than a person's shell, so the terminal's own signals for
    /// Ctrl-Z, `fg` and a resized window never reach them.
    fn hear_entry(&mut self, message: Option<FromEntry>) -> Option<Event> {
        self.entry_is_gone |= message.is_none();
        match message {
            Some(FromEntry::Signal(signal)) => return Some(self.hear_signal(signal)),
            Some(FromEntry::ParentGone) | None => return Some(self.lose_caller()),
            Some(FromEntry::Suspend) => {
                self.suspended.add(self.family(&self.id).find().pids());
                self.set_away(true);
                wire::send(&self.entry, &ToEntry::Suspended);
            }
            Some(FromEntry::Resume { foreground }) => {
                self.set_away(!foreground);
                self.suspended.resume();
            }
            Some(FromEntry::Resize) => self.streams.console.as_ref()?.resize(),
        }
        None
    }

    fn set_away(&self, away: bool) {
        if let Some(console) = &self.streams.console {
            console.set_away(away);
        }
    }

    fn hear_signal(&mut self, signal: i32) -> Event {
        let request = StopRequest::new(Cause::Signal(signal), self.grace());
        let has_a_key = signal == Signal::SIGINT as i32 || signal == Signal::SIGQUIT as i32;
        if self.streams.console.is_none() || !has_a_key {
            return self.request_stop(request);
        }
        if self.stop.is_some() {
            return Event::Escalate;
        }
        // A person can press the key again, so there is a time limit only if they have set one.
        self.request_stop(StopRequest { grace: self.options.grace, ..request })
    }

    pub(super) fn hear_outer(&mut self, message: Option<ToInner>) -> Option<Event> {
        self.outer.hear(message.as_ref());
        match message {
            Some(ToInner::Stop(request)) => Some(self.request_stop(request)),
            Some(ToInner::Escalate) => Some(Event::Escalate),
            Some(ToInner::Release | ToInner::Receipt | ToInner::Welcome(_)) => None,
            None => Some(self.lose_caller()),
        }
    }

    fn lose_caller(&mut self) -> Event {
        self.request_stop(StopRequest::new(Cause::CallerGone, self.grace()))
    }
}
