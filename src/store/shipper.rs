//! The task that writes a run's pieces, one at a time, as the rules of the lease direct.

use super::{
    connection::Store,
    error::Error,
    layout,
    lease::{self, Answer, Request, Standing},
    mirror::is_bulk,
    patience::{self, LONGEST_OUTAGE},
    piece::{self, Change, Header, Status},
    shared::Shared,
};
use crate::sys::clock;
use bytes::Bytes;
use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};
use tokio::time::{sleep, timeout};

/// How long a change that nobody waits for may stay unsent. Changes in that time share one piece.
const GATHER_FOR: Duration = Duration::from_millis(500);
/// A larger file takes several pieces. Each renews the lease, so a slow upload does not lose it.
const PIECE_BYTES: u64 = 1 << 20;
/// Between a failed write and the next try.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// A gateway that is starting up can also say that there is no bucket, so that counts only this often in a row.
const TIMES_WITHOUT_BUCKET: u32 = 5;

pub(super) struct Shipper {
    store: Store,
    id: String,
    writer: u64,
    shared: Arc<Shared>,
    /// This is the run's own supervisor, and not a job that has taken it over.
    is_first_holder: bool,
    /// When the latest piece that has been looked at was written, by the store's clock.
    last_seen_write: Option<SystemTime>,
}

impl Shipper {
    pub fn new(store: &Store, id: &str, shared: Arc<Shared>) -> Self {
        let is_first_holder = shared.state().lease.next_number() == 0;
        let (store, id, writer) = (store.clone(), id.to_owned(), fastrand::u64(..));
        Self { store, id, writer, shared, is_first_holder, last_seen_write: None }
    }

    pub async fn run(mut self) {
        let result = self.ship().await;
        self.shared.update(|state| {
            if result == Err(Error::Removed) {
                state.lease.withdraw();
            }
            state.last_error = result.err();
            state.ended = true;
        });
    }

    async fn ship(&mut self) -> Result<(), Error> {
        if self.is_first_holder {
            self.start_run().await?;
        }
        loop {
            let (ticket, status, must_write) = self.shared.update(|state| {
                let due =
                    std::mem::take(&mut state.must_renew) || state.lease.renewal_is_due(clock::uptime());
                (state.asked, state.status, due)
            });
            let (changes, everything) = self.take_changes()?;
            let is_final = matches!(status, Status::Released | Status::Closed);
            if must_write || is_final || !changes.is_empty() {
                // Nobody may take the run over while some of it is still to be sent.
                let status = if is_final && !everything { Status::Repairing } else { status };
                self.write(status, &changes).await?;
            }
            self.shared.state().trying_since = None;
            if !everything {
                continue;
            }
            self.shared.update(|state| state.served = ticket);
            if is_final {
                return Ok(());
            }
            let pause = GATHER_FOR.min(self.store.lease / 16);
            let _ = timeout(pause, self.shared.wake_shipper.notified()).await;
        }
    }

    /// Writes piece 0, and tries each kind of request that the run will need.
    async fn start_run(&mut self) -> Result<(), Error> {
        let bucket = self.store.bucket.clone();
        // Deleting comes first, so that nothing is written that could not be removed again.
        let probe = [layout::new_probe()];
        patience::through_an_outage(|| bucket.delete(&probe)).await?;
        let bytes = self.write(Status::Running, &self.take_changes()?.0).await?;

        let name = layout::piece(&self.id, 0);
        let write_again_and_look = || async {
            let (overwrote, written) =
                tokio::join!(bucket.create(&name, bytes.clone()), bucket.written(&name));
            if overwrote? { Err(Error::NotConditional { store: bucket.url() }) } else { written }
        };
        match patience::through_an_outage(write_again_and_look).await {
            Ok(written) => self.last_seen_write = written,
            Err(error) => {
                let _ = self.store.delete_pieces(&self.id, 0..1).await;
                return Err(error);
            }
        }
        Ok(())
    }

    fn take_changes(&self) -> Result<(Vec<Change>, bool), Error> {
        let sends_bulk = self.shared.state().sends_bulk;
        let is_wanted = |name: &str| sends_bulk || !is_bulk(name);
        match &mut *self.shared.mirror.lock() {
            Some(mirror) => Ok(mirror.take_changes(PIECE_BYTES, is_wanted)?),
            None => Ok((Vec::new(), true)),
        }
    }

    /// Stores the next piece and returns its bytes. Once the lease has begun, it never stops trying.
    async fn write(&mut self, status: Status, changes: &[Change]) -> Result<Bytes, Error> {
        let Store { bucket, key, lease: length, .. } = self.store.clone();
        let number = self.shared.state().lease.next_number();
        let name = layout::piece(&self.id, number);
        let header = Header { status, writer: self.writer, lease: length, sealed: key.is_some() };
        let bytes = Bytes::from(piece::encode(&bucket.full_name(&name), &header, changes, key.as_ref()));
        self.shared.state().trying_since.get_or_insert(clock::uptime());

        let mut times_without_bucket = 0;
        loop {
            let sent = clock::uptime();
            let (request, has_begun) =
                self.shared.update(|state| (state.lease.request(sent), state.lease.has_begun()));
            // A request that hangs must leave time for another. The first has credentials to get, too.
            let limit = if has_begun { (length / 4).max(Duration::from_secs(2)) } else { Duration::MAX };
            let answer = timeout(limit, self.send(request, &bytes)).await;
            let answer = answer.unwrap_or_else(|_| Err(bucket.no_answer()));
            let lacks_bucket = matches!(answer, Err(Error::NoBucket { .. }));
            times_without_bucket = if lacks_bucket { times_without_bucket + 1 } else { 0 };
            let is_still_ours = self.shared.state().lease.standing(clock::uptime()) < Standing::Expired;
            if times_without_bucket >= TIMES_WITHOUT_BUCKET && self.is_first_holder && is_still_ours {
                return Err(self.do_without_bucket(number, &bytes).await);
            }
            match answer {
                Ok(answer) => {
                    let now = clock::uptime();
                    let (stored, standing) = self.shared.update(|state| {
                        (state.last_error, state.denials) = (None, 0);
                        (state.lease.answer(answer, sent, now), state.lease.standing(now))
                    });
                    if standing == Standing::Lost {
                        return Err(Error::TakenOver);
                    }
                    if stored {
                        let whole = changes.iter().filter(|change| change.complete);
                        self.shared.state().stored_files.extend(whole.map(|change| change.file.clone()));
                        return Ok(bytes);
                    }
                }
                Err(error) => {
                    self.note_failure(error)?;
                    sleep((length / 64).min(LONGEST_PAUSE)).await;
                }
            }
        }
    }

