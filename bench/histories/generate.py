"""Turns a seed into a history. Every contender meets the same history under the same seed."""

import random
import string
from collections.abc import Mapping
from typing import TypeVar

from bench import tools
from bench.histories.configuration import Configuration, Edit, EditName, Kind, Resource
from bench.histories.history import (
    REACTIONS,
    ROLES,
    ByHand,
    Command,
    Commit,
    Event,
    History,
    Moment,
    Rival,
    Run,
    Stop,
    Trouble,
    TroubleKind,
    Way,
)

Choice = TypeVar("Choice")

MODES = ("no-option", "store")
KINDS: dict[Kind, float] = {"minted": 6, "named": 2, "secret": 2}
COMMANDS: dict[Command, float] = {"apply": 15, "saved plan": 3, "destroy": 2}
RIVALS: dict[Rival, float] = {"queued": 3, "lockless": 2}
TROUBLES: list[TroubleKind] = ["slow", "failing", "hanging", "losing a reply"]
WAYS: dict[Way, float] = {"direct": 7, "script": 2, "wrapper": 1}
MOMENTS: dict[Moment, float] = {"change": 17, "lock": 1, "plan": 1, "write": 1}
EDITS: dict[EditName, float] = {
    "remove": 2,
    "forget": 2,
    "update": 2,
    "replace": 2,
    "replace, creating first": 2,
    "move": 2,
    "import": 1,
    "reverse the dependency of": 4,
    "switch the provider alias of": 1,
    "upgrade the schema": 1,
}
STOPS = {
    "concourse": 3,
    "github": 3,
    "gitlab": 1,
    "term-all": 1,
    "hang-up": 1,
    "kill-group": 1,
    "kill-engine": 2,
    "kill-some": 3,
    "kill-all": 7,
    "vanish": 4,
    "freeze": 1,
}
AFTER_A_STOP = {
    "apply": 6,
    "plan": 1,
    "recover": 4,
    "follow the advice": 3,
    "state rm": 3,
    "roll back": 1,
    "force-unlock": 1,
    "apply by hand": 1,
    "commit": 2,
    "migrate": 0.5,
}


def from_seed(cloud: str, mode: str, seed: int) -> History:
    return _Generator(cloud, mode, seed).history()


