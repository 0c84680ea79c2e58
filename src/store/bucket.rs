//! The five requests that tfbelay makes of a store, all below one state's prefix. Each has a time
//! limit, and an error that holds no secret.

use super::{
    address::Address,
    clouds::{self, Client},
    error::{Error, Fault},
    failure::{self, Access},
    settings::Settings,
};
use crate::sys::files;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use object_store::{ObjectStore, ObjectStoreExt, PutMode, local::LocalFileSystem, path::Path as ObjectPath};
use parking_lot::Mutex;
use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

const TIME_LIMIT: Duration = Duration::from_secs(30);
const LARGEST_OBJECT: (u64, &str) = (8 << 20, "8 MiB");
const MOST_OBJECTS: (usize, &str) = (200_000, "200,000 objects");

pub struct Bucket {
    client: Arc<Client>,
    address: Address,
    /// The state's name, which is also the last part of `prefix`.
    state: String,
    prefix: ObjectPath,
    /// The kinds of request that have succeeded.
    allowed: Mutex<BTreeSet<Access>>,
}

/// An object in a listing. Its name is relative to the state's prefix.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub name: String,
    pub size: u64,
    /// By the store's clock.
    pub written: SystemTime,
}

impl Bucket {
    pub async fn connect(address: Address, settings: &Settings, state: &str) -> Result<Self, Error> {
        let client = match &address {
            Address::Bucket(bucket) => clouds::connect(bucket, settings).await?,
            Address::Directory(_) => Client::new(LocalFileSystem::new().with_fsync(true)),
        };
        Self::new(Arc::new(client), address, state)
    }

    /// The same state's part of another prefix in the same bucket.
    pub fn at(&self, address: Address) -> Result<Self, Error> {
        Self::new(self.client.clone(), address, &self.state)
    }

    fn new(client: Arc<Client>, address: Address, state: &str) -> Result<Self, Error> {
        let base = match &address {
            Address::Bucket(bucket) => bucket.prefix.clone(),
            Address::Directory(path) => directory_prefix(path)?,
        };
        Ok(Self {
            client,
            prefix: base.join(state),
            address,
            state: state.to_owned(),
            allowed: Mutex::default(),
        })
    }

    pub fn url(&self) -> String {
        self.address.to_string()
    }

    /// The name within the whole store. A piece is valid only under the one that it was written to.
    pub fn full_name(&self, name: &str) -> String {
        format!("{}/{name}", self.state)
    }

    pub fn unreadable(&self, name: &str, fault: Fault) -> Error {
        Error::Unreadable { object: format!("{}/{}", self.address, self.full_name(name)), fault }
    }

    /// A shared directory's times may come from the clock of whichever machine wrote the file.
    pub fn has_own_clock(&self) -> bool {
        matches!(self.address, Address::Bucket(_))
    }

    /// Writes the object only if there is none of that name. Returns whether it did.
    pub async fn create(&self, name: &str, bytes: Bytes) -> Result<bool, Error> {
        if let Some(file) = self.file(name) {
            files::create_private_dir(files::directory_of(&file))
                .map_err(|error| self.explain(Access::Write, &error))?;
        }
        let path = self.path(name);
        let request = async {
            match self.client.objects.put_opts(&path, bytes.into(), PutMode::Create.into()).await {
                Err(object_store::Error::AlreadyExists { .. }) => Ok(false),
                result => result.map(|_| true),
            }
        };
        self.limited(Access::Write, request).await
    }

    pub async fn read(&self, name: &str) -> Result<Option<Bytes>, Error> {
        let path = self.path(name);
        let request = async { unless_absent(self.client.objects.get(&path).await) };
        let Some(object) = self.limited(Access::Read, request).await? else { return Ok(None) };
        if object.meta.size > LARGEST_OBJECT.0 {
            return Err(self.unreadable(name, Fault::TooLarge(LARGEST_OBJECT.1)));
        }
        self.limited(Access::Read, object.bytes()).await.map(Some)
    }

