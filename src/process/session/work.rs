//! Ways to wait, and to do slow work, during which the session still heeds signals and the grace period.

use super::{
    Session,
    events::{Event, Sender},
};
use std::{
    panic, thread,
    time::{Duration, Instant},
};

/// Tells the session that a thread's work is over, even if it ends in a panic.
struct DoneOnDrop(Sender);

impl Drop for DoneOnDrop {
    fn drop(&mut self) {
        self.0.send(Event::Done);
    }
}

impl Session {
    /// Waits, but not once there is a stop request. Returns whether there is none.
    pub fn pause(&mut self, length: Duration) -> bool {
        let until = Instant::now() + length;
        while self.stop.is_none() && self.next(Some(until)).is_some() {}
        self.stop.is_none()
    }

    pub fn run_in_thread<T: Send>(&mut self, work: impl FnOnce() -> T + Send) -> T {
        let done = DoneOnDrop(self.sender.clone());
        thread::scope(|scope| {
            let worker = scope.spawn(move || {
                let _done = done;
                work()
            });
            while !matches!(self.next(None), Some(Event::Done)) {}
            worker.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
        })
    }
}
