//! Keeps an engine from working without its run's lease.
//!
//! When the lease expires, the engine is paused and not ended. The providers go on, so changes in flight
//! finish into the local journal. The next write that reaches the store shows whether anyone has taken the
//! run over meanwhile, and only then is it ended.
//!
//! A denial, unlike an outage, seldom passes. So a run that is denied is stopped while its lease still lets the
//! engine save and unlock, unless that would cut a create short.

use super::{error::Error, fence::Fence, holding::Holding, lease::Standing, leases::asking_the_store};
use crate::{
    engine::{family::ProcessQuery, ledger::Ledger, output::Action},
    process::{
        session::{Sender, Session},
        signaller::DYING_TIME,
        suspended::Suspended,
        wire::StopRequest,
    },
    report::stored as words,
    rundir::{
        Run, RunFile,
        format::{history::RunEvent, record::Cause},
    },
    sys::{clock, debug::debug, say::say, signals::Signal},
};
use parking_lot::Mutex;
use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::Duration,
};

/// A pause lasts for at most this many leases.
const LONGEST_PAUSE: u32 = 15;
const LOOK_AT_THE_LEASE: Duration = Duration::from_millis(50);
/// A wrapper may start an engine at any time, and a person's `fg` wakes one that is paused.
const LOOK_FOR_ENGINES: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Verdict {
    Work,
    Pause,
    /// The lease will run out, and there is still time for the engine to save.
    Stop,
    Kill,
}

/// `may_wait` is false once there is a stop request, or the pause has reached its limit.
fn verdict(standing: Standing, expects_renewal: bool, may_wait: bool) -> Verdict {
    match standing {
        Standing::Unneeded => Verdict::Work,
        Standing::Held | Standing::Lapsing if expects_renewal => Verdict::Work,
        Standing::Held | Standing::Lapsing => Verdict::Stop,
        Standing::Expired if expects_renewal && may_wait => Verdict::Pause,
        // Even a stop in good order would write the state, which another job may own by now.
        Standing::Expired | Standing::Lost => Verdict::Kill,
    }
}

pub struct LeaseWatchdog {
    holding: Arc<Holding>,
    run: Run,
    family: ProcessQuery,
    sender: Sender,
    watch: Mutex<Watch>,
    /// Whether a provider is creating something, by the relay's word.
    relay_has_creates: AtomicBool,
    /// Whether one may be, by the engine's output. That also shows the creates which the relay holds back.
    output_has_creates: AtomicBool,
}

struct Watch {
    standing: Standing,
    verdict: Verdict,
    /// When the verdict was reached.
    since: Duration,
    looked_for_engines: Duration,
    /// The process groups that the run's engines have been seen in.
    groups: BTreeSet<i32>,
    first_group: Option<i32>,
    fence: Option<Fence>,
    paused: Suspended,
}

impl LeaseWatchdog {
    /// It watches until the engine's death is logged, or until it is dropped.
    pub fn start(session: &mut Session, run: &Run, holding: Arc<Holding>) -> Arc<Self> {
        let fence =
            Fence::start(run).inspect_err(|error| debug(format_args!("there is no fence: {error}"))).ok();
        let watch = Watch {
            standing: Standing::Held,
            verdict: Verdict::Work,
            since: clock::uptime(),
            looked_for_engines: clock::uptime(),
            groups: BTreeSet::new(),
            first_group: None,
            fence,
            paused: Suspended::default(),
        };
        let (family, sender) = (session.family(&run.record.id), session.sender.clone());
        let watchdog = Arc::new(Self {
            holding,
            run: run.clone(),
            family,
            sender,
            watch: Mutex::new(watch),
            relay_has_creates: AtomicBool::new(false),
            output_has_creates: AtomicBool::new(true),
        });

        let weak = Arc::downgrade(&watchdog);
        let check = move || weak.upgrade().is_some_and(|watchdog| watchdog.check());
        let check_on_a_stop = check.clone();
        // The ladder wakes the engine when it interrupts it, so one that is paused must be dead by then.
        session.on_stop_request = Some(Box::new(move || {
            check_on_a_stop();
        }));
        thread::spawn(move || {
            while check() {
                thread::sleep(LOOK_AT_THE_LEASE);
            }
        });
        watchdog
    }

