//! Private and crash-safe files.

use nix::{
    sys::{
        resource::{Resource, getrlimit},
        statvfs::{Statvfs, fstatvfs, statvfs},
    },
    unistd,
};
use std::{
    fs::{self, DirBuilder, File, Metadata, OpenOptions, Permissions},
    io::{self, Read, Seek, Write},
    os::fd::IntoRawFd,
    os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown},
    path::{Path, PathBuf},
    time::UNIX_EPOCH,
};

pub fn create_private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Whether this is a real directory that only the current user can enter.
pub fn is_private_dir(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok_and(|meta| {
        meta.is_dir() && meta.uid() == unistd::geteuid().as_raw() && meta.mode() & 0o077 == 0
    })
}

/// Opens for reading and appending, and creates with mode 0600.
pub fn open_private(path: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).append(true).create(true).mode(0o600).open(path)
}

/// What a write must survive.
#[derive(Clone, Copy, PartialEq)]
pub enum Durability {
    Kill,
    PowerCut,
}

/// Writes a file that only its owner can read, all at once.
pub fn write_private(path: &Path, bytes: &[u8], durability: Durability) -> io::Result<()> {
    swap_in(path, &mut &*bytes, 0o600, None, durability)
}

/// Replaces what `path` leads to, keeping its mode and owner. A new file gets `mode`.
///
/// The change is atomic, except for a file that a rename would cut off from its other names or
/// cannot replace: one with hard links, a bind mount, or one in a directory that is read-only.
pub fn replace(path: &Path, source: &mut (impl Read + Seek), mode: u32) -> io::Result<()> {
    let path = follow_links(path);
    let old = fs::metadata(&path).ok();
    match &old {
        // A pipe or a device, such as `/dev/stdout`.
        Some(old) if !old.is_file() => {
            io::copy(source, &mut OpenOptions::new().append(true).open(&path)?)?;
            Ok(())
        }
        Some(old) if old.nlink() > 1 => overwrite(&path, source),
        _ => match swap_in(&path, source, mode, old.as_ref(), Durability::PowerCut) {
            Err(error) if old.is_some() && forbids_renaming(&error) => {
                source.rewind()?;
                overwrite(&path, source)
            }
            result => result,
        },
    }
}

fn forbids_renaming(error: &io::Error) -> bool {
    use io::ErrorKind::*;
    matches!(error.kind(), ResourceBusy | CrossesDevices | PermissionDenied | ReadOnlyFilesystem)
}

fn overwrite(path: &Path, source: &mut impl Read) -> io::Result<()> {
    let mut file = OpenOptions::new().write(true).truncate(true).open(path)?;
    io::copy(source, &mut file)?;
    file.sync_all()
}

/// Writes a temporary file beside `path`, and renames it into place.
///
/// It is generic because `io::copy` from a `dyn Read` writes only 8 KB at a time.
fn swap_in(
    path: &Path,
    source: &mut impl Read,
    mode: u32,
    old: Option<&Metadata>,
    durability: Durability,
) -> io::Result<()> {
    // A fixed name, so that the next attempt clears away what a killed one left.
    let mut name = std::ffi::OsString::from(".");
    name.push(path.file_name().unwrap_or_default());
    name.push(".tfbelay");
    let temporary = path.with_file_name(name);
    let _ = fs::remove_file(&temporary);

    let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&temporary)?;
    let mut fill = || {
        io::copy(source, &mut file)?;
        if let Some(old) = old {
            fchown(&file, Some(old.uid()), Some(old.gid()))?;
        }
        file.set_permissions(Permissions::from_mode(old.map_or(mode, Metadata::mode) & 0o7777))?;
        if durability == Durability::PowerCut {
            file.sync_all()?;
        }
        fs::rename(&temporary, path)
    };
    if let Err(error) = fill() {
        let _ = fs::remove_file(&temporary);
        return Err(error);
    }
    if durability == Durability::PowerCut {
        // Some file systems cannot sync a directory. The rename has happened all the same.
        let _ = File::open(directory_of(path)).and_then(|directory| directory.sync_all());
    }
    Ok(())
}

/// Size and time of the last change, which tell one version of a file from the next.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Stamp(u64, i64, i64);

pub fn stamp(path: &Path) -> Option<Stamp> {
    fs::metadata(path).ok().map(|meta| Stamp(meta.len(), meta.mtime(), meta.mtime_nsec()))
}

/// Device, inode and time of birth in nanoseconds. It lasts through a move within a file system,
/// and not through a copy. The time tells a deleted file from a later one that got its inode.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Identity(u64, u64, #[serde(default)] Option<u64>);

