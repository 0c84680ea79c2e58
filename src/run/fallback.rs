//! A wrapper can pass the rehearsal, and then keep the apply's engine from the relay or give it other rights. That
//! engine fails as it loads its providers. It has done nothing by then, so the call is made again with no journal.

use super::{finished::Finished, resolve::NewRun};
use crate::{engine::errors::Retryability, process::session::Session, sys::say::say};

/// For a call whose engine was given a relay. Turns the journal off and returns true if the call is to be made again.
pub fn turn_journal_off_if_unusable(session: &mut Session, new_run: &NewRun, finished: &Finished) -> bool {
    let Finished { report, ledger, end } = finished;
    // Silence at the relay would prove nothing, since an engine that lacks the variable starts its own providers.
    let has_failed_at_relay =
        ledger.problems.iter().any(|problem| problem.retryability == Retryability::WithoutRelay);
    let has_done_nothing = !ledger.working
        && !ledger.has_unread_steps
        && end.is_some_and(|end| end.saved() && !end.succeeded())
        && !report.needs_person;
    let has_read_a_pipe = new_run.call.piped_file(&new_run.location).is_some();
    if !has_failed_at_relay || !has_done_nothing || session.stop.is_some() || has_read_a_pipe {
        return false;
    }
    say(
        "started-again-without-journal",
        "the engine could not use tfbelay's relay, and has changed nothing. Starting it again with no journal. \
         Pass --no-journal to skip the first try.",
    );
    session.options.no_journal = true;
    true
}
