//! Calls of the engine that read a run's remote state or its lock.

use super::{
    Run, StateId,
    format::{finding::Obstacle, history::RunEvent},
};
use crate::engine::{
    backend::{Backend, Look},
    client::{CallLimits, EngineClient},
    failure::FailureKind,
    look::Sighting,
    snapshot::Snapshot,
};

/// A client that reaches the very state that the run used, or why there is none.
pub fn client_for_run(run: &Run, variables: &[String]) -> Result<EngineClient, Obstacle> {
    let remote = run.record.remote.as_ref().ok_or(Obstacle::StateNotInPlace)?;
    let client = run.client(variables);
    let initialised = Backend::of_data_dir(&client.data_dir).in_directory(&client.work_dir);
    let directory = client.work_dir.clone();
    if !remote.reachable {
        Err(Obstacle::PlanForAnotherBackend { directory })
    } else if initialised.is_local() {
        Err(Obstacle::NotInitialised { directory })
    } else if !StateId::in_backend(Some(&initialised), &client.workspace).is_remote_state_of(&run.record) {
        Err(Obstacle::AnotherBackend { directory })
    } else {
        Ok(client)
    }
}

pub fn pull(client: &EngineClient, limits: &CallLimits) -> Result<Snapshot, Obstacle> {
    Ok(Snapshot::of(&client.pull_with(limits)?)?)
}

/// Asks who holds the lock, in the backend's own way.
pub fn look(run: &Run, client: &EngineClient, limits: &CallLimits) -> Sighting {
    let way = run.record.backend().map_or(Look::Impossible, |backend| backend.look);
    look_by(way, run, client, limits)
}

/// The same once the engine has gone, which may have left a lock that only asking for it can show.
pub fn look_afterwards(run: &Run, client: &EngineClient, limits: &CallLimits) -> Sighting {
    let sighting = look(run, client, limits);
    if sighting == Sighting::Free && run.record.backend().is_some_and(|backend| backend.lock_may_lack_holder)
    {
        return look_by(Look::Probe, run, client, limits);
    }
    sighting
}

/// A probe takes a lock that is free, so the run's log says when one began, until it is known to have left none.
fn look_by(way: Look, run: &Run, client: &EngineClient, limits: &CallLimits) -> Sighting {
    if !way.may_take_the_lock() {
        return client.look(way, limits);
    }
    let earlier_call_is_open = run.history().locking_call_since.is_some();
    run.log(RunEvent::LockingCallBegan);
    let sighting = client.look(way, limits);
    let left_no_lock = match &sighting {
        Sighting::Free | Sighting::Held(_) => true,
        Sighting::Failed(failure) => matches!(
            failure.kind,
            FailureKind::Credentials
                | FailureKind::LeaseWithoutHolder
                | FailureKind::NeedsVariables
                | FailureKind::NotInitialised
        ),
    };
    if left_no_lock && !earlier_call_is_open {
        run.log(RunEvent::LockingCallsCleared);
    }
    sighting
}
