//! Makes the call for a retry. An apply is planned once more first, to see that it would do no harm.

use super::{
    approval::Done,
    replan::{self, Planner, Replanned},
};
use crate::{
    engine::{address, args::Invocation, plan::Plan},
    process::session::Session,
    run::{EngineCall, Finished},
};
use std::path::PathBuf;

/// Why the next attempt did not start.
pub enum Blocked {
    /// Its plan failed, which counts as the attempt.
    PlanFailed(Box<Finished>),
    Unsafe(String),
}

impl From<String> for Blocked {
    fn from(why: String) -> Self {
        Self::Unsafe(why)
    }
}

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
    let (mut file, new_plan) = plan(session, planner, call, whole.clone())?;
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
        let (narrow_file, narrow_plan) = plan(session, planner, call, narrow)?;
        done.check_approved(&approved.plan, &narrow_plan)?;
        file = narrow_file;
    }
    next.invocation.operands = vec![file.to_string_lossy().into_owned()];
    Ok(next)
}

fn plan(
    session: &mut Session,
    planner: &Planner,
    call: &EngineCall,
    invocation: Invocation,
) -> Result<(PathBuf, Plan), Blocked> {
    match planner.plan(session, call, invocation)? {
        Replanned::Failed(finished) => Err(Blocked::PlanFailed(finished)),
        Replanned::Planned(file, _) => {
            let plan = replan::show(session, call, &file)?;
            Ok((file, plan))
        }
    }
}
