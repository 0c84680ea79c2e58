//! A remote state at one moment, reduced to addresses and hashes.

use super::{
    inventory::Inventory,
    state::{self, Summary, Unusable},
};
use serde::{Deserialize, Serialize};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Snapshot {
    /// `None` when the backend has no state yet.
    pub summary: Option<Summary>,
    /// Managed objects, and each output at `output.NAME`.
    pub objects: Inventory,
}

impl Snapshot {
    pub fn of(plain: &[u8]) -> Result<Self, Unusable> {
        if plain.is_empty() {
            return Ok(Self::default());
        }
        let summary = state::validate(plain)?;
        let unknown_shape = || Unusable::NotState("its resources have an unknown shape".into());
        Ok(Self {
            summary: Some(summary),
            objects: Inventory::with_outputs(plain).ok_or_else(unknown_shape)?,
        })
    }

    pub fn serial(&self) -> Option<u64> {
        self.summary.as_ref().map(|summary| summary.serial)
    }

    /// The serial of a state that has really been saved. Some engines answer a pull of no state with an empty one.
    pub fn saved_serial(&self) -> Option<u64> {
        self.serial().filter(|serial| *serial > 0 || !self.is_empty())
    }

    /// Whether nobody has written the state since `earlier`.
    pub fn is_unchanged_from(&self, earlier: &Self) -> bool {
        // Opening a new workspace can store an empty state. A later destroy leaves one too, further on.
        let is_never_used =
            self.is_empty() && earlier.is_empty() && self.serial() <= earlier.serial().max(Some(1));
        is_never_used
            || (self.summary == earlier.summary && self.objects.differences(&earlier.objects).is_empty())
    }

    pub fn is_empty(&self) -> bool {
        self.objects.objects().next().is_none()
    }
}
