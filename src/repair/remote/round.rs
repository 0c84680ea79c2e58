//! A round of repair for a remote state: gathers the facts, has the steps taken, and reads the result.

use super::{baseline, damage, home::BackendHome, read_back, rescue, rescued::Rescued};
use crate::{
    ci::process_env,
    engine::{
        args::Role,
        backend::{Backend, Behaviour, LockEnds, behaviour},
        client::{CallLimits, EngineClient},
        output::ProblemKind,
        snapshot::Snapshot,
    },
    lock::owner,
    repair::{
        journal::Journal,
        next_step::{Facts, KeepLock, Rescue, left_undone},
        options::RepairOptions,
        rebuilt::Rebuilt,
        writer::{self, Written},
    },
    report::assess::{RunEvidence, StateView},
    rundir::{
        Run, RunFile,
        client::{self, client_for_run},
        format::{
            engine_end::{LastWrite, LockAtEnd},
            finding::{Finding, Obstacle, Repair, RepairAction},
            history::{Assessment, RunEvent},
            report::{State, StateAction},
        },
    },
    sys::say::say,
};
use std::{io, time::Duration};

pub fn repair(
    run: &Run,
    known: &RunEvidence,
    journal: Option<&Journal>,
    options: &RepairOptions,
    assessment: &mut Assessment,
) -> StateView {
    let Some(backend) = run.record.backend() else { return StateView::NothingToCompare };
    if let (true, Some(url)) = (known.runs_at_a_server(), &known.ledger.remote_run) {
        if !known.end.exited_normally() || known.history.stop.is_some() {
            assessment.findings.push(Finding::RunsAtServer { url: url.clone() });
        }
        return StateView::Elsewhere;
    }
    if !known.end.saved()
        && let Err(error) = rescue::take_copy(run, known.ledger)
    {
        assessment.findings.push(Finding::RescueNotCopied { why: error.to_string() });
    }
    let mut facts = first_facts(run, known, backend, options);
    // The engine's own last state, where it left one, has all that the journal has.
    let journal = journal.filter(|journal| !rescue::is_pending(run) && journal.is_pending(known, options));
    if journal.is_some() {
        facts.rescue = Rescue::NotCompared;
    }
    if facts.write_may_land {
        assessment.findings.push(Finding::MayHaveDiedSaving);
    }
    if !engine_may_hold_lock(known, backend) && known.history.death.is_some() && !known.history.lock_gone {
        run.log(RunEvent::LockGone);
    }

    let (client, baseline) = (client_for_run(run, &options.variables), baseline::read(run));
    let written = client.as_ref().map_err(Obstacle::clone).and_then(|client| {
        facts.push_needs_lock_id = Backend::of_data_dir(&client.data_dir).is_gitlab(&process_env);
        let home = BackendHome { run, client, known, options, baseline: baseline.as_ref() };
        write(home, journal, &mut facts, assessment)
    });
    let (written, differences) = written.unwrap_or_else(|obstacle| {
        facts.obstacle = Some(obstacle);
        (Written::default(), Vec::new())
    });
    match left_undone::of_rescue(&facts, &run.path(RunFile::Rescued), differences) {
        Some(Finding::NotPushed { obstacle, .. }) if journal.is_some() => {
            assessment.findings.push(Finding::JournalNotWritten(obstacle));
        }
        unwritten => assessment.findings.extend(unwritten),
    }
    if written.is_finished_elsewhere
        && let Err(error) = give_up(run)
    {
        assessment.findings.push(Finding::JournalNotWritten(Obstacle::file(&run.dir, error)));
    }
    assess_lock(run, known, &facts, assessment);

    let now = if known.end.succeeded() && known.right_after_exit {
        read_back::verify(client.as_ref(), known, baseline.as_ref(), options, assessment)
    } else if known.ledger.started_a_change() || known.history.found(Finding::is_not_shown) {
        Some(written.current.map_or_else(|| last_pull(client.clone(), facts.obstacle.clone()), Ok))
    } else {
        None
    };
    read_back::keep_open_doubts(known, baseline.as_ref(), now.as_ref(), assessment);
    let obstacles = [facts.obstacle.as_ref(), now.as_ref().and_then(|pulled| pulled.as_ref().err())];
    let is_whole = assess_backend(run, known, client.as_ref().ok(), obstacles, assessment);
    match now {
        None => StateView::NothingToCompare,
        Some(Err(obstacle)) => StateView::Unread(obstacle),
        Some(Ok(now)) => {
            assess_state(&now, is_whole, known, assessment);
            StateView::Read { before: baseline.map(|before| before.objects), now: now.objects }
        }
    }
}

