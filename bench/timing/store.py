"""The cost of `--store`: the wait before each change, and what an idle apply uploads."""

import tempfile
from functools import partial
from pathlib import Path
from statistics import median

from bench import meters, tools
from bench.job import engine_job
from bench.project import APPLY, Project
from bench.saved import Saved
from bench.table import counted, markdown, verdict

LATENCY = 0.03
GOAL = 1.05
IDLE_UPLOAD_GOAL = 0.1
"""The most that an apply with no changes may write to the store, as a share of the state's size."""
SLOW = 'resource "time_sleep" "object" {{\n count = {}\n create_duration = "1s"\n}}\n'
INSTANT = 'resource "random_id" "object" {{\n count = {}\n byte_length = 16\n}}\n'


def run(saved: Saved, scratch: Path, rounds: int, objects: int) -> str:
    rows = _slow_creates(saved, scratch, rounds, objects)
    label = f"bytes stored by a no-change apply of {10 * objects:,} resources"
    stored, state = saved.get(label, partial(_idle_upload, scratch, 10 * objects))
    rows.append(
        [label, f"{IDLE_UPLOAD_GOAL:.0%} of the state", verdict(stored <= IDLE_UPLOAD_GOAL * state)]
        + [f"{stored:,} ({stored / state:.1%})", ""]
    )
    table = markdown(["", "at most", "", "`--store`", "bare"], rows, 3)
    return (
        f"{table}\n\nThe time is the median of {counted(rounds, 'round')}, "
        f"with {LATENCY * 1000:.0f} ms for each request."
    )


def _slow_creates(saved: Saved, scratch: Path, rounds: int, objects: int) -> list[list[str]]:
    label = f"{objects:,} one-second creates"
    with Project(scratch / "slow", "terraform", "http", LATENCY) as project:
        project.initialise(SLOW.format(objects))
        store = project.servers[0]

        def measure(way: str) -> float:
            project.write_state(b"")
            seconds = engine_job(project, way, APPLY).seconds()
            if way == "store":
                saved.add(f"{label}: requests", store.take_requests())
            return seconds

        seconds = meters.alternate(saved, label, ["store", "bare"], rounds, measure)

    ratio = meters.ratio_to_bare(seconds, "store")
    requests = sorted(saved.results[f"{label}: requests"].items())
    by_method = ", ".join(f"{count} {method}" for method, count in requests)
    return [
        [label, f"{GOAL}x", verdict(ratio.median <= GOAL)]
        + [str(ratio), f"{median(seconds['bare']):.2f} s"],
        ["requests to the store in the last such run", "", "", by_method, ""],
    ]


def _idle_upload(scratch: Path, objects: int) -> list[int]:
    """The bytes that an apply with no changes writes to the store, and the size of the state."""
    with Project(Path(tempfile.mkdtemp(dir=scratch)), "tofu", "http") as project:
        project.env |= tools.THRIFT  # Nothing is timed here.
        project.initialise(INSTANT.format(objects))
        project.run([project.engine, *APPLY])
        engine_job(project, "store", APPLY).seconds()
        return [project.bucket.bytes_stored, len(project.read_state())]
