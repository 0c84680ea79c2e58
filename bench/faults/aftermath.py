"""After a fault: run `recover`, judge what is left, and tally the verdicts."""

import shutil
import sys
from collections import Counter

from bench import processes
from bench.faults.audit import Damage, audit, broken_by
from bench.faults.contenders import recover_command
from bench.step import Step, finish
from bench.workload import Workload


def recover(work: Workload, log: bytes) -> tuple[Damage, list[str]]:
    """What is left after `recover`, and the promises that this breaks."""
    step = Step(recover_command(work), work.module, work.env, terminal=False)
    log += finish(step)
    (work.root / "step.log").write_bytes(log)
    damage = audit(work, work.files(), log)
    checks = {
        "process left": processes.outlast(3),
        "recover failed": step.entry.returncode not in (0, 123),
        "recover exited 0 with work left": not step.entry.returncode
        and (damage.missing or damage.lock_left),
    }
    return damage, broken_by(damage) + [name for name, failed in checks.items() if failed]


def tidy(work: Workload, what: str, misses: list[str]) -> None:
    """Keeps the directory of a trial with misses."""
    if misses:
        print(f"{what}: {'; '.join(misses)}: {work.root}", file=sys.stderr)
    else:
        shutil.rmtree(work.root)


def tally(verdicts: list[list[str]]) -> str:
    counts = Counter(miss for misses in verdicts for miss in misses)
    return "; ".join(f"{count} × {miss}" for miss, count in counts.items()) or "none"
