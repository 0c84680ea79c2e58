//! The words for runs in a store.

use crate::sys::say::command_line;
use humantime::format_duration;
use std::time::Duration;

pub fn waiting(run: &str, remaining: Duration) -> String {
    let seconds = remaining.as_secs_f64().ceil();
    format!("run {run} on this state has not finished. Waiting up to {seconds}s for it to renew its lease.")
}

pub fn not_waited_for(run: &str) -> String {
    format!("run {run} on this state has not finished, so the state may lack what that run has made.")
}

pub fn being_repaired(run: &str) -> String {
    format!("another job is repairing run {run}. Waiting for it.")
}

pub fn still_being_repaired(run: &str) -> String {
    format!("another job is still repairing run {run}. Try again when it has ended.")
}

pub fn alive(run: &str) -> String {
    format!("run {run} is alive elsewhere, and is left alone.")
}

pub fn not_recognised(run: &str, url: &str) -> String {
    let recover = command_line(["tfbelay", "recover", "--store", url]);
    format!(
        "run {run} in the store has not finished. Nothing here shows that it ran on this state, so it may be \
         another project's, and is left alone. If it is this project's, run `{recover}` yourself, or in CI with \
         --import. If not, give each project a store URL of its own."
    )
}

pub fn how_to_delete_by_hand(prefix: &str) -> String {
    format!("If nobody can use it any more, delete {prefix} by hand.")
}

pub fn not_discarded(run: &str) -> String {
    format!("run {run} cannot be read, and may still be alive, so it was not deleted.")
}

pub fn not_updated(run: &str, why: &str) -> String {
    format!(
        "the end of run {run} is not stored: {why}. The next job will wait for its lease, and check it again."
    )
}

pub fn unusable(why: &str) -> String {
    format!("the store cannot be used: {why}.")
}

pub fn cannot_leave(why: &str) -> String {
    format!("{} Nothing was destroyed. Run the command again, or run it without a store.", unusable(why))
}

pub fn going_on_without(why: &str) -> String {
    format!("going on without the store, so this run cannot be repaired if its machine is lost: {why}.")
}

pub fn may_destroy_its_access(object: &str, bucket: &str) -> String {
    format!("{object} names {bucket}, so destroying it may end this job's access to the store")
}

pub fn not_renewed(why: &str) -> String {
    format!("the run's lease cannot be renewed: {why}.")
}

pub fn changes_wait(why: &str) -> String {
    format!("{} No new change starts until it is.", not_renewed(why))
}

pub fn denied(why: &str) -> String {
    format!(
        "{} Another job could soon take this run over, so the engine is stopped while it may still save and unlock. \
         To finish the work, run the command again with credentials that the store accepts.",
        not_renewed(why)
    )
}

pub fn paused(why: &str, limit: Duration) -> String {
    format!(
        "the engine is paused, because another job could soon take this run over: {why}. Changes in flight go on. \
         Waiting up to {} for the store.",
        format_duration(limit)
    )
}

pub const RESUMED: &str = "nobody has taken this run over, so the engine goes on.";

pub const LEFT_STORE: &str = "this run's bucket has been emptied or deleted. The run goes on without the store, so it \
    cannot be repaired if its machine is lost.";

pub fn not_taken(run: &str, why: &str) -> String {
    format!("run {run} on this state has not finished, and cannot be repaired: {why}. It is kept.")
}

pub fn how_to_give_up(url: &str, run: &str) -> String {
    let dismiss = command_line(["tfbelay", "recover", "--store", url, "--dismiss", run]);
    format!("To delete it, and with it the record of what it created, run `{dismiss}`.")
}

pub fn discarded(run: &str) -> String {
    format!(
        "deleted run {run}, which could not be read. Its lock and its objects, if it left any, are still there."
    )
}

pub fn local_state_left(run: &str, url: &str) -> String {
    let recover = command_line(["tfbelay", "recover", "--store", url]);
    format!(
        "the store has run {run}, which used a local state and has not finished. If that was this project, \
         an apply may create its objects again. Only `{recover}` restores a local state."
    )
}

pub fn last_heard(at: jiff::Timestamp) -> String {
    format!("The store last heard from this run at {at:.0}. If it is still alive, `recover` leaves it alone.")
}

pub const NOT_INITIALISED: &str = "the store was not searched: this directory is not initialised, so its state is not known. Run init first.";

pub const SPENT_PLAN: &str = "an earlier run has applied part of this saved plan, and applying it again could create \
    objects twice. Make a new plan.";
