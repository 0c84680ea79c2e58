//! The way on: numbered steps that a person takes in order, with never two ways to do one thing.
//!
//! While `recover` still has work to do, it is the only command. The objects that the report lists may come
//! back into the state by that, so the steps for them wait for the report that it prints.

use super::{commands::RunPlace, duplicates, imports};
use crate::rundir::format::report::{Change, HalfDone, Outcome, Report, Todo, some_of};

/// Where the person who takes the steps is.
#[derive(Clone, Copy, PartialEq)]
pub enum Reader {
    OnTheRunsMachine,
    /// The machine is gone, as when they read a job's summary.
    Elsewhere,
}

/// How many objects one step names.
const NAMED: usize = 20;

/// Findings that `recover` cannot see a person put right, so the run stays open until it is dismissed.
const ENDED_ONLY_BY_DISMISSAL: &[&str] = &[
    "actions-not-started",
    "backend-changed",
    "file-is-another",
    "journal-unplaced",
    "needs-check-secrets",
    "path-taken",
    "rescue-conflicts",
];

pub fn of(report: &Report, reader: Reader) -> Vec<Todo> {
    if !report.blocked_by.is_empty() {
        return of(&Report::merge(report.blocked_by.clone()), reader);
    }
    if report.outcome == Outcome::Running || report.dismissed {
        return report.todo.clone();
    }
    let place = RunPlace::of(report);
    match (reader, place.store) {
        _ if report.from_log => without_the_run(report),
        (Reader::OnTheRunsMachine, _) => with_the_run(report, place, reader),
        (Reader::Elsewhere, Some(_)) => with_the_run(report, RunPlace { run_dir: None, ..place }, reader),
        (Reader::Elsewhere, None) => without_the_run(report),
    }
}

/// The steps for someone whose `recover` can reach the run.
fn with_the_run(report: &Report, place: RunPlace, reader: Reader) -> Vec<Todo> {
    let (repairs, tasks): (Vec<&Todo>, Vec<&Todo>) = report.todo.iter().partition(|todo| is_repair(todo));
    let mut steps: Vec<Todo> = Vec::new();
    for task in tasks.into_iter().filter(|task| !is_unlock_that_recover_does(task)) {
        steps.extend(task_for(task, reader));
    }
    if !repairs.is_empty() {
        steps.push(repair(&repairs, report, place));
        return steps;
    }

    if imports::has_untried(report) {
        let text = "Import the untracked objects, so that no apply creates them again. If the run or its plan had \
                    variables, add them as in `-- -var-file=FILE`:";
        steps.push(Todo::coded("import-untracked", text, Some(place.command("recover", &["--import"]))));
    }
    steps.extend(imports::advice(report, Some(place)));
    steps.extend(find_uncertain(report, Some(place)));
    steps.extend(invoke_actions(report));
    steps.extend(dismiss(report, place));
    // An import writes the state, and after another's write tfbelay keeps nothing by itself.
    let has_import = steps.iter().any(|step| step.command.as_ref().is_some_and(|it| it.contains("--import")));
    steps.extend(untaint(report, !has_import));
    steps
}

/// The steps for someone who has only the configuration and the engine.
fn without_the_run(report: &Report) -> Vec<Todo> {
    let mut steps = Vec::new();
    if imports::has_blocks(report) {
        let source = if report.from_log { "that `--format imports` prints" } else { "below" };
        let text = format!(
            "Add the import blocks {source} to the configuration, so that no apply creates the untracked objects again."
        );
        steps.push(Todo::coded("import-untracked", text, None));
    }
    steps.extend(imports::advice(report, None));
    steps.extend(find_uncertain(report, None));
    // A lock is released only now, since until here it keeps other jobs from creating those objects again.
    steps.extend(report.todo.iter().filter_map(|task| task_for(task, Reader::Elsewhere)));
    steps.extend(invoke_actions(report));
    steps.extend(untaint(report, false));
    steps
}

fn is_repair(task: &Todo) -> bool {
    task.command.as_ref().is_some_and(|it| it.starts_with("tfbelay recover"))
}

/// Unlocking by hand is only for someone who cannot run `recover`.
fn is_unlock_that_recover_does(task: &Todo) -> bool {
    matches!(&*task.code, "lock-kept" | "not-unlocked")
}

