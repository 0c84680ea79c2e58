//! The words for what repair did and found. Each names its subject, says what happened, and then the way on.

use super::commands::RunPlace;
use crate::{
    engine::{client::EngineClient, failure::FailureKind},
    rundir::format::{
        finding::{BlindSpot, Conflict, Damage, Finding, Obstacle, Pending, RepairAction},
        report::{Report, Todo, some_of},
    },
    sys::say::command_line,
};
use std::path::Path;

/// What it takes to write commands that a person can paste.
pub struct Wording {
    pub client: EngineClient,
    /// The `--run-dir` that `recover` needs.
    pub run_dir: Option<String>,
    /// The `--store` that it needs.
    pub store: Option<String>,
}

impl Wording {
    pub fn recover(&self, more: &[&str]) -> String {
        RunPlace { run_dir: self.run_dir.as_deref(), store: self.store.as_deref() }.command("recover", more)
    }

    /// A task that an engine's command does, here or in any other checkout.
    fn by_engine(&self, text: String, args: &[&str]) -> Todo {
        Todo::new(&text, Some(self.client.shell_command_from_anywhere(args))).or_elsewhere(
            format!("{text} In a checkout that is initialised for this backend:"),
            Some(self.client.shell_command(args)),
        )
    }

    /// A task that `recover` does, once `obstacle` is out of the way.
    fn by_recover(&self, text: String, obstacle: &Obstacle) -> Todo {
        let (first, options): (&str, &[&str]) = match obstacle {
            Obstacle::DeathUnproved => (" Make sure that its processes are gone.", &["--assume-dead"]),
            Obstacle::Engine(failure) if failure.kind == FailureKind::NeedsVariables => {
                (" Give the variables as the run had them.", &["--", "-var=NAME=VALUE", "-var-file=FILE"])
            }
            Obstacle::Engine(failure) if failure.kind == FailureKind::Credentials => {
                (" Get fresh credentials.", &[])
            }
            _ => ("", &[]),
        };
        Todo::new(text + first, Some(self.recover(options)))
    }
}

pub fn action(action: &RepairAction) -> String {
    match action {
        RepairAction::Restored { file, was, from_input, serial } => {
            let was = match was {
                Damage::Missing => "missing",
                Damage::Empty => "empty",
                Damage::Invalid => "not a valid state",
                Damage::OutOfDate => "out of date",
            };
            let source = if *from_input { "the state from before the run" } else { "the newest checkpoint" };
            format!("{} was {was}. Restored {source} (serial {serial}).", file.display())
        }
        RepairAction::KeptReplaced { file, copy } => {
            format!("What {} held is kept as {}.", file.display(), copy.display())
        }
        RepairAction::KeptCopy { copy } => format!("A copy of the state stays as {}.", copy.display()),
        RepairAction::Pushed => {
            "Pushed the state that the engine could not save. Do not push errored.tfstate again.".to_owned()
        }
        RepairAction::RescueOvertaken { copy } => format!(
            "The state has moved on, with all that the run created. Its rescued copy is kept as {}.",
            copy.display()
        ),
        RepairAction::Released { id } => format!("Released the run's lock {id}."),
        RepairAction::Imported { addresses } => format!("Imported {}.", some_of(addresses, 20)),
    }
}

/// Completes a sentence such as "It is not pushed: ...".
pub fn obstacle(obstacle: &Obstacle) -> String {
    match obstacle {
        Obstacle::Engine(failure) => failure.to_string(),
        Obstacle::DeathUnproved => {
            "the run directory is a copy, or the machine has restarted, so nothing proves that the run is dead".into()
        }
        Obstacle::NoLease { why } => format!("only the holder of the run's lease in the store may do that, and {why}"),
        Obstacle::Locked => "the state is locked".into(),
        Obstacle::RescueFirst => "the rescued state has to be pushed first".into(),
        Obstacle::NotShown => "the backend took the write, and does not show it".into(),
        Obstacle::LogNotSaved => "tfbelay logs each write before it makes it, and the run directory cannot be written to".into(),
        Obstacle::JournalUnreadable { why } => format!("the journal {why}"),
        Obstacle::File { path, why } => format!("tfbelay cannot use {} ({why})", path.display()),
        Obstacle::BadState { why } => format!("the state {why}"),
        Obstacle::EncryptionMissing => {
            "the run had OpenTofu's state encryption, which needs OpenTofu and the same TF_ENCRYPTION here".into()
        }
        Obstacle::NotYet => "tfbelay has not got that far".into(),
        Obstacle::StateNotInPlace => "the run's state is not where the directory now keeps its state".into(),
        Obstacle::PlanForAnotherBackend { directory } => {
            format!("its saved plan is not known to use the backend that {} is initialised for", directory.display())
        }
        Obstacle::NotInitialised { directory } => {
            format!("{} is not initialised for the run's backend; run `init` there", directory.display())
        }
        Obstacle::AnotherBackend { directory } => format!(
            "{} now uses another backend than the run did, by its settings or by variables such as TF_HTTP_ADDRESS",
            directory.display()
        ),
    }
}

