//! A replay of GitHub's runner, made from its source: how it starts steps, and what it keeps between them.

use std::{collections::BTreeMap, fs};

use yaml_rust2::{Yaml, YamlLoader};

use super::{prepare_machine, repository};
use crate::support::*;

pub type Inputs<'a> = &'a [(&'a str, &'a str)];

/// The action's input for the binary under test.
pub const BINARY: (&str, &str) = ("binary", TFBELAY);

fn manifest() -> Yaml {
    YamlLoader::load_from_str(&fs::read_to_string(repository("action.yml")).unwrap()).unwrap().remove(0)
}

/// The steps of one job. They share the project's environment, and one file for the summary.
pub trait Runner {
    fn start_job(&mut self);
    /// The action's step. What it exports holds for later steps.
    fn uses(&mut self, inputs: Inputs) -> Finished;
    /// A `run:` step with the default shell.
    fn step(&self, script: &str) -> Launch;
    fn step_in(&self, shell: &str, script: &str) -> Launch;
    fn post(&self) -> Launch;
    /// Takes in what the last step has written to `GITHUB_ENV` and `GITHUB_PATH`.
    fn finish_step(&mut self);
    /// How many reports the job's summary holds.
    fn summaries(&self) -> usize;
}

impl Runner for Project {
    fn start_job(&mut self) {
        prepare_machine(self);
        self.on_github();
        self.write("../github/env", "");
        self.set_env("GITHUB_ENV", self.outside("github/env"));
    }

    fn uses(&mut self, inputs: Inputs) -> Finished {
        let manifest = manifest();
        let mut values = BTreeMap::new();
        for (name, input) in manifest["inputs"].as_hash().unwrap() {
            values.insert(name.as_str().unwrap(), input["default"].as_str().unwrap());
        }
        for (name, value) in inputs {
            assert!(values.insert(name, value).is_some(), "action.yml has no input {name}");
        }
        let mut launch = node(self, "main");
        for (name, value) in values {
            launch = launch.env(&format!("INPUT_{}", name.to_uppercase()), value);
        }
        let finished = launch.run();
        self.finish_step();
        finished
    }

    fn step(&self, script: &str) -> Launch {
        self.step_in("bash -e", script)
    }

    fn step_in(&self, shell: &str, script: &str) -> Launch {
        let (_, file) = tempfile::NamedTempFile::new_in(self.outside("tmp")).unwrap().keep().unwrap();
        fs::write(&file, script).unwrap();
        self.command(&format!("{shell} {}", file.display()))
    }

    fn post(&self) -> Launch {
        node(self, "post").reporting()
    }

    fn finish_step(&mut self) {
        for directory in self.read("../github/path").lines() {
            self.prepend_path(directory);
        }
        let exported = self.read("../github/env");
        let mut lines = exported.lines();
        while let Some(line) = lines.next() {
            let (name, end) = line.split_once("<<").unwrap();
            let value: Vec<_> = lines.by_ref().take_while(|line| *line != end).collect();
            self.set_env(name, value.join("\n"));
        }
        self.write("../github/path", "");
        self.write("../github/env", "");
    }

    fn summaries(&self) -> usize {
        self.read("../github/summary").lines().filter(|line| line.starts_with("### tfbelay")).count()
    }
}

fn node(project: &Project, entry_point: &str) -> Launch {
    let file = repository(manifest()["runs"][entry_point].as_str().unwrap());
    project.command(&shell_words::join(["node", file.to_str().unwrap()]))
}
