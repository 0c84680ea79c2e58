//! The known CI systems, as one table. The pages in `docs/ci/` explain the numbers.

use super::Env;
use std::time::{Duration, SystemTime};

pub struct System {
    pub name: &'static str,
    /// Set in every job.
    pub variable: &'static str,
    /// The time from a cancelled step's first signal until it is killed or abandoned.
    pub window: fn(Env) -> Duration,
    /// When the job started and how long it may take, where the system publishes that.
    pub job_limit: fn(Env, SystemTime) -> Option<(SystemTime, Duration)>,
}

pub const GITHUB: &str = "GITHUB_ACTIONS";
const TEN_SECONDS: fn(Env) -> Duration = |_| Duration::from_secs(10);
const UNPUBLISHED: fn(Env, SystemTime) -> Option<(SystemTime, Duration)> = |_, _| None;

pub const ALL: &[System] = &[
    System { name: "GitHub Actions", variable: GITHUB, window: TEN_SECONDS, job_limit: UNPUBLISHED },
    System {
        name: "GitLab",
        variable: "GITLAB_CI",
        // The Docker executor's. A job cannot tell which executor runs it.
        window: TEN_SECONDS,
        job_limit: |env, _| {
            let started: jiff::Timestamp = env("CI_JOB_STARTED_AT")?.parse().ok()?;
            Some((started.try_into().ok()?, Duration::from_secs(number(env, "CI_JOB_TIMEOUT")?)))
        },
    },
    System {
        name: "Buildkite",
        variable: "BUILDKITE",
        window: |env| {
            let v4 =
                env("BUILDKITE_CANCEL_SIGNAL_TIMEOUT").and_then(|text| humantime::parse_duration(&text).ok());
            v4.unwrap_or_else(|| {
                Duration::from_secs(number(env, "BUILDKITE_SIGNAL_GRACE_PERIOD_SECONDS").unwrap_or(9))
            })
        },
        // The job's start is not published, so this counts from ours.
        job_limit: |env, now| Some((now, Duration::from_secs(number(env, "BUILDKITE_TIMEOUT")? * 60))),
    },
    System {
        name: "Azure Pipelines",
        variable: "TF_BUILD",
        window: |env| {
            let until_term = number(env, "PROCESS_SIGINT_TIMEOUT").unwrap_or(7500);
            Duration::from_millis(until_term + number(env, "PROCESS_SIGTERM_TIMEOUT").unwrap_or(2500))
        },
        job_limit: UNPUBLISHED,
    },
    // It gives a step up after 20 s, of which its walk over the processes can take the first ten.
    System { name: "Jenkins", variable: "JENKINS_URL", window: TEN_SECONDS, job_limit: UNPUBLISHED },
    System { name: "Concourse", variable: "ATC_EXTERNAL_URL", window: TEN_SECONDS, job_limit: UNPUBLISHED },
];

fn number(env: Env, name: &str) -> Option<u64> {
    env(name)?.trim().parse::<u32>().ok().filter(|number| *number > 0).map(u64::from)
}
