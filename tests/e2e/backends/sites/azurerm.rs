//! `azurerm` on Azurite.
//!
//! The engines only reach `https://ACCOUNT.blob.SUFFIX`. So the front describes a private Azure cloud whose
//! suffix is `azure.test`, a name that exists nowhere, and is the engine's proxy for it.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::{Value, json};

use super::{Site, named};
use crate::{
    servers::{Front, Request, Response, azurite},
    support::Project,
};

pub struct Azurerm {
    pub container: String,
    workspace: String,
    front: Front,
}

impl Azurerm {
    pub fn new(workspace: &str) -> Self {
        let front = Front::start(|request| match request.path() {
            "/metadata/endpoints" => Ok(Response::of_json(200, &private_cloud())),
            _ => request.send(azurite::address()),
        });
        Self { container: azurite::new_container(), workspace: workspace.into(), front }
    }

    fn blob(&self) -> String {
        match named(&self.workspace) {
            Some(workspace) => format!("/{}/appenv:{workspace}", self.container),
            None => format!("/{}/app", self.container),
        }
    }
}

fn private_cloud() -> Value {
    let nowhere = "https://azure.test/";
    json!({
        "name": "tests",
        "resourceManager": nowhere,
        "microsoftGraphResourceId": nowhere,
        "authentication": {"loginEndpoint": nowhere, "audiences": [nowhere], "tenant": "common", "identityProvider": "AAD"},
        "suffixes": {"storage": "azure.test"},
    })
}

impl Site for Azurerm {
    fn set_up(&self, project: &mut Project) -> String {
        let (account, container, front) = (azurite::ACCOUNT, &self.container, self.front.address());
        project.set_env("ARM_ACCESS_KEY", azurite::KEY);
        project.set_env("HTTPS_PROXY", format!("http://{front}"));
        format!(
            r#"backend "azurerm" {{
                 storage_account_name = "{account}"
                 container_name       = "{container}"
                 key                  = "app"
                 metadata_host        = "{front}"
               }}"#
        )
    }

    fn stored(&self) -> Option<Vec<u8>> {
        Some(azurite::call(Request::new("GET", &self.blob())).found()?.body)
    }

    fn lock(&self) -> Option<String> {
        let blob = azurite::call(Request::new("HEAD", &self.blob())).found()?;
        if blob.header("x-ms-lease-status") != Some("locked") {
            return None;
        }
        let Some(info) = blob.header("x-ms-meta-terraformlockid") else {
            return Some("a lease with no holder's details".into());
        };
        let info: Value = serde_json::from_slice(&BASE64_STANDARD.decode(info).unwrap()).unwrap();
        Some(info["ID"].as_str().unwrap().into())
    }

    fn front(&self) -> &Front {
        &self.front
    }

    fn workspace_to_make(&self) -> Option<&str> {
        named(&self.workspace)
    }
}
