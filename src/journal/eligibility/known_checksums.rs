//! Remembers the checksum of a large provider, so that the next apply on this machine need not read it again.
//!
//! An entry is for one set of inodes at one change time. The kernel moves that time at every write, and no call
//! can set it back, so an entry never speaks for a file that has been changed or replaced.

use crate::{
    engine,
    sys::files::{self, Durability},
};
use parking_lot::Mutex;
use std::{
    fs, io,
    os::unix::fs::MetadataExt,
    path::Path,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

/// Anything smaller is read in a few hundredths of a second.
const LEAST_BYTES: u64 = 50 << 20;
/// Some file systems count whole seconds, so a file this fresh could change again and keep its time.
const TIME_TO_SETTLE: Duration = Duration::from_secs(2);
const MOST_ENTRIES: usize = 100;

/// Stands for some files as they are at one moment.
#[derive(PartialEq)]
struct Stamp {
    digest: String,
    bytes: u64,
    changed: SystemTime,
}

/// The checksum of these files. `hash` is called unless it is known from before `now`. `root` is the private
/// directory that holds the runs.
pub fn get_or(
    root: &Path,
    directory: &Path,
    names: &[String],
    now: SystemTime,
    hash: impl FnOnce() -> io::Result<String>,
) -> io::Result<String> {
    static WRITING: Mutex<()> = Mutex::new(());
    let stamp = Stamp::of(directory, names)?;
    if stamp.bytes < LEAST_BYTES || now < stamp.changed + TIME_TO_SETTLE {
        return hash();
    }
    // Each line is a stamp and a checksum, with the newest first.
    let (file, key) = (root.join("provider-checksums"), format!("{} ", stamp.digest));
    let read = || fs::read_to_string(&file).unwrap_or_default();
    if let Some(known) = read().lines().find_map(|line| line.strip_prefix(&key)) {
        return Ok(known.to_owned());
    }
    let checksum = hash()?;
    if Stamp::of(directory, names)? == stamp {
        let _writing = WRITING.lock();
        let all = format!("{key}{checksum}\n{}", read());
        let newest: Vec<&str> = all.lines().take(MOST_ENTRIES).collect();
        // An entry that is lost costs only time.
        let _ = files::write_private(&file, newest.join("\n").as_bytes(), Durability::Kill);
    }
    Ok(checksum)
}

impl Stamp {
    fn of(directory: &Path, names: &[String]) -> io::Result<Self> {
        let (mut described, mut bytes, mut changed) = (Vec::new(), 0, UNIX_EPOCH);
        for name in names {
            let file = fs::metadata(directory.join(name))?;
            let since_epoch = Duration::new(file.ctime().unsigned_abs(), file.ctime_nsec() as u32);
            described.push((name, file.dev(), file.ino(), file.len(), since_epoch, file.modified()?));
            bytes += file.len();
            changed = changed.max(UNIX_EPOCH + since_epoch);
        }
        Ok(Self { digest: engine::digest(format!("{described:?}")), bytes, changed })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::{fs::File, os::unix::fs::FileExt};

    #[test]
    fn a_checksum_is_known_only_while_the_file_stays_as_it_was() {
        let directory = tempfile::tempdir().unwrap();
        let provider = File::create(directory.path().join("provider")).unwrap();
        provider.set_len(LEAST_BYTES).unwrap();
        let names = ["provider".to_owned()];
        let changed = || Stamp::of(directory.path(), &names).unwrap().changed;
        let get = |now, computed: &str| {
            get_or(directory.path(), directory.path(), &names, now, || Ok(computed.to_owned())).unwrap()
        };
        let (made, modified) = (changed(), provider.metadata().unwrap().modified().unwrap());
        let later = made + Duration::from_secs(3600);

        assert_eq!(get(made, "too fresh to keep"), "too fresh to keep");
        assert_eq!(get(later, "first"), "first");
        assert_eq!(get(later, "not asked for"), "first");

        // The size and the time of modification stay, as after `cp -p`.
        while changed() == made {
            provider.write_all_at(b"x", 0).unwrap();
            provider.set_modified(modified).unwrap();
        }
        assert_eq!(get(later, "second"), "second");
    }
}
