//! Decides which identity the `s3` backend signs in as. It makes no request.
//!
//! The engine picks one source and fails if that one does. It never falls through to the next, which
//! could be another identity, and so neither does the store.

use super::profiles::{Profile, Profiles};
use crate::store::{clouds::SetupError, settings::Settings};
use reqsign_aws_v4::Credential;
use std::{collections::BTreeMap, path::PathBuf};

const SESSION_NAME: &str = "tfbelay";

/// Where the first keys come from, and the roles that are then assumed, in order.
pub struct Chain {
    pub origin: Origin,
    pub roles: Vec<Role>,
}

pub enum Origin {
    Keys(Credential),
    WebIdentity {
        role: Role,
        token: Token,
    },
    /// A line for the shell.
    Process(String),
    SingleSignOn {
        profile: String,
        config_file: PathBuf,
    },
    Container,
    Ec2Instance,
}

pub enum Token {
    Text(String),
    /// It is read for each request, since the platform replaces it.
    File(PathBuf),
}

/// The parameters of STS's request, under their names there.
pub type Role = Vec<(String, Option<String>)>;

impl Chain {
    pub fn choose(settings: &Settings, profiles: &Profiles) -> Result<Self, SetupError> {
        let mut chain = Self::before_assume_role(settings, profiles)?;
        let block = settings.block("assume_role");
        if let Some(arn) = block.text("role_arn", &[]) {
            chain.roles.push(role_in_settings(arn, &block, &[]));
        } else if let Some(arn) = settings.text("role_arn", &[]) {
            // Engines before 1.6 have the role's settings at the top.
            chain.roles.push(role_in_settings(arn, settings, &[]));
        }
        Ok(chain)
    }

    fn before_assume_role(settings: &Settings, profiles: &Profiles) -> Result<Self, SetupError> {
        if let Some(origin) = web_identity_in_backend(settings)?.or(keys_in_backend(settings)) {
            return Ok(origin.into());
        }
        if settings.text("profile", &[]).is_none() {
            if let Some(origin) = keys_in_variables(settings) {
                return Ok(origin.into());
            }
            if let Some(file) = settings.variable(&["AWS_WEB_IDENTITY_TOKEN_FILE"]) {
                let arn = settings.variable(&["AWS_ROLE_ARN"]).ok_or("AWS_ROLE_ARN is not set")?;
                let role = role(arn, settings.variable(&["AWS_ROLE_SESSION_NAME"]));
                return Ok(Origin::WebIdentity { role, token: Token::File(settings.path(&file)) }.into());
            }
        } else if variables_outrank_the_profile(settings)
            && let Some(origin) = keys_in_variables(settings)
        {
            return Ok(origin.into());
        }
        if profiles.named.is_none() && profiles.get("default").is_none() {
            return Ok(of_the_machine(settings).into());
        }
        Self::of_profile(profiles.selected_name(), &[], settings, profiles)
    }

    /// `users` are the profiles that have led here through their `source_profile`.
    fn of_profile(
        name: &str,
        users: &[&str],
        settings: &Settings,
        profiles: &Profiles,
    ) -> Result<Self, SetupError> {
        let profile = profiles.get(name).ok_or(format!("the AWS profile {name} does not exist"))?;
        let keys = keys_in_profile(profile);
        // A profile may be its own source. Its role is then assumed once.
        let is_repeated = users.contains(&name);
        let role = profile.get("role_arn").filter(|_| !is_repeated).map(|arn| role_in_profile(arn, profile));
        let source =
            profile.get("source_profile").filter(|_| !is_repeated && (users.is_empty() || keys.is_none()));

        let mut chain: Self = if let Some(source) = source {
            Self::of_profile(&source, &[users, &[name]].concat(), settings, profiles)?
        } else if let Some(keys) = keys {
            keys.into()
        } else if let Some(source) = profile.get("credential_source") {
            named_source(&source, settings)?.into()
        } else if let Some(file) = profile.get("web_identity_token_file") {
            let arn = profile.get("role_arn").ok_or(format!("the AWS profile {name} has no role_arn"))?;
            let role = self::role(arn, profile.get("role_session_name"));
            return Ok(Origin::WebIdentity { role, token: Token::File(settings.path(&file)) }.into());
        } else if let (Some(_), Some(file)) = (profile.get("sso_account_id"), &profile.config_file) {
            Origin::SingleSignOn { profile: name.to_owned(), config_file: file.clone() }.into()
        } else if let Some(command) = profile.get("credential_process") {
            Origin::Process(command).into()
        } else if is_repeated {
            return Err(format!("the AWS profile {name} is its own source, and has no credentials").into());
        } else {
            of_the_machine(settings).into()
        };
        chain.roles.extend(role);
        Ok(chain)
    }
}