    /// `first` is the process that was started, which leads a group.
    pub fn engine_has_started(&self, first: i32) {
        let mut watch = self.watch.lock();
        (watch.first_group, watch.looked_for_engines) = (Some(first), Duration::ZERO);
        self.instruct_fence(&mut watch);
    }

    /// Call it each time that the engine has printed something.
    pub fn hear_output(&self, ledger: &Ledger) {
        // A change shows here whether or not it has waited for the store.
        if ledger.started_a_change() || ledger.has_unread_steps {
            self.holding.send_bulk();
        }
        let is_blind = self.run.record.concise || ledger.has_unread_steps || !ledger.working;
        let has_creates = is_blind || ledger.open.keys().any(|(_, action)| *action == Action::Create);
        self.output_has_creates.store(has_creates, Ordering::Relaxed);
    }

    pub fn hear_relay(&self, has_creates: bool) {
        self.relay_has_creates.store(has_creates, Ordering::Relaxed);
    }

    /// For an apply with changes that pass no relay, and so wait for nothing. Whoever takes it over must
    /// know that, so the engine may start only if this succeeds, or after [`Self::go_on_without_store`].
    pub fn note_that_nothing_is_written_ahead(&self) -> Result<(), Error> {
        self.run.log(RunEvent::NothingWrittenAhead);
        // Its output will not show when its changes begin.
        if self.run.record.concise {
            self.holding.send_bulk();
        }
        asking_the_store(|| self.holding.wait_until_stored())
    }

    /// Only before the engine starts. What is stored by then has no lock's ID and no change, so a job that
    /// takes it over can neither unlock nor write.
    pub fn go_on_without_store(&self) {
        self.run.log(RunEvent::LeftStore);
        self.holding.abandon();
    }

    /// Returns when all of the run's files are stored as they are now, so that a change may begin. An error
    /// says why it may not.
    pub fn store_before_a_change(&self) -> Result<(), String> {
        // Without the journal, only the engine's output tells of this change, and that may lag.
        if self.run.path(RunFile::JournalCut).exists() && !self.run.history().nothing_written_ahead {
            self.run.log(RunEvent::NothingWrittenAhead);
        }
        self.holding.send_bulk();
        let stored = asking_the_store(|| self.holding.write_ahead());
        // The engine answers a refusal by saving its state, so it must be dealt with before it hears one. And a run that
        // has left the store must log that before it changes anything more.
        if stored.is_err() || self.holding.standing() == Standing::Unneeded {
            self.check();
        }
        stored.map_err(|error| words::not_renewed(&error.to_string()))
    }

    /// Does what the lease's standing calls for. Returns whether there is still an engine to watch.
    fn check(&self) -> bool {
        let mut watch = self.watch.lock();
        if self.run.history().death.is_some() {
            watch.fence = None;
            // The engine may have ended just as a pause began, which then caught only what it left behind.
            watch.paused.resume();
            return false;
        }
        // In this order, a shipper that has just ended is not judged by the standing from before its end.
        let is_being_renewed = self.holding.is_being_renewed();
        let (standing, now) = (self.holding.standing(), clock::uptime());
        let begins_to_lapse = (watch.standing, standing) == (Standing::Held, Standing::Lapsing);
        if watch.verdict == Verdict::Work
            && let Some(grace) = self.grace_for_a_denied_run()
        {
            say("run-denied", words::denied(&self.holding.error().to_string()));
            // This also shortens the grace period of a stop that is under way.
            self.sender.request_stop(StopRequest::new(Cause::LeaseLapsed, grace));
            watch.verdict = Verdict::Stop;
        }
        let expects_renewal = is_being_renewed && watch.verdict != Verdict::Stop;
        let has_paused_too_long = watch.verdict == Verdict::Pause && now > watch.since + self.longest_pause();
        let may_wait = !self.holding.store().halt.is_raised() && !has_paused_too_long;
        let verdict = match watch.verdict {
            Verdict::Kill => Verdict::Kill,
            _ => verdict(standing, expects_renewal, may_wait),
        };

        watch.standing = standing;
        self.instruct_fence(&mut watch);
        if verdict != watch.verdict {
            self.announce(verdict);
            (watch.verdict, watch.since) = (verdict, now);
            self.enforce(&mut watch);
        } else if now > watch.looked_for_engines + LOOK_FOR_ENGINES {
            watch.looked_for_engines = now;
            watch.groups =
                self.family.engines(&self.family.find()).iter().map(|engine| engine.group).collect();
            if matches!(verdict, Verdict::Pause | Verdict::Kill) {
                self.enforce(&mut watch);
            }
        }
        if begins_to_lapse && verdict == Verdict::Work {
            say("lease-not-renewed", words::changes_wait(&self.holding.error().to_string()));
        }
        if standing == Standing::Unneeded && self.run.history().stored_in.is_some() {
            self.run.log(RunEvent::LeftStore);
            say("run-left-store", words::LEFT_STORE);
        }
        true
    }

