//! Concourse: each task in a new directory that holds only its inputs and outputs, on a 500x500 terminal.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use yaml_rust2::Yaml;

use super::site::{NEW_CONTAINER, Site};
use super::{list, string, strings, yaml};
use crate::support::*;

const STATE_IN_RESOURCE: &str = "concourse/state-in-resource.yml";
const REMOTE_BACKEND: &str = "concourse/remote-backend.yml";

type Abort<'a> = &'a dyn Fn(&mut Job) -> Finished;

struct Build<'a> {
    site: &'a Site,
    abort: Abort<'a>,
    volumes: tempfile::TempDir,
    /// The content of the `state` resource.
    stored_state: String,
    tasks: BTreeMap<String, Finished>,
}

impl<'a> Build<'a> {
    /// Runs the pipeline's job, and aborts it if it hangs.
    fn run(site: &'a Site, example: &str, stored_state: &str, abort: Abort<'a>) -> Self {
        let volumes = tempfile::tempdir_in(site.project.outside("tmp")).unwrap();
        let mut build = Self { site, abort, volumes, stored_state: stored_state.into(), tasks: [].into() };
        build.sequence(&yaml(example)["jobs"][0]["plan"]);
        build
    }

    fn task(&mut self, name: &str) -> Finished {
        self.tasks.remove(name).unwrap_or_else(|| panic!("the task {name} did not run"))
    }

    fn sequence(&mut self, steps: &Yaml) -> bool {
        list(steps).iter().all(|step| self.step(step))
    }

    fn step(&mut self, step: &Yaml) -> bool {
        let (kind, value) = step.as_hash().unwrap().front().unwrap();
        let passed = match string(kind) {
            "do" | "in_parallel" => self.sequence(value),
            "task" => self.run_task(string(value), &step["config"]),
            "get" => {
                self.get(string(value));
                true
            }
            "put" => {
                let file = self.volume(string(&step["params"]["file"]));
                self.stored_state = fs::read_to_string(file).unwrap();
                true
            }
            other => panic!("the replay does not know {other}"),
        };
        (step["ensure"].is_badvalue() || self.step(&step["ensure"])) && passed
    }

    fn volume(&self, name: &str) -> PathBuf {
        self.volumes.path().join(name)
    }

    fn copy(&self, from: &Path, to: &Path) {
        let command = shell_words::join(["cp", "-a", from.to_str().unwrap(), to.to_str().unwrap()]);
        self.site.project.command(&command).run().expect_code(0);
    }

    fn get(&self, resource: &str) {
        match resource {
            "source" => self.copy(&self.site.project.outside("work"), &self.volume("source")),
            "state" => {
                fs::create_dir(self.volume("state")).unwrap();
                fs::write(self.volume("state/terraform.tfstate"), &self.stored_state).unwrap();
            }
            _ => assert_eq!(resource, "tools"),
        }
    }

    fn run_task(&mut self, name: &str, config: &Yaml) -> bool {
        let container = tempfile::tempdir_in(self.site.project.outside("tmp")).unwrap();
        let directory = container.path().join("build");
        let names = |key: &str| list(&config[key]).iter().map(|volume| string(&volume["name"]));
        fs::create_dir(&directory).unwrap();
        names("inputs").for_each(|input| self.copy(&self.volume(input), &directory.join(input)));
        names("outputs").for_each(|output| fs::create_dir_all(directory.join(output)).unwrap());

        // The first task stays where the replay can signal it.
        let isolation = if self.tasks.is_empty() { "" } else { NEW_CONTAINER };
        let arguments = shell_words::join(strings(&config["run"]["args"]));
        let line = format!("{isolation} {} {arguments}", string(&config["run"]["path"]));
        let launch = self.site.project.command(&line).dir(&directory).terminal(500, 500).reporting();
        let launch = launch.env("ATC_EXTERNAL_URL", "http://127.0.0.1/").env("HOME", container.path());
        let mut job = launch.without_env("XDG_STATE_HOME").spawn();
        wait_until("the task to end or hang", || !job.is_running() || self.site.stuck.is_blocking(&job));
        let finished = if job.is_running() { (self.abort)(&mut job) } else { job.wait() };

        for output in names("outputs") {
            let _ = fs::remove_dir_all(self.volume(output));
            self.copy(&directory.join(output), &self.volume(output));
        }
        let passed = finished.code == 0;
        self.tasks.insert(name.into(), finished);
        passed
    }
}

