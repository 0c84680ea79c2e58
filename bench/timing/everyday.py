"""The cost of the runs that a pipeline makes all day: a plan, and an apply with little to do."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

from bench import meters, tools
from bench.job import Job, engine_job
from bench.project import APPLY, Project
from bench.saved import Saved
from bench.table import counted, markdown, verdict

LATENCY = 0.05
EXISTING = 10
GOAL_SECONDS = {"tfbelay": 1.0, "store": 1.5}
"""The most that each way of running may add to the bare engine's time."""
PLAN = ["plan", "-input=false"]
MODULE = """
variable "objects" { type = number }

resource "random_id" "object" {
  count       = var.objects
  byte_length = 16
}
"""


@dataclass(frozen=True)
class Command:
    label: str
    arguments: list[str]
    creates: int


COMMANDS = [
    Command("plan", PLAN, 0),
    Command("no-change apply", APPLY, 0),
    Command("apply of one create", APPLY, 1),
]
WAYS_BY_BACKEND = {"local": ["tfbelay"], "http": ["tfbelay"], "s3": ["tfbelay", "store"]}


def run(saved: Saved, scratch: Path, rounds: int) -> str:
    rows = []
    for backend in WAYS_BY_BACKEND:
        with Project(scratch / backend, "terraform", backend, LATENCY) as project:
            project.initialise(MODULE)
            project.run([project.engine, *APPLY, f"-var=objects={EXISTING}"])
            state = project.read_state()
            for command in COMMANDS:
                rows += _rows(saved, project, state, command, rounds)
    header = ["", "adds at most", "", "time added", "bare time"]
    table = markdown([*header, "requests", "bare requests", "engine runs"], rows, 3)
    return (
        f"{table}\n\nMedians of {counted(rounds, 'round')}, with {EXISTING} resources in the state "
        f"and {LATENCY * 1000:.0f} ms for each request."
    )


def _rows(
    saved: Saved, project: Project, state: bytes, command: Command, rounds: int
) -> list[list[str]]:
    """One for each way of running tfbelay on this backend. Every run starts from `state`."""
    project.env["TF_VAR_objects"] = str(EXISTING + command.creates)

    def job(way: str) -> Job:
        project.write_state(state)
        return engine_job(project, way, command.arguments)

    def count(way: str) -> dict[str, int]:
        _take_requests(project)
        runs = meters.engine_runs(job(way), tools.ENGINES[project.engine])
        return {"runs": runs, "requests": _take_requests(project)}

    label = f"{command.label}, `{project.kind}`"
    ways = [*WAYS_BY_BACKEND[project.kind], "bare"]
    counts = {way: saved.get(f"{label}: {way}", partial(count, way)) for way in ways}
    seconds = meters.alternate(saved, label, ways, rounds, lambda way: job(way).seconds())

    def row(way: str) -> list[str]:
        added = [ours - bare for ours, bare in zip(seconds[way], seconds["bare"], strict=True)]
        return [
            f"{label}, `--store auto`" if way == "store" else label,
            f"{GOAL_SECONDS[way]:.1f} s",
            verdict(median(added) <= GOAL_SECONDS[way]),
            f"{median(added):.2f} s ({min(added):.2f} to {max(added):.2f})",
            f"{median(seconds['bare']):.2f} s",
            str(counts[way]["requests"]),
            str(counts["bare"]["requests"]),
            str(counts[way]["runs"]),
        ]

    return [row(way) for way in WAYS_BY_BACKEND[project.kind]]


def _take_requests(project: Project) -> int:
    return sum(server.take_requests().total() for server in project.servers)
