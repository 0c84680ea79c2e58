//! A stand-in for the configuration's directory, made of links, that holds one more file.
//!
//! The engine reads `import` blocks only from its own directory. A file put there would outlive a kill, and
//! the next apply would act on it. The mirror is in the system's temporary directory and not in the run
//! directory, since a CI system that uploads the run directory may follow links.

use std::{
    fs::{self, Permissions},
    io,
    os::unix::fs::{PermissionsExt, symlink},
    path::{Component, Path, PathBuf},
};
use tempfile::TempDir;

pub struct Mirror {
    pub directory: PathBuf,
    _root: TempDir,
}

impl Mirror {
    /// Each directory above `original` is mirrored too, so that paths such as `../modules` lead where they did.
    pub fn of(original: &Path) -> io::Result<Self> {
        let root = tempfile::Builder::new()
            .prefix("tfbelay-import-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir()?;
        let (mut real, mut mirrored) = (PathBuf::from("/"), root.path().to_owned());
        for step in original.canonicalize()?.components().filter(|step| *step != Component::RootDir) {
            fs::create_dir(mirrored.join(step))?;
            // A directory above may be closed to listing. If the configuration needs it, the engine will say so.
            let _ = link_entries(&real, &mirrored);
            real.push(step);
            mirrored.push(step);
        }
        link_entries(&real, &mirrored)?;
        Ok(Self { directory: mirrored, _root: root })
    }

    /// Never writes through a link into the real directory.
    pub fn put(&self, name: &str, content: &str) -> io::Result<()> {
        let path = self.directory.join(name);
        if path.symlink_metadata().is_ok() {
            fs::remove_file(&path)?;
        }
        fs::write(path, content)
    }
}

fn link_entries(real: &Path, mirrored: &Path) -> io::Result<()> {
    for entry in fs::read_dir(real)? {
        let entry = entry?;
        match symlink(entry.path(), mirrored.join(entry.file_name())) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
            _ => {}
        }
    }
    Ok(())
}
