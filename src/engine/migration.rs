//! Whether an `init` takes the state to another backend, and which workspaces go with it.

use super::{
    args::{Invocation, Role},
    backend::{self, Backend},
    client::{CallLimits, EngineClient},
    config::{Block, literal_key, load},
    failure::Failure,
    location::Location,
};
use crate::{ci::Env, sys::files};
use hcl_edit::expr::Expression;
use serde_json::{Map, Value, json};
use std::{fs, io, os::unix::fs::symlink, path::Path};

/// The blocks that say where the state is kept.
const KINDS: [&str; 3] = ["backend", "cloud", "state_store"];

type Settings = Map<String, Value>;

/// `is_opentofu` is called only for a directory that has OpenTofu's own files.
pub fn moves_state(call: &Invocation, at: &Location, env: Env, is_opentofu: impl FnOnce() -> bool) -> bool {
    if call.command != "init" {
        return call.role() == Role::Migrates;
    }
    let old = &at.backend;
    let skips_backend = call.value("backend").is_some() && !call.is_on("backend");
    // With `-reconfigure` the engine forgets the old backend, and copies only from a local state.
    if skips_backend || (call.is_on("reconfigure") && !old.is_local()) {
        return false;
    }
    let has_tofu_files = files::names_in(&at.work_dir).iter().any(|name| name.contains(".tofu"));
    let new = configured(call, &at.work_dir, has_tofu_files && is_opentofu());
    if call.is_on("migrate-state") || call.is_on("force-copy") {
        // A backend that cannot be worked out may be another one.
        return new.is_none_or(|new| new.fingerprint(env) != old.fingerprint(env));
    }
    // With neither flag, the engine still offers to copy a local state, and a state to or from HCP Terraform. A local
    // file that is empty or missing shows nothing, since a repair may fill it.
    if old.is_local() {
        return new.is_none_or(|new| !new.is_local());
    }
    new.is_some_and(|new| (new.kind == "cloud") != (old.kind == "cloud"))
}

/// The backend that this `init` would set up. `None` if only the engine can work it out.
fn configured(init: &Invocation, work_dir: &Path, opentofu: bool) -> Option<Backend> {
    // Before 0.15, an operand names another directory for the configuration.
    if !init.operands.is_empty() {
        return None;
    }
    let root = load::root_module(work_dir, opentofu).ok()?;
    let (kind, mut settings) = declared(root.find("terraform").unwrap_or(&Block::default()))?;
    for given in init.values("backend-config") {
        if let Some((name, text)) = given.split_once('=') {
            let is_structure = text.trim_start().starts_with(['{', '[']);
            let value = if is_structure { literal(&text.parse().ok()?)? } else { text.into() };
            settings.insert(name.trim().to_owned(), value);
        } else {
            // Only the engine may read a pipe.
            let path = Some(work_dir.join(given)).filter(|path| files::is_rereadable(path))?;
            settings.extend(settings_of(&load::parse(given, &fs::read(path).ok()?).ok()?)?);
        }
    }
    Some(Backend::new(&kind, &settings).in_directory(work_dir))
}

/// The kind and the settings of the backend in a `terraform` block.
fn declared(terraform: &Block) -> Option<(String, Settings)> {
    // In a JSON file, the backend's block reads as an attribute.
    let mut backends = terraform.clone();
    backends.attributes.retain(|name, _| KINDS.contains(&name.as_str()));
    backends.blocks.retain(|block| KINDS.contains(&block.kind.as_str()));
    let found = settings_of(&backends)?;
    let (kind, settings) = match found.iter().collect::<Vec<_>>()[..] {
        [] => return Some(("local".to_owned(), Settings::new())),
        [(name, settings)] if name == "cloud" => (name, settings),
        [(name, Value::Object(by_kind))] if name == "backend" => by_kind.iter().next()?,
        _ => return None,
    };
    Some((kind.clone(), settings.as_object()?.clone()))
}

/// A block's body as JSON has it, where each label is one more level of objects.
fn settings_of(block: &Block) -> Option<Settings> {
    let mut settings = Settings::new();
    for (name, value) in &block.attributes {
        settings.insert(name.clone(), literal(value)?);
    }
    for inner in &block.blocks {
        let mut value = Value::Object(settings_of(inner)?);
        for label in inner.labels.iter().rev() {
            value = json!({ label: value });
        }
        settings.insert(inner.kind.clone(), value);
    }
    Some(settings)
}

/// `None` for a value that needs evaluating. Each setting that names a place is a string, so a number becomes one.
fn literal(expression: &Expression) -> Option<Value> {
    match expression {
        Expression::Null(_) | Expression::Bool(_) => Some(Value::Null),
        Expression::Number(number) => Some(number.value().to_string().into()),
        Expression::String(text) => Some(text.value().as_str().into()),
        Expression::Array(items) => items.iter().map(literal).collect(),
        Expression::Object(entries) => {
            entries.iter().map(|(key, value)| Some((literal_key(key)?, literal(value.expr())?))).collect()
        }
        _ => None,
    }
}

