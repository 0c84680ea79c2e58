//! The engine's output, as stored in the run's directory, and the ledger that it gives.

use super::{
    names::{Mark, RunFile},
    run::Run,
};
use crate::engine::{
    ledger::Ledger,
    output::dump::{self, Filter, Piece},
    stream::{CHUNK, Stream, each_chunk},
};
use std::{fs::File, io::Read, os::unix::fs::FileExt};

fn each_file(run: &Run) -> impl Iterator<Item = File> {
    let files = [RunFile::Output, RunFile::Terminal, RunFile::Errors];
    files.into_iter().filter_map(|file| File::open(run.path(file)).ok())
}

/// Whether the engine is waiting for a person to approve its plan.
pub fn ends_with_prompt(run: &Run) -> bool {
    each_file(run).any(|file| {
        let mut tail = [0; 64];
        let start = file.metadata().map_or(0, |meta| meta.len().saturating_sub(tail.len() as u64));
        let length = file.read_at(&mut tail, start).unwrap_or(0);
        anstream::adapter::strip_bytes(&tail[..length]).into_vec().ends_with(b"Enter a value: ")
    })
}

/// Whether the engine has said that its lock is slow to come, as it does when it queues for it.
pub fn has_waited_for_lock(run: &Run) -> bool {
    each_file(run).any(|file| {
        let mut start = Vec::new();
        let _ = file.take(CHUNK as u64).read_to_end(&mut start);
        memchr::memmem::find(&start, b"Acquiring state lock").is_some()
    })
}

/// No earlier than the engine's last line. File times are coarse, so a second is added.
pub fn last_written(run: &Run) -> Option<jiff::Timestamp> {
    let latest = each_file(run).filter_map(|file| file.metadata().ok()?.modified().ok()).max()?;
    (latest + std::time::Duration::from_secs(1)).try_into().ok()
}

pub fn replay(run: &Run) -> Ledger {
    let mut ledger = Ledger::default();
    for file in each_file(run) {
        let mut stream = Stream::new([].into());
        if each_chunk(file, |bytes| stream.feed(bytes, &mut ledger)).is_err() {
            run.mark(Mark::OutputLost);
        }
        stream.finish(&mut ledger);
    }
    ledger
}

/// The state that the engine printed as its last resort.
pub fn dumped_state(run: &Run) -> Option<Vec<u8>> {
    let mut found = Vec::new();
    for file in each_file(run) {
        let mut filter = Filter::default();
        let _ = each_chunk(file, |bytes| {
            filter.feed(bytes, &mut |piece| match piece {
                Piece::DumpStarts => found.clear(),
                Piece::Dump(bytes) => found.extend_from_slice(bytes),
                Piece::Text(_) => {}
            });
        });
    }
    (!found.is_empty()).then(|| dump::state_in(found))
}
