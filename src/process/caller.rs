//! How tfbelay was started, which decides what counts as a stop request.

use super::step::Step;
use crate::{
    ci,
    sys::{
        process,
        signals::{self, Signal},
        terminal::{self, Modes},
    },
};

pub struct Caller {
    /// The id of the entry process.
    pub entry: i32,
    pub parent: i32,
    /// The run may outlive its parent. Otherwise the parent's death is a stop request.
    pub independent: bool,
    /// The settings of the terminal at which a person sits.
    pub person: Option<Modes>,
    pub stop_signals: Vec<Signal>,
    /// The workflow step whose end is a stop request too.
    pub step: Option<Step>,
}

impl Caller {
    pub fn observe() -> Self {
        let person = person_at_terminal();
        // `nohup` and a shell's `&` hand these signals down ignored.
        let in_background = signals::is_ignored(Signal::SIGINT) || signals::is_ignored(Signal::SIGHUP);
        let independent = in_background || person.is_some() || process::leads_session();

        let mut stop_signals = vec![Signal::SIGINT, Signal::SIGTERM];
        for signal in [Signal::SIGHUP, Signal::SIGQUIT] {
            if !signals::is_ignored(signal) {
                stop_signals.push(signal);
            }
        }
        Self {
            entry: process::id(),
            parent: process::parent(),
            independent,
            person,
            stop_signals,
            step: Step::current(independent),
        }
    }
}

fn person_at_terminal() -> Option<Modes> {
    // Concourse and Buildkite give every job a terminal. Concourse's is 500 by 500.
    let window = terminal::window();
    let in_ci = ci::is_ci(&ci::process_env) || (window.ws_row, window.ws_col) == (500, 500);
    if in_ci || !terminal::in_foreground() {
        return None;
    }
    Modes::current().ok()
}
