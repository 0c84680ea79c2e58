//! The name of each file in a run's directory. `docs/design/formats.md` says what each holds.

/// Starts the name of a file that may be the only copy of something. tfbelay never deletes those.
pub(super) const KEPT: &str = "kept-";

#[derive(Clone, Debug, PartialEq)]
pub enum RunFile {
    Record,
    Log,
    /// Exists until the run needs nothing more. Whoever is working on the run holds its lock.
    Open,
    /// The engine inherits this lock, so it is held for as long as the engine lives.
    EngineLock,
    /// The engine's stdout, and its stderr too where the caller's two streams are one.
    Output,
    Errors,
    /// What a person's terminal showed.
    Terminal,
    Mark(Mark),
    Baseline,
    Rescued,
    Journal,
    /// Says that the journal ends before the run did.
    JournalCut,
    /// A local state as it was before the run. The number counts the run's state files: `state mv` has two.
    Input(usize),
    Checkpoint {
        file: usize,
        serial: u64,
        count: u64,
    },
    /// The run's newest copy of a local state that was not put back.
    KeptNewest(usize),
    /// The bytes that a restore replaced, with the start of their digest.
    KeptReplaced(usize, String),
    ReportOfVersion1,
    SummaryOfVersion1,
}

/// Facts that are recorded as empty files, which even a full disk has room for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mark {
    /// The run has had a stop request, and will soon let go of its state.
    Stopping,
    Interrupted,
    /// Some of the engine's output may not have been stored.
    OutputLost,
    /// The log has a note about creates that were cut short, which no later run has finished with.
    CutShort,
}

impl RunFile {
    pub fn name(&self) -> String {
        let fixed = match self {
            Self::Record => "run.json",
            Self::Log => "events.jsonl",
            Self::Open => "open.lock",
            Self::EngineLock => "engine.lock",
            Self::Output => "output",
            Self::Errors => "errors",
            Self::Terminal => "terminal",
            Self::Mark(Mark::Stopping) => "stopping",
            Self::Mark(Mark::Interrupted) => "interrupted",
            Self::Mark(Mark::OutputLost) => "gap",
            Self::Mark(Mark::CutShort) => "cut-short",
            Self::Baseline => "baseline.json",
            Self::Rescued => "rescued.tfstate",
            Self::Journal => "journal",
            Self::JournalCut => "journal-cut",
            Self::ReportOfVersion1 => "report.json",
            Self::SummaryOfVersion1 => "summary.json",
            Self::Input(file) => return format!("input-{file}.tfstate"),
            Self::Checkpoint { file, serial, count } => {
                return format!("checkpoint-{file}-{serial}-{count}.tfstate");
            }
            Self::KeptNewest(file) => return format!("{KEPT}newest-{file}.tfstate"),
            Self::KeptReplaced(file, digest) => return format!("{KEPT}replaced-{file}-{digest}.tfstate"),
        };
        fixed.to_owned()
    }

    /// The serial and the count in the name of a checkpoint of this state file.
    pub(super) fn checkpoint_numbers(name: &str, file: usize) -> Option<(u64, u64)> {
        let numbers = name.strip_prefix(&format!("checkpoint-{file}-"))?.strip_suffix(".tfstate")?;
        let (serial, count) = numbers.split_once('-')?;
        Some((serial.parse().ok()?, count.parse().ok()?))
    }

    /// Whether a file stays once its run needs nothing more. The others can hold secrets.
    pub(super) fn stays(name: &str) -> bool {
        let lasting = [
            Self::Record,
            Self::Log,
            Self::Mark(Mark::CutShort),
            Self::ReportOfVersion1,
            Self::SummaryOfVersion1,
        ];
        name.starts_with(KEPT) || lasting.iter().any(|file| file.name() == name)
    }
}
