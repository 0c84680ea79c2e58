//! Collects what is written to a pipe or a terminal, as a CI system's log does.

use std::{
    fs::File,
    io::Read,
    os::fd::OwnedFd,
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

use nix::fcntl::{FcntlArg, OFlag, fcntl};

pub(super) struct Capture(Arc<Mutex<Stream>>);

struct Stream {
    source: Option<File>,
    seen: Vec<u8>,
    ended: bool,
}

impl Stream {
    fn drain(&mut self) {
        if let Some(source) = &mut self.source {
            // This ends in WouldBlock while a writer lives, and in EIO on a terminal that nobody has open.
            self.ended = source.read_to_end(&mut self.seen).is_ok();
        }
    }
}

impl Capture {
    pub fn start(source: OwnedFd) -> Self {
        fcntl(&source, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).unwrap();
        let stream =
            Arc::new(Mutex::new(Stream { source: Some(source.into()), seen: Vec::new(), ended: false }));
        let watched = Arc::downgrade(&stream);
        thread::spawn(move || {
            while watched.upgrade().map(|stream| stream.lock().unwrap().drain()).is_some() {
                thread::sleep(Duration::from_millis(20));
            }
        });
        Self(stream)
    }

    /// Everything written so far. It does not wait for an end of file, which a survivor could hold back.
    pub fn text(&self) -> String {
        let mut stream = self.0.lock().unwrap();
        stream.drain();
        String::from_utf8_lossy(&stream.seen).into_owned()
    }

    /// Whether every writer has closed the pipe.
    pub fn has_ended(&self) -> bool {
        self.0.lock().unwrap().ended
    }

    pub fn close(&self) {
        self.0.lock().unwrap().source = None;
    }
}
