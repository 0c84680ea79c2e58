//! What both ways of importing need: calls of the engine on the run's state, and a record of the results.

use crate::{
    engine::{
        args::Invocation,
        client::{CallLimits, EngineClient},
        failure::{Failure, FailureKind},
        identity::Engine,
        plan::Plan,
    },
    process::session::Session,
    repair::WriteAccess,
    report::imports,
    run::{EngineCall, Finished},
    rundir::{
        Run,
        format::{
            finding::RepairAction,
            history::RunEvent,
            import::{Hindrance, NotImported},
            losses::Object,
            report::{Report, Todo},
        },
        root::Root,
    },
    sys::{debug::debug, files::follow_links},
};
use std::{
    path::{Path, PathBuf},
    time::Duration,
};
use tempfile::TempDir;

/// A plan reads each object from its provider, which may be throttled. A stop request ends it sooner.
const TIME_LIMIT: Duration = Duration::from_secs(3600);

/// An object to import.
#[derive(Clone)]
pub struct Candidate {
    pub address: String,
    pub id: String,
    /// The id under which the report lists it. Only this is logged, since an id that a person gives can be a secret.
    pub listed_id: Option<String>,
    /// A person gave the id, and so has judged that an import brings the object back whole.
    pub is_given: bool,
}

pub struct Importer<'a> {
    pub client: EngineClient,
    session: &'a mut Session,
    root: &'a Root,
    run: &'a Run,
    access: WriteAccess,
    /// The addresses that are in the state by now.
    pub imported: Vec<String>,
    notes: Vec<String>,
    /// What the runs that tfbelay started here have left to a person.
    todo: Vec<Todo>,
}

impl<'a> Importer<'a> {
    pub fn new(
        session: &'a mut Session,
        root: &'a Root,
        run: &'a Run,
        variables: &[String],
        access: WriteAccess,
    ) -> Self {
        let client = run.client(variables);
        Self { client, session, root, run, access, imported: Vec::new(), notes: Vec::new(), todo: Vec::new() }
    }

    /// A directory for plans, which hold secrets. If a kill leaves it, it goes when the run is closed.
    pub fn scratch(&self) -> Result<TempDir, Failure> {
        TempDir::with_prefix_in("import-", &self.run.dir)
            .map_err(|error| Failure::other(format!("cannot write to the run directory: {error}")))
    }

    /// The local state that the run wrote to.
    fn state_file(&self) -> Option<PathBuf> {
        Some(self.run.find_file(&self.run.record.files.first()?.output))
    }

    fn state_flag(&self) -> Option<String> {
        Some(format!("-state={}", self.state_file()?.display()))
    }

    /// `state pull` and `state push` have no `-state`, and so reach only the file that the backend names.
    pub fn can_push(&self) -> bool {
        let by_backend = self.call(Invocation::new("state push")).locate().files;
        by_backend.first().map(|it| follow_links(&it.output)) == self.state_file().map(|it| follow_links(&it))
    }

