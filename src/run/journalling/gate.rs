//! Step 7: finds the state that the journal starts from, while the relay keeps the engine from changing anything.
//!
//! That state must never be newer than the one that the engine has read. Changes that were replayed over another
//! job's work could depose or hide its objects. An older one does no harm: the replay then finds work that it does
//! not know, and writes nothing. So the journal starts from the baseline, which was read before the engine started.
//! Only an engine that has queued for the lock is likely to have read a later state.

use super::running::Progress;
use crate::{
    engine::{
        backend::{self, LockEnds},
        client::{CallLimits, EngineClient},
        encryption,
        look::Sighting,
        state,
    },
    journal::eligibility::NoJournal,
    lock::watch::TIME_FOR_A_LOOK,
    repair::remote::baseline,
    report::findings,
    run::resolve::NewRun,
    rundir::{
        Run, RunFile, client,
        format::{finding::Obstacle, history::RunEvent},
        transcript,
    },
    sys::flag::Flag,
};
use std::{path::PathBuf, time::Duration};

const LOOK_AT_THE_FLAGS: Duration = Duration::from_millis(10);

pub struct Gate {
    run: Run,
    variables: Vec<String>,
    /// The file that the engine reads a local state from.
    state_file: Option<PathBuf>,
    /// A remote state as it was before the engine started.
    baseline: Option<Vec<u8>>,
    has_lock_timeout: bool,
    /// Raised when the look at the lock is over, and when no run that died during a wait for it is in the way.
    awaited: [Flag; 2],
    stop: Flag,
}

impl Gate {
    pub fn new(new_run: &NewRun, run: &Run, baseline: Option<Vec<u8>>, awaited: [Flag; 2]) -> Self {
        Self {
            run: run.clone(),
            variables: new_run.options.variables.clone(),
            state_file: new_run.location.files.first().map(|files| files.input.clone()),
            baseline,
            has_lock_timeout: !new_run.call.lock_timeout().is_zero(),
            awaited,
            stop: new_run.options.halt.clone(),
        }
    }

    /// The size of the state before the run.
    pub(super) fn state_size(&self) -> u64 {
        match &self.baseline {
            Some(baseline) => baseline.len() as u64,
            None => self.run.path(RunFile::Input(0)).metadata().map_or(0, |file| file.len()),
        }
    }

    /// A journal is of no use if tfbelay cannot reach the state that it belongs in.
    pub(super) fn client(&self) -> Result<EngineClient, NoJournal> {
        if self.state_file.is_some() {
            return Ok(self.run.client(&self.variables));
        }
        client::client_for_run(&self.run, &self.variables).map_err(|it| unreadable(&it))
    }

    /// Returns the state, not encrypted, when the engine may go on.
    pub(super) fn starting_state(self, progress: &Progress) -> Result<String, NoJournal> {
        for flag in &self.awaited {
            wait_while_engine_lives(progress, flag)?;
        }
        let has_queued = self.has_lock_timeout && transcript::has_waited_for_lock(&self.run);
        let bytes = if let Some(file) = &self.state_file {
            // Nobody can force a file's lock open.
            let path = if has_queued { file.clone() } else { self.run.path(RunFile::Input(0)) };
            let bytes = state::read_or_empty(&path)
                .map_err(|why| NoJournal::Other(format!("{} {why}", path.display())))?;
            encryption::decrypt(&self.client()?, bytes, &self.run.dir).map_err(|it| unreadable(&it.into()))?
        } else if has_queued || self.baseline.is_none() {
            self.pull_under_the_lock(progress).or_else(|why| self.baseline.ok_or(why))?
        } else {
            self.baseline.unwrap_or_default()
        };
        String::from_utf8(bytes).map_err(|_| NoJournal::other("its state is not UTF-8"))
    }

    /// The state that the engine has read, which becomes the run's baseline.
    fn pull_under_the_lock(&self, progress: &Progress) -> Result<Vec<u8>, NoJournal> {
        let record = &self.run.record;
        if record.remote.as_ref().is_some_and(|it| backend::pull_always_locks(&it.kind, &record.workspace)) {
            return Err(NoJournal::other("its state cannot be read while the engine has the lock"));
        }
        wait_while_engine_lives(progress, &progress.held_at_gate)?;
        let client = self.client()?;
        let limits = CallLimits { kill_on: Some(progress.engine_ended.clone()), ..CallLimits::default() };
        let pulled = baseline::pull(&client, &limits, &self.stop).map_err(|it| unreadable(&it))?;
        self.check_that_the_lock_has_lasted(&client, progress)?;
        baseline::keep(&self.run, &pulled).map_err(|it| unreadable(&it))?;
        self.run.log(RunEvent::BaselineRenewed);
        Ok(pulled)
    }

    /// A lock that was forced open never gets its ID back. So a look that begins after the pull, and finds the
    /// engine's lock, shows that no other job had taken the state over. A look that fails shows nothing.
    fn check_that_the_lock_has_lasted(
        &self,
        client: &EngineClient,
        progress: &Progress,
    ) -> Result<(), NoJournal> {
        if self.stop.is_raised() || !progress.is_holding_engine() {
            return Err(NoJournal::Stopping);
        }
        let record = &self.run.record;
        if record.locking && record.backend().is_some_and(|backend| backend.lock_ends != LockEnds::OnUnlock) {
            return Ok(());
        }
        let unproved = || NoJournal::other("tfbelay cannot tell which state the engine has read");
        let id = self.run.history().lock_id.ok_or_else(unproved)?;
        let limits =
            CallLimits { limit: TIME_FOR_A_LOOK, kill_on: Some(self.stop.clone()), ..CallLimits::default() };
        match client::look(&self.run, client, &limits) {
            Sighting::Held(holder) if holder.id == id => Ok(()),
            Sighting::Held(_) | Sighting::Free => Err(NoJournal::LockLost),
            Sighting::Failed(_) => Err(unproved()),
        }
    }
}

fn wait_while_engine_lives(progress: &Progress, awaited: &Flag) -> Result<(), NoJournal> {
    while !awaited.wait(LOOK_AT_THE_FLAGS) {
        if progress.engine_ended.is_raised() {
            return Err(NoJournal::Stopping);
        }
    }
    Ok(())
}

fn unreadable(obstacle: &Obstacle) -> NoJournal {
    NoJournal::Other(format!("its state cannot be read: {}", findings::obstacle(obstacle)))
}
