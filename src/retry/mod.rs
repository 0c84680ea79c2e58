//! The user's engine command as a whole: its attempts, and then `--converge`.

mod approval;
mod converge;
mod decision;
mod next_call;
mod replan;
mod rivals;

use crate::{
    engine::args::Invocation,
    exit::Refusal,
    process::session::{Session, spoken},
    run::{EngineCall, Finished},
    rundir::format::report::{Attempt, Report},
    sys::say::say,
};
use approval::Done;
use decision::Situation;
use replan::{Blocked, Planner};
use rivals::LeftState;

const RETRIED: [&str; 5] = ["init", "plan", "apply", "destroy", "refresh"];
const DEFAULT_PARALLELISM: u32 = 10;

pub fn run(session: &mut Session, call: EngineCall) -> Result<Report, Refusal> {
    let root = session.announce(&[call.cwd.clone(), call.locate().work_dir])?;
    let retries = session.options.retries > 0 && RETRIED.contains(&&*call.invocation.command);
    let converges = session.options.converge && call.invocation.applies();
    let patterns = session.options.retry_pattern.iter().flatten().cloned().collect();
    let mut planner = Planner { root, patterns, approved: None };
    if retries || converges {
        planner.read_saved_plan(session, &call);
    }

    let first = call.run(session, &planner.root, &planner.patterns)?;
    let mut series = Series {
        planner: &planner,
        call,
        done: Done::default(),
        left: LeftState::default(),
        attempts: Vec::new(),
    };
    let mut report = if retries { series.retry_until_done(session, first) } else { first.report };
    if converges && report.exit_code == Some(0) {
        report = converge::check(session, &planner, &series.call, report);
    }
    if let Some(cause) = session.stop {
        report.stopped_by(cause);
    }
    Ok(Report { attempts: series.attempts, ..report })
}

/// The attempts at one command.
struct Series<'a> {
    planner: &'a Planner,
    /// The command as the next attempt would run it.
    call: EngineCall,
    done: Done,
    left: LeftState,
    attempts: Vec<Attempt>,
}

impl Series<'_> {
    /// Returns one report for all attempts, which ends as the last one did.
    fn retry_until_done(&mut self, session: &mut Session, mut last: Finished) -> Report {
        let mut reports = Vec::new();
        loop {
            let (run, exit_code) = (last.report.run.clone(), last.report.exit_code);
            self.attempts.push(Attempt { run, exit_code, decision: None });
            if last.end.is_none_or(|end| end.succeeded()) {
                break;
            }
            let next = match self.try_again(session, &last) {
                Ok(finished) => finished,
                Err(Blocked::PlanFailed(finished)) => *finished,
                Err(Blocked::Unsafe(why)) => {
                    self.tell(format!("not retrying: {why}."));
                    break;
                }
            };
            reports.push(last.report);
            last = next;
        }
        if reports.is_empty() {
            return last.report;
        }
        let Report { outcome, exit_code, state, .. } = last.report.clone();
        reports.push(last.report);
        let command = Some(self.call.invocation.command.clone());
        Report { outcome, exit_code, state, command, ..Report::gather(reports) }
    }

    fn try_again(&mut self, session: &mut Session, failed: &Finished) -> Result<Finished, Blocked> {
        self.done.add(&failed.ledger);
        let saved_plan_has_actions =
            self.planner.saved_plan().is_some_and(|plan| plan.first_action().is_some());
        let situation = Situation {
            retries_so_far: self.attempts.len() as u32 - 1,
            stopping: session.stop.is_some(),
            applies_actions: self.call.invocation.applies()
                && (failed.ledger.has_actions || saved_plan_has_actions),
            time_left: session.time_left(),
            jitter: fastrand::f64(),
        };
        let retry = decision::decide(&session.options, failed, &situation)?;

        self.call = self.call.with(replan::continued(&self.call)?);
        let applies = self.call.invocation.applies();
        if applies {
            self.left.note(session, &self.call, failed)?;
        }
        let mut slower = String::new();
        if retry.throttled && self.call.invocation.command != "init" {
            slower = format!(" with -parallelism={}", halve_parallelism(&mut self.call.invocation));
        }
        let (number, most) = (self.attempts.len(), session.options.retries);
        self.tell(format!("retry {number} of {most} in {}{slower} ({}).", spoken(retry.delay), retry.reason));
        if !session.pause(retry.delay) {
            return Err(Blocked::Unsafe("a stop was requested".to_owned()));
        }

        let mut next = next_call::prepare(session, self.planner, &self.call, &self.done)?;
        if applies {
            self.left.check(session, &self.call)?;
            // Behind another job in the queue, it would meet a state that has not been checked.
            next.invocation.remove("lock-timeout", |_| true);
        }
        next.run(session, &self.planner.root, &self.planner.patterns)
            .map_err(|refusal| refusal.message.into())
    }

    /// Prints a decision, and keeps it with the attempt that it followed.
    fn tell(&mut self, line: String) {
        say("retry-decision", &line);
        if let Some(attempt) = self.attempts.last_mut() {
            attempt.decision = Some(match attempt.decision.take() {
                Some(earlier) => format!("{earlier} Then {line}"),
                None => line,
            });
        }
    }
}

/// Returns the new value.
fn halve_parallelism(invocation: &mut Invocation) -> u32 {
    let given = invocation.value("parallelism").and_then(|text| text.parse().ok());
    let half = (given.unwrap_or(DEFAULT_PARALLELISM) / 2).max(1);
    invocation.set("parallelism", half.to_string());
    half
}
