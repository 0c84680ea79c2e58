//! What must be true before an engine may start on a state: no live run is using it, dead runs on it
//! are recovered, and nothing that they left would make the new run create objects twice.

use super::{
    earlier_runs::{self, Blocker},
    prepare,
    resolve::NewRun,
};
use crate::{
    engine::{
        address,
        args::{Mode, Role},
    },
    exit::{OrRefuse, Refusal},
    process::session::Session,
    repair::{self, RepairOptions, RepairPurpose, death, remote::rescue},
    report::{self, duplicates},
    rundir::{
        Run,
        format::{
            finding::{Finding, Pending},
            record::Record,
            report::Report,
        },
        transcript,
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
    /// Its supervisor is dead, but some of its processes may not be, so nothing was done.
    OutOfReach,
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
        if let Some(holder) = prepare::holder(&self.location.files) {
            return Some(holder);
        }
        // The file is free for a moment between an engine's end and its supervisor's repair.
        let mut users = self.earlier_runs();
        users.retain(|run| !run.record.files.is_empty() && run.is_claimed());
        // An `init` uses the state only to move it, and its engine then holds the file's lock.
        users.retain(|run| run.record.role != Role::Migrates);
        users.first().map(|run| format!("the state is in use by run {}", run.record.id))
    }

    /// The runs on the same state that are under way or still need something, newest first.
    pub fn earlier_runs(&self) -> Vec<Run> {
        let mut runs = self.root.open_runs();
        runs.retain(|run| run.record.id != self.record.id && self.state.is_state_of(run));
        runs.reverse();
        runs
    }

    pub fn note_which_have_ended(&self, earlier_runs: &[Run]) {
        let ended = earlier_runs.iter().filter(|run| !run.is_claimed());
        *self.ended_runs.lock() = ended.map(|run| run.record.id.clone()).collect();
    }

    pub fn had_ended_before_admission(&self, earlier: &Run) -> bool {
        self.ended_runs.lock().contains(&earlier.record.id)
    }

    /// Finishes what dead runs on this state have left, and refuses to go on over what cannot be finished.
    pub fn recover_earlier_runs(
        &self,
        session: &mut Session,
        options: &RepairOptions,
    ) -> Result<(), Refusal> {
        let options = options.with_purpose(RepairPurpose::BeforeNewRun);
        self.refuse_if_unreadable()?;
        let earlier_runs = self.earlier_runs();
        self.note_which_have_ended(&earlier_runs);
        let (mut blockers, mut paths_to_take, mut already_told) = (Vec::new(), Vec::new(), 0);
        for run in earlier_runs {
            if !session.pause(Duration::ZERO) {
                return Ok(());
            }
            let outcome = session.run_in_thread(|| self.repair(&run, &options));
            match self.blocker(&run, &options, &outcome) {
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
                Repaired::Quietly | Repaired::OutOfReach => {}
            }
        }
        if already_told > 0 {
            let runs = match already_told {
                1 => "an earlier run on this state still needs".to_owned(),
                count => format!("{count} earlier runs on this state still need"),
            };
            say("earlier-run-needs-attention", format!("{runs} attention. See `tfbelay report`."));
        }
        refuse_if_blocked(session, &blockers, &options)?;
        if self.is_made_up {
            return Ok(());
        }
        for run in paths_to_take {
            repair::local::give_up_path(&run).or_refuse(format_args!("write to {}", run.dir.display()))?;
        }
        Ok(())
    }

    fn repair(&self, run: &Run, options: &RepairOptions) -> Repaired {
        if !needs_seeing_to(run, &self.record, options) {
            return Repaired::AsAlreadyTold;
        }
        let before = run.history();
        let mut report = match death::repair_if_dead(run, options) {
            Ok(Some(report)) => report,
            Err(Pending::EngineOutOfReach) if !options.halt.is_raised() => return Repaired::OutOfReach,
            // It is alive, or someone else is seeing to it. What it has left bars the way all the same.
            _ => return Repaired::Quietly,
        };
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
            report = death::repair_if_dead(run, &options).ok().flatten().unwrap_or(report);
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
                let text = format!(
                    "run {} on this state is unfinished, and {unreadable}. It may hold objects that the state lacks.\n\
                     Recover it with the tfbelay that made it. To go on without it, move its directory away.",
                    record.id
                );
                return Err(Refusal::because("unreadable-run", text));
            }
        }
        Ok(())
    }

    pub fn may_create(&self) -> bool {
        self.record.applies() && self.location.mode == Mode::Normal
    }

    fn blocker(&self, run: &Run, options: &RepairOptions, outcome: &Repaired) -> Option<Blocker> {
        // Such an apply waits for the other engine's lock, as it would bare, and then `queue.rs` judges that run.
        let queues = !self.is_made_up
            && self.record.remote.is_some()
            && self.record.locking
            && run.record.locking
            && !self.call.lock_timeout().is_zero();
        let left = earlier_runs::Left {
            has_unrepaired_changes: matches!(outcome, Repaired::OutOfReach)
                && !queues
                && earlier_runs::may_have_left_objects(&run.record, &transcript::replay(run)),
            rescue_pending: rescue::is_pending(run),
            has_state_file: self.location.files.iter().any(|files| files.input.exists()),
            block_on_loss: options.block_on_loss && self.may_create() && !self.imports_all_lost_by(run),
        };
        let blocker = earlier_runs::blocker(&run.history(), &self.record, left)?;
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
        let Some(run) = runs.find(|run| run.record.plan == self.record.plan && run.history().plan_spent)
        else {
            return Ok(());
        };
        let text = format!(
            "run {} has applied part of this saved plan, and applying it again could create objects twice. \
             Make a new plan.",
            run.record.id
        );
        Err(Refusal::because("spent-plan", text))
    }
}

/// Whether the new run has anything to do about an earlier one.
pub(super) fn needs_seeing_to(earlier: &Run, new: &Record, options: &RepairOptions) -> bool {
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
        causes.push(blocker.explain(&run.record.id, &repair::wording(run, options)));
    }
    Err(Refusal::because(newest.code(), causes.join("\n")))
}
