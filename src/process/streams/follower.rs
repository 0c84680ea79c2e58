//! Follows the output of one engine call: stores it, keeps the ledger, and shows it to the caller.

use super::{
    Streams,
    capture::Capture,
    console::Console,
    display::Display,
    queue::OutputQueue,
    route::{self, Conditions, Route},
};
use crate::{
    engine::{
        ledger::Ledger,
        stream::{CHUNK, Stream},
    },
    rundir::{Mark, Run, RunFile},
    sys::{
        child,
        debug::debug,
        files,
        flag::Flag,
        pipes,
        say::say,
        watch::{StopHandle, Watch},
    },
};
use parking_lot::Mutex;
use regex_lite::Regex;
use std::{
    io,
    os::fd::OwnedFd,
    path::PathBuf,
    process::{Command, Stdio},
    sync::Arc,
    thread::{self, JoinHandle},
    time::Duration,
};

const LOOK_AT_READER: Duration = Duration::from_millis(20);

pub struct OutputOptions {
    /// The engine reads no input, and only its errors are shown.
    pub quiet: bool,
    pub patterns: Arc<[Regex]>,
}

pub struct Follower {
    pub ledger: Arc<Mutex<Ledger>>,
    stop_handle: StopHandle,
    thread: JoinHandle<()>,
    console: Option<Console>,
    finished: Flag,
}

impl Follower {
    /// Connects `command`'s streams. `on_news` is called from another thread after each read.
    pub fn start(
        streams: &Streams,
        run: &Run,
        options: OutputOptions,
        command: &mut Command,
        on_news: impl FnMut(&Ledger) + Send + 'static,
    ) -> io::Result<Self> {
        let mut wiring = Wiring { run, route: choose_route(run), options, feeds: Vec::new() };
        wiring.connect(streams, command)?;
        let feeds = wiring.feeds;

        // What is on its way through a pipe is lost if tfbelay is killed. The mark says so until it is stored.
        if feeds.iter().any(|feed| feed.capture.is_piped()) {
            run.mark(Mark::OutputLost);
        }
        let (watch, stop_handle) = Watch::new(feeds.iter().map(|feed| feed.path.clone()).collect(), None)?;
        let ledger = Arc::new(Mutex::new(Ledger::default()));
        let stopping = streams.stopping.clone();
        let reader =
            Reader { run: run.clone(), feeds, ledger: ledger.clone(), on_news, has_gap: false, stopping };
        let thread = thread::spawn(move || reader.follow(watch));
        let finished = streams.note_engine_started();
        Ok(Self { ledger, stop_handle, thread, console: streams.console.clone(), finished })
    }

    /// Reads what is left, once the engine has gone. The ledger is then final.
    pub fn finish(self) {
        if let Some(console) = &self.console {
            console.record_in(None);
        }
        drop(self.stop_handle);
        let _ = self.thread.join();
        self.finished.raise();
    }
}

fn choose_route(run: &Run) -> Route {
    let conditions = Conditions {
        may_dump: run.record.applies(),
        state_size: run.path(RunFile::Input(0)).metadata().map_or(0, |meta| meta.len()),
        free_space: files::free_space(&run.dir),
        file_size_limit: files::size_limit(),
    };
    let route = route::choose(&conditions);
    debug(format_args!("the engine's output goes to {route:?}, given {conditions:?}"));
    route
}

/// One stream of the engine, and everything that is done with it.
struct Feed {
    path: PathBuf,
    capture: Capture,
    parser: Stream,
    /// `None` for a stream that is not shown.
    display: Option<Display>,
}

/// Makes a feed for each of the engine's streams.
struct Wiring<'a> {
    run: &'a Run,
    route: Route,
    options: OutputOptions,
    feeds: Vec<Feed>,
}

