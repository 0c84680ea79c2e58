"""What every cloud has: its objects, a record of each change, and a barrier for the slow ones."""

import threading
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Literal

from bench.histories.configuration import Configuration, Kind, Resource, key_of
from bench.histories.history import Reaction, Run

Action = Literal["create", "update", "delete"]
SECRET_PREFIX = "hunter2-"
"""Every secret starts with this, so one search of a log finds them all."""


@dataclass(eq=False)
class CloudObject:
    kind: Kind
    id: str
    name: str
    creator: str | None
    """The id of the job that made it."""
    alive: bool = True
    answered_at: float | None = None
    """When the provider got the last answer that its create needed."""
    secret: str | None = None
    twins: list["CloudObject"] = field(default_factory=list)
    """The objects that had its name when it was made."""

    def __str__(self) -> str:
        return self.name if self.id == self.name else f"{self.name} ({self.id})"


@dataclass(eq=False)
class Change:
    """The object has changed by the time that its change begins. Only the answer is slow."""

    job: str
    action: Action
    target: CloudObject
    process: int
    began_at: float = field(default_factory=time.monotonic)
    over: threading.Event = field(default_factory=threading.Event)
    cut_short: Reaction | None = None

    def end(self, cut_short: Reaction | None = None) -> None:
        if not self.over.is_set():
            self.cut_short = cut_short
            self.over.set()


class Cloud(ABC):
    SOURCE: ClassVar[str]
    TYPES: ClassVar[dict[Kind, str]]
    SETTLE_SECONDS: ClassVar[float]
    """A job that has made no progress for this long is only waiting for its slow calls."""

    def __init__(self, scratch: Path, protocol: int) -> None:
        self.objects: list[CloudObject] = []
        self.changes: list[Change] = []
        self.obstacles: list[CloudObject] = []
        """The objects whose names have made a create fail."""
        self.reached_plan: set[str] = set()
        self._held: dict[str, tuple[Run, threading.Event]] = {}
        self._mutex = threading.RLock()

    @classmethod
    @abstractmethod
    def plugins(cls) -> Path:
        """The directory from which `init` installs the provider."""

    @abstractmethod
    def environment(self, job: str, configuration: Configuration) -> dict[str, str]:
        """Points the provider at this cloud, and has it say which job it works for."""

    @abstractmethod
    def providers(self) -> str:
        """The provider blocks, and any data source that resources use."""

    @abstractmethod
    def arguments(self, resource: Resource) -> list[str]:
        """The lines of a resource's block, apart from the engine's own arguments."""

    @abstractmethod
    def close(self) -> None: ...

    def create_by_hand(self, resource: Resource) -> CloudObject:
        raise NotImplementedError("only the simulated cloud's histories import")

    def delete_by_hand(self, target: CloudObject) -> None:
        target.alive = False

    def find(self, object_id: str, among_first: int | None = None) -> CloudObject | None:
        """The newest object that has had this id, whether or not it still exists."""
        candidates = self.objects[:among_first]
        return next((it for it in reversed(candidates) if it.id == object_id), None)

    def alive(self) -> list[CloudObject]:
        return [it for it in self.objects if it.alive]

    def changes_by(self, job: str) -> list[Change]:
        return [change for change in self.changes if change.job == job]

    def hold(self, job: str, run: Run) -> None:
        """Makes the job's calls wait at the run's moment, until `release`."""
        self._held[job] = run, threading.Event()

    def release(self, job: str, cut_short: Reaction | None = None) -> None:
        with self._mutex:
            if held := self._held.pop(job, None):
                held[1].set()
            for change in self.changes_by(job):
                change.end(cut_short)

    def _is_taken(self, kind: Kind, name: str) -> bool:
        holders = [it for it in self.alive() if kind == "named" and it.name == name]
        self.obstacles += holders
        return bool(holders)

    def _add(self, kind: Kind, object_id: str, name: str, creator: str | None) -> CloudObject:
        made = CloudObject(kind, object_id, name, creator)
        made.twins = [it for it in self.alive() if it.name == name]
        self.objects.append(made)
        return made

    def _begin(self, job: str, action: Action, target: CloudObject, process: int = 0) -> Change:
        change = Change(job, action, target, process)
        with self._mutex:
            self.changes.append(change)
            if action == "delete":
                target.alive = False
            if not self._is_slow(change):
                change.end()
        return change

    def _is_slow(self, change: Change) -> bool:
        if change.job not in self._held:
            return False
        run = self._held[change.job][0]
        if run.only_creates_are_slow and change.action != "create":
            return False
        return key_of(change.target.name) in run.slow
