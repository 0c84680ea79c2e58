//! GitLab: one pipeline, three executors that stop it in three ways, and `after_script`.

use std::{
    fs,
    time::{Duration, Instant, SystemTime},
};

use yaml_rust2::Yaml;

use super::{
    site::{LEASE, NEW_CONTAINER, Site},
    string, strings, variables, yaml,
};
use crate::support::*;

struct Pipeline {
    site: Site,
    file: Yaml,
}

impl Pipeline {
    fn new() -> Self {
        let mut pipeline = Self { site: Site::remote(), file: yaml("gitlab/gitlab-ci.yml") };
        let limit = humantime::parse_duration(string(pipeline.key("apply", "timeout"))).unwrap();
        let (given, tokens) =
            (pipeline.key("apply", "variables").clone(), pipeline.key("apply", "id_tokens").clone());
        let project = &mut pipeline.site.project;
        project.on_gitlab(SystemTime::now(), limit);
        let checkout = project.outside("work");
        for (name, value) in variables(&given) {
            project.set_env(name, value.replace("${CI_PROJECT_DIR}", checkout.to_str().unwrap()));
        }
        for name in tokens.as_hash().unwrap().keys() {
            project.set_env(string(name), "token");
        }
        assert_eq!(project.env("TFBELAY_STORE"), "auto");
        let store = pipeline.site.store_url();
        pipeline.site.project.set_env("TFBELAY_STORE", store);
        pipeline.site.project.set_env("TFBELAY_LEASE", LEASE);
        pipeline
    }

    /// A job's own key, or that of the template which it extends.
    fn key(&self, job: &str, key: &str) -> &Yaml {
        let job = &self.file[job];
        if job[key].is_badvalue() { &self.file[string(&job["extends"])][key] } else { &job[key] }
    }

    /// The runner's shell and its subshell both trap TERM, and so pass it on to nobody.
    fn shell(&self, container: &str, lines: &[&str]) -> Launch {
        let (project, lines) = (&self.site.project, lines.join("\n"));
        let script = format!(
            "trap 'exit 1' TERM\nset -eo pipefail\n(\ntrap 'exit 1' TERM\n{lines}\n) </dev/null\nexit 0"
        );
        let (_, file) = tempfile::NamedTempFile::new_in(project.outside("tmp")).unwrap().keep().unwrap();
        fs::write(&file, script).unwrap();
        project.command(&format!("{container} bash {}", file.display())).reporting()
    }

    fn script(&self, job: &str) -> Launch {
        self.shell("", &[strings(self.key(job, "before_script")), strings(self.key(job, "script"))].concat())
    }

    fn after_script(&self, job: &str, container: &str) -> Finished {
        self.shell(container, &strings(self.key(job, "after_script"))).run()
    }

    fn passes(&self, job: &str) -> Finished {
        let finished = self.script(job).run().expect_code(0);
        self.after_script(job, "").expect_code(0);
        finished
    }

    /// Runs both jobs until the apply is inside the create that hangs.
    fn hanging(&self) -> Job {
        self.passes("plan");
        let mut job = self.site.run_until_hanging([self.script("apply")]).unwrap();
        self.site.backend.wait_for_known_lock(&self.site.project, &mut job);
        job
    }
}

/// GitLab lets a job with `when: manual` fail, unless the job says otherwise.
#[test]
fn a_failed_apply_fails_the_pipeline() {
    assert_eq!(yaml("gitlab/gitlab-ci.yml")["apply"]["allow_failure"].as_bool(), Some(false));
}

#[test]
fn the_shell_executor_signals_the_group_and_the_next_pipeline_passes_once_that_run_is_dismissed() {
    let mut pipeline = Pipeline::new();
    let (site, mut job) = (&pipeline.site, pipeline.hanging());
    let token = std::path::Path::new(site.project.env("AWS_WEB_IDENTITY_TOKEN_FILE"));
    assert_eq!(fs::read_to_string(token).unwrap(), "token");

    let stop = CiStop(vec![(0.0, Signal::SIGTERM, Target::Group), (600.0, Signal::SIGKILL, Target::Group)]);
    site.assert_came_down_whole(stop.replay(&mut job).in_time());
    pipeline.after_script("apply", "").expect_code(123);
    assert!(!token.exists());

    site.stuck.release();
    pipeline.script("plan").run().expect_code(0);
    pipeline.script("apply").run().expect_code(125);

    let run = site.id_of_apply();
    pipeline.site.project.set_env("TFBELAY_DISMISS", run);
    pipeline.passes("apply");
    pipeline.site.assert_deployed();
}

/// The Docker executor signals every process if it has the time, and then removes the container.
fn after_script_repairs_what_a_removed_container_left(with_warning: bool) {
    let pipeline = Pipeline::new();
    let (site, mut job) = (&pipeline.site, pipeline.hanging());

    if with_warning {
        let sweep_ends = Instant::now() + Duration::from_secs(10);
        job.terminate_one_by_one(|| sweep_ends.min(Instant::now() + Duration::from_secs(6)));
    }
    job.kill_everything();
    let recovered = pipeline.after_script("apply", NEW_CONTAINER).expect_code(123);

    site.assert_came_down_whole(recovered);
}
crate::cases!(after_script_repairs_what_a_removed_container_left: after_term(true), with_no_warning(false));

/// `after_script` says `--assume-dead` of a run that is still stopping, in the same container.
#[test]
fn the_kubernetes_executor_starts_after_script_without_waiting() {
    let pipeline = Pipeline::new();
    let (site, mut job) = (&pipeline.site, pipeline.hanging());
    let (shells, others): (Vec<_>, Vec<_>) = job.processes().into_iter().partition(|it| it.name == "bash");

    let children = others.iter().filter(|other| shells.iter().any(|shell| shell.pid == other.parent));
    children.for_each(|child| child.signal(Signal::SIGTERM));
    let recovered = pipeline.after_script("apply", "").expect_code(123);

    site.assert_came_down_whole(recovered);
    job.wait_for_all().expect_no_text("Two interrupts");
}
