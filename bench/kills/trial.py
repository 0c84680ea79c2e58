"""One kill: start the apply, stop it, let it settle, and count what is left."""

import dataclasses
import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from bench import processes, tools
from bench.audit import Damage, audit
from bench.kills.contenders import CONTENDERS, recover_command, report_file
from bench.kills.scenario import NEW_OBJECTS, Scenario
from bench.kills.stops import STOPS, WINDOW
from bench.step import Step
from bench.workload import Workload

QUIET = 3.0
"""Past the window, survivors live on until the backend has heard nothing for this long."""
PATIENCE = 180.0
THRIFT = {"GOGC": "400"} | {f"TF_LOG_SDK{part}": "off" for part in ("", "_FRAMEWORK", "_PROTO")}
"""Halves the CPU that an apply takes: fewer collections, and no trace log that nobody reads."""


@dataclass(frozen=True)
class Outcome(Damage):
    contender: str
    seed: int
    processes_left: int
    exit_code: int
    exit_seconds: float
    """From the stop until the entry process had exited."""
    settle_seconds: float
    """From the stop until every process had, or those left were killed."""


def run(contender: str, scenario: Scenario, directory: Path) -> Outcome:
    """An apply that ends before its instant is no kill: it is run again with an earlier one."""
    processes.adopt_orphans()
    for attempt in range(1, 11):
        root = directory / str(attempt)
        root.mkdir()
        work = Workload(
            root, scenario.engine, NEW_OBJECTS, _write_seconds(scenario), scenario.stuck
        )
        work.env |= THRIFT
        try:
            if outcome := _attempt(contender, scenario, work):
                return outcome
        finally:
            processes.clear()
            work.close()
        scenario = dataclasses.replace(
            scenario,
            delay=scenario.delay / 3,
            after_objects=max(0, scenario.after_objects - attempt + 1),
        )
    raise RuntimeError(f"{contender} never ran long enough to be stopped: see {directory}")


def _write_seconds(scenario: Scenario) -> Callable[[], float] | None:
    rng = random.Random(scenario.seed)
    return {"http": lambda: 0.0, "slow-http": lambda: rng.uniform(1, 3)}.get(scenario.backend)


def _attempt(name: str, scenario: Scenario, work: Workload) -> Outcome | None:
    contender, stop = CONTENDERS[name], STOPS[scenario.stop]
    step = Step(contender.prepare(work), work.module, work.env | stop.env, stop.terminal)
    try:
        if not _reach_instant(step, scenario, work):
            return None
        if work.backend:
            work.backend.note("the stop")
            if scenario.rival:
                work.backend.queue_rival()
        stopped_at = time.monotonic()
        if not stop.deliver(step, tools.ENGINES[scenario.engine]):
            return None
        if not step.wait(stopped_at + WINDOW - time.monotonic()):
            step.entry.kill()
            step.wait()
        if step.terminal:
            step.close_output()
        if work.backend and scenario.rival and scenario.stop == "kill-all":
            work.backend.break_own_lock()
        if contender.ours and scenario.stop == "kill-all":
            step.close_output()
            step.log += _recover(work)
        left = _settle(work, stopped_at)
        settled_at = time.monotonic()
        processes.clear()
    finally:
        step.close_output()
        (work.root / "step.log").write_bytes(step.log)

    while work.backend and not work.backend.idle_seconds():
        time.sleep(0.02)
    assert step.exited_at is not None
    damage = audit(work, bytes(step.log), report_file(work) if contender.ours else None)
    return Outcome(
        **dataclasses.asdict(damage),
        contender=name,
        seed=scenario.seed,
        processes_left=left,
        exit_code=step.entry.returncode,
        exit_seconds=round(max(0, step.exited_at - stopped_at), 3),
        settle_seconds=round(settled_at - stopped_at, 3),
    )


def _reach_instant(step: Step, scenario: Scenario, work: Workload) -> bool:
    """False if the step ended first."""
    deadline = time.monotonic() + PATIENCE
    while (created := work.created()) < scenario.after_objects:
        if step.wait(0.004 if created else 0.015):
            return False
        if time.monotonic() > deadline:
            raise RuntimeError(f"the apply in {work.root} makes no progress")
    return not step.wait(scenario.delay)


def _recover(work: Workload) -> bytearray:
    step = Step(recover_command(work), work.module, work.env, terminal=False)
    if not step.wait(PATIENCE):
        raise RuntimeError(f"recover hangs in {work.root}")
    step.close_output()
    return step.log + f"[recover exited {step.entry.returncode}]\n".encode()


def _settle(work: Workload, stopped_at: float) -> int:
    """Waits for the processes that outlived the entry process, and counts those that stay."""
    while processes.any_left():
        waited = time.monotonic() - stopped_at
        saving = work.backend and work.backend.idle_seconds() < QUIET
        if waited > (PATIENCE if saving else WINDOW):
            left = [" ".join(processes.argv(pid)) for pid in processes.descendants()]
            (work.root / "processes-left").write_text("\n".join(left) + "\n")
            return len(left)
        time.sleep(0.02)
    return 0
