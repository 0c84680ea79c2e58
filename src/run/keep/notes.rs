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
    run_here: Option<Run>,
}

/// By the ID of the run that left each, and so oldest first.
pub fn find(new_run: &NewRun, store: Option<&Store>) -> BTreeMap<String, FoundNote> {
    let mut found = BTreeMap::new();
    for run in new_run.root.runs_marked(Mark::CutShort) {
        if let (true, Some(note)) = (new_run.state.is_state_of(&run), run.history().cut_short) {
            found.insert(run.record.id.clone(), FoundNote { note, run_here: Some(run) });
        }
    }
    match store.map(|store| asking_the_store(|| store.notes())) {
        Some(Ok(stored)) => {
            for (run_id, note) in stored {
                let known =
                    found.entry(run_id).or_insert_with(|| FoundNote { note: note.clone(), run_here: None });
                // An import on another machine may have brought the note up to date.
                if note.serial >= known.note.serial {
                    known.note = note;
                }
            }
        }
        Some(Err(error)) if !new_run.options.halt.is_raised() => {
            say("not-kept", words::notes_unread(&error.to_string()))
        }
        _ => {}
    }
    found
}

impl FoundNote {
    /// A note that outlives this, as under credentials that only read, costs the next run one read of the state.
    pub fn delete(&self, run_id: &str, store: Option<&Store>) {
        if let Some(run) = &self.run_here {
            run.unmark(Mark::CutShort);
        }
        if let Some(store) = store {
            let _ = asking_the_store(|| store.delete_note(run_id));
        }
    }
}
