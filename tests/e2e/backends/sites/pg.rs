//! `pg` on PostgreSQL, with a database for each site.

use std::{
    net::SocketAddr,
    path::Path,
    process::{Command, Output},
    sync::LazyLock,
};

use super::{Site, named};
use crate::{
    servers::{self, Front, Server, unique_name},
    support::{Project, cached},
};

const PORT: u16 = 21020;

fn address() -> SocketAddr {
    static SERVER: LazyLock<Server> = LazyLock::new(|| {
        let ip = servers::address(PORT).ip();
        let script = format!(
            "initdb -D data -U postgres -A trust --no-sync && exec postgres -D data -F -k '' -h {ip} -p {PORT}"
        );
        // PostgreSQL refuses to run as root. In a user namespace root is nobody, and still owns its files.
        let as_another_user: &[&str] =
            if nix::unistd::geteuid().is_root() { &["unshare", "--user"] } else { &[] };
        let arguments = shell_words::join([as_another_user, &["sh", "-c", &script]].concat());
        let path = format!("{}:/usr/bin:/bin", cached("tools/postgresql/bin").display());
        let ready = || psql("postgres", "select 1").status.success();
        // A killed PostgreSQL leaves its shared memory behind.
        Server::prepare().stopped_by("QUIT").start(
            Path::new("/usr/bin/env"),
            &arguments,
            &[("PATH", &path)],
            ready,
        )
    });
    LazyLock::force(&SERVER);
    servers::address(PORT)
}

fn psql(database: &str, statement: &str) -> Output {
    let url = format!("postgres://postgres@{}/{database}?sslmode=disable", servers::address(PORT));
    let mut command = Command::new(cached("tools/postgresql/bin/psql"));
    command
        .env_clear()
        .args(["--no-psqlrc", "--tuples-only", "--no-align", "-c", statement, &url])
        .output()
        .unwrap()
}

/// `None` if no row comes back.
#[track_caller]
fn query(database: &str, statement: &str) -> Option<String> {
    let output = psql(database, statement);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Some(String::from_utf8(output.stdout).unwrap()).filter(|rows| !rows.trim().is_empty())
}

pub struct Pg {
    url: String,
    database: String,
    workspace: String,
}

impl Pg {
    pub fn new(workspace: &str) -> Self {
        let database = unique_name();
        let url = format!("postgres://postgres@{}/{database}?sslmode=disable", address());
        query("postgres", &format!("create database {database}"));
        Self { url, database, workspace: workspace.into() }
    }
}

impl Site for Pg {
    fn set_up(&self, _: &mut Project) -> String {
        format!(r#"backend "pg" {{ conn_str = "{}" }}"#, self.url)
    }

    fn stored(&self) -> Option<Vec<u8>> {
        let statement =
            format!("select data from terraform_remote_state.states where name = '{}'", self.workspace);
        query(&self.database, &statement).map(Into::into)
    }

    fn lock(&self) -> Option<String> {
        let holders = format!(
            "select pid from pg_locks join pg_database on database = oid where locktype = 'advisory' and datname = '{}'",
            self.database
        );
        query("postgres", &holders)
    }

    fn front(&self) -> &Front {
        panic!("PostgreSQL does not speak HTTP")
    }

    fn set_outage(&self, outage: bool) {
        let database = &self.database;
        query("postgres", &format!("alter database {database} allow_connections {}", !outage));
        if outage {
            let sessions = format!("pg_stat_activity where datname = '{database}'");
            query("postgres", &format!("select pg_terminate_backend(pid, 60000) from {sessions}"));
        }
    }

    fn workspace_to_make(&self) -> Option<&str> {
        named(&self.workspace)
    }
}
