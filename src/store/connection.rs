//! One state's part of a store, and the requests that need no lease.

use super::{
    address::{self, Address},
    bucket::Bucket,
    error::{Error, Fault},
    layout::{self, Contents},
    patience,
    settings::Settings,
};
use crate::{
    rundir::{StateId, format::seal::Key},
    sys::flag::Flag,
};
use bytes::Bytes;
use parking_lot::Mutex;
use std::{
    collections::BTreeSet,
    path::Path,
    sync::{Arc, LazyLock},
    thread,
    time::Duration,
};
use tokio::runtime::{self, Handle};

const DEFAULT_LEASE: Duration = Duration::from_secs(120);

/// One state's part of a store.
#[derive(Clone)]
pub struct Store {
    pub(super) bucket: Arc<Bucket>,
    /// The name of the bucket, or of an Azure storage account. A directory has none.
    pub resource_name: Option<String>,
    former: Option<Arc<FormerPlace>>,
    pub(super) key: Option<Key>,
    pub(super) lease: Duration,
    /// Raised on a stop request, which cuts short every wait for the store.
    pub(super) halt: Flag,
    pub(super) runtime: Handle,
}

/// Where earlier versions put this state's runs. Each is repaired where it is, and no new one goes there.
struct FormerPlace {
    bucket: Arc<Bucket>,
    /// `None` until a listing has succeeded.
    runs: Mutex<Option<BTreeSet<String>>>,
}

impl Store {
    /// Checks the URL and the key. It makes no request of the store.
    pub fn open(
        url: &str,
        lease: Option<Duration>,
        state: &StateId,
        work_dir: &Path,
        data_dir: &Path,
        halt: &Flag,
    ) -> Result<Self, Error> {
        let key = Key::from_environment().map_err(|error| Error::Settings(error.to_string()))?;
        let settings = Settings::read(work_dir, data_dir);
        let address = Address::resolve(url, &settings, &state.workspace)?;
        let former = address.former_auto(&settings).filter(|_| address::is_auto(url));
        let resource_name = match &address {
            Address::Bucket(bucket) => bucket.resource_name(&settings),
            Address::Directory(_) => None,
        };
        let runtime = RUNTIME.clone()?;
        let name = state.name_in_store();
        let connect = Bucket::connect(address, &settings, &name);
        let bucket = runtime.block_on(patience::unless_stopped(halt, connect))?;
        let former = former.map(|address| bucket.at(address)).transpose()?;
        Ok(Self {
            bucket: Arc::new(bucket),
            resource_name,
            former: former
                .map(|bucket| Arc::new(FormerPlace { bucket: bucket.into(), runs: Mutex::default() })),
            key,
            lease: lease.unwrap_or(DEFAULT_LEASE),
            halt: halt.clone(),
            runtime,
        })
    }

    pub fn url(&self) -> String {
        self.bucket.url()
    }

    /// The unfinished runs and the half-applied plans of this state.
    pub fn contents(&self) -> Result<Contents, Error> {
        let Some(former) = &self.former else { return self.ask(async || contents_of(&self.bucket).await) };
        self.ask(async || {
            let (ours, theirs) = tokio::join!(contents_of(&self.bucket), contents_of(&former.bucket));
            let mut contents = ours?;
            match theirs {
                Ok(theirs) => {
                    *former.runs.lock() = Some(theirs.runs.keys().cloned().collect());
                    contents.runs.extend(theirs.runs);
                    contents.spent_plans.extend(theirs.spent_plans);
                }
                // A policy may well keep a workspace out of the prefix that all of them shared.
                Err(Error::Denied { .. }) => {}
                Err(error) => return Err(error),
            }
            Ok(contents)
        })
    }

    /// Whether [`Self::contents`] has covered the store with this URL.
    pub fn has_listed(&self, url: &str) -> bool {
        let is_former =
            |former: &Arc<FormerPlace>| former.bucket.url() == url && former.runs.lock().is_some();
        self.url() == url || self.former.as_ref().is_some_and(is_former)
    }

    /// The part of the store in which [`Self::contents`] has found a run.
    pub fn place_of(&self, id: &str) -> Self {
        match &self.former {
            Some(former) if former.runs.lock().iter().flatten().any(|run| run == id) => {
                Self { bucket: former.bucket.clone(), former: None, ..self.clone() }
            }
            _ => self.clone(),
        }
    }

    /// Makes requests that are safe to repeat. It waits out a short outage, unless there is a stop request.
    pub(super) fn ask<T>(&self, requests: impl AsyncFn() -> Result<T, Error>) -> Result<T, Error> {
        self.runtime
            .block_on(patience::unless_stopped(&self.halt, patience::through_an_outage(|| requests())))
    }

    /// The mark outlasts the run, since the plan's file may turn up again on any machine.
    pub fn mark_plan_spent(&self, digest: &str) -> Result<(), Error> {
        if !layout::is_plain_name(digest) {
            return Ok(());
        }
        self.ask(async || self.bucket.create(&layout::spent_plan(digest), Bytes::new()).await).map(drop)
    }

    pub fn url_of_run(&self, id: &str) -> String {
        format!("{}/{}/", self.url(), self.bucket.full_name(&layout::run(id)))
    }

    pub(super) async fn list_pieces(&self, id: &str) -> Result<layout::Pieces, Error> {
        let listing = self.bucket.list(&layout::run(id)).await?;
        Ok(Contents::of(listing).runs.remove(id).unwrap_or_default())
    }

    /// The last piece goes last. It says that the run is closed, so whoever finds the others half
    /// deleted does not take them for damage.
    pub(super) async fn delete_pieces(
        &self,
        id: &str,
        numbers: impl Iterator<Item = u64>,
    ) -> Result<(), Error> {
        let names: Vec<String> = numbers.map(|number| layout::piece(id, number)).collect();
        let (others, last) = names.split_at(names.len().saturating_sub(1));
        self.bucket.delete(others).await?;
        self.bucket.delete(last).await?;
        self.bucket.tidy(&layout::run(id));
        Ok(())
    }
}

async fn contents_of(bucket: &Bucket) -> Result<Contents, Error> {
    let contents = Contents::of(bucket.list("").await?);
    match &contents.newer {
        Some(folder) => Err(bucket.unreadable(folder, Fault::Newer)),
        None => Ok(contents),
    }
}

static RUNTIME: LazyLock<Result<Handle, Error>> = LazyLock::new(|| {
    let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    thread::Builder::new().spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    Ok(handle)
});
