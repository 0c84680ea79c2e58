//! Keeps an engine from working without its run's lease.
//!
//! When the lease expires, the engine is paused and not ended. The providers go on, so changes in flight
//! finish into the local journal. The next write that reaches the store shows whether anyone has taken the
//! run over meanwhile, and only then is it ended.

use super::{error::Error, fence::Fence, holding::Holding, lease::Standing, leases::asking_the_store};
use crate::{
    engine::family::ProcessQuery,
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
use std::{collections::BTreeSet, sync::Arc, thread, time::Duration};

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
fn verdict(standing: Standing, is_being_renewed: bool, may_wait: bool) -> Verdict {
    match standing {
        Standing::Unneeded => Verdict::Work,
        Standing::Held | Standing::Lapsing if is_being_renewed => Verdict::Work,
        Standing::Held | Standing::Lapsing => Verdict::Stop,
        Standing::Expired if is_being_renewed && may_wait => Verdict::Pause,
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
        let watchdog = Arc::new(Self { holding, run: run.clone(), family, sender, watch: Mutex::new(watch) });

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

    /// For a change that shows in the engine's output, whether or not it has waited for the store.
    pub fn change_has_begun(&self) {
        self.holding.send_bulk();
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
        asking_the_store(|| self.holding.write_ahead()).map_err(|error| {
            // The engine answers a refusal by saving its state, so it must be dealt with before it hears one.
            self.check();
            words::not_renewed(&error.to_string())
        })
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
        let has_paused_too_long = watch.verdict == Verdict::Pause && now > watch.since + self.longest_pause();
        let may_wait = !self.holding.store().halt.is_raised() && !has_paused_too_long;
        let verdict = match watch.verdict {
            Verdict::Kill => Verdict::Kill,
            _ => verdict(standing, is_being_renewed, may_wait),
        };

        let earlier_standing = std::mem::replace(&mut watch.standing, standing);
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
        match (earlier_standing, standing) {
            (Standing::Held, Standing::Lapsing) if verdict == Verdict::Work => {
                say("lease-not-renewed", words::changes_wait(&self.holding.error().to_string()));
            }
            (earlier, Standing::Unneeded)
                if earlier != standing && self.run.history().stored_in.is_some() =>
            {
                self.run.log(RunEvent::LeftStore);
                say("run-left-store", words::LEFT_STORE);
            }
            _ => {}
        }
        true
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
            for (is_being_renewed, may_wait) in [(true, true), (true, false), (false, true), (false, false)] {
                let verdict = verdict(standing, is_being_renewed, may_wait);
                let can_write = matches!(verdict, Verdict::Work | Verdict::Stop);
                assert_eq!(can_write, standing < Expired, "{standing:?}");
                if is_being_renewed && may_wait && standing != Lost {
                    assert!(matches!(verdict, Verdict::Work | Verdict::Pause), "{standing:?}");
                }
            }
        }
    }
}
