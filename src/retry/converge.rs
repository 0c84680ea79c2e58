//! `--converge`: after a successful apply, a new plan must have nothing left to do.

use super::replan::{self, Planner, Replanned};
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
    let approved = planner.saved_plan();
    // Such an apply changes no resource, so it has nothing to converge on.
    if apply.invocation.value("invoke").is_some() || approved.is_some_and(Plan::only_invokes) {
        return report;
    }
    let replanned = replan::continued(apply)
        .and_then(|invocation| planner.invocation(session, &invocation, &|_| true))
        .and_then(|invocation| planner.plan(session, apply, invocation));
    let unproved = |why: &str| format!("The apply succeeded, but it is not known to have converged: {why}.");
    let (unsettled, text, plan_report) = match replanned {
        Ok(Replanned::Planned(_, false)) => return report,
        Ok(Replanned::Planned(file, true)) => {
            match replan::show(session, apply, &file).map(|plan| unsettled(&plan, approved)) {
                Ok(nothing) if nothing.is_empty() => return report,
                Ok(unsettled) => (unsettled, NOT_CONVERGED.to_owned(), None),
                Err(why) => (Vec::new(), unproved(&why), None),
            }
        }
        Ok(Replanned::Failed(finished)) => {
            (Vec::new(), unproved("the second plan did not finish"), Some(finished.report))
        }
        Err(why) => (Vec::new(), unproved(&why), None),
    };
    let (outcome, command) = (report.outcome, report.command.clone());
    let runs = [report].into_iter().chain(plan_report).collect();
    let mut report =
        Report { outcome, command, exit_code: Some(exit::NEEDS_PERSON), unsettled, ..Report::gather(runs) };
    report.add(Todo::coded("not-converged", text, None));
    report.with_needs_person()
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
