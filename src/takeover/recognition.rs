//! Whether a run that was fetched from a store really ran on the state that this job reaches.
//!
//! The store knows a state by its backend's address. An address such as `localhost` leads to another
//! server on each machine, so two projects can have the same one. All local states have the same one.

use crate::{
    engine::{client::CallLimits, look::Sighting, snapshot::Snapshot, state},
    repair::{
        RepairOptions,
        local::configuration_digest,
        remote::{baseline, rescue},
    },
    rundir::{
        Run, RunFile,
        client::{self, client_for_run},
        format::finding::Finding,
        transcript,
    },
    store,
};
use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Doubt {
    /// Repair might put the run's objects into another project's state.
    AboutItsObjects,
    /// Repair might record that the run's lock is gone, while it is still held elsewhere.
    AboutItsLock,
}

/// `None` if the run may be repaired here without a person's word. `fetched` holds its files as they were stored.
pub fn doubt(run: &Run, fetched: &Path, options: &RepairOptions) -> Option<Doubt> {
    if run.record.remote.is_none() {
        return if is_of_this_project(run, fetched) { None } else { Some(Doubt::AboutItsObjects) };
    }
    let history = run.history();
    // An earlier repair has written all that there was, so all that is left to do is to close the run.
    let has_nothing_to_write = history.known_losses().is_some()
        && !rescue::is_pending(run)
        && !history.found(|finding| matches!(finding, Finding::JournalNotWritten(_) | Finding::Journal(_)));
    if has_nothing_to_write && options.dismissal.names(&run.record.id) {
        return None;
    }
    let has_changes = rescue::is_pending(run) || transcript::replay(run).started_a_change();
    let at_stake = if has_changes && !history.rescue_saved {
        Doubt::AboutItsObjects
    } else if history.lock_id.is_some() && !history.lock_gone {
        Doubt::AboutItsLock
    } else {
        return None;
    };
    // Without a client, repair can neither write nor look.
    let client = client_for_run(run, &options.variables).ok()?;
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
        // A store that lies beside the state has no other project's runs.
        None => !now.is_empty() || options.store.as_deref().is_some_and(store::is_auto),
    };
    if is_recognised { None } else { Some(at_stake) }
}

/// For a local state, the lineage decides. A fresh checkout has none, and nor has a first run. Then the directory and
/// its configuration must both be the run's, as they must for a run of this machine.
fn is_of_this_project(run: &Run, fetched: &Path) -> bool {
    let ours = run.record.files.first().and_then(|file| lineage_in(&file.output));
    if let (Some(ours), Some(its)) = (ours, lineage_in(&run.path(RunFile::Input(0)))) {
        return ours == its;
    }
    // The run's own record has this machine's paths by now.
    let Ok(Run { record: stored, .. }) = Run::open(fetched.to_owned()) else { return false };
    let configuration = stored.files.first().and_then(|file| file.configuration.clone());
    stored.work_dir == run.record.work_dir
        && configuration.is_some()
        && configuration == configuration_digest(&run.record.work_dir)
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
