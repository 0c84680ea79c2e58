//! Why a journal could not bring a change, or a whole run, into the state.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    /// The provider had not answered. With every other cause it had.
    InFlight,
    UnknownAddress,
    UnknownProvider,
    /// The address has an older object, and nothing shows whether that still exists.
    AddressTaken,
    /// The answer does not fit the type's schema, or the journal lacks the schema.
    UnreadableAnswer,
    /// Its configuration has a block or an argument that tfbelay does not know, as from a later engine.
    UnknownSetting,
}

/// Completes the sentence "The journal ...".
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Incomplete {
    #[error("ends before the run's first change")]
    NoChanges,
    #[error("lacks the state or the configuration that the run started from")]
    NoStart,
}
