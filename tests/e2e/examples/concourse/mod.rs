//! Concourse: each task in a new directory that holds only its inputs and outputs, on a 500x500 terminal.

mod state_in_resource;
mod tasks;

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use yaml_rust2::Yaml;

use super::{
    list,
    site::{NEW_CONTAINER, Site},
    string, strings, variables, yaml,
};
use crate::support::*;

/// What happens to a task that hangs.
type Abort<'a> = &'a dyn Fn(&mut Job) -> Finished;

fn containerd(job: &mut Job) -> Finished {
    CiStop::concourse().replay(job).in_time().expect_code(143)
}

/// The engine hears several signals here, and none of them from tfbelay.
fn guardian(job: &mut Job) -> Finished {
    CiStop::guardian().replay(job).finished
}

/// One of the examples, with what it keeps from build to build.
struct Pipeline<'a> {
    site: &'a Site,
    file: Yaml,
    /// The content of each `s3` resource.
    resources: BTreeMap<String, Vec<u8>>,
    /// Params that the test puts over the example's.
    params: BTreeMap<&'static str, String>,
    /// The worker goes with a task that hangs, and so no `ensure` runs.
    loses_worker: bool,
}

impl<'a> Pipeline<'a> {
    fn new(site: &'a Site, example: &str) -> Self {
        Self { site, file: yaml(example), resources: [].into(), params: [].into(), loses_worker: false }
    }

    /// Runs a job, and aborts it if it hangs.
    fn build(&mut self, job: &str, abort: Abort) -> Outcome {
        let plan = named(&self.file["jobs"], job)["plan"].clone();
        let volumes = tempfile::tempdir_in(self.site.project.outside("tmp")).unwrap();
        let mut build = Build { pipeline: self, abort, volumes, tasks: [].into(), worker_is_lost: false };
        let passed = build.sequence(&plan);
        Outcome { passed, tasks: build.tasks }
    }
}

fn named<'a>(entries: &'a Yaml, name: &str) -> &'a Yaml {
    list(entries).iter().find(|entry| string(&entry["name"]) == name).expect(name)
}

struct Outcome {
    passed: bool,
    tasks: BTreeMap<String, Finished>,
}

impl Outcome {
    fn task(&mut self, name: &str) -> Finished {
        self.tasks.remove(name).unwrap_or_else(|| panic!("the task {name} did not run"))
    }
}

struct Build<'a, 'b> {
    pipeline: &'b mut Pipeline<'a>,
    abort: Abort<'b>,
    volumes: tempfile::TempDir,
    tasks: BTreeMap<String, Finished>,
    worker_is_lost: bool,
}

impl Build<'_, '_> {
    fn sequence(&mut self, steps: &Yaml) -> bool {
        list(steps).iter().all(|step| self.step(step))
    }

    fn step(&mut self, step: &Yaml) -> bool {
        let (kind, value) = step.as_hash().unwrap().front().unwrap();
        let passed = match string(kind) {
            "do" | "in_parallel" => self.sequence(value),
            "task" => self.run_task(step),
            "try" => {
                self.step(value);
                true
            }
            "get" => {
                self.get(string(value));
                true
            }
            "put" => {
                let content = fs::read(self.volume(string(&step["params"]["file"]))).unwrap();
                self.pipeline.resources.insert(string(value).into(), content);
                true
            }
            other => panic!("the replay does not know {other}"),
        };
        if step["ensure"].is_badvalue() || self.worker_is_lost {
            return passed;
        }
        self.step(&step["ensure"]) && passed
    }

    fn volume(&self, name: &str) -> PathBuf {
        self.volumes.path().join(name)
    }

    fn copy(&self, from: &Path, to: &Path) {
        let command = shell_words::join(["cp", "-a", from.to_str().unwrap(), to.to_str().unwrap()]);
        self.pipeline.site.project.command(&command).run().expect_code(0);
    }

    fn get(&self, name: &str) {
        let resource = named(&self.pipeline.file["resources"], name);
        match (name, string(&resource["type"])) {
            ("source", "git") => self.copy(&self.pipeline.site.project.outside("work"), &self.volume(name)),
            ("tfbelay", "git") => {
                fs::create_dir(self.volume(name)).unwrap();
                self.copy(&super::path(""), &self.volume("tfbelay/ci-examples"));
            }
            (_, "s3") => {
                fs::create_dir(self.volume(name)).unwrap();
                let file = self.volume(name).join(string(&resource["source"]["versioned_file"]));
                fs::write(file, self.pipeline.resources.get(name).cloned().unwrap_or_default()).unwrap();
            }
            (_, kind) => assert_eq!(kind, "registry-image"),
        }
    }

    fn run_task(&mut self, step: &Yaml) -> bool {
        let site = self.pipeline.site;
        let config = match step["file"].as_str() {
            Some(file) => yaml(self.volume(file).to_str().unwrap()),
            None => step["config"].clone(),
        };
        let container = tempfile::tempdir_in(site.project.outside("tmp")).unwrap();
        let directory = container.path().join("build");
        let names = |key: &str| list(&config[key]).iter().map(|volume| string(&volume["name"]));
        fs::create_dir(&directory).unwrap();
        names("inputs").for_each(|input| self.copy(&self.volume(input), &directory.join(input)));
        names("outputs").for_each(|output| fs::create_dir_all(directory.join(output)).unwrap());

        let launch = self.launch(step, &config).dir(&directory).env("HOME", container.path());
        let mut job = launch.spawn();
        wait_until("the task to end or hang", || !job.is_running() || site.stuck.is_blocking(&job));
        let finished = if job.is_running() {
            self.worker_is_lost = self.pipeline.loses_worker;
            (self.abort)(&mut job)
        } else {
            job.wait()
        };

        for output in names("outputs") {
            let _ = fs::remove_dir_all(self.volume(output));
            self.copy(&directory.join(output), &self.volume(output));
        }
        let passed = finished.code == 0;
        self.tasks.insert(string(&step["task"]).into(), finished);
        passed
    }

    fn launch(&self, step: &Yaml, config: &Yaml) -> Launch {
        // The first task stays where the replay can signal it.
        let isolation = if self.tasks.is_empty() { "" } else { NEW_CONTAINER };
        let arguments = shell_words::join(strings(&config["run"]["args"]));
        let line = format!("{isolation} {} {arguments}", string(&config["run"]["path"]));
        let mut launch = self.pipeline.site.project.command(&line).terminal(500, 500).reporting();
        for (name, _) in variables(&step["params"]) {
            assert!(!config["params"][name].is_badvalue(), "Concourse warns of the undeclared param {name}");
        }
        let own = self.pipeline.params.iter().map(|(name, value)| (*name, value.as_str()));
        for (name, value) in variables(&config["params"]).chain(variables(&step["params"])).chain(own) {
            launch = launch.env(name, value);
        }
        launch.env("ATC_EXTERNAL_URL", "http://127.0.0.1/").without_env("XDG_STATE_HOME")
    }
}
