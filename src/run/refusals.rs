//! Why a new run may not start on what an earlier one has left. That run's report gives the way on.

use super::earlier_runs::Blocker;
use crate::report::findings::Wording;

pub fn of_blocker(blocker: &Blocker, run: &str, wording: &Wording) -> String {
    let cause = match blocker {
        Blocker::ObjectsLost => {
            return format!(
                "this command is refused: run {run} has left objects that exist, or may exist, outside the state, and \
                 an apply would create them again."
            );
        }
        Blocker::RescueUnpushed => format!(
            "run {run} has left a newer state that is not in the backend yet, so an apply could create its objects twice."
        ),
        Blocker::JournalUnwritten => format!(
            "the state lacks what run {run} has in its journal, so an apply could create its objects twice."
        ),
        Blocker::FileUnrepaired | Blocker::TakesOverPath => {
            format!("the state that run {run} left is not repaired.")
        }
    };
    let dismiss = wording.recover(&["--dismiss", run]);
    format!("{cause}\nOnly if the steps below cannot be taken, `{dismiss}` goes on without it.")
}

pub fn of_spent_plan(run: &str) -> String {
    format!(
        "run {run} has applied part of this saved plan, and applying it again could create objects twice. Make a new plan."
    )
}

pub fn of_unreadable_run(run: &str, why: &dyn std::fmt::Display) -> String {
    format!(
        "run {run} on this state is unfinished, and {why}. It may hold objects that the state lacks.\n\
         Recover it with the tfbelay that made it. To go on without it, move its directory away."
    )
}
