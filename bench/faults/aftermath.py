"""After a fault: run `recover`, judge what is left, and tally the verdicts."""

import shutil
import sys
from collections import Counter
from typing import TypedDict

from bench import processes, tools
from bench.faults.audit import Damage, audit, broken_by
from bench.faults.contenders import recover_command
from bench.step import Step, finish, reap_orphans
from bench.table import verdict
from bench.workload import Workload

HEADER = ["goal", "", "misses after `recover`", "loss covered only by “the record is incomplete”"]


class Outcome(TypedDict):
    misses: list[str]
    only_incomplete: bool
    """An object is lost and not named, and the report says that it may have missed some."""


def recover(work: Workload, log: bytes) -> tuple[Damage, Outcome]:
    """What is left after `recover`, and the promises that this breaks."""
    reap_orphans()
    step = Step(recover_command(work), work.module, work.env, terminal=False)
    log += finish(step)
    damage = audit(work, work.files(), log)
    checks = {
        "process left": processes.outlast(3),
        "recover failed": step.entry.returncode not in (0, 123),
        "recover exited 0 with work left": not step.entry.returncode
        and (damage.missing or damage.lock_left),
    }
    if work.backend and damage.lock_left and damage.lock_kept:
        dismiss = [str(tools.tfbelay()), "recover", "--dismiss"]
        log += finish(Step(dismiss, work.module, work.env, terminal=False))
        checks["kept lock not released by `--dismiss`"] = work.backend.lock is not None
    (work.root / "step.log").write_bytes(log)
    misses = broken_by(damage) + [name for name, failed in checks.items() if failed]
    only_incomplete = damage.incomplete and damage.unnamed > 0
    return damage, Outcome(misses=misses, only_incomplete=only_incomplete)


def tidy(work: Workload, what: str, misses: list[str]) -> None:
    """Keeps the directory of a trial with misses."""
    if misses:
        print(f"{what}: {'; '.join(misses)}: {work.root}", file=sys.stderr)
    else:
        shutil.rmtree(work.root)


def tally(outcomes: list[Outcome]) -> list[str]:
    """The cells under `HEADER`."""
    counts = Counter(miss for outcome in outcomes for miss in outcome["misses"])
    misses = "; ".join(f"{count} × {miss}" for miss, count in counts.items()) or "none"
    only_incomplete = sum(outcome["only_incomplete"] for outcome in outcomes)
    judged = verdict(not counts) if outcomes else "not tried"
    return ["no miss", judged, misses, str(only_incomplete)]
