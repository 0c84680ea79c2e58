"""Kills tfbelay, and `recover`, just before one of its own writes, for each write in turn."""

import os
import shutil
import signal
import struct
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench import parallel, processes, tools, workload
from bench.faults import aftermath
from bench.faults.aftermath import Outcome
from bench.faults.contenders import CONTENDERS, recover_command
from bench.saved import Saved
from bench.step import PATIENCE, Step, finish, reap_orphans
from bench.stops import STOPS
from bench.table import counted, markdown
from bench.workload import Workload

OBJECTS = 6
SHIM = tools.RESULTS / "halt_at_write.so"
NO_WRITE = 0
"""With this as the write to halt at, a run only counts its writes."""


@dataclass(frozen=True)
class Story:
    label: str
    contender: str
    engine: str
    backend: str
    stop: str | None
    """Comes once every object is there and one create is stuck. After a stop that kills
    everything, it is `recover` that is halted."""


STORIES = [
    Story("a clean apply, local state", "tfbelay", "terraform", "local", None),
    Story("a clean apply, http", "tfbelay", "tofu", "http", None),
    Story("a cancelled apply, http", "tfbelay", "terraform", "http", "concourse"),
    Story("the engine killed in mid-write, local", "tfbelay", "terraform", "local", "kill-engine"),
    Story("the engine killed, http", "tfbelay", "terraform", "http", "kill-engine"),
    Story("`recover`, local state", "tfbelay", "tofu", "local", "kill-all"),
    Story("`recover`, s3", "tfbelay", "terraform", "s3", "kill-all"),
    Story(
        "no journal: the engine killed, local", "no-journal", "terraform", "local", "kill-engine"
    ),
    Story("no journal: `recover`, http", "no-journal", "tofu", "http", "kill-all"),
    Story("store: a clean apply, s3", "store", "terraform", "s3", None),
    Story("store: `recover` on another machine, http", "store", "tofu", "http", "vanish"),
]


def run(saved: Saved, limits: parallel.Limits, points: int) -> str:
    source = Path(__file__).with_name("halt_at_write.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-O1", "-o", SHIM, source, "-ldl"], check=True)
    for engine in tools.ENGINES:
        workload.template(engine)

    counts: dict[str, Callable[[], object]] = {
        story.label: partial(_count_writes, story) for story in STORIES
    }
    parallel.run(counts, saved, parallel.Limits(limits.jobs))
    writes = {story: _spread(saved.results[story.label], points) for story in STORIES}
    # Stories take turns, so that a run that is cut short has tried them all alike.
    trials: dict[str, Callable[[], object]] = {
        f"{story.label}, write {writes[story][turn]}, all: {everything}": partial(
            _trial, story, writes[story][turn], everything
        )
        for turn in range(max(map(len, writes.values())))
        for story in STORIES
        if turn < len(writes[story])
        for everything in (False, True)
    }
    parallel.run(trials, saved, limits)

    rows = []
    for story in STORIES:
        # A time limit leaves some trials out, and a run can end before the write to halt at.
        tried = [
            saved.results.get(key) for key in trials if key.startswith(f"{story.label}, write")
        ]
        outcomes = [outcome for outcome in tried if outcome]
        counts_of_story = [str(saved.results[story.label]), str(len(outcomes))]
        rows.append([story.label, *aftermath.tally(outcomes), *counts_of_story])
    table = markdown(["killed during", *aftermath.HEADER, "its writes", "kills"], rows, 4)
    return (
        f"{table}\n\nUp to {counted(points, 'write')} of each scenario, "
        f"in an apply of {OBJECTS} resources."
    )


