//! Asks who holds a remote lock. The backend's row in the table says which way is safe there.

use super::{
    backend::Look,
    client::{CallLimits, EngineClient, Reply},
    failure::{self, Failure, FailureKind},
    lock_info::Holder,
};

/// No lock has this ID. It is a number, because `gcs` takes nothing else.
const ID_OF_NO_LOCK: &str = "1";

#[derive(Clone, Debug, PartialEq)]
pub enum Sighting {
    Free,
    Held(Holder),
    Failed(Failure),
}

impl EngineClient {
    /// A probe takes a free lock for a moment, and may leave it behind if it fails.
    pub fn look(&self, way: Look, limits: &CallLimits) -> Sighting {
        let (args, read): (&[&str], fn(&Reply) -> Sighting) = match way {
            Look::WrongIdUnlock => (&["force-unlock", "-force", ID_OF_NO_LOCK], read_wrong_id_unlock),
            Look::Probe | Look::ProbeAfterwards => {
                (&["state", "rm", "-dry-run", "-lock-timeout=0s", "tfbelay_probe.none"], read_probe)
            }
            Look::Impossible => {
                return Sighting::Failed(Failure::other("this backend does not tell who holds its lock"));
            }
        };
        match self.call(args, &[], limits) {
            Ok(reply) => read(&reply),
            Err(failure) => Sighting::Failed(failure),
        }
    }
}

/// A free lock and a failed request both end in an error with no holder, so only these words mean free.
fn read_wrong_id_unlock(reply: &Reply) -> Sighting {
    if let Some(holder) = Holder::parse(&reply.stderr) {
        return Sighting::Held(holder);
    }
    let text = failure::unwrapped(&reply.stderr);
    let is_free = match &*reply.backend {
        "s3" => s3_is_free(&text),
        "gcs" => text.contains("object doesn't exist"),
        "azurerm" => text.contains("\"terraformlockid\" was empty"),
        "kubernetes" => {
            text.contains("state is already unlocked")
                || (text.contains("leases.coordination.k8s.io") && text.contains("not found"))
        }
        _ => false,
    };
    // An `s3` backend with no locking set up succeeds at once.
    if is_free || reply.ok { Sighting::Free } else { Sighting::Failed(reply.failure()) }
}

/// The lock can be a file, a DynamoDB item or both. Each that the error speaks of must be absent.
fn s3_is_free(text: &str) -> bool {
    let no_file = text.contains("NoSuchKey");
    let no_item = text.contains("unexpected end of JSON input") || text.contains("no lock info found");
    let asked_for_file = text.contains("S3 error") || text.contains("unable to retrieve file");
    let asked_for_item = text.contains("DynamoDB error") || text.contains("failed to retrieve lock info");
    let file_may_be_there = asked_for_file && !no_file;
    let item_may_be_there = asked_for_item && !no_item;
    (no_file || no_item) && !file_may_be_there && !item_may_be_there
}

/// Whether a call that asks for the lock may have taken it and not released it.
pub fn may_have_left_its_lock(reply: &Reply) -> bool {
    let text = failure::unwrapped(&reply.stderr);
    let answer_may_be_lost = failure::is_refused_lock(&text) && reply.failure().kind == FailureKind::Other;
    failed_to_unlock(&text) || answer_may_be_lost
}

fn failed_to_unlock(text: &str) -> bool {
    text.contains("Error releasing the state lock") || text.contains("Error unlocking state")
}

fn read_probe(reply: &Reply) -> Sighting {
    let text = failure::unwrapped(&reply.stderr);
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| text.contains(phrase));
    if failure::is_refused_lock(&text) {
        return Holder::parse(&reply.stderr)
            .map_or_else(|| Sighting::Failed(reply.failure()), Sighting::Held);
    }
    if failed_to_unlock(&text) {
        return Sighting::Failed(Failure::other(
            "tfbelay's look at the lock took it, and could not release it",
        ));
    }
    if reply.ok || says(&["No state file was found", "Invalid target address", "No matching objects"]) {
        return Sighting::Free;
    }
    Sighting::Failed(reply.failure())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn failed(backend: &str, stderr: &str) -> Reply {
        Reply { ok: false, stdout: Vec::new(), stderr: stderr.to_owned(), backend: backend.to_owned() }
    }

    #[test]
    fn a_failed_request_is_not_a_free_lock() {
        let is_free = |backend, text| read_wrong_id_unlock(&failed(backend, text)) == Sighting::Free;
        assert!(is_free("s3", "unable to retrieve file from S3 bucket: StatusCode: 404, NoSuchKey"));
        assert!(!is_free("s3", "unable to retrieve file from S3 bucket: StatusCode: 404, NoSuchBucket"));
        assert!(is_free("s3", "S3 error: NoSuchKey, DynamoDB error: unexpected end of JSON input"));
        assert!(!is_free("s3", "S3 error: NoSuchKey, DynamoDB error: StatusCode: 500"));
        assert!(!is_free("kubernetes", "namespaces \"x\" not found"));
        assert!(!is_free("gcs", "googleapi: Error 503"));
    }

    #[test]
    fn a_probe_that_could_not_release_the_lock_did_not_leave_it_free() {
        let took = "Error: Invalid target address\n";
        assert_eq!(read_probe(&failed("http", took)), Sighting::Free);
        let kept = format!("{took}Error: Error releasing the state lock\n");
        assert!(matches!(read_probe(&failed("http", &kept)), Sighting::Failed(_)));
    }
}
