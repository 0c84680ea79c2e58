//! Makes the call for a retry. An apply is planned once more first, to see that it would do no harm.

use super::{
    approval::Done,
    replan::{self, Blocked, Planner},
};
use crate::{engine::address, process::session::Session, run::EngineCall};

pub fn prepare(
    session: &mut Session,
    planner: &Planner,
    call: &EngineCall,
    done: &Done,
) -> Result<EngineCall, Blocked> {
    let approved = planner.approved()?;
    if call.invocation.applies() && call.invocation.is_on("concise") && !call.invocation.is_on("json") {
        return Err(Blocked::Unsafe(
            "with -concise it is not known what the failed attempt created".to_owned(),
        ));
    }
    let mut next = call.clone();
    let has_replacements = call.invocation.applies() && done.replacements_left().next().is_some();
    if approved.is_none() && done.created.is_empty() && !has_replacements {
        return Ok(next);
    }

    let is_replaced = |name: &str| done.created.contains(name);
    let whole = planner.invocation(session, &call.invocation, &is_replaced)?;
    let (mut file, _) = planner.plan(session, call, whole.clone())?;
    let new_plan = replan::show(session, call, &file)?;
    let Some(approved) = approved else {
        done.check_harmless(&new_plan)?;
        next.invocation.remove("replace", |name| is_replaced(&address::canonical(name)));
        return Ok(next);
    };

    // Targets leave outputs out of date, so they are for when the whole plan has more than was approved.
    if let Err(why) = done.check_approved(&approved.plan, &new_plan) {
        let left: Vec<_> = approved.plan.changes().filter(|entry| done.leaves(entry)).collect();
        if left.is_empty() {
            return Err(Blocked::Unsafe(why));
        }
        let mut narrow = whole;
        for entry in left {
            narrow.add("target", &entry.address);
        }
        (file, _) = planner.plan(session, call, narrow)?;
        done.check_approved(&approved.plan, &replan::show(session, call, &file)?)?;
    }
    next.invocation.operands = vec![file.to_string_lossy().into_owned()];
    Ok(next)
}
