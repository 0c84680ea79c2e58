//! The state that an engine could not save, as a candidate for the backend.

use super::baseline;
use crate::{
    engine::{client::EngineClient, encryption, ledger::Ledger, snapshot::Snapshot, state},
    repair::{
        baseline_trust,
        push_decision::{self, PushDecision},
        writer::{Authorship, Candidate, Current, Outcome, Proposal},
    },
    rundir::{
        Run, RunFile,
        format::{
            finding::{Conflict, Obstacle, RepairAction},
            history::RunEvent,
        },
    },
};

pub struct Rescued<'a> {
    run: &'a Run,
    ledger: &'a Ledger,
    /// `None` if the run has none that can stand for the state that its engine read.
    baseline: Option<&'a Snapshot>,
    /// Not encrypted.
    bytes: Vec<u8>,
    pub snapshot: Snapshot,
}

impl<'a> Rescued<'a> {
    pub fn read(
        run: &'a Run,
        client: &EngineClient,
        ledger: &'a Ledger,
        baseline: Option<&'a Snapshot>,
    ) -> Result<Self, Obstacle> {
        let path = run.path(RunFile::Rescued);
        let bytes = state::read(&path).map_err(|why| Obstacle::file(&path, format_args!("it {why}")))?;
        let bytes = encryption::decrypt(client, bytes, &run.dir)?;
        let snapshot = Snapshot::of(&bytes).map_err(|why| Obstacle::file(&path, format_args!("it {why}")))?;
        let pulled = baseline::when_pulled(run);
        let baseline =
            baseline.filter(|baseline| baseline_trust::is_trusted(baseline, pulled, &snapshot, ledger));
        Ok(Self { run, ledger, baseline, bytes, snapshot })
    }
}

impl Candidate for Rescued<'_> {
    fn is_rebuilt(&self) -> bool {
        false
    }

    fn is_starting_state(&mut self, current: &Snapshot) -> Result<bool, Obstacle> {
        Ok(self.baseline.is_some_and(|baseline| current.is_unchanged_from(baseline)))
    }

    fn propose(&mut self, current: &Current, authorship: Authorship) -> Result<Proposal, Obstacle> {
        // Where a lock has no ID, as on `consul`, a state can count as the run's own after that lock was lost.
        let has_own_lock = authorship == Authorship::RunsOwn && self.run.history().lock_id.is_some();
        match push_decision::judge(
            self.baseline,
            &current.snapshot,
            &self.snapshot,
            self.ledger,
            has_own_lock,
        ) {
            PushDecision::Conflicts(conflict) => return Ok(Proposal::Refuse(conflict)),
            // With no baseline, nothing in the state would give away a job that had written during the run.
            PushDecision::Fits if self.baseline.is_none() && authorship != Authorship::RunsOwn => {
                return Ok(Proposal::Refuse(Conflict::BaselineUnknown));
            }
            PushDecision::Fits => return Ok(Proposal::Write(self.bytes.clone())),
            PushDecision::AlreadyThere => {}
            PushDecision::Overtaken => {
                let copy =
                    self.run.keep(RunFile::Rescued).map_err(|error| Obstacle::file(&self.run.dir, error))?;
                self.run.log(RunEvent::Did(RepairAction::RescueOvertaken { copy }));
            }
        }
        self.run.log(RunEvent::RescueSaved);
        Ok(Proposal::Nothing)
    }

    fn record(&mut self, outcome: Outcome) -> Result<(), Obstacle> {
        if outcome == Outcome::Written {
            self.run.log(RunEvent::Did(RepairAction::Pushed));
            self.run.log(RunEvent::RescueSaved);
        }
        Ok(())
    }
}
