//! Before the engine starts: refuse a state that it would misread or destroy, and snapshot the rest.

use crate::{
    engine::{
        args::Role,
        location::StateFiles,
        state::{self, Summary, Unusable},
    },
    exit::{OrRefuse, Refusal},
    repair::local::configuration_digest,
    rundir::{Run, RunFile, format::record::LocalFile},
    sys::{
        files::{self, Durability},
        locks,
        say::command_line,
    },
};
use std::path::{Path, PathBuf};

/// Room for the lock's file and a first few resources.
const ROOM_TO_GROW: u64 = 64 << 10;

/// A state file that another engine has locked.
pub fn holder(all: &[StateFiles]) -> Option<String> {
    let mut paths = all.iter().flat_map(|files| [&files.output, &files.input]);
    paths.find_map(|path| match locks::state_holder(path)? {
        pid @ 1.. => Some(format!("{} is in use by process {pid}", path.display())),
        _ => Some(format!("{} is in use by another process", path.display())),
    })
}

/// Enters the files in the run's record.
pub fn prepare(run: &mut Run, all: &[StateFiles]) -> Result<(), Refusal> {
    for files in all {
        match prepare_one(run, files) {
            Ok(file) => run.record.files.push(file),
            // `init` may not need the old state at all, and says so itself if it does.
            Err(_) if run.record.role == Role::Migrates => {}
            Err(refusal) => return Err(refusal),
        }
    }
    Ok(())
}

fn prepare_one(run: &Run, files: &StateFiles) -> Result<LocalFile, Refusal> {
    let (role, index) = (run.record.role, run.record.files.len());
    let read = state::read(&files.input).and_then(|bytes| Ok((state::validate(&bytes)?, bytes)));
    let (input, bytes) = match read {
        Ok((summary, bytes)) => (Some(summary), bytes),
        Err(Unusable::Missing) => (None, Vec::new()),
        Err(why) => {
            let backup = newest_backup(files);
            let had_state = backup.as_ref().is_some_and(|(_, summary)| summary.may_hold_resources());
            if why != Unusable::Empty || (had_state && role != Role::Replaces) {
                return Err(unusable(&files.input, &why, backup));
            }
            (None, Vec::new())
        }
    };
    if matches!(role, Role::Writes | Role::Replaces) {
        check_room(&files.output, bytes.len() as u64)?;
    }
    let no_room = |what: &Path| format!("keep a copy of {} in {}", what.display(), run.dir.display());
    if input.is_some() {
        run.write(RunFile::Input(index), &bytes, Durability::Kill).or_refuse(no_room(&files.input))?;
    }
    drop(bytes);

    let mut old_output = None;
    if files::follow_links(&files.output) != files::follow_links(&files.input) {
        old_output = state::inspect(&files.output).ok();
        check_overwrite(files, input.as_ref(), old_output.as_ref())?;
    }
    Ok(LocalFile {
        output: files::in_real_directory(files.output.clone()),
        input,
        old_output,
        output_existed: files.output.exists(),
        configuration: configuration_digest(&run.record.work_dir),
        directory: files::identity(files::directory_of(&files.output)),
    })
}

fn check_room(output: &Path, size: u64) -> Result<(), Refusal> {
    files::check_writable(output).or_refuse(format_args!("write the state to {}", output.display()))?;
    match files::free_space(output) {
        Some(free) if free < size + ROOM_TO_GROW => Err(Refusal::new(format!(
            "there is no space to write {} and its backup: {free} bytes are free. Make room, and run again.",
            output.display()
        ))),
        _ => Ok(()),
    }
}

fn check_overwrite(
    files: &StateFiles,
    input: Option<&Summary>,
    output: Option<&Summary>,
) -> Result<(), Refusal> {
    let (from, to) = (files.input.display(), files.output.display());
    let problem = match (input, output) {
        (Some(input), Some(output)) if input.is_behind(output) => {
            format!(
                "{to} holds a newer state (serial {}) than {from} (serial {})",
                output.serial, input.serial
            )
        }
        (None, Some(output)) if output.may_hold_resources() => {
            format!("{to} holds resources and {from} holds no state")
        }
        _ => return Ok(()),
    };
    Err(Refusal::new(format!(
        "{problem}, and this run would overwrite it. Start from {to} with -state, or move it away."
    )))
}

fn newest_backup(files: &StateFiles) -> Option<(PathBuf, Summary)> {
    let directory = files::directory_of(&files.input);
    let stem = format!("{}.", files.input.file_name()?.to_string_lossy());
    let mut names = files::names_in(directory);
    names.retain(|name| name.starts_with(&stem) && name.ends_with(".backup"));
    let mut paths: Vec<_> =
        names.iter().map(|name| directory.join(name)).chain(files.backup.clone()).collect();
    paths.sort_by_cached_key(|path| path.metadata().and_then(|meta| meta.modified()).ok());
    paths.into_iter().rev().find_map(|path| state::inspect(&path).ok().map(|summary| (path, summary)))
}

fn unusable(input: &Path, why: &Unusable, backup: Option<(PathBuf, Summary)>) -> Refusal {
    let mut lines = vec![format!("{} {why}. Nothing was run or changed.", input.display())];
    match (why.mend(), backup) {
        (Some(mend), _) => lines.push(mend.to_owned()),
        (None, Some((path, summary))) => lines.extend([
            format!(
                "The newest good copy is {} (serial {}). It lacks whatever the last run made.",
                path.display(),
                summary.serial
            ),
            "To start from nothing, move the state away. To go on from the copy:".to_owned(),
            format!("  {}", command_line(["cp", &path.to_string_lossy(), &input.to_string_lossy()])),
        ]),
        (None, None) => lines.push(
            "No good copy is beside it. Put one in its place, or move it away to start from nothing.".into(),
        ),
    }
    Refusal::new(lines.join("\n"))
}
