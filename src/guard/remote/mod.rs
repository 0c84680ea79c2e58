//! Remote state and its lock, reached only through the engine.

pub mod lock;
mod read_back;
pub mod rescue;
mod snapshot;
mod verdict;

use super::{Context, Fate, Inventories, recover_command};
use crate::{
    ci::process_env,
    engine::{
        backend::{self, Backend},
        helper::Helper,
    },
    run::{
        Run,
        ledger::Ledger,
        report::{Report, State, StateAction},
    },
    sys::say::say,
};
use lock::Holding;
use snapshot::Snapshot;
use std::time::Duration;

/// The pauses before each try at a backend that fails.
const BACKOFF_SECONDS: [u64; 4] = [0, 1, 2, 4];
const LATE_WRITE: Duration = Duration::from_secs(5);

/// Notes what the state holds before an apply. Without that, rescued state is never pushed unasked.
pub fn take_baseline(run: &Run, variables: &[String]) {
    if let Ok(helper) = reach(run, variables)
        && let Ok(snapshot) = Snapshot::pull(&helper)
    {
        snapshot.store_as_baseline(run);
    }
}

/// A helper that reaches the very state that the run used, or why there is none.
pub fn reach(run: &Run, variables: &[String]) -> Result<Helper, String> {
    let remote = run.record.remote.as_ref().ok_or("the state is local")?;
    let helper = run.helper(variables);
    let initialised = Backend::of_data_dir(&helper.data_dir);
    let directory = helper.work_dir.display();
    if backend::runs_at_a_server(&remote.kind) {
        Err("HCP Terraform holds its state and lock".to_owned())
    } else if !remote.reachable {
        Err(format!("its saved plan is not known to use the backend that {directory} is initialised for"))
    } else if initialised.is_local() {
        Err(format!("{directory} is not initialised for the run's backend; run `init` there"))
    } else if initialised.fingerprint(&process_env) != remote.fingerprint {
        Err(format!("{directory} now uses another backend than the run did"))
    } else {
        Ok(helper)
    }
}

/// Pushes rescued state, then releases the lock. `None` when there is nothing to compare.
pub(super) fn settle(
    run: &mut Run,
    ledger: &Ledger,
    fate: &Fate,
    context: &Context,
    report: &mut Report,
) -> Option<Inventories> {
    let kind = run.record.remote.as_ref()?.kind.clone();
    if let Some(url) = ledger.remote_run.as_ref().filter(|_| backend::runs_at_a_server(&kind)) {
        if !fate.by_itself || run.record.ended.is_some_and(|ending| ending.stop.is_some()) {
            report.note(format!("The run may go on at the server: {url}"));
        }
        return None;
    }
    if !fate.saved && !run.record.progress.rescue_settled {
        rescue::take_copy(run, ledger, report);
    }
    let frees_itself = backend::frees_its_own_lock(&kind) || backend::runs_at_a_server(&kind);
    run.record.progress.lock_settled |= !fate.may_hold_lock || frees_itself;

    let helper = reach(run, &context.variables);
    if fate.may_have_died_saving && helper.is_ok() && !run.record.progress.losses_known {
        allow_for_a_late_write(run, context, report);
    }
    let trouble = match &helper {
        Ok(helper) => mend_with_backoff(run, ledger, helper, context, report),
        Err(cause) => Some(cause.clone()),
    };
    if let Some(cause) = trouble {
        explain(run, context, cause, report);
    }

    let before = Snapshot::baseline(run);
    let pulled = match &helper {
        Ok(helper) if fate.succeeded && context.fresh => {
            read_back::verify(helper, ledger, before.as_ref(), context, report)?
        }
        Err(cause) if fate.succeeded && context.fresh => {
            if read_back::is_due(ledger, context) && !backend::runs_at_a_server(&kind) {
                report.note(format!("The state could not be read back to check it: {cause}."));
            }
            return None;
        }
        _ if !ledger.started_a_change() => return None,
        Ok(helper) => Snapshot::pull(helper),
        Err(cause) => Err(cause.clone()),
    };
    Some(pulled.map(|now| {
        let serial = now.summary.as_ref().map(|summary| summary.serial);
        let kept = if serial.is_some() { StateAction::Kept } else { StateAction::None };
        report.state = State { action: report.state.action.max(kept), serial };
        (before.map(|before| before.objects), now.objects)
    }))
}

