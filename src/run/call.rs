//! What to call: the engine, its arguments and its environment.

use crate::{
    ci::{self, process_env},
    engine::{
        self,
        args::{Invocation, VARIABLES},
        client::EngineClient,
        location::Location,
        variables,
    },
    process::{
        environment::{self, RecursionGuard},
        session::Session,
    },
    repair::remote::rescue::ERRORED,
    rundir::{
        Run,
        format::record::{self, Record, Remote},
        root::{self, Root},
    },
    sys::{files, host, process_table::MARK},
};
use std::{ffi::OsString, fs, path::PathBuf, process::Command, time::Duration};

#[derive(Clone)]
pub struct EngineCall {
    pub program: PathBuf,
    pub invocation: Invocation,
    pub cwd: PathBuf,
    /// The user's own arguments. Without them, the command line is built from `invocation`.
    typed: Option<Vec<OsString>>,
    /// Set on top of this process's environment.
    pub environment: Vec<(&'static str, String)>,
    pub quiet: bool,
    /// It is an import of `recover`'s own. That creates nothing, so no earlier run can be in its way.
    pub only_imports: bool,
}

impl EngineCall {
    pub fn as_typed(program: PathBuf, args: &[OsString], invocation: Invocation, cwd: PathBuf) -> Self {
        Self { typed: Some(args.to_vec()), ..Self::new(program, invocation, cwd) }
    }

    pub fn new(program: PathBuf, invocation: Invocation, cwd: PathBuf) -> Self {
        Self {
            program,
            invocation,
            cwd,
            typed: None,
            environment: Vec::new(),
            quiet: false,
            only_imports: false,
        }
    }

    /// Another call of the same engine in the same place.
    pub fn with(&self, invocation: Invocation) -> Self {
        Self { invocation, typed: None, ..self.clone() }
    }

    /// Whether this is the user's own command, and not one that tfbelay makes after it.
    pub(super) fn is_typed(&self) -> bool {
        self.typed.is_some()
    }

    /// How long the engine waits for a lock that is held.
    pub(super) fn lock_timeout(&self) -> Duration {
        let given = self.invocation.value("lock-timeout");
        given.and_then(|text| humantime::parse_duration(text).ok()).unwrap_or_default()
    }

    /// A file of its variables or targets that the engine empties as it reads it. A second engine would go on without those
    /// variables or targets, and could then destroy what the first would have left.
    pub fn piped_file(&self, location: &Location) -> Option<String> {
        let flags = ["var-file", "target-file", "exclude-file"];
        let mut named = flags.into_iter().flat_map(|flag| self.invocation.values(flag));
        match named.find(|file| !files::is_rereadable(&location.work_dir.join(file))) {
            Some(file) => Some(file.to_owned()),
            None => Some(variables::automatic_pipe(&location.work_dir)?.display().to_string()),
        }
    }

    fn variable(&self, name: &str) -> Option<String> {
        let own = self.environment.iter().find(|(own, _)| *own == name);
        own.map(|(_, value)| value.clone()).or_else(|| process_env(name))
    }

    pub fn locate(&self) -> Location {
        Location::find(&self.invocation, &self.cwd, &|name| self.variable(name))
    }

    /// For tfbelay's own calls of this engine at `location`. Their processes are marked with `run`.
    pub fn client(&self, location: &Location, variables: &[String], run: &str) -> EngineClient {
        EngineClient {
            program: self.program.clone(),
            cwd: self.cwd.clone(),
            work_dir: location.work_dir.clone(),
            data_dir: location.data_dir.clone(),
            workspace: location.workspace.clone(),
            variables: variables::without_pipes(variables, &location.work_dir),
            run: run.to_owned(),
        }
    }

    pub(super) fn record(&self, session: &Session, root: &Root, location: &Location) -> Record {
        let remote = location.uses_remote_state.then(|| Remote {
            kind: location.backend.kind.clone(),
            fingerprint: location.backend.fingerprint(&process_env),
            reachable: location.same_backend,
        });
        Record {
            version: record::VERSION,
            id: root::new_id(),
            job: session.job.clone(),
            supervisor: session.id.clone(),
            started: jiff::Timestamp::now(),
            command: self.invocation.command.clone(),
            role: self.invocation.role(),
            program: self.program.clone(),
            cwd: self.cwd.clone(),
            work_dir: location.work_dir.clone(),
            data_dir: location.data_dir.clone(),
            workspace: location.workspace.clone(),
            root: root.path.clone(),
            boot: None,
            lock_identity: None,
            locking: self.invocation.locks(),
            concise: self.invocation.is_on("concise") && !self.invocation.is_on("json"),
            had_variables: !self.invocation.words_of(VARIABLES).is_empty()
                || location.plan_has_own_variables(),
            plan: location.saved_plan.as_ref().and_then(|plan| fs::read(plan).ok()).map(engine::digest),
            files: Vec::new(),
            remote,
            old_errored: files::stamp(&location.work_dir.join(ERRORED)),
            host: Some(host::name()),
            job_url: ci::job_url(&process_env),
            process_namespace: host::process_namespace(),
            detailed_exit_code: self.invocation.is_on("detailed-exitcode"),
        }
    }

    pub(super) fn command(&self, session: &Session, run: &Run) -> Command {
        let mut command = Command::new(&self.program);
        if let Some(args) = &self.typed {
            command.args(args);
        } else {
            self.invocation.spell_out(command.current_dir(&self.cwd));
        }
        command.envs(self.environment.iter().cloned()).env(MARK, &run.record.id);
        environment::leave_script(&mut command);
        environment::enter(&session.id, &mut command);
        RecursionGuard::check(&self.cwd, &self.invocation).pass_on(&self.program, &mut command);
        command
    }
}
