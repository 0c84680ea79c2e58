"""Time and memory of a large apply and of one a tenth its size, and tfbelay's share of each."""

import json
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

from bench import meters
from bench.job import engine_job
from bench.project import APPLY, Project
from bench.saved import Saved
from bench.table import counted, markdown, verdict
from bench.timing.everyday import MODULE
from bench.timing.recovery import LINEAR

WAYS = {"bare": "bare", "tfbelay": "tfbelay", "store": "with a store"}
"""With the name that each has in the table."""
FIGURES = {
    "seconds": ("time", "{:.1f} s", 1),
    "bytes": ("peak memory", "{:,.0f} MB", 1e6),
    "own cpu": ("CPU time of tfbelay's own processes", "{:.2f} s", 1),
    "own bytes": ("peak memory of tfbelay's own processes", "{:.1f} MB", 1e6),
    "stored": ("written to the store", "{:.2f} MB", 1e6),
}
"""For each: its label, its form, and the size of its unit."""

Runs = dict[str, list[meters.Usage]]


def run(saved: Saved, scratch: Path, rounds: int, objects: int) -> str:
    sizes = [max(objects // 10, 1), objects]
    runs = [
        meters.alternate(
            saved, f"{size:,} resources", list(WAYS), rounds, partial(_apply, scratch, size)
        )
        for size in sizes
    ]
    work = sizes[1] / sizes[0]
    rows = [_row(runs, figure, way) for figure in ("seconds", "bytes") for way in WAYS]
    rows += [
        _row(runs, figure, way, goal=work)
        for figure in ("own cpu", "own bytes")
        for way in ("tfbelay", "store")
    ]
    # A larger apply has longer addresses and more renewals of its lease, so bytes get some room.
    rows.append(_row(runs, "stored", "store", goal=LINEAR))
    header = ["", "grows at most", "", *(f"{size:,} resources" for size in sizes), "growth"]
    return f"{markdown(header, rows, 3)}\n\nMedians of {counted(rounds, 'round')}."


def _apply(scratch: Path, objects: int, way: str) -> meters.Usage:
    """OpenTofu on `http` is quick at this size. On local state an engine writes the whole state
    after each change, and that would hide tfbelay's share."""
    with Project(Path(tempfile.mkdtemp(dir=scratch)), "tofu", "http") as project:
        project.env["TF_VAR_objects"] = str(objects)
        project.initialise(MODULE)
        used = meters.usage(engine_job(project, way, APPLY))
        made = len(json.loads(project.read_state())["resources"][0]["instances"])
        if made != objects:
            raise RuntimeError(f"the state has {made} of {objects} objects")
        if project.bucket.objects:
            raise RuntimeError(f"a clean run left {list(project.bucket.objects)} in the store")
        return used | {"stored": project.bucket.bytes_stored}


def _row(runs_by_size: list[Runs], figure: str, way: str, goal: float | None = None) -> list[str]:
    label, form, unit = FIGURES[figure]

    def cell(samples: dict[str, list[float]]) -> str:
        amount = form.format(median(samples[way]) / unit)
        if way == "bare" or goal:
            return amount
        return f"{amount}, {meters.ratio_to_bare(samples, way).median:.2f}x bare"

    small, large = (meters.pick(runs, figure) for runs in runs_by_size)
    if not median(small[way]):
        raise SystemExit(f"The smaller apply is too short to show the {label}. Raise --objects.")
    growth = median(large[way]) / median(small[way])
    judged = [f"{goal:.0f}x", verdict(growth <= goal)] if goal else ["", ""]
    return [f"{label}: {WAYS[way]}", *judged, cell(small), cell(large), f"{growth:.1f}x"]
