//! tfbelay's own exit codes, and the error that carries one.

use std::{fmt::Display, io};

pub const NEEDS_PERSON: u8 = 123;
pub const TIMED_OUT: u8 = 124;
pub const REFUSED: u8 = 125;
pub const CANNOT_RUN: u8 = 126;
pub const NOT_FOUND: u8 = 127;

pub fn for_signal(signal: i32) -> u8 {
    (128 + signal) as u8
}

/// Why tfbelay did not go on. The message names the cause and the way on.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub code: u8,
    /// A stable name for the cause, which the JSON report lists among its codes.
    pub reason: &'static str,
    pub message: String,
}

impl Refusal {
    pub fn new(message: impl Into<String>) -> Self {
        Self::because("refused", message)
    }

    pub fn because(reason: &'static str, message: impl Into<String>) -> Self {
        Self { code: REFUSED, reason, message: message.into() }
    }

    pub fn cannot_start(program: impl Display, error: &io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::NotFound => Self {
                code: NOT_FOUND,
                reason: "command-not-found",
                message: format!("{program}: command not found. Install it, or give its full path."),
            },
            _ => Self {
                code: CANNOT_RUN,
                reason: "cannot-run",
                message: format!("cannot run {program}: {error}"),
            },
        }
    }
}

pub trait OrRefuse<T> {
    /// Turns an error into "cannot `action`: error".
    fn or_refuse(self, action: impl Display) -> Result<T, Refusal>;
}

impl<T, E: Display> OrRefuse<T> for Result<T, E> {
    fn or_refuse(self, action: impl Display) -> Result<T, Refusal> {
        self.map_err(|error| Refusal::new(format!("cannot {action}: {error}")))
    }
}
