//! The only calls that change a remote state or its lock. Each takes a proof from `next_step`, and
//! is logged before it is made.

use crate::{
    engine::{
        client::{CallLimits, EngineClient},
        look,
        state::Summary,
    },
    repair::{
        next_step::{PushProof, UnlockProof},
        options::RepairOptions,
    },
    rundir::{
        Run,
        format::{
            finding::{Obstacle, RepairAction},
            history::RunEvent,
        },
    },
};
use serde_json::value::{RawValue, to_raw_value};
use std::collections::BTreeMap;

/// A write that a signal has cut short may have happened, so only a new decision may repeat it.
fn once() -> CallLimits {
    CallLimits { repeatable: false, ..CallLimits::default() }
}

/// Another job may take over a run that is stored, so each write comes straight after a renewal of the lease.
fn renew_lease(run: &Run, options: &RepairOptions) -> Result<(), Obstacle> {
    let (id, leases) = (&run.record.id, &options.leases);
    let has_rivals = run.history().stored_in.is_some() && !leases.is_waived(id) && !options.assume_dead;
    if has_rivals || leases.holds(id) { leases.renew(id) } else { Ok(()) }
}

/// Never forced. `over` is the state that it was compared with.
pub fn push(
    run: &Run,
    client: &EngineClient,
    options: &RepairOptions,
    proof: PushProof,
    state: &[u8],
    over: Option<&Summary>,
) -> Result<(), Obstacle> {
    let state = with_serial(state, over.map_or(0, |summary| summary.serial) + 1)?;
    run.log_first(RunEvent::PushBegan { over: over.cloned() }).map_err(|_| Obstacle::LogNotSaved)?;
    renew_lease(run, options)?;
    if proof.is_under_own_lock() {
        client.call(&["state", "push", "-lock=false", "-"], &state, &once())?.into_result()?;
        return Ok(());
    }
    let earlier_call_is_open = run.history().locking_call_since.is_some();
    run.log_first(RunEvent::LockingCallBegan).map_err(|_| Obstacle::LogNotSaved)?;
    let reply = client.call(&["state", "push", "-lock=true", "-"], &state, &once())?;
    if !look::may_have_left_its_lock(&reply) && !earlier_call_is_open {
        run.log(RunEvent::LockingCallsCleared);
    }
    reply.into_result()?;
    Ok(())
}

pub fn unlock(
    run: &Run,
    client: &EngineClient,
    options: &RepairOptions,
    proof: UnlockProof,
) -> Result<(), Obstacle> {
    let id = proof.into_id();
    run.log_first(RunEvent::UnlockBegan { id: id.clone() }).map_err(|_| Obstacle::LogNotSaved)?;
    renew_lease(run, options)?;
    client.call(&["force-unlock", "-force", "--", &id], &[], &once())?.into_result()?;
    run.log(RunEvent::Did(RepairAction::Released { id }));
    run.log(RunEvent::LockGone);
    Ok(())
}

/// The engine pushes over any lower serial, and each failed write has raised the rescued one. With the
/// very next serial, it refuses the push if anyone has written since the comparison.
fn with_serial(state: &[u8], serial: u64) -> Result<Vec<u8>, Obstacle> {
    let rewrite = || -> serde_json::Result<Vec<u8>> {
        let serial = to_raw_value(&serial)?;
        let mut fields: BTreeMap<String, &RawValue> = serde_json::from_slice(state)?;
        fields.insert("serial".to_owned(), &serial);
        serde_json::to_vec(&fields)
    };
    rewrite().map_err(|_| Obstacle::other("the rescued state is not a JSON object"))
}
