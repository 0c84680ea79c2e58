//! Finds an installed provider, and checks its files against the lock file as the engine would.

use super::{
    NoJournal, known_checksums,
    lock_file::{self, Locked},
    wait_unless_stopped,
};
use crate::{engine::location::Location, journal::relay::control::Installed, sys::flag::Flag};
use base64::prelude::{BASE64_STANDARD, Engine};
use ring::digest::{Context, SHA256};
use std::{
    env::consts,
    fs::File,
    io::{self, Read},
    path::Path,
    sync::mpsc,
    thread,
    time::SystemTime,
};
use walkdir::WalkDir;

/// The checks of all providers, side by side since a large one takes a second. They go on in the background until
/// this is dropped.
pub struct Checksums {
    pub locked: Vec<Locked>,
    results: Vec<mpsc::Receiver<Result<Installed, NoJournal>>>,
    give_up: Flag,
}

impl Checksums {
    /// `root` is the directory that holds the runs.
    pub fn begin(location: &Location, root: &Path) -> Result<Self, NoJournal> {
        let locked = lock_file::read(&location.work_dir).map_err(NoJournal::other)?;
        if locked.is_empty() {
            return Err(NoJournal::NoProviders);
        }
        let (mut results, give_up) = (Vec::new(), Flag::default());
        for provider in locked.clone() {
            let (tell_result, result) = mpsc::channel();
            let (data_dir, root, halt) = (location.data_dir.clone(), root.to_owned(), give_up.clone());
            thread::spawn(move || tell_result.send(check(&provider, &data_dir, &root, &halt)).ok());
            results.push(result);
        }
        Ok(Self { locked, results, give_up })
    }

    pub fn wait(&self, halt: &Flag) -> Result<Vec<Installed>, NoJournal> {
        self.results.iter().map(|result| wait_unless_stopped(result, halt)).collect()
    }
}

impl Drop for Checksums {
    fn drop(&mut self) {
        self.give_up.raise();
    }
}

fn check(provider: &Locked, data_dir: &Path, root: &Path, halt: &Flag) -> Result<Installed, NoJournal> {
    let not_installed = || NoJournal::NotInstalled(provider.source.clone());
    let directory =
        data_dir.join("providers").join(&provider.source).join(&provider.version).join(platform());
    let mut names = list_files(&directory).map_err(|_| not_installed())?;
    names.sort();

    // The engine accepts any files where the lock file has no checksum at all.
    if !provider.hashes.is_empty() {
        let read_them = || hash_files(&directory, &names, halt);
        let hash = known_checksums::get_or(root, &directory, &names, SystemTime::now(), read_them);
        if !provider.hashes.contains(&hash.map_err(|_| not_installed())?) {
            return Err(NoJournal::Checksum(provider.source.clone()));
        }
    }
    let prefix = format!("terraform-provider-{}", provider.type_name());
    let is_executable = |name: &&String| {
        let rest = name.strip_prefix(&prefix).filter(|rest| !rest.contains('/'));
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['_', '.']))
    };
    let executable = directory.join(names.iter().find(is_executable).ok_or_else(not_installed)?);
    Ok(Installed { source: provider.source.clone(), version: provider.version.clone(), executable })
}

/// This machine in Go's words, such as `linux_amd64`.
fn platform() -> String {
    let system = if consts::OS == "macos" { "darwin" } else { consts::OS };
    let processor = match consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "x86" => "386",
        other => other,
    };
    format!("{system}_{processor}")
}

fn list_files(directory: &Path) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in WalkDir::new(directory) {
        let entry = entry?;
        let name = entry.path().strip_prefix(directory).map_err(io::Error::other)?;
        if entry.path().is_file() {
            names.push(name.to_string_lossy().into_owned());
        } else if entry.depth() > 0 && !entry.file_type().is_dir() {
            return Err(io::ErrorKind::InvalidData.into());
        }
    }
    Ok(names)
}

/// The `h1:` checksum, which Go's modules use too: a SHA-256 of what `sha256sum` prints for the sorted files.
fn hash_files(directory: &Path, names: &[String], halt: &Flag) -> io::Result<String> {
    let (mut listing, mut buffer) = (Context::new(&SHA256), vec![0; 128 << 10]);
    for name in names {
        let (mut file, mut content) = (File::open(directory.join(name))?, Context::new(&SHA256));
        while let length @ 1.. = file.read(&mut buffer)? {
            if halt.is_raised() {
                return Err(io::ErrorKind::Interrupted.into());
            }
            content.update(&buffer[..length]);
        }
        listing.update(format!("{}  {name}\n", hex::encode(content.finish())).as_bytes());
    }
    Ok(format!("h1:{}", BASE64_STANDARD.encode(listing.finish())))
}
