//! The sum behind every report. Each change that began is either accounted for or listed, and wherever the
//! list of changes may itself be short, that is a blind spot. Only a sum with no blind spot is `checked`.

use super::{compare::Evidence, duplicates, failed_calls::FailedCalls};
use crate::{
    engine::{
        args::Role,
        inventory::Inventory,
        ledger::Ledger,
        output::{Action, ProblemKind},
    },
    rundir::format::{
        engine_end::EngineEnd,
        finding::{BlindSpot, Finding, Obstacle},
        history::{Assessment, Death, History},
        losses::Losses,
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
    /// The run had a journal to its end, so every create that reached a provider is on record.
    pub has_journal: bool,
    /// Nobody else has had the time to write the state.
    pub right_after_exit: bool,
}

impl RunEvidence<'_> {
    /// Fills in the assessment's losses, and the reasons why they may not be all.
    pub fn assess_losses(&self, view: StateView, assessment: &mut Assessment) {
        let earlier = self.history.known_losses();
        let journal = &self.history.journal;
        let evidence = Evidence {
            before_is_outdated: self.history.baseline_is_outdated,
            ended_by_itself: self.end.exited_normally(),
            fresh: self.right_after_exit,
            unsaved: !self.end.saved() && !self.history.rescue_saved,
            is_rebuilt: journal.is_written && !journal.is_refused,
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
                    Some(earlier) => {
                        let mut losses = losses.limited_to(earlier);
                        losses.doubt_later_taints(earlier, |address| {
                            self.history.rescue_saved
                                || journal.recovered.iter().any(|it| it.address == address)
                        });
                        (losses, true)
                    }
                    None => (losses, is_dead),
                }
            }
            (StateView::Unread(_), Some(earlier)) => (earlier.clone(), true),
            (StateView::Unread(obstacle), None) => {
                let mut losses = Losses::find(self.ledger, evidence);
                losses.uncertain.retain(|it| {
                    self.ledger.open.contains_key(&(it.address.clone(), it.action))
                        || evidence.may_be_unsaved(self.ledger, &it.address)
                });
                if evidence.unsaved && !evidence.is_rebuilt && self.ledger.finished_a_change() {
                    assessment.findings.push(Finding::Incomplete(BlindSpot::StateUnread(obstacle)));
                }
                (losses, false)
            }
        };
        self.finish_lists(&mut assessment.losses);
        assessment.findings.extend(self.blind_spots().into_iter().map(Finding::Incomplete));
        assessment.findings.extend(self.work_without_a_list());
    }

    /// Adds what the comparison with the state cannot know.
    fn finish_lists(&self, losses: &mut Losses) {
        // The state may show an imported object under another id than the one that was printed or given.
        let imported = &self.history.imported;
        losses.untracked.retain(|object| !imported.contains(object));
        losses.uncertain.retain(|change| !imported.iter().any(|object| object.address == change.address));

        for create in losses.uncertain.iter_mut().filter(|change| change.action == Action::Create) {
            create.started.get_or_insert(self.record.started);
        }
        if !self.was_cut_short() {
            losses.forget_what_only_a_stop_leaves();
        }
        let is_blind = self.record.applies() && !self.has_journal && !self.blind_spots().is_empty();
        let has_nameless =
            self.ledger.nameless_creates.iter().any(|kind| duplicates::makes_a_real_object(kind));
        losses.may_have_unnamed = is_blind || has_nameless;
    }

    /// Work that was cut short, and that has no address to be listed by.
    fn work_without_a_list(&self) -> Option<Finding> {
        let Self { record, ledger, end, .. } = self;
        if record.applies() {
            let count = ledger.actions_not_started;
            let may_be_due = count > 0 && ledger.finished_a_change() && self.was_cut_short();
            return may_be_due.then_some(Finding::ActionsNotStarted { count });
        }
        // `import`, `state mv` and the like print nothing between their start and their one write.
        let writes = matches!(record.role, Role::Writes | Role::Replaces | Role::Migrates);
        (writes && !end.exited_normally()).then_some(Finding::WriteUnconfirmed)
    }

    fn was_stopped(&self) -> bool {
        self.ledger.interrupted || self.history.stop.is_some()
    }

    fn was_cut_short(&self) -> bool {
        !self.end.succeeded() && (self.was_stopped() || !self.end.exited_normally())
    }

    /// Why the ledger may have missed something that the state has missed too.
    pub fn blind_spots(&self) -> Vec<BlindSpot> {
        let Self { record, ledger, end, .. } = self;
        let stopped = self.was_stopped();
        let mut spots = Vec::new();
        if record.applies() && !self.runs_at_a_server() && !end.succeeded() {
            let unclear = ledger.problems.iter().any(|problem| problem.unclear);
            let may_have_lost = !end.saved() || stopped || unclear;
            if record.concise && may_have_lost {
                spots.push(BlindSpot::Concise);
            }
            if ledger.has_unread_steps && may_have_lost {
                spots.push(BlindSpot::OutputUnread);
            }
            if self.output_lost && !ledger.saw(ProblemKind::LockRefused) {
                spots.push(BlindSpot::OutputLost);
            }
        }
        // A closing summary in the output is not the end of such a run, since a wrapper may start another engine.
        let is_lost = self.history.death == Some(Death::LeaseRanOut) && !self.runs_at_a_server();
        if self.history.nothing_written_ahead && is_lost {
            spots.push(BlindSpot::EndNotStored);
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

    /// Whether the run may have changed anything, as far as can be told without its state.
    pub fn may_have_changed_anything(&self) -> bool {
        let has_calls = self.ledger.started_a_change() || !self.ledger.nameless_creates.is_empty();
        has_calls || !self.blind_spots().is_empty()
    }

    /// Whether applying the run's saved plan again could create objects twice.
    pub fn has_spent_its_plan(&self) -> bool {
        self.record.plan.is_some()
            && !self.end.succeeded()
            && self.may_have_changed_anything()
            && !self.was_only_refused()
    }

    /// Whether the run failed by itself, with no change finished and each of its creates refused. If one has left a tainted
    /// object, the engine itself calls the plan stale. One that is too old for a journal may not, for a project's first plan.
    fn was_only_refused(&self) -> bool {
        let ledger = self.ledger;
        let errors = FailedCalls::new(ledger, self.end.exited_normally());
        self.has_journal
            && self.end.saved()
            && !self.was_cut_short()
            && self.blind_spots().is_empty()
            && !ledger.finished_a_change()
            && !ledger.has_actions
            && ledger.nameless_creates.is_empty()
            && ledger.open_creates().all(|address| errors.prove_no_effect(address, Action::Create))
    }
}

/// Whether the sum adds up: the engine is dead, its state was compared, and nothing was out of sight.
pub(super) fn is_checked(assessment: &Assessment) -> bool {
    let is_gap = |finding: &Finding| matches!(finding, Finding::Incomplete(_) | Finding::WriteUnconfirmed);
    assessment.losses_known && !assessment.findings.iter().any(is_gap)
}
