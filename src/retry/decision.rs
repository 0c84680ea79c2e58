//! Whether a failed attempt may be followed by another, and after how long.

use crate::{
    engine::{
        address,
        errors::{Class, Retryability},
        ledger::Ledger,
        output::{Problem, ProblemKind, Subject},
    },
    process::options::Options,
    run::Finished,
    rundir::format::report::LockStatus,
};
use std::time::Duration;

/// Doubling stops here, unless the first delay is longer still.
const LONGEST_DELAY: Duration = Duration::from_secs(300);

/// The state does not record an action, so a new plan cannot tell which are still to run.
const ACTIONS_ARE_NOT_RESUMED: &str = "the plan invokes actions, which a second apply could skip or repeat";

#[derive(Debug, PartialEq)]
pub struct Retry {
    pub reason: String,
    pub throttled: bool,
    pub delay: Duration,
}

pub struct Situation {
    pub retries_so_far: u32,
    pub stopping: bool,
    /// The attempt applied a plan that invokes one of Terraform's `action` blocks.
    pub applies_actions: bool,
    pub time_left: Option<Duration>,
    /// From 0 to 1.
    pub jitter: f64,
}

/// The error is the reason not to.
pub fn decide(options: &Options, attempt: &Finished, situation: &Situation) -> Result<Retry, String> {
    let (ledger, report) = (&attempt.ledger, &attempt.report);
    let doubled = options.retry_delay.saturating_mul(1 << situation.retries_so_far.min(16));
    let delay = doubled.min(LONGEST_DELAY.max(options.retry_delay)).mul_f64(0.75 + situation.jitter / 2.0);
    let obstacles = [
        (situation.stopping, "a stop was requested"),
        (!attempt.end.is_some_and(|end| end.exited_normally()), "the engine crashed or was killed"),
        (ledger.interrupted, "the engine was interrupted"),
        (ledger.saw(ProblemKind::ActionFailed), "an action failed, and a new plan would not invoke it again"),
        (situation.applies_actions, ACTIONS_ARE_NOT_RESUMED),
        (ledger.saw(ProblemKind::SaveFailed), "the state could not be saved"),
        (
            ledger.saw(ProblemKind::UnlockFailed) || report.lock.status == LockStatus::Held,
            "the lock could not be released",
        ),
        (
            !report.untracked.is_empty() || !report.todo.is_empty(),
            "the state does not show all that was done",
        ),
        (!report.incomplete.is_empty(), "the record of what was done is incomplete"),
        (ledger.problems.is_empty(), "the engine gave no error to judge by"),
    ];
    if let Some((_, reason)) = obstacles.iter().find(|(applies, _)| *applies) {
        return Err((*reason).to_owned());
    }
    let reasons = ledger.problems.iter().map(|problem| judge(problem, ledger, &options.retry_on));
    let mut reasons = reasons.collect::<Result<Vec<_>, _>>()?;
    if situation.retries_so_far >= options.retries {
        return Err("no retry is left".to_owned());
    }
    if situation.time_left.is_some_and(|left| left <= delay) {
        return Err("the time limit would come before the wait is over".to_owned());
    }
    reasons.sort();
    reasons.dedup();
    let throttled = ledger
        .problems
        .iter()
        .any(|problem| matches!(problem.retryability, Retryability::Transient(Class::Throttle, _)));
    Ok(Retry { reason: reasons.join("; "), throttled, delay })
}

fn judge(problem: &Problem, ledger: &Ledger, also: &[Class]) -> Result<String, String> {
    let (error, on_a_create) = match &problem.subject {
        Some(Subject::Address(name)) => {
            (format!("the error on {name}"), ledger.open_creates().any(|open| open == name))
        }
        Some(Subject::Block(name)) => (
            format!("the error on {name}"),
            ledger.open_creates().any(|open| address::type_and_name(open) == *name),
        ),
        None => ("an error".to_owned(), ledger.open_creates().next().is_some()),
    };
    let doubt = if on_a_create && problem.unclear { ", so the object may exist already" } else { "" };
    match problem.retryability {
        Retryability::WithoutRelay => Err(format!("{error} would not pass")),
        Retryability::Lasting(why) => Err(format!("{error} would not pass: {why}")),
        Retryability::Transient(Class::Network, what) if on_a_create => {
            Err(format!("{error} is {what} in a create, which may have gone through"))
        }
        // Such as a rate limit that was met while waiting for the new object.
        Retryability::Transient(Class::Throttle, _) if on_a_create && problem.unclear => {
            Err(format!("{error} came in a create that may have gone through"))
        }
        Retryability::Transient(Class::Consistency, what) if !also.contains(&Class::Consistency) => {
            Err(format!("{error} needs --retry-on consistency: {what}"))
        }
        Retryability::Transient(class, what) => Ok(format!("{}: {what}{doubt}", class.name())),
        Retryability::Requested => Ok(format!("--retry-pattern matches{doubt}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        engine::ledger,
        rundir::format::{
            engine_end::{EngineEnd, LastWrite, LockAtEnd},
            report::{Outcome, Report},
        },
    };

    fn after(output: &str, retries_so_far: u32) -> Result<Retry, String> {
        let end = EngineEnd {
            outcome: Outcome::Failed,
            exit_code: 1,
            last_write: LastWrite::Made,
            lock: LockAtEnd::Released,
        };
        let attempt = Finished { report: Report::default(), ledger: ledger::of(output), end: Some(end) };
        let options = Options { retries: 99, retry_delay: Duration::from_secs(10), ..Options::default() };
        decide(
            &options,
            &attempt,
            &Situation {
                retries_so_far,
                stopping: false,
                applies_actions: false,
                time_left: None,
                jitter: 0.5,
            },
        )
    }

    #[test]
    fn a_server_error_is_retried_except_in_a_create() {
        let error = "Error: 503 Service Unavailable\n\n  with x.y,\n";
        assert!(after(&format!("x.y: Modifying... [id=1]\n{error}"), 0).is_ok_and(|retry| !retry.throttled));
        assert!(after(&format!("x.y: Creating...\n{error}"), 0).is_err());
    }

    #[test]
    fn a_throttled_create_is_repeated_only_if_it_was_refused() {
        let create = |error: &str| after(&format!("x.y: Creating...\nError: {error}\n\n  with x.y,\n"), 0);
        assert!(create("creating y: Throttling").is_ok());
        assert!(create("timeout while waiting for state to become 'success'").is_err());
        assert!(create("Throttling, and then: timeout while waiting for state to become 'success'").is_err());
        assert!(create("polling after CreateOrUpdate: unexpected status 429").is_err());
        assert!(create("creating y: retry quota exceeded, 0 available, 5 requested").is_err());
        assert!(create("creating y: StatusCode: 503, an operation is in progress").is_err());
    }

    #[test]
    fn a_timeout_of_the_providers_own_retries_is_retried_outside_a_create() {
        let error = "Error: timeout while waiting for state to become 'success'\n\n  with x.y,\n";
        assert!(after(&format!("x.y: Modifying... [id=1]\n{error}"), 0).is_ok());
    }

    #[test]
    fn the_delay_doubles_up_to_five_minutes() {
        let delays =
            [0, 1, 2, 5, 98].map(|retries| after("Error: Throttling\n", retries).unwrap().delay.as_secs());
        assert_eq!(delays, [10, 20, 40, 300, 300]);
    }
}
