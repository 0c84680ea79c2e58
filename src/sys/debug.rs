//! `--debug`: a line for each decision and each call of the engine. Callers pass no secret to it.

use super::say;
use std::{fmt::Arguments, sync::OnceLock, time::Instant};

static SWITCHED_ON_AT: OnceLock<Instant> = OnceLock::new();

pub fn switch_on() {
    SWITCHED_ON_AT.get_or_init(Instant::now);
}

/// Takes `format_args!`, so that a line costs nothing while debugging is off.
pub fn debug(text: Arguments) {
    if let Some(start) = SWITCHED_ON_AT.get() {
        say::marked(format!("debug {:.3}s: {text}", start.elapsed().as_secs_f64()));
    }
}
