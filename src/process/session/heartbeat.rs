//! `--heartbeat`: a line now and then, for CI systems that kill a job which is silent.

use super::limits::spoken;
use crate::{process::options::Options, sys::say::say};
use std::time::{Duration, Instant};

pub struct Heartbeat {
    period: Duration,
    started: Instant,
}

impl Heartbeat {
    pub fn of(options: &Options) -> Option<Self> {
        let period = options.heartbeat.filter(|period| !period.is_zero())?;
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

    /// Stays silent. Returns when to look again, which is well within a period.
    pub fn rest(&self) -> Instant {
        Instant::now() + (self.period / 4).min(Duration::from_secs(1))
    }
}
