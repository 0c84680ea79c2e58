//! Why one of tfbelay's own calls of the engine failed. The error's text is classified here, once.
//! Everything else decides by [`FailureKind`].

use super::lock_info::Holder;
use serde::{Deserialize, Serialize};
use std::fmt;

const HEADING_LIMIT: usize = 300;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub kind: FailureKind,
    /// The error's first line, for people. Its detail can quote values, so it is never kept.
    pub heading: String,
    /// With [`FailureKind::StaleDigest`], the checksum of the state that is in the bucket.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub right_digest: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FailureKind {
    /// The credentials are missing, wrong or expired.
    Credentials,
    /// The backend or the encryption uses a variable that was not given.
    NeedsVariables,
    NotInitialised,
    /// The call wanted the lock, and it is held.
    Locked,
    /// The server takes a write to a locked state only from the process that locked it.
    NeedsLockId,
    /// The engine refused a push, because the state is no longer the one that it was meant to replace.
    StateChanged,
    /// On `azurerm`: the blob is leased, and says nothing of who holds the lease.
    LeaseWithoutHolder,
    /// On `s3`: DynamoDB holds the checksum of another version of the state.
    StaleDigest,
    /// What the backend holds is not a state.
    StateUnreadable,
    /// The call was killed at its time limit.
    NoAnswer,
    /// The call was killed because the job is being stopped.
    Stopped,
    Other,
}

/// Each phrase is the engine's or an SDK's own. The first kind that matches counts.
const PHRASES: &[(FailureKind, &[&str])] = &[
    (
        FailureKind::Credentials,
        &[
            "ExpiredToken",
            "InvalidClientTokenId",
            "InvalidAccessKeyId",
            "No valid credential sources",
            "NoCredentialProviders",
            "AuthenticationFailed",
            "InvalidAuthenticationInfo",
            "invalid_grant",
            "could not find default credentials",
            "endpoint requires auth",
            "endpoint invalid auth",
            "Unauthorized",
            "password authentication failed",
        ],
    ),
    (FailureKind::NeedsVariables, &["required variable", "Failed to request input from user for variable"]),
    (FailureKind::NotInitialised, &["Backend initialization required", "Backend reinitialization required"]),
    (FailureKind::StaleDigest, &["state data in S3 does not have the expected content"]),
    (
        FailureKind::StateUnreadable,
        &["The state file could not be parsed as JSON", "Invalid state file format", "flate: corrupt input"],
    ),
    (
        FailureKind::StateChanged,
        &[
            "cannot import state with serial",
            "cannot import state with lineage",
            "cannot overwrite existing state",
        ],
    ),
];

/// How a backend refuses a write that lacks the ID of the lock on the state.
fn needs_lock_id(backend: &str, text: &str) -> bool {
    match backend {
        "azurerm" => text.contains("LeaseIdMissing"),
        "http" => text.contains("HTTP error: 409") || text.contains("HTTP error: 423"),
        _ => false,
    }
}

fn is_lease_without_holder(text: &str) -> bool {
    text.contains("state blob is already locked") && text.contains("\"terraformlockid\" was empty")
}

/// The engine gives none when the bucket has no state at all.
fn right_digest(text: &str) -> Option<String> {
    let (_, rest) = text.split_once("DynamoDB table to the following value: ")?;
    let digest = rest.get(..32).filter(|digest| digest.bytes().all(|byte| byte.is_ascii_hexdigit()))?;
    Some(digest.to_owned())
}

impl Failure {
    pub fn new(kind: FailureKind, heading: impl Into<String>) -> Self {
        Self { kind, heading: heading.into(), right_digest: None }
    }

    pub fn other(heading: impl Into<String>) -> Self {
        Self::new(FailureKind::Other, heading)
    }

    /// `stderr` is without colours. `backend` is the kind of backend, such as `s3`.
    pub fn classify(backend: &str, stderr: &str) -> Self {
        let text = unwrapped(stderr);
        let by_phrase = PHRASES.iter().find(|(_, phrases)| phrases.iter().any(|it| text.contains(it)));
        let kind = if let Some((kind, _)) = by_phrase {
            *kind
        } else if needs_lock_id(backend, &text) {
            FailureKind::NeedsLockId
        } else if is_lease_without_holder(&text) {
            FailureKind::LeaseWithoutHolder
        } else if is_refused_lock(&text) && Holder::parse(stderr).is_some() {
            FailureKind::Locked
        } else {
            FailureKind::Other
        };
        Self { kind, heading: heading(stderr), right_digest: right_digest(&text) }
    }

