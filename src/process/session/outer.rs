//! An engine call's link to the tfbelay around its script, whose stop request and time limit it shares.

use super::events::{Input, Sender};
use crate::{
    process::{
        environment::OUTER,
        wire::{self, Hello, InnerReport, ToInner, Welcome},
    },
    rundir::format::report::Report,
};
use std::{env, io, os::unix::net::UnixStream};

pub struct OuterLink {
    state: State,
    /// `None` when there is nobody to report to.
    socket: Option<UnixStream>,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// No script is around this call, or it has ended and left the call running.
    Alone,
    Listening,
    /// The outer tfbelay has asked for a stop, and will end the script before it lets this call return.
    Held,
    Released,
    /// The outer tfbelay was killed.
    Dead,
}

impl OuterLink {
    /// Introduces this call to the outer tfbelay, if there is one. Its later messages arrive through `sender`.
    pub fn join(hello: &Hello, sender: Sender) -> (Self, Option<Welcome>) {
        let unlinked = |state| (Self { state, socket: None }, None);
        let Some(path) = env::var_os(OUTER) else { return unlinked(State::Alone) };
        let socket = match UnixStream::connect(path) {
            Ok(socket) => socket,
            Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => return unlinked(State::Dead),
            // The script has ended, or this is another user's process or container.
            Err(_) => return unlinked(State::Alone),
        };
        let Ok(reader) = socket.try_clone() else { return unlinked(State::Alone) };
        wire::send(&socket, hello);
        let mut messages = wire::messages(reader);
        let Some(ToInner::Welcome(welcome)) = messages.next() else { return unlinked(State::Alone) };
        wire::listen(messages, move |message| sender.send_input(Input::Outer(message)));
        (Self { state: State::Listening, socket: Some(socket) }, Some(welcome))
    }

    /// Whether another tfbelay will take this call's report and publish it.
    pub fn is_linked(&self) -> bool {
        self.socket.is_some()
    }

    pub fn is_dead(&self) -> bool {
        self.state == State::Dead
    }

    pub fn is_holding(&self) -> bool {
        self.state == State::Held
    }

    /// Whether the outer tfbelay has asked for a stop, and so has told the user.
    pub fn is_stopping(&self) -> bool {
        matches!(self.state, State::Held | State::Released)
    }

    pub fn hold(&mut self) {
        if self.state == State::Listening {
            self.state = State::Held;
        }
    }

    pub fn release(&mut self) {
        if self.state == State::Held {
            self.state = State::Released;
        }
    }

    pub fn detach(&mut self) {
        *self = Self { state: State::Alone, socket: None };
    }

    pub fn mark_dead(&mut self) {
        *self = Self { state: State::Dead, socket: None };
    }

    pub fn hand_over(&self, report: &Report, lingering: bool) {
        if let Some(socket) = &self.socket {
            wire::send(socket, &InnerReport { report: Box::new(report.clone()), lingering });
        }
    }
}
