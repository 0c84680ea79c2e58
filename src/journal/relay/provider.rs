//! One provider process: starting it, talking to it, and ending it.

use super::{
    control::Installed,
    grpc::{self, Call, Client},
    logs::{AWS_LEVEL, Log},
    outbox::Outbox,
    peer::Surroundings,
    receipts::ReceiptReader,
    recorder::Recorder,
};
use crate::journal::receipts::has_rows;
use crate::sys::{
    child::{self, Placement},
    signals::{self, Signal},
};
use bytes::BytesMut;
use nix::sys::resource::{Resource, getrlimit, rlim_t, setrlimit};
use prost::Message;
use std::{
    cell::{Cell, RefCell},
    io::{self, BufRead, BufReader},
    path::{Path, PathBuf},
    process::Command,
    rc::{Rc, Weak},
    thread,
    time::Duration,
};
use tokio::{
    net::UnixStream,
    sync::{mpsc, oneshot, watch},
    task, time,
};

/// A provider refuses to run without this value, which every engine has built in.
const COOKIE: &str = "d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2";
/// The engine allows the same times.
const START_WITHIN: Duration = Duration::from_secs(60);
const END_WITHIN: Duration = Duration::from_secs(2);

/// Starts providers, and knows all that are running.
pub struct Launcher {
    sockets: PathBuf,
    outbox: Outbox,
    recorder: Rc<Recorder>,
    /// The limits on open files that the relay was started with.
    open_files: Option<(rlim_t, rlim_t)>,
    started: RefCell<Vec<(Weak<Provider>, Process)>>,
}

/// The process is shut down when this is dropped.
pub struct Provider {
    pub client: Client,
    /// 5 or 6.
    pub protocol: u32,
    /// `None` for a provider whose log tfbelay cannot read.
    pub receipts: Option<Rc<ReceiptReader>>,
    pub was_told_to_stop: Cell<bool>,
    process: Process,
}

#[derive(Clone)]
struct Process {
    pid: i32,
    ended: watch::Receiver<bool>,
    /// Closes once its stderr has been read to the end, and so any panic has been reported.
    heard_out: watch::Receiver<()>,
    was_shut_down: Rc<Cell<bool>>,
}

impl Launcher {
    pub fn new(sockets: PathBuf, outbox: Outbox, recorder: Rc<Recorder>) -> Self {
        Self { sockets, outbox, recorder, open_files: allow_more_open_files(), started: RefCell::default() }
    }

    pub async fn start(
        &self,
        installed: &Installed,
        surroundings: &Surroundings,
    ) -> io::Result<Rc<Provider>> {
        self.wait_for_those_shut_down().await;
        let name = installed.executable.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let mut log = Log::new(name, surroundings, self.outbox.clone());
        let mut receipts = None;
        if has_rows(&installed.source, &installed.version) {
            let (tap, lines) = mpsc::unbounded_channel();
            (log.tap, receipts) = (Some(tap), Some(ReceiptReader::start(lines, self.recorder.clone())));
        }
        let (process, first_line) = self.spawn(&installed.executable, surroundings, log.clone())?;
        // From here on it is ended with the relay, even if it never answers.
        let index = self.started.borrow().len();
        self.started.borrow_mut().push((Weak::new(), process.clone()));

        let connected = time::timeout(START_WITHIN, connect(first_line)).await;
        let (protocol, client) =
            connected.unwrap_or_else(|late| Err(late.into())).inspect_err(|_| process.kill())?;
        task::spawn_local(log_stray_output(client.clone(), log));
        let provider =
            Rc::new(Provider { client, protocol, receipts, was_told_to_stop: false.into(), process });
        self.started.borrow_mut()[index].0 = Rc::downgrade(&provider);
        Ok(provider)
    }

    /// A large provider takes hundreds of megabytes, so the engine too waits for one to end before it starts the next.
    async fn wait_for_those_shut_down(&self) {
        let processes: Vec<Process> =
            self.started.borrow().iter().map(|(_, process)| process.clone()).collect();
        let deadline = time::Instant::now() + END_WITHIN;
        for process in processes.into_iter().filter(|process| process.was_shut_down.get()) {
            process.kill_unless_ended_by(deadline).await;
        }
    }

    pub fn running(&self) -> Vec<Rc<Provider>> {
        self.started.borrow().iter().filter_map(|(provider, _)| provider.upgrade()).collect()
    }

    /// Returns when every process has ended.
    pub async fn shut_all_down(&self) {
        for provider in self.running() {
            provider.shut_down();
        }
        let deadline = time::Instant::now() + END_WITHIN;
        for (_, mut process) in self.started.take() {
            process.clone().kill_unless_ended_by(deadline).await;
            // A program that it has started may keep its stderr open.
            let _ = time::timeout(Duration::from_millis(200), process.heard_out.changed()).await;
        }
    }