impl From<Origin> for Chain {
    fn from(origin: Origin) -> Self {
        Self { origin, roles: Vec::new() }
    }
}

/// They do in engines before 1.6, whose backend has no `assume_role`, and in later ones on request.
fn variables_outrank_the_profile(settings: &Settings) -> bool {
    settings.is_on("use_legacy_workflow", &[]) || !settings.is_known("assume_role")
}

fn keys(id: Option<String>, secret: Option<String>, session_token: Option<String>) -> Option<Origin> {
    let keys = Credential { access_key_id: id?, secret_access_key: secret?, session_token, expires_in: None };
    Some(Origin::Keys(keys))
}

fn keys_in_backend(settings: &Settings) -> Option<Origin> {
    keys(settings.text("access_key", &[]), settings.text("secret_key", &[]), settings.text("token", &[]))
}

fn keys_in_variables(settings: &Settings) -> Option<Origin> {
    keys(
        settings.variable(&["AWS_ACCESS_KEY_ID", "AWS_ACCESS_KEY"]),
        settings.variable(&["AWS_SECRET_ACCESS_KEY", "AWS_SECRET_KEY"]),
        settings.variable(&["AWS_SESSION_TOKEN"]),
    )
}

fn keys_in_profile(profile: &Profile) -> Option<Origin> {
    keys(
        profile.get("aws_access_key_id"),
        profile.get("aws_secret_access_key"),
        profile.get("aws_session_token"),
    )
}

fn web_identity_in_backend(settings: &Settings) -> Result<Option<Origin>, SetupError> {
    let block = settings.block("assume_role_with_web_identity");
    if block.is_absent() {
        return Ok(None);
    }
    let arn = block.text("role_arn", &["AWS_ROLE_ARN"]).ok_or("the web identity has no role_arn")?;
    let token = match block.text("web_identity_token", &["AWS_WEB_IDENTITY_TOKEN"]) {
        Some(token) => Token::Text(token),
        None => {
            let file = block.text("web_identity_token_file", &["AWS_WEB_IDENTITY_TOKEN_FILE"]);
            Token::File(settings.path(&file.ok_or("the web identity has no token")?))
        }
    };
    Ok(Some(Origin::WebIdentity { role: role_in_settings(arn, &block, &["AWS_ROLE_SESSION_NAME"]), token }))
}

fn named_source(name: &str, settings: &Settings) -> Result<Origin, SetupError> {
    match name {
        "Environment" => Ok(keys_in_variables(settings).ok_or("AWS_ACCESS_KEY_ID or its secret is not set")?),
        "EcsContainer" => Ok(Origin::Container),
        "Ec2InstanceMetadata" => Ok(Origin::Ec2Instance),
        _ => Err("an AWS profile has an unknown credential_source".into()),
    }
}

fn of_the_machine(settings: &Settings) -> Origin {
    match settings.variable(&["AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI"])
    {
        Some(_) => Origin::Container,
        None => Origin::Ec2Instance,
    }
}

fn role(arn: String, session_name: Option<String>) -> Role {
    let session_name = session_name.unwrap_or(SESSION_NAME.to_owned());
    vec![("RoleArn".into(), Some(arn)), ("RoleSessionName".into(), Some(session_name))]
}

