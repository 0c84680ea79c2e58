//! An engine call's link to the tfbelay around its script, whose stop request and time limit it shares.

use super::events::{Input, Sender};
use crate::process::{
    environment::OUTER,
    wire::{self, FromInner, Hello, InnerReport, ToInner, Welcome},
};
use std::{env, io, os::unix::net::UnixStream};

pub struct OuterLink {
    state: State,
    /// `None` when there is nobody to report to.
    socket: Option<UnixStream>,
    awaits_receipt: bool,
    /// What the outer tfbelay was last told about a prompt.
    is_at_prompt: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// No script is around this call.
    Alone,
    Listening,
    /// The outer tfbelay has asked for a stop, and will end the script before it lets this call return.
    Held,
    Released,
    /// The outer tfbelay was killed.
    Dead,
}

impl OuterLink {
    fn new(state: State, socket: Option<UnixStream>) -> Self {
        Self { state, socket, awaits_receipt: false, is_at_prompt: false }
    }

    /// Introduces this call to the outer tfbelay, if there is one. Its later messages arrive through `sender`.
    pub fn join(hello: &Hello, sender: Sender) -> (Self, Option<Welcome>) {
        let unlinked = |state| (Self::new(state, None), None);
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
        (Self::new(State::Listening, Some(socket)), Some(welcome))
    }

    /// Whether another tfbelay will take this call's report and publish it.
    pub fn is_linked(&self) -> bool {
        self.socket.is_some()
    }

    pub fn is_dead(&self) -> bool {
        self.state == State::Dead
    }

    /// Whether the call has to wait before it returns to its script.
    pub fn is_holding(&self) -> bool {
        self.state == State::Held || self.awaits_receipt
    }

    /// Whether the outer tfbelay has asked for a stop, and so has told the user.
    pub fn is_stopping(&self) -> bool {
        matches!(self.state, State::Held | State::Released)
    }

    /// `None` when the outer tfbelay has gone.
    pub fn hear(&mut self, message: Option<&ToInner>) {
        match (message, self.state) {
            (Some(ToInner::Stop(_)), State::Listening) => self.state = State::Held,
            (Some(ToInner::Release), State::Held) => self.state = State::Released,
            (Some(ToInner::Receipt), _) => self.awaits_receipt = false,
            (Some(_), _) => {}
            (None, _) => *self = Self::new(State::Dead, None),
        }
    }

    pub fn tell_of_prompt(&mut self, is_at_prompt: bool) {
        if let Some(socket) = &self.socket
            && self.is_at_prompt != is_at_prompt
        {
            self.is_at_prompt = is_at_prompt;
            wire::send(socket, &FromInner::AtPrompt(is_at_prompt));
        }
    }

    pub fn hand_over(&mut self, report: InnerReport) {
        if let Some(socket) = &self.socket {
            self.awaits_receipt = true;
            wire::send(socket, &FromInner::Report(report));
        }
    }
}
