//! Finishes what other supervisors left: stops what still runs, then settles each open run.

use super::{
    adopt,
    call::{driver, hands::Hands},
    entry, environment,
    ladder::{Act, Input, LINGER, Ladder},
    options::Options,
    session::{Session, Verdict},
};
use crate::{
    engine::{family::Search, helper},
    exit::{self, Refusal},
    guard::{
        self, Context,
        remote::{self, lock},
    },
    run::{
        Mark, Run,
        presence::Supervisor,
        record::{Cause, Ending},
        report::{Outcome, Report},
        root::Root,
        transcript,
    },
    sys::{say::say, signals::Signal},
};
use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

const POLL: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Wishes {
    pub import: bool,
    pub assume_dead: bool,
    pub dismiss: bool,
    pub variables: Vec<String>,
    /// Only the runs of this supervisor, which has just been killed.
    pub after: Option<String>,
}

/// Returns the exit code. No thread may have started yet.
pub fn run(options: Options, wishes: &Wishes) -> Result<u8, Refusal> {
    entry::fork(options, None, |session| {
        let roots = Root::existing(session.options.run_dir.as_deref());
        let mut reports: Vec<Report> = roots.iter().flat_map(|root| all_in(session, root, wishes)).collect();
        reports.sort_by(|a, b| a.run.cmp(&b.run));
        let nothing = reports.is_empty();
        let mut report = Report::merge(reports);
        let code = match (session.stop, &wishes.after) {
            (Some(cause), _) => cause.exit_code(),
            (None, Some(supervisor)) => {
                Search::marked(supervisor).kill_all(super::call::hands::DYING_TIME);
                (report.outcome, report.exit_code) =
                    (Outcome::Killed, Some(exit::for_signal(Signal::SIGKILL as i32)));
                exit::for_signal(Signal::SIGKILL as i32)
            }
            (None, None) if report.needs_person => exit::NEEDS_PERSON,
            (None, None) => 0,
        };
        if nothing && wishes.after.is_none() {
            say("there is nothing to recover.");
        }
        Verdict::of(report).with_code(code)
    })
}

fn all_in(session: &mut Session, root: &Root, wishes: &Wishes) -> Vec<Report> {
    let concerns = |run: &Run| match &wishes.after {
        Some(supervisor) => [&run.record.job, &run.record.supervisor].contains(&supervisor),
        None => root.covers(&[&run.record.cwd, &run.record.work_dir]),
    };
    let was_open: BTreeSet<_> = root.open_runs().into_iter().map(|run| run.dir).collect();
    if wishes.after.is_none() {
        stop_supervisors(session, root);
    }
    let context = session.context(wishes.variables.clone());
    let mut reports = Vec::new();
    // Newest first: of several runs that left one file broken, the last has the best copy.
    for run in root.runs().into_iter().rev() {
        match run {
            Ok(run) if !concerns(&run) || !(run.is_open() || was_open.contains(&run.dir)) => {}
            Ok(run) if run.is_claimed() && environment::is_within(&run.record.supervisor) => {}
            Ok(mut run) => reports.push(one(session, root, &mut run, wishes, &context)),
            Err(_) if wishes.after.is_some() => {}
            Err(damage) => {
                let mut report = Report::new(Outcome::Completed, Some(0));
                report.ask(
                    format!(
                        "{damage}. If no tfbelay can read it, look through its directory and delete that."
                    ),
                    None,
                );
                reports.push(report.finished());
            }
        }
    }
    reports
}

fn stop_supervisors(session: &mut Session, root: &Root) {
    let mut live = Supervisor::all(root);
    live.retain(|supervisor| {
        !environment::is_within(&supervisor.id) && supervisor.ask_to_stop(session.options.grace).is_ok()
    });
    if !live.is_empty() {
        say("a run is still going. Stopping it, and waiting for it.");
    }
    let give_up = session.options.grace.map(|grace| Instant::now() + grace + 2 * LINGER);
    while live.iter().any(Supervisor::is_alive)
        && give_up.is_none_or(|at| Instant::now() < at)
        && session.pause(POLL)
    {}
}

