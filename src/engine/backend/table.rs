//! What each backend does with locks and writes, and which settings say where its state is.
//! docs/backends.md has the same rows in words, and tests/e2e/backends runs each of them.

use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Behaviour {
    /// False for a backend that nobody has checked. It gets the careful behaviour, and the report says so.
    pub known: bool,
    pub look: Look,
    pub push_needs_lock_id: NeedsLockId,
    pub lock_ends: LockEnds,
    /// Whether a kill can leave a lock with no holder's details, which `force-unlock` takes for no lock.
    pub lock_may_lack_holder: bool,
    /// Whether the engine keeps the lock on purpose when its last write has failed.
    pub keeps_lock_if_unsaved: bool,
    /// Whether a write that is cut short leaves either the old state or the new one.
    pub atomic_write: bool,
    /// Whether the workspace may be set to run at HCP Terraform's server, which then owns state and lock.
    pub may_run_at_a_server: bool,
    pub identity: Identity,
}

/// How tfbelay learns who holds the lock.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Look {
    /// `force-unlock` with an ID that no lock has. It fails, prints the holder and changes nothing.
    WrongIdUnlock,
    /// A command that asks for the lock and prints the holder when refused. It takes a lock that is free.
    Probe,
    /// The same command, but only after the engine's end, to learn whether a lock is left. `force-unlock`
    /// cannot be aimed at one holder here, so tfbelay never releases it.
    ProbeAfterwards,
    /// The lock ends with its holder, so there is nothing to look for.
    Impossible,
}

impl Look {
    /// Whether a look can show that a lock is our engine's, so that it is safe to release.
    pub fn tells_whose(self) -> bool {
        matches!(self, Self::WrongIdUnlock | Self::Probe)
    }

    pub fn may_take_the_lock(self) -> bool {
        matches!(self, Self::Probe | Self::ProbeAfterwards)
    }
}

/// Whether a write under a held lock is refused unless it comes from the process that took the lock.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NeedsLockId {
    No,
    Yes,
    /// The server decides.
    Perhaps,
}

/// What ends the lock of a holder that has died.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LockEnds {
    OnUnlock,
    WithConnection,
    /// The lock lapses by itself, at most this long after its holder died.
    After(Duration),
}

/// What tells two backends of one kind apart.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Identity {
    Parts(&'static [Part]),
    /// Every setting whose name does not suggest a credential.
    AllButCredentials,
}

/// One part of a state's address, such as its bucket. Nested settings are written with dots.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Part {
    pub settings: &'static [&'static str],
    /// The variables that the engine reads when none of the settings is given.
    pub variables: &'static [&'static str],
    pub form: Form,
    /// What the engine uses when the part is not set. Writing that out does not move the state.
    pub default: Option<&'static str>,
}

impl Part {
    const fn or(self, default: &'static str) -> Self {
        Self { default: Some(default), ..self }
    }
}

/// How the place is read from a part's value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    Text,
    /// A URL or a host. It may hold credentials.
    Url,
    /// A PostgreSQL connection string. It may hold credentials.
    Connection,
    /// Paths of kubeconfig files. They differ between machines, while the cluster that they name does not.
    Kubeconfig,
}

/// An unknown kind gets the careful row.
pub fn behaviour(kind: &str) -> &'static Behaviour {
    match kind {
        "local" => &LOCAL,
        "s3" => &S3,
        "azurerm" => &AZURERM,
        "gcs" => &GCS,
        "kubernetes" => &KUBERNETES,
        "http" => &HTTP,
        "pg" => &PG,
        "consul" => &CONSUL,
        "cloud" | "remote" => &HCP_TERRAFORM,
        "oci" => &OCI,
        "oss" => &OSS,
        "cos" => &COS,
        _ => &CAREFUL,
    }
}

/// Most backends lock a workspace that has no state yet, to store an empty one, even for a pull.
pub fn pull_may_lock(kind: &str, workspace: &str) -> bool {
    !matches!((kind, workspace), ("http", _) | ("s3" | "consul", "default"))
}

/// On `consul`, every pull outside the default workspace does, so none is answered while an engine has the lock.
pub fn pull_always_locks(kind: &str, workspace: &str) -> bool {
    kind == "consul" && workspace != "default"
}

const fn text(settings: &'static [&'static str], variables: &'static [&'static str]) -> Part {
    Part { settings, variables, form: Form::Text, default: None }
}

