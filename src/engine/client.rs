//! Short calls to the engine on a run's behalf. tfbelay has no backend client of its own.
//!
//! The calls that push and unlock are not here: `repair` makes them, from proofs.

use super::{
    args::clear_extra_args,
    backend::Backend,
    binary,
    config::lock_file,
    failure::{Failure, FailureKind},
    identity::Engine,
    terragrunt, variables,
};
use crate::sys::{
    child::{self, Ended, Placement},
    debug::debug,
    files,
    flag::Flag,
    process_table::MARK,
    say::{command_line, say},
    signals::{self, Signal},
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use std::{
    collections::BTreeMap,
    env,
    fs::File,
    io::{self, Read, Seek, Write},
    path::{Path, PathBuf},
    process::Command,
    sync::mpsc::{self, Receiver},
    time::{Duration, Instant},
};

/// What each engine has said that it is, by the program and its directory. A version manager chooses the engine by the directory.
static ANSWERS: Mutex<BTreeMap<(PathBuf, PathBuf), Engine>> = Mutex::new(BTreeMap::new());

/// Killing a call that locks can leave its lock, so by default only a call that hangs is killed.
pub const TIME_LIMIT: Duration = Duration::from_secs(120);
/// After this long, tfbelay says what it is waiting for.
const SAY_AFTER: Duration = Duration::from_secs(5);
const LOOK_AT_THE_FLAG: Duration = Duration::from_millis(5);
/// Some CI systems signal every process in the container, once a second.
const TRIES_WHEN_SIGNALLED: usize = 4;

const MARK_SUFFIX: &str = "/helper";

pub fn mark_for(run: &str) -> String {
    format!("{run}{MARK_SUFFIX}")
}

/// Whether a helper call has led, through a wrapper, back to this tfbelay.
pub fn is_calling() -> bool {
    env::var(MARK).is_ok_and(|mark| mark.ends_with(MARK_SUFFIX))
}

#[derive(Clone)]
pub struct EngineClient {
    pub program: PathBuf,
    /// Where the run was started. Version managers choose the engine by it.
    pub cwd: PathBuf,
    pub work_dir: PathBuf,
    pub data_dir: PathBuf,
    pub workspace: String,
    /// The run's `-var` and `-var-file`, which OpenTofu needs to read encrypted state.
    pub variables: Vec<String>,
    pub run: String,
}

/// How long a call may take.
#[derive(Clone)]
pub struct CallLimits {
    pub limit: Duration,
    /// The call is killed when this is raised. It is only for calls that take no lock and write nothing.
    pub kill_on: Option<Flag>,
    /// Nobody is waiting for the call, so a slow one is not worth a line.
    pub in_background: bool,
    /// Whether the call is made again if a signal kills it.
    pub repeatable: bool,
}

impl Default for CallLimits {
    fn default() -> Self {
        Self { limit: TIME_LIMIT, kill_on: None, in_background: false, repeatable: true }
    }
}

pub enum Log {
    Errors,
    /// With each provider's requests and replies, which hold secrets.
    EverythingAsJson,
}

pub struct Reply {
    pub ok: bool,
    pub stdout: Vec<u8>,
    pub stderr: String,
    /// The kind of backend, which says how to read an error. Empty after a success.
    pub backend: String,
}

impl EngineClient {
    /// The current state, decrypted. Empty when there is none.
    pub fn pull(&self) -> Result<Vec<u8>, Failure> {
        self.pull_with(&CallLimits::default())
    }

    pub fn pull_with(&self, limits: &CallLimits) -> Result<Vec<u8>, Failure> {
        self.call(&["state", "pull"], &[], limits)?.into_json()
    }

    /// Lists the objects of a state that is not encrypted, whatever the run's own settings.
    pub(super) fn list_plain_state(&self, state: &[u8]) -> Result<Reply, Failure> {
        let mut command = self.command(false);
        command.env_remove("TF_ENCRYPTION");
        let args = ["state", "list", "-no-color", "-state=/dev/stdin"];
        match self.run_once(command, &args, state, &CallLimits::default())? {
            (_, Ended::Signal(_)) => Err(Failure::other("a signal killed `state list`")),
            (reply, Ended::Code(_)) => Ok(reply),
        }
    }

    /// The same engine, working in a directory of tfbelay's own.
    pub(super) fn in_scratch(&self, directory: &Path, workspace: &str) -> Self {
        let (work_dir, data_dir) = (directory.to_owned(), directory.join(".terraform"));
        Self { work_dir, data_dir, workspace: workspace.to_owned(), ..self.clone() }
    }

    /// A plan, which always gets the variables. The engine writes `log` to `path`.
    pub fn plan(
        &self,
        flags: &[String],
        log: Log,
        path: &Path,
        limits: &CallLimits,
    ) -> Result<Reply, Failure> {
        let args: Vec<&str> = ["plan"].into_iter().chain(flags.iter().map(String::as_str)).collect();
        debug(format_args!("calling the engine: {}", args.join(" ")));
        leave_pipe_alone(variables::automatic_pipe(&self.work_dir))?;
        let mut command = self.command(true);
        match log {
            Log::Errors => command.env("TF_LOG_CORE", "error"),
            Log::EverythingAsJson => command.env("TF_LOG", "JSON"),
        };
        command.env("TF_LOG_PATH", path);
        self.run_once(command, &args, &[], limits).map(|(reply, _)| reply)
    }

    /// The command that a person would paste, in the engine's directory or its Terragrunt unit, to make a call themselves.
    pub fn shell_command(&self, args: &[&str]) -> String {
        if terragrunt::outside_cache(&self.work_dir) == self.work_dir {
            self.in_workspace(&[binary::usual_name(&self.program)], args)
        } else {
            self.in_workspace(&["terragrunt", "run", "--"], args)
        }
    }

    fn in_workspace(&self, program: &[&str], args: &[&str]) -> String {
        let mut line = String::new();
        if self.workspace != "default" {
            line += &format!("TF_WORKSPACE={} ", command_line([&self.workspace]));
        }
        line + &command_line([program, args].concat())
    }

    /// As [`Self::shell_command`], from any directory of this machine.
    pub fn shell_command_from_anywhere(&self, args: &[&str]) -> String {
        let mut line = command_line(["cd", &self.work_dir.to_string_lossy()]) + " && ";
        if self.data_dir != self.work_dir.join(".terraform") {
            line += &format!("TF_DATA_DIR={} ", command_line([self.data_dir.to_string_lossy()]));
        }
        line + &self.in_workspace(&[binary::usual_name(&self.program)], args)
    }

    /// `args` go into the debug log, so they must hold no secret.
    pub fn call(&self, args: &[&str], input: &[u8], limits: &CallLimits) -> Result<Reply, Failure> {
        let started = Instant::now();
        debug(format_args!("calling the engine: {}", args.join(" ")));
        let result = self.call_until_answered(args, input, limits);
        let (name, seconds) = (command_name(args), started.elapsed().as_secs_f64());
        match &result {
            Ok(reply) if reply.ok => debug(format_args!("`{name}` succeeded after {seconds:.2}s")),
            Ok(reply) => debug(format_args!("`{name}` ended after {seconds:.2}s: {:?}", reply.failure())),
            Err(failure) => debug(format_args!("`{name}` failed after {seconds:.2}s: {failure:?}")),
        }
        result
    }

    fn call_until_answered(
        &self,
        args: &[&str],
        input: &[u8],
        limits: &CallLimits,
    ) -> Result<Reply, Failure> {
        // Which commands take variables, and which need them, depends on the engine's version.
        let takes_them = |engine: Engine| engine.is_opentofu || engine.release() >= Some((1, 15));
        let stop = limits.kill_on.clone().unwrap_or_default();
        let mut with_variables = !self.variables.is_empty() && self.identify(&stop).is_ok_and(takes_them);
        let mut may_switch = !self.variables.is_empty();
        if args != ["version"] {
            let pipe = variables::automatic_pipe(&self.work_dir);
            leave_pipe_alone(pipe.filter(|_| self.identify(&stop).is_ok_and(takes_them)))?;
        }
        for _ in 0..TRIES_WHEN_SIGNALLED {
            let mut command = self.command(with_variables);
            self.spare_the_checksums(&mut command, args);
            let (reply, ended) = self.run_once(command, args, input, limits)?;
            let complaint =
                if with_variables { "flag provided but not defined" } else { "required variable" };
            match ended {
                Ended::Signal(_) if limits.repeatable => {}
                Ended::Signal(_) => break,
                Ended::Code(_) if !reply.ok && may_switch && reply.stderr.contains(complaint) => {
                    with_variables = !with_variables;
                    may_switch = false;
                }
                Ended::Code(_) => return Ok(reply),
            }
        }
        Err(Failure::other(format!("a signal killed `{}`", command_name(args))))
    }

    /// The engine checks every provider's files as it starts, which takes a second for a large one, even for a
    /// command that starts none. It passes over those that it is told are running already.
    fn spare_the_checksums(&self, command: &mut Command, args: &[&str]) {
        const REATTACH: &str = "TF_REATTACH_PROVIDERS";
        let starts_no_provider =
            matches!(args, ["state", "pull"] | ["state", "rm", "-dry-run", ..] | ["force-unlock", ..])
                && Backend::of_data_dir(&self.data_dir).kind != "state_store";
        // A script may run `init` first, which would drop those providers from the lock file.
        if !starts_no_provider || binary::is_script(&self.program) || env::var_os(REATTACH).is_some() {
            return;
        }
        let nowhere =
            json!({"Protocol": "grpc", "Test": true, "Addr": {"Network": "unix", "String": "/dev/null"}});
        let locked = lock_file::read(&self.work_dir).unwrap_or_default();
        let providers: Value =
            locked.into_iter().map(|provider| (provider.source, nowhere.clone())).collect();
        command.env(REATTACH, providers.to_string());
    }

    fn run_once(
        &self,
        command: Command,
        args: &[&str],
        input: &[u8],
        limits: &CallLimits,
    ) -> Result<(Reply, Ended), Failure> {
        let cannot_run = |error| Failure::other(format!("cannot run {}: {error}", self.program.display()));
        let settings = env::var_os("TF_CLI_CONFIG_FILE").map(|path| self.cwd.join(path));
        leave_pipe_alone(settings.filter(|path| files::is_pipe(path)))?;
        let running = Self::start(command, args, input).map_err(cannot_run)?;
        let ended = running.wait(&command_name(args), limits)?;
        let stderr = contents(running.stderr).map_err(cannot_run)?;
        let ok = ended == Ended::Code(0);
        let reply = Reply {
            ok,
            stdout: contents(running.stdout).map_err(cannot_run)?,
            stderr: String::from_utf8_lossy(&anstream::adapter::strip_bytes(&stderr).into_vec()).into_owned(),
            backend: if ok { String::new() } else { Backend::of_data_dir(&self.data_dir).kind },
        };
        Ok((reply, ended))
    }

    fn start(mut command: Command, args: &[&str], input: &[u8]) -> io::Result<Running> {
        // Files and not pipes, so that the call can finish and unlock even if tfbelay is killed.
        let (mut stdin, stdout, stderr) = (files::anonymous()?, files::anonymous()?, files::anonymous()?);
        stdin.write_all(input)?;
        stdin.rewind()?;
        command.args(args).stdin(stdin).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);

        let (sender, end) = mpsc::channel();
        let placement = Placement { own_session: true, ..Placement::default() };
        let group = child::spawn(command, placement, move |ended| _ = sender.send(ended))?;
        Ok(Running { group, end, stdout, stderr })
    }

    fn command(&self, with_variables: bool) -> Command {
        let mut command = Command::new(&self.program);
        clear_extra_args(&mut command);
        // A log would be mixed into the answer, and tenv copies output into GitHub's step outputs.
        let is_noise =
            |name: &str| name.starts_with("TF_LOG") || matches!(name, "GITHUB_OUTPUT" | "GITHUB_ACTIONS");
        for (name, _) in env::vars_os().filter(|(name, _)| is_noise(&name.to_string_lossy())) {
            command.env_remove(name);
        }
        // Some calls start providers, which must not get the journal's key.
        command.env_remove("TFBELAY_KEY");
        command.env(MARK, mark_for(&self.run)).env("TF_INPUT", "0").env("CHECKPOINT_DISABLE", "1");
        command
            .env("TF_DATA_DIR", &self.data_dir)
            .env("TF_WORKSPACE", &self.workspace)
            .current_dir(&self.cwd);
        if with_variables && !self.variables.is_empty() {
            // Not on the command line, which every user of the machine can read.
            command.env("TF_CLI_ARGS", command_line(&self.variables));
        }
        if self.work_dir != self.cwd {
            command.arg(format!("-chdir={}", self.work_dir.display()));
        }
        command
    }

    /// Asks the engine, unless this process has its answer already. Raising `stop` ends the wait.
    pub fn identify(&self, stop: &Flag) -> Result<Engine, Failure> {
        let key = (self.program.clone(), self.cwd.clone());
        // The lock is held during the call, so that two threads do not both ask.
        let mut answers = ANSWERS.lock();
        if let Some(engine) = answers.get(&key) {
            return Ok(engine.clone());
        }
        // An old engine does not know `-chdir`, and the version needs neither that nor the variables.
        let client = Self { work_dir: self.cwd.clone(), variables: Vec::new(), ..self.clone() };
        let limits = CallLimits { kill_on: Some(stop.clone()), ..CallLimits::default() };
        let answer = client.call(&["version"], &[], &limits)?.into_result()?;
        let engine = Engine::from_answer(&String::from_utf8_lossy(&answer))
            .ok_or_else(|| Failure::other("the engine did not say which version it is"))?;
        answers.insert(key, engine.clone());
        Ok(engine)
    }
}

