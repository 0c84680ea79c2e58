//! A Terraform project in a temporary directory, with an environment of its own.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::{OsStr, OsString},
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use tempfile::TempDir;
use walkdir::WalkDir;

use super::{Engine, Launch, Report, State, Stuck, TFBELAY, cached, stuck::Begun, turns::wait_for_turn};

/// These save much of an apply's CPU. Go keeps no second thread looking for work, the engine and its providers make
/// no certificates for each other, and the providers' SDK writes no trace log for the engine to discard.
const THRIFT: [(&str, &str); 5] = [
    ("GOMAXPROCS", "1"),
    ("TF_DISABLE_PLUGIN_TLS", "1"),
    ("TF_LOG_SDK", "off"),
    ("TF_LOG_SDK_FRAMEWORK", "off"),
    ("TF_LOG_SDK_PROTO", "off"),
];

/// Commands run in `work/`. Beside it are `home/`, `state/` (`XDG_STATE_HOME`), `tmp/`, `bin/` (first on the
/// PATH, with `tfbelay` in it) and `objects/`, which stands for the cloud: resources are files there.
pub struct Project {
    pub engine: Engine,
    root: TempDir,
    env: BTreeMap<String, OsString>,
    prefix: String,
    pub(super) stuck_creates: Begun,
}

impl Project {
    pub fn new(engine: Engine) -> Self {
        wait_for_turn();
        // The name is short because providers put Unix sockets under TMPDIR.
        let root = TempDir::with_prefix_in("e2e", std::env::temp_dir().canonicalize().unwrap()).unwrap();
        let mut project = Self {
            engine,
            root,
            env: BTreeMap::new(),
            prefix: String::new(),
            stuck_creates: Begun::default(),
        };
        for directory in ["work", "home", "state", "tmp", "bin", "objects", "reports"] {
            fs::create_dir(project.outside(directory)).unwrap();
        }
        symlink(TFBELAY, project.outside("bin/tfbelay")).unwrap();
        let path = [project.outside("bin"), engine.bin_dir(), "/usr/bin".into(), "/bin".into()];
        project.set_env("PATH", std::env::join_paths(path).unwrap());
        project.set_env("HOME", project.outside("home"));
        project.set_env("XDG_STATE_HOME", project.outside("state"));
        project.set_env("TMPDIR", project.outside("tmp"));
        project.set_env("TF_CLI_CONFIG_FILE", cached("empty.tfrc"));
        project.set_env("CHECKPOINT_DISABLE", "1");
        // So that what an engine has saved does not depend on how busy the machine is.
        project.set_env("TF_STATE_PERSIST_INTERVAL", "3600");
        // Go's default has these short-lived programs collect garbage from their first few megabytes on.
        project.set_env("GOGC", "400");
        for (name, value) in THRIFT {
            project.set_env(name, value);
        }
        project
    }

    /// Undoes [`THRIFT`], for a test of the providers' handshake, of their logs, or of calls that race each other.
    pub fn use_engine_defaults(&mut self) {
        for (name, _) in THRIFT {
            self.unset_env(name);
        }
    }

    /// Undoes only the part of [`THRIFT`] that keeps providers from logging.
    pub fn use_providers_logs(&mut self) {
        self.env.retain(|name, _| !name.starts_with("TF_LOG_SDK"));
    }

    /// An initialised project with `count` of [`Self::files`] named `f`, on local state.
    pub fn with_files(engine: Engine, count: usize) -> Self {
        let project = Self::new(engine);
        project.configure_files(None, &[&project.files("f", count)]);
        project
    }

    /// Sets a variable for every later command.
    pub fn set_env(&mut self, name: &str, value: impl AsRef<OsStr>) {
        self.env.insert(name.into(), value.as_ref().into());
    }

    pub fn unset_env(&mut self, name: &str) {
        self.env.remove(name);
    }

    /// For tests of what comes after a kill in a [`Self::stuck`] create. That create is uncertain, so by
    /// default it would keep the lock and refuse the next apply, whatever else was repaired.
    pub fn without_blocking_on_loss(mut self) -> Self {
        self.set_env("TFBELAY_BLOCK_ON_LOSS", "false");
        self
    }

    /// Puts a command such as `nsenter` in front of every later one.
    pub(super) fn set_prefix(&mut self, prefix: &str) {
        self.prefix = prefix.into();
    }

    pub fn env(&self, name: &str) -> &OsStr {
        &self.env[name]
    }

    pub fn prepend_path(&mut self, directory: impl Into<PathBuf>) {
        let path = [directory.into()].into_iter().chain(std::env::split_paths(self.env("PATH")));
        self.set_env("PATH", std::env::join_paths(path).unwrap());
    }

    /// Lets a plain `init`, as a script or Terragrunt runs it, work with no network.
    pub fn find_providers_offline(&mut self) {
        let plugins = self.engine.plugin_dir();
        let argument = format!("-plugin-dir={}", shell_words::quote(plugins.to_str().unwrap()));
        self.set_env("TF_CLI_ARGS_init", argument);
        // OpenTofu 1.11.5 can crash when two `init`s fill the cache that Terragrunt has them share.
        self.set_env("TG_NO_AUTO_PROVIDER_CACHE_DIR", "true");
    }

    /// A path in the working directory.
    pub fn path(&self, relative: &str) -> PathBuf {
        self.outside("work").join(relative)
    }

    /// A path beside the working directory.
    pub fn outside(&self, relative: &str) -> PathBuf {
        self.root.path().join(relative)
    }

    /// The default run directory.
    pub fn run_dir(&self) -> PathBuf {
        self.outside("state/tfbelay")
    }

