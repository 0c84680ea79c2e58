//! The words and commands for damage that the engine cannot repair. docs/backends.md explains each kind.

use crate::{
    engine::backend::{Blob, DigestItem, Secrets},
    rundir::format::{finding::Repair, report::Todo},
    sys::say::command_line,
};
use serde_json::json;

/// `recover` is that command as the user must type it, and `run` is the ID of the run that left the damage.
pub fn repair(repair: &Repair, recover: &str, run: &str) -> Todo {
    match repair {
        Repair::BreakLease(blob) => break_lease(blob, recover),
        Repair::SetDigest { item, digest } => set_digest(item, digest, recover),
        Repair::CheckSecrets(secrets) => check_secrets(secrets, recover, run),
    }
}

fn break_lease(blob: &Blob, recover: &str) -> Todo {
    let text = format!(
        "The state's blob has a lease with no holder's details, as an engine leaves that is killed while it locks or \
         unlocks. `force-unlock` cannot release it. If no job is using the state, break the lease with this \
         command, and then run `{recover}`:"
    );
    let Blob { account, container, name } = blob;
    let place = ["--account-name", account, "--container-name", container, "--blob-name", name];
    Todo::new(text, Some(format!("az storage blob lease break {}", command_line(place))))
}

fn set_digest(item: &DigestItem, digest: &str, recover: &str) -> Todo {
    let text = format!(
        "No job can read the state, because its checksum in DynamoDB is that of another version. The engine writes \
         the checksum after the state, and goes on if that fails. If the state in the bucket is the newest and no job \
         is using it, store its checksum with this command, and then run `{recover}`. Use the backend's own AWS \
         account, and add `--profile` or `--endpoint-url` if the backend sets one:"
    );
    let attributes = json!({"LockID": {"S": item.lock_id}, "Digest": {"S": digest}}).to_string();
    let mut words = vec!["aws", "dynamodb", "put-item", "--table-name", &item.table, "--item", &attributes];
    if let Some(region) = &item.region {
        words.extend(["--region", region]);
    }
    Todo::new(text, Some(command_line(words)))
}

fn check_secrets(secrets: &Secrets, recover: &str, run: &str) -> Todo {
    let text = format!(
        "The state may be damaged. It is spread over several Secrets, the engine may have written only some of them, \
         and the engine does not notice that when it reads. Test them with this command before the next apply. If it \
         passes, run `{recover} --dismiss {run}`. If it fails, see \"kubernetes\" in docs/backends.md. \
         Point kubectl at the backend's own cluster first, as with KUBECONFIG:"
    );
    let mut kubectl = vec!["kubectl", "--namespace", &secrets.namespace];
    if let Some(context) = &secrets.context {
        kubectl.extend(["--context", context]);
    }
    let kubectl = command_line(kubectl);
    let labels = format!("tfstateSecretSuffix={},tfstateWorkspace={}", secrets.suffix, secrets.workspace);
    let command = format!(
        "{kubectl} get secrets -l {} -o name | sort -V | \
         while read -r part; do {kubectl} get \"$part\" -o 'jsonpath={{.data.tfstate}}' | base64 -d; done | gzip -t",
        command_line([labels])
    );
    Todo::new(text, Some(command))
}
