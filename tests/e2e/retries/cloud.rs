//! A cloud that refuses a create for a while. The refusal is a real provider's error: a file stands where the
//! provider needs a directory, and the file's name is the text of the error.

use std::fs;

use crate::support::*;

pub const THROTTLED: &str = "Throttling: Rate exceeded";

/// Logs each call, runs the hook for "the Nth call of this subcommand", and becomes the real engine.
const LOGGING_SHIM: &str = r#"#!/bin/sh
echo "$*" >>'ROOT/calls'
hook='ROOT/hooks/'$1-$(grep -c -e "^$1" 'ROOT/calls')
[ ! -f "$hook" ] || sh "$hook"
exec 'ENGINE' "$@"
"#;

pub struct Cloud {
    pub project: Project,
}

impl Cloud {
    pub fn new(engine: Engine) -> Self {
        let project = Project::new(engine);
        let shim = LOGGING_SHIM.replace("ROOT/", project.outside("").to_str().unwrap());
        let shim = shim.replace("ENGINE", engine.path().to_str().unwrap());
        project.write_executable(&format!("../bin/{}", engine.name()), &shim);
        project.write("../created", "");
        Self { project }
    }

    /// Initialised with `early`, which is made at once, `late`, whose first tries are throttled, and `more`.
    pub fn throttling(engine: Engine, refusals: usize, more: &str) -> Self {
        let cloud = Self::new(engine);
        let late = cloud.refused("late", THROTTLED, refusals, "depends_on = [local_file.early]");
        cloud.project.configure(&[&cloud.object("early", "objects", ""), &late, more]);
        cloud
    }

    /// A resource `local_file.NAME`, which notes each time that it is created.
    pub fn object(&self, name: &str, directory: &str, extra: &str) -> String {
        let content = if extra.contains("content") { String::new() } else { format!("content = {name:?}") };
        format!(
            r#"resource "local_file" "{name}" {{
                 filename = "{}/{name}"
                 {content}
                 {extra}
                 provisioner "local-exec" {{ command = "echo {name} >>{}" }}
               }}"#,
            self.project.outside(directory).display(),
            self.project.outside("created").display()
        )
    }

    /// The same, but the first `refusals` applies fail with `error`.
    pub fn refused(&self, name: &str, error: &str, refusals: usize, extra: &str) -> String {
        let obstacle = self.project.outside(error);
        fs::write(&obstacle, "").unwrap();
        self.before("apply", refusals + 1, &shell_words::join(["rm", "-f", obstacle.to_str().unwrap()]));
        self.object(name, error, extra)
    }

    /// Runs `script` just ahead of the `nth` call of a subcommand.
    pub fn before(&self, subcommand: &str, nth: usize, script: &str) {
        let hook = format!("../hooks/{subcommand}-{nth}");
        let earlier = fs::read_to_string(self.project.path(&hook)).unwrap_or_default();
        self.project.write(&hook, format!("{earlier}{script}\n"));
    }

    /// The command lines of this subcommand's calls.
    pub fn calls(&self, subcommand: &str) -> Vec<String> {
        let calls = self.project.read("../calls");
        calls.lines().filter(|call| call.starts_with(subcommand)).map(Into::into).collect()
    }

    /// One name for each create that succeeded, sorted.
    pub fn created(&self) -> Vec<String> {
        let mut names: Vec<_> = self.project.read("../created").lines().map(String::from).collect();
        names.sort();
        names
    }
}
