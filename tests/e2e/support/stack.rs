//! The usual scene: an apply that has made some files and is blocked in one more create.

use std::{
    fs,
    ops::{Deref, DerefMut},
};

use super::{Backend, Engine, Job, Launch, Project, State, Stuck};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Storage {
    Local,
    Http,
}

/// A project with `local_file.f[..]`, and after them `local_file.stuck`. Blocking on loss is off, until a
/// test calls [`Self::with_every_default`].
pub struct Stack {
    project: Project,
    backend: Option<Backend>,
    pub stuck: Stuck,
}

impl Stack {
    pub fn new(engine: Engine, storage: Storage, files: usize) -> Self {
        let project = Project::new(engine).without_blocking_on_loss();
        let stuck = project.stuck("stuck");
        let backend = (storage == Storage::Http).then(Backend::start);
        let blocks = [project.files("f", files), stuck.config_after("local_file.f")];
        project.configure_files(backend.as_ref(), &[&blocks[0], &blocks[1]]);
        Self { project, backend, stuck }
    }

    pub fn with_every_default(mut self) -> Self {
        self.project.unset_env("TFBELAY_BLOCK_ON_LOSS");
        self
    }

    #[track_caller]
    pub fn backend(&self) -> &Backend {
        self.backend.as_ref().expect("this stack has local state")
    }

    /// Starts `tfbelay OPTIONS -- ENGINE apply`, and returns when it is blocked.
    #[track_caller]
    pub fn start(&self, options: &str) -> Job {
        self.start_with(self.belay(options, "apply -auto-approve"))
    }

    /// Starts a supervised apply, and returns when it is blocked and tfbelay knows any remote lock's ID.
    #[track_caller]
    pub fn start_with(&self, launch: Launch) -> Job {
        let mut job = launch.spawn();
        self.stuck.wait_until_blocking(&mut job);
        if let Some(backend) = &self.backend {
            backend.wait_for_known_lock(self, &mut job);
        }
        job
    }

    /// The state, wherever it is kept. It must be valid or absent.
    #[track_caller]
    pub fn saved_state(&self) -> State {
        match &self.backend {
            Some(backend) => backend.state(),
            None if fs::exists(self.path("terraform.tfstate")).unwrap() => self.state("terraform.tfstate"),
            None => State::default(),
        }
    }

    pub fn is_locked(&self) -> bool {
        match &self.backend {
            Some(backend) => backend.lock().is_some(),
            None => self.path(".terraform.tfstate.lock.info").exists(),
        }
    }

    /// Nothing is lost and no lock is left.
    #[track_caller]
    pub fn assert_whole(&self) {
        self.assert_nothing_lost(&self.saved_state());
        assert!(!self.is_locked(), "a lock is left");
    }
}

impl Deref for Stack {
    type Target = Project;

    fn deref(&self) -> &Project {
        &self.project
    }
}

impl DerefMut for Stack {
    fn deref_mut(&mut self) -> &mut Project {
        &mut self.project
    }
}
