//! Starts the engine, once everything that guards it is in place.

use super::{
    call::EngineCall,
    checkpoint::Checkpoints,
    journalling::{self, Journalling},
    prepare,
    storing::{LeaseWatchdog, RunStore, has_unrelayed_resources},
};
use crate::{
    ci::process_env,
    engine::{args::Role, ledger::Ledger, location::Location},
    exit::{OrRefuse, Refusal},
    journal::eligibility::{Wrapper, lock_file},
    process::{
        session::{Event, Sender, Session},
        streams::{Follower, OutputOptions},
    },
    repair::{
        RepairOptions,
        baseline::{Setting, Timing, timing},
        remote::baseline::{self, PullBesideEngine},
    },
    rundir::Run,
    store::Leases,
    sys::{
        child::{self, Placement},
        debug::debug,
        flag::Flag,
    },
};
use regex_lite::Regex;
use std::{fs::File, os::fd::AsRawFd, sync::Arc, time::Duration};

pub struct Start<'a> {
    pub call: &'a EngineCall,
    pub location: &'a Location,
    /// The engine inherits this lock.
    pub engine_lock: &'a File,
    pub patterns: &'a Arc<[Regex]>,
    pub options: &'a RepairOptions,
    pub storing: Option<&'a RunStore>,
}

pub struct Started {
    /// The process that was started, which leads the engine's group.
    pub first: i32,
    pub follower: Follower,
    pub checkpoints: Checkpoints,
    pub journalling: Option<Journalling>,
    pub pull: Option<PullBesideEngine>,
    /// It watches the lease for as long as it lives.
    pub guard: Option<Arc<LeaseWatchdog>>,
}

impl Start<'_> {
    /// `None` if a stop request came first. If the run is stored, its lease is added to `leases`.
    pub fn engine(
        &self,
        session: &mut Session,
        run: &mut Run,
        leases: &mut Leases,
    ) -> Result<Option<Started>, Refusal> {
        // An unlocked plan reads whatever is there, and another run may be writing it.
        if session.stop.is_none() && (run.record.role != Role::Reads || run.record.locking) {
            prepare::prepare(run, &self.location.files)?;
        }
        let run = &*run;
        let writing = format!("write to the run directory {}", run.dir.display());
        run.save().or_refuse(&writing)?;
        let holding = self.storing.and_then(|storing| storing.begin(run));
        let checks = journalling::Checks::begin(session, run, self.location);
        let relay_will_see_every_change = checks.is_some() && !has_unrelayed_resources(run, self.location);
        let when_to_pull = self.when_to_pull(run, relay_will_see_every_change);
        let mut pull = self.pull_baseline(session, run, when_to_pull);
        let guard = match holding {
            Some(holding) => LeaseWatchdog::start(session, run, holding, leases)?,
            None => None,
        };
        if !session.pause(Duration::ZERO) {
            return Ok(None);
        }
        let checkpoints = Checkpoints::start(run).or_refuse("watch the state")?;

        let mut command = self.call.command(session, run);
        let request = journalling::Request {
            run,
            location: self.location,
            variables: &self.options.variables,
            engine_lock: self.engine_lock.as_raw_fd(),
            write_ahead: guard.clone().map(|guard| guard as _),
            pulls_baseline: when_to_pull == Some(Timing::AtGate),
        };
        let journalling = journalling::start(session, checks, &request, &mut command);
        if request.pulls_baseline && journalling.is_none() {
            pull = self.pull_baseline(session, run, self.when_to_pull(run, false));
        }
        if let Some(guard) = &guard
            && run.record.applies()
            && (journalling.is_none() || !relay_will_see_every_change)
        {
            guard.note_that_nothing_is_written_ahead(session)?;
        }
        if session.stop.is_some() {
            return Ok(None);
        }
        let output = OutputOptions { quiet: self.call.quiet, patterns: self.patterns.clone() };
        let first_change = pull.as_ref().map(|pull| pull.first_change_or_end.clone());
        let on_news = announce_news(session.sender.clone(), first_change);
        let follower =
            Follower::start(&session.streams, run, output, &mut command, on_news).or_refuse(&writing)?;

        let foreground_of = session.streams.console.as_ref().map(|console| console.descriptor());
        let placement = Placement {
            foreground_of,
            keep_open: Some(self.engine_lock.as_raw_fd()),
            ..Placement::default()
        };
        let sender = session.sender.clone();
        debug(format_args!("run {}: starting the engine's `{}`", run.record.id, run.record.command));
        match child::spawn(command, placement, move |ended| sender.send(Event::Ended(ended))) {
            Ok(first) => Ok(Some(Started { first, follower, checkpoints, journalling, pull, guard })),
            Err(error) => {
                follower.finish();
                Err(Refusal::cannot_start(self.call.program.display(), &error))
            }
        }
    }

    /// `None` for a run that needs no baseline.
    fn when_to_pull(&self, run: &Run, relay_sees_every_change: bool) -> Option<Timing> {
        if !self.location.uses_remote_state || !run.record.applies() {
            return None;
        }
        let setting = Setting {
            backend_locks: self.location.backend.is_set_to_lock(&process_env),
            is_wrapped: Wrapper::around(&run.record.program).is_some(),
            has_providers: lock_file::read(&self.location.work_dir).is_ok_and(|locked| !locked.is_empty()),
            relay_sees_every_change,
        };
        Some(timing(&run.record, setting))
    }

    /// Returns the pull if it is still running.
    fn pull_baseline(
        &self,
        session: &mut Session,
        run: &Run,
        when: Option<Timing>,
    ) -> Option<PullBesideEngine> {
        match when? {
            Timing::BeforeEngine => {
                if session.pause(Duration::ZERO) {
                    session.run_in_thread(|| baseline::take(run, self.options));
                }
                None
            }
            Timing::BesideEngine => PullBesideEngine::start(run, self.options),
            Timing::AtGate => None,
        }
    }
}

/// Sends an event the first time that the ledger shows each of two things, and raises `first_change` when it
/// shows a change.
fn announce_news(sender: Sender, first_change: Option<Flag>) -> impl FnMut(&Ledger) + Send {
    let (mut was_interrupted, mut was_working) = (false, false);
    move |ledger| {
        if ledger.interrupted && !was_interrupted {
            sender.send(Event::EngineInterrupted);
        }
        if ledger.working && !was_working {
            sender.send(Event::EnginePastLocking);
        }
        if let Some(flag) = &first_change
            && ledger.started_a_change()
        {
            flag.raise();
        }
        (was_interrupted, was_working) = (ledger.interrupted, ledger.working);
    }
}
