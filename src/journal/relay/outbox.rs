//! Sends the relay's messages from a thread, so that a supervisor which is slow to read holds up no call.

use super::control::FromRelay;
use crate::process::wire;
use std::{
    os::unix::net::UnixStream,
    sync::mpsc,
    thread::{self, JoinHandle},
};

#[derive(Clone)]
pub struct Outbox(mpsc::Sender<Option<FromRelay>>);

impl Outbox {
    pub fn start(socket: UnixStream) -> (Self, JoinHandle<()>) {
        let (sender, messages) = mpsc::channel();
        let writer = thread::spawn(move || {
            while let Ok(Some(message)) = messages.recv() {
                wire::send(&socket, &message);
            }
        });
        (Self(sender), writer)
    }

    pub fn send(&self, message: FromRelay) {
        let _ = self.0.send(Some(message));
    }

    /// Returns when every earlier message has been written.
    pub fn close(&self, writer: JoinHandle<()>) {
        let _ = self.0.send(None);
        let _ = writer.join();
    }
}
