"""What stands between the CI system and the engine."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from bench import tools
from bench.workload import APPLY, Workload


@dataclass(frozen=True)
class Contender:
    label: str
    prepare: Callable[[Workload], list[str]]
    """Does any set-up, and returns the step's command."""
    ours: bool = False


def report_file(work: Workload) -> Path:
    return work.root / "report.json"


def recover_command(work: Workload) -> list[str]:
    return [str(tools.tfbelay()), "recover", "--report", str(report_file(work))]


def _bare(work: Workload) -> list[str]:
    return [work.engine, *APPLY]


def _bash(work: Workload) -> list[str]:
    script = work.root / "step.sh"
    script.write_text(" ".join(_bare(work)) + "\n")
    return ["bash", "-e", str(script)]


def _terragrunt(work: Workload) -> list[str]:
    work.init_terragrunt()
    return [str(tools.TERRAGRUNT), "run", "--", *APPLY]


def _tfbelay(work: Workload) -> list[str]:
    return [str(tools.tfbelay()), "--report", str(report_file(work)), "--"]


def _behind(*wrapper: str) -> Callable[[Workload], list[str]]:
    return lambda work: [*wrapper, *_bare(work)]


CONTENDERS = {
    "tfbelay": Contender("tfbelay", lambda work: _tfbelay(work) + _bare(work), ours=True),
    "tfbelay-script": Contender(
        "tfbelay around a script", lambda work: _tfbelay(work) + _bash(work), ours=True
    ),
    "bare": Contender("bare engine", _bare),
    "bash": Contender("plain bash step", _bash),
    "trap": Contender(
        "careful trap script", _behind("bash", str(Path(__file__).with_name("trap.sh")))
    ),
    "tini": Contender("tini", _behind(str(tools.TINI), "--")),
    # Without --foreground, timeout signals the engine and then its group: two interrupts.
    "timeout": Contender("GNU timeout", _behind("timeout", "--foreground", "--signal=INT", "1h")),
    "terragrunt": Contender("Terragrunt", _terragrunt),
}
