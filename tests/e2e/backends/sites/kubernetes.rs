//! `kubernetes` on a real API server and its etcd. There are no nodes: Secrets and Leases need none.

use std::{fs, io::Read, net::SocketAddr, sync::LazyLock};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use flate2::read::GzDecoder;
use serde_json::{Value, json};

use super::{Site, named};
use crate::{
    servers::{self, Front, Request, Server, tls, unique_name},
    support::{Project, cached},
};

const TOKEN: &str = "test";
const PORT: u16 = 21030;

fn address() -> SocketAddr {
    static SERVERS: LazyLock<[Server; 2]> = LazyLock::new(|| {
        let etcd = servers::address(21031);
        [start_etcd(etcd), start_api_server(etcd)]
    });
    LazyLock::force(&SERVERS);
    servers::address(PORT)
}

fn start_etcd(clients: SocketAddr) -> Server {
    let peers = servers::address(21032);
    let arguments = format!(
        "--data-dir data --unsafe-no-fsync --listen-client-urls http://{clients} \
         --advertise-client-urls http://{clients} --listen-peer-urls http://{peers} \
         --initial-advertise-peer-urls http://{peers} --initial-cluster default=http://{peers}"
    );
    let ready = || Request::new("GET", "/health").send(clients).is_ok_and(|answer| answer.status == 200);
    Server::prepare().start(&cached("tools/kubernetes/bin/etcd"), &arguments, &[], ready)
}

fn start_api_server(etcd: SocketAddr) -> Server {
    let (server, address) = (Server::prepare(), servers::address(PORT));
    fs::write(server.directory().join("certificate.pem"), tls::certificate_pem()).unwrap();
    fs::write(server.directory().join("key.pem"), tls::key_pem()).unwrap();
    fs::write(server.directory().join("tokens.csv"), format!("{TOKEN},admin,1,system:masters\n")).unwrap();
    let arguments = format!(
        "--etcd-servers=http://{etcd} --bind-address={ip} --advertise-address={ip} --secure-port={PORT} \
         --endpoint-reconciler-type=none --tls-cert-file=certificate.pem --tls-private-key-file=key.pem \
         --token-auth-file=tokens.csv --service-account-key-file=certificate.pem \
         --service-account-signing-key-file=key.pem --service-account-issuer=https://localhost \
         --service-cluster-ip-range=10.0.0.0/24 --enable-priority-and-fairness=false --watch-cache=false",
        ip = address.ip()
    );
    let namespace = authorised("/api/v1/namespaces/default");
    let ready = || namespace.send_over_tls(address).is_ok_and(|answer| answer.status == 200);
    server.start(&cached("tools/kubernetes/bin/kube-apiserver"), &arguments, &[], ready)
}

fn authorised(path: &str) -> Request {
    Request::new("GET", path).with_header("Authorization", &format!("Bearer {TOKEN}"))
}

fn get(path: &str) -> Option<Value> {
    Some(authorised(path).send_over_tls(address()).unwrap().found()?.json())
}

pub struct Kubernetes {
    suffix: String,
    workspace: String,
    front: Front,
}

impl Kubernetes {
    pub fn new(workspace: &str) -> Self {
        let server = address();
        let front = Front::start(move |request| request.send_over_tls(server));
        Self { suffix: unique_name(), workspace: workspace.into(), front }
    }

    fn secret(&self) -> String {
        format!("tfstate-{}-{}", self.workspace, self.suffix)
    }
}

impl Site for Kubernetes {
    fn set_up(&self, project: &mut Project) -> String {
        let cluster = json!({
            "server": format!("https://{}", self.front.address()),
            "certificate-authority": project.outside("certificate.pem"),
        });
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "tests",
            "contexts": [{"name": "tests", "context": {"cluster": "tests", "user": "admin"}}],
            "clusters": [{"name": "tests", "cluster": cluster}],
            "users": [{"name": "admin", "user": {"token": TOKEN}}],
        });
        project.write("../kubeconfig", kubeconfig.to_string());
        project.set_env("KUBE_CONFIG_PATH", project.outside("kubeconfig"));
        format!(r#"backend "kubernetes" {{ secret_suffix = "{}" }}"#, self.suffix)
    }

    /// `None` also when the Secrets fail gzip's checksum, which the engine does not look at.
    fn stored(&self) -> Option<Vec<u8>> {
        let names =
            std::iter::once(self.secret()).chain((1..).map(|part| format!("{}-part-{part}", self.secret())));
        let mut compressed = Vec::new();
        for secret in names.map_while(|name| get(&format!("/api/v1/namespaces/default/secrets/{name}"))) {
            compressed.extend(BASE64_STANDARD.decode(secret["data"]["tfstate"].as_str()?).unwrap());
        }
        let mut state = Vec::new();
        GzDecoder::new(&*compressed).read_to_end(&mut state).ok()?;
        Some(state)
    }

    fn lock(&self) -> Option<String> {
        let lease =
            get(&format!("/apis/coordination.k8s.io/v1/namespaces/default/leases/lock-{}", self.secret()))?;
        lease["spec"]["holderIdentity"].as_str().map(Into::into)
    }

    fn front(&self) -> &Front {
        &self.front
    }

    fn workspace_to_make(&self) -> Option<&str> {
        named(&self.workspace)
    }
}
