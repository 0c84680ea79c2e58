//! A mock of HCP Terraform, with one workspace whose execution mode is local. It has the calls that the
//! `cloud` block and the `remote` backend make, after `internal/cloud` in Terraform's source.

use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::{Value, json};

use super::{Kind, Site, named};
use crate::{
    servers::{Front, Request, Response},
    support::Project,
};

pub struct Hcp {
    kind: Kind,
    /// The engine's name for the workspace. The server's has `app-` in front.
    workspace: String,
    record: Arc<Mutex<Workspace>>,
    front: Front,
}

#[derive(Default)]
struct Workspace {
    name: String,
    state: Option<Vec<u8>>,
    locked: bool,
    times_locked: usize,
}

impl Hcp {
    pub fn new(kind: Kind, workspace: &str) -> Self {
        let record =
            Arc::new(Mutex::new(Workspace { name: format!("app-{workspace}"), ..Workspace::default() }));
        let served = record.clone();
        let front = Front::start(move |request| Ok(served.lock().unwrap().answer(request)));
        Self { kind, workspace: workspace.into(), record, front }
    }
}

impl Workspace {
    fn answer(&mut self, request: &Request) -> Response {
        let path = request.path();
        let by_name = format!("/api/organizations/acme/workspaces/{}", self.name);
        match path {
            "/.well-known/terraform.json" => {
                Response::of_json(200, &json!({"tfe.v2": "/api/", "tfe.v2.1": "/api/", "state.v2": "/api/"}))
            }
            "/api/ping" => Response::new(204, "")
                .with_header("TFP-API-Version", "2.6")
                .with_header("TFP-AppName", "HCP Terraform"),
            "/api/organizations/acme/entitlement-set" => {
                let attributes = json!({"operations": true, "state-storage": true});
                document(json!({"id": "acme", "type": "entitlement-sets", "attributes": attributes}))
            }
            "/api/organizations/acme/workspaces" => document(json!([self.describe()])),
            "/api/workspaces/ws-1/vars" | "/api/workspaces/ws-1/all-vars" => document(json!([])),
            "/api/workspaces/ws-1/actions/lock" => self.set_locked(true),
            "/api/workspaces/ws-1/actions/unlock" | "/api/workspaces/ws-1/actions/force-unlock" => {
                self.set_locked(false)
            }
            "/api/workspaces/ws-1/state-versions" => self.write(request),
            "/api/workspaces/ws-1/current-state-version" if self.state.is_some() => state_version(request),
            "/state" => Response::new(200, self.state.clone().unwrap()),
            _ if path == by_name || path == "/api/workspaces/ws-1" => document(self.describe()),
            _ => error(404, "not found"),
        }
    }

    fn describe(&self) -> Value {
        json!({
            "id": "ws-1",
            "type": "workspaces",
            "attributes": {
                "name": self.name,
                "execution-mode": "local",
                "operations": false,
                "locked": self.locked,
                "terraform-version": "latest",
                "permissions": {"can-queue-apply": true, "can-queue-run": true},
            },
            "relationships": {"organization": {"data": {"id": "acme", "type": "organizations"}}},
        })
    }

    fn set_locked(&mut self, locked: bool) -> Response {
        if self.locked == locked {
            return error(
                409,
                if locked { "the workspace is already locked" } else { "the workspace is not locked" },
            );
        }
        self.locked = locked;
        self.times_locked += usize::from(locked);
        document(self.describe())
    }

    fn write(&mut self, request: &Request) -> Response {
        if !self.locked {
            return error(409, "the workspace must be locked");
        }
        // This answer makes the engine send the state inside the request, as it does to older servers.
        let Some(state) = request.json()["data"]["attributes"]["state"].as_str().map(str::to_owned) else {
            return error(422, "param is missing or the value is empty: state");
        };
        self.state = Some(BASE64_STANDARD.decode(state).unwrap());
        state_version(request)
    }
}

fn state_version(request: &Request) -> Response {
    let url = format!("https://{}/state", request.header("host").unwrap());
    document(
        json!({"id": "sv-1", "type": "state-versions", "attributes": {"hosted-state-download-url": url}}),
    )
}

fn document(data: Value) -> Response {
    let one_page = json!({"pagination": {"current-page": 1, "total-pages": 1}});
    Response::of_json(200, &json!({"data": data, "meta": one_page}))
}

fn error(status: u16, detail: &str) -> Response {
    Response::of_json(
        status,
        &json!({"errors": [{"status": status.to_string(), "title": "error", "detail": detail}]}),
    )
}

impl Site for Hcp {
    fn set_up(&self, project: &mut Project) -> String {
        let (block, workspaces) = match (self.kind, named(&self.workspace)) {
            (Kind::Cloud, _) => ("cloud", format!(r#"name = "app-{}""#, self.workspace)),
            (_, None) => (r#"backend "remote""#, r#"name = "app-default""#.into()),
            (_, Some(workspace)) => {
                project.write(".terraform/environment", workspace);
                (r#"backend "remote""#, r#"prefix = "app-""#.into())
            }
        };
        let port = self.front.address().port();
        format!(
            r#"{block} {{
                 hostname     = "localhost:{port}"
                 organization = "acme"
                 token        = "test"
                 workspaces {{ {workspaces} }}
               }}"#
        )
    }

    fn stored(&self) -> Option<Vec<u8>> {
        self.record.lock().unwrap().state.clone()
    }

    fn lock(&self) -> Option<String> {
        let record = self.record.lock().unwrap();
        record.locked.then(|| format!("lock number {}", record.times_locked))
    }

    fn lock_id(&self) -> Option<String> {
        self.lock().map(|_| format!("acme/app-{}", self.workspace))
    }

    fn front(&self) -> &Front {
        &self.front
    }

    /// The server has the workspace already.
    fn workspace_to_make(&self) -> Option<&str> {
        None
    }
}
