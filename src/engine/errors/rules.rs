//! The wordings of errors, as data. The transient ones follow what the clients themselves retry: the AWS
//! and Azure SDKs for Go, the Google provider, and the clients of Kubernetes and etcd.
//!
//! A phrase matches whole words. One in lower case matches in any case. `<429>` stands for that HTTP
//! status, however the text spells it.

use super::{
    Class::{Consistency, Network, Throttle},
    RELAY_REFUSES_ENGINE,
    Retryability::{self, Lasting, Transient, WithoutRelay},
};

type Phrases = &'static [&'static str];

/// A rule matches when the text has one phrase from each of its lists.
type Rule = (Retryability, &'static [Phrases]);

/// The first match counts, so what only looks transient comes first.
pub const RULES: &[Rule] = &[
    (WithoutRelay, &[&[RELAY_REFUSES_ENGINE, "reattachment process not found"]]),
    (Lasting("the credentials are expired or missing"), &[NO_CREDENTIALS]),
    (
        Lasting("the state is locked; -lock-timeout waits for that"),
        &[&["error acquiring the state lock"], &["lock info"]],
    ),
    (Lasting("the saved plan is stale"), &[&["saved plan is stale"]]),
    (
        Lasting("a plugin crashed or was stopped"),
        &[&["plugin did not respond", "plugin error", "signal: killed", "context canceled"]],
    ),
    (Lasting("the disk is full"), &[&["no space left on device"]]),
    (Lasting("the stored state does not match its digest"), &[&["does not have the expected content"]]),
    (
        Lasting("a checksum or signature is wrong"),
        &[&["checksum", "checksums", "signature"], &["failed to install provider"], &["match", "invalid"]],
    ),
    (Lasting("the host's name or certificate is wrong"), &[&["no such host", "x509:"]]),
    // A Kubernetes client with no settings calls port 80 of its own machine.
    (
        Lasting("the provider has no server to call"),
        &[&["dial tcp 127.0.0.1:80", "dial tcp [::1]:80", "dial tcp localhost:80"]],
    ),
    (Lasting("the object exists already"), &[ALREADY_EXISTS]),
    // Helm keeps this mark after a killed upgrade, until someone rolls the release back.
    (Lasting("a Helm release is stuck"), &[&["another operation (install/upgrade/rollback)"]]),
    (
        Transient(Consistency, "an object is not visible yet"),
        &[&["inconsistent result after apply"], &["was present, but now absent"]],
    ),
    (Transient(Consistency, "the final plan was inconsistent"), &[&["inconsistent final plan"]]),
    (
        Transient(Consistency, "a permission has not propagated"),
        &[&["unable to assume role", "cannot be assumed by", "PrincipalNotFound"]],
    ),
    (Lasting("a daily quota is used up"), &[&["quota", "limit"], &["per day", "dailyLimitExceeded"]]),
    (Transient(Throttle, "AWS rate limit"), &[AWS_RATE_LIMIT]),
    // Its last try may have gone through, so the word "timeout" keeps a create from being repeated.
    (
        Transient(Throttle, "the provider's own retries ran out"),
        &[&["timeout while waiting for state to become 'success'"]],
    ),
    (Transient(Throttle, "Google rate limit"), &[GOOGLE_RATE_LIMIT]),
    (Transient(Throttle, "a rate quota"), &[&["quota"], RATE_QUOTA]),
    (Transient(Throttle, "AWS resource busy"), &[AWS_BUSY]),
    (Transient(Throttle, "Azure resource busy"), &[AZURE_BUSY]),
    (Transient(Throttle, "Google resource busy"), &[GOOGLE_BUSY]),
    (Transient(Throttle, "a resource is busy"), &[BUSY]),
    (Transient(Throttle, "a resource is busy"), &[&["operation", "operations"], IN_PROGRESS]),
    (Transient(Throttle, "someone else changed the object"), &[LOST_RACE]),
    // Google and others answer 429 for these too.
    (Lasting("a quota is used up"), &[COUNT_LIMIT]),
    (Transient(Network, "a registry is limiting requests"), &[DOWNLOAD, TOO_MANY_REQUESTS]),
    (Transient(Throttle, "too many requests"), &[TOO_MANY_REQUESTS]),
    (
        Transient(Network, "a plugin was slow to start"),
        &[&["timeout while waiting for plugin to start", "timed out waiting for server handshake"]],
    ),
    (Transient(Network, "a server error"), &[SERVER_ERROR]),
    (Transient(Network, "a broken connection"), &[BROKEN_CONNECTION]),
    (Transient(Network, "an unreachable server"), &[UNREACHABLE]),
    (Transient(Throttle, "a resource is busy"), &[&["<409>", "conflict", "ConflictException"], TRY_LATER]),
];

/// After these, the request may have gone through although its answer was lost or doubted.
pub const UNCLEAR: &[Phrases] = &[BROKEN_CONNECTION, NO_VERDICT];
/// The same, unless the error says that there was [`NO_ROOM`].
pub const UNCLEAR_IF_THERE_WAS_ROOM: &[Phrases] = &[SERVER_ERROR, &["waiting for", "polling"]];

const NO_CREDENTIALS: Phrases = &[
    "ExpiredToken",
    "ExpiredTokenException",
    "NoCredentialProviders",
    "InvalidClientTokenId",
    "no valid credential sources",
    "no ec2 imds role found",
    "could not find default credentials",
    "invalid_grant",
    "ExpiredAuthenticationToken",
    "unable to build authorizer",
];

const ALREADY_EXISTS: Phrases =
    &["already exists", "AlreadyExists", "alreadyExists", "EntityAlreadyExists", "instanceAlreadyExists"];

/// The SDK also retries `LimitExceededException`, but many services use that for a limit on a count.
const AWS_RATE_LIMIT: Phrases = &[
    "Throttling",
    "ThrottlingException",
    "ThrottledException",
    "RequestThrottled",
    "RequestThrottledException",
    "TooManyRequestsException",
    "ProvisionedThroughputExceededException",
    "TransactionInProgressException",
    "RequestLimitExceeded",
    "BandwidthLimitExceeded",
    "SlowDown",
    "PriorRequestNotComplete",
    "EC2ThrottledException",
    "rate exceeded",
    "retry quota exceeded",
];

const GOOGLE_RATE_LIMIT: Phrases =
    &["RATE_LIMIT_EXCEEDED", "rateLimitExceeded", "userRateLimitExceeded", "exceeded rate limits"];

/// What shows that a quota fills up again within a job's time.
const RATE_QUOTA: Phrases = &["per minute", "per second", "per 100 seconds", "100s", "concurrent"];

const AWS_BUSY: Phrases = &[
    "OperationAborted",
    "OperationAbortedException",
    "TooManyUpdates",
    "ConcurrentModification",
    "ConcurrentModificationException",
    "ConcurrentUpdateException",
    "OperationInProgressException",
];

const AZURE_BUSY: Phrases = &[
    "RetryableError",
    "RetryableErrorDueToAnotherOperation",
    "ReferencedResourceNotProvisioned",
    "AnotherOperationInProgress",
    "StorageAccountOperationInProgress",
    "CanceledAndSupersededDueToAnotherOperation",
    "ConflictingConcurrentWriteNotAllowed",
    "EtagMismatch",
    "ServerBusy",
];

const GOOGLE_BUSY: Phrases = &[
    "operationInProgress",
    "resourceNotReady",
    "parent resource not in ready state",
    "another activation or deactivation is in progress",
    "unable to queue the operation",
    "too much contention",
    "cross-transaction contention",
    "is running incompatible operation",
];

const BUSY: Phrases = &[
    "currently being updated",
    "currently being modified",
    "update is in progress",
    "too many concurrent",
    "too many operations",
];

const IN_PROGRESS: Phrases = &["in progress", "in-progress"];

/// The write was refused because the object had changed since it was read.
const LOST_RACE: Phrases = &[
    "the object has been modified",
    "concurrent modification",
    "concurrent policy changes",
    "invalid fingerprint",
    "supplied fingerprint does not match",
    "underlying data changed",
];

const COUNT_LIMIT: Phrases = &[
    "LimitExceeded",
    "LimitExceededException",
    "ServiceQuotaExceededException",
    "QuotaExceeded",
    "QUOTA_EXCEEDED",
    "quotaExceeded",
    "quota exceeded",
    "exceeded quota",
    "insufficient quota",
    "maximum number of",
    "does not have enough resources",
    "database space exceeded",
];

const DOWNLOAD: Phrases = &[
    "failed to install provider",
    "could not query provider registry",
    "failed to request discovery document",
    "failed to download module",
];

const TOO_MANY_REQUESTS: Phrases = &[
    "<429>",
    "too many requests",
    "TooManyRequests",
    "rate limit exceeded",
    "rate limited",
    "secondary rate limit",
    "abuse detection mechanism",
    "client rate limiter wait returned an error",
];

const TRY_LATER: Phrases = &["try again", "retry later", "please retry"];

const SERVER_ERROR: Phrases = &[
    "<408>",
    "<500>",
    "<502>",
    "<503>",
    "<504>",
    "ServiceUnavailable",
    "ServiceUnavailableException",
    "InternalServerError",
    "InternalFailure",
    "RequestTimeout",
    "RequestTimeoutException",
    // Kubernetes puts its statuses into words.
    "the server is currently unable to handle the request",
    "the server was unable to return a response in the time allotted",
    "has prevented the request from succeeding",
    "etcdserver: leader changed",
    "etcdserver: no leader",
    "etcdserver: request timed out",
    "etcdserver: server stopped",
    "etcdserver: unhealthy cluster",
    "code = Unavailable",
];

const BROKEN_CONNECTION: Phrases = &[
    "connection reset",
    "connection timed out",
    "use of closed network connection",
    "broken pipe",
    "broken connection",
    "server closed idle connection",
    "transport is closing",
    "tls handshake timeout",
    "client.timeout exceeded",
    "timeout awaiting response headers",
    "i/o timeout",
    "unexpected eof",
    "http2: server sent goaway",
    "http2: client connection lost",
    "stream error: stream id",
    // Go words a failed request as `Get "URL": cause`.
    "\": eof",
    "\": context deadline exceeded",
];

const UNREACHABLE: Phrases = &[
    "connection refused",
    "no route to host",
    "server misbehaving",
    "temporary failure in name resolution",
    "registry service is unreachable",
];

/// The cloud has turned the create down for lack of room, though with a 500 or while the provider was waiting.
pub const NO_ROOM: Phrases =
    &["InsufficientInstanceCapacity", "' exceeded. limit:", "does not have enough resources available"];

/// These leave the outcome open too, unless the error has a [`VERDICT`]: a refusal can name a setting such as `timeout`,
/// or an object such as `order-cancelled`.
pub const LOOSE_WORDS: Phrases = &["timeout", "canceled", "cancelled", "interrupted", "eof", "rpc error"];

/// The server has refused the request. 404 and gRPC's denials are left out, since a provider can meet those as it reads
/// back a new object.
pub const VERDICT: Phrases =
    &["<400>", "<401>", "<403>", "<409>", "<422>", "code = AlreadyExists", "code = InvalidArgument"];

const NO_VERDICT: Phrases = &[
    "timeout while",
    "timeout after",
    "timeout exceeded",
    "timed out",
    "deadline exceeded",
    "context canceled",
    "context cancelled",
    "been cancelled",
    "request canceled",
    "after create",
    "after creating",
    "after creation",
    "did not respond",
    "plugin error",
    "connection is shut down",
    "inconsistent result",
    "invalid result object",
    "invalid object",
    // The AWS SDK ran out of retries, and no longer says which error it was retrying.
    "retry quota exceeded",
];
