//! A run's journal as a candidate for its state. The state that it gives depends on the one that is there.

use super::{
    options::RepairPurpose,
    writer::{Authorship, Candidate, Current, Outcome, Proposal},
};
use crate::{
    engine::snapshot::Snapshot,
    journal::{Merged, Replay, Writer},
    rundir::{
        Run,
        format::{
            finding::{Finding, JournalFinding, Obstacle},
            history::RunEvent,
            report::Change,
        },
    },
};
use std::collections::BTreeSet;

pub struct Rebuilt<'a> {
    run: &'a Run,
    replay: &'a Replay<'a>,
    purpose: RepairPurpose,
    /// The changes in the last proposal.
    changes: Vec<Change>,
    /// Why that proposal was not written, if that is for a person to know.
    pub finding: Option<Finding>,
}

impl<'a> Rebuilt<'a> {
    pub fn new(run: &'a Run, replay: &'a Replay<'a>, purpose: RepairPurpose) -> Self {
        Self { run, replay, purpose, changes: Vec::new(), finding: None }
    }

    /// `None` if `saved` is someone else's work.
    fn merge(&self, saved: &[u8], authorship: Authorship) -> Option<Merged> {
        let lineage = new_lineage();
        if !self.run.history().journal.is_refused {
            let over = |writer| self.replay.over(saved, writer, &lineage);
            let merged = match authorship {
                Authorship::StartingState | Authorship::RunsOwn => over(Writer::ThisRun),
                Authorship::Watched => over(Writer::Unknown).and_then(|_| over(Writer::ThisRun)),
                Authorship::Unproved => over(Writer::Unknown),
            };
            match merged {
                Ok(merged) => return Some(merged),
                Err(changed) => self.run.log(RunEvent::JournalRefused { at: changed.at }),
            }
        }
        if self.purpose == RepairPurpose::RecoverAndImport {
            self.replay.add_missing(saved, &lineage).ok()
        } else {
            None
        }
    }
}

impl Candidate for Rebuilt<'_> {
    fn is_rebuilt(&self) -> bool {
        true
    }

    fn is_starting_state(&mut self, current: &Snapshot) -> Result<bool, Obstacle> {
        Ok(current.is_unchanged_from(&Snapshot::of(self.replay.starting_state())?))
    }

    fn propose(&mut self, current: &Current, authorship: Authorship) -> Result<Proposal, Obstacle> {
        let Some(merged) = self.merge(&current.bytes, authorship) else { return Ok(Proposal::Nothing) };
        let Some(state) = merged.state else {
            self.run.log(RunEvent::JournalWritten);
            return Ok(Proposal::Nothing);
        };
        self.changes =
            merged.recovered.iter().map(|(address, action)| Change::new(address, *action, None)).collect();
        Ok(Proposal::Write(state))
    }

    fn record(&mut self, outcome: Outcome) -> Result<(), Obstacle> {
        match outcome {
            Outcome::Withheld => {
                let addresses: BTreeSet<_> =
                    self.changes.iter().map(|change| change.address.clone()).collect();
                let addresses = addresses.into_iter().collect();
                self.finding = Some(Finding::Journal(JournalFinding::Withheld { addresses }));
            }
            Outcome::Unloadable(why) => {
                self.finding = Some(Finding::Journal(JournalFinding::Unloadable { why }))
            }
            Outcome::AboutToWrite => {
                let began = RunEvent::JournalWriteBegan(self.changes.clone());
                self.run.log_first(began).map_err(|_| Obstacle::LogNotSaved)?;
            }
            Outcome::Written => self.run.log(RunEvent::JournalWritten),
        }
        Ok(())
    }
}

/// A random UUID, as the engine makes for a first state.
fn new_lineage() -> String {
    let digits = format!("{:032x}", fastrand::u128(..));
    [&digits[..8], &digits[8..12], &digits[12..16], &digits[16..20], &digits[20..]].join("-")
}