    pub fn write(&self, relative: &str, content: impl AsRef<[u8]>) {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub fn write_executable(&self, relative: &str, content: &str) {
        // A child that another test forks while this process has the file open would make it "busy".
        self.write("../script", content);
        let path = self.path(relative);
        let install = ["install", "-D", "../script", path.to_str().unwrap()];
        self.command(&shell_words::join(install)).run().expect_code(0);
    }

    /// Puts a shell script first on the PATH under the engine's name, for what a real one cannot be made to do.
    pub fn fake_engine(&self, script: &str) {
        self.write_executable(&format!("../bin/{}", self.engine.name()), &format!("#!/bin/sh\n{script}\n"));
    }

    #[track_caller]
    pub fn read(&self, relative: &str) -> String {
        match fs::read_to_string(self.path(relative)) {
            Ok(text) => text,
            Err(error) => panic!("cannot read {relative}: {error}"),
        }
    }

    /// Configuration for `local_file.NAME[0..count]`, which makes the objects `NAME-0` and so on.
    pub fn files(&self, name: &str, count: usize) -> String {
        let objects = self.outside("objects");
        format!(
            r#"resource "local_file" "{name}" {{
                 count    = {count}
                 filename = "{}/{name}-${{count.index}}"
                 content  = "{name} ${{count.index}}"
               }}"#,
            objects.display()
        )
    }

    /// A resource `local_file.NAME` whose create blocks and ignores cancellation.
    pub fn stuck(&self, name: &str) -> Stuck {
        Stuck::new(name, self.outside(&format!("{name}.fifo")), self.stuck_creates.clone())
    }

    /// Any command line, split into words as a shell would, with nothing expanded.
    pub fn command(&self, line: &str) -> Launch {
        let words = shell_words::split(&format!("{} {line}", self.prefix)).unwrap();
        Launch::new(words, self.root.path(), &self.env)
    }

    /// `bash -c SCRIPT`.
    pub fn shell(&self, script: &str) -> Launch {
        self.command(&shell_words::join(["bash", "-c", script]))
    }

    /// The engine without tfbelay. Linux shares the CPU out by session, so in the tests' own it would starve their mocks.
    pub fn bare(&self, args: &str) -> Launch {
        self.command(&format!("{} {args}", self.engine.name())).session()
    }

    /// `tfbelay OPTIONS -- ENGINE ARGS`, asked for its JSON report.
    pub fn belay(&self, options: &str, args: &str) -> Launch {
        self.command(&format!("tfbelay {options} -- {} {args}", self.engine.name())).reporting()
    }

    /// `tfbelay recover ARGS`, asked for its JSON report.
    pub fn recover(&self, args: &str) -> Launch {
        self.command(&format!("tfbelay recover {args}")).reporting()
    }

    /// `tfbelay report ARGS`, as JSON.
    #[track_caller]
    pub fn report(&self, args: &str) -> Report {
        Report::parse(
            &self.command(&format!("tfbelay report --format json {args}")).run().expect_code(0).stdout,
        )
    }

    /// A local state file, which must be valid.
    #[track_caller]
    pub fn state(&self, relative: &str) -> State {
        State::parse(&self.read(relative))
    }

    /// The names of the objects that exist.
    pub fn objects(&self) -> BTreeSet<String> {
        let entries = fs::read_dir(self.outside("objects")).unwrap();
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
    }

    /// The regular files under a directory, which must exist, with their content. Links are not followed.
    #[track_caller]
    pub fn files_under(directory: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
        assert!(directory.is_dir(), "{} is not a directory", directory.display());
        let mut found = BTreeMap::new();
        collect_files(directory, &mut found);
        found
    }

    /// The files in the default run directory whose names end in `suffix`.
    #[track_caller]
    pub fn run_files(&self, suffix: &str) -> BTreeMap<PathBuf, Vec<u8>> {
        let mut files = Self::files_under(&self.run_dir());
        files.retain(|path, _| path.to_string_lossy().ends_with(suffix));
        files
    }

    /// Whether a run, in any run directory of this sandbox, has learnt that `id` is its remote lock.
    pub fn knows_lock(&self, id: &str) -> bool {
        let entries = WalkDir::new(self.root.path()).into_iter().flatten();
        let mut records =
            entries.filter(|entry| entry.file_name() == "run.json" || entry.file_name() == "events.jsonl");
        records.any(|record| {
            fs::read(record.path()).is_ok_and(|text| String::from_utf8_lossy(&text).contains(id))
        })
    }

    /// How many of [`Self::run_files`] hold `text`. To show that none does, use [`Self::assert_no_run_file_has`].
    #[track_caller]
    pub fn run_files_with(&self, suffix: &str, text: &str) -> usize {
        self.run_files(suffix).values().filter(|bytes| String::from_utf8_lossy(bytes).contains(text)).count()
    }

    /// There are [`Self::run_files`] with this suffix, and none of them holds `text`.
    #[track_caller]
    pub fn assert_no_run_file_has(&self, suffix: &str, text: &str) {
        let files = self.run_files(suffix);
        assert!(!files.is_empty(), "no file in the run directory ends in {suffix:?}");
        for (path, bytes) in files {
            assert!(!String::from_utf8_lossy(&bytes).contains(text), "{} holds {text:?}", path.display());
        }
    }
}

/// A running job may delete a file or a directory at any moment, so one that cannot be read is passed over.
fn collect_files(directory: &Path, found: &mut BTreeMap<PathBuf, Vec<u8>>) {
    for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
        let Ok(kind) = entry.file_type() else { continue };
        if kind.is_dir() {
            collect_files(&entry.path(), found);
        } else if kind.is_file()
            && let Ok(content) = fs::read(entry.path())
        {
            found.insert(entry.path(), content);
        }
    }
}
