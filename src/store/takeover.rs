//! Looks at another job's stored run, waits until its holder is known to be dead, fetches it, and
//! claims it. All that is fetched is checked first, so a run that cannot be used is left as it is.

use super::{
    connection::Store,
    error::{Error, Fault},
    holding::Holding,
    layout::{self, Pieces},
    lease::Silence,
    mirror,
    piece::{Header, Piece, Status},
};
use crate::{
    report::stored as words,
    sys::{clock, files, flag::Flag, say::say},
};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use std::{
    fs,
    path::Path,
    time::{Duration, Instant, SystemTime},
};

const LARGEST_RUN: (u64, &str) = (8 << 30, "8 GiB");
const SAY_EVERY: Duration = Duration::from_secs(30);
const FETCHES_AT_ONCE: usize = 16;
/// How long another job's repair is waited for.
const LONGEST_REPAIR: Duration = Duration::from_secs(15 * 60);

pub enum Takeover {
    /// The lease is ours, and the run's files are in the given directory.
    Won(Holding),
    /// The run's own supervisor has renewed its lease.
    Alive,
    /// Another job is still repairing it, after a long wait.
    Busy,
    /// It has been finished, or the wait was given up.
    Left,
}

/// Tells the user about a wait, and can end it.
struct Waiter<'a> {
    id: &'a str,
    halt: &'a Flag,
    may_wait: bool,
    said: Option<Instant>,
}

impl Waiter<'_> {
    /// Sleeps for `pause`, and returns whether to go on. `remaining` is the time until the lease
    /// runs out, and `repairing` says that another rescuer holds it.
    fn wait(&mut self, pause: Duration, remaining: Duration, repairing: bool) -> bool {
        if !self.may_wait {
            say("stored-run-not-waited-for", words::not_waited_for(self.id));
            return false;
        }
        if self.said.is_none_or(|said| said.elapsed() >= SAY_EVERY) {
            say(
                "waiting-for-stored-run",
                if repairing { words::being_repaired(self.id) } else { words::waiting(self.id, remaining) },
            );
            self.said = Some(Instant::now());
        }
        !self.halt.wait(pause)
    }
}

/// What one look says of a run that needs something.
pub struct Sighting {
    pub released: bool,
    /// When its last piece was written, by the store's clock.
    pub last_heard: SystemTime,
}

enum Look {
    /// What is left of a finished run, if anything, or a late write into one.
    Leftovers(Pieces),
    Open(Pieces, Header),
}

impl Store {
    /// Fetches a run into `directory` and changes nothing in the store. `None` if it is finished.
    pub fn peek(&self, id: &str, directory: &Path) -> Result<Option<Sighting>, Error> {
        let place = self.place_of(id);
        let Look::Open(pieces, header) = self.ask(async || place.look(id).await)? else { return Ok(None) };
        if !place.fetch_unless_changed(id, &pieces, directory)? {
            return Ok(None);
        }
        Ok(Some(Sighting { released: header.status == Status::Released, last_heard: last_of(&pieces).1 }))
    }

