//! Decides whether a run can have a journal. On any doubt it gets none, and the engine starts its own
//! providers. That is also how a changed provider or a forbidden version is refused: the engine skips
//! those checks for a provider behind the relay, and makes them itself when there is no relay.

pub mod cli_config;
mod constraints;
mod known_checksums;
pub mod own_key;
pub mod package;
pub mod provisioners;
pub mod rehearsal;
mod requirements;
mod shell;

use super::relay::nested::REATTACH;
use crate::{
    engine::config::{Config, lock_file},
    rundir::format::seal,
    sys::flag::Flag,
};
use lock_file::Locked;
use std::{sync::mpsc, time::Duration};

/// A journal holds the state about three times over, and must leave the engine room to write that state.
const LEAST_ROOM: u64 = 16 << 20;
const ROOM_IN_STATES: u64 = 6;
const LOOK_FOR_A_STOP: Duration = Duration::from_millis(20);

/// Completes the sentence "This run has no journal: ...".
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum NoJournal {
    #[error("it was turned off")]
    TurnedOff,
    #[error("its state is at HCP Terraform, which may run the providers there")]
    RemoteRun,
    #[error("-concise hides the lines that say which object each call is for")]
    Concise,
    #[error("{REATTACH} is set already")]
    OwnReattach,
    #[error("the state is encrypted, and {} is not set to encrypt the journal too", seal::VARIABLE)]
    NeedsKey,
    #[error("the run's directory has too little room for it")]
    NoRoom,
    #[error("the engine is behind a wrapper, and tfbelay cannot see what that does to it")]
    OpaqueWrapper,
    #[error(
        "the wrapper around the engine has the word `{0}` in it, so it may do more than start that engine"
    )]
    WrapperKnowsCommand(String),
    #[error("the wrapper around the engine changes its {0}")]
    WrapperChanges(String),
    #[error(
        "the wrapper around the engine keeps it from tfbelay's variables or from its temporary directory"
    )]
    OutOfReach,
    #[error("no lock file names a provider, so there are no calls that tfbelay can record")]
    NoProviders,
    #[error("dev_overrides in the CLI configuration may replace {0}")]
    Overridden(String),
    #[error("the lock file has version {version} of {provider}, which the configuration may not allow")]
    Version { provider: String, version: String },
    #[error("tfbelay cannot read the requirement for the provider {0}")]
    UnclearRequirement(String),
    #[error(
        "a provisioner of {0} may start a program by its path, and an engine below that would get this run's providers"
    )]
    NestedEngine(String),
    #[error("a provisioner runs `{0}`, and tfbelay cannot get ahead of that program on the engine's PATH")]
    NoShim(String),
    #[error("{0} is not installed as the lock file says")]
    NotInstalled(String),
    #[error("the files of {0} match no checksum in the lock file")]
    Checksum(String),
    #[error("it needs Terraform 1.1 or later, or OpenTofu")]
    OldEngine,
    #[error("a provider keeps its state, and so is called before the engine has its lock")]
    StateStore,
    #[error("the engine did not call its providers through tfbelay")]
    Bypassed,
    #[error(
        "someone has forced the engine's lock open, and may have written the state since the engine read it"
    )]
    LockLost,
    #[error("the run is stopping")]
    Stopping,
    /// What something else has said, such as the reader of the configuration.
    #[error("{0}")]
    Other(String),
}

impl NoJournal {
    pub fn other(cause: impl ToString) -> Self {
        Self::Other(cause.to_string())
    }
}

pub fn wait_unless_stopped<T>(
    result: &mpsc::Receiver<Result<T, NoJournal>>,
    halt: &Flag,
) -> Result<T, NoJournal> {
    while !halt.is_raised() {
        match result.recv_timeout(LOOK_FOR_A_STOP) {
            Err(mpsc::RecvTimeoutError::Timeout) => {}
            result => return result.map_err(|_| NoJournal::other("the relay ended as it started"))?,
        }
    }
    Err(NoJournal::Stopping)
}

/// What is known without starting a process or reading a provider.
pub struct EligibilityInput<'a> {
    pub runs_at_a_server: bool,
    pub concise: bool,
    pub user_set_reattach: bool,
    /// By a variable or the backend's settings. The configuration can ask for encryption too.
    pub state_has_own_key: bool,
    pub journal_has_key: bool,
    /// How large a file in the run's directory can grow.
    pub room: u64,
    pub state_size: u64,
    /// The text of a script that stands in the engine's place.
    pub wrapper_script: Option<String>,
    /// The text of each CLI configuration file.
    pub cli_config: Vec<String>,
    pub locked: &'a [Locked],
    pub config: &'a Config,
}

pub fn decide(input: &EligibilityInput) -> Result<(), NoJournal> {
    if input.runs_at_a_server {
        return Err(NoJournal::RemoteRun);
    }
    if has_setting(input.config, "state_store") {
        return Err(NoJournal::StateStore);
    }
    if input.concise {
        return Err(NoJournal::Concise);
    }
    if input.user_set_reattach {
        return Err(NoJournal::OwnReattach);
    }
    if !input.journal_has_key && (input.state_has_own_key || has_setting(input.config, "encryption")) {
        return Err(NoJournal::NeedsKey);
    }
    if input.room < LEAST_ROOM + ROOM_IN_STATES * input.state_size {
        return Err(NoJournal::NoRoom);
    }
    if let Some(command) = input.wrapper_script.as_deref().and_then(command_named_in) {
        return Err(NoJournal::WrapperKnowsCommand(command.to_owned()));
    }
    for provider in input.locked {
        if input.cli_config.iter().any(|text| cli_config::may_override(text, provider)) {
            return Err(NoJournal::Overridden(provider.source.clone()));
        }
    }
    requirements::check(input.config, input.locked)
}