def _spread(writes: int, points: int) -> list[int]:
    """So many of the numbers from 1 to `writes`, evenly spaced."""
    points = min(points, writes)
    return [1 + (2 * point + 1) * writes // (2 * points) for point in range(points)]


def _workload(story: Story) -> Workload:
    processes.adopt_orphans()
    root = Path(tempfile.mkdtemp(prefix="crash-"))
    work = Workload(root, story.engine, story.backend, OBJECTS, stuck=bool(story.stop))
    contender = CONTENDERS[story.contender]
    work.env |= tools.THRIFT | contender.settings(work) | {"TFBELAY_GRACE": "4s"}
    if contender.store:
        work.env["TFBELAY_STORE"] = f"file://{root}/store"  # Its writes can be halted too.
    return work


class Halter:
    """The preloaded library's settings, and what it reports."""

    def __init__(self, work: Workload, write: int) -> None:
        self._file = work.root / "halt"
        self._file.write_bytes(struct.pack("ii", 0, 0))
        self.env = {"LD_PRELOAD": str(SHIM), "HALT_AT": str(write), "HALT_FILE": str(self._file)}

    def writes(self) -> int:
        return int(struct.unpack("ii", self._file.read_bytes())[0])

    def halted(self) -> int:
        """The process that was halted, or 0."""
        return int(struct.unpack("ii", self._file.read_bytes())[1])

    def run_until(self, step: Step, done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + PATIENCE
        while not (self.halted() or done() or step.wait(0.005)):
            if time.monotonic() > deadline:
                raise RuntimeError(f"no progress in {self._file.parent}")


def _count_writes(story: Story) -> int:
    with _workload(story) as work:
        halter = Halter(work, NO_WRITE)
        try:
            _play(story, work, halter, everything=False)
        finally:
            processes.clear()
    writes = halter.writes()
    shutil.rmtree(work.root)
    if not writes:
        raise RuntimeError("no write was seen: a library cannot be preloaded into a static binary")
    return writes


def _trial(story: Story, write: int, everything: bool) -> Outcome | None:
    """Kills the halted process alone, or every process. None if this run made fewer writes."""
    with _workload(story) as work:
        halter = Halter(work, write)
        try:
            log = _play(story, work, halter, everything)
            outcome = _judge(story, work, log, everything) if halter.halted() else None
        finally:
            processes.clear()
    victim = "every process" if everything else "one process"
    misses = outcome["misses"] if outcome else []
    aftermath.tidy(work, f"{story.label}, {victim} killed at write {write}", misses)
    return outcome


def _judge(story: Story, work: Workload, log: bytes, everything: bool) -> Outcome:
    contender = CONTENDERS[story.contender]
    vanishes = contender.store and everything
    if vanishes:
        work.move_to_new_machine()
    damage, outcome = aftermath.recover(work, log)
    # Only the answers of a vanished apply's last second may be missing from a journal.
    in_last_second = vanishes and story.stop is None
    if contender.journal and damage.finished_missing and not in_last_second:
        outcome["misses"].append("finished object lost")
    return outcome


def _play(story: Story, work: Workload, halter: Halter, everything: bool) -> bytes:
    in_recover = story.stop is not None and STOPS[story.stop].kills_everything
    command = CONTENDERS[story.contender].command(work)
    step = Step(command, work.module, work.env | ({} if in_recover else halter.env), terminal=False)
    log = b""
    if story.stop:
        halter.run_until(step, lambda: work.created() == OBJECTS)
        checkpointed = time.monotonic() + 1.5
        halter.run_until(step, lambda: time.monotonic() > checkpointed)
    was_stopped = in_recover or not halter.halted()
    if story.stop and not halter.halted():
        if story.backend == "local":
            os.truncate(work.state_file, 0)  # As the engine does at the start of each write.
        STOPS[story.stop].deliver(step, tools.ENGINES[story.engine])
    if in_recover:
        log = finish(step)
        reap_orphans()
        if story.stop == "vanish":
            work.move_to_new_machine()
        step = Step(recover_command(work), work.module, work.env | halter.env, terminal=False)

    halter.run_until(step, lambda: False)
    if halter.halted() and everything:
        processes.kill_descendants()
    elif halter.halted():
        processes.send([halter.halted()], signal.SIGKILL)
        if story.stop and not was_stopped:
            _cancel_if_it_carries_on(story, work, step)
    return log + finish(step)


def _cancel_if_it_carries_on(story: Story, work: Workload, step: Step) -> None:
    """When the relay dies as it starts, the apply goes on without a journal. Its stuck create
    never ends, so the job is cancelled once the other objects are there."""
    deadline = time.monotonic() + PATIENCE
    while not step.wait(0.005):
        if work.created() == OBJECTS:
            STOPS["concourse"].deliver(step, tools.ENGINES[story.engine])
            return
        if time.monotonic() > deadline:
            raise RuntimeError(f"no progress in {work.root}")