fn task_for(task: &Todo, reader: Reader) -> Option<Todo> {
    let wording = match (reader, &task.without_the_machine) {
        (Reader::Elsewhere, Some(other)) => other,
        _ => task,
    };
    (!wording.text.is_empty()).then(|| Todo::coded(&task.code, &wording.text, wording.command.clone()))
}

/// One step for all that a `recover` would finish. Its command is the one with the most options.
fn repair(tasks: &[&Todo], report: &Report, place: RunPlace) -> Todo {
    let mut sentences: Vec<&str> = tasks.iter().map(|task| &*task.text).collect();
    sentences.push("Then run this, which finishes the repair and says what is left:");

    let command = tasks.iter().filter_map(|task| task.command.as_deref()).max_by_key(|it| it.len());
    let (on_the_machine, for_reader) =
        (RunPlace::of(report).command("recover", &[]), place.command("recover", &[]));
    let command = command.map(|command| command.replacen(&on_the_machine, &for_reader, 1));
    Todo::coded("repair", sentences.join(" "), command)
}

/// One step for each unit, since an id belongs in one state.
fn find_uncertain(report: &Report, place: Option<RunPlace>) -> Vec<Todo> {
    let creates: Vec<&Change> = report.uncertain.iter().filter(|it| duplicates::may_exist(it)).collect();
    let mut steps = Vec::new();
    for of_unit in creates.chunk_by(|a, b| a.unit == b.unit) {
        let (look, in_unit) =
            ("Look for each uncertain create at its provider.", in_unit(of_unit[0].unit.as_ref()));
        let addresses: Vec<&str> = of_unit.iter().map(|it| &*it.address).collect();
        let text = match place {
            Some(_) => {
                format!("{look} Import those that exist{in_unit}, each with its own id in place of ID:")
            }
            None => format!("{look} Delete each that exists, or add an import block for it{in_unit}."),
        };
        let command = place.map(|place| imports::import_command(place, &addresses));
        steps.push(Todo::coded("find-uncertain", text, command));
    }
    steps
}

fn invoke_actions(report: &Report) -> impl Iterator<Item = Todo> {
    report.half_done.iter().filter(|it| it.needs_person()).take(NAMED).map(|action| {
        let (address, in_unit) = (&action.address, in_unit(action.unit.as_ref().or(report.unit.as_ref())));
        let text =
            format!("The next apply may not invoke {address} again. If it has to finish, do that{in_unit}:");
        Todo::coded("invoke-action", text, action.invoke.clone())
    })
}

/// Only a report of several units names the unit of each item. An engine's command always needs its unit, since the
/// job may have got there by `-chdir`.
fn in_unit(unit: Option<&String>) -> String {
    unit.map(|unit| format!(", in {unit}")).unwrap_or_default()
}

/// `None` if the steps before it close the run by themselves.
fn dismiss(report: &Report, place: RunPlace) -> Option<Todo> {
    let stays_open = report.uncertain.iter().any(duplicates::may_exist)
        || report.half_done.iter().any(HalfDone::needs_person)
        || !report.incomplete.is_empty()
        || !imports::advice(report, None).is_empty()
        || report.todo.iter().any(|task| ENDED_ONLY_BY_DISMISSAL.contains(&&*task.code));
    let ids = open_run_ids(report).join(",");
    let in_a_pipeline = format!(
        "If you can only run the pipeline, give its next job TFBELAY_DISMISS={ids}, and an import block for each \
         object that is to stay. Otherwise:"
    );
    let text = if ids.is_empty() {
        return None;
    } else if stays_open {
        format!("When nothing that you need is left outside the state, close the run. {in_a_pipeline}")
    } else if !report.untracked.is_empty() {
        format!("Only if you have deleted those objects instead, close the run. {in_a_pipeline}")
    } else if report.uncertain.iter().any(Change::needs_person) {
        "The uncertain creates keep nothing outside the state, and the next apply makes them again. To close the \
         run before that:"
            .to_owned()
    } else {
        return None;
    };
    Some(Todo::coded("dismiss", text, Some(place.command("recover", &["--dismiss", &ids]))))
}

fn open_run_ids(report: &Report) -> Vec<&str> {
    let own = report.run.as_deref().filter(|_| report.needs_person);
    own.into_iter().chain(report.runs.iter().flat_map(open_run_ids)).collect()
}

