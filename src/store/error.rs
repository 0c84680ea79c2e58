//! What can go wrong with a store.

use crate::rundir::format::seal;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    /// The URL or the backend's settings cannot be used. The text names the way on.
    #[error("{0}")]
    Settings(String),

    #[error("--store auto needs an s3, gcs or azurerm backend, and this one is {0}. Give the store's URL")]
    BackendHasNoBucket(String),

    #[error("cannot sign in to the store {store}: {cause}")]
    SignIn { store: String, cause: String, is_transient: bool },

    /// `permissions` has the one that was refused, and any other that has not been seen to work.
    #[error(
        "the store {store} refused to {action} ({cause}). The credentials must be valid and have {permissions}"
    )]
    Denied { store: String, action: &'static str, permissions: String, cause: String },

    #[error("the store {store} has no bucket ({cause})")]
    NoBucket { store: String, cause: String },

    #[error("cannot {action} in the store {store}: {cause}")]
    Failed { store: String, action: &'static str, cause: String, is_transient: bool },

    #[error(
        "the store {store} overwrote an object on a conditional write, so it cannot hold a lease. \
         Use a store that honours If-None-Match"
    )]
    NotConditional { store: String },

    #[error("{object} {fault}")]
    Unreadable { object: String, fault: Fault },

    /// The pieces are sound, and what they hold is not. The text completes the sentence.
    #[error("its record {0}")]
    Record(&'static str),

    #[error("its record is damaged")]
    DamagedRecord,

    #[error("cannot copy between the store and the run directory: {0}")]
    Local(String),

    #[error("another job has taken this run over")]
    TakenOver,

    #[error("this run has been deleted from the store")]
    Removed,

    #[error("the store does not answer")]
    Silent,
}

/// Why something that is stored cannot be used. Each completes a sentence about an object.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Fault {
    #[error("is missing")]
    Missing,
    #[error("is damaged")]
    Damaged,
    #[error("is larger than the limit of {0}")]
    TooLarge(&'static str),
    #[error("is from a newer tfbelay. Use that version or a later one")]
    Newer,
    #[error("is encrypted. Set {} to the key that the run had", seal::VARIABLE)]
    NeedsKey,
    #[error("is encrypted under another {}. Set the key that the run had", seal::VARIABLE)]
    OtherKey,
    #[error(
        "is not encrypted, so anyone who can write there could have made it. If you trust it, unset {}",
        seal::VARIABLE
    )]
    NotSealed,
}

impl Error {
    /// Whether the same request may succeed in a moment.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::SignIn { is_transient: true, .. } | Self::Failed { is_transient: true, .. })
    }

    /// Whether the fault is in reaching the store, and says nothing of the runs in it.
    pub fn is_lack_of_access(&self) -> bool {
        matches!(
            self,
            Self::SignIn { .. }
                | Self::Denied { .. }
                | Self::NoBucket { .. }
                | Self::Failed { .. }
                | Self::Silent
        )
    }

    /// Whether no job could use the run. One under another key or from a newer tfbelay may be sound.
    pub fn is_damage(&self) -> bool {
        match self {
            Self::Unreadable { fault, .. } => {
                matches!(fault, Fault::Missing | Fault::Damaged | Fault::TooLarge(_))
            }
            other => *other == Self::DamagedRecord,
        }
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::Local(error.to_string())
    }
}
