//! Decides whether a run can have a journal. On any doubt it gets none, and runs as it would without
//! the option. That is also how a changed provider or a forbidden version is refused: the engine skips
//! those checks for a provider behind the relay, and makes them itself when there is no relay.

pub mod cli_config;
mod constraints;
pub mod lock_file;
pub mod package;
mod requirements;

use super::relay::{nested::REATTACH, peer};
use crate::{engine::config::Config, rundir::format::seal};
use lock_file::Locked;
use regex_lite::Regex;
use std::path::Path;

/// Completes the sentence "This run has no journal: ...".
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum NoJournal {
    #[error("it runs at a server, and so do its providers")]
    RemoteRun,
    #[error("-concise hides the lines that say which object each call is for")]
    Concise,
    #[error("{REATTACH} is set already")]
    OwnReattach,
    #[error("the state is encrypted, and {} is not set to encrypt the journal too", seal::VARIABLE)]
    NeedsKey,
    #[error("the engine is behind a wrapper, and tfbelay cannot see here what environment that gives it")]
    OpaqueWrapper,
    #[error(
        "the wrapper around the engine may run `init`, which would drop the journalled providers from the lock file"
    )]
    WrapperMayInit,
    #[error("the lock file names no provider, so there are no calls to record")]
    NoProviders,
    #[error("dev_overrides in the CLI configuration may replace {0}")]
    Overridden(String),
    #[error("the lock file has version {version} of {provider}, which the configuration may not allow")]
    Version { provider: String, version: String },
    #[error("tfbelay cannot read the requirement for the provider {0}")]
    UnclearRequirement(String),
    #[error(
        "a provisioner of {0} may start another engine that tfbelay cannot keep from this run's providers"
    )]
    NestedEngine(String),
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

/// What is known before the engine starts.
pub struct Facts<'a> {
    pub runs_at_a_server: bool,
    pub concise: bool,
    pub user_set_reattach: bool,
    /// `TF_ENCRYPTION` is set. The configuration can ask for encryption too.
    pub encryption_in_environment: bool,
    pub has_key: bool,
    pub wrapper: Option<Wrapper>,
    /// The text of each CLI configuration file.
    pub cli_config: Vec<String>,
    pub locked: &'a [Locked],
    pub config: &'a Config,
}

/// A script or a version manager that stands in the engine's place.
pub struct Wrapper {
    /// Empty for a binary.
    script: String,
    environment_can_be_read: bool,
}

impl Wrapper {
    pub fn around(program: &Path) -> Option<Self> {
        let script = crate::engine::binary::is_script(program)
            .then(|| String::from_utf8_lossy(&std::fs::read(program).unwrap_or_default()).into_owned());
        let is_engine = program.canonicalize().is_ok_and(crate::engine::binary::is_engine);
        (script.is_some() || !is_engine).then(|| Self {
            script: script.unwrap_or_default(),
            environment_can_be_read: peer::can_be_read(),
        })
    }

    fn may_run_init(&self) -> bool {
        let code = self.script.lines().filter(|line| !line.trim_start().starts_with('#'));
        code.flat_map(|line| line.split(|c: char| c.is_whitespace() || "\"';&|".contains(c)))
            .any(|word| word == "init")
    }
}

pub fn decide(facts: &Facts) -> Result<(), NoJournal> {
    if facts.runs_at_a_server {
        return Err(NoJournal::RemoteRun);
    }
    if has_setting(facts.config, "state_store") {
        return Err(NoJournal::StateStore);
    }
    if facts.concise {
        return Err(NoJournal::Concise);
    }
    if facts.user_set_reattach {
        return Err(NoJournal::OwnReattach);
    }
    if !facts.has_key && (facts.encryption_in_environment || has_setting(facts.config, "encryption")) {
        return Err(NoJournal::NeedsKey);
    }
    if let Some(wrapper) = &facts.wrapper {
        if !wrapper.environment_can_be_read {
            return Err(NoJournal::OpaqueWrapper);
        }
        if wrapper.may_run_init() {
            return Err(NoJournal::WrapperMayInit);
        }
    }
    if facts.locked.is_empty() {
        return Err(NoJournal::NoProviders);
    }
    for provider in facts.locked {
        if facts.cli_config.iter().any(|text| cli_config::may_override(text, provider)) {
            return Err(NoJournal::Overridden(provider.source.clone()));
        }
    }
    requirements::check(facts.config, facts.locked)?;
    for (owner, settings) in local_execs(facts.config) {
        if may_get_past_the_shims(&settings, facts.wrapper.is_some()) {
            return Err(NoJournal::NestedEngine(owner));
        }
    }
    Ok(())
}

/// `version` is like `1.15.5` or `1.6.0-beta1`. Earlier engines cannot be told a provider's protocol.
pub fn check_engine(version: &str) -> Result<(), NoJournal> {
    let release = version.split('-').next().unwrap_or_default();
    if constraints::allows(">= 1.1", release) { Ok(()) } else { Err(NoJournal::OldEngine) }
}

/// Whether the engine may start other engines, which must be kept from the relay.
pub fn has_local_exec(config: &Config) -> bool {
    local_execs(config).next().is_some()
}

/// Whether the root module has this block inside its `terraform` block.
fn has_setting(config: &Config, kind: &str) -> bool {
    let mut settings = config.modules.get("").into_iter().flat_map(|root| root.blocks_of("terraform"));
    // In a JSON file it reads as an attribute.
    settings.any(|block| block.blocks_of(kind).next().is_some() || block.attributes.contains_key(kind))
}