    /// Returns an error if there is no point in another try.
    fn note_failure(&self, error: Error) -> Result<(), Error> {
        self.shared.update(|state| {
            let may_pass = error.is_transient() && state.trouble() < LONGEST_OUTAGE;
            match error {
                Error::Removed => Err(Error::Removed),
                error if !state.lease.has_begun() && !may_pass => Err(error),
                error => {
                    state.denials = if matches!(error, Error::Denied { .. }) { state.denials + 1 } else { 0 };
                    state.last_error = Some(error);
                    state.failures += 1;
                    Ok(())
                }
            }
        })
    }

    /// Lets the run go on with no lease, as when it has destroyed its own bucket. Should the bucket come back
    /// with the run's pieces, a job could take them over, so this goes on looking. Returns how that has ended.
    async fn do_without_bucket(&self, number: u64, bytes: &Bytes) -> Error {
        self.shared.update(|state| state.lease.withdraw());
        loop {
            sleep((self.store.lease / 64).min(LONGEST_PAUSE)).await;
            match self.remove_what_has_come_back(number, bytes).await {
                Ok(true) => return Error::Removed,
                Ok(false) => {
                    self.shared
                        .update(|state| state.lease.answer(Answer::No, Duration::ZERO, Duration::ZERO));
                    return Error::TakenOver;
                }
                Err(_) => {}
            }
        }
    }

    /// Returns false if another job has claimed the run first.
    async fn remove_what_has_come_back(&self, number: u64, bytes: &Bytes) -> Result<bool, Error> {
        if self.store.list_pieces(&self.id).await?.is_empty() {
            return Ok(true);
        }
        if self.create(number, bytes).await? == Answer::No {
            return Ok(false);
        }
        self.store.delete_pieces(&self.id, 0..number + 1).await.map(|()| true)
    }

    async fn send(&mut self, request: Request, bytes: &Bytes) -> Result<Answer, Error> {
        let bucket = &self.store.bucket;
        match request {
            Request::Create(0) => self.create(0, bytes).await,
            // The clock of a virtual machine may stand still while it is paused. Such a holder believes
            // in its lease, and learns only from this look that its run was finished and deleted.
            Request::Create(number) => {
                let before = layout::piece(&self.id, number - 1);
                let (answer, written) = tokio::join!(self.create(number, bytes), bucket.written(&before));
                match (answer?, written?) {
                    (answer @ (Answer::Yes | Answer::AlreadyOurs), None) => {
                        self.find_who_deleted(number, answer).await
                    }
                    (answer, written) => {
                        self.last_seen_write = written;
                        Ok(answer)
                    }
                }
            }
            Request::Verify(number) => {
                if self.store.list_pieces(&self.id).await?.keys().last() != Some(&number) {
                    return Ok(Answer::No);
                }
                match bucket.written(&layout::piece(&self.id, 0)).await? {
                    Some(_) => Ok(Answer::Yes),
                    None => Ok(self.take_back(number).await),
                }
            }
        }
    }

    /// The piece has been written into a deleted run. Either a rescuer has finished the run, or the bucket is
    /// being emptied, as before it is destroyed. The store's clock shows whether a rescuer had the time.
    async fn find_who_deleted(&self, number: u64, answer: Answer) -> Result<Answer, Error> {
        let bucket = &self.store.bucket;
        let Some(last_seen) = self.last_seen_write.filter(|_| self.is_first_holder && bucket.has_own_clock())
        else {
            return Ok(self.take_back(number).await);
        };
        // Only a piece that was written just now tells the time.
        let (Answer::Yes, Some(now)) = (answer, bucket.written(&layout::piece(&self.id, number)).await?)
        else {
            self.take_back(number).await;
            return Err(bucket.no_answer());
        };
        if !lease::is_too_soon_for_a_claim(last_seen, now, self.store.lease) {
            return Ok(self.take_back(number).await);
        }
        // The run goes on without a lease, so nothing may be left that another job could take over.
        self.store.delete_pieces(&self.id, 0..number + 1).await?;
        Err(Error::Removed)
    }

    /// Deletes a piece that belongs to no run. If that fails, the next job removes it.
    async fn take_back(&self, number: u64) -> Answer {
        let _ = self.store.delete_pieces(&self.id, number..number + 1).await;
        Answer::No
    }

    async fn create(&self, number: u64, bytes: &Bytes) -> Result<Answer, Error> {
        let (bucket, name) = (&self.store.bucket, layout::piece(&self.id, number));
        if bucket.create(&name, bytes.clone()).await? {
            return Ok(Answer::Yes);
        }
        match bucket.read(&name).await? {
            Some(found) if found == bytes => Ok(Answer::AlreadyOurs),
            Some(_) => Ok(Answer::No),
            // S3 refuses a write while another of the same name is under way, and that one may yet fail.
            None => Err(bucket.no_answer()),
        }
    }
}
