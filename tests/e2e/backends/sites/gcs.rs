//! A mock of Google Cloud Storage, with the calls that the `gcs` backend makes. A lock is an object that
//! must not exist yet, and its ID is that object's generation.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use serde_json::{Value, json};

use super::{Site, named};
use crate::{
    servers::{Front, Request, Response},
    support::Project,
};

pub struct Gcs {
    bucket: Arc<Mutex<Bucket>>,
    workspace: String,
    front: Front,
}

#[derive(Default)]
struct Bucket {
    objects: BTreeMap<String, Object>,
    writes: u64,
}

struct Object {
    generation: u64,
    content: Vec<u8>,
}

impl Gcs {
    pub fn new(workspace: &str) -> Self {
        let bucket = Arc::new(Mutex::new(Bucket::default()));
        let served = bucket.clone();
        let front = Front::start(move |request| Ok(served.lock().unwrap().answer(request)));
        Self { bucket, workspace: workspace.into(), front }
    }
}

impl Bucket {
    fn answer(&mut self, request: &Request) -> Response {
        let path = request.path();
        if path == "/storage/v1/b/states/o" {
            let items: Vec<_> = self.objects.keys().map(|name| self.describe(name)).collect();
            return Response::of_json(200, &json!({"items": items}));
        }
        // An upload names its object in the query. Other calls end in the name, which has no slash here.
        let name = request.parameter("name").unwrap_or_else(|| path.rsplit('/').next().unwrap().into());
        let generation = self.objects.get(&name).map_or(0, |object| object.generation);
        if request.parameter("ifGenerationMatch").is_some_and(|wanted| wanted != generation.to_string()) {
            let exists_or_must_not = generation != 0 || request.method == "POST";
            if exists_or_must_not {
                return error(412, "At least one of the pre-conditions you specified did not hold.");
            }
        }
        if request.method == "POST" {
            self.writes += 1;
            // Real generations are microseconds since 1970.
            let generation = 1_700_000_000_000_000 + self.writes;
            self.objects.insert(name.clone(), Object { generation, content: uploaded(request) });
            return Response::of_json(200, &self.describe(&name));
        }
        let Some(object) = self.objects.get(&name) else {
            return error(404, &format!("No such object: states/{name}"));
        };
        let wants_content =
            !path.starts_with("/storage/") || request.parameter("alt").as_deref() == Some("media");
        if request.method == "DELETE" {
            self.objects.remove(&name);
            Response::new(204, "")
        } else if wants_content {
            Response::new(200, object.content.clone())
        } else {
            Response::of_json(200, &self.describe(&name))
        }
    }

    fn describe(&self, name: &str) -> Value {
        let Object { generation, content } = &self.objects[name];
        json!({"bucket": "states", "name": name, "generation": generation.to_string(), "size": content.len().to_string()})
    }
}

/// An upload has two parts: the object's description, and then its content.
fn uploaded(request: &Request) -> Vec<u8> {
    let (_, boundary) = request.header("content-type").unwrap().split_once("boundary=").unwrap();
    let body = request.text();
    let second_part = body.split(&format!("\r\n--{boundary}")).nth(1).unwrap();
    second_part.split_once("\r\n\r\n").unwrap().1.into()
}

fn error(code: u16, message: &str) -> Response {
    Response::of_json(code, &json!({"error": {"code": code, "message": message}}))
}

impl Site for Gcs {
    fn set_up(&self, project: &mut Project) -> String {
        let front = self.front.address();
        // Google's library asks a metadata server whether it runs on Google's machines, unless told where one is.
        project.set_env("GCE_METADATA_HOST", front.to_string());
        format!(
            r#"backend "gcs" {{
                 bucket                  = "states"
                 access_token            = "test"
                 storage_custom_endpoint = "http://{front}/storage/v1/"
               }}"#
        )
    }

    fn stored(&self) -> Option<Vec<u8>> {
        Some(self.bucket.lock().unwrap().objects.get(&format!("{}.tfstate", self.workspace))?.content.clone())
    }

    fn lock(&self) -> Option<String> {
        let bucket = self.bucket.lock().unwrap();
        Some(bucket.objects.get(&format!("{}.tflock", self.workspace))?.generation.to_string())
    }

    fn front(&self) -> &Front {
        &self.front
    }

    fn workspace_to_make(&self) -> Option<&str> {
        named(&self.workspace)
    }
}
