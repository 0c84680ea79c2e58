//! Whether a run that was fetched from a store really ran on the state that this job reaches.
//!
//! The store knows a state by its backend's address. An address such as `localhost` leads to another
//! server on each machine, so two projects can have the same one.

use crate::{
    engine::{client::CallLimits, look::Sighting, snapshot::Snapshot, state},
    repair::remote::{baseline, rescue},
    rundir::{
        Run,
        client::{self, client_for_run},
        transcript,
    },
};
use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Doubt {
    /// Repair might put the run's objects into another project's state.
    AboutItsObjects,
    /// Repair might record that the run's lock is gone, while it is still held elsewhere.
    AboutItsLock,
}

/// `None` if the run may be repaired here without a person's word.
pub fn doubt(run: &Run, variables: &[String]) -> Option<Doubt> {
    let history = run.history();
    let has_changes = rescue::is_pending(run) || transcript::replay(run).started_a_change();
    let at_stake = if has_changes && !history.rescue_saved {
        Doubt::AboutItsObjects
    } else if history.lock_id.is_some() && !history.lock_gone {
        Doubt::AboutItsLock
    } else {
        return None;
    };
    // Without a client, repair can neither write nor look.
    let client = client_for_run(run, variables).ok()?;
    let limits = CallLimits::default();
    if history.lock_id.is_some()
        && let Sighting::Held(holder) = client::look(run, &client, &limits)
        && Some(&holder.id) == history.lock_id.as_ref()
    {
        return None;
    }
    let Ok(now) = client::pull(&client, &limits) else { return Some(at_stake) };
    let baseline = baseline::read(run);
    let is_recognised = match baseline.as_ref().and_then(saved_lineage) {
        Some(lineage) => saved_lineage(&now) == Some(lineage),
        // Nothing shows that it was a first run.
        None if baseline.is_none() && at_stake == Doubt::AboutItsObjects => false,
        // A first run has no lineage to go by. The usual rules write over no state that has others' objects.
        None => !now.is_empty(),
    };
    if is_recognised { None } else { Some(at_stake) }
}

/// `None` unless the file is a state that an engine has saved.
pub fn lineage_in(file: &Path) -> Option<String> {
    let snapshot = Snapshot::of(&state::read(file).ok()?).ok()?;
    saved_lineage(&snapshot).filter(|lineage| !lineage.is_empty()).map(str::to_owned)
}

fn saved_lineage(snapshot: &Snapshot) -> Option<&str> {
    snapshot.saved_serial()?;
    Some(&snapshot.summary.as_ref()?.lineage)
}
