//! `consul` on a Consul agent in development mode.

use std::{net::SocketAddr, sync::LazyLock};

use super::{Site, named};
use crate::{
    servers::{self, Front, Request, Server, unique_name},
    support::{Project, cached},
};

fn address() -> SocketAddr {
    const PORT: u16 = 21010;
    static SERVER: LazyLock<Server> = LazyLock::new(|| {
        let address = servers::address(PORT);
        let arguments = format!(
            "agent -dev -node tests -log-level warn -bind {ip} -client {ip} -http-port {PORT} -server-port 21011 \
             -serf-lan-port 21012 -serf-wan-port -1 -dns-port -1 -grpc-port -1 \
             -hcl disable_update_check=true -hcl limits{{http_max_conns_per_client=10000}}",
            ip = address.ip()
        );
        // A lock needs a session, and a session needs a node that is known to be healthy.
        let health = Request::new("GET", "/v1/health/node/tests");
        let ready = || health.send(address).is_ok_and(|answer| answer.text().contains("passing"));
        Server::prepare().start(&cached("tools/consul/bin/consul"), &arguments, &[], ready)
    });
    LazyLock::force(&SERVER);
    servers::address(PORT)
}

pub struct Consul {
    path: String,
    workspace: String,
    front: Front,
}

impl Consul {
    pub fn new(workspace: &str) -> Self {
        let server = address();
        // The engine lists workspaces by prefix, so no path may start another.
        let path = format!("{}/app", unique_name());
        Self { path, workspace: workspace.into(), front: Front::start(move |request| request.send(server)) }
    }

    fn key(&self) -> String {
        match named(&self.workspace) {
            Some(workspace) => format!("/v1/kv/{}-env:{workspace}", self.path),
            None => format!("/v1/kv/{}", self.path),
        }
    }
}

impl Site for Consul {
    fn set_up(&self, _: &mut Project) -> String {
        let (front, path) = (self.front.address(), &self.path);
        format!(
            r#"backend "consul" {{
                 address = "{front}"
                 scheme  = "http"
                 path    = "{path}"
               }}"#
        )
    }

    fn stored(&self) -> Option<Vec<u8>> {
        Some(Request::new("GET", &format!("{}?raw", self.key())).send(address()).unwrap().found()?.body)
    }

    fn lock(&self) -> Option<String> {
        let entries =
            Request::new("GET", &format!("{}/.lock", self.key())).send(address()).unwrap().found()?;
        entries.json()[0]["Session"].as_str().map(Into::into)
    }

    fn front(&self) -> &Front {
        &self.front
    }

    fn workspace_to_make(&self) -> Option<&str> {
        named(&self.workspace)
    }
}
