//! Finds the notes that earlier runs on this state have left, on this machine and in the store.

use crate::{
    report::keeping as words,
    run::resolve::NewRun,
    rundir::{Mark, Run, format::cut_short::CutShortNote},
    store::{Store, asking_the_store},
    sys::say::say,
};
use std::collections::BTreeMap;

pub struct FoundNote {
    pub note: CutShortNote,
    run_id: String,
    run_here: Option<Run>,
}

/// Oldest first.
pub fn find(new_run: &NewRun, store: Option<&Store>) -> Vec<FoundNote> {
    let mut found: BTreeMap<String, FoundNote> = BTreeMap::new();
    for run in new_run.root.runs_marked(Mark::CutShort) {
        if let (true, Some(note)) = (new_run.state.is_state_of(&run), run.history().cut_short) {
            let run_id = run.record.id.clone();
            found.insert(run_id.clone(), FoundNote { note, run_id, run_here: Some(run) });
        }
    }
    match store.map(|store| asking_the_store(|| store.notes())) {
        Some(Ok(stored)) => {
            for (run_id, note) in stored {
                let here = found.remove(&run_id);
                // An import on another machine may have brought the note up to date.
                let (note, run_here) = match here {
                    Some(here) if here.note.serial > note.serial => (here.note, here.run_here),
                    Some(here) => (note, here.run_here),
                    None => (note, None),
                };
                found.insert(run_id.clone(), FoundNote { note, run_id, run_here });
            }
        }
        Some(Err(error)) if !new_run.options.halt.is_raised() => {
            say("not-kept", words::notes_unread(&error.to_string()))
        }
        _ => {}
    }
    found.into_values().collect()
}

impl FoundNote {
    /// A note that outlives this, as under credentials that only read, costs the next run one read of the state.
    pub fn delete(&self, store: Option<&Store>) {
        if let Some(run) = &self.run_here {
            run.unmark(Mark::CutShort);
        }
        if let Some(store) = store {
            let _ = asking_the_store(|| store.delete_note(&self.run_id));
        }
    }
}