    /// `supervisor_is_dead` is for the run's own machine, which has better proof than silence.
    pub fn take_over(
        &self,
        id: &str,
        directory: &Path,
        supervisor_is_dead: bool,
        may_wait: bool,
    ) -> Result<Takeover, Error> {
        let mut waiter = Waiter { id, halt: &self.halt, may_wait, said: None };
        let began = clock::uptime();
        let mut watched: Option<Silence> = None;
        loop {
            let (pieces, header) = match self.ask(async || self.look(id).await)? {
                Look::Open(pieces, header) => (pieces, header),
                Look::Leftovers(pieces) => {
                    // They harm nobody, so credentials that may only read are no reason to fail.
                    let _ = self.ask(async || self.delete_pieces(id, pieces.keys().copied()).await);
                    return Ok(Takeover::Left);
                }
            };
            let (last, written) = last_of(&pieces);
            let released = header.status == Status::Released;
            let is_free = released || (supervisor_is_dead && header.status == Status::Running);

            if !is_free {
                let silence = match watched {
                    Some(silence) if silence.last == last => silence,
                    Some(_) if header.status == Status::Running => return Ok(Takeover::Alive),
                    Some(_) if clock::uptime() > began + LONGEST_REPAIR => return Ok(Takeover::Busy),
                    Some(_) => Silence::seen(last, Duration::ZERO, clock::uptime()),
                    None => Silence::seen(last, self.ask(async || self.age(written).await)?, clock::uptime()),
                };
                watched = Some(silence);
                let remaining = silence.remaining(header.lease, clock::uptime());
                if !remaining.is_zero() {
                    let pause = time_between_looks(header.lease);
                    if !waiter.wait(pause.min(remaining), remaining, header.status == Status::Repairing) {
                        return Ok(Takeover::Left);
                    }
                    continue;
                }
            }

            if self.fetch_unless_changed(id, &pieces, directory)? {
                let holding = Holding::start(self, id, last + 1, Status::Repairing, None);
                match holding.wait_until_stored() {
                    Ok(()) => return Ok(Takeover::Won(holding)),
                    Err(Error::TakenOver) => {}
                    Err(error) => return Err(error),
                }
            }
            if !waiter.wait(Duration::from_millis(100), Duration::ZERO, true) {
                return Ok(Takeover::Left);
            }
        }
    }

    /// For a job that may only read, and so can neither read the store's clock nor take a run over: whether the run
    /// renews its lease, or ends well. This machine's clock decides only how long that is worth waiting for.
    pub fn shows_life(&self, id: &str) -> Result<bool, Error> {
        let Look::Open(pieces, header) = self.ask(async || self.look(id).await)? else { return Ok(true) };
        if header.status != Status::Running {
            return Ok(false);
        }
        let (last, written) = last_of(&pieces);
        let give_up_at = Instant::now() + header.lease.saturating_sub(written.elapsed().unwrap_or_default());
        let mut waiter = Waiter { id, halt: &self.halt, may_wait: true, said: None };
        loop {
            let remaining = give_up_at.saturating_duration_since(Instant::now());
            if remaining.is_zero() || !waiter.wait(time_between_looks(header.lease), remaining, false) {
                return Ok(false);
            }
            match self.ask(async || self.look(id).await)? {
                Look::Open(pieces, _) if last_of(&pieces).0 == last => {}
                Look::Open(_, latest) => return Ok(latest.status == Status::Running),
                Look::Leftovers(_) => return Ok(true),
            }
        }
    }

    /// Deletes a damaged run that a person has dismissed, unless it is alive. Returns whether it did.
    /// If the last piece is too damaged to give the run's lease, this job's own is waited for.
    pub fn discard(&self, id: &str) -> Result<bool, Error> {
        let mut waiter = Waiter { id, halt: &self.halt, may_wait: true, said: None };
        let pieces = self.ask(async || self.list_pieces(id).await)?;
        let lease = match self.ask(async || self.look(id).await) {
            Ok(Look::Open(_, header)) if header.status == Status::Released => Duration::ZERO,
            Ok(Look::Open(_, header)) => header.lease,
            Err(error) if !error.is_damage() => return Err(error),
            _ => self.lease,
        };
        let (last, written) = last_of(&pieces);
        let silence = Silence::seen(last, self.ask(async || self.age(written).await)?, clock::uptime());
        loop {
            let remaining = silence.remaining(lease, clock::uptime());
            if self.ask(async || self.list_pieces(id).await)? != pieces {
                return Ok(false);
            }
            if remaining.is_zero() {
                return self
                    .ask(async || self.delete_pieces(id, pieces.keys().copied()).await)
                    .map(|()| true);
            }
            if !waiter.wait(remaining.min(Duration::from_secs(1)), remaining, false) {
                return Ok(false);
            }
        }
    }

