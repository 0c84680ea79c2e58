//! Waiting for events.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

/// Only a hang reaches this: it is no claim about speed.
const PATIENCE: Duration = Duration::from_secs(300);

/// Whether `happened` became true within `limit`.
pub(super) fn within(limit: Duration, mut happened: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !happened() {
        if start.elapsed() >= limit {
            return false;
        }
        sleep(Duration::from_millis(20));
    }
    true
}

pub(super) fn eventually(happened: impl FnMut() -> bool) -> bool {
    within(PATIENCE, happened)
}

#[track_caller]
pub fn wait_until(what: &str, happened: impl FnMut() -> bool) {
    assert!(eventually(happened), "gave up waiting for {what}");
}