/// `may_be_kept`: the next run under tfbelay will find this run, and the state as this run left it.
fn untaint(report: &Report, may_be_kept: bool) -> Vec<Todo> {
    let (kept, replaced): (Vec<_>, Vec<_>) =
        report.tainted.iter().partition(|tainted| may_be_kept && tainted.will_be_kept);
    let mut steps = Vec::new();
    if !kept.is_empty() {
        let names = some_of(kept.iter().map(|it| &it.object.address), NAMED);
        let text = format!(
            "Run the next plan or apply under tfbelay, on this machine or with the same store. It waits for {names} \
             to be ready, and keeps each. Any other apply replaces them."
        );
        steps.push(Todo::coded("will-be-kept", text, None));
    }
    for tainted in replaced.chunk_by(|a, b| a.object.unit == b.object.unit) {
        let names = some_of(tainted.iter().map(|it| &it.object.address), NAMED);
        let place = in_unit(tainted[0].object.unit.as_ref().or(report.unit.as_ref()));
        let text = format!(
            "The next apply replaces {names}. To keep one that has come up whole, untaint it{place}:"
        );
        let commands: Vec<&str> = tainted.iter().take(NAMED).map(|it| &*it.untaint).collect();
        steps.push(Todo::coded("untaint", text, Some(commands.join("; "))));
    }
    steps
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        engine::output::Action,
        rundir::format::report::{Object, Tainted},
    };

    fn object(address: &str) -> Object {
        Object { address: address.to_owned(), id: Some("i-1".into()), unit: None }
    }

    fn killed(store: Option<&str>) -> Report {
        let report = Report {
            run: Some("RUN".into()),
            run_dir: Some("/runs".into()),
            store: store.map(str::to_owned),
            untracked: vec![object("x.lost")],
            uncertain: ["x.open[0]", "time_sleep.open"]
                .map(|at| Change::new(at, Action::Create, None))
                .into(),
            tainted: vec![Tainted {
                object: object("x.cut"),
                untaint: "tofu untaint x.cut".into(),
                will_be_kept: false,
            }],
            todo: vec![Todo::coded("lock-kept", "Unlock:", Some("tofu force-unlock 1".into()))],
            ..Report::new(Outcome::Killed, Some(137))
        };
        report.with_needs_person()
    }

    fn commands(report: &Report, reader: Reader) -> Vec<String> {
        let line = |step: Todo| format!("{}: {}", step.code, step.command.unwrap_or_default());
        of(report, reader).into_iter().map(line).collect()
    }

    #[test]
    fn a_stored_run_is_put_right_through_its_store_from_any_machine() {
        let expected = [
            "import-untracked: tfbelay recover --store s3://b --import",
            "find-uncertain: tfbelay recover --store s3://b --import 'x.open[0]=ID'",
            "dismiss: tfbelay recover --store s3://b --dismiss RUN",
            "untaint: tofu untaint x.cut",
        ];
        assert_eq!(commands(&killed(Some("s3://b")), Reader::Elsewhere), expected);
    }

    #[test]
    fn without_the_run_its_lock_goes_only_after_the_imports() {
        let expected = [
            "import-untracked: ",
            "find-uncertain: ",
            "lock-kept: tofu force-unlock 1",
            "untaint: tofu untaint x.cut",
        ];
        assert_eq!(commands(&killed(None), Reader::Elsewhere), expected);
    }

    #[test]
    fn while_recover_has_work_left_it_is_the_only_step() {
        let mut report = killed(Some("s3://b"));
        let recover = |more: &[&str]| Some(RunPlace::of(&killed(Some("s3://b"))).command("recover", more));
        report.add(Todo::coded("not-pushed", "Not pushed.", recover(&["--assume-dead"])));
        report.add(Todo::coded("not-unlocked", "Not unlocked.", recover(&[])));
        assert_eq!(
            commands(&report, Reader::OnTheRunsMachine),
            ["repair: tfbelay recover --run-dir /runs --store s3://b --assume-dead"]
        );
        assert_eq!(
            commands(&report, Reader::Elsewhere),
            ["repair: tfbelay recover --store s3://b --assume-dead"]
        );
    }
}