fn containerd(job: &mut Job) -> Finished {
    CiStop::concourse().replay(job).in_time().expect_code(143)
}

/// The engine hears several signals here, and none of them from tfbelay.
fn guardian(job: &mut Job) -> Finished {
    CiStop::guardian().replay(job).finished
}

fn the_resource_gets_all_that_was_made(abort: Abort) {
    let site = Site::local();

    let mut aborted = Build::run(&site, STATE_IN_RESOURCE, "", abort);

    aborted.task("recover").expect_code(123).expect_text(&site.stuck.address());
    aborted.task("check").expect_code(0);
    site.project.assert_nothing_lost(&State::parse(&aborted.stored_state));

    site.stuck.release();
    let mut next = Build::run(&site, STATE_IN_RESOURCE, &aborted.stored_state, abort);

    next.task("apply").expect_code(0).expect_text("1 added");
    next.task("recover").expect_code(0);
    assert_eq!(State::parse(&next.stored_state).addresses().len(), 21);
}
crate::cases!(the_resource_gets_all_that_was_made: on_containerd(&containerd), on_guardian(&guardian));

#[test]
fn an_output_that_a_kill_left_empty_is_mended_before_the_put() {
    let site = Site::local();
    let kill_in_mid_write = |job: &mut Job| {
        let files = || Project::files_under(&site.project.outside("tmp")).into_iter();
        job.wait_for("a checkpoint of the last quick object", |_| {
            files().any(|(path, bytes)| {
                let state = serde_json::from_slice(&bytes).map(State).unwrap_or_default();
                path.iter().any(|part| part == "runs") && state.addresses().len() == 20
            })
        });
        let killed = job.kill_everything();
        let (output, _) = files().find(|(path, _)| path.ends_with("new-state/terraform.tfstate")).unwrap();
        fs::write(output, "").unwrap();
        killed
    };

    let mut build = Build::run(&site, STATE_IN_RESOURCE, "", &kill_in_mid_write);

    build.task("recover").expect_code(123).report().expect("/state/action", "restored-checkpoint");
    site.project.assert_nothing_lost(&State::parse(&build.stored_state));
}

#[test]
fn a_build_that_fails_before_the_apply_leaves_the_resource_alone() {
    let site = Site::local();
    site.project.write("broken.tf", "resource {");
    let stored = r#"{"version": 4, "serial": 3, "lineage": "kept", "resources": []}"#;

    let mut build = Build::run(&site, STATE_IN_RESOURCE, stored, &containerd);

    build.task("apply").expect_code(1);
    build.task("check").expect_code(123);
    assert_eq!(build.stored_state, stored);
}

#[test]
fn a_remote_backend_comes_down_whole_on_containerd() {
    let site = Site::remote();

    let mut build = Build::run(&site, REMOTE_BACKEND, "", &containerd);

    site.assert_came_down_whole(build.task("apply"));
    site.assert_came_down_whole(build.task("recover").expect_code(123));
}

#[test]
fn a_remote_backend_loses_nothing_silently_on_guardian() {
    let site = Site::remote();

    let mut build = Build::run(&site, REMOTE_BACKEND, "", &guardian);

    let report = build.task("recover").expect_code(123).report();
    site.project.assert_accounted_for(&site.backend.state(), &report);
    assert_eq!(report["lock"]["status"] == "held", site.backend.lock().is_some(), "{report}");
}

#[test]
fn the_lock_of_a_task_that_may_still_live_is_named_and_kept() {
    let site = Site::remote();
    let kill = |job: &mut Job| {
        site.backend.wait_for_known_lock(&site.project, job);
        job.kill_everything()
    };

    let mut build = Build::run(&site, REMOTE_BACKEND, "", &kill);

    let lock = site.backend.lock_id().expect("the lock was released without proof");
    let recovered = build.task("recover").expect_code(123).expect_text(&lock).expect_text("--assume-dead");
    site.project.assert_accounted_for(&site.backend.state(), &recovered.report());
}
