//! What must be true before an engine may start on a state: no live run is using it, dead runs on it
//! are recovered, and nothing that they left would make the new run create objects twice.

use super::{
    earlier_runs::{self, Blocker},
    prepare, refusals,
    resolve::NewRun,
};
use crate::{
    engine::{address, args::Role},
    exit::{OrRefuse, Refusal},
    process::{session::Session, wire::Purpose},
    repair::{self, RepairOptions, RepairPurpose, death, remote::rescue},
    report::{self, duplicates},
    rundir::{
        Run,
        format::{finding::Finding, record::Record, report::Report},
    },
    sys::{debug::debug, say::say},
};
use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

const LOOK_AGAIN: Duration = Duration::from_millis(100);

/// What the repair of an earlier run has to say.
enum Repaired {
    WithNews(Box<Report>),
    /// It needs a person, and an earlier report has said why.
    AsAlreadyTold,
    Quietly,
}

impl NewRun<'_> {
    pub fn check_paths(&self) -> Result<(), Refusal> {
        match self.location.unspellable() {
            Some(path) => Err(Refusal::new(format!(
                "{} is not UTF-8, so its state cannot be guarded. Rename it.",
                path.display()
            ))),
            None => Ok(()),
        }
    }

    /// Waits while another run has the local state, for as long as the engine's `-lock-timeout` would.
    pub fn wait_for_turn(&self, session: &mut Session, patience: Duration) -> Result<(), Refusal> {
        let takes_no_turn =
            self.record.role == Role::Migrates || (self.record.role == Role::Reads && !self.record.locking);
        if takes_no_turn || self.location.files.is_empty() {
            return Ok(());
        }
        let (asked, mut has_told) = (Instant::now(), false);
        while let Some(user) = self.user_of_the_files() {
            if asked.elapsed() >= patience {
                return Err(Refusal::new(format!(
                    "{user}. Let that finish, or wait for it with -lock-timeout."
                )));
            }
            if !has_told {
                say("waiting-for-local-state", format!("{user}. Waiting for it."));
                has_told = true;
            }
            if !session.pause(LOOK_AGAIN) {
                break;
            }
        }
        Ok(())
    }

    fn user_of_the_files(&self) -> Option<String> {
        // The file is free for a moment between an engine's end and its supervisor's repair.
        prepare::holder(&self.location.files).or_else(|| {
            let repair = self
                .earlier_runs()
                .into_iter()
                .find(|run| !run.record.files.is_empty() && run.is_claimed())?;
            Some(format!("the state is in use by run {}", repair.record.id))
        })
    }

    /// The runs on the same state that are under way or still need something, newest first.
    pub fn earlier_runs(&self) -> Vec<Run> {
        let mut runs = self.root.open_runs();
        runs.retain(|run| run.record.id != self.record.id && self.state.is_state_of(run));
        runs.reverse();
        runs
    }

    /// Finishes what dead runs on this state have left, and refuses to go on over what cannot be finished.
    pub fn recover_earlier_runs(
        &self,
        session: &mut Session,
        options: &RepairOptions,
    ) -> Result<(), Refusal> {
        let options = options.with_purpose(RepairPurpose::BeforeNewRun);
        self.refuse_if_unreadable()?;
        let (mut blockers, mut paths_to_take, mut already_told) = (Vec::new(), Vec::new(), 0);
        for run in self.earlier_runs() {
            if !session.pause(Duration::ZERO) {
                return Ok(());
            }
            let outcome = session.run_in_thread(|| self.repair(&run, &options));
            match self.blocker(&run, &options) {
                None => {}
                Some(Blocker::TakesOverPath) => paths_to_take.push(run),
                // The refusal prints this run's report.
                Some(blocker) => {
                    blockers.push((run, blocker));
                    continue;
                }
            }
            match outcome {
                Repaired::WithNews(report) => {
                    say("earlier-run-unfinished", "an earlier run on this state was left unfinished:");
                    report::tell_of_other_run(&report);
                }
                Repaired::AsAlreadyTold => already_told += 1,
                Repaired::Quietly => {}
            }
        }
        match already_told {
            0 => {}
            1 => say(
                "earlier-run-needs-attention",
                "an earlier run on this state still needs attention. See `tfbelay report`.",
            ),
            count => say(
                "earlier-run-needs-attention",
                format!("{count} earlier runs on this state still need attention. See `tfbelay report`."),
            ),
        }
        refuse_if_blocked(session, &blockers, &options)?;
        for run in paths_to_take {
            repair::local::give_up_path(&run).or_refuse(format_args!("write to {}", run.dir.display()))?;
        }
        Ok(())
    }

    fn repair(&self, run: &Run, options: &RepairOptions) -> Repaired {
        if !has_work_left(run, &self.record, options) {
            return Repaired::AsAlreadyTold;
        }
        let before = run.history();
        // With `None`, it is alive or someone else is seeing to it. What it has left bars the way all the same.
        let Some(mut report) = death::repair_if_dead(run, options) else { return Repaired::Quietly };
        if options.dismissal.names(&run.record.id)
            && report.needs_person
            && let Ok(Some(_claim)) = run.claim()
        {
            let report = repair::dismiss(run, &options.with_purpose(RepairPurpose::Dismiss));
            return Repaired::WithNews(Box::new(report));
        }
        // The engine needs the lock that was kept for the objects that it is about to import, even to plan that.
        if run.history().found(|it| matches!(it, Finding::LockKept { .. })) && self.imports_all_lost_by(run) {
            let options = options.with_purpose(RepairPurpose::BeforeImport);
            report = death::repair_if_dead(run, &options).unwrap_or(report);
        }
        let after = run.history();
        let has_acted = after.actions.iter().any(|done| done.earlier.is_none());
        // What a run left is told once even if nobody has to act, as when a bare apply has made an object again.
        let is_first_telling = before.known_losses().is_none() && !report.names_nothing();
        let has_news = after.assessment != before.assessment && (report.needs_person || is_first_telling);
        if has_acted || has_news {
            Repaired::WithNews(Box::new(report))
        } else if report.needs_person {
            Repaired::AsAlreadyTold
        } else {
            Repaired::Quietly
        }
    }

    /// Nothing can be said of what such a run has left, so an apply does not start over it.
    fn refuse_if_unreadable(&self) -> Result<(), Refusal> {
        for (record, unreadable) in self.root.unreadable_open_runs() {
            if self.record.applies() && self.state.is_state_in(&record) {
                return Err(Refusal::because(
                    "unreadable-run",
                    refusals::of_unreadable_run(&record.id, &unreadable),
                ));
            }
        }
        Ok(())
    }

    /// Whether this is an `init` that may copy the state to another backend.
    pub(super) fn moves_state(&self) -> bool {
        let invocation = &self.call.invocation;
        self.record.role == Role::Migrates
            && (invocation.is_on("migrate-state") || invocation.is_on("force-copy"))
    }

    fn blocker(&self, run: &Run, options: &RepairOptions) -> Option<Blocker> {
        let invocation = &self.call.invocation;
        let may_create = self.record.applies()
            && Purpose::of(invocation) == Purpose::Create
            && !invocation.is_on("refresh-only");
        let left = earlier_runs::Left {
            rescue_pending: rescue::is_pending(run),
            has_state_file: self.location.files.iter().any(|files| files.input.exists()),
            block_on_loss: options.block_on_loss
                && (self.moves_state() || (may_create && !self.imports_all_lost_by(run))),
        };
        let history = run.history();
        let blocker = earlier_runs::blocker(&history, &self.record, left).filter(|_| !history.dismissed)?;
        debug(format_args!("run {} stands in the way: {blocker:?}", run.record.id));
        Some(blocker)
    }

    /// Whether the configuration has an `import` block for each object that the run may have left outside the state.
    fn imports_all_lost_by(&self, run: &Run) -> bool {
        let Some(assessment) = run.history().assessment else { return false };
        let addresses = duplicates::addresses(&assessment.losses);
        let has_occupied = assessment.losses.occupied.iter().any(|address| addresses.contains(&**address));
        if addresses.is_empty() || has_occupied || assessment.losses.may_have_unnamed {
            return false;
        }
        let Some(root) = self.config().ok().and_then(|config| config.modules.get("")) else { return false };
        let imports = root.blocks.iter().filter(|block| block.kind == "import");
        let targets: BTreeSet<String> = imports
            .filter_map(|block| Some(address::canonical(block.attributes.get("to")?.to_string().trim())))
            .collect();
        addresses.iter().all(|address| targets.contains(*address))
    }

    /// If the first apply saved nothing, the engine itself would take the plan for fresh.
    pub fn check_plan(&self) -> Result<(), Refusal> {
        if self.record.plan.is_none() {
            return Ok(());
        }
        let mut runs = self.root.runs().into_iter().flatten();
        match runs.find(|run| run.record.plan == self.record.plan && run.history().plan_spent) {
            Some(run) => Err(Refusal::because("spent-plan", refusals::of_spent_plan(&run.record.id))),
            None => Ok(()),
        }
    }
}

/// Whether the new run has anything to do about an earlier one.
pub(super) fn has_work_left(earlier: &Run, new: &Record, options: &RepairOptions) -> bool {
    options.dismissal.names(&earlier.record.id)
        || earlier_runs::is_worth_repairing(&earlier.history(), new, options.block_on_loss)
}

/// Refuses once for all the runs that are in the way, so that one list of steps clears them all.
fn refuse_if_blocked(
    session: &mut Session,
    blockers: &[(Run, Blocker)],
    options: &RepairOptions,
) -> Result<(), Refusal> {
    let Some((_, newest)) = blockers.first() else { return Ok(()) };
    let mut causes = Vec::new();
    for (run, blocker) in blockers {
        session.blocked_by.push(repair::report_of(run, options));
        causes.push(refusals::of_blocker(blocker, &run.record.id, &repair::wording(run, options)));
    }
    Err(Refusal::because(newest.code(), causes.join("\n")))
}
