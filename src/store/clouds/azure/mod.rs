//! Azure Blob Storage, as the `azurerm` backend reaches it.

mod account_key;
mod delete;
mod entra;

use super::{
    Client, SetupError,
    credentials::{self, Source},
    endpoint_url,
    network::Network,
    retries,
    trust::Trust,
};
use crate::store::{address::BucketAddress, settings::Settings};
use account_key::AccountKey;
use bytes::Bytes;
pub use delete::Deleter;
use entra::{Entra, Secret};
use object_store::{
    StaticCredentialProvider,
    azure::{AzureAccessKey, AzureCredential, AzureCredentialProvider, MicrosoftAzureBuilder, split_sas},
};
use reqsign_core::Context;
use std::sync::Arc;

/// The hosts of one of Azure's clouds.
struct Hosts {
    /// What follows `ACCOUNT.blob.`
    storage: String,
    login: String,
    resource_manager: String,
}

pub async fn connect(address: &BucketAddress, settings: &Settings) -> Result<Client, SetupError> {
    let account =
        address.resource_name(settings).ok_or("it needs a storage account. Add ?account=NAME to the URL")?;
    let network = Network::new(settings, Trust::System)?;
    let context = credentials::context(settings, &network);
    let hosts = hosts(settings, &context).await?;
    let usual = format!("{account}.blob.{}", hosts.storage);
    let endpoint = endpoint_url(address.parameters.get("endpoint").unwrap_or(&usual))?;
    let credentials = sign_in(&account, settings, &hosts, context)?;

    let mut builder = MicrosoftAzureBuilder::new()
        .with_account(&account)
        .with_container_name(&address.bucket)
        .with_endpoint(endpoint.to_string())
        .with_credentials(credentials.clone())
        .with_http_connector(network.clone())
        .with_retry(retries());
    if let Some(key) = settings.text("customer_provided_key", &["ARM_CUSTOMER_PROVIDED_KEY"])
        && settings.is_known("customer_provided_key")
    {
        builder = builder.with_encryption_key(key);
    }
    let deleter = Deleter { network, credentials, account, endpoint, container: address.bucket.clone() };
    Ok(Client { objects: Box::new(builder.build()?), deleter: Some(deleter) })
}

/// In the backend's order: a key, a SAS token, and then an identity in Entra ID.
fn sign_in(
    account: &str,
    settings: &Settings,
    hosts: &Hosts,
    context: Context,
) -> Result<AzureCredentialProvider, SetupError> {
    // The backend does not read the variables of Azure's own tools, which may be for another account.
    let is_backends = settings.text("storage_account_name", &[]).as_deref() == Some(account);
    let secret = |name, engines_variable, azures_variable| {
        let for_other_tools = settings.variable(&[azures_variable]).filter(|_| !is_backends);
        settings.text(name, &[engines_variable]).or(for_other_tools)
    };
    if let Some(key) = secret("access_key", "ARM_ACCESS_KEY", "AZURE_STORAGE_KEY") {
        let key = AzureAccessKey::try_new(&key).map_err(|_| "the access key is not base64")?;
        return Ok(Arc::new(StaticCredentialProvider::new(AzureCredential::AccessKey(key))));
    }
    if let Some(token) = secret("sas_token", "ARM_SAS_TOKEN", "AZURE_STORAGE_SAS_TOKEN") {
        let pairs = split_sas(&token).map_err(|_| "the SAS token is not valid")?;
        return Ok(Arc::new(StaticCredentialProvider::new(AzureCredential::SASToken(pairs))));
    }
    let entra = Entra::choose(settings, &hosts.login)?;
    match settings.text("resource_group_name", &[]) {
        Some(group) if is_backends && !settings.is_on("use_azuread_auth", &["ARM_USE_AZUREAD"]) => {
            let lookup = AccountKey {
                entra,
                resource_manager: hosts.resource_manager.clone(),
                subscription: settings.text("subscription_id", &["ARM_SUBSCRIPTION_ID"]),
                group,
                account: account.to_owned(),
            };
            let convert =
                |key: Secret| AzureAccessKey::try_new(&key.text).ok().map(AzureCredential::AccessKey);
            Ok(Source::new(lookup).for_store(context, convert))
        }
        _ => {
            Ok(Source::new(entra).for_store(context, |token| Some(AzureCredential::BearerToken(token.text))))
        }
    }
}

/// A private cloud describes itself.
async fn hosts(settings: &Settings, context: &Context) -> Result<Hosts, SetupError> {
    let hosts = |storage: &str, login: &str, resource_manager: &str| -> Result<Hosts, SetupError> {
        let url = |host| endpoint_url(host).map(|url| url.as_str().trim_end_matches('/').to_owned());
        Ok(Hosts {
            storage: storage.to_owned(),
            login: url(login)?,
            resource_manager: url(resource_manager)?,
        })
    };
    let Some(host) = settings.text("metadata_host", &["ARM_METADATA_HOSTNAME", "ARM_METADATA_HOST"]) else {
        return match settings.text("environment", &["ARM_ENVIRONMENT"]).as_deref() {
            Some("china") => {
                hosts("core.chinacloudapi.cn", "login.chinacloudapi.cn", "management.chinacloudapi.cn")
            }
            Some("usgovernment") => {
                hosts("core.usgovcloudapi.net", "login.microsoftonline.us", "management.usgovcloudapi.net")
            }
            _ => hosts("core.windows.net", "login.microsoftonline.com", "management.azure.com"),
        };
    };
    let url = endpoint_url(&host)?.join("/metadata/endpoints?api-version=2022-09-01")?;
    let request = http::Request::get(url.as_str()).body(Bytes::new())?;
    let answer = credentials::ask(context, "the backend's metadata_host", request).await?;
    let cloud: serde_json::Value = serde_json::from_slice(&answer).unwrap_or_default();
    let field = |pointer| cloud.pointer(pointer).and_then(|value| value.as_str());
    match (field("/suffixes/storage"), field("/authentication/loginEndpoint")) {
        (Some(storage), Some(login)) => hosts(storage, login, field("/resourceManager").unwrap_or(&host)),
        _ => Err("the backend's metadata_host did not describe a cloud".into()),
    }
}
