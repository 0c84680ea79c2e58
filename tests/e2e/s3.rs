//! The `s3` backend with `use_lockfile`, against moto's server on loopback.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::support::{Engine::*, *};

struct Moto {
    address: String,
    _server: Job,
}

impl Moto {
    fn start(project: &Project) -> Self {
        let program = cached("venv/bin/moto_server");
        let mut server = project.command(&format!("'{}' -H 127.0.0.1 -p 0", program.display())).spawn();
        server.wait_for_text("CTRL+C");
        let output = server.output();
        let (_, rest) = output.split_once("Running on http://").unwrap();
        let moto = Self { address: rest.split_whitespace().next().unwrap().into(), _server: server };
        moto.request("PUT", "").expect("the bucket was not made");
        moto
    }

    /// The body of a successful answer about a key in the bucket.
    fn request(&self, method: &str, key: &str) -> Option<String> {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        // moto takes any signature, and wants one for a private object.
        let signature = "AWS4-HMAC-SHA256 Credential=test/20200101/us-east-1/s3/aws4_request, Signature=0";
        let headers = format!("Host: {}\r\nAuthorization: {signature}\r\nContent-Length: 0", self.address);
        write!(stream, "{method} /states/{key} HTTP/1.0\r\n{headers}\r\n\r\n").unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).unwrap();
        let (head, body) = answer.split_once("\r\n\r\n").unwrap();
        match head.split(' ').nth(1) {
            Some("200") => Some(body.into()),
            Some("404") => None,
            _ => panic!("{answer}"),
        }
    }

    fn config(&self) -> String {
        format!(
            r#"terraform {{
                 backend "s3" {{
                   bucket                      = "states"
                   key                         = "app"
                   region                      = "us-east-1"
                   access_key                  = "test"
                   secret_key                  = "test"
                   endpoints                   = {{ s3 = "http://{}" }}
                   use_path_style              = true
                   use_lockfile                = true
                   skip_credentials_validation = true
                   skip_metadata_api_check     = true
                   skip_requesting_account_id  = true
                 }}
               }}"#,
            self.address
        )
    }
}

/// The run is in a workspace, and another one is selected by the time that `recover` runs.
fn recover_releases_the_lock_file_and_names_the_objects(engine: Engine) {
    let mut project = Project::new(engine);
    project.set_env("AWS_EC2_METADATA_DISABLED", "true");
    let (moto, stuck) = (Moto::start(&project), project.stuck("stuck"));
    project.configure(&[&project.files("f", 20), &stuck.config_after("local_file.f"), &moto.config()]);
    project.bare("workspace new blue").run().expect_code(0);
    let lock = || moto.request("GET", "env:/blue/app.tflock");

    let mut job = project.belay("", "apply -auto-approve").spawn();
    stuck.wait_until_blocking(&mut job);
    let info: serde_json::Value = serde_json::from_str(&lock().unwrap()).unwrap();
    let id = info["ID"].as_str().unwrap();
    job.wait_for("the lock's ID in run.json", |_| project.knows_lock(id));
    job.kill_everything();
    project.bare("workspace select default").run().expect_code(0);

    let report = project.recover("").run().expect_code(123).report();
    let report = report.expect("/lock/status", "released").expect("/lock/id", id);
    assert_eq!(lock(), None);
    let state = moto.request("GET", "env:/blue/app").as_deref().map(State::parse).unwrap_or_default();
    project.assert_accounted_for(&state, &report);
    assert_eq!(project.bare("workspace show").run().stdout, "default\n");
}
crate::cases!(recover_releases_the_lock_file_and_names_the_objects: terraform(Terraform), opentofu(OpenTofu));
