//! A backend as a state's home. These are the only calls that change a remote state or its lock. Each takes a proof
//! from `next_step`, and is logged before it is made.

use crate::{
    engine::{
        client::{CallLimits, EngineClient},
        load,
        look::{self, Sighting},
        snapshot::Snapshot,
        state::Unusable,
    },
    lock::owner::{self, LockOwner},
    repair::{
        next_step::{PushProof, UnlockProof},
        options::RepairOptions,
        writer::{Current, StateHome},
    },
    report::{
        assess::{RunEvidence, StateView},
        duplicates,
    },
    rundir::{
        Run, client,
        format::{
            finding::{Obstacle, RepairAction},
            history::{Assessment, RunEvent},
        },
        transcript,
    },
};
use serde_json::value::{RawValue, to_raw_value};
use std::collections::BTreeMap;

pub struct BackendHome<'a> {
    pub run: &'a Run,
    pub client: &'a EngineClient,
    pub known: &'a RunEvidence<'a>,
    pub options: &'a RepairOptions,
    pub baseline: Option<&'a Snapshot>,
}

impl StateHome for BackendHome<'_> {
    fn read(&mut self) -> Result<Current, Obstacle> {
        let bytes = self.client.pull()?;
        Ok(Current { snapshot: Snapshot::of(&bytes)?, bytes, is_runs_own: false })
    }

    fn try_loading(&mut self, state: &[u8]) -> Result<Option<String>, Obstacle> {
        Ok(load::complaint(self.client, state, &self.run.dir)?)
    }

    /// Never forced.
    fn write(&mut self, state: &[u8], over: &Snapshot, proof: PushProof) -> Result<(), Obstacle> {
        let state = with_serial(state, over.serial().unwrap_or(0) + 1)?;
        // A state that is replaced on a person's word does not thereby become one that is known to be the run's.
        self.prepare(RunEvent::PushBegan { over: self.run.history().last_own_state })?;
        if proof.is_under_own_lock() {
            self.client.call(&["state", "push", "-lock=false", "-"], &state, &once())?.into_result()?;
            return Ok(());
        }
        let earlier_call_is_open = self.run.history().locking_call_since.is_some();
        self.run.log_first(RunEvent::LockingCallBegan).map_err(|_| Obstacle::LogNotSaved)?;
        let reply = self.client.call(&["state", "push", "-lock=true", "-"], &state, &once())?;
        if !look::may_have_left_its_lock(&reply) && !earlier_call_is_open {
            self.run.log(RunEvent::LockingCallsCleared);
        }
        reply.into_result()?;
        Ok(())
    }

    fn look(&mut self) -> Result<LockOwner, Obstacle> {
        let history = self.run.history();
        match client::look_afterwards(self.run, self.client, &CallLimits::default()) {
            Sighting::Free => Ok(LockOwner::Nobody),
            Sighting::Held(holder) => {
                let now = jiff::Timestamp::now();
                // An engine that has printed progress had its lock by its last line.
                let last_line =
                    if self.known.ledger.working { transcript::last_written(self.run) } else { None };
                let taken_by = last_line.or(history.seen_dead_at).unwrap_or(now);
                Ok(owner::owner(&self.run.record, &history, holder, taken_by, now))
            }
            Sighting::Failed(failure) => Err(failure.into()),
        }
    }

    /// A state that cannot be read may lack all that the run created.
    fn needs_its_lock(&mut self, state: Option<&Snapshot>) -> bool {
        let now = state.map(|state| state.objects.clone()).unwrap_or_default();
        let before = self.baseline.map(|baseline| baseline.objects.clone());
        let (history, mut assessment) = (self.run.history(), Assessment::default());
        RunEvidence { history: &history, ..*self.known }
            .assess_losses(StateView::Read { before, now }, &mut assessment);
        duplicates::are_possible(&assessment.losses)
    }

    fn unlock(&mut self, proof: UnlockProof) -> Result<(), Obstacle> {
        let id = proof.into_id();
        self.prepare(RunEvent::UnlockBegan { id: id.clone() })?;
        self.client.call(&["force-unlock", "-force", "--", &id], &[], &once())?.into_result()?;
        self.run.log(RunEvent::Did(RepairAction::Released { id }));
        Ok(())
    }
}

impl BackendHome<'_> {
    /// Logs a write that is about to be made. Another job may take over a run that is stored, so the write comes
    /// straight after a renewal of the lease.
    fn prepare(&self, event: RunEvent) -> Result<(), Obstacle> {
        self.run.log_first(event).map_err(|_| Obstacle::LogNotSaved)?;
        let (id, leases) = (&self.run.record.id, &self.options.leases);
        let is_stored = self.run.history().stored_in.is_some();
        let has_rivals = is_stored && !leases.is_waived(id) && !self.options.assume_dead;
        if has_rivals || leases.holds(id) { leases.renew(id) } else { Ok(()) }
    }
}

/// A write that a signal has cut short may have happened, so only a new decision may repeat it.
fn once() -> CallLimits {
    CallLimits { repeatable: false, ..CallLimits::default() }
}

/// The engine pushes over any lower serial, and each failed write has raised the rescued one. With the
/// very next serial, it refuses the push if anyone has written since the comparison.
fn with_serial(state: &[u8], serial: u64) -> Result<Vec<u8>, Unusable> {
    let rewrite = || -> serde_json::Result<Vec<u8>> {
        let serial = to_raw_value(&serial)?;
        let mut fields: BTreeMap<String, &RawValue> = serde_json::from_slice(state)?;
        fields.insert("serial".to_owned(), &serial);
        serde_json::to_vec(&fields)
    };
    rewrite().map_err(|_| Unusable::NotState("it is not an object".to_owned()))
}
