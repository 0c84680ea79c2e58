//! Deletes blobs one by one. object_store uses a batch, which needs the right to write to the container itself.

use crate::store::clouds::network::Network;
use futures_util::{StreamExt, stream, stream::BoxStream};
use object_store::{
    Error, Result,
    azure::{AzureAuthorizer, AzureCredentialProvider},
    client::{HttpRequestBody, HttpService},
    path::Path as ObjectPath,
};
use url::Url;

const DELETES_AT_ONCE: usize = 16;

pub struct Deleter {
    pub network: Network,
    pub credentials: AzureCredentialProvider,
    pub account: String,
    pub endpoint: Url,
    pub container: String,
}

impl Deleter {
    pub fn delete_all(&self, paths: Vec<ObjectPath>) -> BoxStream<'_, Result<ObjectPath>> {
        stream::iter(paths).map(|path| self.delete(path)).buffered(DELETES_AT_ONCE).boxed()
    }

    /// A blob that is already gone is no error.
    async fn delete(&self, path: ObjectPath) -> Result<ObjectPath> {
        let mut url = self.endpoint.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().push(&self.container).extend(path.parts());
        }
        let mut request =
            http::Request::delete(url.as_str()).body(HttpRequestBody::empty()).map_err(failed)?;
        let credential = self.credentials.get_credential().await?;
        AzureAuthorizer::new(&credential, &self.account).try_authorize(&mut request)?;
        match self.network.call(request).await.map_err(failed)?.status().as_u16() {
            200..300 | 404 => Ok(path),
            status => Err(Error::Generic { store: "Azure", source: format!("HTTP {status}").into() }),
        }
    }
}

fn failed(error: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::Generic { store: "Azure", source: Box::new(error) }
}
