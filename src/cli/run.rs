//! `tfbelay -- COMMAND`: runs an engine or a script under a supervisor.

use crate::{
    ci::process_env,
    engine::{
        args::{Invocation, Role, VARIABLES},
        binary,
        location::Location,
    },
    exit::{OrRefuse, Refusal},
    process::{
        entry,
        environment::RecursionGuard,
        options::Options,
        session::{Session, SessionResult},
        wire::Purpose,
    },
    retry,
    run::EngineCall,
    rundir::{
        format::{report::Report, seal},
        presence::Supervisor,
    },
    script,
    sys::{files, process, say::say},
};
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
        return supervised(Purpose::Create, options, &[], |session| {
            script::run(session, &cwd, program, args).map(SessionResult::of_script)
        });
    }
    let words: Vec<String> = args.iter().map(|arg| arg.to_string_lossy().into_owned()).collect();
    let invocation = Invocation::parse(&words, &process_env);
    let guard = RecursionGuard::check(&cwd, &invocation);
    let engine = binary::find(program, guard.visited());

    let bystander = invocation.role() == Role::NoState;
    if bystander {
        // `validate`, `show` and others start providers, which must not get the journal's key.
        process::unset_variable(seal::VARIABLE);
    }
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
        return supervised(Purpose::Other, options, &[], |session| {
            script::run(session, &cwd, engine.as_os_str(), args).map(SessionResult::silent)
        });
    }
    let location = Location::find(&invocation, &cwd, &process_env);
    // These are for the `recover` that follows if the supervisor is killed.
    let variables = [location.planned_variables(), invocation.words_of(VARIABLES)].concat();
    supervised(Purpose::of(&invocation, location.mode), options, &variables, |session| {
        retry::run(session, EngineCall::as_typed(engine?, args, invocation.clone(), cwd))
            .map(SessionResult::of)
    })
}

fn supervised(
    purpose: Purpose,
    options: Options,
    variables: &[String],
    work: impl FnOnce(&mut Session) -> Result<SessionResult, Refusal>,
) -> Result<u8, Refusal> {
    entry::fork(purpose, options, Some(variables), |session| {
        let result = session.check_outer().and_then(|()| work(session));
        let result = result.unwrap_or_else(|refusal| {
            SessionResult::of(Report { blocked_by: session.blocked_by.clone(), ..Report::refused(refusal) })
        });
        if let Some(root) = session.root() {
            if let Err(error) = root.log_command_report(&result.report) {
                say(
                    "command-report-not-logged",
                    format!(
                        "cannot log this command's report, so `tfbelay report` will show only its last call: {error}"
                    ),
                );
            }
            Supervisor::prune(&root);
            root.prune();
        }
        result
    })
}
