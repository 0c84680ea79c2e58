//! Replays of how CI systems cancel a step.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal::{self, SIGINT, SIGKILL, SIGTERM};

use super::{Finished, Job, wait::within};

#[derive(Clone, Copy, Debug)]
pub enum Target {
    Entry,
    Group,
    Everything,
}

/// Signals, each with its time in seconds after the cancel. The replay ends when the entry process does.
pub struct CiStop(pub Vec<(f64, Signal, Target)>);

pub struct Stopped {
    pub finished: Finished,
    pub needed_kill: bool,
}

impl CiStop {
    /// Concourse on containerd.
    pub fn concourse() -> Self {
        Self(vec![(0.0, SIGTERM, Target::Entry), (10.0, SIGKILL, Target::Entry)])
    }

    /// Concourse on Guardian: TERM to every process, every second.
    pub fn guardian() -> Self {
        let terms = (0..10).map(|second| (f64::from(second), SIGTERM, Target::Everything));
        Self(terms.chain([(10.0, SIGKILL, Target::Everything)]).collect())
    }

    /// GitHub Actions and Azure Pipelines.
    pub fn github() -> Self {
        Self(vec![
            (0.0, SIGINT, Target::Entry),
            (7.5, SIGTERM, Target::Entry),
            (10.0, SIGKILL, Target::Entry),
        ])
    }

    #[track_caller]
    pub fn replay(&self, job: &mut Job) -> Stopped {
        assert!(job.is_running(), "the job ended before it was cancelled\n{}", job.output());
        let cancelled = Instant::now();
        let mut needed_kill = false;
        for &(at, signal, target) in &self.0 {
            if within(Duration::from_secs_f64(at).saturating_sub(cancelled.elapsed()), || !job.is_running()) {
                break;
            }
            needed_kill |= signal == SIGKILL;
            match target {
                Target::Entry => job.signal(signal),
                Target::Group => job.signal_group(signal),
                Target::Everything => job.signal_everything(signal),
            }
        }
        Stopped { finished: job.wait(), needed_kill }
    }
}

impl Stopped {
    /// The entry process ended before the KILL, and the engine heard one interrupt at most.
    #[track_caller]
    pub fn in_time(self) -> Finished {
        assert!(!self.needed_kill, "the job had to be killed\n{}", self.finished);
        self.finished.expect_no_text("Two interrupts received")
    }
}