const fn url(settings: &'static [&'static str], variables: &'static [&'static str]) -> Part {
    Part { settings, variables, form: Form::Url, default: None }
}

const CAREFUL: Behaviour = Behaviour {
    known: false,
    look: Look::Probe,
    push_needs_lock_id: NeedsLockId::Perhaps,
    lock_ends: LockEnds::OnUnlock,
    lock_may_lack_holder: false,
    keeps_lock_if_unsaved: false,
    atomic_write: false,
    may_run_at_a_server: false,
    identity: Identity::AllButCredentials,
};

/// What most of the tested backends do. Each row says where it differs.
const TESTED: Behaviour =
    Behaviour { known: true, push_needs_lock_id: NeedsLockId::No, atomic_write: true, ..CAREFUL };

/// The engine locks the file itself, and rewrites it in place.
const LOCAL: Behaviour = Behaviour {
    look: Look::Impossible,
    lock_ends: LockEnds::WithConnection,
    atomic_write: false,
    identity: Identity::Parts(&[text(&["path"], &[]), text(&["workspace_dir"], &[])]),
    ..TESTED
};

const S3: Behaviour = Behaviour {
    look: Look::WrongIdUnlock,
    identity: Identity::Parts(&[
        text(&["bucket"], &[]),
        text(&["key"], &[]),
        text(&["workspace_key_prefix"], &[]).or("env:"),
        S3_REGION,
        url(&["endpoints.s3", "endpoint"], &["AWS_ENDPOINT_URL_S3", "AWS_S3_ENDPOINT", "AWS_ENDPOINT_URL"]),
        text(&["dynamodb_table", "lock_table"], &[]),
        url(
            &["endpoints.dynamodb", "dynamodb_endpoint"],
            &["AWS_ENDPOINT_URL_DYNAMODB", "AWS_DYNAMODB_ENDPOINT"],
        ),
    ]),
    ..TESTED
};
pub(super) const S3_REGION: Part = text(&["region"], &["AWS_REGION", "AWS_DEFAULT_REGION"]);

/// The lock is a lease on the state's own blob, and only the process that took it sends its ID.
const AZURERM: Behaviour = Behaviour {
    look: Look::WrongIdUnlock,
    push_needs_lock_id: NeedsLockId::Yes,
    lock_may_lack_holder: true,
    // An account's name is unique within one Azure cloud, so the subscription adds nothing.
    identity: Identity::Parts(&[
        text(&["storage_account_name"], &[]),
        text(&["container_name"], &[]),
        text(&["key"], &[]),
        text(&["environment"], &["ARM_ENVIRONMENT"]).or("public"),
        url(&["metadata_host"], &["ARM_METADATA_HOSTNAME", "ARM_METADATA_HOST"]),
        url(&["endpoint"], &["ARM_ENDPOINT"]),
    ]),
    ..TESTED
};

const GCS: Behaviour = Behaviour {
    look: Look::WrongIdUnlock,
    identity: Identity::Parts(&[
        text(&["bucket"], &[]),
        text(&["prefix"], &[]),
        text(&["path"], &[]),
        url(
            &["storage_custom_endpoint"],
            &[
                "GOOGLE_BACKEND_STORAGE_CUSTOM_ENDPOINT",
                "GOOGLE_STORAGE_CUSTOM_ENDPOINT",
                "STORAGE_EMULATOR_HOST",
            ],
        ),
    ]),
    ..TESTED
};

/// A large state is written to several Secrets, one after the other, and read without its checksum.
const KUBERNETES: Behaviour = Behaviour {
    look: Look::WrongIdUnlock,
    atomic_write: false,
    identity: Identity::Parts(&[
        text(&["secret_suffix"], &[]),
        KUBE_NAMESPACE,
        url(&["host"], &["KUBE_HOST"]),
        Part {
            settings: &["config_path", "config_paths"],
            variables: &["KUBE_CONFIG_PATH", "KUBE_CONFIG_PATHS"],
            form: Form::Kubeconfig,
            default: None,
        },
        KUBE_CONTEXT,
        KUBE_CLUSTER,
    ]),
    ..TESTED
};
pub(super) const KUBE_NAMESPACE: Part = text(&["namespace"], &["KUBE_NAMESPACE"]).or("default");
pub(super) const KUBE_CONTEXT: Part = text(&["config_context"], &["KUBE_CTX"]);
pub(super) const KUBE_CLUSTER: Part = text(&["config_context_cluster"], &["KUBE_CTX_CLUSTER"]);

