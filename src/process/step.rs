//! The workflow step around this process, in a job that uses the GitHub Action.
//!
//! The action leaves each `run:` step its own shell. A cancel signals that shell alone, and whatever
//! stands between it and tfbelay (Terragrunt, make, a wrapper) lives on. So tfbelay watches the step.

use crate::{
    ci::{action, process_env},
    exit::Refusal,
    sys::process,
};
use std::path::PathBuf;

pub struct Step {
    shell: Option<i32>,
    job_ended_file: PathBuf,
}

impl Step {
    /// `None` without the action. An `independent` process was put in the background on purpose: it
    /// may outlive its step, but not its job.
    pub fn current(independent: bool) -> Option<Self> {
        let job_ended_file = action::job_ended_file(&process_env)?;
        let shell = if independent { None } else { action::step_shell(&process_env, &process::namespace()) };
        let shell = shell
            .filter(|shell| process::exists(*shell) || !action::shell_may_be_another_steps(&process_env));
        Some(Self { shell, job_ended_file })
    }

    pub fn has_ended(&self) -> bool {
        self.shell.is_some_and(|shell| !process::exists(shell)) || self.job_ended_file.exists()
    }

    /// What a cancelled step has left running may start no new engine, which nothing would wait for.
    pub fn check(&self) -> Result<(), Refusal> {
        if self.has_ended() {
            return Err(Refusal::new(
                "the workflow step that started this command has ended, so nothing more is started. \
                 Run the command in a step of its own.",
            ));
        }
        Ok(())
    }
}
