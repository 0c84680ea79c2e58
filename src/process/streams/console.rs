//! For a person: a pseudo-terminal that stands in for theirs. In its own session the command would
//! otherwise have no `/dev/tty` to prompt on, and no window to fit its output to.

use super::queue::OutputQueue;
use crate::sys::{
    pipes::{is_readable, wait_until_readable},
    terminal::{self, Modes, Pty},
};
use parking_lot::Mutex;
use std::{
    fs::File,
    io::{self, PipeReader, PipeWriter, Read, Write},
    os::fd::{AsFd, AsRawFd, RawFd},
    process::Command,
    sync::Arc,
    thread,
    time::Duration,
};

#[derive(Clone)]
pub struct Console(Arc<Shared>);

struct Shared {
    pty: Pty,
    modes: Modes,
    screen: OutputQueue,
    /// Stdout goes elsewhere, perhaps to a pager that reads the same keyboard. Then keys are taken
    /// only from a prompt on the pseudo-terminal until the end of its answer.
    piped: bool,
    state: Mutex<State>,
    wake_keyboard: PipeWriter,
}

#[derive(Default)]
struct State {
    /// While an engine runs, what the pseudo-terminal shows goes here, to be recorded before it is shown.
    recorder: Option<PipeWriter>,
    away: bool,
    wants_keys: bool,
    takes_keys: bool,
}

impl Console {
    pub(super) fn open(modes: &Modes, screen: OutputQueue) -> io::Result<Self> {
        let (wakes, wake_keyboard) = io::pipe()?;
        let keyboard = File::from(io::stdin().as_fd().try_clone_to_owned()?);
        let piped = !terminal::same_stream(io::stdin(), io::stdout());
        let shared = Shared {
            pty: Pty::take(modes)?,
            modes: modes.clone(),
            screen,
            piped,
            state: Mutex::default(),
            wake_keyboard,
        };
        let console = Self(Arc::new(shared));
        let (for_screen, for_keys) = (console.clone(), console.clone());
        thread::spawn(move || for_screen.serve_screen());
        thread::spawn(move || for_keys.serve_keyboard(keyboard, wakes));
        Ok(console)
    }

    pub(super) fn screen(&self) -> &OutputQueue {
        &self.0.screen
    }

    pub fn terminal(&self) -> io::Result<File> {
        self.0.pty.slave.try_clone()
    }

    pub fn descriptor(&self) -> RawFd {
        self.0.pty.slave.as_raw_fd()
    }

    pub fn connect_input(&self, command: &mut Command) -> io::Result<()> {
        if !self.0.piped {
            command.stdin(self.terminal()?);
            self.change(&mut self.0.state.lock(), |state| state.wants_keys = true);
        }
        Ok(())
    }

    /// What the pseudo-terminal shows goes to this pipe from now on, or with `None` to the screen.
    pub(super) fn record_in(&self, recorder: Option<PipeWriter>) {
        self.flush();
        self.0.state.lock().recorder = recorder;
    }

    /// While away, the person's terminal is as it was found, and is left to their shell.
    pub fn set_away(&self, away: bool) {
        self.change(&mut self.0.state.lock(), |state| state.away = away);
        self.resize();
    }

    pub fn resize(&self) {
        self.0.pty.match_window();
    }

    pub fn close(&self) {
        self.set_away(true);
        self.0.pty.reclaim();
    }

    /// Passes on what is waiting to be shown. It has a limit, since something may never stop writing.
    pub(super) fn flush(&self) {
        for _ in 0..64 {
            if !self.pump() {
                break;
            }
        }
    }

    /// Changes the state, and then takes the keyboard or gives it back if that has to change too.
    fn change(&self, state: &mut State, change: impl FnOnce(&mut State)) {
        change(state);
        let takes_keys = state.wants_keys && !state.away;
        if takes_keys == state.takes_keys {
            return;
        }
        state.takes_keys = takes_keys;
        if takes_keys {
            self.0.modes.pass_keys();
        } else {
            self.0.modes.restore();
        }
        let _ = (&self.0.wake_keyboard).write(&[0]);
    }

    /// Passes on one piece of what the pseudo-terminal shows. Returns whether there was any.
    fn pump(&self) -> bool {
        let mut state = self.0.state.lock();
        if !is_readable(self.0.pty.master.as_fd()) {
            return false;
        }
        let mut buffer = [0; 4096];
        let Ok(length @ 1..) = (&self.0.pty.master).read(&mut buffer) else { return false };
        let bytes = &buffer[..length];
        if self.0.piped {
            // Text that ends in mid-line is taken for a prompt.
            self.change(&mut state, |state| state.wants_keys = !bytes.ends_with(b"\n"));
        }
        let recorded = state.recorder.as_mut().is_some_and(|recorder| recorder.write_all(bytes).is_ok());
        if !recorded {
            self.0.screen.show_bytes(bytes);
        }
        true
    }

    fn serve_screen(&self) {
        loop {
            wait_until_readable(&[self.0.pty.master.as_fd()], None);
            self.pump();
            if self.0.state.lock().recorder.is_none() {
                self.0.screen.drain(Duration::from_secs(1));
            }
        }
    }

    fn serve_keyboard(&self, mut keyboard: File, mut wakes: PipeReader) {
        let mut buffer = [0; 1024];
        loop {
            if self.0.state.lock().takes_keys {
                wait_until_readable(&[wakes.as_fd(), keyboard.as_fd()], None);
            } else {
                wait_until_readable(&[wakes.as_fd()], None);
            }
            if is_readable(wakes.as_fd()) {
                let _ = wakes.read(&mut buffer);
            }
            let mut state = self.0.state.lock();
            if !state.takes_keys || !is_readable(keyboard.as_fd()) {
                continue;
            }
            let Ok(length @ 1..) = keyboard.read(&mut buffer) else { return };
            if self.0.piped && buffer[..length].iter().any(|key| matches!(key, b'\r' | b'\n')) {
                self.change(&mut state, |state| state.wants_keys = false);
            }
            drop(state);
            let _ = (&self.0.pty.master).write_all(&buffer[..length]);
        }
    }
}
