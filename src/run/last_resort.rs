//! When the engine can save its state nowhere, it prints it. tfbelay leaves that out of the log, since it
//! has a copy to push. On a runner that is about to be thrown away, an unpushed copy goes with the
//! machine, and the log is the one place where the bare engine would have left it.

use crate::{
    ci,
    repair::remote::rescue,
    rundir::{Run, transcript},
    store::Leases,
    sys::say::{self, say},
};

pub fn print_state_if_it_would_be_lost(run: &Run, leases: &Leases) {
    let is_at_risk = ci::is_throw_away(&ci::process_env)
        && !leases.has_stored_rescued_state(&run.record.id)
        && rescue::is_pending(run);
    if !is_at_risk {
        return;
    }
    if let Some(state) = transcript::dumped_state(run) {
        say(
            "state-dump-shown",
            "the state is still not pushed, and this runner may be thrown away. So here it is, as the engine printed it:",
        );
        say::unmarked(say::break_commands(&String::from_utf8_lossy(&state), "#\\u0023") + "\n");
    }
}
