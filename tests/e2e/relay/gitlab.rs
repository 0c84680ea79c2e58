//! As much of GitLab's API as one resource needs. Its provider speaks protocol 6, and the token is an account.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use serde_json::json;

use crate::{
    servers::{Front, Request, Response},
    support::Project,
};

pub struct GitLab {
    front: Front,
    /// The token that each attribute was made with, by its key.
    made_by: Arc<Mutex<BTreeMap<String, String>>>,
}

impl GitLab {
    pub fn start() -> Self {
        let made_by = Arc::new(Mutex::new(BTreeMap::new()));
        let shared = made_by.clone();
        Self { front: Front::start(move |request| Ok(answer(request, &mut shared.lock().unwrap()))), made_by }
    }

    pub fn made_by(&self) -> Vec<String> {
        self.made_by.lock().unwrap().iter().map(|(key, token)| format!("{key} by {token}")).collect()
    }

    /// `settings` are more lines for the provider's block.
    pub fn provider(&self, settings: &str) -> String {
        format!(
            r#"provider "gitlab" {{
                 base_url         = "http://{}/api/v4/"
                 early_auth_check = false
                 {settings}
               }}"#,
            self.front.address()
        )
    }

    pub fn attribute(name: &str, settings: &str) -> String {
        format!(
            r#"resource "gitlab_user_custom_attribute" "{name}" {{
                 user  = 1
                 key   = "{name}"
                 value = "value"
                 {settings}
               }}"#
        )
    }

    pub fn configure(project: &Project, blocks: &[&str]) {
        super::configure_with(project, "protocol-6-providers", blocks);
    }
}

fn answer(request: &Request, made_by: &mut BTreeMap<String, String>) -> Response {
    let Some(key) = request.path().strip_prefix("/api/v4/users/1/custom_attributes/") else {
        return Response::of_json(200, &json!({}));
    };
    let token = request.header("authorization").unwrap_or_default().trim_start_matches("Bearer ");
    match &*request.method {
        "PUT" => drop(made_by.insert(key.to_owned(), token.to_owned())),
        "DELETE" if made_by.get(key).is_some_and(|owner| owner == token) => {
            made_by.remove(key);
            return Response::new(204, "");
        }
        _ => {}
    }
    if made_by.get(key).is_some_and(|owner| owner == token) {
        Response::of_json(200, &json!({"key": key, "value": "value"}))
    } else {
        Response::of_json(404, &json!({"message": "404 Not found"}))
    }
}