    fn spawn(
        &self,
        executable: &Path,
        surroundings: &Surroundings,
        log: Log,
    ) -> io::Result<(Process, oneshot::Receiver<String>)> {
        let (stdout, stdout_writer) = io::pipe()?;
        let (stderr, stderr_writer) = io::pipe()?;
        let mut command = Command::new(executable);
        command.current_dir(&surroundings.directory).env_clear().envs(&surroundings.environment);
        command.env("TF_PLUGIN_MAGIC_COOKIE", COOKIE).env("PLUGIN_PROTOCOL_VERSIONS", "5,6");
        command.env("PLUGIN_UNIX_SOCKET_DIR", &self.sockets).env_remove("PLUGIN_CLIENT_CERT");
        if log.tap.is_some() {
            command.env_remove(AWS_LEVEL);
        }
        command.stdout(stdout_writer).stderr(stderr_writer);
        if let Some(limits) = self.open_files {
            child::limit_open_files(&mut command, limits);
        }

        let (tell_ended, ended) = watch::channel(false);
        let placement = Placement { group: surroundings.foreground, ..Placement::default() };
        let pid = child::spawn(command, placement, move |_| _ = tell_ended.send(true))?;
        let (tell_first_line, first_line) = oneshot::channel();
        thread::spawn(move || {
            let (mut stdout, mut line) = (BufReader::new(stdout), String::new());
            let _ = stdout.read_line(&mut line);
            let _ = tell_first_line.send(line);
            let _ = io::copy(&mut stdout, &mut io::sink());
        });
        let (listening, heard_out) = watch::channel(());
        thread::spawn(move || {
            log.follow(stderr);
            drop(listening);
        });
        Ok((Process { pid, ended, heard_out, was_shut_down: Rc::default() }, first_line))
    }
}

impl Provider {
    pub fn has_ended(&self) -> bool {
        *self.process.ended.borrow()
    }

    /// Asks it to give up what it is doing.
    pub fn ask_to_stop(&self) {
        self.was_told_to_stop.set(true);
        self.tell(if self.protocol == 5 {
            "/tfplugin5.Provider/Stop"
        } else {
            "/tfplugin6.Provider/StopProvider"
        });
    }

    /// Makes a call, and does not wait for the reply.
    fn tell(&self, path: &'static str) {
        let client = self.client.clone();
        task::spawn_local(async move { Call::empty(path).send(&client).await });
    }

    /// As the engine does it: the provider gets a moment to clean up, and is then killed.
    fn shut_down(&self) {
        self.process.was_shut_down.set(true);
        self.tell("/plugin.GRPCController/Shutdown");
        task::spawn_local(self.process.clone().kill_unless_ended_by(time::Instant::now() + END_WITHIN));
    }
}

impl Drop for Provider {
    fn drop(&mut self) {
        if !self.has_ended() {
            self.shut_down();
        }
    }
}

impl Process {
    fn kill(&self) {
        if !*self.ended.borrow() {
            signals::send(self.pid, Signal::SIGKILL);
        }
    }

    async fn kill_unless_ended_by(mut self, deadline: time::Instant) {
        if time::timeout_at(deadline, self.ended.wait_for(|ended| *ended)).await.is_err() {
            self.kill();
            // Its memory is free for the next provider only once it has ended.
            let _ = time::timeout(END_WITHIN, self.ended.wait_for(|ended| *ended)).await;
        }
    }
}

/// Each provider configuration takes several. Returns the limits as they were.
fn allow_more_open_files() -> Option<(rlim_t, rlim_t)> {
    // macOS allows no more than this.
    const WANTED: rlim_t = 10_240;
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).ok()?;
    setrlimit(Resource::RLIMIT_NOFILE, soft.max(WANTED.min(hard)), hard).ok()?;
    Some((soft, hard))
}

/// A provider's first line is like `1|5|unix|/tmp/plugin123|grpc|`.
async fn connect(first_line: oneshot::Receiver<String>) -> io::Result<(u32, Client)> {
    let line = first_line.await.unwrap_or_default();
    let (protocol, path) = match line.trim_end().split('|').collect::<Vec<_>>()[..] {
        ["1", "5", "unix", path, "grpc", ..] => (5, path),
        ["1", "6", "unix", path, "grpc", ..] => (6, path),
        _ => return Err(io::Error::other("it did not offer protocol 5 or 6 on a Unix socket")),
    };
    let socket = UnixStream::connect(path).await?;
    // It has no password, and an older provider puts it in a shared directory. One connection is all it needs.
    let _ = std::fs::remove_file(path);
    // Any reply will do, even that there is no such method. A provider that insists on TLS gives none.
    let no_reply = || io::Error::other("it does not answer calls without TLS");
    let client = grpc::connect(socket).await.map_err(|_| no_reply())?;
    Call::empty("/grpc.health.v1.Health/Check").send(&client).await.map_err(|_| no_reply())?;
    Ok((protocol, client))
}

#[derive(Message)]
struct StdioData {
    #[prost(bytes = "vec", tag = "2")]
    data: Vec<u8>,
}

/// What a provider prints after its start goes to a stream. If nobody read it, the provider would block.
async fn log_stray_output(client: Client, log: Log) -> Result<(), h2::Error> {
    let mut stream = Call::empty("/plugin.GRPCStdio/StreamStdio").start(&client).await?.into_body();
    let mut unread = BytesMut::new();
    while let Some(piece) = grpc::next_piece(&mut stream).await? {
        unread.extend_from_slice(&piece);
        while let Some(message) = grpc::take_message(&mut unread) {
            let data = StdioData::decode(message).unwrap_or_default().data;
            log.write(&format!("[WARN] unexpected data: {}", String::from_utf8_lossy(&data).trim_end()));
        }
    }
    Ok(())
}
