//! The options of a supervised run. Their comments are the `--help` and the man page.

use super::dismissal::Dismissal;
use crate::engine::errors::Class;
use regex_lite::Regex;
use std::{
    ffi::OsString,
    path::PathBuf,
    time::{Duration, SystemTime},
};

/// Stands for "never", and keeps sums of times from overflowing.
const LONGEST: Duration = Duration::from_secs(20 * 365 * 24 * 3600);
const DEFAULT_TIMEOUT_GRACE: Duration = Duration::from_secs(120);

#[derive(Clone, Debug, Default, clap::Args)]
pub struct Options {
    /// Time from a stop signal until tfbelay has exited [default: just inside the CI system's
    /// window, else 9s; no limit for a person at a terminal]
    #[arg(long, env = "TFBELAY_GRACE", value_name = "DURATION", value_parser = duration)]
    pub grace: Option<Duration>,

    /// Stop after this long, such as 50m or "1h 30m". A bare number is seconds
    #[arg(long, env = "TFBELAY_TIMEOUT", value_name = "DURATION", value_parser = duration)]
    pub timeout: Option<Duration>,

    /// Stop at this RFC 3339 time, or with "auto" ahead of the job's limit or the credentials' expiry
    #[arg(long, env = "TFBELAY_DEADLINE", value_name = "TIME", value_parser = deadline)]
    pub deadline: Option<Deadline>,

    /// As --grace, after --timeout or --deadline. Creates in flight get nearly all of it [default: 2m;
    /// after --timeout with --deadline auto, all the time until the job's limit]
    #[arg(long, env = "TFBELAY_TIMEOUT_GRACE", value_name = "DURATION", value_parser = duration)]
    pub timeout_grace: Option<Duration>,

    /// Where snapshots, engine output and records live [default: $XDG_STATE_HOME/tfbelay]
    #[arg(long, env = "TFBELAY_RUN_DIR", value_name = "DIR")]
    pub run_dir: Option<PathBuf>,

    /// Write the JSON report to this file too
    #[arg(long, env = "TFBELAY_REPORT", value_name = "FILE")]
    pub report: Option<PathBuf>,

    /// How long remote state may take to show a successful apply; 0 skips the check
    #[arg(long, env = "TFBELAY_VERIFY_TIMEOUT", value_name = "DURATION", value_parser = duration, default_value = "30s")]
    pub verify_timeout: Duration,

    /// Say a line on stderr after this much silence, except while the engine waits at a prompt
    #[arg(long, env = "TFBELAY_HEARTBEAT", value_name = "DURATION", value_parser = duration)]
    pub heartbeat: Option<Duration>,

    /// Try init, plan, apply, destroy or refresh again, up to N times, if every error is transient
    #[arg(long, env = "TFBELAY_RETRIES", value_name = "N", default_value_t = 0)]
    pub retries: u32,

    /// The wait before the first retry. It doubles each time, with jitter
    #[arg(long, env = "TFBELAY_RETRY_DELAY", value_name = "DURATION", value_parser = duration, default_value = "10s")]
    pub retry_delay: Duration,

    /// Retry this class of error too. throttle and network are always on
    #[arg(long, env = "TFBELAY_RETRY_ON", value_name = "CLASS", value_delimiter = ',')]
    pub retry_on: Vec<Class>,

    /// Retry errors that match too. Repeat it, or give one pattern a line
    #[arg(long, env = "TFBELAY_RETRY_PATTERN", value_name = "REGEX", value_delimiter = '\n', value_parser = pattern)]
    pub retry_pattern: Vec<Option<Regex>>,

    /// After a successful apply, exit 123 if a new plan still has changes
    #[arg(long, env = "TFBELAY_CONVERGE", value_parser = clap::builder::BoolishValueParser::new())]
    pub converge: bool,

    /// Record each provider call of an apply, so that no finished object is lost however the run dies.
    /// That is the default. With this option, tfbelay also says why a run can have no journal
    #[arg(long, env = "TFBELAY_JOURNAL", value_name = "BOOL", value_parser = clap::builder::BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true", hide_possible_values = true)]
    pub journal: Option<bool>,

    /// Keep no journal: let the engine start its own providers
    #[arg(long)]
    pub no_journal: bool,

    /// Keep the run off this machine, so that the next job can repair it: s3://BUCKET/PREFIX, gs://,
    /// az://, file:///DIR, or "auto" for beside the backend's state
    #[arg(long, env = "TFBELAY_STORE", value_name = "URL")]
    pub store: Option<String>,

    /// A stored run that has been silent this long is dead [default: 2m]
    #[arg(long, env = "TFBELAY_LEASE", value_name = "DURATION", value_parser = lease)]
    pub lease: Option<Duration>,

    /// Refuse an apply while an earlier run's objects may exist outside the state. Without a store, also
    /// keep that run's lock. This is the default
    #[arg(long, env = "TFBELAY_BLOCK_ON_LOSS", default_value_t = true, value_parser = clap::builder::BoolishValueParser::new())]
    pub block_on_loss: bool,

    /// Apply even if that may create an earlier run's object a second time
    #[arg(long)]
    pub no_block_on_loss: bool,

    /// Before a plan or an apply, wait for each slow object whose create a stop cut short, and untaint it.
    /// This is the default
    #[arg(long, env = "TFBELAY_KEEP", default_value_t = true, value_parser = clap::builder::BoolishValueParser::new())]
    pub keep: bool,