struct Running {
    group: i32,
    end: Receiver<Ended>,
    stdout: File,
    stderr: File,
}

impl Running {
    /// Kills the call when it reaches a limit.
    fn wait(&self, name: &str, limits: &CallLimits) -> Result<Ended, Failure> {
        let started = Instant::now();
        let limit = humantime::format_duration(Duration::from_secs(limits.limit.as_secs()));
        let mut must_tell = !limits.in_background;
        let failure = loop {
            if let Ok(ended) = self.end.recv_timeout(LOOK_AT_THE_FLAG) {
                return Ok(ended);
            }
            if limits.kill_on.as_ref().is_some_and(Flag::is_raised) {
                break Failure::new(FailureKind::Stopped, format!("`{name}` was cut short"));
            }
            if started.elapsed() >= limits.limit {
                break Failure::new(FailureKind::NoAnswer, format!("`{name}` gave no answer within {limit}"));
            }
            if must_tell && started.elapsed() >= SAY_AFTER {
                say(
                    "waiting-for-engine-call",
                    format!("waiting for the engine's `{name}`, for up to {limit}."),
                );
                must_tell = false;
            }
        };
        signals::send_to_group(self.group, Signal::SIGKILL);
        // A caller may look at the lock next, and the call must be gone by then.
        let _ = self.end.recv_timeout(SAY_AFTER);
        Err(failure)
    }
}

