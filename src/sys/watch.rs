//! Sleeps until a file may have changed: inotify on Linux, and polling where that is not to be had.

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use std::{
    ffi::OsString,
    io::{self, PipeReader, PipeWriter},
    os::fd::AsFd,
    path::Path,
};

const POLL_MS: u8 = 10;

pub struct Watch {
    notifier: Option<notifier::Notifier>,
    ended: PipeReader,
}

/// Dropping this ends the watch.
pub struct Ender(#[expect(dead_code, reason = "closing the pipe is the message")] PipeWriter);

impl Watch {
    /// Watches a file, or the files in a directory: all of them, or only the one named.
    pub fn new(path: &Path, only: Option<OsString>) -> io::Result<(Self, Ender)> {
        let (ended, ender) = io::pipe()?;
        Ok((Self { notifier: notifier::Notifier::new(path, only), ended }, Ender(ender)))
    }

    /// Returns true when there may be something new, and false once the watch has been ended.
    pub fn wait(&self) -> bool {
        loop {
            let mut fds = vec![PollFd::new(self.ended.as_fd(), PollFlags::POLLIN)];
            fds.extend(self.notifier.iter().map(|notifier| PollFd::new(notifier.fd(), PollFlags::POLLIN)));
            let timeout = if self.notifier.is_some() { PollTimeout::NONE } else { POLL_MS.into() };
            let _ = poll(&mut fds, timeout);
            if fds[0].any() == Some(true) {
                return false;
            }
            if self.notifier.as_ref().is_none_or(notifier::Notifier::has_news) {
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
        path::Path,
    };

    pub struct Notifier {
        inotify: Inotify,
        only: Option<OsString>,
    }

    impl Notifier {
        pub fn new(path: &Path, only: Option<OsString>) -> Option<Self> {
            let inotify = Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK).ok()?;
            inotify.add_watch(path, AddWatchFlags::IN_MODIFY | AddWatchFlags::IN_MOVED_TO).ok()?;
            Some(Self { inotify, only })
        }

        pub fn fd(&self) -> BorrowedFd<'_> {
            self.inotify.as_fd()
        }

        pub fn has_news(&self) -> bool {
            let events = self.inotify.read_events().unwrap_or_default();
            // An event with no name is an overflow of the queue, or is about the watched file itself.
            events.iter().any(|event| self.only.is_none() || event.name.is_none() || event.name == self.only)
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod notifier {
    use std::{ffi::OsString, os::fd::BorrowedFd, path::Path};

    pub enum Notifier {}

    impl Notifier {
        pub fn new(_: &Path, _: Option<OsString>) -> Option<Self> {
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