pub fn identity(path: &Path) -> Option<Identity> {
    let meta = fs::metadata(path).ok()?;
    let born = meta.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    Some(Identity(meta.dev(), meta.ino(), born.and_then(|time| time.as_nanos().try_into().ok())))
}

/// The names in a directory, sorted. Empty if it cannot be read.
pub fn names_in(directory: &Path) -> Vec<String> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort_unstable();
    names
}

pub fn is_pipe(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.file_type().is_fifo())
}

/// False for a pipe, and for a path that means another file in each process.
pub fn is_rereadable(path: &Path) -> bool {
    path.is_file() && !["/dev/stdin", "/dev/fd", "/proc/self"].iter().any(|own| path.starts_with(own))
}

pub fn directory_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Where a path really leads, even when the file at the end does not exist yet.
pub fn follow_links(path: &Path) -> PathBuf {
    let mut path = path.to_owned();
    for _ in 0..40 {
        let Ok(target) = fs::read_link(&path) else { break };
        path = directory_of(&path).join(target);
    }
    in_real_directory(path)
}

/// The same file, with no link or `..` in the part of its directory's path that exists.
pub fn in_real_directory(path: PathBuf) -> PathBuf {
    let real = |above: &Path| Some(above.canonicalize().ok()?.join(path.strip_prefix(above).ok()?));
    path.ancestors().skip(1).find_map(real).unwrap_or_else(|| path.clone())
}

/// Whether a file could be opened for writing there. It changes nothing.
pub fn check_writable(path: &Path) -> io::Result<()> {
    let path = follow_links(path);
    let subject = path.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(Path::new("."));
    if subject != path && !subject.is_dir() {
        return Err(io::ErrorKind::NotADirectory.into());
    }
    if subject == path && subject.is_dir() {
        return Err(io::ErrorKind::IsADirectory.into());
    }
    Ok(unistd::access(subject, unistd::AccessFlags::W_OK)?)
}

/// The bytes that the current user can still write on the file system that holds `path`.
pub fn free_space(path: &Path) -> Option<u64> {
    usable_bytes(&path.ancestors().find_map(|ancestor| statvfs(ancestor).ok())?)
}

/// `None` for a file system that does not tell its size.
fn usable_bytes(stats: &Statvfs) -> Option<u64> {
    if stats.blocks() == 0 {
        return None;
    }
    let blocks = if unistd::geteuid().is_root() { stats.blocks_free() } else { stats.blocks_available() };
    #[allow(clippy::useless_conversion, reason = "the types differ between systems")]
    Some(u64::from(blocks).saturating_mul(u64::from(stats.fragment_size())))
}

/// Sets disk space aside for the file's first `length` bytes without changing its size. Returns false if the
/// disk is too full. Where the file system cannot set space aside, it only looks whether any is left.
pub fn reserve(file: &File, length: u64) -> bool {
    #[cfg(target_os = "linux")]
    {
        use nix::{errno::Errno, fcntl};
        match fcntl::fallocate(file, fcntl::FallocateFlags::FALLOC_FL_KEEP_SIZE, 0, length as _) {
            Ok(()) => return true,
            Err(Errno::ENOSPC | Errno::EDQUOT) => return false,
            Err(_) => {}
        }
    }
    #[cfg(not(target_os = "linux"))]
    let _ = length;
    !disk_is_full(file)
}

/// Whether the current user can write no more on the file system that holds the file.
pub fn disk_is_full(file: &File) -> bool {
    fstatvfs(file).ok().and_then(|stats| usable_bytes(&stats)) == Some(0)
}

/// The size past which this process and its children cannot write a file, as `ulimit -f` sets it.
pub fn size_limit() -> u64 {
    #[allow(clippy::useless_conversion, reason = "the types differ between systems")]
    getrlimit(Resource::RLIMIT_FSIZE).map_or(u64::MAX, |(soft, _hard)| u64::from(soft))
}

/// Returns a path at which this user's processes can read `content`, until this one ends. It takes Linux's `/proc`.
pub fn in_memory(content: &[u8]) -> io::Result<PathBuf> {
    let own = fs::canonicalize("/proc/self")?;
    let mut copy = anonymous()?;
    copy.write_all(content)?;
    Ok(own.join("fd").join(copy.into_raw_fd().to_string()))
}

/// A file with no name. On Linux it is in memory, so it works on a full disk and leaves no trace.
pub fn anonymous() -> io::Result<File> {
    #[cfg(target_os = "linux")]
    if let Ok(fd) = nix::sys::memfd::memfd_create("tfbelay", nix::sys::memfd::MFdFlags::MFD_CLOEXEC) {
        return Ok(fd.into());
    }
    tempfile::tempfile()
}
