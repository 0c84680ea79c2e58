//! A mock of GitLab's managed state, after `lib/api/terraform/state.rb` and
//! `app/services/terraform/remote_state_handler.rb` in GitLab's source.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
};

use jiff::Timestamp;
use serde_json::json;

use super::Site;
use crate::{
    servers::{Front, Request, Response},
    support::Project,
};

const PATH: &str = "/api/v4/projects/1/terraform/state/app";

pub struct GitLab {
    record: Arc<Mutex<Record>>,
    front: Front,
}

#[derive(Default)]
struct Record {
    state: Option<Vec<u8>>,
    serials: BTreeSet<u64>,
    lock_id: Option<String>,
    locked_at: Timestamp,
}

impl GitLab {
    pub fn new() -> Self {
        let record = Arc::new(Mutex::new(Record::default()));
        let served = record.clone();
        Self { record, front: Front::start(move |request| Ok(served.lock().unwrap().answer(request))) }
    }
}

impl Record {
    fn answer(&mut self, request: &Request) -> Response {
        match (request.method.as_str(), request.path().trim_start_matches(PATH)) {
            ("GET", "") => {
                self.state.clone().map_or(Response::new(204, ""), |state| Response::new(200, state))
            }
            ("POST", "") => Response::new(self.write(request), ""),
            ("POST", "/lock") => self.lock(request),
            ("DELETE", "/lock") => Response::new(self.unlock(request), ""),
            _ => Response::new(404, ""),
        }
    }

    fn write(&mut self, request: &Request) -> u16 {
        // GitLab does not catch its own "locked" error here.
        if request.parameter("ID") != self.lock_id {
            return 500;
        }
        // Each serial is kept as a version, once.
        if !self.serials.insert(request.json()["serial"].as_u64().unwrap()) {
            return 422;
        }
        self.state = Some(request.body.clone());
        200
    }

    /// The answer has the holder's ID, a GitLab user, the server's time, and otherwise the asker's own words.
    fn lock(&mut self, request: &Request) -> Response {
        let mut info = request.json();
        let status = if self.lock_id.is_some() { 409 } else { 200 };
        if self.lock_id.is_none() {
            self.lock_id = info["ID"].as_str().map(Into::into);
            self.locked_at = Timestamp::now();
        }
        info["ID"] = json!(self.lock_id);
        info["Who"] = json!("gitlab-user");
        info["Created"] = json!(format!("{:.3}", self.locked_at));
        Response::of_json(status, &info)
    }

    /// A request with no ID frees anyone's lock, and Terraform's `force-unlock` sends none.
    fn unlock(&mut self, request: &Request) -> u16 {
        if request.json()["ID"].as_str().is_some_and(|id| Some(id) != self.lock_id.as_deref()) {
            return 409;
        }
        self.lock_id = None;
        200
    }
}

impl Site for GitLab {
    fn set_up(&self, project: &mut Project) -> String {
        // As GitLab's own documentation has it, the settings are all in variables.
        let address = format!("http://{}{PATH}", self.front.address());
        project.set_env("TF_HTTP_LOCK_ADDRESS", format!("{address}/lock"));
        project.set_env("TF_HTTP_UNLOCK_ADDRESS", format!("{address}/lock"));
        project.set_env("TF_HTTP_ADDRESS", address);
        project.set_env("TF_HTTP_LOCK_METHOD", "POST");
        project.set_env("TF_HTTP_UNLOCK_METHOD", "DELETE");
        project.set_env("TF_HTTP_RETRY_WAIT_MIN", "0");
        project.set_env("TF_HTTP_RETRY_WAIT_MAX", "0");
        r#"backend "http" {}"#.into()
    }

    fn stored(&self) -> Option<Vec<u8>> {
        self.record.lock().unwrap().state.clone()
    }

    fn lock(&self) -> Option<String> {
        self.record.lock().unwrap().lock_id.clone()
    }

    fn front(&self) -> &Front {
        &self.front
    }

    /// The `http` backend has no workspaces.
    fn workspace_to_make(&self) -> Option<&str> {
        None
    }
}
