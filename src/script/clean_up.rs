//! Which engine calls a script may still make after a stop request. It has no clock and touches no process.
//!
//! Once its engines have stopped, the script gets SIGTERM, and its traps run. They may destroy what the script
//! made, as they could bare. Those calls are stopped early enough for the ladder to end inside the grace period.

use crate::process::wire::Purpose;
use std::time::{Duration, Instant};

/// The most that is kept back for stopping a clean-up call.
const LONGEST_STOP: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct CleanUp {
    stage: Stage,
    /// When its calls have to be stopped. `None` for a person, who says when.
    ends_at: Option<Instant>,
    /// The stop request interrupted a destroy.
    stopped_a_destroy: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    /// The script has not been told to end, so its calls are ordinary steps and not clean-up.
    #[default]
    NotBegun,
    UnderWay,
    Over,
}

/// Why a call may not start. It completes the sentence "The call was not started: ...".
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refused {
    #[error("the script is being stopped")]
    Stopping,
    #[error("a script that is being stopped may destroy objects, but not apply or test")]
    MayCreate,
    #[error("the stop request has interrupted a destroy, so nothing more is destroyed")]
    DestroyWasStopped,
    #[error("the time for the script's clean-up is over. A longer --grace or --timeout-grace gives it more")]
    TooLate,
}

impl CleanUp {
    /// Whoever cancels a destroy does not want the script to go on to the next one.
    pub fn note_stopped_destroy(&mut self) {
        if self.stage == Stage::NotBegun {
            self.stopped_a_destroy = true;
        }
    }

    pub fn begin(&mut self, leave_at: Option<Instant>, now: Instant) {
        self.stage = Stage::UnderWay;
        self.fit_before(leave_at, now);
    }

    /// A later stop request may have shortened the grace period. It never gives more time.
    pub fn fit_before(&mut self, leave_at: Option<Instant>, now: Instant) {
        let Some(leave_at) = leave_at else { return };
        let ends_at = leave_at - (leave_at.saturating_duration_since(now) / 2).min(LONGEST_STOP);
        self.ends_at = Some(self.ends_at.map_or(ends_at, |earlier| earlier.min(ends_at)));
    }

    pub fn end(&mut self) {
        self.stage = Stage::Over;
    }

    pub fn has_begun(&self) -> bool {
        self.stage != Stage::NotBegun
    }

    pub fn is_under_way(&self) -> bool {
        self.stage == Stage::UnderWay
    }

    pub fn is_due_to_end(&self, now: Instant) -> bool {
        self.is_under_way() && self.ends_at.is_some_and(|at| at <= now)
    }

    pub fn time_left(&self, now: Instant) -> Option<Duration> {
        self.ends_at.map(|at| at.saturating_duration_since(now))
    }

    pub fn admit(&self, purpose: Purpose) -> Result<(), Refused> {
        match (self.stage, purpose) {
            (Stage::NotBegun, _) => Err(Refused::Stopping),
            (_, Purpose::Create) => Err(Refused::MayCreate),
            (_, Purpose::Destroy) if self.stopped_a_destroy => Err(Refused::DestroyWasStopped),
            (Stage::Over, _) => Err(Refused::TooLate),
            (Stage::UnderWay, _) => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn answers(clean_up: &CleanUp) -> [Result<(), Refused>; 3] {
        [Purpose::Create, Purpose::Destroy, Purpose::Other].map(|purpose| clean_up.admit(purpose))
    }

    #[test]
    fn only_a_script_that_is_cleaning_up_may_call_the_engine_and_never_to_create() {
        use Refused::*;
        let mut clean_up = CleanUp::default();
        assert_eq!(answers(&clean_up), [Err(Stopping), Err(Stopping), Err(Stopping)]);
        clean_up.begin(None, Instant::now());
        assert_eq!(answers(&clean_up), [Err(MayCreate), Ok(()), Ok(())]);
        clean_up.end();
        assert_eq!(answers(&clean_up), [Err(MayCreate), Err(TooLate), Err(TooLate)]);

        let mut clean_up = CleanUp::default();
        clean_up.note_stopped_destroy();
        clean_up.begin(None, Instant::now());
        assert_eq!(answers(&clean_up), [Err(MayCreate), Err(DestroyWasStopped), Ok(())]);
    }

    #[test]
    fn time_is_kept_back_for_the_ladder_and_a_later_request_can_only_shorten_the_rest() {
        let (now, mut clean_up) = (Instant::now(), CleanUp::default());
        clean_up.begin(Some(now + 120 * SECOND), now);
        assert_eq!(clean_up.time_left(now), Some(90 * SECOND));
        clean_up.fit_before(Some(now + 120 * SECOND), now + 80 * SECOND);
        assert_eq!(clean_up.time_left(now), Some(90 * SECOND));
        clean_up.fit_before(Some(now + 8 * SECOND), now);
        assert_eq!([3, 4].map(|seconds| clean_up.is_due_to_end(now + seconds * SECOND)), [false, true]);
    }
}