/// A call that would open this pipe is not made. It would empty the pipe, and the run's engine would then wait for ever.
fn leave_pipe_alone(pipe: Option<PathBuf>) -> Result<(), Failure> {
    let Some(pipe) = pipe else { return Ok(()) };
    let why = format!("{} is a pipe, which only the run's engine may read. Make it a file", pipe.display());
    Err(Failure::new(FailureKind::NeedsVariables, why))
}

/// Such as `state pull`.
fn command_name(args: &[&str]) -> String {
    args.iter().copied().take_while(|word| !word.starts_with('-')).collect::<Vec<_>>().join(" ")
}

fn contents(mut file: File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}

impl Reply {
    pub fn failure(&self) -> Failure {
        Failure::classify(&self.backend, &self.stderr)
    }

    pub fn into_result(self) -> Result<Vec<u8>, Failure> {
        if self.ok { Ok(self.stdout) } else { Err(self.failure()) }
    }

    /// Without the warnings that an engine or a wrapper printed around it.
    pub fn into_json(self) -> Result<Vec<u8>, Failure> {
        let mut bytes = self.into_result()?;
        let start = if bytes.starts_with(b"{") { Some(0) } else { memchr::memmem::find(&bytes, b"\n{") };
        let Some(start) = start else { return Ok(Vec::new()) };
        let mut values =
            serde_json::Deserializer::from_slice(&bytes[start..]).into_iter::<serde::de::IgnoredAny>();
        if !matches!(values.next(), Some(Ok(_))) {
            return Err(Failure::other("the engine's answer was not JSON"));
        }
        bytes.truncate(start + values.byte_offset());
        bytes.drain(..start);
        Ok(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_for_a_person_goes_through_terragrunt_if_the_engine_ran_in_its_cache() {
        let command = |directory: &str| {
            let client = EngineClient {
                program: "/bin/tofu".into(),
                cwd: directory.into(),
                work_dir: directory.into(),
                data_dir: directory.into(),
                workspace: "prod".to_owned(),
                variables: Vec::new(),
                run: String::new(),
            };
            client.shell_command(&["untaint", "a.b"])
        };
        assert_eq!(command("/unit"), "TF_WORKSPACE=prod tofu untaint a.b");
        assert_eq!(command("/unit/.terragrunt-cache/a/b"), "TF_WORKSPACE=prod terragrunt run -- untaint a.b");
    }
}
