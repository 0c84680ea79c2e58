//! The report, as it is stored and as `--report` writes it. It holds addresses, and the ids and
//! names of objects where those are not sensitive, and no other value.

pub use super::losses::{Change, HalfDone, Object};
use super::{import::NotImported, losses::Losses, record::Cause};
use crate::exit::Refusal;
use serde::{Deserialize, Serialize};

pub const VERSION: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    pub version: u32,
    pub outcome: Outcome,
    pub exit_code: Option<u8>,
    pub needs_person: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unit: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started: Option<jiff::Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    /// The page of the CI job that the run was part of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job_url: Option<String>,
    /// The run was fetched from a store, so `unit` is the directory of the job that fetched it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub taken_over: bool,
    /// The `--run-dir` that `recover` needs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_dir: Option<String>,
    /// The `--store` that it needs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub store: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub from_log: bool,
    /// A person has said that it needs nothing more.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub dismissed: bool,
    /// There is evidence that the lists below are complete. Without it, empty lists prove nothing.
    pub checked: bool,
    pub state: State,
    pub lock: Lock,
    pub untracked: Vec<Object>,
    /// The untracked objects that `recover --import` has tried, and why it left each out.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub not_imported: Vec<NotImported>,
    pub uncertain: Vec<Change>,
    pub unrecorded: Vec<Change>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tainted: Vec<Tainted>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub half_done: Vec<HalfDone>,
    /// The changes that the state got from the journal.
    pub recovered: Vec<Change>,
    /// Why the lists above may be missing something.
    pub incomplete: Vec<String>,
    /// What tfbelay did or noticed.
    pub notes: Vec<String>,
    pub todo: Vec<Todo>,
    /// The way on, in order. It follows from the other fields, and is filled in only when the report is written.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<Todo>,
    /// A stable name for each thing that `incomplete`, `notes` and `todo` put into words.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub codes: Vec<String>,
    /// The same for each line that tfbelay printed while the command ran.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notices: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub attempts: Vec<Attempt>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unsettled: Vec<Unsettled>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub runs: Vec<Report>,
    /// The earlier runs because of which this command was refused.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub blocked_by: Vec<Report>,
}

/// An object that the stop left tainted, and that the engine therefore plans to replace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tainted {
    #[serde(flatten)]
    pub object: Object,
    /// The command that keeps it instead.
    pub untaint: String,
    /// The next plan or apply under tfbelay waits until it is ready, and untaints it.
    #[serde(default)]
    pub will_be_kept: bool,
}

