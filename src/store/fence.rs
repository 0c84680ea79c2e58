//! Ends an engine whose supervisor has been killed, before its lease runs out.
//!
//! Another machine cannot tell that from the loss of the whole machine, and will release the engine's lock.
//! Whatever kills tfbelay may kill all of its processes, by their name or their program. So the fence is a
//! shell, and it learns of the supervisor's end from the end of its input.

use crate::{
    rundir::{Mark, Run, RunFile},
    sys::{
        child::{self, Placement},
        process_table::{ASIDE, MARK},
    },
};
use std::{
    collections::BTreeSet,
    io::{self, PipeWriter, Write},
    process::{Command, Stdio},
    thread,
    time::Duration,
};

pub struct Fence {
    input: PipeWriter,
    orders: String,
}

impl Fence {
    pub fn start(run: &Run) -> io::Result<Self> {
        let (theirs, input) = io::pipe()?;
        let mut command = Command::new("/bin/sh");
        // The path is not an argument, because it has tfbelay's name in it.
        command
            .args(["-c", include_str!("fence.sh")])
            .env("INTERRUPTED", run.path(RunFile::Mark(Mark::Interrupted)));
        command.env(MARK, ASIDE).current_dir("/").stdin(theirs).stdout(Stdio::null()).stderr(Stdio::null());
        child::spawn(command, Placement::default(), |_| {})?;
        Ok(Self { input, orders: String::new() })
    }

    /// Should the supervisor die, these process groups are ended within `time`.
    pub fn enclose(&mut self, groups: &BTreeSet<i32>, time: Duration) {
        let groups = groups.iter().filter(|group| **group > 1).map(|group| format!(" {group}"));
        let orders = format!("{}{}\n", (time / 3).as_secs_f32(), groups.collect::<String>());
        if orders != self.orders {
            // This fails only if someone has killed the shell.
            let _ = self.input.write_all(orders.as_bytes());
            self.orders = orders;
        }
    }
}

impl Drop for Fence {
    /// Leaves alone what the engine has left behind, such as a provisioner's daemon.
    fn drop(&mut self) {
        if !thread::panicking() {
            self.enclose(&BTreeSet::new(), Duration::ZERO);
        }
    }
}
