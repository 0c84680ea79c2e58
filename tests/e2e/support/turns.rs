//! Starts as many tests at once as keep the cores busy, and no more.
//!
//! Some tests compute all the time, and others mostly wait for a grace period or a lease. A fixed number of
//! threads would leave the cores idle under the second kind, or starve the first. So `scripts/test` asks for many
//! threads, and each test waits here for its turn.

use std::{
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
    time::Duration,
};

use procfs::{Current, LoadAverage};

use super::wait::within;

/// Other work may keep the cores busy for ever, and a running test may need one that is waiting here.
const LONGEST_WAIT: Duration = Duration::from_secs(30);
/// A test that has just begun does not show in the load yet.
const TIME_TO_SHOW: Duration = Duration::from_millis(30);

static QUEUE: Mutex<()> = Mutex::new(());
static RUNNING: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// Each test has a thread of its own, so its turn ends with it.
    static TURN: Turn = Turn::take();
}

/// Returns at once if this test already has its turn.
pub(super) fn wait_for_turn() {
    TURN.with(|_| ());
}

struct Turn;

impl Turn {
    fn take() -> Self {
        let cores = thread::available_parallelism().unwrap().get();
        let _first_in_line = QUEUE.lock().unwrap();
        let are_few = || RUNNING.load(Ordering::Relaxed) <= cores;
        if !are_few() {
            thread::sleep(TIME_TO_SHOW);
        }
        // The threads that could run now include this one.
        let has_idle_core = || LoadAverage::current().unwrap().cur as usize <= cores;
        within(LONGEST_WAIT, || are_few() || has_idle_core());
        RUNNING.fetch_add(1, Ordering::Relaxed);
        Self
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        RUNNING.fetch_sub(1, Ordering::Relaxed);
    }
}