impl Wiring<'_> {
    fn connect(&mut self, streams: &Streams, command: &mut Command) -> io::Result<()> {
        let quiet = self.options.quiet;
        let console = streams.console.as_ref();
        let on_screen = |queue: &OutputQueue| console.filter(|console| console.screen().is(queue));
        let stdout: OwnedFd = match on_screen(&streams.stdout) {
            _ if quiet => self.open(RunFile::Output, None, command)?,
            Some(console) => console.terminal()?.into(),
            None => self.open(RunFile::Output, Some(&streams.stdout), command)?,
        };
        let stderr: OwnedFd = match on_screen(&streams.stderr) {
            Some(console) => console.terminal()?.into(),
            None if streams.stderr.is(&streams.stdout) && !quiet => stdout.try_clone()?,
            None => self.open(RunFile::Errors, Some(&streams.stderr), command)?,
        };
        if let Some(console) = console {
            let (reader, writer) = io::pipe()?;
            let file = files::open_private(&self.run.path(RunFile::Terminal))?;
            self.add(RunFile::Terminal, Capture::of_pipe(file, reader), Some(console.screen()));
            console.record_in(Some(writer));
            console.connect_input(command)?;
        }
        command.stdout(stdout).stderr(stderr);
        if quiet {
            command.stdin(Stdio::null());
        }
        Ok(())
    }

    /// Returns what the engine should write to.
    fn open(
        &mut self,
        name: RunFile,
        queue: Option<&OutputQueue>,
        command: &mut Command,
    ) -> io::Result<OwnedFd> {
        let file = files::open_private(&self.run.path(name.clone()))?;
        let (capture, for_engine) = match self.route {
            Route::Files { headroom } => (Capture::of_file(file.try_clone()?, headroom), file.into()),
            Route::Pipes => {
                let (reader, writer) = pipes::roomy()?;
                // If the supervisor is killed, the engine must not die of a broken pipe before it has saved.
                child::hand_down(command, reader.try_clone()?.into());
                (Capture::of_pipe(file, reader), writer.into())
            }
        };
        self.add(name, capture, queue);
        Ok(for_engine)
    }

    fn add(&mut self, name: RunFile, capture: Capture, queue: Option<&OutputQueue>) {
        let path = self.run.path(name);
        let may_dump = self.run.record.applies();
        let display = queue.map(|to| Display::new(to.clone(), capture.file.clone(), path.clone(), may_dump));
        self.feeds.push(Feed { path, capture, parser: Stream::new(self.options.patterns.clone()), display });
    }
}

/// The follower's thread.
struct Reader<F> {
    run: Run,
    feeds: Vec<Feed>,
    ledger: Arc<Mutex<Ledger>>,
    on_news: F,
    has_gap: bool,
    stopping: Flag,
}

impl<F: FnMut(&Ledger)> Reader<F> {
    fn follow(mut self, mut watch: Watch) {
        let has_pipes = self.feeds.iter().any(|feed| feed.capture.is_piped());
        let mut buffer = vec![0; CHUNK];
        let mut engine_runs = true;
        while engine_runs {
            self.wait_for_a_stalled_reader(&watch);
            let pipes: Vec<_> = self.feeds.iter().filter_map(|feed| feed.capture.pipe()).collect();
            engine_runs = watch.wait_also_for(&pipes);
            for feed in &mut self.feeds {
                feed.catch_up(&self.ledger, &mut buffer, &mut self.on_news);
            }
            self.admit_any_gap();
        }
        for feed in &mut self.feeds {
            feed.parser.finish(&mut self.ledger.lock());
            if let Some(display) = &mut feed.display {
                display.stop_filtering();
            }
        }
        if has_pipes && !self.has_gap {
            self.run.unmark(Mark::OutputLost);
        }
    }

    /// With a full disk, output waits in memory. Leaving the engine's pipes unread makes it wait for the reader,
    /// as it would bare. After a stop request it has to get on and save.
    fn wait_for_a_stalled_reader(&self, watch: &Watch) {
        let is_backed_up =
            |feed: &Feed| feed.capture.is_piped() && feed.display.as_ref().is_some_and(Display::is_backed_up);
        while self.feeds.iter().any(is_backed_up) && !watch.has_ended() {
            if self.stopping.wait(LOOK_AT_READER) {
                return;
            }
        }
    }

    fn admit_any_gap(&mut self) {
        if self.has_gap {
            return;
        }
        let Some((feed, gap)) = self.feeds.iter().find_map(|feed| Some((feed, feed.capture.gap.as_ref()?)))
        else {
            return;
        };
        self.has_gap = true;
        self.run.mark(Mark::OutputLost);
        let log = if feed.capture.is_piped() { "This log still gets all of it" } else { "So may this log" };
        say(
            "output-gap",
            format!("{} may lack some of the engine's output: {gap}. {log}.", feed.path.display()),
        );
    }
}

impl Feed {
    fn catch_up(&mut self, ledger: &Mutex<Ledger>, buffer: &mut [u8], on_news: &mut impl FnMut(&Ledger)) {
        let mut backlog = self.capture.backlog();
        while backlog > 0
            && let Some(chunk) = self.capture.read(buffer)
        {
            backlog = backlog.saturating_sub(chunk.length as u64);
            let bytes = &buffer[..chunk.length];
            let mut ledger = ledger.lock();
            self.parser.feed(bytes, &mut ledger);
            on_news(&ledger);
            let has_saved = ledger.completed;
            drop(ledger);

            if let Some(display) = &mut self.display {
                // After a successful apply, text that looks like a state is the value of an output.
                if has_saved {
                    display.stop_filtering();
                }
                display.show(bytes, chunk.stored_at);
            }
        }
    }
}
