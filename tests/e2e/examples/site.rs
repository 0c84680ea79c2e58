//! What the example pipelines deploy: some quick objects, and then one create that hangs.

use std::fs;

use serde_json::Value;

use crate::support::*;

/// Starts a command in namespaces of its own, as PID 1, from where it cannot see any earlier step.
pub const NEW_CONTAINER: &str = "unshare --map-root-user --pid --fork --mount-proc";

/// A test waits this long for a killed run's lease to end. A live run must renew it in half the time.
pub const LEASE: &str = "16s";

pub struct Site {
    pub project: Project,
    pub backend: Backend,
    pub stuck: Stuck,
}

pub enum Step {
    Ended(Finished),
    /// It has reached the create that hangs, which is when the tests cancel it.
    Hanging(Job),
}

impl Site {
    /// A checkout on local state, not yet initialised.
    pub fn local() -> Self {
        let mut project = Project::new(Engine::Terraform);
        project.find_providers_offline();
        let stuck = project.stuck("stuck");
        project.write("main.tf", [project.files("f", 20), stuck.config_after("local_file.f")].join("\n"));
        Self { project, backend: Backend::start(), stuck }
    }

    pub fn remote() -> Self {
        let site = Self::local();
        site.project.write("backend.tf", site.backend.config());
        site
    }

    /// What the tests put in the place of an example's `auto`, which needs a cloud's backend.
    pub fn store_url(&self) -> String {
        let directory = self.project.outside("store");
        fs::create_dir_all(&directory).unwrap();
        format!("file://{}", directory.display())
    }

    /// Takes tfbelay off the PATH, and gives the URL and the checksum from which a pipeline installs it.
    pub fn publish_tfbelay(&self) -> (String, String) {
        let _ = fs::remove_file(self.project.outside("bin/tfbelay"));
        let sum = self.project.command(&shell_words::join(["sha256sum", TFBELAY])).run().expect_code(0);
        (format!("file://{TFBELAY}"), sum.stdout.split(' ').next().unwrap().into())
    }

    /// Runs a step until it ends or hangs.
    #[track_caller]
    pub fn start(&self, step: Launch) -> Step {
        let mut job = step.reporting().spawn();
        job.close_input();
        wait_until("the step to end or hang", || !job.is_running() || self.stuck.is_blocking(&job));
        if job.is_running() { Step::Hanging(job) } else { Step::Ended(job.wait()) }
    }

    /// Runs steps that must succeed, up to the one that hangs, if any does.
    #[track_caller]
    pub fn run_until_hanging(&self, steps: impl IntoIterator<Item = Launch>) -> Option<Job> {
        steps.into_iter().find_map(|step| match self.start(step) {
            Step::Ended(finished) => {
                finished.expect_code(0);
                None
            }
            Step::Hanging(job) => Some(job),
        })
    }

    /// The ID of the apply that has reached the create that hangs. That create is then uncertain, so no
    /// later apply starts until someone dismisses this run. Ask while its run directory still exists.
    #[track_caller]
    pub fn id_of_apply(&self) -> String {
        let files = Project::files_under(&self.project.outside("")).into_iter();
        let records = files.filter(|(path, _)| path.ends_with("run.json"));
        let mut records = records.filter_map(|(_, bytes)| serde_json::from_slice::<Value>(&bytes).ok());
        let apply = records.find(|record| record["command"] == "apply").expect("no apply is on record");
        apply["id"].as_str().unwrap().to_owned()
    }

    /// The best that a cancel can leave: all that was made is in the state, and the hung create is named.
    #[track_caller]
    pub fn assert_came_down_whole(&self, step: Finished) {
        self.project.assert_nothing_lost(&self.backend.state());
        assert_eq!(self.backend.lock(), None, "{step}");
        let report = step.report();
        assert_eq!(report.uncertain(), [self.stuck.address()].into(), "{report}");
        assert_eq!(report.untracked(), [].into(), "{report}");
    }

    #[track_caller]
    pub fn assert_deployed(&self) {
        let state = self.backend.state();
        self.project.assert_nothing_lost(&state);
        assert!(state.addresses().contains(&self.stuck.address()));
        assert_eq!(self.backend.lock(), None);
    }
}
