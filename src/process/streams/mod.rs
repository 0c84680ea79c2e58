//! Carries the engine's streams to the caller, so that the engine can neither block on a slow reader nor
//! die of a broken pipe, and nothing here can delay the ladder.
//!
//! For each engine call a `follower` picks a `route`, has each stream stored by a `capture`, and passes it
//! through a `display` to the `queue` of one of the caller's streams. A person also gets a `console`.

mod capture;
mod console;
mod display;
mod follower;
mod queue;
mod route;

use crate::sys::{
    flag::Flag,
    pipes, say,
    terminal::{Modes, same_stream},
};
pub use console::Console;
pub use follower::{Follower, OutputOptions};
use parking_lot::Mutex;
use queue::OutputQueue;
use std::{
    fs::File,
    io,
    os::fd::AsFd,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

/// How long the streams stay open after a late engine's end. Repair is usually over by then, and the log
/// gets its report.
const TIME_TO_REPORT: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Streams {
    stdout: OutputQueue,
    /// The same queue as `stdout` where the caller's two streams are one, which keeps their order.
    stderr: OutputQueue,
    stdout_is_a_file: bool,
    pub console: Option<Console>,
    /// Raised when the latest engine's output has all been read. `None` before the first engine.
    engine_ended: Arc<Mutex<Option<Flag>>>,
    /// Raised by a stop request, after which the engine may not be kept waiting for a reader.
    stopping: Flag,
}

impl Streams {
    /// From here on, tfbelay's own text goes through it too.
    pub fn start(person: Option<&Modes>, stopping: Flag) -> io::Result<Self> {
        let stdout = OutputQueue::to(io::stdout().as_fd())?;
        let stderr = if same_stream(io::stdout(), io::stderr()) {
            stdout.clone()
        } else {
            OutputQueue::to(io::stderr().as_fd())?
        };
        let screen = || {
            if same_stream(io::stdin(), io::stdout()) {
                Ok(stdout.clone())
            } else if same_stream(io::stdin(), io::stderr()) {
                Ok(stderr.clone())
            } else {
                OutputQueue::to(io::stdin().as_fd())
            }
        };
        // Where no pseudo-terminal is to be had, the run is treated as in CI.
        let console = person.and_then(|modes| Console::open(modes, screen().ok()?).ok());
        let own = stderr.clone();
        say::redirect(move |text| own.say(text));
        let stdout_is_a_file = File::from(io::stdout().as_fd().try_clone_to_owned()?).metadata()?.is_file();
        Ok(Self { stdout, stderr, stdout_is_a_file, console, engine_ended: Arc::default(), stopping })
    }

    fn queues(&self) -> impl Iterator<Item = &OutputQueue> {
        [&self.stdout, &self.stderr].into_iter().chain(self.console.as_ref().map(Console::screen))
    }

    /// Waits until the caller has taken everything, or for `limit`. Returns whether it has.
    pub fn drain(&self, limit: Duration) -> bool {
        let started = Instant::now();
        if let Some(console) = &self.console {
            console.flush();
        }
        self.queues().all(|queue| queue.drain(limit.saturating_sub(started.elapsed())))
    }

    /// Whether the last thing that the engine has printed is a question.
    pub fn is_at_prompt(&self) -> bool {
        self.queues().any(OutputQueue::is_at_prompt)
    }

    /// When the job's log last got a line, as far as can be told.
    pub fn last_output(&self) -> Instant {
        if self.stdout_is_a_file {
            return self.stderr.last_used();
        }
        self.stdout.last_used().max(self.stderr.last_used())
    }

    /// Returns the flag to raise when the engine has ended.
    fn note_engine_started(&self) -> Flag {
        self.engine_ended.lock().insert(Flag::default()).clone()
    }

    /// For a supervisor that outlives the entry process. A caller may be waiting for the end of the output,
    /// so the streams stay open only for an engine that still runs, which would hold them bare too.
    pub fn close_after_the_engine(&self) {
        let streams = self.clone();
        let engine_ended = self.engine_ended.lock().clone();
        thread::spawn(move || {
            if let Some(engine_ended) = engine_ended.filter(|flag| !flag.is_raised()) {
                engine_ended.wait(Duration::MAX);
                thread::sleep(TIME_TO_REPORT);
            }
            for queue in streams.queues() {
                queue.close();
            }
            let _ = pipes::close_standard_streams();
        });
    }
}