/// In each of these enums, a later variant speaks for a merged report.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    #[default]
    Completed,
    /// From a log that shows no apply, or a `recover` that has no run on record.
    Unknown,
    /// Only from `tfbelay report`.
    Running,
    Refused,
    Failed,
    Stopped,
    TimedOut,
    Killed,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    pub action: StateAction,
    pub serial: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum StateAction {
    #[default]
    None,
    RemovedEmpty,
    Kept,
    RestoredInput,
    RestoredCheckpoint,
    Pushed,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Lock {
    pub status: LockStatus,
    pub id: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum LockStatus {
    #[default]
    None,
    Released,
    Held,
}

/// Something that a person has to see to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Todo {
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub code: String,
    pub text: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    /// The advice for when the run's machine is gone, where the first needs that machine.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub without_the_machine: Option<Box<Todo>>,
}

impl Todo {
    pub fn new(text: impl Into<String>, command: Option<String>) -> Self {
        Self::coded("", text, command)
    }

    pub fn coded(code: &str, text: impl Into<String>, command: Option<String>) -> Self {
        Self { code: code.to_owned(), text: text.into(), command, without_the_machine: None }
    }

    /// For a task that means nothing once the machine is gone.
    pub fn only_here(self) -> Self {
        self.or_elsewhere("", None)
    }

    pub fn or_elsewhere(self, text: impl Into<String>, command: Option<String>) -> Self {
        Self { without_the_machine: Some(Box::new(Self::new(text, command))), ..self }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub run: Option<String>,
    pub exit_code: Option<u8>,
    /// Why another attempt followed, or did not.
    pub decision: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unsettled {
    pub address: String,
    pub action: String,
    pub attributes: Vec<String>,
}

impl Report {
    pub fn new(outcome: Outcome, exit_code: Option<u8>) -> Self {
        Self { version: VERSION, outcome, exit_code, ..Self::default() }
    }

    pub fn refused(refusal: Refusal) -> Self {
        Self {
            notes: vec![refusal.message],
            codes: vec![refusal.reason.to_owned()],
            ..Self::new(Outcome::Refused, Some(refusal.code))
        }
    }

    /// For something that `recover` could not do, and that is no one run's.
    pub fn of_problem(code: &str, text: String) -> Self {
        let mut report = Self::new(Outcome::Completed, Some(0));
        report.add(Todo::coded(code, text, None));
        report.with_needs_person()
    }

    /// `engine_command` gives the command line that calls the engine with these arguments.
    pub fn with_losses(self, losses: Losses, engine_command: impl Fn(&[&str]) -> String) -> Self {
        let Losses { untracked, uncertain, unrecorded, tainted, mut half_done, .. } = losses;
        for action in half_done.iter_mut().filter(|work| work.needs_person()) {
            action.invoke = Some(engine_command(&["apply", &format!("-invoke={}", action.address)]));
        }
        let tainted = tainted.into_iter().map(|object| Tainted {
            untaint: engine_command(&["untaint", &object.address]),
            object,
            will_be_kept: false,
        });
        Self { untracked, uncertain, unrecorded, tainted: tainted.collect(), half_done, ..self }
    }

    pub fn names_nothing(&self) -> bool {
        self.untracked.is_empty()
            && self.uncertain.is_empty()
            && self.unrecorded.is_empty()
            && self.tainted.is_empty()
            && self.half_done.is_empty()
            && self.unsettled.is_empty()
    }

    pub fn stopped_by(&mut self, cause: Cause) {
        self.outcome = if cause == Cause::Timeout { Outcome::TimedOut } else { Outcome::Stopped };
        self.exit_code = Some(cause.exit_code());
    }

    pub fn add_code(&mut self, code: &str) {
        push_new(&mut self.codes, code.to_owned());
    }

    pub fn add_notices(&mut self, codes: Vec<String>) {
        for code in codes {
            push_new(&mut self.notices, code);
        }
    }

    pub fn note(&mut self, text: impl Into<String>) {
        push_new(&mut self.notes, text.into());
    }

    pub fn add_todo(&mut self, text: impl Into<String>, command: Option<String>) {
        push_new(&mut self.todo, Todo::new(text, command));
    }

    pub fn add(&mut self, todo: Todo) {
        if !todo.code.is_empty() {
            self.add_code(&todo.code);
        }
        push_new(&mut self.todo, todo);
    }

    /// Works `needs_person` out. An uncertain update or destroy needs nobody: the next plan finds out.
    pub fn with_needs_person(self) -> Self {
        let doubt = self.uncertain.iter().any(Change::needs_person) || !self.incomplete.is_empty();
        let work = !self.untracked.is_empty()
            || self.half_done.iter().any(HalfDone::needs_person)
            || !self.todo.is_empty()
            || self.lock.status == LockStatus::Held;
        Self { needs_person: (doubt || work) && !self.dismissed, ..self }
    }

    pub fn run_ids(&self) -> Vec<&str> {
        self.run.as_deref().into_iter().chain(self.runs.iter().flat_map(Self::run_ids)).collect()
    }

    /// As [`Self::gather`], but a single report stays as it is.
    pub fn merge(reports: Vec<Self>) -> Self {
        <[Self; 1]>::try_from(reports).map_or_else(Self::gather, |[only]| only)
    }

    /// One report for several runs. Where they differ in place, each item names its unit.
    pub fn gather(reports: Vec<Self>) -> Self {
        let mut merged = Self::new(Outcome::Completed, Some(0));
        let one_unit = reports.windows(2).all(|pair| pair[0].unit == pair[1].unit);
        for report in &reports {
            if report.outcome >= merged.outcome && report.exit_code != Some(0) {
                (merged.outcome, merged.exit_code) = (report.outcome, report.exit_code);
            }
            if report.state.action >= merged.state.action {
                merged.state = State { serial: report.state.serial.filter(|_| one_unit), ..report.state };
            }
            if report.lock.status >= merged.lock.status {
                merged.lock = report.lock.clone();
            }
            merged.unit = report.unit.clone().filter(|_| one_unit);
            merged.run_dir = merged.run_dir.or(report.run_dir.clone());
            merged.store = merged.store.or(report.store.clone());
            merged.absorb(report, report.unit.as_ref().filter(|_| !one_unit));
        }
        let dismissed = reports.iter().any(|it| it.dismissed) && !reports.iter().any(|it| it.needs_person);
        let checked = !reports.is_empty() && reports.iter().all(|it| it.checked);
        Self { runs: reports, dismissed, checked, ..merged }.with_needs_person()
    }

    fn absorb(&mut self, other: &Self, unit: Option<&String>) {
        let own = |inner: &Option<String>| inner.as_ref().or(unit).cloned();
        let placed = |text: &String| unit.map_or_else(|| text.clone(), |unit| format!("{unit}: {text}"));
        let change = |change: &Change| Change { unit: own(&change.unit), ..change.clone() };
        let object = |object: &Object| Object { unit: own(&object.unit), ..object.clone() };
        self.untracked.extend(other.untracked.iter().map(object));
        self.tainted
            .extend(other.tainted.iter().map(|it| Tainted { object: object(&it.object), ..it.clone() }));
        self.half_done
            .extend(other.half_done.iter().map(|it| HalfDone { unit: own(&it.unit), ..it.clone() }));
        self.blocked_by.extend_from_slice(&other.blocked_by);
        self.uncertain.extend(other.uncertain.iter().map(change));
        self.unrecorded.extend(other.unrecorded.iter().map(change));
        self.recovered.extend(other.recovered.iter().map(change));
        self.not_imported.extend_from_slice(&other.not_imported);
        self.unsettled.extend_from_slice(&other.unsettled);
        self.add_notices(other.notices.clone());
        for code in &other.codes {
            self.add_code(code);
        }
        for text in &other.incomplete {
            push_new(&mut self.incomplete, placed(text));
        }
        for text in &other.notes {
            self.note(placed(text));
        }
        for todo in &other.todo {
            let without_the_machine = todo
                .without_the_machine
                .as_ref()
                .map(|it| Box::new(Todo::new(placed(&it.text), it.command.clone())));
            self.add(Todo { text: placed(&todo.text), without_the_machine, ..todo.clone() });
        }
    }

    /// A command's report, with each of its runs as `latest` has it now.
    pub fn brought_up_to_date(&self, latest: &dyn Fn(&str) -> Option<Self>) -> Self {
        if self.runs.is_empty() {
            return match self.run.as_deref().and_then(latest) {
                Some(run) => Self { attempts: self.attempts.clone(), ..run },
                None => self.clone(),
            };
        }
        let of_runs_then = Self::gather(self.runs.clone());
        let mut report = Self {
            outcome: self.outcome,
            exit_code: self.exit_code,
            command: self.command.clone(),
            state: self.state.clone(),
            attempts: self.attempts.clone(),
            unsettled: self.unsettled.clone(),
            ..Self::gather(self.runs.iter().map(|run| run.brought_up_to_date(latest)).collect())
        };
        for todo in self.todo.iter().filter(|todo| !of_runs_then.todo.contains(todo)) {
            report.add(todo.clone());
        }
        report.with_needs_person()
    }
}

fn push_new<T: PartialEq>(list: &mut Vec<T>, item: T) {
    if !list.contains(&item) {
        list.push(item);
    }
}

/// The word that the JSON report uses for a variant.
pub fn word(value: impl Serialize) -> String {
    serde_json::to_value(value).ok().and_then(|value| value.as_str().map(str::to_owned)).unwrap_or_default()
}

/// The first few, for use inside a sentence.
pub fn some_of<S: AsRef<str>>(names: impl IntoIterator<Item = S>, most: usize) -> String {
    let mut names = names.into_iter();
    let shown: Vec<String> = names.by_ref().take(most).map(|name| name.as_ref().to_owned()).collect();
    match names.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
