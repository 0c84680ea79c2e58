//! A run's event log: one line of JSON for each event, only ever appended to.

use super::format::history::Entry;
use crate::sys::files;
use std::{
    fs,
    io::{self, Write},
    os::unix::fs::FileExt,
    path::Path,
};

/// Disk space that is set aside when a run starts, so that a full disk cannot stop its repair.
const RESERVED: u64 = 128 << 10;

pub fn create(path: &Path) -> io::Result<()> {
    if files::reserve(&files::open_private(path)?, RESERVED) {
        Ok(())
    } else {
        Err(io::Error::other("no space is left on its disk"))
    }
}

/// Gives the space that was set aside back.
pub fn shrink(path: &Path) -> io::Result<()> {
    let file = fs::File::options().write(true).open(path)?;
    file.set_len(file.metadata()?.len())
}

pub fn append(path: &Path, entry: &Entry) -> io::Result<()> {
    let mut file = files::open_private(path)?;
    let mut line = Vec::new();
    // A kill or a full disk may have left half a line, which must not spoil this one.
    let mut last_byte = *b"\n";
    if let Some(last) = file.metadata()?.len().checked_sub(1) {
        file.read_exact_at(&mut last_byte, last)?;
    }
    if last_byte != *b"\n" {
        line.push(b'\n');
    }
    serde_json::to_writer(&mut line, entry)?;
    line.push(b'\n');
    file.write_all(&line)
}

/// A line that was cut short is passed over: whatever it announced was not done. Other damage is an error,
/// and an event that is whole but unknown gives `Unsupported`.
pub fn read(path: &Path) -> io::Result<Vec<Entry>> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        other => other?,
    };
    let mut entries = Vec::new();
    // After a power cut, the end of a file can be zeroes.
    for line in bytes.split(|byte| matches!(byte, b'\n' | 0)) {
        match serde_json::from_slice::<serde_json::Value>(line) {
            Err(error) if error.is_eof() => {}
            value => match serde_json::from_value(value?) {
                Ok(entry) => entries.push(entry),
                Err(_) => return Err(io::ErrorKind::Unsupported.into()),
            },
        }
    }
    Ok(entries)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rundir::format::history::RunEvent;

    #[test]
    fn a_log_that_is_cut_anywhere_can_be_read_and_added_to() {
        let entry = |id: &str| Entry {
            at: jiff::Timestamp::UNIX_EPOCH,
            event: RunEvent::LockLearnt { id: id.into(), after_baseline: false },
        };
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("log");
        append(&path, &entry("é \" first")).unwrap();
        let whole = fs::read(&path).unwrap();
        for length in 0..whole.len() - 1 {
            fs::write(&path, &whole[..length]).unwrap();
            append(&path, &entry("second")).unwrap();
            assert_eq!(read(&path).unwrap(), [entry("second")], "{length}");
        }
        fs::write(&path, "{\"at\": ?}\n").unwrap();
        assert!(read(&path).is_err());
    }
}
