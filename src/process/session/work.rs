//! Ways to wait, and to do slow work, during which the session still heeds signals and the grace period.

use super::{
    Session,
    events::{Event, Sender},
};
use crate::{
    engine::{
        client::{self, EngineClient},
        family::ProcessQuery,
    },
    sys::{flag::Flag, signals::Signal},
};
use std::{
    panic, thread,
    time::{Duration, Instant},
};

const LOOK_FOR_A_STOP: Duration = Duration::from_millis(50);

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

    /// As [`Self::run_in_thread`], for a call of the engine that takes no lock, so that a stop request may
    /// kill it.
    pub fn unless_stopped<T: Send>(
        &mut self,
        client: &EngineClient,
        work: impl FnOnce(&EngineClient) -> T + Send,
    ) -> T {
        let (halt, done) = (self.halt(), Flag::default());
        let kill_on_a_stop = || {
            while !done.wait(LOOK_FOR_A_STOP) {
                if halt.is_raised() {
                    ProcessQuery::marked(client::mark_for(&client.run)).find().signal(Signal::SIGKILL);
                }
            }
        };
        self.run_in_thread(|| {
            thread::scope(|scope| {
                scope.spawn(kill_on_a_stop);
                let result = work(client);
                done.raise();
                result
            })
        })
    }
}
