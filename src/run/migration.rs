//! Step 2 for an `init` that moves the state to another backend.
//!
//! Runs are found by their backend, so none would stand in the way once the state has moved. The state may therefore
//! move only if an apply could start in each of its workspaces.

use super::{admit, finished::never_started, resolve::NewRun, storing::RunStore};
use crate::{
    ci::process_env,
    engine::{client::CallLimits, failure::Failure, migration},
    exit::Refusal,
    process::session::Session,
    store,
    sys::{files, say::say},
};
use std::collections::BTreeSet;

pub fn admit(session: &mut Session, init: &NewRun) -> Result<(), Refusal> {
    let is_opentofu = || init.engine().is_ok_and(|engine| engine.is_opentofu);
    if !init.call.is_typed()
        || !migration::moves_state(&init.call.invocation, &init.location, &process_env, is_opentofu)
    {
        return Ok(());
    }
    let command = init.record.command.clone();
    session.report_at_deadline = Some(Box::new(move || never_started(&command)));
    let admitted = workspaces(session, init).iter().try_for_each(|name| admit_workspace(session, init, name));
    session.report_at_deadline = None;
    admitted
}

/// Each workspace that may have a run, here or in the store.
fn workspaces(session: &mut Session, init: &NewRun) -> BTreeSet<String> {
    let (location, backend) = (&init.location, &init.location.backend);
    let mut names = BTreeSet::from(["default".to_owned(), location.workspace.clone()]);
    if backend.is_local() {
        let directory = backend.setting("workspace_dir").unwrap_or("terraform.tfstate.d");
        names.extend(files::names_in(&location.work_dir.join(directory)));
        return names;
    }
    for run in init.root.open_runs() {
        if run.record.remote.is_some_and(|remote| remote.kind == backend.kind) {
            names.insert(run.record.workspace);
        }
    }
    if session.options.store.is_some() {
        let limits = CallLimits { kill_on: Some(session.halt()), ..CallLimits::default() };
        let listed = session.scratch().map_err(Failure::other).and_then(|scratch| {
            session.run_in_thread(|| migration::workspaces(&init.client(), &scratch, &limits))
        });
        match listed {
            Ok(listed) => names.extend(listed),
            Err(_) if session.stop.is_some() => {}
            Err(failure) => say(
                "store-not-searched",
                format!("the store is not searched for runs in other workspaces: {failure}."),
            ),
        }
    }
    names
}

fn admit_workspace(session: &mut Session, init: &NewRun, workspace: &str) -> Result<(), Refusal> {
    if session.stop.is_some() {
        return Ok(());
    }
    let mut call = init.call.clone();
    call.invocation = call.invocation.derive("apply", &["var", "var-file", "lock-timeout"]);
    call.environment.push(("TF_WORKSPACE", workspace.to_owned()));
    let mut apply = NewRun::resolve(&call, session, init.root);
    apply.is_made_up = true;

    // In each fresh checkout, `init` goes from a local state that does not exist to the project's backend.
    let has_stored_local_state = apply.location.files.iter().any(|files| files.input.exists())
        && !session.options.store.as_deref().is_some_and(store::is_auto);
    let opened = if apply.location.uses_remote_state || has_stored_local_state {
        RunStore::open(session, &apply)
    } else {
        Ok(None)
    };
    let mut admitted =
        opened.and_then(|mut store| admit::deal_with_earlier_runs(session, &apply, &mut store));
    // A job that only runs `init` may have no way into the store. The runs on this machine still count.
    if let Err(refusal) = &admitted
        && refusal.reason == "store-unusable"
    {
        say("store-not-searched", &refusal.message);
        admitted = admit::deal_with_earlier_runs(session, &apply, &mut None);
    }
    admitted.map_err(|refusal| {
        let message = format!(
            "the state is not migrated, because an apply could not start in its workspace {workspace}. If you have \
             changed the backend block, put it back while you deal with this:\n{}",
            refusal.message
        );
        Refusal { message, ..refusal }
    })
}
