//! The note that a run leaves for the next one about the slow creates that a stop cut short.

use serde::{Deserialize, Serialize};

/// It holds addresses and ids, and no secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CutShortNote {
    /// The serial of the state once the run was repaired. After any other write, a taint may be someone else's.
    pub serial: u64,
    pub objects: Vec<CutShortObject>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CutShortObject {
    pub address: String,
    pub type_name: String,
    pub id: String,
    /// If not, it stays tainted, and the next run only makes sure that its entry leads to no other object.
    pub may_keep: bool,
}
