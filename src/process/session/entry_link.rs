//! The supervisor's end of the socket to the entry process.

use super::events::{Input, Sender};
use crate::process::wire::{self, ToEntry};
use std::{io, os::unix::net::UnixStream};

pub struct EntryLink {
    socket: UnixStream,
    released: bool,
    /// The entry process has ended or was killed.
    pub is_gone: bool,
}

impl EntryLink {
    /// From now on, what the entry process says arrives through `sender`.
    pub fn open(socket: UnixStream, sender: Sender) -> io::Result<Self> {
        let messages = wire::messages(socket.try_clone()?);
        wire::listen(messages, move |message| sender.send_input(Input::Entry(message)));
        Ok(Self { socket, released: false, is_gone: false })
    }

    /// Everything else is suspended, so the entry process may suspend itself and return to the shell.
    pub fn confirm_suspended(&self) {
        wire::send(&self.socket, &ToEntry::Suspended);
    }

    /// Lets the entry process exit with `code`. Only the first call counts.
    pub fn release(&mut self, code: u8, lingering: bool) {
        if !self.released {
            self.released = true;
            wire::send(&self.socket, &ToEntry::Exit { code, lingering });
        }
    }

    pub fn is_released(&self) -> bool {
        self.released
    }
}
