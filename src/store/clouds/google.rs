//! Google Cloud Storage, as the `gcs` backend reaches it.

use super::{
    Client, SetupError,
    credentials::{self, Source},
    endpoint_url,
    network::Network,
    retries,
    trust::Trust,
};
use crate::store::{address::BucketAddress, settings::Settings};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::HeaderValue;
use object_store::gcp::{GcpCredential, GoogleCloudStorageBuilder};
use reqsign_core::{Context, ProvideCredential};
use reqsign_google::{
    Credential, DefaultCredentialProvider, FileCredentialProvider,
    ServiceAccountImpersonationCredentialProvider, ServiceAccountImpersonationGrant,
    ServiceAccountTokenCredentialProvider, StaticCredentialProvider, TokenCredentialProvider,
};
use ring::digest;
use std::fs;

const STORAGE_SCOPE: &str = "https://www.googleapis.com/auth/devstorage.read_write";

pub fn connect(address: &BucketAddress, settings: &Settings) -> Result<Client, SetupError> {
    let mut network = Network::new(settings, Trust::System)?;
    let context = credentials::context(settings, &network);
    let source = with_impersonation(Source::new(AsToken(first_source(settings, &context))), settings);
    let convert = |found: Credential| Some(GcpCredential { bearer: found.token?.access_token });

    if settings.kind == "gcs" {
        encrypt_as_the_state(&mut network, address, settings)?;
    }
    let mut builder = GoogleCloudStorageBuilder::new()
        .with_bucket_name(&address.bucket)
        .with_credentials(source.for_store(context, convert))
        .with_http_connector(network)
        .with_retry(retries());
    let variables = ["GOOGLE_BACKEND_STORAGE_CUSTOM_ENDPOINT", "GOOGLE_STORAGE_CUSTOM_ENDPOINT"];
    let endpoint = address.parameters.get("endpoint").cloned();
    if let Some(endpoint) = endpoint.or_else(|| settings.text("storage_custom_endpoint", &variables)) {
        // The backend's endpoint has the path of the JSON API. The XML API is at the same host's root.
        builder = builder.with_base_url(&endpoint_url(&endpoint)?.origin().ascii_serialization());
    }
    Ok(Client::new(builder.build()?))
}

/// Whoever needs a key to read the state must need it to read the store.
fn encrypt_as_the_state(
    network: &mut Network,
    address: &BucketAddress,
    settings: &Settings,
) -> Result<(), SetupError> {
    if let Some(path_or_key) = settings.text("encryption_key", &["GOOGLE_ENCRYPTION_KEY"]) {
        let text = fs::read_to_string(settings.path(&path_or_key)).unwrap_or(path_or_key);
        let key =
            BASE64_STANDARD.decode(text.trim()).map_err(|_| "the backend's encryption_key is not base64")?;
        let checksum = BASE64_STANDARD.encode(digest::digest(&digest::SHA256, &key));
        let mut secret = HeaderValue::try_from(text.trim())?;
        secret.set_sensitive(true);
        let headers = &mut network.read_headers;
        headers.insert("x-goog-encryption-algorithm", HeaderValue::from_static("AES256"));
        headers.insert("x-goog-encryption-key", secret);
        headers.insert("x-goog-encryption-key-sha256", checksum.try_into()?);
        network.write_headers = headers.clone();
    } else if let Some(name) = settings.text("kms_encryption_key", &["GOOGLE_KMS_ENCRYPTION_KEY"])
        // Such a key serves only buckets in its own location.
        && settings.text("bucket", &[]).as_ref() == Some(&address.bucket)
    {
        network.write_headers.insert("x-goog-encryption-kms-key-name", name.try_into()?);
    }
    Ok(())
}

fn first_source(settings: &Settings, context: &Context) -> Source<Credential> {
    if let Some(token) = settings.text("access_token", &["GOOGLE_OAUTH_ACCESS_TOKEN"]) {
        return Source::new(TokenCredentialProvider::new(token));
    }
    match settings.text("credentials", &["GOOGLE_BACKEND_CREDENTIALS", "GOOGLE_CREDENTIALS"]) {
        Some(json) if json.contains('{') => Source::new(StaticCredentialProvider::new(json)),
        Some(path) => {
            Source::new(FileCredentialProvider::new(context.expand_home_dir(&path).unwrap_or(path)))
        }
        None => Source::new(DefaultCredentialProvider::new()),
    }
}

fn with_impersonation(source: Source<Credential>, settings: &Settings) -> Source<Credential> {
    let variables = ["GOOGLE_BACKEND_IMPERSONATE_SERVICE_ACCOUNT", "GOOGLE_IMPERSONATE_SERVICE_ACCOUNT"];
    let Some(account) = settings.text("impersonate_service_account", &variables) else { return source };
    let grant = ServiceAccountImpersonationGrant::new(account, [STORAGE_SCOPE])
        .with_delegates(settings.list("impersonate_service_account_delegates"));
    Source::new(ServiceAccountImpersonationCredentialProvider::new(source, grant))
}

/// Exchanges a service account's key for a token. Every other source gives a token already.
#[derive(Debug)]
struct AsToken(Source<Credential>);

impl ProvideCredential for AsToken {
    type Credential = Credential;

    async fn provide_credential(&self, context: &Context) -> reqsign_core::Result<Option<Credential>> {
        match self.0.get(context).await? {
            Credential { token: None, service_account: Some(account), .. } => {
                ServiceAccountTokenCredentialProvider::new(account).provide_credential(context).await
            }
            found => Ok(Some(found)),
        }
    }
}
