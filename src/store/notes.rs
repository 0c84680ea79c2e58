//! The notes about creates that were cut short. A note outlasts its run, and reading one needs no lease.

use super::{
    connection::Store,
    error::{Error, Fault},
    layout::{self, Contents},
};
use crate::rundir::format::{cut_short::CutShortNote, seal::OpenError};
use std::collections::BTreeMap;

impl Store {
    /// Only the holder of the run's lease writes its note.
    pub fn put_note(&self, run_id: &str, note: &CutShortNote) -> Result<(), Error> {
        match self.note(run_id)? {
            Some(stored) if stored == *note => return Ok(()),
            Some(_) => self.delete_note(run_id)?,
            None => {}
        }
        let name = layout::note(run_id);
        let mut bytes = serde_json::to_vec(note).unwrap_or_default();
        if let Some(key) = &self.key {
            bytes = key.seal(name.as_bytes(), &bytes);
        }
        self.ask(async || self.bucket.create(&name, bytes.clone().into()).await).map(drop)
    }

    /// By the ID of the run that left each.
    pub fn notes(&self) -> Result<BTreeMap<String, CutShortNote>, Error> {
        let listing = self.ask(async || self.bucket.list(&layout::notes()).await)?;
        let mut notes = BTreeMap::new();
        for run_id in Contents::of(listing).notes {
            notes.extend(self.note(&run_id)?.map(|note| (run_id, note)));
        }
        Ok(notes)
    }

    /// `None` if the run has left none, or if a later run has finished with it.
    fn note(&self, run_id: &str) -> Result<Option<CutShortNote>, Error> {
        let name = layout::note(run_id);
        let Some(bytes) = self.ask(async || self.bucket.read(&name).await)? else { return Ok(None) };
        let plain = match &self.key {
            Some(key) => key.open(name.as_bytes(), &bytes).map_err(|why| {
                let fault = if matches!(why, OpenError::OtherKey) { Fault::OtherKey } else { Fault::Damaged };
                self.bucket.unreadable(&name, fault)
            })?,
            None => bytes.into(),
        };
        serde_json::from_slice(&plain).map(Some).map_err(|_| self.bucket.unreadable(&name, Fault::Damaged))
    }

    pub fn delete_note(&self, run_id: &str) -> Result<(), Error> {
        self.ask(async || self.bucket.delete(&[layout::note(run_id)]).await)?;
        self.bucket.tidy(&layout::notes());
        Ok(())
    }
}