    async fn look(&self, id: &str) -> Result<Look, Error> {
        let mut pieces = self.list_pieces(id).await?;
        let (name, bytes) = loop {
            if pieces.is_empty() {
                return Ok(Look::Leftovers(pieces));
            }
            let name = layout::piece(id, last_of(&pieces).0);
            if let Some(bytes) = self.bucket.read(&name).await? {
                break (name, bytes);
            }
            // Someone may be deleting the run.
            let earlier = std::mem::replace(&mut pieces, self.list_pieces(id).await?);
            if earlier == pieces {
                return Err(self.bucket.unreadable(&name, Fault::Missing));
            }
        };
        let piece = Piece::decode(&self.bucket.full_name(&name), &bytes);
        let piece = piece.map_err(|fault| self.bucket.unreadable(&name, fault))?;
        // A claim or a renewal that has arrived after its run was deleted.
        let is_stray = pieces.len() == 1
            && !pieces.contains_key(&0)
            && piece.changes(self.key.as_ref()).is_ok_and(|changes| changes.is_empty());
        if is_stray || piece.header.status == Status::Closed {
            return Ok(Look::Leftovers(pieces));
        }
        Ok(Look::Open(pieces, piece.header))
    }

    /// How long ago something was written, by the store's clock. A new object shows what that clock says.
    async fn age(&self, written: SystemTime) -> Result<Duration, Error> {
        if !self.bucket.has_own_clock() {
            return Ok(Duration::ZERO);
        }
        let probe = layout::new_probe();
        self.bucket.create(&probe, Bytes::new()).await?;
        let now = self.bucket.written(&probe).await;
        self.bucket.delete(&[probe]).await?;
        Ok(now?.and_then(|now| now.duration_since(written).ok()).unwrap_or_default())
    }

    /// Returns false if the fetch failed because someone else was finishing the run meanwhile.
    fn fetch_unless_changed(&self, id: &str, pieces: &Pieces, directory: &Path) -> Result<bool, Error> {
        self.ask(async || match self.fetch(id, pieces, directory).await {
            Ok(()) => Ok(true),
            Err(Error::Unreadable { fault: Fault::Missing, .. })
                if self.list_pieces(id).await? != *pieces =>
            {
                Ok(false)
            }
            Err(error) => Err(error),
        })
    }

    async fn fetch(&self, id: &str, pieces: &Pieces, directory: &Path) -> Result<(), Error> {
        let bucket = &self.bucket;
        if let Some(missing) = (0..=last_of(pieces).0).find(|number| !pieces.contains_key(number)) {
            return Err(bucket.unreadable(&layout::piece(id, missing), Fault::Missing));
        }
        if pieces.values().fold(0, |sum: u64, piece| sum.saturating_add(piece.size)) > LARGEST_RUN.0 {
            return Err(bucket.unreadable(&layout::run(id), Fault::TooLarge(LARGEST_RUN.1)));
        }
        for name in files::names_in(directory) {
            fs::remove_file(directory.join(name))?;
        }

        let reads = pieces.values().map(|piece| async move { (&piece.name, bucket.read(&piece.name).await) });
        let mut reads = stream::iter(reads).buffered(FETCHES_AT_ONCE);
        while let Some((name, bytes)) = reads.next().await {
            let unreadable = |fault| bucket.unreadable(name, fault);
            let bytes = bytes?.ok_or_else(|| unreadable(Fault::Missing))?;
            let piece = Piece::decode(&bucket.full_name(name), &bytes).map_err(unreadable)?;
            for change in piece.changes(self.key.as_ref()).map_err(unreadable)? {
                if !mirror::apply(&change, directory)? {
                    return Err(unreadable(Fault::Damaged));
                }
            }
        }
        Ok(())
    }
}

fn time_between_looks(lease: Duration) -> Duration {
    (lease / 16).clamp(Duration::from_millis(100), Duration::from_secs(2))
}

/// The number of the last piece, and when it was written.
fn last_of(pieces: &Pieces) -> (u64, SystemTime) {
    pieces.last_key_value().map_or((0, SystemTime::UNIX_EPOCH), |(number, piece)| (*number, piece.written))
}