/// A rehearsal with `version` says nothing about a script that tells the engine's commands apart. And an `init`
/// that it runs beside the apply would drop the relay's providers from the lock file.
fn command_named_in(script: &str) -> Option<&str> {
    let code = script.lines().filter(|line| !line.trim_start().starts_with('#'));
    let mut words = code.flat_map(|line| line.split(|c: char| !c.is_alphanumeric() && !"_-./".contains(c)));
    words.find(|word| ["init", "plan", "apply", "destroy"].contains(word))
}

/// `version` is like `1.15.5` or `1.6.0-beta1`. Earlier engines cannot be told a provider's protocol.
pub fn check_engine(version: &str) -> Result<(), NoJournal> {
    let release = version.split('-').next().unwrap_or_default();
    if constraints::allows(">= 1.1", release) { Ok(()) } else { Err(NoJournal::OldEngine) }
}

/// Whether the root module has this block inside its `terraform` block.
fn has_setting(config: &Config, kind: &str) -> bool {
    let mut settings = config.modules.get("").into_iter().flat_map(|root| root.blocks_of("terraform"));
    // In a JSON file it reads as an attribute.
    settings.any(|block| block.names().any(|name| name == kind))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decided(main_tf: &str, change: impl FnOnce(&mut EligibilityInput)) -> Result<(), NoJournal> {
        let directory = tempfile::tempdir().unwrap();
        std::fs::write(directory.path().join("main.tf"), main_tf).unwrap();
        let config = Config::from_directory(directory.path(), ".terraform".as_ref(), false).unwrap();
        let locked =
            lock_file::parse(r#"provider "registry.terraform.io/hashicorp/null" { version = "3.3.0" }"#)
                .unwrap();
        let mut input = EligibilityInput {
            runs_at_a_server: false,
            concise: false,
            user_set_reattach: false,
            state_has_own_key: false,
            journal_has_key: false,
            room: 1 << 30,
            state_size: 0,
            wrapper_script: None,
            cli_config: Vec::new(),
            locked: &locked,
            config: &config,
        };
        change(&mut input);
        decide(&input)
    }

    #[test]
    fn each_fact_that_rules_the_journal_out_gives_its_reason() {
        assert_eq!(decided("", |_| {}), Ok(()));
        assert_eq!(decided("", |input| input.runs_at_a_server = true), Err(NoJournal::RemoteRun));
        assert_eq!(decided("", |input| input.concise = true), Err(NoJournal::Concise));
        assert_eq!(decided("", |input| input.user_set_reattach = true), Err(NoJournal::OwnReattach));
        assert_eq!(decided("", |input| input.state_has_own_key = true), Err(NoJournal::NeedsKey));
        assert_eq!(decided("", |input| input.room = 1 << 20), Err(NoJournal::NoRoom));
        let behind = |script: &str| decided("", |input| input.wrapper_script = Some(script.to_owned()));
        for (script, word) in [("tf init; tf $@", "init"), ("case $1 in apply) umask 077;; esac", "apply")] {
            assert_eq!(behind(script), Err(NoJournal::WrapperKnowsCommand(word.to_owned())));
        }
        assert_eq!(behind("# init\ninit_env; /opt/plan/tf $@"), Ok(()));

        assert_eq!(decided("terraform {\n state_store \"x\" {}\n}", |_| {}), Err(NoJournal::StateStore));
        let encrypted = "terraform {\n encryption {}\n}";
        assert_eq!(decided(encrypted, |_| {}), Err(NoJournal::NeedsKey));
        assert_eq!(decided(encrypted, |input| input.journal_has_key = true), Ok(()));
    }

    #[test]
    fn only_an_override_of_a_locked_provider_counts() {
        let with = |name: &str| {
            let text = format!("provider_installation {{\n dev_overrides {{ \"{name}\" = \"/dev\" }}\n}}");
            decided("", |input| input.cli_config = vec![text])
        };
        assert!(matches!(with("HashiCorp/null"), Err(NoJournal::Overridden(_))));
        assert!(matches!(with("null"), Err(NoJournal::Overridden(_))));
        assert_eq!(with("example/nullable"), Ok(()));
    }

    #[test]
    fn every_way_to_constrain_a_version_is_checked() {
        let required = |entry: &str| format!("terraform {{\n required_providers {{\n {entry}\n }}\n}}\n");
        for (constraint, allowed) in [("~> 3.1", true), ("< 3.3", false)] {
            for config in [
                required(&format!(r#"null = "{constraint}""#)),
                required(&format!(r#"null = {{ version = "{constraint}" }}"#)),
                required(&format!(r#"other = {{ source = "HashiCorp/null", "version" = "{constraint}" }}"#)),
                format!(r#"provider "null" {{ version = "{constraint}" }}"#),
                required(r#"x = { source = "registry.terraform.io/hashicorp/null" }"#)
                    + &format!(r#"provider "x" {{ version = "{constraint}" }}"#),
            ] {
                assert_eq!(decided(&config, |_| {}).is_ok(), allowed, "{config}");
            }
        }
        assert_eq!(decided(&required(r#"null = { source = "else/null", version = "1" }"#), |_| {}), Ok(()));
        let unclear = decided(&required(r#"null = { version = var.x }"#), |_| {});
        assert_eq!(unclear, Err(NoJournal::UnclearRequirement("null".to_owned())));
    }

    #[test]
    fn engines_before_1_1_are_too_old() {
        let good =
            ["1.0.11", "0.15.5", "", "1.1.0", "1.6.0-beta1"].map(|version| check_engine(version).is_ok());
        assert_eq!(good, [false, false, false, true, true]);
    }
}
