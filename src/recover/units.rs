//! `recover` and `report` in a Terragrunt tree.
//!
//! Only Terragrunt knows a unit's credentials, inputs and working directory. So for each unit, the command has
//! `terragrunt exec` start a second tfbelay, which does the work for that unit and answers through a file.

use crate::{
    ci::{action, process_env},
    engine::terragrunt,
    process::{
        environment::UNIT,
        session::{Event, Session},
    },
    rundir::format::report::Report,
    sys::{
        child::{self, Placement},
        process,
        say::{self, command_line, say},
        signals::{self, Signal},
    },
    takeover::Place,
};
use serde::{Deserialize, Serialize};
use std::{
    collections::BTreeMap,
    env,
    ffi::OsString,
    fs, io,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::{Duration, Instant},
};
use tempfile::NamedTempFile;

const SAY_AFTER: Duration = Duration::from_secs(5);
/// Enough for a download, the wait for a lease, and an import.
const LONGEST_COMMAND: Duration = Duration::from_secs(30 * 60);

/// What the second tfbelay is told. It holds secrets, so it has no `Debug` and is never an argument.
#[derive(Serialize, Deserialize)]
pub struct Unit {
    pub directory: PathBuf,
    answer_file: PathBuf,
    /// What Terragrunt would add to the environment of an apply, and does not add for `exec`.
    environment: BTreeMap<String, String>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Answer {
    pub reports: Vec<Report>,
    pub met_a_live_run: bool,
    notices: Vec<String>,
    is_initialised: bool,
}

/// The tfbelay command to run for each unit.
pub struct Question {
    pub args: Vec<OsString>,
    /// A variable with `None` is unset.
    pub environment: Vec<(&'static str, Option<OsString>)>,
    /// The user's own `-var` and `-var-file` flags.
    pub variables: Vec<String>,
    pub searches_store: bool,
}

impl Unit {
    /// `Some` in the second tfbelay. No thread may have started yet.
    pub fn enter() -> Option<Self> {
        let unit: Self = serde_json::from_str(&env::var(UNIT).ok()?).ok()?;
        process::unset_variable(UNIT);
        for (name, value) in &unit.environment {
            process::set_variable(name, value);
        }
        Some(unit)
    }

    /// If this fails, the first tfbelay finds no answer and says so.
    pub fn answer(&self, reports: Vec<Report>, met_a_live_run: bool) {
        let is_initialised = Place::of_current_directory().is_some();
        let answer = Answer { reports, met_a_live_run, notices: say::codes_said(), is_initialised };
        let _ = fs::write(&self.answer_file, serde_json::to_vec(&answer).unwrap_or_default());
    }
}

/// The units here and below, whose stores are to be searched.
pub fn to_search() -> Vec<PathBuf> {
    let here = env::current_dir().unwrap_or_default();
    // The action's post step looks after its own job, whose plans and applies have searched their stores. It has
    // little time, and may lack the credentials for the other units.
    if terragrunt::outside_cache(&here) != here || action::post_step(&process_env).is_some() {
        return Vec::new();
    }
    terragrunt::units_below(&here)
}

impl Question {
    /// `run` runs a command to its end. If the unit could not be looked at, the answer has a report that says so.
    pub fn ask(&self, unit: &Path, run: &mut dyn FnMut(Command)) -> Answer {
        let answer = self.ask_through_terragrunt(unit, run).or_else(|_| self.ask_directly(unit, run)).ok();
        let has_looked = answer.as_ref().is_some_and(|answer| answer.is_initialised || !self.searches_store);
        let mut answer = answer.unwrap_or_default();
        if !has_looked {
            let text = "This unit was not checked, because Terragrunt could not prepare it. Run `terragrunt init` \
                        there with the unit's credentials, and then this command again.";
            answer.reports.push(Report::of_problem("unit-not-searched", text.to_owned()));
        }
        for report in &mut answer.reports {
            report.unit.get_or_insert_with(|| unit.display().to_string());
        }
        answer.notices.iter().for_each(|code| say::remember(code));
        answer
    }

    fn ask_through_terragrunt(&self, unit: &Path, run: &mut dyn FnMut(Command)) -> io::Result<Answer> {
        let rendered = NamedTempFile::new()?;
        let mut render = terragrunt_in(unit, "render");
        render.arg("--json").stdout(rendered.reopen()?);
        run(render);
        let configuration: Configuration = serde_json::from_slice(&fs::read(&rendered)?)?;

        let mut exec = terragrunt_in(unit, "exec");
        exec.args(["--in-download-dir", "--"]).arg(env::current_exe()?);
        let answer = self.send(exec, unit, &configuration, run)?;
        // Terragrunt has run `init`, which leaves no trace in a unit that has no backend and no provider.
        Ok(Answer { is_initialised: true, ..answer })
    }

    /// Most units need nothing more than the job's own environment, and a lock should not wait for Terragrunt.
    fn ask_directly(&self, unit: &Path, run: &mut dyn FnMut(Command)) -> io::Result<Answer> {
        let name = unit.display();
        let text = format!(
            "Terragrunt is missing or has failed in {name}. Trying without that unit's credentials and inputs."
        );
        say("terragrunt-failed", text);
        let mut command = Command::new(env::current_exe()?);
        command.current_dir(terragrunt::initialised_directory(unit).as_deref().unwrap_or(unit));
        self.send(command, unit, &Configuration::default(), run)
    }

