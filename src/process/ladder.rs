//! The stop ladder: when to interrupt the engine, kill its providers, and kill it. It has no clock
//! and touches no process. `docs/design/stopping.md` gives the reasons for the times.

use std::time::{Duration, Instant};

/// How long past the grace period an engine may go on saving to a remote backend.
pub const LINGER: Duration = Duration::from_secs(120);
/// The engine starts providers as it needs them, so one sweep is not enough.
const SWEEP_AGAIN: Duration = Duration::from_millis(250);
/// Twice what it takes to compare one change with the state, and to report it.
const SETTLING_PER_CHANGE: Duration = Duration::from_micros(20);

const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

#[derive(Clone, Copy, Debug)]
pub enum Input {
    Stop {
        grace: Option<Duration>,
        broadcast: bool,
    },
    /// A person asks for the next rung.
    Escalate,
    /// The engine has had an interrupt from someone else.
    EngineInterrupted,
    Tick,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Act {
    Interrupt,
    /// Only behind a relay, which has kept the engine's stop request from them until now.
    StopProviders,
    KillProviders,
    KillEngine,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Profile {
    /// The last write and the unlock go over a network, and nothing can repair them afterwards.
    pub remote: bool,
    /// What settling a large local state will take.
    pub settling: Duration,
}

#[derive(Debug, Default)]
pub struct Ladder {
    profile: Profile,
    has_relay: bool,
    /// The engine has had an interrupt from someone else.
    heard: bool,
    /// Our own interrupt waits, in case the engine has had one and is about to say so.
    postponed: bool,
    /// The highest rung that has been reached.
    rung: Option<Act>,
    /// When each act is next due.
    interrupt: Option<Instant>,
    stop_providers: Option<Instant>,
    providers: Option<Instant>,
    engine: Option<Instant>,
}

impl Ladder {
    pub fn new(profile: Profile) -> Self {
        Self { profile, ..Self::default() }
    }

    /// With a relay, the ladder has the rung [`Act::StopProviders`].
    pub fn with_relay(self, has_relay: bool) -> Self {
        Self { has_relay, ..self }
    }

    /// Call it before the first stop request. Nothing cuts the repair and the report of a local run short, so a run
    /// that has begun many changes has to lose its engine sooner.
    pub fn allow_for_changes(&mut self, count: usize) {
        if !self.profile.remote {
            self.profile.settling += SETTLING_PER_CHANGE * count as u32;
        }
    }

    pub fn step(&mut self, input: Input, now: Instant) -> Vec<Act> {
        match input {
            Input::Stop { grace, broadcast } => self.schedule(grace, broadcast, now),
            Input::Escalate if self.rung >= Some(Act::KillProviders) => self.engine = Some(now),
            Input::Escalate if self.has_relay && self.rung < Some(Act::StopProviders) => {
                self.stop_providers = Some(now);
            }
            Input::Escalate => self.providers = Some(now),
            Input::EngineInterrupted => self.heard = true,
            Input::Tick => {}
        }
        let due = |time: Option<Instant>| time.is_some_and(|time| time <= now);
        let kill_engine = due(self.engine) && self.rung < Some(Act::KillEngine);
        let kill_providers = due(self.providers) && self.rung < Some(Act::KillEngine);
        let stop_providers = due(self.stop_providers) && self.rung < Some(Act::StopProviders);
        let later_rung = stop_providers || kill_providers || kill_engine;
        let interrupt = self.rung.is_none() && (due(self.interrupt) || later_rung);
        if kill_providers {
            self.providers = Some(now + SWEEP_AGAIN);
        }
        let rungs = [
            (interrupt, Act::Interrupt),
            (stop_providers, Act::StopProviders),
            (kill_providers, Act::KillProviders),
            (kill_engine, Act::KillEngine),
        ];
        let mut acts = Vec::new();
        for (is_due, act) in rungs {
            if !is_due {
                continue;
            }
            self.rung = self.rung.max(Some(act));
            // A second interrupt would make the engine exit without saving.
            if act != Act::Interrupt || !self.heard {
                acts.push(act);
            }
        }
        acts
    }

    /// When a [`Input::Tick`] is next needed.
    pub fn wake_at(&self) -> Option<Instant> {
        let times = match self.rung {
            None => vec![self.interrupt, self.stop_providers, self.providers, self.engine],
            Some(Act::Interrupt) => vec![self.stop_providers, self.providers, self.engine],
            // The providers are swept again and again.
            Some(Act::StopProviders | Act::KillProviders) => vec![self.providers, self.engine],
            Some(Act::KillEngine) => Vec::new(),
        };
        times.into_iter().flatten().min()
    }

    /// Whether the engine has had an interrupt, from the ladder or from someone else.
    pub fn engine_is_interrupted(&self) -> bool {
        self.heard || self.rung.is_some()
    }

    pub fn rung(&self) -> Option<Act> {
        self.rung
    }

    /// A later request can only bring each kill forward.
    fn schedule(&mut self, grace: Option<Duration>, broadcast: bool, now: Instant) {
        let earlier =
            |old: Option<Instant>, new: Duration| Some(old.map_or(now + new, |old| old.min(now + new)));
        let Some(grace) = grace else {
            self.interrupt = Some(now);
            return;
        };
        // Where every process is signalled, ours would be the second interrupt: wait for the engine's word.
        if broadcast && !self.postponed {
            self.postponed = true;
            self.interrupt = Some(now + (grace / 3).min(seconds(2)));
        } else if !self.postponed {
            self.interrupt = earlier(self.interrupt, (grace / 10).min(Duration::from_millis(250)));
        }
        let usable = grace - self.profile.settling.min(grace / 3);
        let providers = usable - (grace / 2).min(seconds(15));
        let engine = if self.profile.remote { grace + LINGER } else { usable - (grace / 9).min(seconds(5)) };
        if self.has_relay {
            // A provider that heeds a stop answers with what it has made so far, if it is given a moment.
            let time_to_give_up = (grace / 9).min(seconds(10));
            self.stop_providers = earlier(self.stop_providers, providers.saturating_sub(time_to_give_up));
        }
        self.providers = earlier(self.providers, providers);
        self.engine = earlier(self.engine, engine);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn millis(range: std::ops::Range<u64>) -> impl Strategy<Value = Duration> {
        range.prop_map(Duration::from_millis)
    }

    fn input() -> impl Strategy<Value = Input> {
        let stop = (proptest::option::weighted(0.9, millis(0..60_000)), any::<bool>());
        let stop = stop.prop_map(|(grace, broadcast)| Input::Stop { grace, broadcast });
        prop_oneof![4 => stop, 1 => Just(Input::Escalate), 1 => Just(Input::EngineInterrupted), 2 => Just(Input::Tick)]
    }

    /// Plays inputs, each after its pause, to an engine that never ends. Times count from the start.
    fn play(mut ladder: Ladder, inputs: &[(Duration, Input)]) -> Vec<(Duration, Act)> {
        let (start, mut acts) = (Instant::now(), Vec::new());
        let mut now = start;
        for (pause, input) in inputs.iter().chain([&(seconds(300), Input::Tick)]) {
            now += *pause;
            while let Some(wake) = ladder.wake_at().filter(|wake| *wake < now) {
                acts.extend(ladder.step(Input::Tick, wake).into_iter().map(|act| (wake - start, act)));
            }
            acts.extend(ladder.step(*input, now).into_iter().map(|act| (now - start, act)));
        }
        acts
    }

    fn first(acts: &[(Duration, Act)], wanted: Act) -> Option<Duration> {
        acts.iter().find(|(_, act)| *act == wanted).map(|(time, _)| *time)
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn one_interrupt_at_most_and_an_end_by_the_deadline(
            remote: bool,
            has_relay: bool,
            settling in millis(0..20_000),
            inputs in proptest::collection::vec((millis(0..3000), input()), 0..12),
        ) {
            let acts = play(Ladder::new(Profile { remote, settling }).with_relay(has_relay), &inputs);
            let stopped_first = first(&acts, Act::StopProviders).is_some();
            prop_assert!(first(&acts, Act::KillProviders).is_none() || stopped_first == has_relay);
            let interrupts = acts.iter().filter(|(_, act)| *act == Act::Interrupt).count();
            prop_assert!(interrupts <= 1);
            prop_assert!(acts.is_sorted_by_key(|(_, act)| *act));

            let (mut now, mut asked, mut heard) = (Duration::ZERO, false, false);
            for (pause, input) in &inputs {
                now += *pause;
                asked |= matches!(input, Input::Stop { .. } | Input::Escalate);
                heard |= matches!(input, Input::EngineInterrupted);
                prop_assert!(asked || acts.iter().all(|(time, _)| *time >= now));
                prop_assert!(!heard || first(&acts, Act::Interrupt).is_none_or(|time| time <= now));
                if let Input::Stop { grace: Some(grace), .. } = input {
                    let deadline = now + *grace + if remote { LINGER } else { Duration::ZERO };
                    prop_assert!(first(&acts, Act::KillEngine).is_some_and(|time| time <= deadline));
                    prop_assert!(first(&acts, Act::KillProviders).is_some_and(|time| time <= now + *grace));
                }
            }
            prop_assert!(asked || acts.is_empty());
            prop_assert!(!asked || heard || interrupts == 1);
        }
    }

    #[test]
    fn the_default_grace_has_these_times() {
        let times = |remote, broadcast| {
            let stop = |broadcast| (Duration::ZERO, Input::Stop { grace: Some(seconds(9)), broadcast });
            let acts = play(
                Ladder::new(Profile { remote, ..Profile::default() }),
                &[stop(false), stop(broadcast), stop(false)],
            );
            [Act::Interrupt, Act::KillProviders, Act::KillEngine]
                .map(|act| first(&acts, act).unwrap().as_secs_f64())
        };
        assert_eq!(times(false, false), [0.25, 4.5, 8.0]);
        assert_eq!(times(true, false), [0.25, 4.5, 129.0]);
        assert_eq!(times(false, true), [2.0, 4.5, 8.0]);
    }

    #[test]
    fn many_changes_bring_the_kills_of_a_local_run_forward_by_at_most_a_third_of_the_grace() {
        let times = |remote, changes| {
            let mut ladder = Ladder::new(Profile { remote, ..Profile::default() });
            ladder.allow_for_changes(changes);
            let acts =
                play(ladder, &[(Duration::ZERO, Input::Stop { grace: Some(seconds(9)), broadcast: false })]);
            [Act::KillProviders, Act::KillEngine].map(|act| first(&acts, act).unwrap().as_secs_f64())
        };
        assert_eq!(times(false, 100_000), [2.5, 6.0]);
        assert_eq!(times(false, 1_000_000), [1.5, 5.0]);
        assert_eq!(times(true, 100_000), [4.5, 129.0]);
    }

    #[test]
    fn behind_a_relay_providers_hear_of_a_stop_shortly_before_they_are_killed() {
        let times = |grace| {
            let stop = Input::Stop { grace: Some(seconds(grace)), broadcast: false };
            let acts = play(Ladder::default().with_relay(true), &[(Duration::ZERO, stop)]);
            [Act::StopProviders, Act::KillProviders].map(|act| first(&acts, act).unwrap().as_secs_f64())
        };
        assert_eq!(times(9), [3.5, 4.5]);
        assert_eq!(times(120), [95.0, 105.0]);
    }
}
