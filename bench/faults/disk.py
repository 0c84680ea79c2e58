"""Fills the disk in mid-apply: the state's, the run directory's, or one that holds both."""

import contextlib
import ctypes
import itertools
import json
import os
import random
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from bench import processes, tools
from bench.audit import addresses_in, audit
from bench.faults import aftermath
from bench.kills.contenders import CONTENDERS, report_file
from bench.kills.trial import THRIFT
from bench.step import Step
from bench.table import markdown
from bench.workload import Workload

OBJECTS = 100
CLONE_NEWNS, CLONE_NEWUSER, MNT_DETACH = 0x20000, 0x10000000, 2
LAYOUTS = {
    "the local state": {"module"},
    "the run directory, local state": {"runs"},
    "both": {"module", "runs"},
    "the run directory, http": {"runs", "http"},
}


def run(jobs: int, seeds: int) -> str:
    rows = []
    with ProcessPoolExecutor(jobs, initializer=_enter_own_namespace) as pool:
        for layout in LAYOUTS:
            cases = itertools.product(tools.ENGINES, range(seeds))
            trials = [pool.submit(_trial, layout, engine, seed) for engine, seed in cases]
            unusable, incomplete, verdicts = zip(*(t.result() for t in trials), strict=True)
            counts = map(str, (len(trials), sum(unusable), sum(incomplete)))
            rows.append([layout, *counts, aftermath.tally(list(verdicts))])
    header = ["the full disk holds", "runs", "state unusable while it is full"]
    header += ["loss covered only by “the record is incomplete”", "misses after `recover`"]
    return markdown(header, rows)


def _libc(call: str, *arguments: object) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), call)(*arguments) != 0:
        error = ctypes.get_errno()
        raise OSError(error, f"{call}: {os.strerror(error)} (this needs user namespaces)")


def _enter_own_namespace() -> None:
    """Lets a worker mount a small tmpfs without being root, and without anyone else seeing it."""
    uid, gid = os.getuid(), os.getgid()
    _libc("unshare", CLONE_NEWUSER | CLONE_NEWNS)
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{uid} {uid} 1")
    Path("/proc/self/gid_map").write_text(f"{gid} {gid} 1")


def _trial(layout: str, engine: str, seed: int) -> tuple[bool, bool, list[str]]:
    processes.adopt_orphans()
    root = Path(tempfile.mkdtemp(prefix=f"disk-{seed}-"))
    disk = root / "disk"
    disk.mkdir()
    _libc("mount", b"tmpfs", bytes(disk), b"tmpfs", 0, b"size=8m")
    for name in LAYOUTS[layout] - {"http"}:
        (disk / name).mkdir()
        (root / name).symlink_to(disk / name)
    work = Workload(root, engine, OBJECTS, (lambda: 0.0) if "http" in LAYOUTS[layout] else None)
    work.env |= THRIFT | {"XDG_STATE_HOME": str(root / "runs")}
    try:
        step = Step(CONTENDERS["tfbelay"].prepare(work), work.module, work.env, terminal=False)
        instant = random.Random(seed).randrange(1, OBJECTS)
        while work.created() < instant and not step.wait(0.002):
            pass
        with contextlib.suppress(OSError), (disk / "filler").open("wb", buffering=0) as filler:
            while True:
                filler.write(bytes(1 << 20))
        log = aftermath.finish(step)
        unusable = not work.backend and addresses_in(work.state_file.read_bytes()) is None
        left = audit(work, log, report_file(work))
        false_success = not step.entry.returncode and (unusable or left.missing)

        (disk / "filler").unlink()
        damage, misses = aftermath.recover(work, log)
        incomplete = bool(
            damage.unnamed and json.loads(report_file(work).read_text()).get("incomplete")
        )
        if incomplete:
            misses.remove("unnamed loss")
        if false_success:
            misses.append("exit 0 with objects missing")
    finally:
        processes.clear()
        work.close()
        _libc("umount2", bytes(disk), MNT_DETACH)
    aftermath.tidy(work, f"full disk under {layout}, {engine}, seed {seed}", misses)
    return unusable, incomplete, misses