/// Some servers, GitLab among them, refuse a write that does not carry the lock's ID.
const HTTP: Behaviour = Behaviour {
    look: Look::Probe,
    push_needs_lock_id: NeedsLockId::Perhaps,
    identity: Identity::Parts(&[
        HTTP_ADDRESS,
        url(&["lock_address"], &["TF_HTTP_LOCK_ADDRESS"]),
        url(&["unlock_address"], &["TF_HTTP_UNLOCK_ADDRESS"]),
    ]),
    ..TESTED
};
pub(super) const HTTP_ADDRESS: Part = url(&["address"], &["TF_HTTP_ADDRESS"]);

const PG: Behaviour = Behaviour {
    look: Look::Impossible,
    lock_ends: LockEnds::WithConnection,
    identity: Identity::Parts(&[
        Part { settings: &["conn_str"], variables: &["PG_CONN_STR"], form: Form::Connection, default: None },
        text(&["schema_name"], &["PG_SCHEMA_NAME"]).or("terraform_remote_state"),
        text(&["table_name"], &["PG_TABLE_NAME"]).or("states"),
    ]),
    ..TESTED
};

const CONSUL: Behaviour = Behaviour {
    look: Look::ProbeAfterwards,
    // Consul may take twice the session's 15 s to end it, and then keeps the key for 5 s more.
    lock_ends: LockEnds::After(Duration::from_secs(35)),
    identity: Identity::Parts(&[
        text(&["path"], &[]),
        url(&["address"], &["CONSUL_HTTP_ADDR"]),
        text(&["datacenter"], &[]),
        text(&[], &["CONSUL_NAMESPACE"]),
        text(&[], &["CONSUL_PARTITION"]),
    ]),
    ..TESTED
};

/// Every lock of a workspace has the same ID, `ORGANIZATION/WORKSPACE`, so none can be shown to be ours.
const HCP_TERRAFORM: Behaviour = Behaviour {
    look: Look::ProbeAfterwards,
    keeps_lock_if_unsaved: true,
    may_run_at_a_server: true,
    // Tags and projects only limit which workspaces can be selected.
    identity: Identity::Parts(&[
        url(&["hostname"], &["TF_CLOUD_HOSTNAME"]).or("app.terraform.io"),
        text(&["organization"], &["TF_CLOUD_ORGANIZATION"]),
        text(&["workspaces.name"], &[]),
        text(&["workspaces.prefix"], &[]),
    ]),
    ..TESTED
};

// The settings of the next three were read from the engine's source. Their locks have never been tried.

const OCI: Behaviour = Behaviour {
    identity: Identity::Parts(&[
        text(&["namespace"], &[]),
        text(&["bucket"], &[]),
        text(&["key"], &[]),
        text(&["workspace_key_prefix"], &[]),
        text(&["region"], &["OCI_region", "OCI_REGION"]),
    ]),
    ..CAREFUL
};

const OSS: Behaviour = Behaviour {
    identity: Identity::Parts(&[
        text(&["bucket"], &[]),
        text(&["prefix"], &[]),
        text(&["key"], &[]),
        text(&["region"], &["ALICLOUD_REGION", "ALIBABA_CLOUD_REGION", "ALICLOUD_DEFAULT_REGION"]),
        url(&["endpoint"], &["ALICLOUD_OSS_ENDPOINT", "ALIBABA_CLOUD_OSS_ENDPOINT", "OSS_ENDPOINT"]),
        url(&["tablestore_endpoint"], &["ALICLOUD_TABLESTORE_ENDPOINT", "ALIBABA_CLOUD_TABLESTORE_ENDPOINT"]),
        text(&["tablestore_instance_name"], &[]),
        text(&["tablestore_table"], &[]),
    ]),
    ..CAREFUL
};

const COS: Behaviour = Behaviour {
    identity: Identity::Parts(&[
        text(&["bucket"], &[]),
        text(&["prefix"], &[]),
        text(&["key"], &[]),
        text(&["region"], &["TENCENTCLOUD_REGION"]),
        url(&["endpoint"], &["TENCENTCLOUD_ENDPOINT"]),
        url(&["domain"], &["TENCENTCLOUD_DOMAIN"]),
    ]),
    ..CAREFUL
};
