//! Makes a client for each cloud's buckets, which signs in and connects as that cloud's backend does.
//!
//! object_store makes the requests. Which identity they have is decided here, since no library knows
//! the backends' settings or the order in which the engines try them.

mod aws;
mod azure;
mod credentials;
mod crypto;
mod google;
mod network;
mod proxy;
mod trust;

use super::{
    address::{BucketAddress, Cloud},
    error::Error,
    settings::Settings,
};
use futures_util::{StreamExt, stream, stream::BoxStream};
use object_store::{BackoffConfig, ObjectStore, RetryConfig, path::Path as ObjectPath};
use std::time::Duration;

pub use credentials::SignInFailed;
pub use network::{Rejection, is_certificate_error};

pub struct Client {
    pub objects: Box<dyn ObjectStore>,
    /// Set where object_store's way of deleting needs more permissions than the store should.
    deleter: Option<azure::Deleter>,
}

impl Client {
    pub fn new(objects: impl ObjectStore) -> Self {
        Self { objects: Box::new(objects), deleter: None }
    }

    pub fn delete(&self, paths: Vec<ObjectPath>) -> BoxStream<'_, object_store::Result<ObjectPath>> {
        match &self.deleter {
            Some(deleter) => deleter.delete_all(paths),
            None => self.objects.delete_stream(stream::iter(paths).map(Ok).boxed()),
        }
    }
}

pub async fn connect(address: &BucketAddress, settings: &Settings) -> Result<Client, Error> {
    crate::sys::host::resolve_names_without_plugins();
    let client = match address.cloud {
        Cloud::S3 => aws::connect(address, &settings.for_backend("s3")),
        Cloud::Google => google::connect(address, &settings.for_backend("gcs")),
        Cloud::Azure => azure::connect(address, &settings.for_backend("azurerm")).await,
    };
    client.map_err(|error| Error::Settings(format!("cannot set up the store: {error}")))
}

type SetupError = Box<dyn std::error::Error + Send + Sync>;

/// Enough for a dropped connection. The callers decide how long to wait out a longer outage.
fn retries() -> RetryConfig {
    let backoff = BackoffConfig { max_backoff: Duration::from_secs(1), ..BackoffConfig::default() };
    RetryConfig { backoff, max_retries: 3, retry_timeout: Duration::from_secs(5) }
}

/// Checks an endpoint, to which the backends add https:// if it has no scheme.
fn endpoint_url(endpoint: &str) -> Result<url::Url, SetupError> {
    let whole = if endpoint.contains("://") { endpoint.to_owned() } else { format!("https://{endpoint}") };
    match url::Url::parse(&whole) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        _ => Err("its endpoint is not an http or https URL".into()),
    }
}