fn one(session: &mut Session, root: &Root, run: &mut Run, wishes: &Wishes, context: &Context) -> Report {
    let give_up = Instant::now() + session.grace() + 2 * LINGER;
    let _claim = loop {
        match run.claim() {
            _ if !run.is_open() => {
                return run.report().unwrap_or_else(|| Report::new(Outcome::Completed, Some(0)));
            }
            Ok(Some(claim)) => break claim,
            Ok(None) if Instant::now() < give_up && session.pause(POLL) => {}
            Ok(None) => return unfinished(run, context, "Another tfbelay is still working on this run."),
            Err(error) => {
                return unfinished(
                    run,
                    context,
                    &format!("{} cannot be written to: {error}.", run.dir.display()),
                );
            }
        }
    };
    run.reload();
    let grace = session.grace();
    let mut report = session.during(|| {
        let stopped = stop_orphans(run, context, grace);
        match clear_remains(run) {
            true => settle(run, context, wishes.assume_dead, stopped),
            false => unfinished(
                run,
                context,
                "Its engine is still running, in a container that cannot be reached from here.",
            ),
        }
    });
    if wishes.import && run.record.ended.is_some() {
        report = adopt::untracked(session, root, run, report, context);
    }
    if wishes.dismiss && report.needs_person && !run.has_processes() {
        report = guard::dismiss(run, report);
    }
    report
}

/// For a new run on the same state. `None`: the run is alive, or someone else is seeing to it.
pub fn if_dead(run: &mut Run, context: &Context) -> Option<Report> {
    let _claim = run.claim().ok()??;
    run.reload();
    (run.is_open() && clear_remains(run)).then(|| settle(run, context, false, false))
}

fn hands(run: &Run) -> Hands {
    Hands::new(Search { command: Some(run.record.command.clone()), ..Search::marked(&run.record.id) }, None)
}

/// Takes an engine whose supervisor has died down the ladder. Returns whether there was one.
fn stop_orphans(run: &mut Run, context: &Context, grace: Duration) -> bool {
    let (mut hands, started) = (hands(run), Instant::now());
    if !run.has_processes() {
        return false;
    }
    if hands.search.find().pids().is_empty() {
        // They are in another container. They may yet end by themselves.
        while run.has_processes() && started.elapsed() < grace && !context.halt.wait(POLL) {}
        return false;
    }
    if hands.engines().is_empty() {
        return false;
    }
    say("an engine is running without its supervisor. Stopping it.");
    let ledger = transcript::replay(run);
    if run.record.lock_id.is_none()
        && lock::is_learnable(&run.record)
        && (ledger.working || hands.search.find().has_plugin())
        && let Ok(helper) = remote::reach(run, &context.variables)
    {
        let probe = helper.probe();
        run.record.lock_id = lock::learn(&run.record, probe, !hands.engines().is_empty());
        let _ = run.save();
    }
    let mut ladder = Ladder::new(driver::profile(run));
    if ledger.interrupted || run.is_marked(Mark::Interrupted) {
        ladder.step(Input::Heard, started);
    }
    hands.take_stock();
    let mut input = Input::Stop { grace: Some(grace), broadcast: false };
    while !hands.engines().is_empty() && ladder.rung() < Some(Act::KillEngine) {
        for act in ladder.step(std::mem::replace(&mut input, Input::Tick), Instant::now()) {
            run.mark(Mark::Interrupted);
            hands.act(act);
        }
        std::thread::sleep(POLL);
    }
    hands.sweep();
    true
}

/// Kills what a dead engine has left, since a provider may still be creating something. Returns
/// false if the engine is alive, or may be.
fn clear_remains(run: &Run) -> bool {
    if run.record.remote.is_some() {
        // It may hold the lock for a moment.
        Search::marked(helper::mark_for(&run.record.id)).wait_for_all(helper::TIME_LIMIT);
    }
    if run.record.ended.is_some() {
        return true;
    }
    let hands = hands(run);
    let family = hands.search.find();
    if family.pids().is_empty() || !hands.search.engines(&family).is_empty() {
        return family.pids().is_empty() && !run.has_processes();
    }
    // After a normal end, a provisioner's daemon lives on.
    transcript::replay(run).completed || hands.sweep()
}

fn settle(run: &mut Run, context: &Context, assume_dead: bool, stopped: bool) -> Report {
    if run.record.ended.is_none() && (assume_dead || run.lock_is_original()) {
        run.record.ended = Some(Ending { engine: None, stop: stopped.then_some(Cause::Recover) });
        let _ = run.save();
    }
    let report = guard::settle(run, &transcript::replay(run), context);
    guard::conclude(run, &report);
    report
}

fn unfinished(run: &Run, context: &Context, why: &str) -> Report {
    let mut report = Report {
        outcome: Outcome::Running,
        exit_code: None,
        ..guard::preview(run, &transcript::replay(run), context)
    };
    report.ask(
        format!("{why} Nothing was changed. When that has ended:"),
        Some(guard::recover_command(run, context, &[])),
    );
    report.finished()
}
