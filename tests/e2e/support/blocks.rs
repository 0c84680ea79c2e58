//! Pieces of configuration, and a state, that many tests use.

use std::path::Path;

use serde_json::json;

/// A create that takes an hour and ends at once when it is cancelled.
pub const SLOW: &str = r#"resource "time_sleep" "slow" {
                            create_duration = "1h"
                            depends_on      = [local_file.f]
                          }"#;

/// What the engine prints when it has started [`SLOW`].
pub const SLOW_STARTED: &str = "time_sleep.slow: Creating...";

/// The resource that [`state`] holds. It needs no provider, and so no `init`.
pub const FIRST: &str = r#"resource "terraform_data" "first" {}"#;

/// A state with [`FIRST`] in it.
pub fn state(lineage: &str, serial: u64) -> String {
    let state = json!({
        "version": 4, "terraform_version": "1.5.0", "serial": serial, "lineage": lineage, "outputs": {},
        "resources": [{
            "mode": "managed", "type": "terraform_data", "name": "first",
            "provider": r#"provider["terraform.io/builtin/terraform"]"#,
            "instances": [{
                "schema_version": 0,
                "attributes": {"id": "first-id", "input": null, "output": null, "triggers_replace": null},
            }],
        }],
    });
    format!("{state:#}\n")
}

/// `terraform_data.NAME`, whose create runs a shell script. The script's parent is the engine.
pub fn script(name: &str, script: &str) -> String {
    script_after(name, "", script)
}

/// The same, once `dependencies` (as in `local_file.f`) are done.
pub fn script_after(name: &str, dependencies: &str, script: &str) -> String {
    let command = json!(script).to_string().replace("${", "$${").replace("%{", "%%{");
    format!(
        r#"resource "terraform_data" "{name}" {{
             depends_on = [{dependencies}]
             provisioner "local-exec" {{ command = {command} }}
           }}"#
    )
}

/// `terraform_data.crash`, which leaves what a kill in mid-write leaves: an empty state and a dead engine.
/// It fails the apply instead if `state` is not the file that the engine has locked.
pub fn crash(state: &Path) -> String {
    let lock = state.with_file_name(format!(".{}.lock.info", state.file_name().unwrap().display()));
    script("crash", &format!("test -e '{}' && : > '{}' && kill -9 $PPID", lock.display(), state.display()))
}

/// Makes OpenTofu encrypt its state with the passphrase in the variable `passphrase`.
pub const ENCRYPTION: &str = r#"variable "passphrase" { sensitive = true }
    terraform {
      encryption {
        key_provider "pbkdf2" "key" {
          passphrase = var.passphrase
          iterations = 200000
        }
        method "aes_gcm" "method" { keys = key_provider.pbkdf2.key }
        state { method = method.aes_gcm.method }
      }
    }"#;
