//! A mount namespace, for small disks, read-only ones and bind-mounted files. It needs no privilege.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use super::{Job, Project};

/// The namespace lasts as long as this does.
pub struct Mounts(Job);

impl Mounts {
    /// Runs `script`, which mounts things, in a new namespace. The project's later commands run there too.
    pub fn enter(project: &mut Project, script: &str) -> Self {
        let script = format!("{script}; echo mounted; exec cat");
        let mut holder =
            project.command(&shell_words::join(["unshare", "-rm", "sh", "-ec", &script])).spawn();
        holder.wait_for_text("mounted\n");
        let work = project.path("");
        project.set_prefix(&format!(
            "nsenter --target {} --user --mount --preserve-credentials env -C '{}'",
            holder.pid(),
            work.display()
        ));
        Self(holder)
    }

    /// Where the test can reach an absolute path as the namespace sees it.
    pub fn view(&self, path: &Path) -> PathBuf {
        format!("/proc/{}/root{}", self.0.pid(), path.display()).into()
    }

    /// Takes all the room that is left on the small disk at `directory`.
    pub fn fill(&self, directory: &Path) {
        let mut filler = File::create(self.view(directory).join("filler")).unwrap();
        io::copy(&mut io::repeat(1).take(128 << 20), &mut filler).expect_err("the disk is not small");
    }

    pub fn make_room(&self, directory: &Path) {
        fs::remove_file(self.view(directory).join("filler")).unwrap();
    }
}
