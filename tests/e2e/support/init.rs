//! Initialises a project. An engine's start costs more than most of what a test asks of it, so this starts few.

use std::{
    fs,
    os::unix::fs::symlink,
    path::PathBuf,
    sync::{Mutex, PoisonError},
};

use regex_lite::Regex;
use walkdir::WalkDir;

use super::{Backend, Engine, Project};

const LOCK_FILE: &str = ".terraform.lock.hcl";

/// What each engine's real `init` has left for the `local` provider.
static INSTALLED: Mutex<Vec<(Engine, Vec<Entry>)>> = Mutex::new(Vec::new());

enum Entry {
    File { name: String, content: Vec<u8> },
    Link { name: String, target: PathBuf },
}

impl Project {
    /// Writes `main.tf` and runs [`Self::init`].
    #[track_caller]
    pub fn configure(&self, blocks: &[&str]) {
        self.write("main.tf", blocks.join("\n") + "\n");
        self.init("");
    }

    /// [`Self::configure`] for a new project whose only provider is `local`. The engine starts only for a backend.
    #[track_caller]
    pub fn configure_files(&self, backend: Option<&Backend>, blocks: &[&str]) {
        let backend = backend.map(Backend::config).unwrap_or_default();
        if !backend.is_empty() {
            self.configure(&[&backend]);
        }
        self.install_local_provider();
        self.write("main.tf", format!("{}\n{backend}\n", blocks.join("\n")));
    }

    /// Runs `init` with these extra flags, and takes the checksums out of the lock file. With them, each command
    /// first reads the whole of each provider. A test that needs them runs [`Self::init_args`] itself.
    #[track_caller]
    pub fn init(&self, flags: &str) {
        self.bare(&format!("{} {flags}", self.init_args())).run().expect_code(0);
        self.remove_provider_checksums();
    }

    /// The arguments of an `init` that needs no network.
    pub fn init_args(&self) -> String {
        let plugins = self.engine.plugin_dir();
        format!("init -input=false -plugin-dir={}", shell_words::quote(plugins.to_str().unwrap()))
    }

    /// Old engines have no lock file, and nor has a project with no provider.
    pub fn remove_provider_checksums(&self) {
        if let Ok(locks) = fs::read_to_string(self.path(LOCK_FILE)) {
            self.write(LOCK_FILE, &*Regex::new(r"hashes = \[[^\]]*\]").unwrap().replace_all(&locks, ""));
        }
    }

    fn install_local_provider(&self) {
        let mut installed = INSTALLED.lock().unwrap_or_else(PoisonError::into_inner);
        if !installed.iter().any(|(engine, _)| *engine == self.engine) {
            installed.push((self.engine, what_init_leaves(self.engine)));
        }
        let (_, entries) = installed.iter().find(|(engine, _)| *engine == self.engine).unwrap();
        for entry in entries {
            match entry {
                Entry::File { name, content } => self.write(name, content),
                // The backend's `init` has installed the provider, for the objects in its state.
                Entry::Link { name, .. } if self.path(name).is_symlink() => {}
                Entry::Link { name, target } => {
                    fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
                    symlink(target, self.path(name)).unwrap();
                }
            }
        }
    }
}

fn what_init_leaves(engine: Engine) -> Vec<Entry> {
    let project = Project::new(engine);
    project.configure(&[&project.files("f", 1)]);
    fs::remove_file(project.path("main.tf")).unwrap();
    let (root, mut entries) = (project.path(""), Vec::new());
    for entry in WalkDir::new(&root).into_iter().map(Result::unwrap) {
        let name = entry.path().strip_prefix(&root).unwrap().to_str().unwrap().to_owned();
        if entry.file_type().is_symlink() {
            entries.push(Entry::Link { name, target: fs::read_link(entry.path()).unwrap() });
        } else if entry.file_type().is_file() {
            entries.push(Entry::File { name, content: fs::read(entry.path()).unwrap() });
        }
    }
    entries
}
