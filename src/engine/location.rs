//! Finds a command's state as the engine will.

use super::{
    args::{Invocation, Mode, Role},
    backend::{self, Backend},
    config::load,
    plan_file, variables,
};
use crate::ci::Env;
use serde_json::Value;
use std::path::{Path, PathBuf};

/// The words for [`Location::other_backend`].
pub const OTHER_BACKEND: &str = "the saved plan is for another backend than the directory is initialised for";

#[derive(Clone, Debug, PartialEq)]
pub struct StateFiles {
    pub input: PathBuf,
    /// Where the engine writes and locks. Mostly the input.
    pub output: PathBuf,
    pub backup: Option<PathBuf>,
}

pub struct Location {
    /// The engine's directory, after `-chdir`.
    pub work_dir: PathBuf,
    pub data_dir: PathBuf,
    pub workspace: String,
    pub saved_plan: Option<PathBuf>,
    /// A saved plan that cannot be looked into counts as a normal one.
    pub mode: Mode,
    planned_values: Vec<(String, Value)>,
    /// The backend that this command uses: a saved plan brings its own.
    pub backend: Backend,
    /// Whether that is known to be the data directory's, which is the one that helper calls reach.
    pub same_backend: bool,
    /// Whether it is known to be another. An encrypted plan leaves both unknown.
    pub other_backend: bool,
    pub files: Vec<StateFiles>,
    pub uses_remote_state: bool,
}

impl Location {
    pub fn find(call: &Invocation, cwd: &Path, env: Env) -> Self {
        let work_dir = call.chdir.as_ref().map_or_else(|| cwd.to_owned(), |directory| cwd.join(directory));
        let work_dir = work_dir.canonicalize().unwrap_or(work_dir);
        let data_dir = work_dir.join(env("TF_DATA_DIR").as_deref().unwrap_or(".terraform"));
        let workspace = backend::current_workspace(&data_dir, env);
        let initialised = Backend::of_data_dir(&data_dir).in_directory(&work_dir);

        let saved_plan = call.plan_operand().map(|name| work_dir.join(name)).filter(|path| path.is_file());
        let (mut mode, mut planned_values) = (call.mode(), Vec::new());
        let plan = saved_plan.as_deref().map(plan_file::read);
        let is_readable = matches!(plan, Some(Some(_)));
        let (backend, same_backend) = match plan {
            None => (initialised.clone(), true),
            Some(None) => (initialised.clone(), false),
            Some(Some(plan)) => {
                (mode, planned_values) = (plan.mode, plan.variables);
                let planned = plan.backend.in_directory(&work_dir);
                let same_place = planned.fingerprint(env) == initialised.fingerprint(env);
                (planned, same_place && plan.workspace == workspace)
            }
        };
        let (files, uses_remote_state) = state_files(call, &backend, &workspace, &work_dir);
        Self {
            work_dir,
            data_dir,
            workspace,
            saved_plan,
            mode,
            planned_values,
            backend,
            same_backend,
            other_backend: is_readable && !same_backend,
            files,
            uses_remote_state,
        }
    }

    /// A `-var` for each variable in the saved plan.
    pub fn planned_variables(&self) -> Vec<String> {
        let Some(plan) = self.saved_plan.as_ref().filter(|_| !self.planned_values.is_empty()) else {
            return Vec::new();
        };
        // Only a plan of OpenTofu's has `.tofu` files.
        variables::from_json(self.planned_values.clone(), load::root_module_of_plan(plan, true).ok().as_ref())
    }

    /// Whether the saved plan has a value that a later call of the engine would not find here by itself.
    pub fn plan_has_own_variables(&self) -> bool {
        // To the engine, an empty variable is a value too.
        let env = &|name: &str| std::env::var(name).ok();
        !self.planned_values.is_empty()
            && !variables::are_automatic(&self.planned_values, &self.work_dir, env)
    }

    /// A path that cannot be stored, or that did not survive being read as text.
    pub fn unspellable(&self) -> Option<&Path> {
        let files = self.files.iter().flat_map(|files| [&files.input, &files.output]);
        let is_text = |path: &&PathBuf| path.to_str().is_some_and(|text| !text.contains('\u{fffd}'));
        [&self.work_dir, &self.data_dir]
            .into_iter()
            .chain(files)
            .find(|path| !is_text(path))
            .map(|path| &**path)
    }
}

/// The local files that the command touches, and whether it touches remote state.
fn state_files(
    call: &Invocation,
    backend: &Backend,
    workspace: &str,
    work_dir: &Path,
) -> (Vec<StateFiles>, bool) {
    if matches!(call.role(), Role::NoState | Role::Unguarded) {
        return (Vec::new(), false);
    }
    let flag = |name| call.value(name).map(|path| work_dir.join(path));
    let by_backend = work_dir.join(match workspace {
        "default" => PathBuf::from(backend.setting("path").unwrap_or("terraform.tfstate")),
        _ => [
            backend.setting("workspace_dir").unwrap_or("terraform.tfstate.d"),
            workspace,
            "terraform.tfstate",
        ]
        .iter()
        .collect(),
    });
    let files = |input: PathBuf, output: PathBuf| StateFiles {
        input,
        output,
        backup: flag("backup").filter(|_| call.value("backup") != Some("-")),
    };
    let in_place = |path: PathBuf| files(path.clone(), path);

    if call.command.starts_with("state ") {
        // Here `-state` bypasses any backend, and `-state-out` is a second state.
        let source = flag("state").or(backend.is_local().then_some(by_backend));
        let remote = source.is_none();
        let destination = flag("state-out").filter(|path| Some(path) != source.as_ref());
        return (source.into_iter().chain(destination).map(in_place).collect(), remote);
    }
    if !backend.is_local() {
        return (Vec::new(), call.role() != Role::Migrates);
    }
    let input = flag("state").unwrap_or(by_backend);
    match flag("state-out").filter(|_| call.role() == Role::Writes) {
        Some(output) => (vec![files(input, output)], false),
        None => (vec![in_place(input)], false),
    }
}

#[cfg(test)]
mod tests {
    use super::{super::args::parsed, *};

    fn found(line: &str, kind: &str, workspace: &str) -> (Vec<String>, bool) {
        let config = serde_json::json!({"path": "custom.tfstate", "workspace_dir": "spaces"});
        let backend = Backend::new(kind, config.as_object().unwrap());
        let (files, remote) = state_files(&parsed(line), &backend, workspace, Path::new(""));
        (
            files
                .iter()
                .map(|files| format!("{}>{}", files.input.display(), files.output.display()))
                .collect(),
            remote,
        )
    }

    #[test]
    fn flags_beat_the_backend_and_a_workspace_ignores_its_path() {
        assert_eq!(found("apply", "local", "default").0, ["custom.tfstate>custom.tfstate"]);
        assert_eq!(found("apply -state-out o", "local", "dev").0, ["spaces/dev/terraform.tfstate>o"]);
        assert_eq!(found("apply -state i -state-out o", "local", "dev").0, ["i>o"]);
    }

    #[test]
    fn only_state_subcommands_bypass_a_remote_backend() {
        assert_eq!(found("apply -state i", "s3", "default"), (vec![], true));
        assert_eq!(found("state rm -state i a.b", "s3", "default"), (vec!["i>i".to_owned()], false));
        assert_eq!(found("state mv -state-out o a.b a.c", "s3", "default"), (vec!["o>o".to_owned()], true));
    }
}
