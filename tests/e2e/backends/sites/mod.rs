//! A site is one state and its lock, on one kind of backend. Tests read both at the server, not through
//! an engine.

mod azurerm;
mod consul;
mod gcs;
mod gitlab;
mod hcp;
mod kubernetes;
mod pg;
mod s3;

pub use s3::S3;

use crate::{
    servers::{Front, Verdict, tls},
    support::{Engine, Project, State},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    S3LockFile,
    S3DynamoDb,
    S3Both,
    Azurerm,
    Gcs,
    Kubernetes,
    Pg,
    Consul,
    GitLab,
    Cloud,
    Remote,
}

impl Kind {
    /// Whether tfbelay can learn the ID of its engine's lock, and so release it.
    pub fn shows_its_holder(self) -> bool {
        !matches!(self, Self::Pg | Self::Consul | Self::Cloud | Self::Remote)
    }

    pub fn is_hcp(self) -> bool {
        matches!(self, Self::Cloud | Self::Remote)
    }

    pub fn site(self, workspace: &str) -> Box<dyn Site> {
        match self {
            Self::S3LockFile | Self::S3DynamoDb | Self::S3Both => Box::new(S3::new(self, workspace)),
            Self::Azurerm => Box::new(azurerm::Azurerm::new(workspace)),
            Self::Gcs => Box::new(gcs::Gcs::new(workspace)),
            Self::Kubernetes => Box::new(kubernetes::Kubernetes::new(workspace)),
            Self::Pg => Box::new(pg::Pg::new(workspace)),
            Self::Consul => Box::new(consul::Consul::new(workspace)),
            Self::GitLab => Box::new(gitlab::GitLab::new()),
            Self::Cloud | Self::Remote => Box::new(hcp::Hcp::new(self, workspace)),
        }
    }
}

pub trait Site {
    /// Writes the files and sets the variables that the backend needs. Returns its block.
    fn set_up(&self, project: &mut Project) -> String;

    /// The stored bytes. They may be encrypted.
    fn stored(&self) -> Option<Vec<u8>>;

    /// Something that tells this lock from any other, if the state is locked.
    fn lock(&self) -> Option<String>;

    /// What `force-unlock` takes for the present lock.
    fn lock_id(&self) -> Option<String> {
        self.lock()
    }

    /// What the engine's requests pass through. PostgreSQL has none.
    fn front(&self) -> &Front;

    /// While it lasts, the engine can neither read, write, lock nor unlock.
    fn set_outage(&self, outage: bool) {
        self.front().set_rule(move |_| if outage { Verdict::Refuse } else { Verdict::Pass });
    }

    /// The workspace that `workspace new` must make after `init`, if any.
    fn workspace_to_make(&self) -> Option<&str>;

    #[track_caller]
    fn state(&self) -> State {
        let stored = self.stored().filter(|bytes| !bytes.is_empty());
        stored.map(|bytes| State::parse(&String::from_utf8(bytes).unwrap())).unwrap_or_default()
    }

    /// Writes `backend.tf` and runs `init`.
    #[track_caller]
    fn configure(&self, project: &mut Project) {
        project.write("../certificate.pem", tls::certificate_pem());
        project.set_env("SSL_CERT_FILE", project.outside("certificate.pem"));
        let block = self.set_up(project);
        project.write("backend.tf", format!("terraform {{\n{block}\n}}\n"));
        project.configure(&[&project.files("f", 0)]);
    }

    /// An initialised project, with no resources yet, in the site's workspace. They go in `main.tf`.
    #[track_caller]
    fn project(&self, engine: Engine) -> Project {
        let mut project = Project::new(engine).without_blocking_on_loss();
        self.configure(&mut project);
        if let Some(workspace) = self.workspace_to_make() {
            project.bare(&format!("workspace new {workspace}")).run().expect_code(0);
        }
        project
    }
}

/// `None` for `default`, which always exists.
fn named(workspace: &str) -> Option<&str> {
    Some(workspace).filter(|name| *name != "default")
}
