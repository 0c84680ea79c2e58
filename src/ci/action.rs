//! What the GitHub Action (`action/`) tells the tfbelay processes of its job.

use super::Env;
use std::{
    path::PathBuf,
    time::{Duration, SystemTime},
};

/// The action's directory, from its first step until its post step.
const ACTION: &str = "TFBELAY_ACTION";
/// The action's directory, for the `recover` that its post step runs.
const POST_STEP: &str = "TFBELAY_POST_STEP";
/// When the action's first step ran, a space, and the name of that step's PID namespace.
const JOB: &str = "TFBELAY_ACTION_JOB";
/// The process ID of the step's shell, a space, and the name of its PID namespace.
const STEP: &str = "TFBELAY_STEP";
/// The `GITHUB_ENV` of that step, which each step has its own of.
const STEP_ENV: &str = "TFBELAY_STEP_ENV";

/// GitHub ends a cancelled job after 4m45s, and the post step keeps the job open until then. The
/// ladder ends the creates in flight 15 s before the grace does, so a minute is left to save and repair.
const GRACE: Duration = Duration::from_secs(4 * 60);

/// The `recover` of the action's post step, which reports on the whole job.
pub struct PostStep {
    /// A run that started before this time is another job's.
    pub job_started: SystemTime,
    /// The post step fails if `recover` makes this file.
    pub needs_person_file: PathBuf,
}

/// `None` unless this process is that `recover`.
pub fn post_step(env: Env) -> Option<PostStep> {
    let needs_person_file = PathBuf::from(env(POST_STEP)?).join("job-needs-person");
    let job_started = humantime::parse_rfc3339(env(JOB)?.split_once(' ')?.0).ok()?;
    Some(PostStep { job_started, needs_person_file })
}

/// Whether the action's post step will wait for this process's runs, and report on them. A Docker
/// action inherits the job's variables, but the post step can see neither its processes nor its files.
pub fn post_step_follows(env: Env, own_namespace: &str) -> bool {
    let Some(job) = env(JOB) else { return false };
    env(ACTION).is_some() && job.split_once(' ').is_some_and(|(_, namespace)| namespace == own_namespace)
}

/// The default grace period, where the action lets a run outlive its step.
pub fn grace(env: Env, own_namespace: &str) -> Option<Duration> {
    (post_step_follows(env, own_namespace) || post_step(env).is_some()).then_some(GRACE)
}

/// The file that the action's post step makes before it runs `recover`. `None` without the action.
pub fn job_ended_file(env: Env) -> Option<PathBuf> {
    Some(PathBuf::from(env(ACTION)?).join("job-ended"))
}

/// The shell of the `run:` step around this process. A step can hand its variables to a container,
/// where the shell's ID means nothing, so the namespaces must match.
pub fn step_shell(env: Env, own_namespace: &str) -> Option<i32> {
    let text = env(STEP)?;
    let (id, namespace) = text.split_once(' ')?;
    let id: i32 = id.parse().ok()?;
    (id > 0 && namespace == own_namespace).then_some(id)
}

/// Whether that shell may be an earlier step's, which has saved its variables for the job.
pub fn shell_may_be_another_steps(env: Env) -> bool {
    env("GITHUB_ENV").zip(env(STEP_ENV)).is_some_and(|(own, recorded)| own != recorded)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_shell_in_this_namespace_is_watched() {
        let shell = |text: &str, namespace| step_shell(&|_| Some(text.to_owned()), namespace);
        assert_eq!(shell("42 pid:[1]", "pid:[1]"), Some(42));
        assert_eq!(shell("42 ", ""), Some(42), "macOS has no namespaces");
        for text in ["42 pid:[2]", "0 pid:[1]", "-1 pid:[1]", "x pid:[1]", "42"] {
            assert_eq!(shell(text, "pid:[1]"), None, "{text}");
        }
    }

    #[test]
    fn only_a_run_that_the_post_step_can_see_gets_the_long_grace() {
        let env = |name: &str| match name {
            ACTION => Some("/action".to_owned()),
            JOB => Some("2026-01-01T10:00:00.000Z pid:[1]".to_owned()),
            _ => None,
        };
        assert_eq!(grace(&env, "pid:[1]"), Some(GRACE));
        assert_eq!(grace(&env, "pid:[2]"), None);
        assert_eq!(grace(&|_| None, "pid:[1]"), None);
    }
}
