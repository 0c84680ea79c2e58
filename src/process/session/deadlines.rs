//! The times that bind a session: its limit, and the end of the grace period. It reads no clock.

use super::limits::Limit;
use std::time::{Duration, Instant};

/// The most that is kept back from a grace period for the entry process to exit in.
const EXIT_MARGIN: Duration = Duration::from_millis(300);

pub struct Deadlines {
    /// From `--timeout` and `--deadline`. `None` once it has been reached.
    own: Option<Limit>,
    /// When the tfbelay around the script will ask for a stop.
    of_script: Option<Instant>,
    leave_at: Option<Instant>,
}

impl Deadlines {
    pub fn new(own: Option<Limit>, of_script: Option<Instant>) -> Self {
        Self { own, of_script, leave_at: None }
    }

    /// When the session has to stop itself.
    pub fn own_limit(&self) -> Option<Instant> {
        self.own.map(|limit| limit.at)
    }

    /// If the session's own limit has come, returns its grace period. It does so only once.
    pub fn take_reached_limit(&mut self, now: Instant) -> Option<Duration> {
        self.own.take_if(|limit| limit.at <= now).map(|limit| limit.grace)
    }

    pub fn time_left(&self, now: Instant) -> Option<Duration> {
        earliest([self.own_limit(), self.of_script]).map(|at| at.saturating_duration_since(now))
    }

    /// A later grace period can only bring the time to leave forward.
    pub fn start_grace(&mut self, grace: Duration, now: Instant) {
        let margin = (grace / 20).min(EXIT_MARGIN);
        self.leave_at = earliest([self.leave_at, Some(now + grace - margin)]);
    }

    /// Just before the grace period ends.
    pub fn leave_at(&self) -> Option<Instant> {
        self.leave_at
    }
}

pub fn earliest(times: impl IntoIterator<Item = Option<Instant>>) -> Option<Instant> {
    times.into_iter().flatten().min()
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn a_limit_is_reached_once_and_the_nearer_one_gives_the_time_left() {
        let now = Instant::now();
        let own = Limit { at: now + 10 * SECOND, grace: 2 * SECOND };
        let mut deadlines = Deadlines::new(Some(own), Some(now + 5 * SECOND));
        assert_eq!(deadlines.time_left(now), Some(5 * SECOND));
        let reached = [9, 10, 11].map(|seconds| deadlines.take_reached_limit(now + seconds * SECOND));
        assert_eq!(reached, [None, Some(2 * SECOND), None]);
    }

    #[test]
    fn a_second_grace_period_only_shortens_the_first() {
        let (now, mut deadlines) = (Instant::now(), Deadlines::new(None, None));
        let left = [9, 60, 2].map(|seconds| {
            deadlines.start_grace(seconds * SECOND, now);
            (deadlines.leave_at().unwrap() - now).as_millis()
        });
        assert_eq!(left, [8700, 8700, 1900]);
    }
}