/// For each `local-exec`, the block that it is in and its settings as text.
fn local_execs(config: &Config) -> impl Iterator<Item = (String, String)> {
    let owners = config.modules.values().flat_map(|module| &module.blocks);
    owners.flat_map(|owner| {
        let provisioners = owner.blocks_of("provisioner").filter(|block| block.label(0) == "local-exec");
        provisioners.map(|provisioner| {
            let name = if owner.labels.is_empty() {
                format!("a {} block", owner.kind)
            } else {
                owner.labels.join(".")
            };
            let settings: Vec<String> = provisioner.attributes.values().map(ToString::to_string).collect();
            (name, settings.join("\n"))
        })
    })
}

/// The shims of `nested.rs` catch only an engine that is looked up on a `PATH` which starts with them.
/// A version manager puts the real engine's directory first, and so can the provisioner itself.
fn may_get_past_the_shims(settings: &str, wrapped: bool) -> bool {
    const ENGINE: &str = r"(terraform|tofu|terragrunt)(-bin|[-_]?v?\d[\d.]*)?";
    // The end of a quoted word, the gap before the next, and a command that starts providers.
    const THEN_A_COMMAND: &str = r#"\\?["']?(\s+|",\s*")(-chdir|init|plan|apply|destroy|run)"#;
    let has = |pattern: &str| Regex::new(pattern).is_ok_and(|pattern| pattern.is_match(settings));

    let by_path = has(&format!("/{ENGINE}{THEN_A_COMMAND}"));
    let by_name = has(&format!("{ENGINE}{THEN_A_COMMAND}"));
    by_path || (by_name && (wrapped || has(r#"\bPATH"?\s*[=:]"#)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decided(main_tf: &str, change: impl FnOnce(&mut Facts)) -> Result<(), NoJournal> {
        let directory = tempfile::tempdir().unwrap();
        std::fs::write(directory.path().join("main.tf"), main_tf).unwrap();
        let config = Config::from_directory(directory.path(), ".terraform".as_ref(), false).unwrap();
        let locked =
            lock_file::parse(r#"provider "registry.terraform.io/hashicorp/null" { version = "3.3.0" }"#)
                .unwrap();
        let mut facts = Facts {
            runs_at_a_server: false,
            concise: false,
            user_set_reattach: false,
            encryption_in_environment: false,
            has_key: false,
            wrapper: None,
            cli_config: Vec::new(),
            locked: &locked,
            config: &config,
        };
        change(&mut facts);
        decide(&facts)
    }

    fn wrapper(script: &str, environment_can_be_read: bool) -> Option<Wrapper> {
        Some(Wrapper { script: script.to_owned(), environment_can_be_read })
    }

    #[test]
    fn each_fact_that_rules_the_journal_out_gives_its_reason() {
        assert_eq!(decided("", |_| {}), Ok(()));
        assert_eq!(decided("", |facts| facts.runs_at_a_server = true), Err(NoJournal::RemoteRun));
        assert_eq!(decided("", |facts| facts.concise = true), Err(NoJournal::Concise));
        assert_eq!(decided("", |facts| facts.user_set_reattach = true), Err(NoJournal::OwnReattach));
        assert_eq!(decided("", |facts| facts.encryption_in_environment = true), Err(NoJournal::NeedsKey));
        assert_eq!(decided("", |facts| facts.locked = &[]), Err(NoJournal::NoProviders));
        assert_eq!(decided("", |facts| facts.wrapper = wrapper("", false)), Err(NoJournal::OpaqueWrapper));
        assert_eq!(
            decided("", |facts| facts.wrapper = wrapper("tf init; tf $@", true)),
            Err(NoJournal::WrapperMayInit)
        );
        assert_eq!(decided("", |facts| facts.wrapper = wrapper("# init\ninit_env; tf $@", true)), Ok(()));

        assert_eq!(decided("terraform {\n state_store \"x\" {}\n}", |_| {}), Err(NoJournal::StateStore));
        let encrypted = "terraform {\n encryption {}\n}";
        assert_eq!(decided(encrypted, |_| {}), Err(NoJournal::NeedsKey));
        assert_eq!(decided(encrypted, |facts| facts.has_key = true), Ok(()));
    }

    #[test]
    fn only_an_override_of_a_locked_provider_counts() {
        let with = |name: &str| {
            let text = format!("provider_installation {{\n dev_overrides {{ \"{name}\" = \"/dev\" }}\n}}");
            decided("", |facts| facts.cli_config = vec![text])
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
    fn an_engine_that_the_shims_would_miss_rules_the_journal_out() {
        let with = |settings: &str| {
            decided(
                &format!("resource \"a\" \"b\" {{\n provisioner \"local-exec\" {{\n {settings}\n }}\n}}"),
                |_| {},
            )
        };
        for settings in [
            r#"command = "/usr/bin/terraform init""#,
            r#"command = "cd x && \"${path.module}/bin/tofu\" -chdir=y apply""#,
            "command = \"terraform init\"\n environment = { PATH = \"/opt\" }",
        ] {
            assert_eq!(with(settings), Err(NoJournal::NestedEngine("a.b".to_owned())), "{settings}");
        }
        for settings in
            [r#"command = "terraform init""#, r#"command = "cd ../terraform && ./terraform.sh apply""#]
        {
            assert_eq!(with(settings), Ok(()), "{settings}");
        }
        assert!(may_get_past_the_shims("terraform init", true));
        assert!(!may_get_past_the_shims("echo made by terraform", true));
    }

    #[test]
    fn engines_before_1_1_are_too_old() {
        let good =
            ["1.0.11", "0.15.5", "", "1.1.0", "1.6.0-beta1"].map(|version| check_engine(version).is_ok());
        assert_eq!(good, [false, false, false, true, true]);
    }
}
