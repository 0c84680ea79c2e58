//! The writer against a home in memory. A state is a serial and a few names, and the run adds `b` and `c` to `a`.

use super::*;
use crate::{
    engine::{
        backend::behaviour,
        failure::{Failure, FailureKind},
    },
    repair::RepairPurpose::{self, *},
    rundir::{
        format::{history::Death, record},
        root::Root,
    },
    sys::child::Ended,
};
use tempfile::TempDir;

const START: (u64, &str) = (1, "a");
/// The engine has saved `b`, or it has saved both and a person has removed `c`.
const HALF_WAY: (u64, &str) = (2, "a b");
const ALL: &str = "a b c";

fn state((serial, names): (u64, &str)) -> Vec<u8> {
    let resource = |name| {
        let instances = serde_json::json!([{"attributes": {"id": name}}]);
        serde_json::json!({"mode": "managed", "type": "x", "name": name, "instances": instances})
    };
    let resources: Vec<_> = names.split(' ').map(resource).collect();
    serde_json::json!({"version": 4, "lineage": "l", "serial": serial, "resources": resources})
        .to_string()
        .into()
}

fn snapshot(of: (u64, &str)) -> Snapshot {
    Snapshot::of(&state(of)).unwrap()
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Mishap {
    #[default]
    None,
    WriteHangs,
    WriteIsDropped,
    /// The write lands, and tfbelay hears nothing more from the backend, as if it had been killed.
    AnswerIsLost,
    RivalWritesAfterTheRead,
    LookFails,
    EngineComplains,
}

#[derive(Default)]
struct FakeHome {
    bytes: Vec<u8>,
    has_our_lock: bool,
    mishap: Mishap,
    writes: usize,
}

fn failure<T>(kind: FailureKind) -> Result<T, Obstacle> {
    Err(Failure::new(kind, "").into())
}

impl StateHome for FakeHome {
    fn read(&mut self) -> Result<Current, Obstacle> {
        let bytes = self.bytes.clone();
        if self.mishap == Mishap::RivalWritesAfterTheRead {
            self.bytes = state((7, "a theirs"));
        }
        Ok(Current { snapshot: Snapshot::of(&bytes)?, bytes, is_runs_own: false })
    }

    fn try_loading(&mut self, _: &[u8]) -> Result<Option<String>, Obstacle> {
        Ok((self.mishap == Mishap::EngineComplains).then(String::new))
    }

    fn write(&mut self, _: &[u8], over: &Snapshot, proof: PushProof) -> Result<(), Obstacle> {
        assert_eq!(proof.is_under_own_lock(), self.has_our_lock);
        if Snapshot::of(&self.bytes)?.summary != over.summary {
            return failure(FailureKind::StateChanged);
        }
        match self.mishap {
            Mishap::WriteHangs => return failure(FailureKind::NoAnswer),
            Mishap::WriteIsDropped => return Ok(()),
            _ => {}
        }
        self.bytes = state((over.serial().unwrap() + 1, ALL));
        self.writes += 1;
        if self.mishap == Mishap::AnswerIsLost { failure(FailureKind::NoAnswer) } else { Ok(()) }
    }

    fn look(&mut self) -> Result<LockOwner, Obstacle> {
        if self.mishap == Mishap::LookFails {
            return failure(FailureKind::Other);
        }
        Ok(if self.has_our_lock { LockOwner::OurEngine("ours".into()) } else { LockOwner::Nobody })
    }

    fn unlock(&mut self, _: UnlockProof) -> Result<(), Obstacle> {
        self.has_our_lock = false;
        Ok(())
    }
}

/// It proposes its state over any other, so every refusal in these tests is the writer's.
struct Eager {
    is_rebuilt: bool,
    last_outcome: Option<Outcome>,
}

impl Candidate for Eager {
    fn is_rebuilt(&self) -> bool {
        self.is_rebuilt
    }

    fn is_starting_state(&mut self, current: &Snapshot) -> Result<bool, Obstacle> {
        Ok(current.is_unchanged_from(&snapshot(START)))
    }

    fn propose(&mut self, current: &Current, _: Authorship) -> Result<Proposal, Obstacle> {
        let has_all = current.snapshot.objects.differences(&snapshot((0, ALL)).objects).is_empty();
        Ok(if has_all { Proposal::Nothing } else { Proposal::Write(state((0, ALL))) })
    }

    fn record(&mut self, outcome: Outcome) -> Result<(), Obstacle> {
        self.last_outcome = Some(outcome);
        Ok(())
    }
}

struct Scene {
    run: Run,
    home: FakeHome,
    candidate: Eager,
    options: RepairOptions,
    _directory: TempDir,
}

impl Scene {
    /// A killed run whose lock was learnt. The home holds `found`.
    fn new(found: (u64, &str), has_our_lock: bool, purpose: RepairPurpose) -> Self {
        let directory = TempDir::new().unwrap();
        let root = Root { path: directory.path().to_owned(), named: true };
        let (run, ..) = root.new_run(record::of_an_apply("s3")).unwrap_or_else(|_| panic!("no run"));
        run.log(RunEvent::LockLearnt { id: "ours".into(), after_baseline: false });
        run.log(RunEvent::EngineDied(if purpose == AfterRun {
            Death::Seen(Ended::Signal(9))
        } else {
            Death::Proved
        }));
        Self {
            run,
            home: FakeHome { bytes: state(found), has_our_lock, ..FakeHome::default() },
            candidate: Eager { is_rebuilt: true, last_outcome: None },
            options: RepairOptions { purpose, ..RepairOptions::default() },
            _directory: directory,
        }
    }

    /// One round, in which no step is tried twice.
    fn repair(&mut self) -> (Facts, Written) {
        let mut facts = Facts {
            backend: *behaviour("s3"),
            may_hold_lock: !self.run.history().lock_gone,
            ..Facts::of_local_file(Some(Death::Proved))
        };
        let written = write(&self.run, &self.options, &mut self.home, Some(&mut self.candidate), &mut facts);
        (facts, written)
    }

    fn gets_written(mut self) -> bool {
        self.repair();
        assert_eq!(self.home.writes > 0, self.candidate.last_outcome == Some(Outcome::Written));
        self.home.writes > 0
    }

    fn after(self, event: RunEvent) -> Self {
        self.run.log(event);
        self
    }

    fn having_seen(self, seen: (u64, &str)) -> Self {
        self.after(RunEvent::StateSeen(snapshot(seen).summary.unwrap()))
    }
}

#[test]
fn by_itself_it_writes_only_over_a_state_that_nobody_else_can_have_touched() {
    for (purpose, is_rebuilt) in
        [(Unattended, true), (BeforeNewRun, true), (BeforeNewRun, false), (Recover, false)]
    {
        let scene = |found, has_our_lock| {
            let mut scene = Scene::new(found, has_our_lock, purpose);
            scene.candidate.is_rebuilt = is_rebuilt;
            scene
        };
        assert!(scene(START, false).gets_written(), "the state that the run read");
        assert!(scene(HALF_WAY, true).gets_written(), "under the run's own lock");
        assert!(
            scene(HALF_WAY, false).having_seen(HALF_WAY).gets_written(),
            "one that the run was seen to save"
        );

        assert!(!scene(HALF_WAY, false).gets_written(), "one that only looks like the run's");
        assert!(!scene((3, "a"), false).gets_written(), "the starting state's objects, with a later serial");
        assert!(!scene((3, "a"), false).having_seen(HALF_WAY).gets_written(), "a removal after a save");
        assert!(!scene(START, false).having_seen(HALF_WAY).gets_written(), "a rollback");
    }
}

#[test]
fn a_journal_that_was_withheld_gets_written_when_a_person_asks() {
    let mut scene = Scene::new(HALF_WAY, false, BeforeNewRun);
    scene.repair();
    assert_eq!(scene.candidate.last_outcome, Some(Outcome::Withheld));
    scene.options.purpose = Recover;
    assert!(scene.gets_written());
}

#[test]
fn an_engine_that_has_just_ended_vouches_for_the_state_unless_its_lock_was_forced() {
    assert!(Scene::new(HALF_WAY, false, AfterRun).after(RunEvent::LockGone).gets_written());
    assert!(!Scene::new(HALF_WAY, false, AfterRun).gets_written());
}

#[test]
fn a_run_that_has_left_its_store_is_not_repaired_again() {
    let absent = |found, has_our_lock, purpose| {
        let mut scene = Scene::new(found, has_our_lock, purpose);
        scene.options.leases.waive("run");
        scene
    };
    assert!(
        absent(HALF_WAY, true, BeforeNewRun).gets_written(),
        "its lock shows that nobody has repaired it"
    );
    assert!(!absent(START, false, BeforeNewRun).gets_written());
    assert!(absent(START, false, Recover).gets_written());
    let mut moved_on = absent((9, "a"), false, BeforeNewRun);
    assert!(moved_on.repair().1.is_finished_elsewhere && moved_on.home.writes == 0);
    let mut asked_about = absent((9, "a"), false, Recover);
    assert!(!asked_about.repair().1.is_finished_elsewhere && asked_about.home.writes == 0);
}

#[test]
fn a_state_that_the_engine_cannot_load_gets_written_nowhere() {
    let mut scene = Scene::new(START, true, Recover);
    scene.home.mishap = Mishap::EngineComplains;
    scene.repair();
    assert_eq!(
        (scene.home.writes, scene.candidate.last_outcome),
        (0, Some(Outcome::Unloadable(String::new())))
    );
}

#[test]
fn after_a_mishap_the_lock_stays_and_the_next_round_finishes_with_one_write() {
    for mishap in [Mishap::WriteHangs, Mishap::WriteIsDropped, Mishap::AnswerIsLost, Mishap::LookFails] {
        let mut scene = Scene::new(HALF_WAY, true, BeforeNewRun);
        scene.home.mishap = mishap;
        let (facts, _) = scene.repair();
        assert!(facts.obstacle.is_some() && facts.has_state_to_push() && scene.home.has_our_lock);

        scene.home.mishap = Mishap::None;
        scene.run.reload().unwrap();
        let (facts, _) = scene.repair();
        assert!(!facts.has_state_to_push() && !scene.home.has_our_lock);
        assert_eq!((scene.home.writes, scene.home.bytes), (1, state((3, ALL))));
    }
}

#[test]
fn a_rival_that_writes_after_the_read_keeps_its_state() {
    let mut scene = Scene::new(START, false, BeforeNewRun);
    scene.home.mishap = Mishap::RivalWritesAfterTheRead;
    scene.repair();
    scene.home.mishap = Mishap::None;
    assert!(!scene.gets_written());
}
