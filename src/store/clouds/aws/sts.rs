//! The two requests to AWS's Security Token Service. reqsign has both, but without all of their parameters.

use super::chain::Role;
use crate::{
    engine,
    store::clouds::{credentials, network::xml_field},
};
use bytes::Bytes;
use reqsign_aws_v4::{Credential, RequestSigner};
use reqsign_core::{Context, Error, Result, SignRequest};

#[derive(Clone)]
pub struct Sts {
    pub url: String,
    pub region: String,
}

impl Sts {
    pub async fn assume_role(
        &self,
        context: &Context,
        role: &Role,
        caller: &Credential,
    ) -> Result<Credential> {
        let (mut head, body) = self.request(vec![("Action", "AssumeRole")], role)?.into_parts();
        head.headers.insert("x-amz-content-sha256", engine::digest(&body).try_into()?);
        RequestSigner::new("sts", &self.region).sign_request(context, &mut head, Some(caller), None).await?;
        send(context, http::Request::from_parts(head, body)).await
    }

    pub async fn assume_role_with_token(
        &self,
        context: &Context,
        role: &Role,
        token: &str,
    ) -> Result<Credential> {
        let fields = vec![("Action", "AssumeRoleWithWebIdentity"), ("WebIdentityToken", token)];
        send(context, self.request(fields, role)?).await
    }

    /// A parameter with no value is left out.
    fn request<'a>(
        &self,
        mut fields: Vec<(&'a str, &'a str)>,
        role: &'a Role,
    ) -> Result<http::Request<Bytes>> {
        fields.push(("Version", "2011-06-15"));
        fields.extend(role.iter().filter_map(|(name, value)| Some((name.as_str(), value.as_deref()?))));
        credentials::form(&self.url, fields)
    }
}

async fn send(context: &Context, request: http::Request<Bytes>) -> Result<Credential> {
    let answer = credentials::ask(context, "STS", request).await?;
    keys_in(&String::from_utf8_lossy(&answer)).ok_or_else(|| Error::unexpected("STS gave no keys"))
}

fn keys_in(answer: &str) -> Option<Credential> {
    Some(Credential {
        access_key_id: xml_field(answer, "AccessKeyId")?.to_owned(),
        secret_access_key: xml_field(answer, "SecretAccessKey")?.to_owned(),
        session_token: Some(xml_field(answer, "SessionToken")?.to_owned()),
        expires_in: Some(xml_field(answer, "Expiration")?.parse().ok()?),
    })
}
