//! What a command hands back to its session: a report, an exit code, and how much of it to show.

use crate::{exit, process::wire::InnerReport, rundir::format::report::Report};

pub struct SessionResult {
    pub report: Report,
    pub code: u8,
    pub(super) detail: ReportDetail,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ReportDetail {
    Full,
    /// The engine calls of a script have each printed their own report.
    Brief,
    /// There is no report to give.
    Silent,
}

impl SessionResult {
    pub fn of(report: Report) -> Self {
        Self { code: report.exit_code.unwrap_or(exit::REFUSED), report, detail: ReportDetail::Full }
    }

    pub fn of_script(report: Report) -> Self {
        Self { detail: ReportDetail::Brief, ..Self::of(report) }
    }

    pub fn silent(report: Report) -> Self {
        Self { detail: ReportDetail::Silent, ..Self::of(report) }
    }

    pub(super) fn for_outer(&self, lingering: bool) -> InnerReport {
        let silent = self.detail == ReportDetail::Silent;
        InnerReport { report: Box::new(self.report.clone()), lingering, silent }
    }

    pub fn with_code(self, code: u8) -> Self {
        Self { code, ..self }
    }
}