    /// For a plan that takes no lock, so that it can be killed at any time, and that is saved to `file`.
    pub fn plan_flags<'t>(&self, targets: impl Iterator<Item = &'t str>, file: &Path) -> Vec<String> {
        let mut flags = ["-input=false", "-lock=false", "-refresh=false"].map(str::to_owned).to_vec();
        flags.extend(self.state_flag());
        flags.push(format!("-out={}", file.display()));
        flags.extend(targets.map(|address| format!("-target={address}")));
        flags
    }

    /// Makes a call that takes no lock and writes no state. A stop request kills it.
    pub fn ask<T: Send>(&mut self, call: impl FnOnce(&EngineClient, &CallLimits) -> T + Send) -> T {
        let limits =
            CallLimits { limit: TIME_LIMIT, kill_on: Some(self.session.halt()), ..CallLimits::default() };
        self.session.run_in_thread(|| call(&self.client, &limits))
    }

    pub fn ask_for_json(&mut self, args: &[&str]) -> Result<Vec<u8>, Failure> {
        self.ask(|client, limits| client.call(args, &[], limits))?.into_json()
    }

    pub fn engine(&mut self) -> Result<Engine, Failure> {
        let stop = self.session.halt();
        self.ask(|client, _| client.identify(&stop))
    }

    pub fn show(&mut self, plan: &Path) -> Result<Plan, Failure> {
        let json = self.ask_for_json(&["show", "-json", &plan.to_string_lossy()])?;
        Plan::parse(&json).map_err(Failure::other)
    }

    fn call(&self, mut invocation: Invocation) -> EngineCall {
        let client = &self.client;
        if client.work_dir != client.cwd {
            invocation.chdir = Some(client.work_dir.to_string_lossy().into_owned());
        }
        let mut call = EngineCall::new(client.program.clone(), invocation, client.cwd.clone());
        call.environment = vec![
            ("TF_DATA_DIR", client.data_dir.to_string_lossy().into_owned()),
            ("TF_WORKSPACE", client.workspace.clone()),
        ];
        call.quiet = true;
        call.only_imports = true;
        call
    }

    /// Runs a command that writes the state, as a guarded run of its own.
    pub fn supervise(
        &mut self,
        command: &str,
        flags: Vec<String>,
        operands: Vec<String>,
    ) -> Result<Finished, Failure> {
        let mut invocation = Invocation::new(command).with_words(flags);
        if command != "state push" {
            invocation = invocation.with_words(self.state_flag());
            invocation.add("input", "false");
        }
        if self.access == WriteAccess::UnderOwnLock {
            invocation.add("lock", "false");
        }
        invocation.operands = operands;
        let call = self.call(invocation);
        let finished =
            call.run(self.session, self.root, &[].into()).map_err(|it| Failure::other(it.message))?;
        self.todo.extend_from_slice(&finished.report.todo);
        if self.session.stop.is_some() && Self::failure_of(&finished).is_some() {
            return Err(Failure::new(FailureKind::Stopped, "a stop was requested"));
        }
        Ok(finished)
    }

    /// `None` if the command has put its objects into the state.
    pub fn failure_of(finished: &Finished) -> Option<Failure> {
        if !finished.end.is_some_and(|end| end.succeeded()) {
            let silent = || Failure::other("the engine ended without a result");
            return Some(finished.ledger.first_failure.clone().unwrap_or_else(silent));
        }
        finished.report.needs_person.then(|| Failure::other("the state does not show the import"))
    }

    /// Whether a run that tfbelay started here has left something to a person.
    pub fn has_left_work(&self) -> bool {
        !self.todo.is_empty()
    }

    pub fn note_imported(&mut self, objects: &[Candidate]) {
        for Candidate { address, listed_id, .. } in objects.iter().cloned() {
            self.imported.push(address.clone());
            self.run.log(RunEvent::Imported(Object { address, id: listed_id, unit: None }));
        }
    }

    pub fn note_replacement(&mut self, address: &str, attributes: Vec<String>) {
        self.notes.push(imports::would_be_replaced(address, &attributes));
    }

    pub fn leave_out(&mut self, object: &Candidate, hindrance: Hindrance) {
        debug(format_args!("not importing {}: {hindrance:?}", object.address));
        let (address, id) = (object.address.clone(), object.listed_id.clone());
        self.run.log(RunEvent::NotImported(NotImported { address, id, hindrance }));
    }

    /// Repairs the run again with `settle`, and returns its report with what only this import knows.
    pub fn finish(self, settle: impl FnOnce() -> Report + Send) -> Report {
        if !self.imported.is_empty() {
            self.run.log(RunEvent::Did(RepairAction::Imported { addresses: self.imported }));
        }
        let mut report = self.session.run_in_thread(settle);
        report.notes.extend(self.notes);
        for todo in self.todo {
            report.add(todo);
        }
        report
    }
}
