//! Who may work on a stored run. These are the rules alone, with no clock and no requests.
//!
//! A run is a chain of numbered pieces, and each piece is written only if its name is free. Whoever
//! wrote the last piece holds the lease, and each new piece renews it. A rescuer that has seen a
//! lease's worth of silence writes the next piece itself. From then on the old holder's next write
//! finds its name taken, so the chain has one writer at a time.
//!
//! Times are readings of the local machine's own steady clock. No rule compares two machines' times.

#[cfg(test)]
mod tests;

use std::time::{Duration, SystemTime};

/// What the holder of a lease may do, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Standing {
    /// The run has left the store, so nobody can take it over.
    Unneeded,
    Held,
    /// Half of the lease has gone without a renewal. No new change may start.
    Lapsing,
    /// The lease is about to end, has ended, or has not begun. Nothing may write the state.
    Expired,
    /// Someone else has the run, for good.
    Lost,
}

/// The next thing to ask of the store, for the piece that is being written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Request {
    /// Write this piece if its name is free, and meanwhile see whether the one before is still there.
    Create(u64),
    /// See whether this piece is the last, and then whether piece 0 is still there.
    Verify(u64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Answer {
    /// This request wrote the piece, or the check has passed.
    Yes,
    /// The piece was there already and is ours: the reply to an earlier try was lost.
    AlreadyOurs,
    /// The piece or a later one is someone else's, or the run has been deleted.
    No,
}

#[derive(Clone, Debug)]
pub struct Lease {
    length: Duration,
    /// The number of the piece to write next.
    next: u64,
    /// When the last stored piece was sent. A rescuer's wait cannot have begun before that.
    renewed: Option<Duration>,
    /// When the next piece was first sent.
    first_sent: Option<Duration>,
    /// The next piece is stored and was sent at this time, but it does not count until it is verified.
    unverified: Option<Duration>,
    /// `Lost` or `Unneeded`, which last for good.
    outcome: Option<Standing>,
}

impl Lease {
    /// A new run starts at piece 0. A rescuer starts after the last piece that it has seen.
    pub fn starting_at(next: u64, length: Duration) -> Self {
        Self { length, next, renewed: None, first_sent: None, unverified: None, outcome: None }
    }

    pub fn next_number(&self) -> u64 {
        self.next
    }

    pub fn has_begun(&self) -> bool {
        self.renewed.is_some()
    }

    pub fn standing(&self, now: Duration) -> Standing {
        if let Some(outcome) = self.outcome {
            return outcome;
        }
        match self.renewed {
            Some(renewed) if now < renewed + self.length / 2 => Standing::Held,
            Some(renewed) if now < renewed + self.usable() => Standing::Lapsing,
            _ => Standing::Expired,
        }
    }

    /// The holder leaves the last eighth unused, for clocks that run at different speeds and for a
    /// kill to take effect.
    fn usable(&self) -> Duration {
        self.length * 7 / 8
    }

    /// The run's pieces are gone, and nobody had taken it over before they went.
    pub fn withdraw(&mut self) {
        self.outcome = Some(Standing::Unneeded);
    }

    /// The time from when a lease begins to lapse until it expires.
    pub fn time_to_stop(&self) -> Duration {
        self.usable() - self.length / 2
    }

    /// The time until the lease expires, if it is not renewed.
    pub fn time_left(&self, now: Duration) -> Duration {
        self.renewed.map_or(Duration::ZERO, |renewed| (renewed + self.usable()).saturating_sub(now))
    }

    pub fn renewal_is_due(&self, now: Duration) -> bool {
        self.renewed.is_none_or(|renewed| now >= renewed + self.length / 4)
    }

    pub fn request(&mut self, now: Duration) -> Request {
        self.first_sent.get_or_insert(now);
        if self.unverified.is_some() { Request::Verify(self.next) } else { Request::Create(self.next) }
    }

    /// Takes the answer to a request that was made at `sent`. A request that failed is simply made
    /// again. Returns whether the piece is now stored and has renewed the lease.
    pub fn answer(&mut self, answer: Answer, sent: Duration, now: Duration) -> bool {
        let first_sent = self.first_sent.unwrap_or(sent);
        let stored_after = match (answer, self.unverified.take()) {
            (Answer::No, _) => {
                self.outcome = Some(Standing::Lost);
                return false;
            }
            (_, Some(stored_after)) => return self.renew(stored_after),
            (Answer::Yes, None) => sent,
            (Answer::AlreadyOurs, None) => first_sent,
        };
        // Without a lease, a free name proves nothing: someone may have taken the run over, finished
        // it and deleted its pieces.
        let protected_since = if self.next == 0 { Some(first_sent) } else { self.renewed };
        if protected_since.is_some_and(|since| now < since + self.usable()) {
            return self.renew(stored_after);
        }
        self.unverified = Some(stored_after);
        false
    }

    fn renew(&mut self, sent: Duration) -> bool {
        self.renewed = Some(sent);
        self.first_sent = None;
        self.next += 1;
        true
    }
}

/// The stores give their times in whole seconds, and from more than one server.
const CLOCK_ERROR: Duration = Duration::from_secs(2);

/// Whether a run that was silent between these two times, by the store's clock, cannot have been claimed.
pub fn is_too_soon_for_a_claim(from: SystemTime, until: SystemTime, length: Duration) -> bool {
    until.duration_since(from).unwrap_or_default() + CLOCK_ERROR < length
}

/// How long a run's last piece has been the last, at the least.
#[derive(Clone, Copy, Debug)]
pub struct Silence {
    pub last: u64,
    seen: Duration,
    age_when_seen: Duration,
}

impl Silence {
    /// `age` is the piece's age by the store's own clock, or zero where that is not known. `now` must
    /// be read after the store has answered.
    pub fn seen(last: u64, age: Duration, now: Duration) -> Self {
        Self { last, seen: now, age_when_seen: age.saturating_sub(CLOCK_ERROR) }
    }

    /// The time until the run may be claimed, if its holder's lease has this length.
    pub fn remaining(&self, length: Duration, now: Duration) -> Duration {
        length.saturating_sub(self.age_when_seen + now.saturating_sub(self.seen))
    }
}
