//! What the engine has said: which changes started, which finished, and what went wrong.

use super::{
    failure::Failure,
    lock_info::Holder,
    output::{Action, ActionStage, Counts, Event, Problem, ProblemKind, Step},
};
use std::collections::{BTreeMap, BTreeSet};

/// Past this many errors only their kinds are kept.
const PROBLEM_LIMIT: usize = 100_000;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ledger {
    /// Started and not finished, with the id of the object where it has one.
    pub open: BTreeMap<(String, Action), Option<String>>,
    pub created: BTreeMap<String, Vec<Created>>,
    pub updated: BTreeSet<String>,
    pub deleted: BTreeMap<String, Option<String>>,
    /// The old address of each object that the plan moves, by its new address.
    pub moved: BTreeMap<String, String>,
    /// The addresses that the printed plan creates. The state may have one all the same, if its object had gone.
    pub to_create: BTreeSet<String>,
    /// The addresses that the printed plan replaces.
    pub to_replace: BTreeSet<String>,
    /// Addresses that were only seen in lines that an action may have printed.
    doubtful: BTreeSet<String>,
    /// The plan invokes one of Terraform's `action` blocks.
    pub has_actions: bool,
    /// How many of the planned actions have not started. The plan is not printed when a saved one is applied.
    pub actions_not_started: usize,
    /// The address of each action that started and did not complete.
    pub unfinished_actions: Vec<String>,
    /// Lines of progress could not be read, and no closing summary came after them.
    pub has_unread_steps: bool,
    /// What each new object is to be called, by its address. No name here is sensitive.
    pub planned_names: BTreeMap<String, String>,
    /// From a journal: when each create was passed to its provider.
    pub create_times: BTreeMap<String, jiff::Timestamp>,
    /// From a journal: the changes that reached a provider, which never answered.
    pub unanswered: BTreeSet<(String, Action)>,
    /// From a journal: the addresses of the creates that a provider answered with an error.
    pub failed_creates: BTreeSet<String>,
    /// Those of them that failed before their provider was told to stop.
    pub failed_before_stop: BTreeSet<String>,
    /// From a journal: the types of the creates that reached a provider for an address that is not known.
    pub nameless_creates: BTreeSet<String>,
    /// From a journal: the addresses of the finished changes that a state which is rebuilt from it does not get.
    pub not_replayed: BTreeSet<String>,
    /// Who held the lock, if the engine could not take it and said so.
    pub lock_refused_by: Option<Holder>,
    pub problems: Vec<Problem>,
    pub first_failure: Option<Failure>,
    kinds: BTreeSet<ProblemKind>,
    /// Counts the applies in a log.
    epoch: u32,
    /// The engine is past taking its lock.
    pub working: bool,
    /// `Some` if the plan changes an output, with whether that is certain to change the state.
    pub outputs_planned: Option<bool>,
    pub completed: bool,
    pub counts: Counts,
    pub declined: bool,
    pub interrupted: bool,
    pub abandoned: bool,
    pub remote_run: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Created {
    pub id: Option<String>,
    epoch: u32,
}

impl Ledger {
    pub fn add(&mut self, event: Event) {
        self.working |=
            matches!(event, Event::Step(_) | Event::Working | Event::Planned | Event::OutputPlanned { .. });
        match event {
            Event::Step(step) => {
                self.doubtful.remove(&step.address);
                self.step(step);
            }
            Event::DoubtfulStep(step) => {
                if !self.mentions(&step.address) {
                    self.doubtful.insert(step.address.clone());
                }
                self.step(step);
            }
            Event::ActionBlock(stage) => {
                (self.has_actions, self.working) = (true, true);
                self.action(stage);
            }
            Event::UnreadStep => self.has_unread_steps = true,
            Event::UnreadCompletion => self.has_unread_steps = false,
            Event::NamePlanned { address, name } => drop(self.planned_names.insert(address, name)),
            Event::Failure(failure) => drop(self.first_failure.get_or_insert(failure)),
            Event::CreationPlanned(address) => drop(self.to_create.insert(address)),
            Event::ReplacementPlanned(address) => drop(self.to_replace.insert(address)),
            Event::Moved { from, to } => drop(self.moved.insert(to, from)),
            Event::LockRefusedBy(holder) => self.lock_refused_by = Some(holder),
            Event::Problem(problem) => {
                self.kinds.insert(problem.kind);
                if self.problems.len() < PROBLEM_LIMIT && self.problems.last() != Some(&problem) {
                    self.problems.push(problem);
                }
            }
            Event::Planned => self.epoch += 1,
            Event::Completed(counts) => {
                self.forget_doubtful();
                self.unfinished_actions.clear();
                (self.has_unread_steps, self.actions_not_started) = (false, 0);
                (self.completed, self.counts, self.epoch) = (true, counts, self.epoch + 1)
            }
            Event::OutputPlanned { certain } => {
                self.outputs_planned = self.outputs_planned.max(Some(certain))
            }
            Event::Declined => self.declined = true,
            Event::Interrupted => self.interrupted = true,
            Event::Abandoned => self.abandoned = true,
            Event::RemoteRun(url) => self.remote_run = Some(url),
            Event::Working => {}
        }
    }

    fn action(&mut self, stage: ActionStage) {
        match stage {
            ActionStage::Planned(count) => self.actions_not_started += count,
            ActionStage::Started(address) => {
                self.actions_not_started = self.actions_not_started.saturating_sub(1);
                self.unfinished_actions.push(address);
            }
            ActionStage::Completed(address) => {
                if let Some(index) = self.unfinished_actions.iter().position(|started| *started == address) {
                    self.unfinished_actions.remove(index);
                }
            }
            ActionStage::Failed => drop(self.kinds.insert(ProblemKind::ActionFailed)),
        }
    }

    /// Whether the engine has started or finished a change at this address.
    pub fn mentions(&self, address: &str) -> bool {
        let is_open = |action| self.open.contains_key(&(address.to_owned(), action));
        [Action::Create, Action::Update, Action::Delete].into_iter().any(is_open)
            || self.created.contains_key(address)
            || self.updated.contains(address)
            || self.deleted.contains_key(address)
    }

    /// An apply that completes has saved all that it did, so a doubtful line of its own tells nothing new.
    fn forget_doubtful(&mut self) {
        let doubtful = std::mem::take(&mut self.doubtful);
        self.open.retain(|(address, _), _| !doubtful.contains(address));
        for address in &doubtful {
            self.created.remove(address);
            self.updated.remove(address);
            self.deleted.remove(address);
        }
    }

    fn step(&mut self, Step { address, action, id, finished }: Step) {
        self.completed = false;
        let key = (address, action);
        if !finished {
            let known = self.open.entry(key).or_default();
            *known = id.or(known.take());
            return;
        }
        let id = id.or(self.open.remove(&key).flatten());
        let (address, epoch) = (key.0, self.epoch);
        match action {
            Action::Create => {
                let made = self.created.entry(address).or_insert_with(|| Vec::with_capacity(1));
                made.retain(|earlier| earlier.id != id);
                made.push(Created { id, epoch });
            }
            Action::Update => drop(self.updated.insert(address)),
            Action::Delete => {
                // Within one apply, a delete after a create is of the object that was replaced.
                if let Some(made) = self.created.get_mut(&address) {
                    made.retain(|earlier| earlier.epoch == epoch || (id.is_some() && earlier.id != id));
                }
                self.deleted.insert(address, id);
            }
        }
    }

    /// Forgets the objects of the apply that is now completing: the engine says that it saved them.
    /// If there are more than it counts, some are from an earlier apply that was cut off.
    pub fn forget_current_apply(&mut self, counts: Counts) {
        let epoch = self.epoch;
        if self.created.values().flatten().filter(|created| created.epoch == epoch).count() > counts.added {
            return;
        }
        self.created.retain(|_, made| {
            made.retain(|created| created.epoch != epoch);
            !made.is_empty()
        });
    }

    /// Whether the engine has printed the summary of a plan.
    pub fn has_planned(&self) -> bool {
        self.epoch > 0
    }

    pub fn saw(&self, kind: ProblemKind) -> bool {
        self.kinds.contains(&kind)
    }

    /// Whether the engine has printed anything that comes after its plan is made.
    pub fn is_past_planning(&self) -> bool {
        self.has_planned() || self.outputs_planned.is_some() || self.started_a_change()
    }

    /// Whether the engine has printed one of the things that it prints only on its way out.
    pub fn is_ending(&self) -> bool {
        self.completed || self.declined || self.abandoned || !self.problems.is_empty()
    }

    pub fn started_a_change(&self) -> bool {
        !self.open.is_empty() || self.finished_a_change()
    }

    pub fn finished_a_change(&self) -> bool {
        !(self.created.is_empty() && self.updated.is_empty() && self.deleted.is_empty())
    }

    pub fn open_creates(&self) -> impl Iterator<Item = &str> {
        self.open.keys().filter(|(_, action)| *action == Action::Create).map(|(address, _)| &**address)
    }
}

/// The ledger of one run's output.
#[cfg(test)]
pub fn of(output: &str) -> Ledger {
    let (mut stream, mut ledger) = (super::stream::Stream::new([].into()), Ledger::default());
    stream.feed(output.as_bytes(), &mut ledger);
    stream.finish(&mut ledger);
    ledger
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_engines_own_crash_abandons_the_run() {
        let trace = "panic: nil map\n\ngoroutine 7 [running]:\n";
        assert!(of(trace).abandoned);
        assert!(of("fatal error: runtime: out of memory\n").abandoned);
        assert!(of("SIGQUIT: quit\ngoroutine 0 gp=0x1 m=0 mp=0x2 [idle]:\n").abandoned);

        let of_a_plugin =
            format!("Stack trace from the p plugin:\n\n{trace}\nError: The p plugin crashed!\n");
        assert!(!of(&of_a_plugin).abandoned);
        assert!(!of(&format!("Error: External Program Execution Failed\n\n{trace}")).abandoned);
        assert!(!of("x.y (local-exec): panic: nil map\n").abandoned);
    }

    #[test]
    fn a_refusal_names_the_holder_in_each_form() {
        let detail = "Error message: locked\nLock Info:\n  ID:        abc\n  Who:       ci@host\n";
        let plain = format!("Error: Error acquiring the state lock\n\n{detail}");
        let boxed: String = plain.lines().map(|line| format!("│ {line}\n")).collect();
        let diagnostic = serde_json::json!({
            "severity": "error", "summary": "Error acquiring the state lock", "detail": detail,
        });
        let json = format!(r#"{{"@level":"error","type":"diagnostic","diagnostic":{diagnostic}}}"#);
        for output in [plain, format!("╷\n{boxed}╵\n"), json] {
            let holder = of(&output).lock_refused_by.expect(&output);
            assert_eq!((&*holder.id, &*holder.who), ("abc", "ci@host"));
        }
        assert_eq!(of(&format!("Error: Error releasing the state lock\n\n{detail}")).lock_refused_by, None);
    }

    #[test]
    fn moves_are_read_from_the_plan() {
        let human = "  # x.a has moved to x.b[0]\n  # x.d must be replaced\n  # (moved from module.m.x.c)\n";
        let json = r#"{"@level":"info","type":"planned_change","change":{"resource":{"addr":"x.f"},"previous_resource":{"addr":"x.e"},"action":"move"}}"#;
        let expected = [("x.b[0]", "x.a"), ("x.d", "module.m.x.c"), ("x.f", "x.e")];
        assert_eq!(
            of(&format!("{human}{json}")).moved,
            expected.map(|(to, from)| (to.into(), from.into())).into()
        );
    }

    #[test]
    fn a_second_try_after_a_provisioners_error_is_heard_and_the_quoted_output_is_not() {
        let error = "Error: local-exec provisioner error\n\nError running command. Output: hello\n\
                     q.nested: Creation complete after 0s [id=q]\n";
        let first = "x.a: Creating...\nx.a (local-exec): q.nested: Creation complete after 0s [id=q]\n";
        let second = "x.b: Creating...\nx.c: Creating...\nx.b: Creation complete after 0s [id=b]\n";

        let merged = of(&format!("{first}{error}{second}"));
        assert_eq!(merged.created.keys().collect::<Vec<_>>(), ["x.b"]);
        assert_eq!(merged.open_creates().collect::<Vec<_>>(), ["x.a", "x.c"]);
        assert!(of(error).created.is_empty(), "stderr alone carries no progress");
    }

    #[test]
    fn progress_that_cannot_be_read_is_remembered_until_the_apply_completes() {
        for line in [
            "[prod] x.a: Creating...\n",
            "    x.a: Creation complete after 1s\n",
            "x.a\u{203f}b: Creating...\n",
        ] {
            assert!(of(line).has_unread_steps, "{line}");
            assert!(!of(&format!("{line}[prod] Apply complete! Resources: 1 added.\n")).has_unread_steps);
        }
        for quoted in [
            "x.a (local-exec): q.b: Creating...\n",
            "  # x.a will be created\n      + input = \"q.b: Creating...\"\n",
            "Error: failed\nOutput: q.b: Creating...\n",
            "Outputs:\nlog = \"q.b: Creating...\"\n",
        ] {
            assert!(!of(quoted).has_unread_steps, "{quoted}");
        }
    }

    #[test]
    fn only_an_outputs_heredoc_hides_progress() {
        let heredoc = "a = <<EOT\nx.a: Creating...\n";
        assert!(of(heredoc).started_a_change());
        assert!(!of(&format!("Outputs:\n\n{heredoc}")).started_a_change());
    }

    #[test]
    fn names_are_read_from_the_plan_unless_the_engine_hides_them() {
        let plan = r#"
  # x.plain will be created
  + resource "x" "plain" {
      + name = "one"
    }

  # x.hidden will be created
  + resource "x" "hidden" {
      + name = (sensitive value)
      + rule {
          + name = "not its own"
        }
    }

  # x.tagged must be replaced
-/+ resource "x" "tagged" {
      ~ tags = {
          ~ "Name" = "old" -> "new" # forces replacement
        }
    }

  # x.updated will be updated in-place
  ~ resource "x" "updated" {
        name = "not new"
    }
"#;
        let expected = [("x.plain", "one"), ("x.tagged", "new")];
        assert_eq!(of(plan).planned_names, expected.map(|(at, name)| (at.into(), name.into())).into());
    }

    const ACTION_SPEAKS: &str = "Action started: action.a.b (triggered by x.a)\n\
        Action action.a.b (triggered by x.a): \n\
        x.quoted: Creation complete after 1s [id=q]\n\
        Error: quoted\n\
        Apply complete! Resources: 1 added, 0 changed, 0 destroyed.\n\
        x.real: Creating...\n";

    #[test]
    fn the_printed_plan_tells_an_actions_lines_from_the_engines() {
        let ledger = of(&format!("  # x.real will be created\n{ACTION_SPEAKS}"));
        assert_eq!(ledger.open_creates().collect::<Vec<_>>(), ["x.real"]);
        assert!(ledger.created.is_empty() && ledger.problems.is_empty() && !ledger.completed);
    }

    #[test]
    fn without_a_plan_doubtful_lines_count_until_the_apply_completes() {
        let killed = of(ACTION_SPEAKS);
        assert_eq!(killed.open_creates().collect::<Vec<_>>(), ["x.real"]);
        assert!(killed.created.contains_key("x.quoted"));

        let completed = of(&format!(
            "{ACTION_SPEAKS}Action complete: action.a.b (triggered by x.a)\n\
             x.real: Creation complete after 1s [id=r]\nApply complete! Resources: 1 added. Actions: 1 invoked.\n"
        ));
        assert!(completed.completed);
        assert_eq!(completed.created.keys().collect::<Vec<_>>(), ["x.real"]);
    }
}
