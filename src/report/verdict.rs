//! What a report comes to. "Nothing was lost" and the exit code of `recover` both follow from this one value.

use crate::{exit, rundir::format::report::Report};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    /// The changes that began were all accounted for, and none is left over.
    AllClear,
    /// Nobody has to act, but something is named, was dismissed, or was not for tfbelay to check.
    NothingToDo,
    NeedsPerson,
}

impl Verdict {
    /// Empty lists are not enough for an all-clear: only the sum in `assess.rs` sets `checked`.
    pub fn of(report: &Report) -> Self {
        if report.needs_person {
            Self::NeedsPerson
        } else if report.checked && report.names_nothing() && !report.dismissed {
            Self::AllClear
        } else {
            Self::NothingToDo
        }
    }

    pub fn exit_code(self) -> u8 {
        match self {
            Self::AllClear | Self::NothingToDo => 0,
            Self::NeedsPerson => exit::NEEDS_PERSON,
        }
    }
}
