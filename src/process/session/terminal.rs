//! Job control for a person at a terminal: Ctrl-Z, `fg` and `bg`, and a resized window.
//!
//! The supervisor's children are in another session than the person's shell, so the terminal's own
//! signals never reach them.

use crate::{engine::family::ProcessQuery, process::streams::Console, sys::signals::Signal};

pub struct Terminal {
    /// `None` where there is no person.
    console: Option<Console>,
    /// Everything that the supervisor has started.
    family: ProcessQuery,
    suspended: bool,
}

impl Terminal {
    pub fn new(console: Option<Console>, family: ProcessQuery) -> Self {
        Self { console, family, suspended: false }
    }

    /// Whether a person can have sent this signal with a key, and so can send it again.
    pub fn is_key(&self, signal: i32) -> bool {
        self.console.is_some() && (signal == Signal::SIGINT as i32 || signal == Signal::SIGQUIT as i32)
    }

    pub fn suspend(&mut self) {
        self.suspended = true;
        self.family.find().signal(Signal::SIGSTOP);
        if let Some(console) = &self.console {
            console.set_away(true);
        }
    }

    pub fn resume(&mut self, foreground: bool) {
        if let Some(console) = &self.console {
            console.set_away(!foreground);
        }
        self.wake_processes();
    }

    pub fn wake_processes(&mut self) {
        if self.suspended {
            self.suspended = false;
            self.family.find().signal(Signal::SIGCONT);
        }
    }

    pub fn resize(&self) {
        if let Some(console) = &self.console {
            console.resize();
        }
    }

    /// Leaves the person's terminal as it was found.
    pub fn give_back(&self) {
        if let Some(console) = &self.console {
            console.close();
        }
    }
}
