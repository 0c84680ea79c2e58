//! What CI systems and their set-up actions put around a step.

use std::{
    collections::BTreeMap,
    process::Command,
    time::{Duration, SystemTime},
};

use super::Project;

/// Behaves as the wrapper that setup-terraform and setup-opentofu install: it finds the engine through a
/// variable, passes on no signal, turns exit code 2 into 0, and copies stdout into the step's outputs.
const SETUP_WRAPPER: &str = r#"#!/usr/bin/env bash
copy=$(mktemp)
name=${0##*/}
directory=${name^^}_CLI_PATH
"${!directory}/$name-bin" "$@" | tee "$copy"
code=${PIPESTATUS[0]}
printf 'stdout<<WRAPPER_END\n%s\nWRAPPER_END\nexitcode=%s\n' "$(cat "$copy")" "$code" >>"$GITHUB_OUTPUT"
[ "$code" = 0 ] || [ "$code" = 2 ]
"#;

impl Project {
    /// The runner's files are `github/output`, `github/summary` and `github/path`, beside the checkout.
    pub fn on_github(&mut self) {
        self.set_env("CI", "true");
        self.set_env("GITHUB_ACTIONS", "true");
        self.set_env("RUNNER_TEMP", self.outside("tmp"));
        for (name, file) in [("OUTPUT", "output"), ("STEP_SUMMARY", "summary"), ("PATH", "path")] {
            self.write(&format!("../github/{file}"), "");
            self.set_env(&format!("GITHUB_{name}"), self.outside(&format!("github/{file}")));
        }
    }

    /// The step's outputs, read by the runner's rules.
    #[track_caller]
    pub fn github_outputs(&self) -> BTreeMap<String, String> {
        let (text, mut outputs) = (self.read("../github/output"), BTreeMap::new());
        let mut lines = text.lines();
        while let Some(line) = lines.next() {
            let (name, value) = match line.split_once("<<").filter(|(name, _)| !name.contains('=')) {
                Some((name, end)) => {
                    assert!(lines.clone().any(|line| line == end), "an unterminated output:\n{text}");
                    (name, lines.by_ref().take_while(|line| *line != end).collect::<Vec<_>>().join("\n"))
                }
                None => line.split_once('=').map(|(name, value)| (name, value.into())).expect(line),
            };
            outputs.insert(name.into(), value);
        }
        outputs
    }

    /// Shadows the engine as setup-terraform or setup-opentofu does.
    pub fn install_setup_action(&mut self) {
        let (name, directory) = (self.engine.name(), self.outside("setup-action"));
        self.write_executable(&format!("../setup-action/{name}"), SETUP_WRAPPER);
        let real = directory.join(format!("{name}-bin"));
        assert!(Command::new("cp").args([self.engine.path(), real]).status().unwrap().success());
        self.set_env(&format!("{}_CLI_PATH", name.to_uppercase()), &directory);
        self.prepend_path(directory);
    }

    pub fn on_gitlab(&mut self, started: SystemTime, limit: Duration) {
        self.set_env("CI", "true");
        self.set_env("GITLAB_CI", "true");
        self.set_env("CI_JOB_STARTED_AT", humantime::format_rfc3339_seconds(started).to_string());
        self.set_env("CI_JOB_TIMEOUT", limit.as_secs().to_string());
    }
}