    /// Leave such objects tainted, so that the engine replaces them
    #[arg(long)]
    pub no_keep: bool,

    /// Close this earlier run first, so that it blocks nothing: you have seen to what it left
    #[arg(long, env = "TFBELAY_DISMISS", value_name = "RUN_ID", value_parser = Dismissal::parse)]
    pub dismiss: Option<Dismissal>,

    /// In a script, refuse a destroy once tfbelay has stopped or refused one of the script's calls
    #[arg(long, env = "TFBELAY_NO_DESTROY_AFTER_STOP", value_parser = clap::builder::BoolishValueParser::new())]
    pub no_destroy_after_stop: bool,

    /// Show each decision and each call of the engine. No secret is shown
    #[arg(long, env = "TFBELAY_DEBUG", value_parser = clap::builder::BoolishValueParser::new())]
    pub debug: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Deadline {
    Auto,
    At(SystemTime),
}

impl Options {
    pub fn timeout_grace(&self) -> Duration {
        self.timeout_grace.unwrap_or(DEFAULT_TIMEOUT_GRACE)
    }

    pub fn keeps(&self) -> bool {
        self.keep && !self.no_keep
    }

    pub fn wants_journal(&self) -> bool {
        !self.no_journal && self.journal != Some(false)
    }

    /// Whether the user relies on a journal, and does not merely leave it on.
    pub fn asks_for_journal(&self) -> bool {
        self.wants_journal() && (self.journal == Some(true) || self.store.is_some())
    }

    /// The variables that pass these options on to the engine calls of a script. Those with `None`
    /// are for the script as a whole, and are unset.
    pub fn for_inner_calls(&self) -> Vec<(&'static str, Option<OsString>)> {
        let time = |duration: Duration| humantime::format_duration(duration).to_string().into();
        let list = |words: Vec<&str>, separator| (!words.is_empty()).then(|| words.join(separator).into());
        let journal = if self.no_journal { Some(false) } else { self.journal };
        vec![
            ("TFBELAY_TIMEOUT", None),
            ("TFBELAY_DEADLINE", None),
            ("TFBELAY_REPORT", None),
            ("TFBELAY_GRACE", self.grace.map(time)),
            ("TFBELAY_TIMEOUT_GRACE", self.timeout_grace.map(time)),
            (
                "TFBELAY_RUN_DIR",
                self.run_dir.as_ref().and_then(|path| std::path::absolute(path).ok()).map(Into::into),
            ),
            ("TFBELAY_VERIFY_TIMEOUT", Some(time(self.verify_timeout))),
            ("TFBELAY_HEARTBEAT", self.heartbeat.map(time)),
            ("TFBELAY_RETRIES", Some(self.retries.to_string().into())),
            ("TFBELAY_RETRY_DELAY", Some(time(self.retry_delay))),
            ("TFBELAY_RETRY_ON", list(self.retry_on.iter().map(|class| class.name()).collect(), ",")),
            (
                "TFBELAY_RETRY_PATTERN",
                list(self.retry_pattern.iter().flatten().map(Regex::as_str).collect(), "\n"),
            ),
            ("TFBELAY_CONVERGE", Some(self.converge.to_string().into())),
            ("TFBELAY_JOURNAL", journal.map(|on| on.to_string().into())),
            ("TFBELAY_BLOCK_ON_LOSS", Some(self.block_on_loss.to_string().into())),
            ("TFBELAY_KEEP", Some(self.keeps().to_string().into())),
            ("TFBELAY_DISMISS", self.dismiss.as_ref().and_then(Dismissal::to_variable).map(Into::into)),
            ("TFBELAY_DEBUG", Some(self.debug.to_string().into())),
            ("TFBELAY_STORE", self.store.clone().map(Into::into)),
            ("TFBELAY_LEASE", self.lease.map(time)),
        ]
    }
}

pub fn duration(text: &str) -> Result<Duration, String> {
    let is_number = text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    let parsed = humantime::parse_duration(&if is_number { format!("{text}s") } else { text.to_owned() });
    parsed
        .map(|duration| duration.min(LONGEST))
        .map_err(|error| format!("{error}. Write it like 90, 90s or \"1h 30m\""))
}

pub fn lease(text: &str) -> Result<Duration, String> {
    let length = duration(text)?;
    if !(Duration::from_secs(1)..=Duration::from_secs(3600)).contains(&length) {
        return Err("a lease lasts from 1s to 1h".to_owned());
    }
    Ok(length)
}

fn deadline(text: &str) -> Result<Deadline, String> {
    match text {
        "auto" => Ok(Deadline::Auto),
        _ => text
            .parse::<jiff::Timestamp>()
            .and_then(SystemTime::try_from)
            .map(|time| Deadline::At(time.min(SystemTime::now() + LONGEST)))
            .map_err(|_| "write \"auto\", or a time with its zone, like 2030-01-31T18:00:00Z".to_owned()),
    }
}

/// An empty line, as at the end of a YAML block, would match every error.
fn pattern(text: &str) -> Result<Option<Regex>, regex_lite::Error> {
    (!text.is_empty()).then(|| Regex::new(text)).transpose()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bare_number_is_seconds() {
        let parsed = ["90", "0.5", "1m 30s", "0"].map(|text| duration(text).unwrap().as_secs_f64());
        assert_eq!(parsed, [90.0, 0.5, 90.0, 0.0]);
        assert!(["", ".", "-1", "NaN", "1e3"].iter().all(|text| duration(text).is_err()));
    }
}
