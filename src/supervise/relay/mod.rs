//! Carries the engine's streams to the caller. The engine writes to files, so it can neither block
//! on a slow reader nor die of a broken pipe, and nothing here can delay the ladder.

mod console;
mod follower;
mod lane;

use crate::sys::{
    say,
    terminal::{Modes, same_stream},
};
pub use console::Console;
pub use follower::{Follower, Plumbing};
use lane::Lane;
use std::{
    io,
    os::fd::AsFd,
    time::{Duration, Instant},
};

#[derive(Clone)]
pub struct Relay {
    stdout: Lane,
    /// The same lane as `stdout` where the caller's two streams are one, which keeps their order.
    stderr: Lane,
    pub console: Option<Console>,
}

impl Relay {
    /// From here on, tfbelay's own text goes through it too.
    pub fn start(person: Option<&Modes>) -> io::Result<Self> {
        let stdout = Lane::to(io::stdout().as_fd())?;
        let stderr = if same_stream(io::stdout(), io::stderr()) {
            stdout.clone()
        } else {
            Lane::to(io::stderr().as_fd())?
        };
        let screen = match (same_stream(io::stdin(), io::stdout()), same_stream(io::stdin(), io::stderr())) {
            (true, _) => Ok(stdout.clone()),
            (_, true) => Ok(stderr.clone()),
            _ => Lane::to(io::stdin().as_fd()),
        };
        // Without a pseudo-terminal to be had, the run is treated as in CI.
        let console = person.and_then(|modes| Console::open(modes, screen.ok()?).ok());
        let own = stderr.clone();
        say::redirect(move |text| own.say(text));
        Ok(Self { stdout, stderr, console })
    }

    fn lanes(&self) -> impl Iterator<Item = &Lane> {
        [&self.stdout, &self.stderr].into_iter().chain(self.console.as_ref().map(Console::screen))
    }

    /// Waits until the caller has taken everything, or for `limit`. Returns whether it has.
    pub fn drain(&self, limit: Duration) -> bool {
        let started = Instant::now();
        self.console.iter().for_each(Console::flush);
        self.lanes().all(|lane| lane.drain(limit.saturating_sub(started.elapsed())))
    }

    pub fn last_output(&self) -> Instant {
        self.lanes().map(Lane::last_used).max().unwrap_or_else(Instant::now)
    }
}