/// Adds the finding to the report's notes, tasks or blind spots.
pub fn add(finding: &Finding, wording: &Wording, report: &mut Report) {
    report.add_code(finding.code());
    let earlier_tasks = report.todo.len();
    add_words(finding, wording, report);
    for task in &mut report.todo[earlier_tasks..] {
        task.code = finding.code().to_owned();
    }
}

fn add_words(finding: &Finding, wording: &Wording, report: &mut Report) {
    match finding {
        Finding::FileNotRepaired { file, why, copy } => {
            let copy = copy.as_ref().map(|copy| format!(" Its newest good copy is {}.", copy.display()));
            let text = format!("{} is not repaired: {why}.{}", file.display(), copy.unwrap_or_default());
            report.add(wording.by_recover(text.clone(), &Obstacle::NotYet).or_elsewhere(text, None));
        }
        Finding::FileIsAnother { file, copy, serial } => {
            let (file, copy) = (file.display(), copy.display());
            report.note(format!("{file} is not the state that the run left, and stays."));
            report.note(format!("The run's own state (serial {serial}) is kept as {copy}."));
            report.add_todo(format!("Check that {file} is the state that you want."), None);
        }
        Finding::NotRestored { file, copy, serial } => report.add(not_restored(file, copy, *serial)),
        Finding::PathTaken { file, copy, serial } => {
            let text = format!(
                "Another run has used {} since, so nothing was restored there. This run's state (serial {serial}) is kept \
                 as {}. Take what you need from it.",
                file.display(),
                copy.display()
            );
            report.add(Todo::new(text, None).only_here());
        }
        Finding::BackendChanged { copy, serial } => report.add_todo(
            format!(
                "The run's state file is gone, and its directory now uses a remote backend. The run's state (serial \
                 {serial}) is kept as {}. If that backend is this project's and lacks it, push it there with `state push`.",
                copy.display()
            ),
            None,
        ),
        Finding::RescueNotCopied { why } => {
            let text = format!("The state that the engine could not save was not copied to the run directory: {why}.");
            report.add(wording.by_recover(text.clone(), &Obstacle::NotYet).or_elsewhere(text, None));
        }
        Finding::NotPushed { copy, obstacle: cause } => report.add(not_pushed(copy, cause, wording)),
        Finding::RescueConflicts { copy, conflict, differences } => {
            report.add(rescue_conflicts(copy, *conflict, differences, wording));
        }
        Finding::JournalNotWritten(cause) => {
            let text = format!("What the run's journal holds is not in the state yet: {}.", obstacle(cause));
            report.add(wording.by_recover(text.clone(), cause).or_elsewhere(text, None));
        }
        Finding::Journal(finding) => super::journal::add(finding, &|more| wording.recover(more), report),
        Finding::MayHaveDiedSaving => {
            report.note("The engine may have died while saving. A backend can finish such a write later.");
        }
        Finding::NoStateSaved => report.note("No state was saved."),
        Finding::NotUnlocked { id: Some(id), obstacle: Obstacle::RescueFirst } => {
            report.note(format!("The run's lock {id} stays: {}.", obstacle(&Obstacle::RescueFirst)));
            report.add(unlock_once_the_job_has_ended(id, wording));
        }
        Finding::NotUnlocked { id, obstacle: cause } => report.add(not_unlocked(id.as_deref(), cause, wording)),
        Finding::LockMayBeOurs(holder) => {
            let text = format!(
                "The state is held by {holder}. It may be this run's, but that cannot be proved, so it stays. \
                 Release it if no job is using the state."
            );
            report.add(wording.by_engine(text, &["force-unlock", &holder.id]));
        }
        Finding::ForeignLock(holder) => {
            report.note(format!("The state is held by {holder}. That is another job's lock, so it stays."));
        }
        Finding::UnknownLock(holder) => report.note(format!(
            "tfbelay has no record of lock {}. Its job may still be running, or may have died with its machine and left \
             objects that are not in the state. If that job had a store, `tfbelay recover --store URL` repairs it. If not, before \
             you unlock, read \"A lock that tfbelay does not know\" in docs/recovery.md.",
            holder.id
        )),
        Finding::LockKept { id } => {
            let command = wording.client.shell_command(&["force-unlock", id]);
            report.note(format!(
                "The run's lock {id} stays, so that no other machine creates these objects again. The steps below \
                 release it. If this machine is gone, add import blocks for the objects, and then run `{command}`."
            ));
            let text = format!("Release the run's lock {id}, in a checkout that is initialised for this backend:");
            report.add_todo(text, Some(command));
        }
        Finding::LockLapses { seconds } => report.note(format!(
            "The run may have left its lock. The backend frees it by itself, at most {seconds}s after the engine's end."
        )),
        Finding::Needs(repair) => {
            let run = report.run.as_deref().unwrap_or("RUN_ID");
            report.add(super::backends::repair(repair, &wording.recover(&[]), run));
        }
        Finding::UntestedBackend { kind } => report.note(format!(
            "tfbelay has not been tested on the `{kind}` backend, so it took the most careful way. Check the lock and \
             the state yourself."
        )),
        Finding::NotReadBack(cause) => {
            report.note(format!("The state could not be read back to check it: {}.", obstacle(cause)));
        }
        Finding::NoBaselineToCompare => report.note(
            "tfbelay could not check that the backend has kept this apply, because it could not read the state \
             before it. A new plan will show whether anything is missing.",
        ),
        Finding::ObjectsNotShown => report.add_todo(
            "The apply succeeded, but the backend does not show its changes. Do not apply again until it does.",
            None,
        ),
        Finding::OutputsNotShown => {
            report.add_todo("The apply succeeded, but the backend does not show its new outputs.", None);
        }
        Finding::Unchanged { addresses } => {
            let to = if addresses.is_empty() { String::new() } else { format!(" to {}", some_of(addresses, 5)) };
            report.note(format!("The state is unchanged by what the apply did{to}. That is right if it only undid drift."));
        }
        Finding::WrittenAgain { missing } => report.note(format!(
            "Another job has written the state since this apply, so the apply could not be checked. The state no \
             longer shows what the apply did to {}.",
            some_of(missing, 20)
        )),
        Finding::RunsAtServer { url } => report.note(format!("The run may go on at the server: {url}")),
        Finding::Incomplete(spot) => report.incomplete.push(blind_spot(spot)),
        Finding::WriteUnconfirmed => report.note(
            "The command was cut short, so the state may or may not have its change. A new plan will show which.",
        ),
        Finding::ActionsNotStarted { count } => report.add_todo(
            format!(
                "{count} of the plan's actions never began. The next apply does not invoke one whose trigger has \
                 finished. Find those in the plan, and run `apply -invoke=ADDRESS` for each."
            ),
            None,
        ),
        Finding::NotComparedAgain => report.note(format!(
            "The objects below are as tfbelay last found them. `{}` compares them with the state again.",
            wording.recover(&[])
        )),
        Finding::LogNotSaved { why } => report.note(format!(
            "The run's log could not be written ({why}), so a later `recover` or `report` may know less than this."
        )),
        Finding::Unrepaired(pending) => report.add(unrepaired(pending, wording)),
    }
}

