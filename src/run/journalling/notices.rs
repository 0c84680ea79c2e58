//! Why a run has no journal, or only part of one. The reason always goes into the run's log, where `--debug` and
//! the report of a loss find it. It is printed at once only for someone who has asked for a journal.

use crate::{
    journal::eligibility::NoJournal,
    process::options::Options,
    rundir::{Run, format::history::RunEvent},
    sys::say::say,
};
use parking_lot::Mutex;

#[derive(Clone)]
pub struct Notices {
    run: Run,
    was_asked_for: bool,
}

impl Notices {
    pub fn new(run: &Run, options: &Options) -> Self {
        Self { run: run.clone(), was_asked_for: options.asks_for_journal() }
    }

    pub fn no_journal(&self, why: &NoJournal) {
        // A retry that has the same reason does not repeat it.
        static LAST_SAID: Mutex<Option<NoJournal>> = Mutex::new(None);
        if *why == NoJournal::Stopping {
            return;
        }
        self.run.log(RunEvent::NoJournal { reason: why.to_string() });
        if self.was_asked_for && LAST_SAID.lock().replace(why.clone()).as_ref() != Some(why) {
            say("no-journal", format!("this run has no journal: {why}."));
        }
    }

    pub fn journal_ended(&self, why: String) {
        if self.was_asked_for {
            let text = format!(
                "the journal ends here: {why}. The apply goes on, but a kill could now lose what it has not saved."
            );
            say("journal-failed", text);
        }
        self.run.log(RunEvent::JournalEnded { reason: why });
    }
}
