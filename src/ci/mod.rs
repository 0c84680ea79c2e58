//! Which CI system this is, and what it allows a step.

pub mod action;
pub mod deadline;
mod job_url;
mod systems;

pub use job_url::job_url;
use std::time::Duration;
pub use systems::System;

/// The grace where nothing better is known: a second inside the commonest window.
const DEFAULT_GRACE: Duration = Duration::from_secs(9);

/// Reads one environment variable. Empty counts as unset.
pub type Env<'a> = &'a dyn Fn(&str) -> Option<String>;

pub fn process_env(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

pub fn detect(env: Env) -> Option<&'static System> {
    systems::ALL.iter().find(|system| env(system.variable).is_some())
}

/// Whether this is any CI system, known or not.
pub fn is_ci(env: Env) -> bool {
    detect(env).is_some() || env("CI").is_some_and(|value| is_on(&value))
}

fn is_on(value: &str) -> bool {
    !matches!(&*value.to_lowercase(), "false" | "0")
}

pub fn is_github(env: Env) -> bool {
    env(systems::GITHUB).is_some()
}

/// Each is set only in a container or on a machine that is made for one job, or in a pod, which may be.
const THROW_AWAY_MARKS: &[&str] = &[
    "ATC_EXTERNAL_URL",
    "BITBUCKET_BUILD_NUMBER",
    "CIRCLECI",
    "CODEBUILD_BUILD_ID",
    "KUBERNETES_SERVICE_HOST",
];

/// Whether the job's files are likely to go when the job does.
pub fn is_throw_away(env: Env) -> bool {
    // GitLab sets this, and so can a user on any system.
    if let Some(value) = env("CI_DISPOSABLE_ENVIRONMENT") {
        return is_on(&value);
    }
    env("RUNNER_ENVIRONMENT").as_deref() == Some("github-hosted")
        || env("AGENT_ISSELFHOSTED").as_deref() == Some("0")
        || THROW_AWAY_MARKS.iter().any(|name| env(name).is_some())
}

/// A second inside the system's window, or a tenth of a short one.
pub fn default_grace(env: Env) -> Duration {
    detect(env).map_or(DEFAULT_GRACE, |system| {
        let window = (system.window)(env);
        window - if window > Duration::from_secs(2) { Duration::from_secs(1) } else { window / 10 }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn env(pairs: &'static [(&str, &str)]) -> impl Fn(&str) -> Option<String> {
        |name| pairs.iter().find(|pair| pair.0 == name).map(|pair| pair.1.to_owned())
    }

    #[test]
    fn hosted_runners_concourse_and_pods_are_thrown_away_and_own_machines_are_not() {
        let is_so = |pairs| is_throw_away(&env(pairs));
        assert!(is_so(&[("ATC_EXTERNAL_URL", "https://ci.example")]));
        assert!(is_so(&[("TF_BUILD", "True"), ("AGENT_ISSELFHOSTED", "0")]));
        assert!(is_so(&[("RUNNER_ENVIRONMENT", "self-hosted"), ("KUBERNETES_SERVICE_HOST", "10.0.0.1")]));
        assert!(!is_so(&[("RUNNER_ENVIRONMENT", "self-hosted"), ("CI", "true")]));
        assert!(!is_so(&[("TF_BUILD", "True"), ("AGENT_ISSELFHOSTED", "1")]));
        assert!(is_so(&[("CI_DISPOSABLE_ENVIRONMENT", "true")]));
        assert!(!is_so(&[("CI_DISPOSABLE_ENVIRONMENT", "false"), ("KUBERNETES_SERVICE_HOST", "10.0.0.1")]));
    }

    #[test]
    fn the_grace_is_just_inside_each_window() {
        let seconds = |pairs| default_grace(&env(pairs)).as_secs_f64();
        assert_eq!(seconds(&[]), 9.0);
        assert_eq!(seconds(&[("GITHUB_ACTIONS", "true")]), 9.0);
        assert_eq!(seconds(&[("BUILDKITE", "true")]), 8.0);
        assert_eq!(seconds(&[("BUILDKITE", "true"), ("BUILDKITE_SIGNAL_GRACE_PERIOD_SECONDS", "5")]), 4.0);
        assert_eq!(seconds(&[("BUILDKITE", "true"), ("BUILDKITE_SIGNAL_GRACE_PERIOD_SECONDS", "60")]), 59.0);
        assert_eq!(seconds(&[("BUILDKITE", "true"), ("BUILDKITE_CANCEL_SIGNAL_TIMEOUT", "1m30s")]), 89.0);
        assert_eq!(seconds(&[("TF_BUILD", "True"), ("PROCESS_SIGINT_TIMEOUT", "60000")]), 61.5);
        assert_eq!(seconds(&[("TF_BUILD", "True"), ("PROCESS_SIGINT_TIMEOUT", "soon")]), 9.0);
    }
}
