"""Runs the overhead measurements one after another, and sets them in a table."""

import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from bench import processes
from bench.overhead.goals import GOALS, Row, Setting
from bench.overhead.stand_in import WRAPPERS
from bench.saved import Saved
from bench.table import counted, markdown, verdict


def run(saved: Saved, scratch: Path, rounds: int, megabytes: int) -> str:
    def measure(goal: Callable[[Setting], Iterator[Row]]) -> list[list[str]]:
        print(f"overhead: {goal.__name__}", file=sys.stderr)
        os.sync()  # Or the last measurement's files are written out during this one.
        with tempfile.TemporaryDirectory(dir=scratch) as place:
            try:
                return list(map(_cells, goal(Setting(saved, Path(place), rounds, megabytes))))
            finally:
                processes.clear()

    rows = []
    for goal in GOALS:
        key = f"{goal.__name__}, {rounds} rounds, {megabytes} MB"
        rows += saved.get(key, partial(measure, goal))
    table = markdown(["", "at most", "", "tfbelay", "tini", "Terragrunt"], rows, 3)
    return (
        f"{table}\n\nEach ratio is from the medians of {counted(rounds, 'round')}. "
        "The other rows are single runs."
    )


def _cells(row: Row) -> list[str]:
    figures = [row.figures.get(wrapper, "") for wrapper in WRAPPERS]
    return [row.what, row.goal, verdict(row.met), *figures]
