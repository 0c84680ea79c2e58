//! `--converge`: after a successful apply, a new plan must have nothing left to do.

use super::replan::{self, Blocked, Planner};
use crate::{
    engine::plan::Plan,
    exit,
    process::session::Session,
    run::EngineCall,
    rundir::format::report::{Report, Todo, Unsettled},
};
use std::collections::BTreeSet;

const NOT_CONVERGED: &str =
    "The apply succeeded but has not converged. Mend the configuration, or use ignore_changes.";

pub fn check(session: &mut Session, planner: &Planner, apply: &EngineCall, report: Report) -> Report {
    // Such an apply changes no resource, so it has nothing to converge on.
    if apply.invocation.value("invoke").is_some() || planner.saved_plan().is_some_and(Plan::only_invokes) {
        return report;
    }
    let unproved = |why: &str| format!("The apply succeeded, but it is not known to have converged: {why}.");
    let (unsettled, text, plan_report) = match plan_again(session, planner, apply) {
        Ok(nothing) if nothing.is_empty() => return report,
        Ok(unsettled) => (unsettled, NOT_CONVERGED.to_owned(), None),
        Err(Blocked::PlanFailed(finished)) => {
            (Vec::new(), unproved("the second plan did not finish"), Some(finished.report))
        }
        Err(Blocked::Unsafe(why)) => (Vec::new(), unproved(&why), None),
    };
    let (outcome, command) = (report.outcome, report.command.clone());
    let runs = [report].into_iter().chain(plan_report).collect();
    let mut report =
        Report { outcome, command, exit_code: Some(exit::NEEDS_PERSON), unsettled, ..Report::gather(runs) };
    report.add(Todo::coded("not-converged", text, None));
    report.with_needs_person()
}

fn plan_again(
    session: &mut Session,
    planner: &Planner,
    apply: &EngineCall,
) -> Result<Vec<Unsettled>, Blocked> {
    let invocation = planner.invocation(session, &replan::continued(apply)?, &|_| true)?;
    let (file, has_changes) = planner.plan(session, apply, invocation)?;
    if !has_changes {
        return Ok(Vec::new());
    }
    Ok(unsettled(&replan::show(session, apply, &file)?, planner.saved_plan()))
}

/// A saved plan does not show its targets, so only the addresses in it are judged.
fn unsettled(plan: &Plan, approved: Option<&Plan>) -> Vec<Unsettled> {
    let judged: Option<BTreeSet<&str>> =
        approved.map(|approved| approved.entries().iter().map(|entry| &*entry.address).collect());
    let resources =
        plan.changes().filter(|entry| judged.as_ref().is_none_or(|judged| judged.contains(&*entry.address)));
    let resources = resources.map(|entry| (entry.address.clone(), entry.action(), entry.attributes()));
    let outputs = plan
        .changed_outputs()
        .filter(|_| approved.is_none())
        .map(|(name, action)| (format!("output.{name}"), action, Vec::new()));
    resources
        .chain(outputs)
        .map(|(address, action, attributes)| Unsettled { address, action: action.to_owned(), attributes })
        .collect()
}