fn not_restored(file: &Path, copy: &Path, serial: u64) -> Todo {
    let text = format!(
        "{} no longer holds the run's state, and the directory may now be another project's, so nothing was restored. \
         The run's state (serial {serial}) is kept. If this is the same project, put it back before an apply:",
        file.display()
    );
    Todo::new(text, Some(command_line(["cp", &copy.to_string_lossy(), &file.to_string_lossy()])))
}

const COPY_GOES_WITH_MACHINE: &str = "That copy goes with the runner, unless the job keeps it or has --store. \
    Without it, import the objects that this report lists.";

fn not_pushed(copy: &Path, cause: &Obstacle, wording: &Wording) -> Todo {
    let text =
        format!("The newest state is only in {}. It is not pushed: {}.", copy.display(), obstacle(cause));
    let text = format!("{text} Until it is, an apply on another machine could create its objects again.");
    let elsewhere = format!("{text} {COPY_GOES_WITH_MACHINE}");
    let here =
        if *cause == Obstacle::NotYet { Todo::new(text, None) } else { wording.by_recover(text, cause) };
    here.or_elsewhere(elsewhere, None)
}

fn rescue_conflicts(copy: &Path, conflict: Conflict, differences: &[String], wording: &Wording) -> Todo {
    let why = match conflict {
        Conflict::WrittenSince => "someone else has written the state since",
        Conflict::BaselineUnknown => {
            "tfbelay cannot tell that the backend's state is the one that the run started from, so it may hold \
             someone else's work"
        }
        Conflict::MayBeAnotherWorkspace => {
            "its objects do not prove that it is this run's and not another workspace's"
        }
    };
    let text = format!(
        "The run's newest state is only in {}. It is not pushed: {why}. It differs from the backend's at {}.",
        copy.display(),
        some_of(differences, 50)
    );
    // People run these steps in jobs too, where `state pull` would put the state's secrets into the log.
    let here = format!("{text} Compare the objects in that file with the backend's, which this lists:");
    Todo::new(here, Some(wording.client.shell_command_from_anywhere(&["state", "list"])))
        .or_elsewhere(format!("{text} {COPY_GOES_WITH_MACHINE}"), None)
}

