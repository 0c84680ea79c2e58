//! When a session stops by itself: `--timeout` and `--deadline`.

use crate::{
    ci::{
        self,
        deadline::{self, AutoDeadline, LimitKind},
    },
    process::options::{Deadline, Options},
    sys::say::say,
};
use std::time::{Duration, Instant, SystemTime};

#[derive(Clone, Copy)]
pub struct Limit {
    pub at: Instant,
    pub grace: Duration,
}

/// It says what `--deadline auto` comes to.
pub fn of(options: &Options) -> Option<Limit> {
    let (wall, now) = (SystemTime::now(), Instant::now());
    let at =
        |time: SystemTime, grace| Limit { at: now + time.duration_since(wall).unwrap_or_default(), grace };
    let deadline = options.deadline.and_then(|deadline| match deadline {
        Deadline::At(time) => Some(at(time, options.timeout_grace())),
        Deadline::Auto => automatic(wall, options.timeout_grace()).map(|auto| at(auto.stop_at, auto.grace)),
    });
    let timeout = options
        .timeout
        .filter(|timeout| !timeout.is_zero())
        .map(|timeout| at(wall + timeout, options.timeout_grace()));
    let mut first = deadline.into_iter().chain(timeout).min_by_key(|limit| limit.at)?;
    // An automatic deadline tells how long the job really has. Changes in flight may use all of that.
    if let (Some(Deadline::Auto), Some(deadline)) = (options.deadline, deadline) {
        let spare = deadline.at + deadline.grace - first.at;
        first.grace = options.timeout_grace.map_or(spare, |chosen| chosen.min(spare));
    }
    Some(first)
}

fn automatic(now: SystemTime, grace: Duration) -> Option<AutoDeadline> {
    if let Some(variable) = deadline::unusable_expiry(&ci::process_env, now) {
        say(
            "deadline-variable-ignored",
            format!("--deadline auto ignores {variable}, which is not an RFC 3339 time in the future."),
        );
    }
    let system = ci::detect(&ci::process_env).map_or("this system", |system| system.name);
    let Some(found) = deadline::auto_deadline(&ci::process_env, now, grace) else {
        say(
            "no-deadline",
            format!(
                "--deadline auto sets no deadline: {system} does not publish the job's limit. Use --timeout."
            ),
        );
        return None;
    };
    let limit = match found.kind {
        LimitKind::Job => format!("{system} ends the job"),
        LimitKind::Script => "RUNNER_SCRIPT_TIMEOUT can end the script".to_owned(),
        LimitKind::AwsCredentials => "the AWS credentials expire".to_owned(),
    };
    let time = humantime::format_rfc3339_seconds;
    say("deadline", format!("the deadline is {}; {limit} at {}.", time(found.stop_at), time(found.limit_at)));
    Some(found)
}

/// To a tenth of a second when short, and to a second when long.
pub fn spoken(duration: Duration) -> String {
    match (duration.as_secs_f64() * 10.0).round() / 10.0 {
        short @ ..10.0 => format!("{short}s"),
        long => humantime::format_duration(Duration::from_secs(long.round() as u64)).to_string(),
    }
}
