//! Starts a server so that it ends with the test binary, however that ends.

use std::{
    fs::{self, File},
    net::{Ipv4Addr, SocketAddr},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    thread::sleep,
    time::{Duration, Instant},
};

/// Starting is CPU-bound, and has taken Azurite over two minutes on a machine that was heavily loaded.
const PATIENCE: Duration = Duration::from_secs(480);

/// The shell's stdin is a pipe from the test binary, so `read` returns when the binary has gone.
const KEEPER: &str = r#"
    signal=$1 directory=$2
    shift 2
    "$@" < /dev/null &
    server=$!
    read -r _
    kill -s "$signal" "$server"
    wait
    rm -rf "$directory"
"#;

/// A port on a loopback address that is made from this process's ID. No other test binary uses that
/// address, so the port is free, and stays free while a slow server starts.
pub fn address(port: u16) -> SocketAddr {
    let [_, high, middle, low] = std::process::id().to_be_bytes();
    (Ipv4Addr::new(127, 128 + high, middle, low), port).into()
}

pub struct Server {
    directory: PathBuf,
    stop_signal: &'static str,
    /// Holds the pipe open.
    keeper: Option<Child>,
}

impl Server {
    /// Makes the server's directory. Nothing runs yet.
    pub fn prepare() -> Self {
        let directory = tempfile::TempDir::with_prefix("e2e-server").unwrap().keep();
        Self { directory, stop_signal: "KILL", keeper: None }
    }

    /// For a server that has something to clean up outside its directory.
    pub fn stopped_by(self, stop_signal: &'static str) -> Self {
        Self { stop_signal, ..self }
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// Runs `program ARGUMENTS` in the server's directory, and waits until it is `ready`.
    pub fn start(
        mut self,
        program: &Path,
        arguments: &str,
        variables: &[(&str, &str)],
        mut ready: impl FnMut() -> bool,
    ) -> Self {
        let log = self.directory.join("log");
        let output = File::create(&log).unwrap();
        let mut keeper = Command::new("/bin/sh");
        keeper.args(["-c", KEEPER, "keeper", self.stop_signal]).arg(&self.directory);
        keeper.arg(program).args(shell_words::split(arguments).unwrap());
        keeper.env_clear().env("PATH", "/usr/bin:/bin").envs(variables.iter().copied());
        keeper.env("HOME", &self.directory).env("TMPDIR", &self.directory).current_dir(&self.directory);
        keeper.stdin(Stdio::piped()).stdout(output.try_clone().unwrap()).stderr(output);
        // In a session of its own, the keeper outlives a Ctrl-C and can clean up. Linux also gives it its own share of the CPU.
        // SAFETY: the closure makes one system call.
        unsafe { keeper.pre_exec(|| Ok(nix::unistd::setsid().map(drop)?)) };
        self.keeper = Some(keeper.spawn().unwrap());

        let started = Instant::now();
        while !ready() {
            let log = fs::read_to_string(&log).unwrap();
            assert!(started.elapsed() < PATIENCE, "{} never answered. Its log:\n{log}", program.display());
            sleep(Duration::from_millis(100));
        }
        self
    }
}