    /// When the object was written, by the store's clock. `None` if there is none.
    pub async fn written(&self, name: &str) -> Result<Option<SystemTime>, Error> {
        let path = self.path(name);
        let found = self
            .limited(Access::Read, async { unless_absent(self.client.objects.head(&path).await) })
            .await?;
        Ok(found.map(|object| object.last_modified.into()))
    }

    /// Everything below a folder, at any depth. The empty name is the state's whole prefix.
    pub async fn list(&self, folder: &str) -> Result<Vec<Entry>, Error> {
        let listing = self.client.objects.list(Some(&self.path(folder))).take(MOST_OBJECTS.0 + 1);
        let objects: Vec<_> = self.limited(Access::List, listing.try_collect()).await?;
        if objects.len() > MOST_OBJECTS.0 {
            return Err(self.unreadable(folder, Fault::TooLarge(MOST_OBJECTS.1)));
        }
        let entries = objects.into_iter().filter_map(|object| {
            let name = ObjectPath::from_iter(object.location.prefix_match(&self.prefix)?).into();
            Some(Entry { name, size: object.size, written: object.last_modified.into() })
        });
        Ok(entries.collect())
    }

    /// An object that is already gone is no error.
    pub async fn delete(&self, names: &[String]) -> Result<(), Error> {
        for batch in names.chunks(256) {
            let results =
                self.client.delete(batch.iter().map(|name| self.path(name)).collect()).map(unless_absent);
            self.limited(Access::Delete, results.try_collect::<Vec<_>>()).await?;
        }
        Ok(())
    }

    /// A directory, unlike a bucket, keeps empty folders, and the files of writes that were killed.
    /// This removes a folder that is no longer needed, and the empty ones above it.
    pub fn tidy(&self, folder: &str) {
        let (Some(folder), Address::Directory(top)) = (self.file(folder), &self.address) else { return };
        for unfinished in files::names_in(&folder).iter().filter(|name| name.contains('#')) {
            let _ = fs::remove_file(folder.join(unfinished));
        }
        for empty in folder.ancestors().take_while(|path| path != top) {
            let _ = fs::remove_dir(empty);
        }
    }

    fn file(&self, name: &str) -> Option<PathBuf> {
        match &self.address {
            Address::Directory(top) => Some(top.join(&self.state).join(name)),
            Address::Bucket(_) => None,
        }
    }

    fn path(&self, name: &str) -> ObjectPath {
        self.prefix.parts().chain(ObjectPath::from(name).parts()).collect()
    }

    async fn limited<T>(
        &self,
        access: Access,
        request: impl Future<Output = object_store::Result<T>>,
    ) -> Result<T, Error> {
        let result = tokio::time::timeout(TIME_LIMIT, request).await.map_err(|_| self.no_answer())?;
        let answer = result.map_err(|error| self.explain(access, &error))?;
        self.allowed.lock().insert(access);
        Ok(answer)
    }

    pub fn no_answer(&self) -> Error {
        let cause = "the request timed out".to_owned();
        Error::Failed { store: self.url(), action: "get an answer", cause, is_transient: true }
    }

    fn explain(&self, access: Access, error: &(dyn std::error::Error + 'static)) -> Error {
        failure::explain(error, access, &self.address, &self.allowed.lock())
    }
}

/// The directory itself is made at the first write. A missing parent is more likely a mistake, or a
/// volume that is not mounted.
fn directory_prefix(path: &Path) -> Result<ObjectPath, Error> {
    let wrong = |fault: &str| Error::Settings(format!("the store {} {fault}", path.display()));
    if path.exists() && !path.is_dir() {
        return Err(wrong("is not a directory"));
    }
    if !files::directory_of(path).is_dir() {
        return Err(wrong("is in a directory that does not exist. Mount it or make it"));
    }
    ObjectPath::from_absolute_path(path).map_err(|_| wrong("has an unusable path"))
}

fn unless_absent<T>(result: object_store::Result<T>) -> object_store::Result<Option<T>> {
    match result {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        result => result.map(Some),
    }
}
