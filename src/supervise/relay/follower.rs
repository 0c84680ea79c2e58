//! Follows the files that one engine call writes to: keeps the ledger, and feeds the lanes.

use super::{Console, Relay, lane::Lane};
use crate::{
    run::{
        Mark, Run,
        ledger::Ledger,
        transcript::{self, CHUNK, Stream},
    },
    sys::{
        files, hold,
        say::say,
        watch::{Ender, Watch},
    },
};
use regex_lite::Regex;
use std::{
    fs::File,
    io,
    os::unix::fs::FileExt,
    process::{Command, Stdio},
    sync::{Arc, Mutex},
    thread::{self, JoinHandle},
};

/// Disk space that is set aside ahead of the engine's writes, so that a full disk is seen before it
/// has cost a line.
const HEADROOM: u64 = 128 << 10;
const PAGE: u64 = 4 << 10;

pub struct Plumbing {
    /// It reads nothing, and only its errors are shown.
    pub quiet: bool,
    pub patterns: Arc<[Regex]>,
}

pub struct Follower {
    pub ledger: Arc<Mutex<Ledger>>,
    ender: Ender,
    thread: JoinHandle<()>,
    console: Option<Console>,
}

struct Feed {
    file: Arc<File>,
    lane: Option<Lane>,
    stream: Stream,
    position: u64,
    reserved: u64,
}

impl Follower {
    /// Connects `command`'s streams. `on_news` is called from another thread after each read.
    pub fn start(
        relay: &Relay,
        run: &Run,
        plumbing: Plumbing,
        command: &mut Command,
        mut on_news: impl FnMut(&Ledger) + Send + 'static,
    ) -> io::Result<Self> {
        let (mut feeds, mut paths) = (Vec::new(), Vec::new());
        let mut open = |name: &str, lane: Option<&Lane>| {
            let file = files::open_private(&run.path(name))?;
            if !files::reserve(&file, HEADROOM) {
                return Err(io::Error::other("no space is left on its disk"));
            }
            let (stream, lane) = (Stream::new(plumbing.patterns.clone()), lane.cloned());
            feeds.push(Feed {
                file: Arc::new(file.try_clone()?),
                lane,
                stream,
                position: 0,
                reserved: HEADROOM,
            });
            paths.push(run.path(name));
            Ok(file)
        };
        let console = relay.console.as_ref();
        let on_screen = |lane: &Lane| console.filter(|console| console.screen().is(lane));
        let stdout = match on_screen(&relay.stdout) {
            _ if plumbing.quiet => open(transcript::STDOUT, None)?,
            Some(console) => console.terminal()?,
            None => open(transcript::STDOUT, Some(&relay.stdout))?,
        };
        let stderr = match on_screen(&relay.stderr) {
            Some(console) => console.terminal()?,
            None if relay.stderr.is(&relay.stdout) && !plumbing.quiet => stdout.try_clone()?,
            None => open(transcript::STDERR, Some(&relay.stderr))?,
        };
        if let Some(console) = console {
            console.record_in(Some(open(transcript::TERMINAL, Some(console.screen()))?));
            console.connect_input(command)?;
        }
        command.stdout(stdout).stderr(stderr);
        if plumbing.quiet {
            command.stdin(Stdio::null());
        }

        let (mut watch, ender) = Watch::new(paths, None)?;
        let (ledger, run) = (Arc::new(Mutex::new(Ledger::default())), run.clone());
        let shared = ledger.clone();
        let thread = thread::spawn(move || {
            let lanes: Vec<Lane> =
                feeds.iter().filter(|_| run.record.applies()).filter_map(|feed| feed.lane.clone()).collect();
            lanes.iter().for_each(|lane| lane.hide_dumps(true));
            let (mut buffer, mut going) = (vec![0; CHUNK], true);
            while going {
                going = watch.wait();
                feeds.iter_mut().for_each(|feed| feed.catch_up(&run, &shared, &mut buffer, &mut on_news));
            }
            feeds.iter_mut().for_each(|feed| feed.stream.finish(&mut hold(&shared)));
            lanes.iter().for_each(|lane| lane.hide_dumps(false));
        });
        Ok(Self { ledger, ender, thread, console: console.cloned() })
    }

    /// Reads what is left, once the engine has gone. The ledger is then final.
    pub fn finish(self) {
        self.console.iter().for_each(|console| console.record_in(None));
        drop(self.ender);
        let _ = self.thread.join();
    }
}

impl Feed {
    fn catch_up(
        &mut self,
        run: &Run,
        ledger: &Mutex<Ledger>,
        buffer: &mut [u8],
        on_news: &mut dyn FnMut(&Ledger),
    ) {
        let end = self.file.metadata().map_or(self.position, |meta| meta.len());
        if end < self.position {
            // A wrapper has opened `/dev/stdout` anew, which empties a file.
            (self.position, self.reserved) = (0, 0);
            run.mark(Mark::Gap);
        }
        if end + HEADROOM >= self.reserved + PAGE {
            self.reserved = end + HEADROOM;
            if !files::reserve(&self.file, self.reserved) && !run.is_marked(Mark::Gap) {
                run.mark(Mark::Gap);
                say(format!(
                    "{} has no space left, so some of the engine's output may be lost.",
                    run.dir.display()
                ));
            }
        }
        while self.position < end {
            let Ok(length @ 1..) = self.file.read_at(buffer, self.position) else { break };
            let range = self.position..self.position + length as u64;
            self.position = range.end;
            self.lane.iter().for_each(|lane| lane.show_part(&self.file, range.clone()));
            let mut ledger = hold(ledger);
            self.stream.feed(&buffer[..length], &mut ledger);
            on_news(&ledger);
        }
    }
}