fn not_unlocked(id: Option<&str>, cause: &Obstacle, wording: &Wording) -> Todo {
    let Some(id) = id else {
        let text = format!("The run may have left a lock, which could not be checked: {}.", obstacle(cause));
        let elsewhere = format!("{text} If it did, the next job's error gives the ID for `force-unlock`.");
        return wording.by_recover(text, cause).or_elsewhere(elsewhere, None);
    };
    let text = format!("The run's lock {id} is not released: {}.", obstacle(cause));
    let by_hand = unlock_once_the_job_has_ended(id, wording);
    wording.by_recover(text.clone(), cause).or_elsewhere(format!("{text} {}", by_hand.text), by_hand.command)
}

fn unlock_once_the_job_has_ended(id: &str, wording: &Wording) -> Todo {
    let text =
        "Once the job has ended, release its lock from a checkout that is initialised for this backend:";
    Todo::new(text, Some(wording.client.shell_command(&["force-unlock", id])))
}

fn blind_spot(spot: &BlindSpot) -> String {
    match spot {
        BlindSpot::Concise => "with -concise the engine prints no progress, so what it created is not known".into(),
        BlindSpot::OutputLost => {
            "some of the engine's output may be missing, as when the run directory has no space left or a wrapper keeps the output back".into()
        }
        BlindSpot::OutputUnread => {
            "some of the engine's progress lines cannot be read, as when a wrapper puts a prefix before them, so look in the job's log for more objects".into()
        }
        BlindSpot::EndNotStored => "the run's last second of output may not have been stored, and no journal covers all of its changes".into(),
        BlindSpot::Test => "`test` keeps its state in memory and prints no progress, so it may have left objects".into(),
        BlindSpot::StateUnread(cause) => {
            format!("the state has not been read, so all that the run created is listed as uncertain: {}", obstacle(cause))
        }
    }
}

fn unrepaired(pending: &Pending, wording: &Wording) -> Todo {
    let text = match pending {
        Pending::NotRecovered => "Nothing has been repaired or unlocked yet.".to_owned(),
        Pending::EngineStillSaving => {
            "The engine was still saving when the grace period ended. That goes on in the background.".to_owned()
        }
        Pending::StillRepairing => {
            "tfbelay was still waiting for the backend when the grace period ended. That goes on in the background.".to_owned()
        }
        Pending::AnotherTfbelay => {
            "Another tfbelay is still working on this run, so nothing was changed. Wait for it to end.".to_owned()
        }
        Pending::EngineOutOfReach => {
            "Its engine is still running, or may be, in a container that cannot be reached from here, so nothing was \
             changed. Wait for that container to end.".to_owned()
        }
        Pending::DirectoryNotUsable { why } => format!("{why}. Nothing was changed."),
    };
    let elsewhere = format!(
        "{text} A later step of this job may have finished it. If none did, check the lock and the objects."
    );
    Todo::new(text, Some(wording.recover(&[]))).or_elsewhere(elsewhere, None)
}