/// Asks a remote backend for its workspaces. The engine refuses that once the backend's block has changed, so it is
/// called in a directory below `scratch_in`, whose configuration is what the last `init` recorded.
pub fn workspaces(
    client: &EngineClient,
    scratch_in: &Path,
    limits: &CallLimits,
) -> Result<Vec<String>, Failure> {
    let recorded = backend::recorded_by_init(&client.data_dir);
    let settings = &recorded["backend"]["config"];
    let block = match recorded["backend"]["type"].as_str().unwrap_or_default() {
        // It has no workspaces.
        "http" => return Ok(Vec::new()),
        "cloud" => json!({"cloud": settings}),
        kind => json!({"backend": {kind: settings}}),
    };
    let cannot = |error: io::Error| Failure::other(format!("cannot prepare a directory: {error}"));
    let scratch = tempfile::tempdir_in(scratch_in).map_err(cannot)?;
    let there = EngineClient { variables: Vec::new(), ..client.in_scratch(scratch.path(), "default") };
    // The settings may name files, such as a key or a kubeconfig.
    for name in files::names_in(&client.work_dir) {
        if ![".tf", ".tofu", ".terraform"].iter().any(|part| name.contains(part)) {
            symlink(client.work_dir.join(&name), there.work_dir.join(&name)).map_err(cannot)?;
        }
    }
    files::create_private_dir(&there.data_dir).map_err(cannot)?;
    for (path, content) in [
        (there.data_dir.join("terraform.tfstate"), &recorded),
        (there.work_dir.join("backend.tf.json"), &json!({"terraform": block})),
    ] {
        files::write_private(&path, content.to_string().as_bytes(), files::Durability::Kill)
            .map_err(cannot)?;
    }

    let listing = there.call(&["workspace", "list"], &[], limits)?.into_result()?;
    let listing = String::from_utf8_lossy(&listing);
    let names = listing.lines().filter_map(|line| line.strip_prefix("* ").or(line.strip_prefix("  ")));
    Ok(names.filter(|name| !name.is_empty() && !name.contains(' ')).map(str::to_owned).collect())
}

#[cfg(test)]
mod tests {
    use super::{super::args::parsed, *};

    const S3: &str = r#"terraform {
        backend "s3" {
          bucket    = "b"
          key       = "k"
          encrypt   = true
          endpoints = { s3 = "http://a" }
        }
      }
      module "not_installed" { source = "a/b/c" }"#;
    const PARTIAL: &str = "terraform {\n backend \"s3\" { bucket = \"b\" }\n}";

    /// In a directory with these files, which `init` has set up for [`S3`] if `is_initialised`.
    fn moves_in(is_initialised: bool, files: &[(&str, &str)], line: &str) -> bool {
        let directory = tempfile::tempdir().unwrap();
        for (name, content) in files {
            fs::write(directory.path().join(name), content).unwrap();
        }
        if is_initialised {
            let config = json!({"bucket": "b", "key": "k", "region": null, "endpoints": {"s3": "http://a"}});
            let recorded = json!({"backend": {"type": "s3", "config": config}});
            fs::create_dir(directory.path().join(".terraform")).unwrap();
            fs::write(directory.path().join(".terraform/terraform.tfstate"), recorded.to_string()).unwrap();
        }
        let call = parsed(line);
        moves_state(&call, &Location::find(&call, directory.path(), &|_| None), &|_| None, || true)
    }

    fn moves(main: &str, flags: &str) -> bool {
        moves_in(true, &[("main.tf", main)], &format!("init {flags}"))
    }

    #[test]
    fn the_same_place_is_no_move_however_it_is_given() {
        assert!(!moves(S3, "-force-copy"));
        assert!(!moves(S3, "-migrate-state -backend-config=secret_key=rotated"));
        let flags = r#"-force-copy -backend-config key=k -backend-config 'endpoints={s3="http://a"}'"#;
        assert!(!moves(PARTIAL, flags));

        let rest = ("rest.hcl", "key = \"k\"\nendpoints = { s3 = \"http://a\" }");
        assert!(!moves_in(true, &[("main.tf", PARTIAL), rest], "init -force-copy -backend-config=rest.hcl"));
        let settings = json!({"bucket": "b", "key": "k", "endpoints": {"s3": "http://a"}});
        let as_json = json!({"terraform": {"backend": {"s3": settings}}}).to_string();
        assert!(!moves_in(true, &[("main.tf.json", &as_json)], "init -force-copy"));
        assert!(!moves_in(true, &[("main.tf", ""), ("main.tofu", S3)], "init -force-copy"));
        assert!(!moves_in(false, &[("main.tf", "")], "init -force-copy"));
    }

    #[test]
    fn another_place_is_a_move_and_so_is_one_that_cannot_be_worked_out() {
        for main in ["", "not hcl {", PARTIAL, &S3.replace("\"k\"", "\"new\""), &S3.replace("\"k\"", "var.k")]
        {
            assert!(moves(main, "-migrate-state"), "{main}");
        }
        for given in ["key=new", "/dev/stdin", "missing.hcl", ""] {
            assert!(moves(S3, &format!("-force-copy -backend-config={given}")), "{given}");
        }
        assert!(moves_in(true, &[("main.tf", S3), ("override.tf", PARTIAL)], "init -force-copy"));
        assert!(moves_in(true, &[("main.tf", S3)], "state migrate"));
    }

    #[test]
    fn the_flags_say_which_changes_copy_the_state() {
        for flags in ["", "-force-copy -backend=false", "-force-copy -reconfigure"] {
            assert!(!moves("", flags), "{flags}");
        }
        assert!(moves("terraform {\n cloud { organization = \"o\" }\n}", ""));
        assert!(moves_in(false, &[("main.tf", S3)], "init"));
        assert!(!moves_in(false, &[("main.tf", "")], "init"));
    }
}
