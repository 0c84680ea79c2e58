//! Sleeps until a file may have changed: inotify on Linux, and polling where that is not to be had.

use super::pipes::{is_readable, wait_until_readable};
use std::{
    ffi::OsString,
    io::{self, PipeReader, PipeWriter},
    mem,
    os::fd::{AsFd, BorrowedFd},
    path::PathBuf,
    time::Duration,
};

const POLL: Duration = Duration::from_millis(10);

pub struct Watch {
    /// `None` where the watch has to poll.
    notifier: Option<notifier::Notifier>,
    /// A file may have changed just before the watch was made, so the first wait is over at once.
    is_new: bool,
    ended: PipeReader,
}

/// Dropping this ends the watch.
pub struct StopHandle(#[expect(dead_code, reason = "closing the pipe is the message")] PipeWriter);

impl Watch {
    /// Watches files, and in directories the file named `only`. The first path must exist.
    pub fn new(paths: Vec<PathBuf>, only: Option<OsString>) -> io::Result<(Self, StopHandle)> {
        let (ended, stop_handle) = io::pipe()?;
        let watch = Self { notifier: notifier::Notifier::new(&paths, only), is_new: true, ended };
        Ok((watch, StopHandle(stop_handle)))
    }

    pub fn has_ended(&self) -> bool {
        is_readable(self.ended.as_fd())
    }

    /// Returns true when there may be something new, and false once the watch has been ended.
    pub fn wait(&mut self) -> bool {
        self.wait_also_for(&[])
    }

    /// As [`Self::wait`], but something to read in one of `pipes` is news too.
    pub fn wait_also_for(&mut self, pipes: &[BorrowedFd]) -> bool {
        if mem::take(&mut self.is_new) {
            return true;
        }
        let mut sources = [&[self.ended.as_fd()], pipes].concat();
        let Some(notifier) = &self.notifier else {
            wait_until_readable(&sources, Some(POLL));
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
