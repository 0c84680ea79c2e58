//! The engine's command line as the engine reads it, `TF_CLI_ARGS*` included.

use crate::{ci::Env, sys::say::command_line};
use std::process::Command;

/// What a command does to state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// Neither locks nor writes.
    #[serde(rename = "bystander")]
    NoState,
    /// Locks state and reads it. An interrupted OpenTofu plan also writes it back.
    Reads,
    Writes,
    /// Replaces state with another, on purpose even with an older one.
    Replaces,
    /// `init`, which may move state to another backend and empty the file.
    Migrates,
    /// Is worth stopping with care, but has no state of the current workspace to guard.
    Unguarded,
}

/// What a plan, or the apply of it, sets out to do.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Normal,
    Destroy,
    RefreshOnly,
}

impl Mode {
    /// The flag that makes a plan of this mode.
    pub fn flag(self) -> Option<&'static str> {
        match self {
            Self::Normal => None,
            Self::Destroy => Some("-destroy"),
            Self::RefreshOnly => Some("-refresh-only"),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
struct Flag {
    name: String,
    value: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Invocation {
    pub chdir: Option<String>,
    /// `apply`, `state rm` and so on. Empty for help and the version.
    pub command: String,
    flags: Vec<Flag>,
    pub operands: Vec<String>,
}

/// The flags whose value may be the next word, as in `-var a=1`.
const TAKE_A_VALUE: &[&str] = &[
    "backend-config",
    "backup",
    "backup-out",
    "config",
    "deprecation",
    "exclude",
    "exclude-file",
    "filter",
    "from-module",
    "generate-config-out",
    "id",
    "invoke",
    "json-into",
    "junit-xml",
    "lock-timeout",
    "lockfile",
    "module",
    "module-depth",
    "out",
    "parallelism",
    "plugin-dir",
    "policies",
    "provider",
    "replace",
    "state",
    "state-out",
    "target",
    "target-file",
    "test-directory",
    "var",
    "var-file",
];
const HAVE_SUBCOMMANDS: &[&str] = &["state", "workspace", "env"];
/// With one of these, the engine prints something and runs no command.
const NO_COMMAND: &[&str] = &["-v", "-version", "--version", "-h", "-help", "--help"];

pub const VARIABLES: &[&str] = &["var", "var-file"];

impl Invocation {
    pub fn new(command: &str) -> Self {
        Self { command: command.to_owned(), ..Self::default() }
    }

    pub fn parse(args: &[String], env: Env) -> Self {
        let first_word = args.iter().position(|arg| !arg.starts_with('-')).unwrap_or(args.len());
        let (global, rest) = args.split_at(first_word);
        let chdir = global.iter().rev().find_map(|arg| arg.strip_prefix("-chdir=")).map(str::to_owned);
        let nested = rest.len() > 1 && HAVE_SUBCOMMANDS.contains(&&*rest[0]) && !rest[1].starts_with('-');
        let command_length = if nested { 2 } else { 1 };
        let (command, rest) = rest.split_at(command_length.min(rest.len()));
        let command = command.join(" ");

        let from = |name: &str| env(name).and_then(|text| shell_words::split(&text).ok()).unwrap_or_default();
        let mut words = from(&own_variable(&command));
        words.extend(from("TF_CLI_ARGS"));
        words.extend_from_slice(rest);
        if global.iter().chain(&words).any(|word| NO_COMMAND.contains(&&**word)) {
            return Self::default();
        }
        Self { chdir, command, ..Self::default() }.with_words(words)
    }

    /// Adds flags and operands as they would be typed.
    pub fn with_words(mut self, words: impl IntoIterator<Item = String>) -> Self {
        let mut words = words.into_iter();
        while let Some(word) = words.next() {
            if word == "--" {
                self.operands.extend(&mut words);
            } else if let Some(flag) = word.strip_prefix('-').filter(|flag| !flag.is_empty()) {
                let flag = flag.strip_prefix('-').unwrap_or(flag);
                let (name, value) = match flag.split_once('=') {
                    Some((name, value)) => (name, Some(value.to_owned())),
                    None if TAKE_A_VALUE.contains(&flag) => (flag, words.next()),
                    None => (flag, None),
                };
                self.flags.push(Flag { name: name.to_owned(), value });
            } else {
                self.operands.push(word);
            }
        }
        self
    }

    pub fn role(&self) -> Role {
        match &*self.command {
            "apply" | "destroy" | "refresh" | "import" | "taint" | "untaint" => Role::Writes,
            "state mv" | "state rm" | "state replace-provider" => Role::Writes,
            "state move" | "state remove" => Role::Writes,
            "state push" => Role::Replaces,
            "plan" => Role::Reads,
            "init" | "state migrate" => Role::Migrates,
            "workspace new" | "workspace delete" | "env new" | "env delete" | "test" | "query" => {
                Role::Unguarded
            }
            "workspace select" if self.is_on("or-create") => Role::Unguarded,
            _ => Role::NoState,
        }
    }

    /// Whether the command changes real objects and prints its progress.
    pub fn applies(&self) -> bool {
        matches!(&*self.command, "apply" | "destroy")
    }

    /// The mode as far as the command line shows it. A saved plan has its own, whatever the flags say, and
    /// `Location::mode` has that.
    pub fn mode(&self) -> Mode {
        if self.plan_operand().is_some() {
            Mode::Normal
        } else if self.command == "destroy" || self.is_on("destroy") {
            Mode::Destroy
        } else if self.is_on("refresh-only") {
            Mode::RefreshOnly
        } else {
            Mode::Normal
        }
    }

    /// The operand of `apply`: a saved plan, or before Terraform 0.15 perhaps a directory.
    pub fn plan_operand(&self) -> Option<&str> {
        if self.command == "apply" { self.operands.first().map(String::as_str) } else { None }
    }

    /// The last value given, which is the one that counts.
    pub fn value(&self, name: &str) -> Option<&str> {
        self.values(name).last().filter(|value| !value.is_empty())
    }

    pub fn values(&self, name: &str) -> impl Iterator<Item = &str> {
        self.flags.iter().filter(move |flag| flag.name == name).filter_map(|flag| flag.value.as_deref())
    }

    fn switch(&self, name: &str) -> Option<bool> {
        let flag = self.flags.iter().rfind(|flag| flag.name == name)?;
        Some(!matches!(flag.value.as_deref(), Some("0" | "f" | "F" | "false" | "False" | "FALSE")))
    }

    pub fn is_on(&self, name: &str) -> bool {
        self.switch(name) == Some(true)
    }

    pub fn locks(&self) -> bool {
        self.switch("lock") != Some(false)
    }

    /// The named flags, each as one word, in their order.
    pub fn words_of(&self, names: &[&str]) -> Vec<String> {
        self.flags.iter().filter(|flag| names.contains(&&*flag.name)).map(Flag::word).collect()
    }

    /// Another command in the same directory, with only the named flags.
    pub fn derive(&self, command: &str, keep: &[&str]) -> Self {
        let flags = self.flags.iter().filter(|flag| keep.contains(&&*flag.name)).cloned().collect();
        Self { chdir: self.chdir.clone(), command: command.to_owned(), flags, operands: Vec::new() }
    }

    pub fn add(&mut self, name: &str, value: impl Into<String>) {
        self.flags.push(Flag { name: name.to_owned(), value: Some(value.into()) });
    }

    pub fn remove(&mut self, name: &str, unwanted: impl Fn(&str) -> bool) {
        self.flags.retain(|flag| flag.name != name || !unwanted(flag.value.as_deref().unwrap_or_default()));
    }

    pub fn set(&mut self, name: &str, value: impl Into<String>) {
        self.remove(name, |_| true);
        self.add(name, value);
    }

    /// Gives `command` this very command line, whatever `TF_CLI_ARGS*` it would have inherited. If
    /// there were such variables, secrets stay in one: every user can read a command line. So they do for the commands
    /// that only tfbelay makes up, whose values may have come from a pipe or a saved plan.
    pub fn spell_out(&self, command: &mut Command) {
        let is_made_up = matches!(&*self.command, "import" | "untaint" | "state rm" | "state push");
        let hidden: &[&str] = if clear_extra_args(command) || is_made_up {
            &["var", "var-file", "backend-config"]
        } else {
            &[]
        };
        let secrets = self.words_of(hidden);
        if !secrets.is_empty() {
            command.env(own_variable(&self.command), command_line(secrets));
        }
        command.args(self.chdir.iter().map(|directory| format!("-chdir={directory}")));
        command.args(self.command.split(' '));
        command.args(self.flags.iter().filter(|flag| !hidden.contains(&&*flag.name)).map(Flag::word));
        command.args(&self.operands);
    }
}

/// The variable from which the engine takes more arguments for this command alone.
fn own_variable(command: &str) -> String {
    format!("TF_CLI_ARGS_{}", command.replace([' ', '-'], "_"))
}

/// Keeps `TF_CLI_ARGS*` from a command. Returns whether there were any.
pub fn clear_extra_args(command: &mut Command) -> bool {
    let names = std::env::vars_os().map(|(name, _)| name);
    let names: Vec<_> = names.filter(|name| name.to_string_lossy().starts_with("TF_CLI_ARGS")).collect();
    for name in &names {
        command.env_remove(name);
    }
    !names.is_empty()
}

impl Flag {
    fn word(&self) -> String {
        match &self.value {
            Some(value) => format!("-{}={value}", self.name),
            None => format!("-{}", self.name),
        }
    }
}

#[cfg(test)]
pub fn parsed(line: &str) -> Invocation {
    Invocation::parse(&shell_words::split(line).unwrap(), &|_| None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_flag_is_read() {
        for line in [
            "apply -state=a",
            "apply -state a",
            "apply --state=a",
            "apply --state a",
            "apply -state=b -state a",
        ] {
            assert_eq!(parsed(line).value("state"), Some("a"), "{line}");
        }
        assert_eq!(parsed("apply -var -state=a").value("state"), None);
        assert_eq!(parsed("apply -lock-timeout 3s saved").plan_operand(), Some("saved"));
        assert!(!parsed("apply -lock=F").locks());
        assert!(parsed("apply -lock=false -lock").locks());
    }

    #[test]
    fn the_command_line_beats_the_general_variable_which_beats_the_commands_own() {
        let env = |name: &str| match name {
            "TF_CLI_ARGS_state_rm" => Some("-state=own -backup=own -lock-timeout=1s".to_owned()),
            "TF_CLI_ARGS" => Some("-state=general -backup 'general one' -chdir=never".to_owned()),
            _ => None,
        };
        let call =
            Invocation::parse(&["-chdir=d", "state", "rm", "-state=line", "a.b"].map(String::from), &env);
        assert_eq!((call.chdir.as_deref(), &*call.command), (Some("d"), "state rm"));
        let values = ["state", "backup", "lock-timeout"].map(|name| call.value(name));
        assert_eq!(values, [Some("line"), Some("general one"), Some("1s")]);
    }

    #[test]
    fn help_and_version_do_nothing_to_state() {
        for line in
            ["", "-version", "apply -help", "apply -v", "state", "state list", "output -json", "console"]
        {
            assert_eq!(parsed(line).role(), Role::NoState, "{line}");
        }
    }
}
