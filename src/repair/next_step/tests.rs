use super::{Step::*, *};
use crate::{
    engine::{failure::Failure, lock_info::Holder},
    rundir::format::report::LockStatus,
};
use proptest::prelude::*;

const OURS: &str = "ours";

/// A killed engine on this backend, with nothing rescued and nothing tried yet.
fn killed(backend: &str) -> Facts {
    Facts {
        backend: *behaviour(backend),
        may_hold_lock: true,
        rescue: Rescue::Saved,
        pauses: 0,
        ..Facts::of_local_file(Some(Death::Proved))
    }
}

fn failed(kind: FailureKind) -> StepResult {
    StepResult::Failed(Failure::new(kind, "").into())
}

#[test]
fn each_situation_has_its_step() {
    let ours = || StepResult::Looked(LockOwner::OurEngine(OURS.into()));
    let free = || StepResult::Looked(LockOwner::Nobody);
    let theirs = || StepResult::Looked(LockOwner::SomeoneElse(Holder::default()));
    let perhaps = || StepResult::Looked(LockOwner::PerhapsUs(Holder::default()));
    let yes = || StepResult::Compared(Rescue::Ready);
    let conflict = || StepResult::Compared(Rescue::Conflicts(Conflict::WrittenSince));
    let rescued = |backend| Facts { rescue: Rescue::NotCompared, ..killed(backend) };
    let unlock = || Unlock(UnlockProof { id: OURS.into() });
    let push = |under_own_lock| Push(PushProof { under_own_lock });
    let pause = |seconds| Pause(Duration::from_secs(seconds));
    let blocking = || Facts { keep_lock: KeepLock::IfObjectsAreLost, ..killed("s3") };
    let counted = |any| StepResult::LossesCounted { any };

    let table = [
        ("a clean end", Facts { may_hold_lock: false, ..killed("s3") }, vec![], Done),
        ("a kill", killed("s3"), vec![], Look),
        ("a write under way", Facts { write_may_land: true, ..killed("s3") }, vec![], AwaitLateWrite),
        ("our lock", killed("s3"), vec![ours()], unlock()),
        ("no lock", killed("s3"), vec![free()], Done),
        ("their lock", killed("s3"), vec![theirs()], Done),
        ("a lock that only fits", killed("s3"), vec![perhaps()], Done),
        ("an unproved death", Facts { death: None, ..killed("s3") }, vec![ours()], Done),
        ("a lock that frees itself", killed("pg"), vec![], Done),
        ("a failed unlock", killed("s3"), vec![ours(), failed(FailureKind::Other)], pause(1)),
        ("its repeat", killed("s3"), vec![ours(), failed(FailureKind::Other), StepResult::Paused], Look),
        ("expired credentials", killed("s3"), vec![failed(FailureKind::Credentials)], Done),
        ("a stop", Facts { stopping: true, ..killed("s3") }, vec![failed(FailureKind::Other)], Done),
        ("rescued state", rescued("s3"), vec![], Compare),
        ("compared", rescued("s3"), vec![yes()], Look),
        ("under our lock", rescued("s3"), vec![yes(), ours()], push(true)),
        ("with the lock gone", rescued("s3"), vec![yes(), free()], push(false)),
        ("a conflict", rescued("s3"), vec![conflict(), ours()], Done),
        (
            "a probe after a stop",
            Facts { stopping: true, engine_has_unlocked: true, ..killed("http") },
            vec![],
            Done,
        ),
        ("under their lock", rescued("s3"), vec![yes(), theirs()], Done),
        ("pushed", rescued("s3"), vec![yes(), ours(), StepResult::Pushed], Look),
        ("a refused push", rescued("s3"), vec![yes(), ours(), failed(FailureKind::Other)], pause(1)),
        ("a lease", rescued("azurerm"), vec![yes(), ours()], unlock()),
        ("after the lease", rescued("azurerm"), vec![yes(), ours(), StepResult::Unlocked], Compare),
        (
            "a strict server",
            rescued("http"),
            vec![yes(), ours(), failed(FailureKind::NeedsLockId), ours()],
            unlock(),
        ),
        ("a lock that lapses", rescued("consul"), vec![failed(FailureKind::Locked)], AwaitLapse),
        ("one that may be ours", killed("consul"), vec![perhaps()], AwaitLapse),
        ("a little later", killed("consul"), vec![perhaps(), StepResult::AwaitedLapse], Look),
        ("no time for a lapse", Facts { stopping: true, ..killed("consul") }, vec![perhaps()], Done),
        (
            "one that does not lapse",
            Facts { waited_for_lapse: Duration::from_secs(40), ..killed("consul") },
            vec![perhaps()],
            Done,
        ),
        ("a workspace's lock", rescued("cloud"), vec![yes(), perhaps()], Done),
        ("released by a person", rescued("cloud"), vec![yes(), free()], push(false)),
        ("--block-on-loss", blocking(), vec![ours()], CountLosses),
        ("with a loss", blocking(), vec![ours(), counted(true)], Done),
        ("with none", blocking(), vec![ours(), counted(false)], Look),
    ];
    for (name, mut facts, results, expected) in table {
        for result in results {
            facts.learn(result);
        }
        assert_eq!(next_step(&facts), expected, "{name}");
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Held {
    Free,
    ByOurEngine,
    ByARival,
}

/// What happens just before a step.
#[derive(Clone, Copy, Debug)]
enum Mishap {
    None,
    Fails(FailureKind),
    /// The step takes effect, and its answer is lost.
    AnswerLost,
    /// A person breaks the lock, and a rival takes it.
    RivalLocks,
    /// A rival locks, writes and unlocks, if the lock is free.
    RivalWrites,
    StopRequested,
}

/// A backend, as the rules in `docs/design/repair.md` see it. It panics when a step breaks one.
struct World {
    lock: Held,
    wants_lock_id: bool,
    compared: Rescue,
    has_rescued_state: bool,
    rival_wrote: bool,
    /// Whether the rival had written when the state was last compared.
    compared_with_rivals: bool,
    last_step_saw_our_lock: bool,
}

impl World {
    fn carry_out(&mut self, step: Step, mishap: Mishap, facts: &mut Facts) -> StepResult {
        let after_a_fresh_look = std::mem::take(&mut self.last_step_saw_our_lock);
        // No client can close the moment between a look and the write that follows it.
        let writes = matches!(step, Push(_) | Unlock(_));
        match mishap {
            Mishap::RivalLocks if !(writes && after_a_fresh_look) => self.lock = Held::ByARival,
            Mishap::RivalWrites if self.lock == Held::Free => self.rival_wrote = true,
            Mishap::StopRequested => facts.stopping = true,
            _ => {}
        }
        if writes {
            assert!(facts.death.is_some(), "a write under an engine that may be alive");
        }
        match (&step, mishap) {
            (AwaitLateWrite, _) => return StepResult::Waited,
            (AwaitLapse, _) => return StepResult::AwaitedLapse,
            (Pause(_), _) => return StepResult::Paused,
            (_, Mishap::Fails(kind)) => return failed(kind),
            _ => {}
        }
        let result = match step {
            Compare => self.compare(),
            Look => self.look(),
            CountLosses => StepResult::LossesCounted { any: self.has_rescued_state },
            Push(proof) => self.push(&proof, after_a_fresh_look),
            Unlock(_) => {
                assert!(after_a_fresh_look && self.lock == Held::ByOurEngine, "an unlock of another's lock");
                let makes_way = self.wants_lock_id && facts.conflict().is_none();
                assert!(!facts.has_state_to_push() || makes_way, "an unlock before the state is dealt with");
                self.lock = Held::Free;
                StepResult::Unlocked
            }
            AwaitLateWrite | AwaitLapse | Pause(_) | Done => unreachable!(),
        };
        if matches!(mishap, Mishap::AnswerLost) {
            self.last_step_saw_our_lock = false;
            return failed(FailureKind::Other);
        }
        result
    }

    fn compare(&mut self) -> StepResult {
        self.compared_with_rivals = self.rival_wrote;
        StepResult::Compared(if self.rival_wrote {
            Rescue::Conflicts(Conflict::WrittenSince)
        } else if self.has_rescued_state {
            Rescue::Saved
        } else {
            self.compared
        })
    }

    fn look(&mut self) -> StepResult {
        self.last_step_saw_our_lock = self.lock == Held::ByOurEngine;
        StepResult::Looked(match self.lock {
            Held::Free => LockOwner::Nobody,
            Held::ByOurEngine => LockOwner::OurEngine(OURS.into()),
            Held::ByARival => LockOwner::SomeoneElse(Holder::default()),
        })
    }

    fn push(&mut self, proof: &PushProof, after_a_fresh_look: bool) -> StepResult {
        assert!(!self.compared_with_rivals, "a push over a state that was seen to be another's");
        assert!(self.compared == Rescue::Ready, "a push that the comparison forbade");
        if proof.is_under_own_lock() {
            assert!(after_a_fresh_look && self.lock == Held::ByOurEngine, "a push past another's lock");
            if self.wants_lock_id {
                return failed(FailureKind::NeedsLockId);
            }
        } else if self.lock != Held::Free {
            return failed(FailureKind::Locked);
        }
        // The pushed state has the compared one's serial plus one, so the engine refuses it after any write.
        if self.rival_wrote {
            return failed(FailureKind::StateChanged);
        }
        self.has_rescued_state = true;
        StepResult::Pushed
    }
}

fn mishap() -> impl Strategy<Value = Mishap> {
    let kinds =
        vec![FailureKind::Other, FailureKind::Credentials, FailureKind::NoAnswer, FailureKind::Locked];
    prop_oneof![
        8 => Just(Mishap::None),
        2 => proptest::sample::select(kinds).prop_map(Mishap::Fails),
        2 => Just(Mishap::AnswerLost),
        1 => Just(Mishap::RivalLocks),
        1 => Just(Mishap::RivalWrites),
        1 => Just(Mishap::StopRequested),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 20_000, ..crate::seeded() })]
    #[test]
    fn no_mishap_makes_a_repair_break_a_rule_or_hide_what_it_left(
        backend in proptest::sample::select(vec!["s3", "http", "azurerm", "unheard-of"]),
        lock in proptest::sample::select(vec![Held::Free, Held::ByOurEngine, Held::ByARival]),
        compared in proptest::sample::select(vec![Rescue::Ready, Rescue::Conflicts(Conflict::WrittenSince)]),
        (dead, rescued, strict, write_may_land) in any::<(bool, bool, bool, bool)>(),
        mishaps in proptest::collection::vec(mishap(), 0..12),
    ) {
        let mut facts = Facts {
            death: dead.then_some(Death::Proved),
            rescue: if rescued { Rescue::NotCompared } else { Rescue::Saved },
            write_may_land,
            ..killed(backend)
        };
        let wants_lock_id = match facts.backend.push_needs_lock_id {
            NeedsLockId::Perhaps => strict,
            other => other == NeedsLockId::Yes,
        };
        let mut world = World {
            lock,
            wants_lock_id,
            compared,
            has_rescued_state: false,
            rival_wrote: false,
            compared_with_rivals: false,
            last_step_saw_our_lock: false,
        };
        let untroubled = mishaps.iter().all(|mishap| matches!(mishap, Mishap::None));
        let mut mishaps = mishaps.into_iter();
        for steps in 0.. {
            prop_assert!(steps < 40, "repair does not end");
            let step = next_step(&facts);
            if step == Done {
                break;
            }
            let result = world.carry_out(step, mishaps.next().unwrap_or(Mishap::None), &mut facts);
            facts.learn(result);
        }

        let (said_of_lock, finding) = left_undone::of_lock(&facts, Some(OURS));
        if world.lock == Held::ByOurEngine {
            prop_assert!(said_of_lock.status == LockStatus::Held && finding.is_some());
        }
        if rescued && !world.has_rescued_state {
            prop_assert!(left_undone::of_rescue(&facts, "copy".as_ref(), Vec::new()).is_some());
        }
        if untroubled && dead && lock != Held::ByARival && (!rescued || compared == Rescue::Ready) {
            prop_assert!(world.lock == Held::Free && world.has_rescued_state == rescued);
        }
    }
}
