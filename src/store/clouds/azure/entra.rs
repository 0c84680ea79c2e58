//! Gets tokens from Entra ID, as the identity that the `azurerm` backend would choose. reqsign gives tokens
//! only for the blobs, and the backend's default needs one for Azure Resource Manager.

use crate::store::{
    clouds::{SetupError, credentials},
    settings::Settings,
};
use bytes::Bytes;
use reqsign_core::{Context, Error, ProvideCredential, Result, SigningCredential, time::Timestamp};
use serde_json::Value;
use std::{fmt, fs, time::Duration};
use url::Url;

const STORAGE: &str = "https://storage.azure.com";
const METADATA_SERVICE: &str = "http://169.254.169.254/metadata/identity/oauth2/token";
const RENEW_EARLY: Duration = Duration::from_secs(120);
/// For a token that does not say when it expires.
const SHORTEST_LIFE: Duration = Duration::from_secs(300);

pub struct Entra {
    proof: Proof,
    login: String,
    tenant: Option<String>,
    client: Option<String>,
    subscription: Option<String>,
}

/// What shows Entra ID who is asking.
enum Proof {
    ClientSecret(String),
    IdentityToken(String),
    IdentityTokenFile(String),
    AzurePipelines { url: String, bearer: String, connection: String },
    GitHub { url: String, bearer: String },
    ManagedIdentity { url: String },
    Cli,
}

impl Entra {
    pub fn choose(settings: &Settings, login: &str) -> std::result::Result<Self, SetupError> {
        let on_aks = settings.is_on("use_aks_workload_identity", &["ARM_USE_AKS_WORKLOAD_IDENTITY"]);
        let reads_azures_variables = on_aks || settings.kind != "azurerm";
        let azures = |name| settings.variable(&[name]).filter(|_| reads_azures_variables);
        Ok(Self {
            proof: proof(settings, on_aks, azures("AZURE_FEDERATED_TOKEN_FILE"))?,
            login: settings.variable(&["AZURE_AUTHORITY_HOST"]).unwrap_or(login.to_owned()),
            tenant: settings.text("tenant_id", &["ARM_TENANT_ID"]).or(azures("AZURE_TENANT_ID")),
            client: text_or_file(settings, "client_id").or(azures("AZURE_CLIENT_ID")),
            subscription: settings.text("subscription_id", &["ARM_SUBSCRIPTION_ID"]),
        })
    }

    /// Returns the whole answer, for [`Secret::token_in`].
    pub async fn ask_for_token(&self, context: &Context, resource: &str) -> Result<Value> {
        let assertion = match &self.proof {
            Proof::Cli => return self.ask_the_cli(context, resource).await,
            Proof::ManagedIdentity { url } => {
                let mut query = vec![("api-version", "2018-02-01"), ("resource", resource)];
                query.extend(self.client.as_deref().map(|client| ("client_id", client)));
                let request = http::Request::get(with_query(url, &query)?).header("metadata", "true");
                return json_from(context, "the managed identity's service", request.body(Bytes::new())?)
                    .await;
            }
            Proof::ClientSecret(secret) => {
                return self.exchange(context, resource, &[("client_secret", secret)]).await;
            }
            Proof::IdentityToken(token) => token.clone(),
            Proof::IdentityTokenFile(path) => context.file_read_as_string(path).await?.trim().to_owned(),
            Proof::AzurePipelines { url, bearer, connection } => {
                let url = with_query(url, &[("api-version", "7.1"), ("serviceConnectionId", connection)])?;
                let request = http::Request::post(url).header("content-type", "application/json");
                identity_token(context, request.header("content-length", "0"), bearer, "oidcToken").await?
            }
            Proof::GitHub { url, bearer } => {
                let url = with_query(url, &[("audience", "api://AzureADTokenExchange")])?;
                identity_token(context, http::Request::get(url), bearer, "value").await?
            }
        };
        let kind = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";
        self.exchange(context, resource, &[("client_assertion_type", kind), ("client_assertion", &assertion)])
            .await
    }

    async fn exchange(&self, context: &Context, resource: &str, proof: &[(&str, &str)]) -> Result<Value> {
        let (Some(tenant), Some(client)) = (&self.tenant, &self.client) else {
            return Err(Error::config_invalid("tenant_id or client_id is not set"));
        };
        let scope = format!("{resource}/.default");
        let mut fields = vec![("grant_type", "client_credentials"), ("scope", &scope), ("client_id", client)];
        fields.extend(proof);
        let url = format!("{}/{tenant}/oauth2/v2.0/token", self.login.trim_end_matches('/'));
        json_from(context, "Entra ID", credentials::form(&url, fields)?).await
    }

    async fn ask_the_cli(&self, context: &Context, resource: &str) -> Result<Value> {
        let scope = format!("{resource}/.default");
        let mut args = vec!["account", "get-access-token", "--scope", &scope, "--output", "json"];
        // The CLI takes only one of the two.
        match (&self.subscription, &self.tenant) {
            (Some(subscription), _) => args.extend(["--subscription", subscription]),
            (None, Some(tenant)) => args.extend(["--tenant", tenant]),
            (None, None) => {}
        }
        let output = context.command_execute("az", &args).await?;
        if !output.success() {
            return Err(Error::credential_invalid("the Azure CLI gave no token. Run `az login`"));
        }
        Ok(serde_json::from_slice(&output.stdout).unwrap_or_default())
    }
}

