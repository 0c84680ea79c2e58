//! Plans again, quietly, as an apply was planned: the same variables, targets, mode and state.

use crate::{
    engine::{
        address,
        args::{Invocation, VARIABLES},
        client::CallLimits,
        location::OTHER_BACKEND,
        plan::Plan,
    },
    process::session::Session,
    run::{EngineCall, Finished},
    rundir::root::Root,
    sys::files::{self, Durability},
};
use regex_lite::Regex;
use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

const SHARED_WITH_PLAN: &[&str] = &[
    "state",
    "var",
    "var-file",
    "target",
    "target-file",
    "exclude",
    "exclude-file",
    "replace",
    "destroy",
    "refresh",
    "refresh-only",
    "parallelism",
    "lock",
    "lock-timeout",
    "no-color",
];

/// A saved plan, as it was before any of it was applied.
pub struct Approved {
    pub plan: Plan,
    mode_flag: Option<&'static str>,
}

pub struct Planner {
    pub root: Root,
    pub patterns: Arc<[Regex]>,
    /// `None` unless a saved plan is being applied.
    pub approved: Option<Result<Approved, String>>,
}

/// Why a plan could not be made, or the next attempt did not start.
pub enum Blocked {
    /// For a retry, this counts as the attempt.
    PlanFailed(Box<Finished>),
    Unsafe(String),
}

impl From<String> for Blocked {
    fn from(why: String) -> Self {
        Self::Unsafe(why)
    }
}

impl Planner {
    pub fn read_saved_plan(&mut self, session: &mut Session, call: &EngineCall) {
        let location = call.locate();
        let Some(path) = location.saved_plan else { return };
        let plan = if location.other_backend {
            // The engine applies it to its own backend, but would make a new plan for the directory's.
            Err(OTHER_BACKEND.to_owned())
        } else {
            show(session, call, &path).map_err(|why| format!("the saved plan cannot be read: {why}"))
        };
        let mode_flag = location.mode.flag();
        // An encrypted plan, or one from 0.12, does not tell its mode.
        let mode_of = |plan: &Plan| mode_flag.or(plan.destroys_everything().then_some("-destroy"));
        self.approved = Some(plan.map(|plan| Approved { mode_flag: mode_of(&plan), plan }));
    }

    pub fn approved(&self) -> Result<Option<&Approved>, String> {
        self.approved.as_ref().map(Result::as_ref).transpose().map_err(String::clone)
    }

    /// The saved plan that is being applied, if there is one and it could be read.
    pub fn saved_plan(&self) -> Option<&Plan> {
        self.approved.as_ref()?.as_ref().ok().map(|approved| &approved.plan)
    }

    /// The `plan` that matches an apply. It replaces nothing in `replaced` a second time.
    pub fn invocation(
        &self,
        session: &Session,
        apply: &Invocation,
        replaced: &dyn Fn(&str) -> bool,
    ) -> Result<Invocation, String> {
        let mut plan = apply.derive("plan", SHARED_WITH_PLAN);
        let mut words = vec!["-input=false".to_owned(), "-detailed-exitcode".to_owned()];
        words.extend((apply.command == "destroy").then(|| "-destroy".to_owned()));
        match self.approved()? {
            Some(approved) => {
                // Not on the command line, which every user of the machine can read.
                let file = session.scratch()?.join("approved.tfvars.json");
                files::write_private(&file, approved.plan.variable_file().as_bytes(), Durability::Kill)
                    .map_err(|error| error.to_string())?;
                plan.add("var-file", file.to_string_lossy());
                words.extend(approved.mode_flag.map(str::to_owned));
                let asked_for = approved.plan.changes().filter(|entry| entry.is_replaced_on_request());
                asked_for.for_each(|entry| plan.add("replace", &entry.address));
            }
            // Before 0.15, the operand can be the configuration's directory.
            None => plan.operands.clone_from(&apply.operands),
        }
        plan.remove("replace", |name| replaced(&address::canonical(name)));
        Ok(plan.with_words(words))
    }

    /// Returns the plan's file, and whether it has changes.
    pub fn plan(
        &self,
        session: &mut Session,
        like: &EngineCall,
        mut invocation: Invocation,
    ) -> Result<(PathBuf, bool), Blocked> {
        let file = session.scratch()?.join("next.tfplan");
        invocation.add("out", file.to_string_lossy());
        let mut call = like.with(invocation);
        call.quiet = true;
        let finished = call.run(session, &self.root, &self.patterns).map_err(|refusal| refusal.message)?;
        match finished.end.filter(|end| end.succeeded() && session.stop.is_none()) {
            Some(end) => Ok((file, end.exit_code != 0)),
            None => Err(Blocked::PlanFailed(Box::new(finished))),
        }
    }
}

pub fn show(session: &mut Session, call: &EngineCall, plan: &Path) -> Result<Plan, String> {
    let client = call.client(&call.locate(), &call.invocation.words_of(VARIABLES), &session.id);
    let limits = CallLimits { kill_on: Some(session.halt()), ..CallLimits::default() };
    let show = || client.call(&["show", "-json", &plan.to_string_lossy()], &[], &limits);
    Plan::parse(&session.run_in_thread(show)?.into_json()?)
}

/// The same command, starting from the state that it has written.
pub fn continued(call: &EngineCall) -> Result<Invocation, String> {
    let (mut next, location) = (call.invocation.clone(), call.locate());
    if let Some(pipe) = call.piped_file(&location) {
        return Err(format!("the file {pipe} cannot be read a second time"));
    }
    if let Some(output) = next.value("state-out").filter(|_| !location.files.is_empty()).map(str::to_owned) {
        next.set("state", output);
    }
    Ok(next)
}