    /// `None` unless the run is to be stopped now. The store gets as long as it can to relent, and with less than an
    /// eighth of the lease left the engine might be killed as it saves.
    fn grace_for_a_denied_run(&self) -> Option<Duration> {
        let (left, lease) = (self.holding.time_left_if_denied()?, self.holding.store().lease);
        let is_time = self.holding.standing() == Standing::Lapsing && lease / 8 < left && left <= lease / 4;
        (is_time && !self.may_be_creating()).then_some(left)
    }

    /// A stop could leave such an object outside the state, with the lock free and no word of it in the store. The
    /// next job would then create it again.
    fn may_be_creating(&self) -> bool {
        let history = self.run.history();
        let relay_sees_all = history.journal.why_none.is_none()
            && !history.nothing_written_ahead
            && !self.run.path(RunFile::JournalCut).exists();
        let has_creates = if relay_sees_all { &self.relay_has_creates } else { &self.output_has_creates };
        has_creates.load(Ordering::Relaxed)
    }

    fn announce(&self, verdict: Verdict) {
        let why = self.holding.error().to_string();
        match verdict {
            Verdict::Work => say("run-resumed", words::RESUMED),
            Verdict::Pause => say("run-paused", words::paused(&why, self.longest_pause())),
            Verdict::Stop | Verdict::Kill => say("lease-lost", words::not_renewed(&why)),
        }
        if matches!(verdict, Verdict::Stop | Verdict::Kill) && !self.holding.store().halt.is_raised() {
            self.sender.request_stop(StopRequest::new(Cause::LeaseLapsed, self.holding.time_to_stop()));
        }
    }

    fn enforce(&self, watch: &mut Watch) {
        match watch.verdict {
            Verdict::Work | Verdict::Stop => watch.paused.resume(),
            Verdict::Pause => watch.paused.add(self.family.engines_and_wrappers().pids()),
            Verdict::Kill => {
                self.family.engines_and_wrappers().signal(Signal::SIGKILL);
                watch.paused.forget();
                // The other job may be changing the same objects, so the providers must end too.
                if watch.standing == Standing::Lost {
                    self.family.kill_all(DYING_TIME);
                }
            }
        }
    }

    fn instruct_fence(&self, watch: &mut Watch) {
        let groups = watch.groups.iter().copied().chain(watch.first_group).collect();
        let Some(fence) = &mut watch.fence else { return };
        match watch.standing {
            Standing::Unneeded => watch.fence = None,
            Standing::Held => fence.enclose(&groups, self.holding.time_to_stop()),
            _ => fence.enclose(&groups, Duration::ZERO),
        }
    }

    fn longest_pause(&self) -> Duration {
        self.holding.store().lease * LONGEST_PAUSE
    }
}

#[cfg(test)]
mod tests {
    use super::{Standing::*, *};

    #[test]
    fn an_engine_works_only_under_a_lease_and_is_ended_only_if_waiting_cannot_help() {
        for standing in [Unneeded, Held, Lapsing, Expired, Lost] {
            for (expects_renewal, may_wait) in [(true, true), (true, false), (false, true), (false, false)] {
                let verdict = verdict(standing, expects_renewal, may_wait);
                let can_write = matches!(verdict, Verdict::Work | Verdict::Stop);
                assert_eq!(can_write, standing < Expired, "{standing:?}");
                if expects_renewal && may_wait && standing != Lost {
                    assert!(matches!(verdict, Verdict::Work | Verdict::Pause), "{standing:?}");
                }
            }
        }
    }
}
