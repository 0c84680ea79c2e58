//! One state's part of a store, and the requests that need no lease.

use super::{
    address::Address,
    bucket::Bucket,
    error::{Error, Fault},
    layout::{self, Contents},
    mirror::Catalogue,
    settings::Settings,
};
use crate::rundir::format::seal::Key;
use bytes::Bytes;
use std::{
    path::Path,
    sync::{Arc, LazyLock},
    thread,
    time::Duration,
};
use tokio::runtime::{self, Handle};

pub const DEFAULT_LEASE: Duration = Duration::from_secs(120);

/// One state's part of a store.
#[derive(Clone)]
pub struct Store {
    pub(super) bucket: Arc<Bucket>,
    pub(super) key: Option<Key>,
    pub(super) lease: Duration,
    pub(super) catalogue: Catalogue,
    pub(super) runtime: Handle,
}

pub struct StoreOptions<'a> {
    /// As given to `--store`.
    pub url: &'a str,
    pub lease: Duration,
    /// Where `init` has recorded the backend's settings.
    pub data_dir: &'a Path,
    /// Names the state, and is the same on every machine.
    pub state: &'a str,
    pub catalogue: Catalogue,
}

impl Store {
    /// Checks the URL and the key. It makes no request.
    pub fn open(options: &StoreOptions) -> Result<Self, Error> {
        let key = Key::from_environment().map_err(|error| Error::Settings(error.to_string()))?;
        let settings = Settings::read(options.data_dir);
        let address = Address::resolve(options.url, &settings)?;
        let runtime = RUNTIME.clone()?;
        let bucket = Arc::new(runtime.block_on(Bucket::connect(address, &settings, options.state))?);
        Ok(Self { bucket, key, lease: options.lease, catalogue: options.catalogue, runtime })
    }

    pub fn url(&self) -> String {
        self.bucket.url()
    }

    /// The unfinished runs and the half-applied plans of this state.
    pub fn contents(&self) -> Result<Contents, Error> {
        let contents = Contents::of(self.runtime.block_on(self.bucket.list(""))?);
        match &contents.newer {
            Some(folder) => Err(self.bucket.unreadable(folder, Fault::Newer)),
            None => Ok(contents),
        }
    }

    /// The mark outlasts the run, since the plan's file may turn up again on any machine.
    pub fn mark_plan_spent(&self, digest: &str) -> Result<(), Error> {
        if !layout::is_plain_name(digest) {
            return Ok(());
        }
        self.runtime.block_on(self.bucket.create(&layout::spent_plan(digest), Bytes::new())).map(drop)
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

static RUNTIME: LazyLock<Result<Handle, Error>> = LazyLock::new(|| {
    let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    thread::Builder::new().spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    Ok(handle)
});