    /// Whether the same call may work a few seconds later, with nothing else changed.
    pub fn is_transient(&self) -> bool {
        // A lease also has no holder for a moment while a live job takes or releases it.
        use FailureKind::{LeaseWithoutHolder, Locked, Other, StateChanged};
        matches!(self.kind, Other | Locked | StateChanged | LeaseWithoutHolder)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let heading = &self.heading;
        match self.kind {
            FailureKind::Credentials => {
                write!(out, "the backend's credentials are expired, wrong or missing ({heading})")
            }
            FailureKind::NeedsVariables => write!(out, "the engine needs the run's variables ({heading})"),
            FailureKind::LeaseWithoutHolder => {
                out.write_str("the state's blob has a lease with no holder's details")
            }
            FailureKind::StaleDigest => out.write_str("the state does not match its checksum in DynamoDB"),
            _ => out.write_str(heading),
        }
    }
}

impl From<Failure> for String {
    fn from(failure: Failure) -> Self {
        failure.to_string()
    }
}

/// Whether the engine says that it could not take the lock.
pub fn is_refused_lock(text: &str) -> bool {
    let phrases = [
        "Error acquiring the state lock",
        "Error locking state",
        "failed to lock state",
        "failed to lock s3 state",
    ];
    phrases.iter().any(|phrase| text.contains(phrase))
}

/// The text on one line, without the box around it.
pub fn unwrapped(stderr: &str) -> String {
    let words = stderr.split_whitespace().filter(|word| !matches!(*word, "│" | "╷" | "╵"));
    words.collect::<Vec<_>>().join(" ")
}

/// The first line of the first error, cut between words. A URL can carry a token, so each is left out.
fn heading(stderr: &str) -> String {
    let lines = stderr.lines().map(|line| line.trim_matches(['╷', '│', ' ']));
    let lines: Vec<&str> = lines.filter(|line| !line.is_empty()).collect();
    let first_error = lines.iter().find(|line| line.starts_with("Error") || line.starts_with("Failed"));
    let Some(line) = first_error.or(lines.first()) else { return "it failed and gave no reason".to_owned() };

    let mut kept: Vec<&str> = Vec::new();
    let mut length = 0;
    let mut words = line.trim_start_matches("Error: ").split(' ');
    while let Some(word) = words.next() {
        // These long numbers would push the reason, which comes last, past the limit.
        if matches!(word, "RequestID:" | "HostID:") {
            words.next();
            continue;
        }
        let word = if word.contains("://") { "<url>" } else { word };
        length += word.len() + 1;
        if length > HEADING_LIMIT {
            return kept.join(" ") + " (and more)";
        }
        kept.push(word);
    }
    kept.join(" ").trim_end_matches([':', '.']).to_owned()
}

#[cfg(test)]
mod tests {
    use super::{FailureKind::*, *};

    #[test]
    fn a_word_inside_a_message_decides_nothing() {
        for message in ["Request blocked", "see ticket 4091", "rule 423", "the lock must stay"] {
            for backend in ["s3", "http", "azurerm"] {
                let text = format!("Failed to persist state: api error AccessDenied: {message}");
                assert_eq!(Failure::classify(backend, &text).kind, Other, "{backend}: {message}");
            }
        }
    }

    #[test]
    fn each_kind_is_told_by_the_backend_that_says_it() {
        let cases = [
            ("http", "Failed to persist state: HTTP error: 423", NeedsLockId),
            ("s3", "Failed to persist state: HTTP error: 423", Other),
            ("azurerm", "unexpected status 412 with error: LeaseIdMissing: There is a lease", NeedsLockId),
            ("http", "Failed to load state: HTTP remote state endpoint invalid\n│ auth", Credentials),
            ("s3", "Error: No value for required variable", NeedsVariables),
            ("s3", "Error: state data in S3 does not have the expected content.", StaleDigest),
            ("kubernetes", "Failed to load state: flate: corrupt input before offset 9", StateUnreadable),
            (
                "azurerm",
                "state blob is already locked\nblob metadata \"terraformlockid\" was empty",
                LeaseWithoutHolder,
            ),
            (
                "gcs",
                "Failed to write state: cannot import state with serial 3 over newer state",
                StateChanged,
            ),
            ("s3", "Error: Error acquiring the state lock\nLock Info:\n  ID: abc\n", Locked),
            ("s3", "Error: Error acquiring the state lock\n\nconnection refused", Other),
        ];
        for (backend, text, kind) in cases {
            assert_eq!(Failure::classify(backend, text).kind, kind, "{text}");
        }
    }

    #[test]
    fn a_long_cause_keeps_its_reason_and_ends_between_words() {
        let ids = format!("RequestID: {}, HostID: {},", "r".repeat(90), "h".repeat(190));
        let text =
            format!("Failed to load state: GET https://u:token@host {ids} api error ExpiredToken: expired.");
        let said = Failure::classify("s3", &text).to_string();
        assert!(
            said.contains("credentials are expired") && said.contains("<url> api error ExpiredToken"),
            "{said}"
        );
        assert!(!said.contains("token@"));
        assert!(heading(&"several ".repeat(99)).ends_with(" several (and more)"));
    }
}