    fn send(
        &self,
        mut command: Command,
        unit: &Path,
        configuration: &Configuration,
        run: &mut dyn FnMut(Command),
    ) -> io::Result<Answer> {
        let answer_file = NamedTempFile::new()?;
        let unit = Unit {
            directory: unit.to_owned(),
            answer_file: answer_file.path().to_owned(),
            environment: configuration.environment_of_an_apply(unit, &self.variables),
        };
        child::set_variables(&mut command, self.environment.clone());
        command.args(&self.args).env(UNIT, serde_json::to_string(&unit)?);
        command.stdin(Stdio::null()).stdout(Stdio::null());
        run(command);
        Ok(serde_json::from_slice(&fs::read(&answer_file)?)?)
    }
}

fn terragrunt_in(unit: &Path, subcommand: &str) -> Command {
    let mut command = Command::new("terragrunt");
    command.args([subcommand, "--log-level", "error"]).current_dir(unit).stdin(Stdio::null());
    command.env_remove("TG_WORKING_DIR").env_remove("TG_NO_AUTO_INIT");
    command
}

/// Runs a command in a unit for `recover`, and passes a stop request on to it.
pub fn run_in_session(session: &mut Session, unit: &Path, command: Command) {
    if session.stop.is_some() {
        return;
    }
    let sender = session.sender.clone();
    let Ok(group) =
        child::spawn(command, Placement::default(), move |ended| sender.send(Event::Ended(ended)))
    else {
        return;
    };
    let started = Instant::now();
    let mut wake_at = started + SAY_AFTER;
    loop {
        match session.next(Some(wake_at)) {
            Some(Event::Ended(_)) => return,
            Some(Event::Stop(_) | Event::Escalate) => signals::send_to_group(group, Signal::SIGTERM),
            Some(_) => {}
            None if started.elapsed() < LONGEST_COMMAND => {
                say("waiting-for-unit", format!("waiting for the Terragrunt unit {}.", unit.display()));
                wake_at = started + LONGEST_COMMAND;
            }
            None => {
                // The second tfbelay takes the death of its parent as a stop request.
                signals::send(group, Signal::SIGKILL);
                wake_at += LONGEST_COMMAND;
            }
        }
    }
}

/// The part of `terragrunt render --json` that matters here.
#[derive(Default, Deserialize)]
struct Configuration {
    terraform: Option<TerraformBlock>,
}

#[derive(Deserialize)]
struct TerraformBlock {
    extra_arguments: Option<BTreeMap<String, ExtraArguments>>,
}

#[derive(Deserialize)]
struct ExtraArguments {
    commands: Vec<String>,
    arguments: Option<Vec<String>>,
    required_var_files: Option<Vec<String>>,
    optional_var_files: Option<Vec<String>>,
    env_vars: Option<BTreeMap<String, String>>,
}

impl Configuration {
    /// `recover` takes the variables among the flags from `TF_CLI_ARGS_apply`, where the last one counts.
    fn environment_of_an_apply(&self, unit: &Path, users_variables: &[String]) -> BTreeMap<String, String> {
        let blocks =
            self.terraform.iter().flat_map(|it| it.extra_arguments.iter().flat_map(BTreeMap::values));
        let (mut environment, mut flags) = (BTreeMap::new(), Vec::new());
        for block in blocks.filter(|block| block.commands.iter().any(|command| command == "apply")) {
            environment.extend(block.env_vars.clone().unwrap_or_default());
            flags.extend(block.arguments.iter().flatten().cloned());
            let optional = block.optional_var_files.iter().flatten().filter(|file| unit.join(file).exists());
            let files = block.required_var_files.iter().flatten().chain(optional);
            flags.extend(files.map(|file| format!("-var-file={file}")));
        }
        flags.extend_from_slice(users_variables);
        environment.insert("TF_CLI_ARGS_apply".to_owned(), command_line(flags));
        environment
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_extra_arguments_of_an_apply_count_and_the_users_own_come_last() {
        let rendered = serde_json::json!({"inputs": {}, "terraform": {"extra_arguments": {
            "a": {"commands": ["apply"], "arguments": ["-var=x=1"], "env_vars": {"AWS_PROFILE": "prod"},
                  "required_var_files": ["/a b"], "optional_var_files": ["/no/such/file"]},
            "b": {"commands": ["plan"], "arguments": null, "env_vars": {"AWS_PROFILE": "read-only"}},
        }}});
        let configuration: Configuration = serde_json::from_value(rendered).unwrap();
        let environment = configuration.environment_of_an_apply(Path::new("/unit"), &["-var=x=2".to_owned()]);
        assert_eq!(environment["AWS_PROFILE"], "prod");
        assert_eq!(environment["TF_CLI_ARGS_apply"], "-var=x=1 '-var-file=/a b' -var=x=2");
    }
}
