//! A create that blocks and ignores cancellation, with a real provider: a `local_file` on a full FIFO.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{Read, Write},
    os::unix::fs::{FileTypeExt, OpenOptionsExt},
    path::PathBuf,
    sync::{Arc, Mutex},
};

use nix::{libc::O_NONBLOCK, sys::stat::Mode, unistd::mkfifo};

use super::Job;

/// The addresses of a project's stuck creates that were seen to begin.
pub(super) type Begun = Arc<Mutex<BTreeSet<String>>>;

/// The FIFO is held open and full, so the provider blocks with it open, where a test can see that.
pub struct Stuck {
    name: String,
    path: PathBuf,
    fifo: File,
    begun: Begun,
}

impl Stuck {
    pub(super) fn new(name: &str, path: PathBuf, begun: Begun) -> Self {
        mkfifo(&path, Mode::S_IRWXU).unwrap();
        let mut fifo = File::options().read(true).write(true).custom_flags(O_NONBLOCK).open(&path).unwrap();
        while fifo.write(&[0; 4096]).is_ok() {}
        Self { name: name.into(), path, fifo, begun }
    }

    pub fn address(&self) -> String {
        format!("local_file.{}", self.name)
    }

    /// The resource, which starts at once.
    pub fn config(&self) -> String {
        self.config_with("")
    }

    /// The resource, which starts when `dependencies` (as in `local_file.f`) are done.
    pub fn config_after(&self, dependencies: &str) -> String {
        self.config_with(&format!("depends_on = [{dependencies}]"))
    }

    fn config_with(&self, extra: &str) -> String {
        format!(
            r#"resource "local_file" "{}" {{
                 filename = "{}"
                 content  = "stuck"
                 {extra}
               }}"#,
            self.name,
            self.path.display()
        )
    }

    /// Whether one of the job's providers is inside the create.
    pub fn is_blocking(&self, job: &Job) -> bool {
        // After a release, a create has an ordinary file open at this path for a moment.
        let is_fifo = fs::metadata(&self.path).is_ok_and(|it| it.file_type().is_fifo());
        is_fifo && job.processes().iter().any(|process| process.is_provider && process.has_open(&self.path))
    }

    #[track_caller]
    pub fn wait_until_blocking(&self, job: &mut Job) {
        job.wait_for(&format!("the create of {}", self.address()), |job| self.is_blocking(job));
        self.begun.lock().unwrap().insert(self.address());
    }

    /// Lets a blocked create finish, if there is one. Later ones make an ordinary file.
    pub fn release(&self) {
        fs::remove_file(&self.path).unwrap();
        (&self.fifo).read_exact(&mut [0; 4096]).unwrap();
    }
}
