//! Gets the keys of the identity that a [`Chain`] describes.

use super::{
    chain::{Chain, Origin, Role, Token},
    sts::Sts,
};
use crate::store::{
    clouds::{
        credentials::{self, Source},
        network::Network,
    },
    settings::Settings,
};
use reqsign_aws_v4::{Credential, ECSCredentialProvider, IMDSv2CredentialProvider, SSOCredentialProvider};
use reqsign_core::{Context, Error, ProvideCredential, Result};
use std::fmt;

/// Each step keeps its own keys until they expire, as the engine's does. So a role can be assumed again
/// long after the job's identity token has expired.
pub fn of(chain: Chain, sts: &Sts, settings: &Settings, network: &Network) -> Source<Credential> {
    let context = credentials::context(&with_variables_for(&chain.origin, settings), network);
    let mut source = Source::new(Step::First { origin: chain.origin, sts: sts.clone(), context });
    for role in chain.roles {
        source = Source::new(Step::Assume { role, sts: sts.clone(), caller: source });
    }
    source
}

/// reqsign's sources take their settings from variables.
fn with_variables_for(origin: &Origin, settings: &Settings) -> Settings {
    let config_file = match origin {
        Origin::SingleSignOn { config_file, .. } => Some(config_file.display().to_string()),
        _ => None,
    };
    let overrides = [
        ("AWS_CONFIG_FILE", config_file),
        ("AWS_EC2_METADATA_DISABLED", settings.is_on("skip_metadata_api_check", &[]).then(|| "true".into())),
        ("AWS_EC2_METADATA_SERVICE_ENDPOINT", settings.text("ec2_metadata_service_endpoint", &[])),
        ("AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE", settings.text("ec2_metadata_service_endpoint_mode", &[])),
    ];
    let mut settings = settings.clone();
    for (name, value) in overrides {
        settings.variables.extend(value.map(|value| (name.to_owned(), value)));
    }
    // With both, the engine takes the relative one, and reqsign the full one.
    if settings.variables.contains_key("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI") {
        settings.variables.remove("AWS_CONTAINER_CREDENTIALS_FULL_URI");
    }
    settings
}

enum Step {
    First { origin: Origin, sts: Sts, context: Context },
    Assume { role: Role, sts: Sts, caller: Source<Credential> },
}

impl ProvideCredential for Step {
    type Credential = Credential;

    async fn provide_credential(&self, context: &Context) -> Result<Option<Credential>> {
        match self {
            Self::First { origin, sts, context } => first_keys(origin, sts, context).await,
            Self::Assume { role, sts, caller } => {
                sts.assume_role(context, role, &caller.get(context).await?).await.map(Some)
            }
        }
    }
}

impl fmt::Debug for Step {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("Step(hidden)")
    }
}

async fn first_keys(origin: &Origin, sts: &Sts, context: &Context) -> Result<Option<Credential>> {
    match origin {
        Origin::Keys(keys) => Ok(Some(keys.clone())),
        Origin::WebIdentity { role, token } => {
            let token = match token {
                Token::Text(token) => token.clone(),
                Token::File(path) => context.file_read_as_string(&path.to_string_lossy()).await?,
            };
            sts.assume_role_with_token(context, role, token.trim()).await.map(Some)
        }
        Origin::Process(command) => keys_from_process(context, command).await.map(Some),
        Origin::SingleSignOn { profile, .. } => {
            SSOCredentialProvider::new().with_profile(profile).provide_credential(context).await
        }
        Origin::Container => ECSCredentialProvider::new().provide_credential(context).await,
        Origin::Ec2Instance => {
            let found =
                IMDSv2CredentialProvider::new().with_imdsv1_fallback().provide_credential(context).await;
            // Most likely this is no EC2 instance, and waiting would not make it one.
            found.map_err(|error| Error::credential_invalid(format!("no credentials were found ({error})")))
        }
    }
}

/// The engine gives the command to a shell, and reqsign does not.
async fn keys_from_process(context: &Context, command: &str) -> Result<Credential> {
    let output = context.command_execute("sh", &["-c", command]).await?;
    let answer: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
    let field = |name: &str| answer[name].as_str().filter(|text| !text.is_empty()).map(str::to_owned);
    match (output.success(), field("AccessKeyId"), field("SecretAccessKey")) {
        (true, Some(access_key_id), Some(secret_access_key)) => Ok(Credential {
            access_key_id,
            secret_access_key,
            session_token: field("SessionToken"),
            expires_in: field("Expiration").and_then(|time| time.parse().ok()),
        }),
        _ => Err(Error::credential_invalid(format!(
            "the profile's credential_process gave no keys, and exited with {}",
            output.status
        ))),
    }
}