/// In the backend's order.
fn proof(
    settings: &Settings,
    on_aks: bool,
    aks_file: Option<String>,
) -> std::result::Result<Proof, SetupError> {
    if setting(settings, "client_certificate_path").or(setting(settings, "client_certificate")).is_some() {
        // Any later way would sign in as someone else.
        return Err("tfbelay cannot sign in to Azure with a client certificate".into());
    }
    if let Some(secret) = text_or_file(settings, "client_secret") {
        return Ok(Proof::ClientSecret(secret));
    }
    if on_aks || settings.is_on("use_oidc", &["ARM_USE_OIDC"]) {
        if let Some(token) = setting(settings, "oidc_token") {
            return Ok(Proof::IdentityToken(token));
        }
        if let Some(path) = setting(settings, "oidc_token_file_path").or(aks_file) {
            return Ok(Proof::IdentityTokenFile(path));
        }
        let urls = ["ARM_OIDC_REQUEST_URL", "ACTIONS_ID_TOKEN_REQUEST_URL", "SYSTEM_OIDCREQUESTURI"];
        let bearers = ["ARM_OIDC_REQUEST_TOKEN", "ACTIONS_ID_TOKEN_REQUEST_TOKEN", "SYSTEM_ACCESSTOKEN"];
        let connections = [
            "ARM_ADO_PIPELINE_SERVICE_CONNECTION_ID",
            "ARM_OIDC_AZURE_SERVICE_CONNECTION_ID",
            "AZURESUBSCRIPTION_SERVICE_CONNECTION_ID",
        ];
        if let Some(url) = settings.text("oidc_request_url", &urls)
            && let Some(bearer) = settings.text("oidc_request_token", &bearers)
        {
            return Ok(match settings.text("ado_pipeline_service_connection_id", &connections) {
                Some(connection) => Proof::AzurePipelines { url, bearer, connection },
                None => Proof::GitHub { url, bearer },
            });
        }
    }
    if settings.is_on("use_msi", &["ARM_USE_MSI"]) {
        let url = setting(settings, "msi_endpoint").unwrap_or(METADATA_SERVICE.to_owned());
        return Ok(Proof::ManagedIdentity { url });
    }
    Ok(Proof::Cli)
}

/// A setting, or else its variable `ARM_NAME`.
fn setting(settings: &Settings, name: &str) -> Option<String> {
    settings.text(name, &[&format!("ARM_{}", name.to_uppercase())])
}

/// The backend takes some settings either as `NAME` or from the file in `NAME_file_path`.
fn text_or_file(settings: &Settings, name: &str) -> Option<String> {
    setting(settings, name).or_else(|| {
        let path = settings.path(&setting(settings, &format!("{name}_file_path"))?);
        Some(fs::read_to_string(path).ok()?.trim().to_owned())
    })
}

/// Adds the parameters that the URL does not have already.
fn with_query(url: &str, parameters: &[(&str, &str)]) -> Result<String> {
    let mut url = Url::parse(url).map_err(|_| Error::config_invalid("a URL for signing in is not valid"))?;
    for (name, value) in parameters {
        if url.query_pairs().all(|(present, _)| present != *name) {
            url.query_pairs_mut().append_pair(name, value);
        }
    }
    Ok(url.into())
}

/// Asks the CI system for the job's identity token, which is in `field` of its answer.
async fn identity_token(
    context: &Context,
    request: http::request::Builder,
    bearer: &str,
    field: &str,
) -> Result<String> {
    let request = request.header("authorization", format!("Bearer {bearer}")).body(Bytes::new())?;
    let answer = json_from(context, "the request for the job's identity token", request).await?;
    answer[field]
        .as_str()
        .map(str::to_owned)
        .ok_or_else(|| Error::unexpected("the job got no identity token"))
}

pub async fn json_from(context: &Context, service: &str, request: http::Request<Bytes>) -> Result<Value> {
    Ok(serde_json::from_slice(&credentials::ask(context, service, request).await?).unwrap_or_default())
}

/// Gives tokens for the blobs themselves.
impl ProvideCredential for Entra {
    type Credential = Secret;

    async fn provide_credential(&self, context: &Context) -> Result<Option<Secret>> {
        Secret::token_in(&self.ask_for_token(context, STORAGE).await?).map(Some)
    }
}

impl fmt::Debug for Entra {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("Entra(hidden)")
    }
}

/// A token, or an account's key.
#[derive(Clone)]
pub struct Secret {
    pub text: String,
    pub expires: Option<Timestamp>,
}

impl Secret {
    /// Entra ID, the managed identity's service and the CLI each spell the fields in their own way.
    pub fn token_in(answer: &Value) -> Result<Self> {
        let text = answer["access_token"].as_str().or(answer["accessToken"].as_str());
        let text = text.ok_or_else(|| Error::unexpected("signing in gave no token"))?.to_owned();
        let seconds = |name: &str| answer[name].as_u64().or_else(|| answer[name].as_str()?.parse().ok());
        let expires = match seconds("expires_on") {
            Some(second) => Timestamp::from_second(second as i64)?,
            None => Timestamp::now()
                .saturating_add(seconds("expires_in").map_or(SHORTEST_LIFE, Duration::from_secs)),
        };
        Ok(Self { text, expires: Some(expires) })
    }
}

impl SigningCredential for Secret {
    fn is_valid(&self) -> bool {
        self.is_valid_at(Timestamp::now() + RENEW_EARLY)
    }

    fn is_valid_at(&self, time: Timestamp) -> bool {
        self.expires.is_none_or(|expires| expires > time)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("Secret(hidden)")
    }
}
