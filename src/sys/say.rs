//! tfbelay's own text: marked, on stderr, and inert in a CI log.

use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, PollTimeout, poll},
    unistd,
};
use parking_lot::Mutex;
use std::{
    io,
    os::fd::{AsFd, BorrowedFd},
    sync::OnceLock,
};

/// Starts each of tfbelay's own lines.
pub const PREFIX: &str = "tfbelay: ";

type Sink = Box<dyn Fn(String) + Send + Sync>;
static SINK: OnceLock<Sink> = OnceLock::new();
static CODES_SAID: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// Hands all later text to `sink`, for a process that must never wait on its reader.
pub fn redirect(sink: impl Fn(String) + Send + Sync + 'static) {
    let _ = SINK.set(Box::new(sink));
}

/// Prints a notice. Its `code` is stable where its wording is not, and the JSON report lists it.
pub fn say(code: &str, text: impl AsRef<str>) {
    remember(code);
    marked(text);
}

/// Adds a code to [`codes_said`].
pub fn remember(code: &str) {
    let mut said = CODES_SAID.lock();
    if !said.iter().any(|known| known == code) {
        said.push(code.to_owned());
    }
}

/// The code of each notice that this process has printed, once, in the order of their first use.
pub fn codes_said() -> Vec<String> {
    CODES_SAID.lock().clone()
}

/// Prints text that is no notice, such as a report, with tfbelay's name before each line.
pub fn marked(text: impl AsRef<str>) {
    unmarked(text.as_ref().lines().map(|line| format!("{PREFIX}{}\n", escape_for_log(line))).collect());
}

/// Writes whole lines that the caller has made safe.
pub fn unmarked(lines: String) {
    match SINK.get() {
        Some(sink) => sink(lines),
        None => drop(write_all(io::stderr().as_fd(), lines.as_bytes())),
    }
}

/// One line with nothing in it that a terminal or a CI system would act on.
pub fn escape_for_log(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() || matches!(character, '\u{2028}' | '\u{2029}') {
            line.extend(character.escape_default());
        } else {
            line.push(character);
        }
    }
    break_commands(&line, "# #")
}

/// GitHub acts on `##[`, and Azure Pipelines on `##vso[`, anywhere in a line. This puts `hashes`,
/// another spelling of `##` in the text's language, in their place.
pub fn break_commands(text: &str, hashes: &str) -> String {
    text.replace("##[", &format!("{hashes}[")).replace("##vso[", &format!("{hashes}vso["))
}

/// Like `Write::write_all`, but it also waits on a descriptor that someone left non-blocking.
pub fn write_all(fd: BorrowedFd, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match unistd::write(fd, bytes) {
            Ok(written) => bytes = &bytes[written..],
            Err(Errno::EINTR) => {}
            Err(Errno::EAGAIN) => drop(poll(&mut [PollFd::new(fd, PollFlags::POLLOUT)], PollTimeout::NONE)),
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

/// A command line to paste into a shell.
pub fn command_line<S: AsRef<str>>(words: impl IntoIterator<Item = S>) -> String {
    let line = words.into_iter().map(|word| quote(word.as_ref())).collect::<Vec<_>>().join(" ");
    break_commands(&line, "#''#")
}

fn quote(word: &str) -> String {
    let is_harmless = |character: char| character.is_ascii_alphanumeric() || "-_./=:,@+".contains(character);
    if !word.is_empty() && word.chars().all(is_harmless) {
        return word.to_owned();
    }
    format!("'{}'", word.replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_cannot_start_a_line_or_a_ci_command() {
        assert_eq!(
            escape_for_log("a\r\n::error::x\x1b[2J ###[group]"),
            r"a\r\n::error::x\u{1b}[2J ## #[group]"
        );
    }

    #[test]
    fn a_command_line_splits_back_into_its_words() {
        let words = ["terraform", "a.b[\"it's\"]", "$(id) {a,b} !x ##[error]", ""];
        let line = command_line(words);
        assert!(!line.contains("##["));
        assert_eq!(shell_words::split(&line).unwrap(), words);
    }
}