class _Generator:
    """Follows the configuration as it goes, so that most stops find a change to interrupt."""

    def __init__(self, cloud: str, mode: str, seed: int) -> None:
        self.rng = random.Random(f"{cloud} {mode} {seed}")
        self.cloud = cloud
        self.simulated = cloud == "simulated"
        self.store = mode == "store"
        self.backend = self.pick({"local": 3, "http": 4, "s3": 4})
        self.machines = 1 if self.backend == "local" else self.rng.choice((2, 3))
        self.machine = 0
        self.configuration = Configuration()
        self.unused_keys = list(string.ascii_lowercase)
        self.pending: list[str] = []
        """The resources that the next apply has to change."""
        self.recent: list[str] = []
        """Those that the last stopped job changed without being slow about it."""
        self.stopped_at: int | None = None
        """The machine of a stopped job that no apply has followed yet."""
        self.last_stopped_at = 0

    def pick(self, weights: Mapping[Choice, float]) -> Choice:
        return self.rng.choices(list(weights), list(weights.values()))[0]

    def chance(self, share: float) -> bool:
        return self.rng.random() < share

    def history(self) -> History:
        most = 3 if self.simulated else 1
        existing = tuple(self.add() for _ in range(0 if self.chance(0.1) else most))
        self.pending.clear()
        # Each job with a real provider takes many seconds.
        length = self.rng.randint(3, 8) if self.simulated else 3
        return History(
            cloud=self.cloud,
            store=self.store,
            engine=self.rng.choice(list(tools.ENGINES)),
            backend=self.backend,
            protocol=self.rng.choice((5, 6)),
            disposable=self.machines > 1 and self.chance(0.15),
            existing=existing,
            events=tuple(self.event(number) for number in range(length)),
        )

    def event(self, number: int) -> Event:
        if self.stopped_at is not None:
            return self.aftermath()
        if self.pending:
            first_chance = 0.85 if self.simulated else 1
            return self.job(stop_chance=first_chance if number == 1 else 0.35)
        if number and self.chance(0.25):
            # The pipeline comes back to a machine that may still remember a dead run.
            return Run("apply", self.last_stopped_at)
        return self.commit(adds=self.rng.randint(2, 3) if number == 0 else self.rng.randint(0, 2))

    def aftermath(self) -> Event:
        what = self.pick(AFTER_A_STOP)
        machine = self.next_machine()
        match what:
            case "apply":
                return self.job(stop_chance=0.15)
            case "plan":
                return Run("plan", machine, self.pick(WAYS))
            case "recover":
                return Run("recover", machine if self.store else self.last_stopped_at)
            case "follow the advice":
                return ByHand("follow the advice", machine)
            case "state rm" if keys := self.present(self.recent):
                key = self.rng.choice(keys)
                self.configuration.drop(key)
                return ByHand("state rm", machine, key)
            case "roll back":
                return ByHand("roll back", machine)
            case "force-unlock" if self.backend != "local":
                return ByHand("force-unlock", machine)
            case "apply by hand":
                return ByHand("apply", machine)
            case "migrate":
                return Run("migrate", machine)
        return self.commit(adds=self.rng.randint(0, 1))

    def next_machine(self) -> int:
        if self.chance(0.5):
            self.machine = self.rng.randrange(self.machines)
        return self.machine

    def present(self, keys: list[str]) -> list[str]:
        return [key for key in keys if key in self.configuration.resources]

    def commit(self, adds: int) -> Commit:
        changes = [self.change() for _ in range(self.rng.randint(0 if adds else 1, 2))]
        return Commit((*changes, *(self.add() for _ in range(adds))))

    def add(self, name: EditName = "add") -> Edit:
        keys = list(self.configuration.resources)
        new = Resource(
            key=self.unused_keys.pop(0),
            kind=self.pick(KINDS) if self.simulated else self.rng.choice(("minted", "named")),
            after=self.rng.choice(keys) if keys and self.chance(0.5) else None,
            alias="west" if self.simulated and self.chance(0.15) else None,
            reads_secret=self.simulated and self.chance(0.25),
            for_each=self.chance(0.2),
        )
        return self.make(Edit(name, new.key, new))

    def change(self) -> Edit:
        name = self.pick(EDITS if self.simulated else {k: EDITS[k] for k in ("remove", "move")})
        resources = self.configuration.resources
        keys = list(resources)
        if name == "reverse the dependency of":
            keys = [key for key in keys if resources[key].after in resources]
        elif name == "forget":
            keys = self.present(self.recent) or keys
        if name == "import" or not keys:
            return self.add("import" if name == "import" else "add")
        return self.make(Edit(name, "" if name == "upgrade the schema" else self.rng.choice(keys)))

    def make(self, edit: Edit) -> Edit:
        self.configuration.edit(edit)
        if edit.name in ("add", "remove", "update", "replace", "replace, creating first"):
            self.pending.append(edit.key)
        return edit

    def job(self, stop_chance: float) -> Run:
        machine, remote = self.next_machine(), self.backend != "local"
        command = self.pick(COMMANDS)
        changing = list(self.configuration.resources) if command == "destroy" else self.pending
        stop = self.stop() if self.chance(stop_chance) else None
        trouble = self.trouble() if self.chance(0.12 if stop else 0.5) else None
        rival = None
        if remote and self.simulated and command != "destroy" and self.chance(0.15):
            rival = self.pick(RIVALS)
        moment = self.pick(MOMENTS) if stop and self.simulated else "change"
        if trouble or rival or (not remote and moment in ("lock", "write")):
            moment = "change"
        # The last resource is often the slow one, since none of the others waits for it.
        slow = {*changing[-1:]} if self.chance(0.6) else set()
        if changing and (not slow or self.chance(0.2)):
            slow.add(self.rng.choice(changing))
        run = Run(
            command,
            machine,
            self.pick(WAYS),
            moment if stop or trouble or rival else None,
            tuple(sorted(slow)) if moment == "change" else (),
            command != "destroy" and self.chance(0.3),
            rival,
            trouble,
            stop,
        )
        if stop:
            self.stopped_at = self.last_stopped_at = machine
            self.recent = [key for key in changing if key not in slow]
        else:
            self.stopped_at = None
            self.pending = list(self.configuration.resources) if command == "destroy" else []
        return run

    def stop(self) -> Stop:
        how = self.pick(STOPS)
        # A local state would go with its machine, whatever ran there.
        if how in ("vanish", "freeze") and self.backend == "local":
            how = "kill-all"
        victims = self.rng.sample(ROLES, self.rng.randint(1, 4)) if how == "kill-some" else []
        return Stop(
            how,
            tuple(role for role in ROLES if role in victims),
            self.rng.choice(list(REACTIONS)) if self.simulated else None,
            self.rng.choice((0.1, 1.5, None, None)),
        )

    def trouble(self) -> Trouble | None:
        kind = self.rng.choice(TROUBLES)
        if self.store and self.chance(0.6):
            return Trouble("store", kind)
        return None if self.backend == "local" else Trouble("backend", kind)
