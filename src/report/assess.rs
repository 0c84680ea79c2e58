//! What a run has lost, from its ledger and from what is known of its state.

use crate::{
    engine::{args::Role, inventory::Inventory, ledger::Ledger, output::ProblemKind},
    rundir::format::{
        engine_end::EngineEnd,
        finding::{BlindSpot, Finding, Obstacle},
        history::{Assessment, Death, History},
        losses::{Evidence, Losses},
        record::Record,
    },
};

pub enum StateView {
    /// No change was started, or the engine saved them all.
    NothingToCompare,
    /// The run's objects and state are at a server, where this machine cannot follow them.
    Elsewhere,
    Read {
        before: Option<Inventory>,
        now: Inventory,
    },
    Unread(Obstacle),
}

/// What is known of a run, beside its state.
pub struct RunEvidence<'a> {
    pub record: &'a Record,
    pub history: &'a History,
    pub ledger: &'a Ledger,
    pub end: EngineEnd,
    pub output_lost: bool,
    /// Nobody else has had the time to write the state.
    pub right_after_exit: bool,
}

impl RunEvidence<'_> {
    /// Fills in the assessment's losses, and the reasons why they may not be all.
    pub fn assess_losses(&self, view: StateView, assessment: &mut Assessment) {
        let earlier = self.history.known_losses();
        let journal = &self.history.journal;
        let saved =
            self.end.saved() || self.history.rescue_saved || (journal.is_written && !journal.is_refused);
        let evidence = Evidence {
            ended_by_itself: self.end.exited_normally(),
            fresh: self.right_after_exit,
            unsaved: !saved,
            ..Evidence::default()
        };
        let is_dead = self.history.death.is_some();
        (assessment.losses, assessment.losses_known) = match (view, earlier) {
            (StateView::NothingToCompare, _) => (Losses::default(), is_dead),
            (StateView::Elsewhere, _) => (Losses::default(), false),
            (StateView::Read { before, now }, _) => {
                let losses = Losses::find(
                    self.ledger,
                    Evidence { now: Some(&now), before: before.as_ref(), ..evidence },
                );
                match earlier {
                    Some(earlier) => (losses.limited_to(earlier), true),
                    None => (losses, is_dead),
                }
            }
            (StateView::Unread(_), Some(earlier)) => (earlier.clone(), true),
            (StateView::Unread(obstacle), None) => {
                let mut losses = Losses::find(self.ledger, evidence);
                if saved {
                    losses
                        .uncertain
                        .retain(|it| self.ledger.open.contains_key(&(it.address.clone(), it.action)));
                } else if !self.ledger.created.is_empty() {
                    assessment.findings.push(Finding::Incomplete(BlindSpot::StateUnread(obstacle)));
                }
                (losses, false)
            }
        };
        // A provider may store another id than the one that it printed.
        assessment.losses.untracked.retain(|object| !self.history.imported.contains(object));
        assessment.findings.extend(self.blind_spots().into_iter().map(Finding::Incomplete));
    }

    /// Why the ledger may have missed something that the state has missed too.
    pub fn blind_spots(&self) -> Vec<BlindSpot> {
        let Self { record, ledger, end, .. } = self;
        let stopped = ledger.interrupted || self.history.stop.is_some();
        let mut spots = Vec::new();
        if record.applies() && !self.runs_at_a_server() && !end.succeeded() {
            let unclear = ledger.problems.iter().any(|problem| problem.unclear);
            if record.concise && (!end.saved() || stopped || unclear) {
                spots.push(BlindSpot::Concise);
            }
            if self.output_lost && !ledger.saw(ProblemKind::LockRefused) {
                spots.push(BlindSpot::OutputLost);
            }
            if self.history.nothing_written_ahead && self.history.death == Some(Death::LeaseRanOut) {
                spots.push(BlindSpot::EndNotStored);
            }
        }
        if record.role == Role::Unguarded && record.command == "test" && (stopped || !end.exited_normally()) {
            spots.push(BlindSpot::Test);
        }
        spots
    }

    /// In local execution mode the engine prints no run's address, and works as on any other backend.
    pub fn runs_at_a_server(&self) -> bool {
        self.record.backend().is_some_and(|backend| backend.may_run_at_a_server)
            && self.ledger.remote_run.is_some()
    }

    /// Whether applying the run's saved plan again could create objects twice.
    pub fn has_spent_its_plan(&self) -> bool {
        let may_have_changed = self.ledger.started_a_change() || !self.blind_spots().is_empty();
        self.record.plan.is_some() && !self.end.succeeded() && may_have_changed
    }
}
