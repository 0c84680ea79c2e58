//! A server on loopback with one release, laid out as GitHub does it.

use std::{
    collections::BTreeMap,
    fs::File,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
    thread,
};

use tiny_http::{Response, Server};

use crate::support::*;

pub const REPOSITORY: &str = "OWNER/tfbelay";

pub struct Release {
    server: Arc<Server>,
    /// What the release holds. A test may change the files.
    pub directory: PathBuf,
}

impl Release {
    /// Publishes `binary` as `version`. Each file fails `failures` times before it is served.
    pub fn publish(project: &Project, binary: &Path, version: &str, failures: usize) -> Self {
        let directory = project.outside("dist");
        // The files' names come from the script that names them for a real release.
        let package = r#"source "$1" && cd "$2" && mkdir dist &&
                         for target in "$CARGO_BUILD_TARGET" $CROSS_TARGET; do
                           ln -s "$3" "$(static_binary "$target")"
                         done && cd dist && sha256sum tfbelay* >SHA256SUMS"#;
        let mut command = Command::new("bash");
        command.args(["-c", package, "bash"]).arg(super::repository("scripts/static-build.sh"));
        assert!(command.arg(project.outside("")).arg(binary).status().unwrap().success());

        let server = Arc::new(Server::http("127.0.0.1:0").unwrap());
        let prefix = format!("/{REPOSITORY}/releases/download/v{version}/");
        let release = Self { server: server.clone(), directory: directory.clone() };
        thread::spawn(move || {
            let mut requests = BTreeMap::<String, usize>::new();
            for request in server.incoming_requests() {
                let count = requests.entry(request.url().to_owned()).or_default();
                *count += 1;
                let name = request.url().strip_prefix(&prefix);
                let _ = match name.and_then(|name| File::open(directory.join(name)).ok()) {
                    Some(_) if *count <= failures => request.respond(Response::empty(503)),
                    Some(file) => request.respond(Response::from_file(file)),
                    None => request.respond(Response::empty(404)),
                };
            }
        });
        release
    }

    /// The value for `GITHUB_SERVER_URL`.
    pub fn server_url(&self) -> String {
        format!("http://{}", self.server.server_addr())
    }
}

impl Drop for Release {
    fn drop(&mut self) {
        self.server.unblock();
    }
}
