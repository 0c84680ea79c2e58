"""Fills the disk in mid-apply: the state's, the run directory's, or one that holds both."""

import contextlib
import ctypes
import itertools
import os
import random
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench import parallel, processes, tools, workload
from bench.faults import aftermath
from bench.faults.audit import audit, contents_in
from bench.faults.contenders import CONTENDERS
from bench.saved import Saved
from bench.step import Step, finish
from bench.table import counted, markdown
from bench.workload import Workload

OBJECTS = 60
CLONE_NEWNS, CLONE_NEWUSER, MNT_DETACH = 0x20000, 0x10000000, 2


@dataclass(frozen=True)
class Layout:
    on_disk: list[str]
    """The directories that are on the disk that fills."""
    backend: str = "local"
    contender: str = "tfbelay"


LAYOUTS = {
    "the local state": Layout(["module"]),
    "the run directory, local state": Layout(["runs"]),
    "both": Layout(["module", "runs"]),
    "the run directory, http": Layout(["runs"], "http"),
    "the run directory, http, no journal": Layout(["runs"], "http", "no-journal"),
}


def run(saved: Saved, limits: parallel.Limits, seeds: int) -> str:
    for engine in tools.ENGINES:
        workload.template(engine)
    trials: dict[str, Callable[[], object]] = {
        f"{layout}: {engine} {seed}": partial(_trial, layout, engine, seed)
        for seed, layout, engine in itertools.product(range(seeds), LAYOUTS, tools.ENGINES)
    }
    parallel.run(trials, saved, limits, _enter_own_namespace)

    rows = []
    for layout in LAYOUTS:
        keys = [key for key in trials if key.startswith(f"{layout}:") and key in saved.results]
        results = [saved.results[key] for key in keys]
        unusable = sum(result["unusable"] for result in results)
        rows.append([layout, *aftermath.tally(results), str(unusable), str(len(results))])
    header = ["the full disk holds", *aftermath.HEADER, "state unusable while it is full", "runs"]
    return (
        f"{markdown(header, rows, 4)}\n\nUp to {counted(seeds, 'seed')} on each engine, "
        f"in an apply of {OBJECTS} resources."
    )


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


def _trial(label: str, engine: str, seed: int) -> dict[str, object]:
    processes.adopt_orphans()
    layout = LAYOUTS[label]
    root = Path(tempfile.mkdtemp(prefix=f"disk-{seed}-"))
    disk = root / "disk"
    disk.mkdir()
    # With less than 16 MiB free, tfbelay would start no journal.
    _libc("mount", b"tmpfs", bytes(disk), b"tmpfs", 0, b"size=32m")
    for name in layout.on_disk:
        (disk / name).mkdir()
        (root / name).symlink_to(disk / name)
    with Workload(root, engine, layout.backend, OBJECTS) as work:
        work.env |= tools.THRIFT | {"XDG_STATE_HOME": str(root / "runs")}
        work.env |= CONTENDERS[layout.contender].settings(work)
        try:
            command = CONTENDERS[layout.contender].command(work)
            step = Step(command, work.module, work.env, terminal=False)
            instant = random.Random(seed).randrange(1, OBJECTS)
            while work.created() < instant and not step.wait(0.002):
                pass
            with contextlib.suppress(OSError), (disk / "filler").open("wb", buffering=0) as filler:
                while True:
                    filler.write(bytes(1 << 20))
            log = finish(step)
            unusable = contents_in(work.read_state()) is None
            left = audit(work, work.files(), log)
            false_success = not step.entry.returncode and (unusable or left.missing)

            (disk / "filler").unlink()
            _, outcome = aftermath.recover(work, log)
            if false_success:
                outcome["misses"].append("exit 0 with objects missing")
        finally:
            processes.clear()
            _libc("umount2", bytes(disk), MNT_DETACH)
    aftermath.tidy(work, f"full disk under {label}, {engine}, seed {seed}", outcome["misses"])
    return {"unusable": unusable, **outcome}
