//! The process that the caller started. CI systems kill it or its group, so it only passes signals
//! on to the supervisor, which it forks into a session of its own.

use super::{
    caller::Caller,
    environment::OUTER,
    options::Options,
    session::{Session, SessionResult},
    wire::{self, FromEntry, Purpose, ToEntry},
};
use crate::{
    exit::{self, OrRefuse, Refusal},
    rundir::root,
    sys::{
        process,
        say::{command_line, say},
        signals::{
            self,
            Signal::{self, *},
        },
        terminal,
    },
};
use futures_util::StreamExt;
use signal_hook_tokio::Signals;
use std::{
    env, io,
    os::unix::{net::UnixStream, process::CommandExt},
    process::Command,
    time::Duration,
};
use tokio::io::{AsyncBufReadExt, BufReader};

const PARENT_GONE: Signal = SIGUSR2;
const POLL: Duration = Duration::from_millis(200);

/// Does `work` in the supervisor, and returns its exit code here. Should the supervisor be killed,
/// this process becomes a `recover` of its runs, with `variables`, unless that is `None`.
/// The tfbelay around a script is told the `purpose`.
pub fn fork(
    purpose: Purpose,
    options: Options,
    variables: Option<&[String]>,
    work: impl FnOnce(&mut Session) -> SessionResult,
) -> Result<u8, Refusal> {
    let caller = Caller::observe();
    if let Some(step) = &caller.step {
        step.check()?;
    }
    signals::block_all();
    signals::restore_default(SIGCHLD);
    process::adopt_orphans();
    let id = root::new_id();
    let (ours, theirs) = UnixStream::pair().or_refuse("start the supervisor")?;
    let Some(supervisor) = process::fork().or_refuse("start the supervisor")? else {
        drop(ours);
        process::detach();
        process::adopt_orphans();
        let mut session = Session::start(id, options, purpose, &caller, theirs)?;
        let result = work(&mut session);
        session.finish(result);
        std::process::exit(0);
    };
    drop(theirs);

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.or_refuse("listen for signals")?;
    match runtime.block_on(forward_signals(&caller, ours)).or_refuse("listen for signals")? {
        SupervisorEnd::Finished(code) => {
            process::wait_for(supervisor);
            process::reap_ended();
            // After Ctrl-C, bash goes on to a script's next step unless its command has died of that signal.
            let script_gets_ctrl_c =
                cfg!(target_os = "linux") && caller.person.is_some() && env::var_os(OUTER).is_some();
            if script_gets_ctrl_c && code == exit::for_signal(SIGINT as i32) {
                signals::die_of(SIGINT);
            }
            Ok(code)
        }
        SupervisorEnd::Lingers(code) => Ok(code),
        SupervisorEnd::Died => {
            process::wait_for(supervisor);
            if let Some(modes) = &caller.person {
                modes.restore();
            }
            let variables = variables.ok_or_else(|| Refusal::new("recover was cut short. Run it again."))?;
            say("supervisor-died", "the supervisor has died. Recovering what it left.");
            Err(Refusal::cannot_start("tfbelay recover", &become_recover(&id, &options, variables)))
        }
    }
}

/// Why the entry process has nothing more to pass on, and the code that it should exit with.
enum SupervisorEnd {
    Finished(u8),
    /// The grace period is over, and the supervisor carries on in the background.
    Lingers(u8),
    Died,
}

async fn forward_signals(caller: &Caller, socket: UnixStream) -> io::Result<SupervisorEnd> {
    let at_terminal: &[Signal] = if caller.person.is_some() { &[SIGTSTP, SIGCONT, SIGWINCH] } else { &[] };
    let heard = [&caller.stop_signals, at_terminal, &[SIGCHLD, PARENT_GONE]].concat();
    let mut signals = Signals::new(heard.into_iter().map(|signal| signal as i32))?;
    signals::unblock_all();
    let polls_parent = !caller.independent && !process::signal_when_parent_goes(PARENT_GONE);

    socket.set_nonblocking(true)?;
    let mut replies = BufReader::new(tokio::net::UnixStream::from_std(socket.try_clone()?)?).lines();
    let tell = |message| wire::send(&socket, &message);
    let mut parent = (!caller.independent).then_some(caller.parent);
    let mut foreground = true;
    let mut step = caller.step.as_ref();
    loop {
        // The signal also comes when only the thread that started this process has ended.
        if parent.take_if(|parent| *parent != process::parent()).is_some() {
            tell(FromEntry::ParentGone);
        }
        if step.take_if(|step| step.has_ended()).is_some() {
            tell(FromEntry::ParentGone);
        }
        tokio::select! {
            reply = replies.next_line() => match reply.ok().flatten().map(|line| serde_json::from_str(&line)) {
                Some(Ok(ToEntry::Exit { code, lingering: false })) => return Ok(SupervisorEnd::Finished(code)),
                Some(Ok(ToEntry::Exit { code, lingering: true })) => return Ok(SupervisorEnd::Lingers(code)),
                Some(Ok(ToEntry::Suspended)) => signals::suspend_self(),
                Some(Err(_)) | None => return Ok(SupervisorEnd::Died),
            },
            Some(number) = signals.next() => {
                match Signal::try_from(number)? {
                    SIGCHLD => process::reap_ended(),
                    PARENT_GONE => {}
                    SIGTSTP => tell(FromEntry::Suspend),
                    SIGWINCH => tell(FromEntry::Resize),
                    SIGCONT => {
                        foreground = terminal::in_foreground();
                        tell(FromEntry::Resume { foreground });
                    }
                    _ => tell(FromEntry::Signal(number)),
                }
            }
            // A shell sends no signal when it brings a running job to the foreground.
            () = tokio::time::sleep(POLL), if polls_parent || step.is_some() || !foreground => {
                if !foreground && terminal::in_foreground() {
                    foreground = true;
                    tell(FromEntry::Resume { foreground });
                }
            }
        }
    }
}

fn become_recover(supervisor: &str, options: &Options, variables: &[String]) -> io::Error {
    let mut command = match env::current_exe() {
        Ok(own) => Command::new(own),
        Err(error) => return error,
    };
    command.arg0("tfbelay").args(["recover", "--after", supervisor]);
    for (name, value) in options.for_inner_calls() {
        if let Some(value) = value {
            command.env(name, value);
        }
    }
    if let Some(path) = &options.report {
        command.env("TFBELAY_REPORT", path);
    }
    // The variables may be secrets, and every user of the machine can read a command line.
    command.env_remove("TF_CLI_ARGS").env("TF_CLI_ARGS_apply", command_line(variables)).exec()
}
