//! The lock is free between two attempts. Another job may apply a newer commit then, which a retry would undo.

use crate::{
    engine::{
        args::VARIABLES,
        backend,
        client::CallLimits,
        snapshot::Snapshot,
        state::{self, Unusable},
    },
    process::session::Session,
    repair::remote::baseline,
    run::{EngineCall, Finished},
};

const UNREADABLE: &str = "the state cannot be read, so another job may change it unseen";

/// The state as the failed attempts have left it. Each error is a reason not to retry.
#[derive(Default)]
pub struct LeftState {
    /// `None` until it has been read.
    serial: Option<u64>,
}

impl LeftState {
    /// `call` is the apply as the next attempt would run it.
    pub fn note(
        &mut self,
        session: &mut Session,
        call: &EngineCall,
        failed: &Finished,
    ) -> Result<(), String> {
        // A plan that has failed on the way to a retry has written nothing.
        if failed.report.command.as_deref() == Some("plan") {
            return Ok(());
        }
        match serial(session, call) {
            Some(serial) => self.serial = Some(serial),
            None if failed.ledger.started_a_change() => return Err(UNREADABLE.to_owned()),
            // The backend may be what failed. If no attempt has got further, the retry is like a job that starts late.
            None => {}
        }
        Ok(())
    }

    pub fn check(&self, session: &mut Session, call: &EngineCall) -> Result<(), String> {
        let Some(left) = self.serial else { return Ok(()) };
        if serial(session, call).ok_or(UNREADABLE)? != left {
            return Err("another job has changed the state since this attempt".to_owned());
        }
        Ok(())
    }
}

/// Every write raises it. It is 0 while there is no state.
fn serial(session: &mut Session, call: &EngineCall) -> Option<u64> {
    let location = call.locate();
    if let Some(files) = location.files.first() {
        return match state::inspect(&files.input) {
            Ok(summary) => Some(summary.serial),
            Err(Unusable::Missing | Unusable::Empty) => Some(0),
            Err(_) => None,
        };
    }
    let variables = [location.planned_variables(), call.invocation.words_of(VARIABLES)].concat();
    let engine = call.client(&location, &variables, &session.id);
    let halt = session.halt();
    if halt.is_raised() {
        return None;
    }
    // Killing a pull that locks could leave its lock.
    let may_lock = backend::pull_may_lock(&location.backend.kind, &location.workspace);
    let limits = CallLimits { kill_on: (!may_lock).then(|| halt.clone()), ..CallLimits::default() };
    let pulled = session.run_in_thread(|| baseline::pull(&engine, &limits, &halt)).ok()?;
    Some(Snapshot::of(&pulled).ok()?.saved_serial().unwrap_or(0))
}
