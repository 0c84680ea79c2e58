"""Kills tfbelay, and `recover`, before its first write, then before its second, and so on."""

import itertools
import os
import signal
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from bench import processes, tools
from bench.faults import aftermath
from bench.kills.contenders import CONTENDERS, recover_command
from bench.kills.stops import STOPS
from bench.kills.trial import PATIENCE, THRIFT
from bench.step import Step
from bench.table import markdown
from bench.workload import Workload

OBJECTS = 6
SHIM = tools.RESULTS / "halt_at_write.so"


@dataclass(frozen=True)
class Story:
    label: str
    engine: str
    remote: bool
    stop: str | None
    """Comes once every object is there and one create is stuck. After `kill-all` it is `recover`
    that is halted."""


STORIES = [
    Story("a clean apply, local state", "terraform", False, None),
    Story("a clean apply, http", "tofu", True, None),
    Story("a cancelled apply, http", "terraform", True, "concourse"),
    Story("the engine killed in mid-write, local state", "terraform", False, "kill-engine"),
    Story("the engine killed, http", "tofu", True, "kill-engine"),
    Story("`recover`, local state", "terraform", False, "kill-all"),
    Story("`recover`, http", "tofu", True, "kill-all"),
]


def run(jobs: int) -> str:
    SHIM.parent.mkdir(parents=True, exist_ok=True)
    source = Path(__file__).with_name("halt_at_write.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-O1", "-o", SHIM, source, "-ldl"], check=True)
    rows = []
    with ProcessPoolExecutor(jobs, initializer=_use_dynamic_build) as pool:
        for story in STORIES:
            print(f"crashes: {story.label}", file=sys.stderr)
            verdicts: list[list[str]] = []
            for first in itertools.count(1, jobs):
                points = itertools.product(range(first, first + jobs), (False, True))
                batch = [pool.submit(_trial, story, *point) for point in points]
                reached = [misses for trial in batch if (misses := trial.result()) is not None]
                if not reached:
                    break
                verdicts += reached
            if not verdicts:
                raise RuntimeError("nothing was halted: a static binary cannot be preloaded")
            rows.append([story.label, str(len(verdicts)), aftermath.tally(verdicts)])
    return markdown(["killed during", "kills", "misses after `recover`"], rows, 3)


def _use_dynamic_build() -> None:
    os.environ["BENCH_BINARY"] = str(tools.target_dir() / "release/tfbelay")


def _trial(story: Story, write: int, everything: bool) -> list[str] | None:
    """Kills the halted process alone, or every process. None if there are fewer writes."""
    processes.adopt_orphans()
    root = Path(tempfile.mkdtemp(prefix=f"crash-{write}-"))
    no_delay = (lambda: 0.0) if story.remote else None
    work = Workload(root, story.engine, OBJECTS, no_delay, stuck=bool(story.stop))
    work.env |= THRIFT | {"TFBELAY_GRACE": "4s"}
    try:
        log, halted = _play(story, work, write, everything)
        misses = aftermath.recover(work, log)[1] if halted else None
    finally:
        processes.clear()
        work.close()
    victim = "every process" if everything else "one process"
    aftermath.tidy(work, f"{story.label}, {victim} killed at write {write}", misses or [])
    return misses


def _play(story: Story, work: Workload, write: int, everything: bool) -> tuple[bytes, bool]:
    counter = work.root / "halt"
    counter.write_bytes(struct.pack("ii", 0, 0))
    armed = work.env | {"LD_PRELOAD": str(SHIM), "HALT_AT": str(write), "HALT_FILE": str(counter)}

    def halted() -> int:
        return int(struct.unpack("ii", counter.read_bytes())[1])

    def run_until(step: Step, done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + PATIENCE
        while not (halted() or done() or step.wait(0.005)):
            if time.monotonic() > deadline:
                raise RuntimeError(f"no progress in {work.root}")

    in_recover = story.stop == "kill-all"
    command = CONTENDERS["tfbelay"].prepare(work)
    step = Step(command, work.module, work.env if in_recover else armed, terminal=False)
    log = b""
    if story.stop:
        run_until(step, lambda: work.created() == OBJECTS)
        checkpointed = time.monotonic() + 1
        run_until(step, lambda: time.monotonic() > checkpointed)
    if story.stop and not halted():
        if not story.remote:
            os.truncate(work.state_file, 0)  # As the engine does at the start of each write.
        STOPS[story.stop].deliver(step, tools.ENGINES[story.engine])
    if in_recover:
        log = aftermath.finish(step)
        step = Step(recover_command(work), work.module, armed, terminal=False)

    run_until(step, lambda: False)
    if halted() and everything:
        processes.kill_descendants()
    elif halted():
        processes.send([halted()], signal.SIGKILL)
    return log + aftermath.finish(step), bool(halted())