/// Gives the writer the journal, or else the rescued state. Also returns the addresses at which the backend's state
/// differs from a rescued one.
fn write(
    mut home: BackendHome,
    journal: Option<&Journal>,
    facts: &mut Facts,
    assessment: &mut Assessment,
) -> Result<(Written, Vec<String>), Obstacle> {
    let BackendHome { run, client, known, options, baseline } = home;
    // Nothing is written before the engine is known to be dead.
    if !facts.has_state_to_push() || facts.death.is_none() {
        return Ok((writer::write(run, options, &mut home, None, facts), Vec::new()));
    }
    if let Some(journal) = journal {
        let mut rebuilt = Rebuilt::new(run, journal.replay()?, options.purpose);
        let written = writer::write(run, options, &mut home, Some(&mut rebuilt), facts);
        assessment.findings.extend(rebuilt.finding);
        return Ok((written, Vec::new()));
    }
    let mut rescued = Rescued::read(run, client, known.ledger, baseline)?;
    let written = writer::write(run, options, &mut home, Some(&mut rescued), facts);
    let differences = written.current.as_ref().map(|now| now.objects.differences(&rescued.snapshot.objects));
    Ok((written, differences.unwrap_or_default()))
}

/// For this machine's copy of a run that a job elsewhere has finished. Nothing proves that, so its copies of the state
/// are kept, and its report still names what the state lacks.
fn give_up(run: &Run) -> io::Result<()> {
    for file in [RunFile::Rescued, RunFile::Journal] {
        match run.keep(file) {
            Ok(copy) => run.log(RunEvent::Did(RepairAction::KeptCopy { copy })),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
    }
    let id = &run.record.id;
    say(
        "finished-elsewhere",
        format!(
            "run {id} has left the store and its state has changed since, so it is not repaired again here."
        ),
    );
    run.log_first(RunEvent::Dismissed)
}

fn first_facts(run: &Run, known: &RunEvidence, backend: &Behaviour, options: &RepairOptions) -> Facts {
    let is_first_round = known.history.known_losses().is_none();
    // A stored run needs no lock to stop a duplicate: the next job finds it in the store, on any machine.
    let keeps_lock =
        options.block_on_loss && known.history.stored_in.is_none() && !options.purpose.releases_kept_lock();
    let may_have_lost = keeps_lock && known.may_have_changed_anything();
    Facts {
        backend: *backend,
        death: known.history.death,
        stopping: options.halt.is_raised(),
        write_may_land: known.end.last_write == LastWrite::MayBeUnderWay && is_first_round,
        may_hold_lock: engine_may_hold_lock(known, backend) || known.history.locking_call_since.is_some(),
        engine_has_unlocked: !engine_may_hold_lock(known, backend),
        rescue: if rescue::is_pending(run) && !options.is_dismissing() {
            Rescue::NotCompared
        } else {
            Rescue::Saved
        },
        keep_lock: if may_have_lost { KeepLock::IfObjectsAreLost } else { KeepLock::No },
        owner: None,
        look_is_fresh: false,
        push_needs_lock_id: false,
        obstacle: None,
        pauses: 0,
        waited_for_lapse: Duration::ZERO,
    }
}

fn engine_may_hold_lock(known: &RunEvidence, backend: &Behaviour) -> bool {
    let RunEvidence { record, ledger, history, end, .. } = known;
    let left_or_met_one = end.lock == LockAtEnd::MayBeHeld
        || owner::may_have_met_its_own_lock(record, ledger, jiff::Timestamp::now());
    let kept_one = backend.keeps_lock_if_unsaved && ledger.saw(ProblemKind::SaveFailed);
    let can_outlive_engine = backend.lock_ends != LockEnds::WithConnection;
    record.locking && can_outlive_engine && !history.lock_gone && (left_or_met_one || kept_one)
}

/// Adds what a person must know or do because of this kind of backend. `obstacles` are what this round's
/// calls have met. Returns whether a state that can be read is known to be whole.
fn assess_backend(
    run: &Run,
    known: &RunEvidence,
    client: Option<&EngineClient>,
    obstacles: [Option<&Obstacle>; 2],
    assessment: &mut Assessment,
) -> bool {
    let Some(remote) = &run.record.remote else { return true };
    let backend = behaviour(&remote.kind);
    if !backend.known && (!known.end.saved() || !assessment.findings.is_empty()) {
        assessment.findings.push(Finding::UntestedBackend { kind: remote.kind.clone() });
    }
    let Some(client) = client else { return true };

    if let Some(repair) =
        obstacles.into_iter().flatten().find_map(|obstacle| damage::behind(obstacle, client))
    {
        if matches!(repair, Repair::BreakLease(_)) {
            // The repair says all that there is to say about the lock.
            assessment.findings.retain(|finding| !matches!(finding, Finding::NotUnlocked { .. }));
        }
        assessment.findings.push(Finding::Needs(repair));
    }
    if backend.atomic_write || !write_may_have_been_cut(known) || run.history().rescue_saved {
        return true;
    }
    match damage::torn_secrets(client) {
        Some(repair) => {
            assessment.findings.push(Finding::Needs(repair));
            false
        }
        None => backend.known,
    }
}

/// The engine saves from time to time and prints nothing then, so any end after its plan may have cut a write.
fn write_may_have_been_cut(known: &RunEvidence) -> bool {
    let RunEvidence { record, ledger, end, .. } = known;
    let was_planning =
        record.applies() && record.plan.is_none() && !ledger.has_planned() && !ledger.started_a_change();
    matches!(record.role, Role::Writes | Role::Replaces)
        && !end.saved()
        && (!was_planning || known.output_lost)
}

fn assess_lock(run: &Run, known: &RunEvidence, facts: &Facts, assessment: &mut Assessment) {
    let history = run.history();
    let learnt = if history.lock_gone { None } else { history.lock_id.as_deref() };
    let (lock, finding) = left_undone::of_lock(facts, learnt);
    // The backend failed the engine's request for the lock, and fails ours too. The engine has said so.
    let never_got_through = known.ledger.saw(ProblemKind::LockRefused)
        && known.ledger.lock_refused_by.is_none()
        && known.end.lock == LockAtEnd::Released
        && history.locking_call_since.is_none();
    if never_got_through && matches!(finding, Some(Finding::NotUnlocked { .. })) {
        return;
    }
    assessment.lock = lock;
    assessment.findings.extend(finding);
}

/// A backend that has just hung or refused the credentials is not asked again.
fn last_pull(
    client: Result<EngineClient, Obstacle>,
    obstacle: Option<Obstacle>,
) -> Result<Snapshot, Obstacle> {
    match obstacle {
        Some(Obstacle::Engine(failure)) if !failure.is_transient() => Err(failure.into()),
        _ => client::pull(&client?, &CallLimits::default()),
    }
}

fn assess_state(now: &Snapshot, is_whole: bool, known: &RunEvidence, assessment: &mut Assessment) {
    let serial = now.saved_serial();
    let kept = if serial.is_some() && is_whole { StateAction::Kept } else { StateAction::None };
    assessment.state = State { action: assessment.state.action.max(kept), serial };
    if serial.is_none() && !known.ledger.created.is_empty() {
        assessment.findings.push(Finding::NoStateSaved);
    }
}
