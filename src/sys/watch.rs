//! Sleeps until a file may have changed: inotify on Linux, and polling where that is not to be had.

use super::pipes::{is_readable, wait_until_readable};
use std::{
    ffi::OsString,
    io::{self, PipeReader, PipeWriter},
    os::fd::{AsFd, BorrowedFd},
    path::PathBuf,
    thread,
    time::{Duration, Instant},
};

/// Closing an inotify descriptor waits in the kernel for about 10 ms, which a short command would notice.
/// So a watch polls at first.
const WARM_UP: Duration = Duration::from_secs(1);
const WARM_UP_POLL: Duration = Duration::from_millis(4);
const POLL: Duration = Duration::from_millis(10);

pub struct Watch {
    made: Instant,
    /// What to give to inotify when the warm-up is over.
    not_yet_watched: Option<(Vec<PathBuf>, Option<OsString>)>,
    notifier: Option<notifier::Notifier>,
    ended: PipeReader,
}

/// Dropping this ends the watch.
pub struct StopHandle(#[expect(dead_code, reason = "closing the pipe is the message")] PipeWriter);

impl Watch {
    /// Watches files, and in directories the file named `only`. The first path must exist.
    pub fn new(paths: Vec<PathBuf>, only: Option<OsString>) -> io::Result<(Self, StopHandle)> {
        let (ended, stop_handle) = io::pipe()?;
        let watch =
            Self { made: Instant::now(), not_yet_watched: Some((paths, only)), notifier: None, ended };
        Ok((watch, StopHandle(stop_handle)))
    }

    pub fn has_ended(&self) -> bool {
        is_readable(self.ended.as_fd())
    }

    /// Ends the warm-up now, for a caller that must not miss a short-lived change. Returns whether it was
    /// still under way, in which case a change just before this call may not be announced.
    pub fn end_warm_up(&mut self) -> bool {
        let Some((paths, only)) = self.not_yet_watched.take() else { return false };
        self.notifier = notifier::Notifier::new(&paths, only);
        true
    }

    /// Returns true when there may be something new, and false once the watch has been ended.
    pub fn wait(&mut self) -> bool {
        self.wait_also_for(&[])
    }

    /// As [`Self::wait`], but something to read in one of `pipes` is news too.
    pub fn wait_also_for(&mut self, pipes: &[BorrowedFd]) -> bool {
        if self.made.elapsed() > WARM_UP && self.end_warm_up() {
            return true;
        }
        let mut sources = [&[self.ended.as_fd()], pipes].concat();
        let Some(notifier) = &self.notifier else {
            let pause = if self.not_yet_watched.is_some() { WARM_UP_POLL } else { POLL };
            wait_until_readable(&sources, Some(pause));
            return !self.has_ended();
        };
        sources.push(notifier.fd());
        loop {
            wait_until_readable(&sources, None);
            if self.has_ended() {
                return false;
            }
            if notifier.has_news() || pipes.iter().any(|pipe| is_readable(*pipe)) {
                return true;
            }
        }
    }
}

impl Drop for Watch {
    /// Repair waits for the threads that own watches, so the slow close happens in another one.
    fn drop(&mut self) {
        if let Some(notifier) = self.notifier.take() {
            let _ = thread::Builder::new().spawn(move || drop(notifier));
        }
    }
}

#[cfg(target_os = "linux")]
mod notifier {
    use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
    use std::{
        ffi::OsString,
        os::fd::{AsFd, BorrowedFd},
        path::PathBuf,
    };

    pub struct Notifier {
        inotify: Inotify,
        only: Option<OsString>,
    }

    impl Notifier {
        pub fn new(paths: &[PathBuf], only: Option<OsString>) -> Option<Self> {
            let inotify = Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK).ok()?;
            let events = AddWatchFlags::IN_MODIFY | AddWatchFlags::IN_MOVED_TO;
            let watched = |path: &PathBuf| inotify.add_watch(path, events).is_ok();
            let complete =
                watched(paths.first()?) && paths[1..].iter().all(|path| watched(path) || !path.exists());
            complete.then_some(Self { inotify, only })
        }

        pub fn fd(&self) -> BorrowedFd<'_> {
            self.inotify.as_fd()
        }

        pub fn has_news(&self) -> bool {
            let events = self.inotify.read_events().unwrap_or_default();
            // An event with no name is an overflow of the queue, or is about a watched file itself.
            events.iter().any(|event| event.name.is_none() || event.name == self.only)
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod notifier {
    use std::{ffi::OsString, os::fd::BorrowedFd, path::PathBuf};

    pub enum Notifier {}

    impl Notifier {
        pub fn new(_: &[PathBuf], _: Option<OsString>) -> Option<Self> {
            None
        }

        pub fn fd(&self) -> BorrowedFd<'_> {
            match *self {}
        }

        pub fn has_news(&self) -> bool {
            match *self {}
        }
    }
}