fn role_in_profile(arn: String, profile: &Profile) -> Role {
    let mut role = role(arn, profile.get("role_session_name"));
    role.push(("ExternalId".into(), profile.get("external_id")));
    role.push(("DurationSeconds".into(), profile.get("duration_seconds")));
    role
}

/// Some of these settings have `assume_role_` in front where they are not in a block.
fn role_in_settings(arn: String, settings: &Settings, session_variables: &[&str]) -> Role {
    let list = |name: &str| [settings.list(name), settings.list(&format!("assume_role_{name}"))].concat();
    let duration = settings.text("duration", &[]).and_then(|text| humantime::parse_duration(&text).ok());
    let seconds = duration.map(|it| it.as_secs()).or(settings.get("assume_role_duration_seconds"));

    let mut role = role(arn, settings.text("session_name", session_variables));
    role.push(("DurationSeconds".into(), seconds.map(|seconds| seconds.to_string())));
    role.push(("ExternalId".into(), settings.text("external_id", &[])));
    role.push(("SourceIdentity".into(), settings.text("source_identity", &[])));
    let policy = settings.text("policy", &[]).or(settings.text("assume_role_policy", &[]));
    role.push(("Policy".into(), policy.map(|policy| policy.trim().to_owned())));
    for (number, arn) in (1..).zip(list("policy_arns")) {
        role.push((format!("PolicyArns.member.{number}.arn"), Some(arn)));
    }
    let tags = ["tags", "assume_role_tags"].map(|name| settings.get::<BTreeMap<String, String>>(name));
    for (number, (key, value)) in (1..).zip(tags.into_iter().flatten()) {
        role.push((format!("Tags.member.{number}.Key"), Some(key)));
        role.push((format!("Tags.member.{number}.Value"), Some(value)));
    }
    for (number, key) in (1..).zip(list("transitive_tag_keys")) {
        role.push((format!("TransitiveTagKeys.member.{number}"), Some(key)));
    }
    role
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    const CONFIG: &str = "[profile keys]\naws_access_key_id=profile\naws_secret_access_key=x\n\
        [profile loop]\nrole_arn=a\nsource_profile=back\n[profile back]\nrole_arn=b\nsource_profile=loop\n\
        [profile sso]\nsso_account_id=1\n[profile on-sso]\nrole_arn=a\nsource_profile=sso\n\
        [profile on-ec2]\nrole_arn=a\ncredential_source=Ec2InstanceMetadata";

    /// The end-to-end tests compare the common set-ups with the real engines. These are the others.
    #[test]
    fn one_source_is_chosen_and_a_broken_one_is_not_passed_over() {
        let keys = [("AWS_ACCESS_KEY_ID", "variable"), ("AWS_SECRET_ACCESS_KEY", "x")];
        let container = [("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "/a")];
        for (config, variables, expected) in [
            (json!({"profile": "keys", "assume_role": null}), &keys[..], "profile, 0 roles"),
            (json!({"profile": "keys", "role_arn": "a"}), &keys, "variable, 1 roles"),
            (json!({"profile": "on-sso"}), &[], "sso, 1 roles"),
            (json!({"profile": "on-ec2"}), &container, "ec2, 1 roles"),
            (json!({}), &container, "container, 0 roles"),
            (json!({"profile": "absent"}), &container, "does not exist"),
            (json!({"profile": "loop"}), &container, "its own source"),
        ] {
            let settings = Settings::for_test("s3", config, variables);
            let chosen = match Chain::choose(&settings, &Profiles::for_test(&settings, CONFIG, "")) {
                Ok(Chain { origin, roles }) => {
                    let origin = match &origin {
                        Origin::Keys(keys) => &keys.access_key_id,
                        Origin::SingleSignOn { profile, .. } => profile,
                        Origin::Container => "container",
                        Origin::Ec2Instance => "ec2",
                        Origin::WebIdentity { .. } | Origin::Process(_) => "other",
                    };
                    format!("{origin}, {} roles", roles.len())
                }
                Err(error) => error.to_string(),
            };
            assert!(chosen.contains(expected), "{chosen}, and not {expected}");
        }
    }
}
