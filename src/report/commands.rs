//! The `tfbelay` commands that a report tells a person to run.

use crate::{rundir::format::report::Report, sys::say::command_line};

/// Where a run is kept. A command that is not told finds nothing, or only one of the run's two copies.
#[derive(Clone, Copy)]
pub struct RunPlace<'a> {
    pub run_dir: Option<&'a str>,
    pub store: Option<&'a str>,
}

impl<'a> RunPlace<'a> {
    pub fn of(report: &'a Report) -> Self {
        Self { run_dir: report.run_dir.as_deref(), store: report.store.as_deref() }
    }

    /// `name` is `recover` or `report`.
    pub fn command(self, name: &str, more: &[&str]) -> String {
        let mut words = vec!["tfbelay", name];
        if let Some(directory) = self.run_dir {
            words.extend(["--run-dir", directory]);
        }
        if let Some(url) = self.store {
            words.extend(["--store", url]);
        }
        words.extend(more);
        command_line(words)
    }
}
