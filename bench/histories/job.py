"""One command on one machine: its processes, its log and its report."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bench import processes, tools
from bench.histories.history import Run
from bench.step import Step

Report = dict[str, Any]


@dataclass(eq=False)
class Machine:
    home: Path
    gone: bool = False
    backend: str | None = None
    """The kind of backend that its checkout is initialised for."""

    @property
    def checkout(self) -> Path:
        return self.home / "module"


@dataclass(eq=False)
class Job:
    id: str
    command: str
    """A key of `play.ARGUMENTS`, or `recover`, or `by hand` for any other."""
    machine: Machine
    contending: bool
    """Whether the contender runs it. Otherwise it is a person's or a rival's bare engine."""
    step: Step
    report_file: Path
    wanted: dict[str, str]
    """For each name that its configuration gives an object, that object's address."""
    imports: set[str]
    run: Run | None = None
    calm: bool = False
    """Whether it followed no loss, and met nothing that would fail the bare engine."""
    stopped_at: float | None = None
    was_asked_to_stop: bool = False
    """The stop was a request, and not a kill."""
    stopped_in_a_create: bool = False
    troubled: bool = False
    frozen: bool = False
    was_frozen: bool = False
    hung: bool = False
    over: bool = False
    report: Report = field(default_factory=dict)

    @property
    def exit_code(self) -> int:
        return self.step.entry.returncode

    @property
    def log(self) -> str:
        return re.sub(r"\x1b\[[0-9;]*m", "", self.step.log.decode(errors="replace"))

    def read_report(self) -> None:
        if self.report_file.exists():
            self.report = json.loads(self.report_file.read_text() or "{}")

    def left_a_rescued_state(self) -> bool:
        return (self.machine.checkout / "errored.tfstate").exists()

    def processes_by_role(self) -> dict[int, set[str]]:
        """The roles are those of `history.ROLES`. A shell counts as a supervisor."""
        return {pid: self._roles(pid) for pid in self.step.processes()}

    def runs_engine_with(self, word: str) -> bool:
        engines = (pid for pid, roles in self.processes_by_role().items() if "engine" in roles)
        return any(word in processes.argv(pid) for pid in engines)

    def _roles(self, pid: int) -> set[str]:
        roles = {"entry"} if pid == self.step.entry.pid else set()
        program, *arguments = processes.argv(pid) or [""]
        if any(processes.runs(pid, engine) for engine in tools.ENGINES.values()):
            return roles | {"engine"}
        if "terraform-provider-" in program:
            return {"providers"}
        if processes.runs(pid, tools.tfbelay()) and arguments[:1] == ["relay-providers"]:
            return {"relay"}
        return roles or {"supervisor"}


def reports_in(report: Report) -> list[Report]:
    """The report, and those of other runs that it holds."""
    inner = report.get("runs", []) + report.get("blocked_by", [])
    return [report, *(found for it in inner for found in reports_in(it))] if report else []
