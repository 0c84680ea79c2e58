//! Why a new run may not start on what an earlier one has left, and the way on.

use super::earlier_runs::Blocker;
use crate::{report::findings::Wording, rundir::format::report::some_of};

pub fn of_blocker(blocker: &Blocker, run: &str, wording: &Wording) -> String {
    let (recover, dismiss) = (wording.recover(&[]), wording.recover(&["--dismiss"]));
    match blocker {
        Blocker::RescueUnpushed => format!(
            "run {run} has left a newer state that is not in the backend yet, so an apply could create its objects twice.\n\
             `{recover}` pushes it, or says why it cannot. To go on without it, run `{dismiss}`."
        ),
        Blocker::JournalUnwritten => format!(
            "the state lacks what run {run} has in its journal, so an apply could create its objects twice.\n\
             `{recover}` writes it, or says why it cannot. To go on without it, run `{dismiss}`."
        ),
        Blocker::FileUnrepaired | Blocker::TakesOverPath => format!(
            "the state that run {run} left is not repaired.\n\
             `{recover}` repairs it, or says why it cannot. To go on without it, run `{dismiss}`."
        ),
        Blocker::ObjectsLost(addresses) => format!(
            "run {run} created objects that are not in the state, and --block-on-loss refuses to create them again: {}.\n\
             Adopt them with `{}`, or with an `import` block for each. If you have deleted them, or want them twice, run `{dismiss}`.",
            some_of(addresses, 20),
            wording.recover(&["--import"]),
        ),
    }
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
