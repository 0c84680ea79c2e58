//! A running command with everything that it starts, and what it leaves when it ends.

use std::{
    fmt,
    fs::{self, File},
    io::Write,
    os::unix::process::ExitStatusExt,
    path::PathBuf,
    process::Child,
    time::Instant,
};

use nix::{
    sys::signal::{Signal, kill, killpg},
    unistd::Pid,
};

use super::{
    Process, Report,
    capture::Capture,
    processes::Family,
    pty,
    wait::{eventually, within},
};

/// Dropping a job kills whatever is left of it.
pub struct Job {
    pub(super) child: Child,
    pub(super) family: Family,
    pub(super) report: PathBuf,
    pub(super) input: Option<File>,
    pub(super) stdout: Capture,
    pub(super) stderr: Capture,
}

impl Job {
    /// The entry process: the one that a CI system started.
    pub fn pid(&self) -> i32 {
        self.child.id().try_into().unwrap()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Signals the entry process, if it still runs.
    pub fn signal(&mut self, signal: Signal) {
        if self.is_running() {
            kill(Pid::from_raw(self.pid()), signal).unwrap();
        }
    }

    /// Signals the entry process's group, if that process still runs.
    pub fn signal_group(&mut self, signal: Signal) {
        if self.is_running() {
            killpg(Pid::from_raw(self.pid()), signal).unwrap();
        }
    }

    /// Signals each of the job's processes, youngest first.
    pub fn signal_everything(&self, signal: Signal) {
        self.processes().iter().rev().for_each(|process| process.signal(signal));
    }

    /// Sends TERM to each process, youngest first, and waits for each until it ends or `deadline` says.
    pub fn terminate_one_by_one(&self, deadline: impl Fn() -> Instant) {
        for pid in self.processes().iter().rev().map(|process| process.pid) {
            let living = || self.processes().into_iter().find(|process| process.pid == pid);
            if let Some(process) = living() {
                process.signal(Signal::SIGTERM);
            }
            within(deadline().saturating_duration_since(Instant::now()), || living().is_none());
        }
    }

    /// The living processes that descend from this command, itself included, oldest first.
    pub fn processes(&self) -> Vec<Process> {
        self.family.members()
    }

    /// SIGKILLs the oldest engine, as the out-of-memory killer would.
    #[track_caller]
    pub fn kill_engine(&self) {
        let mut engines: Vec<_> = self.processes().into_iter().filter(Process::is_engine).collect();
        // A pull beside the engine starts just before it.
        engines.sort_by_cached_key(|engine| engine.has_argument("pull"));
        let oldest = engines.first().expect("no engine is running").pid;
        // Terraform 0.11 and 0.12 are two processes, and the first starts over if it sees the second killed.
        engines[0].signal(Signal::SIGSTOP);
        let victims = engines.iter().rev().filter(|engine| engine.pid == oldest || engine.parent == oldest);
        victims.for_each(|engine| engine.signal(Signal::SIGKILL));
    }

    /// SIGKILLs tfbelay's own processes at one instant, and leaves the engine running.
    pub fn kill_tfbelay(&mut self) {
        let own = || self.processes().into_iter().filter(|process| process.name == "tfbelay");
        own().for_each(|process| process.signal(Signal::SIGSTOP));
        let killed: Vec<_> = own().collect();
        killed.iter().for_each(|process| process.signal(Signal::SIGKILL));
        assert!(eventually(|| killed.iter().all(Process::has_ended)), "tfbelay outlived SIGKILL");
    }

    /// Ends every process at one instant, as tearing a container down does.
    #[track_caller]
    pub fn kill_everything(&mut self) -> Finished {
        assert!(self.family.destroy(), "processes outlived SIGKILL");
        self.wait()
    }

    /// Writes to stdin, or types at the terminal.
    pub fn send(&mut self, text: &str) {
        self.input.as_mut().expect("stdin is closed").write_all(text.as_bytes()).unwrap();
    }

    pub fn close_input(&mut self) {
        self.input = None;
    }

    /// Closes the test's ends of all three streams. On a terminal, that is a hang-up.
    pub fn hang_up(&mut self) {
        self.close_input();
        self.stdout.close();
        self.stderr.close();
    }

    pub fn resize(&self, rows: u16, columns: u16) {
        pty::resize(self.input.as_ref().expect("the terminal is closed"), rows, columns);
    }

    /// Stdout so far, then stderr.
    pub fn output(&self) -> String {
        self.stdout.text() + &self.stderr.text()
    }

    /// Waits for something that must happen before the entry process ends.
    #[track_caller]
    pub fn wait_for(&mut self, what: &str, mut happened: impl FnMut(&Self) -> bool) {
        let mut seen = false;
        eventually(|| {
            let ended = !self.is_running();
            seen = happened(self);
            seen || ended
        });
        assert!(seen, "never saw {what}\n{:#?}\n{}", self.processes(), self.output());
    }

    #[track_caller]
    pub fn wait_for_text(&mut self, text: &str) {
        self.wait_for_count(text, 1);
    }

    #[track_caller]
    pub fn wait_for_count(&mut self, text: &str, count: usize) {
        self.wait_for(&format!("{text:?} {count} times"), |job| job.output().matches(text).count() >= count);
    }

    /// Waits for the entry process to end. Other processes may live on.
    #[track_caller]
    pub fn wait(&mut self) -> Finished {
        assert!(
            eventually(|| !self.is_running()),
            "still running\n{:#?}\n{}",
            self.processes(),
            self.output()
        );
        let status = self.child.wait().unwrap();
        Finished {
            code: status.code().or(status.signal().map(|signal| 128 + signal)).unwrap(),
            stdout: self.stdout.text(),
            stderr: self.stderr.text(),
            report: self.report.clone(),
        }
    }

    /// Waits until no process has stdout or stderr open any more, as a CI system or `$(...)` does.
    #[track_caller]
    pub fn wait_for_end_of_output(&self) {
        let closed = eventually(|| self.stdout.has_ended() && self.stderr.has_ended());
        assert!(closed, "the output is still open\n{:#?}\n{}", self.processes(), self.output());
    }

    /// Waits for every process to end by itself, and fails if one stays.
    #[track_caller]
    pub fn wait_for_all(&mut self) -> Finished {
        self.wait();
        let all_gone = eventually(|| self.processes().is_empty());
        assert!(all_gone, "left running: {:#?}\n{}", self.processes(), self.output());
        self.wait()
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.family.destroy();
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub struct Finished {
    /// As a shell shows it: 128+n after signal n.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
    report: PathBuf,
}

impl Finished {
    /// Stdout, then stderr.
    pub fn output(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }

    #[track_caller]
    pub fn expect_code(self, code: i32) -> Self {
        assert_eq!(self.code, code, "wrong exit code\n{self}");
        self
    }

    /// Either stream has `text`, in any case.
    #[track_caller]
    pub fn expect_text(self, text: &str) -> Self {
        assert!(self.mentions(text), "no {text:?} in the output\n{self}");
        self
    }

    #[track_caller]
    pub fn expect_no_text(self, text: &str) -> Self {
        assert!(!self.mentions(text), "{text:?} is in the output\n{self}");
        self
    }

    /// How many lines tfbelay has printed, apart from those that a busy machine causes.
    pub fn lines_of_news(&self) -> usize {
        without_slow_calls(&self.output()).matches("tfbelay:").count()
    }

    #[track_caller]
    pub fn expect_silence(self) -> Self {
        assert_eq!(self.lines_of_news(), 0, "tfbelay was not silent\n{self}");
        self
    }

    /// One of tfbelay's own lines has `phrase`, in its case and as whole words.
    #[track_caller]
    pub fn expect_said(self, phrase: &str) -> Self {
        assert!(self.said(phrase), "tfbelay did not say {phrase:?}\n{self}");
        self
    }

    /// The report has this code, among its findings or its notices.
    #[track_caller]
    pub fn expect_told(self, code: &str) -> Self {
        assert!(self.report().has_code(code), "tfbelay did not tell of {code}\n{}\n{self}", self.report());
        self
    }

    #[track_caller]
    pub fn expect_not_told(self, code: &str) -> Self {
        assert!(!self.report().has_code(code), "tfbelay told of {code}\n{self}");
        self
    }

    /// None of tfbelay's own lines has this command or flag. For a sentence, use [`Self::expect_not_told`].
    #[track_caller]
    pub fn expect_not_advised(self, words: &str) -> Self {
        assert!(!self.said(words), "tfbelay advised {words:?}\n{self}");
        self
    }

    pub fn said(&self, phrase: &str) -> bool {
        let mut own_lines = self.stderr.lines().filter_map(|line| line.strip_prefix("tfbelay: "));
        own_lines.any(|line| has_phrase(line, phrase))
    }

    pub fn mentions(&self, text: &str) -> bool {
        self.output().to_lowercase().contains(&text.to_lowercase())
    }

    /// The JSON report of a command that was launched with `reporting`.
    #[track_caller]
    pub fn report(&self) -> Report {
        let Ok(text) = fs::read_to_string(&self.report) else { panic!("no report was written\n{self}") };
        Report::parse(&text)
    }
}

/// "space" is in "no space left", and is not in "workspace".
fn has_phrase(line: &str, phrase: &str) -> bool {
    let splits_a_word = |at: usize| {
        line[..at].ends_with(char::is_alphanumeric) && line[at..].starts_with(char::is_alphanumeric)
    };
    line.match_indices(phrase).any(|(start, _)| !splits_a_word(start) && !splits_a_word(start + phrase.len()))
}

/// The end of each stream, for a failure's message.
impl fmt::Display for Finished {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        for (name, text) in [("stdout", &self.stdout), ("stderr", &self.stderr)] {
            let lines: Vec<_> = text.lines().collect();
            writeln!(out, "--- {name}\n{}", lines[lines.len().saturating_sub(40)..].join("\n"))?;
        }
        write!(out, "--- exit code {}", self.code)
    }
}

/// Without the lines that the engine and tfbelay print only on a busy machine.
pub fn without_slow_calls(output: &str) -> String {
    const SLOW_CALLS: [&str; 4] = [
        "state lock. This may take",
        "tfbelay: waiting for the backend to say who holds the lock",
        "tfbelay: waiting for the engine's `",
        "tfbelay: waiting for the store",
    ];
    output.split_inclusive('\n').filter(|line| !SLOW_CALLS.iter().any(|it| line.contains(it))).collect()
}
