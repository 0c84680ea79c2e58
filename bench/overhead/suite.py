"""Runs the overhead measurements one after another, and sets them in a table."""

import os
import sys
import tempfile
from pathlib import Path

from bench import processes
from bench.overhead.goals import GOALS, Row
from bench.overhead.job import WRAPPERS
from bench.table import markdown


def run(goals: list[str], rounds: int) -> str:
    processes.adopt_orphans()
    rows: list[Row] = []
    for name in goals:
        print(f"overhead: {name}", file=sys.stderr)
        with tempfile.TemporaryDirectory(prefix="overhead-") as scratch:
            os.sync()  # Or the last measurement's gigabyte is written out during this one.
            try:
                rows += GOALS[name](Path(scratch), rounds)
            finally:
                processes.clear()
    cells = [
        [row.what, row.goal, "met" if row.met else "**missed**"]
        + [row.figures.get(wrapper, "") for wrapper in WRAPPERS]
        for row in rows
    ]
    return markdown(["", "at most", "", "tfbelay", "bare", "tini", "Terragrunt"], cells, 3)
