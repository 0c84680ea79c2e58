//! S3, as the `s3` backend reaches it.

mod chain;
mod endpoints;
mod profiles;
mod sources;
mod sts;

use super::{Client, SetupError, credentials, network::Network, retries, trust::Trust};
use crate::store::{address::BucketAddress, settings::Settings};
use chain::Chain;
use endpoints::Endpoints;
use http::HeaderMap;
use object_store::{
    ClientOptions,
    aws::{AmazonS3Builder, AwsCredential, Checksum},
};
use profiles::{Profile, Profiles};
use reqsign_aws_v4::Credential;

pub fn connect(address: &BucketAddress, settings: &Settings) -> Result<Client, SetupError> {
    let profiles = Profiles::read(settings);
    let network = Network::new(settings, trust(settings, profiles.selected())?)?;
    let endpoints = Endpoints { address, settings, profiles: &profiles };
    let source = sources::of(Chain::choose(settings, &profiles)?, &endpoints.sts()?, settings, &network);
    let convert = |found: Credential| {
        let Credential { access_key_id: key_id, secret_access_key: secret_key, session_token: token, .. } =
            found;
        Some(AwsCredential { key_id, secret_key, token })
    };

    let mut builder = AmazonS3Builder::new()
        .with_bucket_name(&address.bucket)
        .with_region(endpoints.region())
        // With this style, object_store takes the endpoint for the bucket's own URL and adds nothing to it.
        .with_virtual_hosted_style_request(true)
        .with_endpoint(endpoints.bucket_url()?)
        .with_credentials(source.for_store(credentials::context(settings, &network), convert))
        .with_http_connector(network)
        .with_retry(retries());
    // A bucket with Object Lock refuses a write without a checksum.
    if endpoints.takes_checksums() {
        builder = builder.with_checksum_algorithm(Checksum::SHA256);
    }
    if settings.text("bucket", &[]).as_ref() == Some(&address.bucket) {
        builder = with_acl(with_encryption(builder, settings)?, settings)?;
    }
    Ok(Client::new(builder.build()?))
}

fn trust(settings: &Settings, profile: &Profile) -> Result<Trust, SetupError> {
    if settings.is_on("insecure", &[]) {
        return Ok(Trust::Anyone);
    }
    match settings.text("custom_ca_bundle", &["AWS_CA_BUNDLE"]).or_else(|| profile.get("ca_bundle")) {
        Some(bundle) => Trust::in_bundle(&settings.path(&bundle)),
        None => Ok(Trust::System),
    }
}

/// A bucket's policy may refuse any object that is not encrypted as the state is.
fn with_encryption(builder: AmazonS3Builder, settings: &Settings) -> Result<AmazonS3Builder, SetupError> {
    if !settings.is_on("encrypt", &[]) {
        return Ok(builder);
    }
    if let Some(key) = settings.text("kms_key_id", &[]) {
        return Ok(builder.with_sse_kms_encryption(key));
    }
    if let Some(key) = settings.text("sse_customer_key", &["AWS_SSE_CUSTOMER_KEY"]) {
        return Ok(builder.with_ssec_encryption(key));
    }
    Ok(builder.with_config("aws_server_side_encryption".parse()?, "AES256"))
}

/// A bucket in another account may refuse any object that is not given to its owner.
fn with_acl(builder: AmazonS3Builder, settings: &Settings) -> Result<AmazonS3Builder, SetupError> {
    let Some(acl) = settings.text("acl", &[]) else { return Ok(builder) };
    let mut headers = HeaderMap::new();
    headers.insert("x-amz-acl", acl.try_into()?);
    Ok(builder.with_client_options(ClientOptions::new().with_default_headers(headers)))
}
