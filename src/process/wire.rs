//! The messages between tfbelay's processes: one line of JSON each, over a Unix socket.

use crate::{
    engine::args::{Invocation, Mode},
    rundir::format::{record::Cause, report::Report},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::{
    io::{BufRead, BufReader, Write},
    os::unix::net::UnixStream,
    thread,
    time::Duration,
};

/// A request to stop.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct StopRequest {
    pub cause: Cause,
    /// `None` for a person, who can ask again.
    pub grace: Option<Duration>,
    /// The supervisor itself was signalled, so the engine probably was too.
    pub broadcast: bool,
}

impl StopRequest {
    pub fn new(cause: Cause, grace: Duration) -> Self {
        Self { cause, grace: Some(grace), broadcast: false }
    }
}

#[derive(Serialize, Deserialize)]
pub enum FromEntry {
    Signal(i32),
    ParentGone,
    Suspend,
    Resume { foreground: bool },
    Resize,
}

#[derive(Serialize, Deserialize)]
pub enum ToEntry {
    Suspended,
    /// With `lingering`, the supervisor stays on for an engine that is still saving.
    Exit {
        code: u8,
        lingering: bool,
    },
}

/// What a call in a script is for. It decides whether the call may start while the script cleans up.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Purpose {
    /// It may create objects: an apply, a test, or a script of its own.
    Create,
    Destroy,
    /// It changes no real object.
    Other,
}

impl Purpose {
    pub fn of(invocation: &Invocation, mode: Mode) -> Self {
        match invocation.command.as_str() {
            "apply" | "destroy" if mode == Mode::Destroy => Self::Destroy,
            "apply" | "test" => Self::Create,
            _ => Self::Other,
        }
    }
}

/// The first message from the tfbelay of one engine call to that of the script around it.
#[derive(Serialize, Deserialize)]
pub struct Hello {
    /// The call's entry process and supervisor.
    pub pids: [i32; 2],
    /// The parent of the entry process.
    pub parent: i32,
    pub purpose: Purpose,
}

/// The later messages of that call.
#[derive(Serialize, Deserialize)]
pub enum FromInner {
    /// Whether its engine waits for an answer. It is sent only under `--heartbeat`.
    AtPrompt(bool),
    Report(InnerReport),
}

/// The last message of that call.
#[derive(Serialize, Deserialize)]
pub struct InnerReport {
    pub report: Box<Report>,
    /// Its supervisor carries on in the background.
    pub lingering: bool,
    /// The call touches no state, so it is left out of the script's report.
    pub silent: bool,
}

/// The answer to a [`Hello`].
#[derive(Serialize, Deserialize)]
pub struct Welcome {
    pub job: String,
    pub time_left: Option<Duration>,
    /// The call may not start, because of this request.
    pub stop: Option<StopRequest>,
    /// The call may not start, for this reason.
    pub refusal: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub enum ToInner {
    Welcome(Welcome),
    Stop(StopRequest),
    Escalate,
    /// The script has been told to end, so the call may return to it.
    Release,
    /// The answer to an [`InnerReport`]. A call returns to its script only after this, so the script's tfbelay
    /// knows how each call ended before it hears of the next one, or of the script's own end.
    Receipt,
}

/// A peer that has gone is noticed by the reader, so a failure here is no news.
pub fn send(mut socket: &UnixStream, message: &impl Serialize) {
    let mut line = serde_json::to_vec(message).unwrap_or_default();
    line.push(b'\n');
    let _ = socket.write_all(&line);
}

pub fn messages<T: DeserializeOwned>(socket: UnixStream) -> impl Iterator<Item = T> {
    BufReader::new(socket).lines().map_while(Result::ok).filter_map(|line| serde_json::from_str(&line).ok())
}

/// Hands each message over from a thread of its own, and `None` when the peer has gone.
pub fn listen<T>(
    messages: impl Iterator<Item = T> + Send + 'static,
    each: impl Fn(Option<T>) + Send + 'static,
) {
    thread::spawn(move || {
        for message in messages {
            each(Some(message));
        }
        each(None);
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_call_that_cannot_create_counts_as_a_destroy() {
        for (line, purpose) in [
            ("destroy -auto-approve", Purpose::Destroy),
            ("-chdir=a apply -destroy", Purpose::Destroy),
            ("apply -destroy=false", Purpose::Create),
            ("apply -destroy saved.plan", Purpose::Create),
            ("apply -var destroy", Purpose::Create),
            ("test", Purpose::Create),
            ("plan -destroy", Purpose::Other),
            ("workspace delete test", Purpose::Other),
        ] {
            let words: Vec<String> = line.split(' ').map(String::from).collect();
            let invocation = Invocation::parse(&words, &|_| None);
            assert_eq!(Purpose::of(&invocation, invocation.mode()), purpose, "{line}");
        }
    }
}
