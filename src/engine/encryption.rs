//! Opens and makes OpenTofu's encrypted envelope, by a pull or a push in a scratch directory that has the
//! same encryption settings and local state. The plain state stays in memory.

use super::{
    client::{CallLimits, EngineClient},
    failure::Failure,
    state,
};
use hcl_edit::structure::{Body, Structure};
use std::{
    fs, io,
    path::{Path, PathBuf},
};
use tempfile::TempDir;

/// Anything but an envelope comes back as it is.
pub fn decrypt(client: &EngineClient, bytes: Vec<u8>, scratch_in: &Path) -> Result<Vec<u8>, Failure> {
    decrypt_with(client, bytes, scratch_in, &CallLimits::default())
}

pub fn decrypt_with(
    client: &EngineClient,
    bytes: Vec<u8>,
    scratch_in: &Path,
    limits: &CallLimits,
) -> Result<Vec<u8>, Failure> {
    if !state::is_envelope(&bytes) {
        return Ok(bytes);
    }
    let cannot = |error: io::Error| Failure::other(format!("cannot prepare to decrypt: {error}"));
    let scratch = Scratch::new(client, scratch_in).map_err(cannot)?;
    fs::write(&scratch.state, bytes).map_err(cannot)?;
    let plain = scratch.client.pull_with(limits)?;
    if plain.is_empty() { Err(Failure::other("the engine returned no state")) } else { Ok(plain) }
}

/// The state file that OpenTofu writes for this state.
pub fn encrypt(client: &EngineClient, plain: &[u8], scratch_in: &Path) -> Result<Vec<u8>, Failure> {
    let cannot = |error: io::Error| Failure::other(format!("cannot encrypt the state: {error}"));
    let scratch = Scratch::new(client, scratch_in).map_err(cannot)?;
    let once = CallLimits { repeatable: false, ..CallLimits::default() };
    scratch.client.call(&["state", "push", "-"], plain, &once)?.into_result()?;
    fs::read(&scratch.state).map_err(cannot)
}

struct Scratch {
    client: EngineClient,
    state: PathBuf,
    _directory: TempDir,
}

impl Scratch {
    fn new(client: &EngineClient, scratch_in: &Path) -> io::Result<Self> {
        let scratch = tempfile::Builder::new().prefix(".decrypt-").tempdir_in(scratch_in)?;
        for entry in fs::read_dir(&client.work_dir)?.flatten() {
            let (from, to) = (entry.path(), scratch.path().join(entry.file_name()));
            let name = entry.file_name().to_string_lossy().into_owned();
            if name.ends_with(".tf") || name.ends_with(".tofu") {
                fs::write(to, keys_of_hcl(&fs::read_to_string(from)?))?;
            } else if name.ends_with(".tf.json") || name.ends_with(".tofu.json") {
                fs::write(to, keys_of_json(&fs::read(from)?))?;
            } else if !name.contains("tfstate") && !name.starts_with(".terraform") {
                // Variable files, and whatever a key provider reads.
                std::os::unix::fs::symlink(from, to)?;
            }
        }
        // A key may depend on `terraform.workspace`, so the engine is called in the run's own workspace.
        let directory = match client.workspace.as_str() {
            "default" => scratch.path().to_owned(),
            name if name.contains('/') => return Err(io::Error::other("the workspace's name has a slash")),
            name => scratch.path().join("terraform.tfstate.d").join(name),
        };
        fs::create_dir_all(&directory)?;
        let absolute = |word: &String| match word.strip_prefix("-var-file=") {
            Some(file) => format!("-var-file={}", client.work_dir.join(file).display()),
            None => word.clone(),
        };
        let client = EngineClient {
            variables: client.variables.iter().map(absolute).collect(),
            ..client.in_scratch(scratch.path(), &client.workspace)
        };
        Ok(Self { client, state: directory.join("terraform.tfstate"), _directory: scratch })
    }
}

/// The `encryption` block, and the variables and locals that it may use.
fn keys_of_hcl(source: &str) -> String {
    let is_block = |item: &Structure, name: &str| item.as_block().is_some_and(|block| block.has_ident(name));
    let mut kept = Body::new();
    for mut item in source.parse::<Body>().unwrap_or_default() {
        if let Some(block) = item.as_block_mut().filter(|block| block.has_ident("terraform")) {
            block.body = block.body.iter().filter(|inner| is_block(inner, "encryption")).cloned().collect();
            kept.push(item);
        } else if is_block(&item, "variable") || is_block(&item, "locals") {
            kept.push(item);
        }
    }
    kept.to_string()
}

fn keys_of_json(source: &[u8]) -> String {
    let mut config: serde_json::Map<_, _> = serde_json::from_slice(source).unwrap_or_default();
    config.retain(|name, _| matches!(&**name, "terraform" | "variable" | "locals"));
    if let Some(settings) = config.get_mut("terraform").and_then(|settings| settings.as_object_mut()) {
        settings.retain(|name, _| name == "encryption");
    }
    serde_json::Value::from(config).to_string()
}
