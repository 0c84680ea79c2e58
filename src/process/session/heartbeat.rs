//! A line now and then, for CI systems that kill a job which is silent.

use super::limits::spoken;
use crate::{ci, process::options::Options, sys::say::say};
use std::time::{Duration, Instant};

const IN_CI: Duration = Duration::from_secs(300);

pub struct Heartbeat {
    period: Duration,
    started: Instant,
}

impl Heartbeat {
    pub fn of(options: &Options) -> Option<Self> {
        let default = if ci::is_ci(&ci::process_env) { IN_CI } else { Duration::ZERO };
        let period = options.heartbeat.unwrap_or(default);
        if period.is_zero() {
            return None;
        }
        Some(Self { period, started: Instant::now() })
    }

    /// Speaks if it is time to. Returns when to look again.
    pub fn beat(&self, last_output: Instant) -> Instant {
        let (due, now) = (last_output + self.period, Instant::now());
        if now < due {
            return due;
        }
        say("heartbeat", format!("still running, after {}.", spoken(now - self.started)));
        now + self.period
    }
}
