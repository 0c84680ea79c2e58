//! What can happen to a session, and the one queue through which it all arrives.

use crate::{
    process::wire::{FromEntry, FromInner, Hello, StopRequest, ToInner},
    sys::child::Ended,
};
use std::{os::unix::net::UnixStream, sync::mpsc};

pub enum Event {
    Stop(StopRequest),
    /// A person wants the next rung of the ladder.
    Escalate,
    Ended(Ended),
    /// The engine has printed that it was interrupted.
    EngineInterrupted,
    /// The relay between the engine and its providers has ended, in order or not.
    RelayEnded,
    /// The tfbelay of one of a script's engine calls has connected. The number names it from now on.
    Joined(usize, UnixStream, Hello),
    /// That inner tfbelay has spoken, or with `None` has gone.
    Inner(usize, Option<FromInner>),
    /// Work in another thread is over.
    Done,
}

/// What the session handles itself, and the events that it passes through.
pub(super) enum Input {
    Event(Event),
    /// `None` when the entry process has gone.
    Entry(Option<FromEntry>),
    /// `None` when the tfbelay around the script has gone.
    Outer(Option<ToInner>),
    /// Another thread asks for a stop.
    Stop(StopRequest),
}

/// Lets any thread add to the queue.
#[derive(Clone)]
pub struct Sender(pub(super) mpsc::Sender<Input>);

impl Sender {
    pub fn send(&self, event: Event) {
        self.send_input(Input::Event(event));
    }

    pub fn request_stop(&self, request: StopRequest) {
        self.send_input(Input::Stop(request));
    }

    pub(super) fn send_input(&self, input: Input) {
        // This fails only when the session is over, and then nobody needs to know.
        let _ = self.0.send(input);
    }
}
