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
    process::session::Session,
    repair::{self, RepairOptions, RepairPurpose, death, remote::rescue},
    report,
    rundir::Run,
    sys::{debug::debug, say::say},
};
use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

const LOOK_AGAIN: Duration = Duration::from_millis(100);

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
        let block_on_loss = session.options.block_on_loss;
        self.refuse_if_unreadable()?;
        let mut already_told = 0;
        for run in self.earlier_runs() {
            if !session.pause(Duration::ZERO) {
                return Ok(());
            }
            let before = run.history();
            if earlier_runs::is_worth_repairing(&before, &self.record, block_on_loss) {
                let Some(report) = session.run_in_thread(|| death::repair_if_dead(&run, &options)) else {
                    // Someone else is seeing to it, and what it has left bars the way all the same.
                    self.refuse_if_blocked(session, &run, &options)?;
                    continue;
                };
                let after = run.history();
                let has_acted = after.actions.iter().any(|done| done.earlier.is_none());
                if has_acted || (report.needs_person && after.assessment != before.assessment) {
                    say("earlier-run-unfinished", "an earlier run on this state was left unfinished:");
                    report::tell_of_other_run(&report);
                } else if report.needs_person {
                    already_told += 1;
                }
            } else {
                already_told += 1;
            }
            self.refuse_if_blocked(session, &run, &options)?;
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
        Ok(())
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

    fn refuse_if_blocked(
        &self,
        session: &mut Session,
        run: &Run,
        options: &RepairOptions,
    ) -> Result<(), Refusal> {
        let block_on_loss = session.options.block_on_loss;
        let has_state_file = self.location.files.iter().any(|files| files.input.exists());
        let left =
            earlier_runs::Left { rescue_pending: rescue::is_pending(run), has_state_file, block_on_loss };
        let Some(blocker) = earlier_runs::blocker(&run.history(), &self.record, left) else { return Ok(()) };
        debug(format_args!("run {} stands in the way: {blocker:?}", run.record.id));
        if matches!(&blocker, Blocker::ObjectsLost(lost) if self.imports_all(lost)) {
            // The engine needs the lock that was kept for those objects.
            let options = options.with_purpose(RepairPurpose::BeforeImport);
            session.run_in_thread(|| death::repair_if_dead(run, &options));
            return Ok(());
        }
        if blocker == Blocker::TakesOverPath {
            return repair::local::give_up_path(run)
                .or_refuse(format_args!("write to {}", run.dir.display()));
        }
        Err(Refusal::because(
            blocker.code(),
            refusals::of_blocker(&blocker, &run.record.id, &repair::wording(run, options)),
        ))
    }

    /// Whether the apply has an `import` block for each address, and so adopts the objects that are there.
    fn imports_all(&self, addresses: &[String]) -> bool {
        let Some(root) = self.config().ok().and_then(|config| config.modules.get("")) else { return false };
        let imports = root.blocks.iter().filter(|block| block.kind == "import");
        let targets: BTreeSet<_> = imports
            .filter_map(|block| Some(address::canonical(block.attributes.get("to")?.to_string().trim())))
            .collect();
        addresses.iter().all(|address| targets.contains(address))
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
