"""What a history is made of, and how it reads as a story."""

from dataclasses import dataclass
from typing import Literal

from bench.histories.configuration import Edit
from bench.stops import STOPS

Reaction = Literal["partial", "nothing", "ignore", "panic"]
REACTIONS: dict[Reaction, str] = {
    "partial": "returns what it has made",
    "nothing": "returns nothing",
    "ignore": "ignores it",
    "panic": "panics",
}
Moment = Literal["lock", "plan", "change", "write"]
Way = Literal["direct", "script", "wrapper"]
Command = Literal["plan", "apply", "saved plan", "destroy", "migrate", "recover"]
Rival = Literal["queued", "lockless"]
TroubleKind = Literal["slow", "failing", "hanging", "losing a reply"]
ROLES = ("entry", "supervisor", "relay", "engine", "providers")


@dataclass(frozen=True)
class Stop:
    how: str
    """A key of `STOPS`, or `freeze`, or `kill-some`."""
    victims: tuple[str, ...] = ()
    """For `kill-some`: some of `ROLES`."""
    reaction: Reaction | None = None
    """What our own provider does with a slow call when the engine asks it to stop."""
    finishes_after: float | None = None
    """Seconds from the stop until the slow calls end by themselves, if they ever do."""

    def __str__(self) -> str:
        if self.how == "freeze":
            return "the machine freezes"
        if self.how == "kill-some":
            how = f"KILL to {', '.join(self.victims)}"
        else:
            how = STOPS[self.how].label
            if STOPS[self.how].kills_everything:
                return f"stop: {how}"
        ends = f"need {self.finishes_after} s more" if self.finishes_after else "do not end"
        if self.reaction:
            ends += f"; told to stop, the provider {REACTIONS[self.reaction]}"
        return f"stop: {how} (slow calls {ends})"


@dataclass(frozen=True)
class Trouble:
    server: Literal["backend", "store"]
    kind: TroubleKind


@dataclass(frozen=True)
class Run:
    """A job of the pipeline. Its rival, its trouble and its stop all come at its `moment`."""

    command: Command
    machine: int = 0
    way: Way = "direct"
    moment: Moment | None = None
    slow: tuple[str, ...] = ()
    """The keys of the resources whose changes wait for the moment to pass."""
    only_creates_are_slow: bool = False
    rival: Rival | None = None
    trouble: Trouble | None = None
    stop: Stop | None = None

    def __str__(self) -> str:
        way = {"direct": "", "script": " in a script", "wrapper": " behind a wrapper"}[self.way]
        text = f"{self.command}{way} on machine {self.machine}"
        events = []
        if self.rival:
            events.append(f"a {self.rival} rival applies")
        if self.trouble:
            events.append(f"the {self.trouble.server} is {self.trouble.kind}")
        if self.stop:
            events.append(str(self.stop))
        if not self.moment or not events:
            return text
        change = "create" if self.only_creates_are_slow else "change"
        when = {
            "lock": "As it takes the lock",
            "plan": "While it plans",
            "change": f"During the {change} of {', '.join(self.slow)}",
            "write": "As it writes the state",
        }[self.moment]
        return f"{text}. {when}: {'; '.join(events)}"


@dataclass(frozen=True)
class Commit:
    edits: tuple[Edit, ...]

    def __str__(self) -> str:
        return f"commit: {'; '.join(map(str, self.edits))}"


@dataclass(frozen=True)
class ByHand:
    """What a person does, with the bare engine unless they follow tfbelay's advice."""

    action: Literal["state rm", "roll back", "force-unlock", "apply", "follow the advice"]
    machine: int = 0
    key: str = ""

    def __str__(self) -> str:
        return f"a person on machine {self.machine}: {self.action} {self.key}".rstrip()


Event = Run | Commit | ByHand


@dataclass(frozen=True)
class History:
    cloud: str
    store: bool
    """Whether tfbelay gets a store. Otherwise it gets no option."""
    engine: str
    backend: str
    protocol: int
    disposable: bool
    """Each machine is thrown away after one job, as hosted runners are. Reports are kept."""
    existing: tuple[Edit, ...]
    """What an earlier apply has made."""
    events: tuple[Event, ...]

    def __str__(self) -> str:
        setting = [self.engine, f"{self.backend} state", f"the {self.cloud} cloud"]
        if self.cloud == "simulated":
            setting.append(f"protocol {self.protocol}")
        setting.append("a store" if self.store else "no option")
        if self.disposable:
            setting.append("a new machine for each job")
        existing = "; ".join(map(str, self.existing)) or "nothing"
        lines = [", ".join(setting), f"  0. applied earlier: {existing}"]
        lines += [f"  {number}. {event}" for number, event in enumerate(self.events, 1)]
        lines.append(f"  {len(self.events) + 1}. apply, and follow the advice until it succeeds")
        return "\n".join(lines)
