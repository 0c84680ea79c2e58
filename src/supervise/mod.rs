//! Runs a command, and brings it down in time when it is asked to stop.
//!
//! `entry` forks the supervisor. There, a `session` turns the world into events, and `call` or
//! `script` drives one command with them.

mod adopt;
mod call;
mod converge;
mod entry;
pub mod environment;
mod ladder;
pub mod options;
pub mod recover;
mod relay;
mod retry;
mod script;
mod session;
mod wire;

use crate::{
    ci::process_env,
    engine::{
        args::{Invocation, Role, VARIABLES},
        binary,
    },
    exit::{OrRefuse, Refusal},
    run::{report::Report, root::Root},
    sys::files,
};
use call::Call;
use environment::Loop;
use options::Options;
use session::{Session, Verdict};
use std::{
    env,
    ffi::{OsStr, OsString},
    os::unix::process::CommandExt,
    process::Command,
};

/// Supervises an engine or a script, and returns the exit code. No thread may have started yet.
pub fn run(options: Options, program: &OsStr, args: &[OsString]) -> Result<u8, Refusal> {
    if let Some(path) = &options.report {
        files::check_writable(path).or_refuse(format_args!("write the report to {}", path.display()))?;
    }
    let cwd = env::current_dir().or_refuse("tell the current directory")?;
    if !binary::is_engine(program) {
        return supervised(options, &[], |session| {
            script::run(session, &cwd, program, args).map(Verdict::of_script)
        });
    }
    let words: Vec<String> = args.iter().map(|arg| arg.to_string_lossy().into_owned()).collect();
    let invocation = Invocation::parse(&words, &process_env);
    let guard = Loop::check(&cwd, &invocation);
    let engine = binary::find(program, guard.visited());

    let bystander = invocation.role() == Role::Bystander;
    let timed = options.timeout.is_some() || options.deadline.is_some();
    if guard.has_looped() || (bystander && (!timed || invocation.command == "console")) {
        let engine = engine?;
        let mut command = Command::new(&engine);
        guard.pass_on(&engine, &mut command);
        return Err(Refusal::cannot_start(engine.display(), &command.args(args).exec()));
    }
    if bystander {
        // It keeps the caller's streams, and needs a supervisor only for the time limit.
        let engine = engine?;
        return supervised(options, &[], |session| {
            script::run(session, &cwd, engine.as_os_str(), args).map(Verdict::silent)
        });
    }
    supervised(options, &invocation.words_of(VARIABLES), |session| {
        retry::run(session, Call::as_typed(engine?, args, invocation.clone(), cwd)).map(Verdict::of)
    })
}

fn supervised(
    options: Options,
    variables: &[String],
    work: impl FnOnce(&mut Session) -> Result<Verdict, Refusal>,
) -> Result<u8, Refusal> {
    entry::fork(options, Some(variables), |session| {
        let verdict = session.check_outer().and_then(|()| work(session));
        let verdict = verdict.unwrap_or_else(|refusal| Verdict::of(Report::refused(refusal)));
        session.root().into_iter().for_each(|root: Root| {
            root.save_summary(&verdict.report);
            root.prune();
        });
        verdict
    })
}