/// A backend can finish a write after the engine that sent it has died. Until then its objects look
/// untracked, and without the lock it would land on the next job's work. No pull can tell that it
/// has landed: an update looks the same before and after.
fn allow_for_a_late_write(run: &Run, context: &Context, report: &mut Report) {
    report.note("The engine may have died while saving. A backend can finish such a write later.");
    if run.record.ended.is_some() && !context.halt.is_raised() {
        say(format!("giving the engine's last write {}s to land.", LATE_WRITE.as_secs()));
        context.halt.wait(LATE_WRITE);
    }
}

/// Returns why the backend could not be worked with.
fn mend_with_backoff(
    run: &mut Run,
    ledger: &Ledger,
    helper: &Helper,
    context: &Context,
    report: &mut Report,
) -> Option<String> {
    let mut trouble = None;
    for seconds in &BACKOFF_SECONDS[..if rescue::is_pending(run) { 4 } else { 2 }] {
        if *seconds > 0 && context.halt.wait(Duration::from_secs(*seconds)) {
            break;
        }
        trouble = Some(mend(run, ledger, helper, context, report).err()?);
        if lacks_variables(run, context) {
            break;
        }
    }
    trouble
}

fn mend(
    run: &mut Run,
    ledger: &Ledger,
    helper: &Helper,
    context: &Context,
    report: &mut Report,
) -> Result<(), String> {
    if run.record.progress.lock_settled && !rescue::is_pending(run) {
        return Ok(());
    }
    let holding = lock::look(run, helper)?;
    if run.record.ended.is_none() && (holding == Holding::Ours || rescue::is_pending(run)) {
        let cause = "the run's death cannot be proved from here";
        if rescue::is_pending(run) {
            rescue::report_waiting(run, cause, None, report);
        }
        if holding == Holding::Ours {
            lock::report_unreleased(run, cause, None, report);
        }
        report.ask(
            "When you know that its processes are gone:",
            Some(recover_command(run, context, &["--assume-dead"])),
        );
        return Ok(());
    }
    if let Holding::Other(holder) = holding {
        lock::report_other(run, helper, &holder, report);
        if rescue::is_pending(run) {
            rescue::report_waiting(
                run,
                "the state is locked",
                Some(recover_command(run, context, &[])),
                report,
            );
        }
        return Ok(());
    }
    if rescue::is_pending(run) {
        match rescue::push(run, ledger, helper, &holding, context, report) {
            // Some `http` servers take a write only with the lock's ID, which only its taker can send.
            Err(cause)
                if holding == Holding::Ours
                    && ["lock", "409", "423"].iter().any(|word| cause.contains(word)) =>
            {
                lock::release(run, helper, report)?;
                return rescue::push(run, ledger, helper, &Holding::Free, context, report);
            }
            pushed => pushed?,
        }
    }
    if holding == Holding::Ours {
        lock::release(run, helper, report)?;
    }
    run.record.progress.lock_settled = run.record.ended.is_some();
    Ok(())
}

fn lacks_variables(run: &Run, context: &Context) -> bool {
    run.record.had_variables && context.variables.is_empty()
}

/// Says what is left undone, and how to have another go.
fn explain(run: &Run, context: &Context, cause: String, report: &mut Report) {
    let again = match lacks_variables(run, context) {
        true => {
            recover_command(run, context, &[]) + " -- -var=NAME=VALUE -var-file=FILE   # as the run had them"
        }
        false => recover_command(run, context, &[]),
    };
    if rescue::is_pending(run) {
        rescue::report_waiting(run, &cause, Some(again.clone()), report);
    }
    if !run.record.progress.lock_settled && run.record.locking {
        lock::report_unreleased(run, &cause, Some(again), report);
    }
}
