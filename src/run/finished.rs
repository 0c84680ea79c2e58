//! What a call of the engine has come to.

use crate::{
    engine::ledger::Ledger,
    rundir::format::{
        engine_end::EngineEnd,
        report::{Outcome, Report},
    },
};

pub struct Finished {
    pub report: Report,
    pub ledger: Ledger,
    /// `None` if a stop request came before the engine had started.
    pub end: Option<EngineEnd>,
}

pub fn never_started(command: &str) -> Report {
    let mut report = Report { command: Some(command.to_owned()), ..Report::new(Outcome::Stopped, None) };
    report.note("The engine had not started.");
    report
}
