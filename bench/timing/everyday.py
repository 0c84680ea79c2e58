"""The cost of the runs that a pipeline makes all day: a plan, and an apply with little to do."""

import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

from bench import meters, tools
from bench.job import Job, engine_job
from bench.project import APPLY, Project
from bench.saved import Saved
from bench.table import markdown, verdict

LATENCY = 0.05
EXISTING = 10
PLAN = ["plan", "-input=false"]
BUILT_IN = """
variable "objects" { type = number }

resource "terraform_data" "object" {
  count = var.objects
  input = count.index
}
"""
WITH_PROVIDER = """
variable "objects" { type = number }

resource "random_id" "object" {
  count       = var.objects
  byte_length = 16
}
"""


@dataclass(frozen=True)
class Case:
    label: str
    backend: str
    configuration: str
    arguments: list[str]
    creates: int
    goal: float | None
    way: str = "tfbelay"


CASES = [
    Case("no-change apply, local state, no provider", "local", BUILT_IN, APPLY, 0, 1.10),
    Case("plan, `http`", "http", WITH_PROVIDER, PLAN, 0, 1.10),
    Case("no-change apply, `http`", "http", WITH_PROVIDER, APPLY, 0, 1.10),
    Case("apply of one create, `http`", "http", WITH_PROVIDER, APPLY, 1, 1.35),
    Case("no-change apply, `http`, no provider", "http", BUILT_IN, APPLY, 0, None),
    Case("apply of one create, `http`, no provider", "http", BUILT_IN, APPLY, 1, None),
    Case("plan, `s3`, `--store auto`", "s3", WITH_PROVIDER, PLAN, 0, None, "store"),
    Case("apply of one create, `s3`, `--store auto`", "s3", WITH_PROVIDER, APPLY, 1, None, "store"),
]


def run(saved: Saved, scratch: Path, rounds: int) -> str:
    header = ["", "at most", "", "time", "bare time", "requests", "bare requests", "engine runs"]
    table = markdown(header, [_row(saved, scratch, case, rounds) for case in CASES], 3)
    return f"{table}\n\nMedians of {rounds} pairs."


def _row(saved: Saved, scratch: Path, case: Case, rounds: int) -> list[str]:
    root = Path(tempfile.mkdtemp(dir=scratch))
    with Project(root, "terraform", case.backend, LATENCY) as project:
        project.initialise(case.configuration)
        project.run([project.engine, *APPLY, f"-var=objects={EXISTING}"])
        project.env["TF_VAR_objects"] = str(EXISTING + case.creates)
        before = project.read_state()

        def job(way: str) -> Job:
            project.write_state(before)
            return engine_job(project, way, case.arguments)

        def counts(way: str) -> dict[str, int]:
            _take_requests(project)
            runs = meters.engine_runs(job(way), tools.ENGINES[project.engine])
            return {"runs": runs, "requests": _take_requests(project)}

        ways = [case.way, "bare"]
        ours, bare = (saved.get(f"{case.label}: {way}", partial(counts, way)) for way in ways)
        seconds = meters.alternate(saved, case.label, ways, rounds, lambda way: job(way).seconds())

    ratio = meters.ratio_to_bare(seconds, case.way)
    goal = [f"{case.goal:.2f}x", verdict(ratio.median <= case.goal)] if case.goal else ["", ""]
    times = [str(ratio), f"{median(seconds['bare']):.2f} s"]
    return [
        case.label,
        *goal,
        *times,
        *map(str, (ours["requests"], bare["requests"], ours["runs"])),
    ]


def _take_requests(project: Project) -> int:
    return sum(server.take_requests().total() for server in project.servers)
