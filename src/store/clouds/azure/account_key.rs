//! The backend's default way in: it asks Azure Resource Manager for the storage account's key. So an
//! identity that can write the state may have no role on the blobs themselves.

use super::entra::{Entra, Secret, json_from};
use bytes::Bytes;
use reqsign_core::{Context, Error, ProvideCredential, Result};

#[derive(Debug)]
pub struct AccountKey {
    pub entra: Entra,
    pub resource_manager: String,
    /// Without one, the Azure CLI's default applies.
    pub subscription: Option<String>,
    pub group: String,
    pub account: String,
}

impl ProvideCredential for AccountKey {
    type Credential = Secret;

    async fn provide_credential(&self, context: &Context) -> Result<Option<Secret>> {
        let Self { resource_manager, group, account, .. } = self;
        let answer = self.entra.ask_for_token(context, resource_manager).await?;
        let subscription = self.subscription.as_deref().or(answer["subscription"].as_str());
        let subscription = subscription.ok_or_else(|| Error::config_invalid("subscription_id is not set"))?;
        let url = format!(
            "{resource_manager}/subscriptions/{subscription}/resourceGroups/{group}\
             /providers/Microsoft.Storage/storageAccounts/{account}/listKeys?api-version=2023-01-01"
        );
        let request = http::Request::post(url)
            .header("authorization", format!("Bearer {}", Secret::token_in(&answer)?.text))
            .header("content-length", "0")
            .body(Bytes::new())?;
        let listing = json_from(context, "the request for the storage account's keys", request).await?;
        let key = listing["keys"][0]["value"].as_str();
        Ok(key.map(|key| Secret { text: key.to_owned(), expires: None }))
    }
}
