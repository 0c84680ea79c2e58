//! Variable files that are pipes, as in `-var-file=<(sops -d secrets)`. A pipe can be read only once, so tfbelay
//! writes what it has read back into the same pipe, and the engine finds it as it would have.

use crate::{
    engine::{config::load, variables},
    process::session::Session,
    sys::files,
};
use nix::{
    libc::O_NONBLOCK,
    unistd::{AccessFlags, access},
};
use std::{
    fs::{self, File},
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::Path,
    thread,
    time::Duration,
};

const POLL: Duration = Duration::from_millis(5);

/// Replaces each such `-var-file` among `words` with a `-var` for each of its values.
pub fn expand(session: &mut Session, work_dir: &Path, words: Vec<String>) -> Vec<String> {
    let mut expanded = Vec::new();
    for word in words {
        let name = word.strip_prefix("-var-file=");
        match name.and_then(|name| Some((name, read_and_put_back(session, &work_dir.join(name))?))) {
            Some((name, content)) => {
                // A project with `.tofu` files declares the same variables for both engines.
                let root = load::root_module(work_dir, true).ok();
                expanded.extend(variables::from_file(name, &content, root.as_ref()));
            }
            None => expanded.push(word),
        }
    }
    expanded
}

/// `None` if the path is no pipe that can be written to, or if a stop request comes first.
fn read_and_put_back(session: &mut Session, path: &Path) -> Option<Vec<u8>> {
    // Only on Linux does `/dev/fd/N` lead to both ends of a pipe.
    let has_both_ends = cfg!(target_os = "linux") || !path.starts_with("/dev");
    if !has_both_ends || !files::is_pipe(path) || access(path, AccessFlags::W_OK).is_err() {
        return None;
    }
    let pipe = path.to_owned();
    let reader = thread::spawn(move || fs::read(pipe));
    while !reader.is_finished() {
        if !session.pause(POLL) {
            return None;
        }
    }
    let content = reader.join().ok()?.ok()?;

    // An unnamed pipe with no writer looks empty, so one is opened before the engine can start. A named pipe refuses
    // this, and makes its reader wait instead.
    let early_writer = File::options().write(true).custom_flags(O_NONBLOCK).open(path);
    let (pipe, copy) = (path.to_owned(), content.clone());
    thread::spawn(move || {
        // This fails only if the engine has gone.
        let _ = File::options().write(true).open(pipe).and_then(|mut pipe| pipe.write_all(&copy));
        drop(early_writer);
    });
    Some(content)
}
