"""One history under one contender, with the bare engine as its control, and shrinking a failure."""

import dataclasses
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bench.histories.history import Commit, Event, History, Run
from bench.histories.play import play
from bench.histories.record import Finding, Record, faults


@dataclass(frozen=True)
class Trial:
    record: Record
    control: Record | None
    """The bare engine's record of the same history, if a finding called for it."""
    directory: str | None
    """Where the logs are, if they were kept."""

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Trial":
        control = fields["control"] and Record.from_json(fields["control"])
        return cls(Record.from_json(fields["record"]), control, fields["directory"])

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def faults(self) -> list[Finding]:
        return faults(self.record, self.control)

    def harms(self) -> set[str]:
        return {fault.harm for fault in self.faults()}


def run(
    history: History, contender: str, keep: bool = False, control: Record | None = None
) -> Trial:
    """Keeps the logs if tfbelay has a fault, or needs a person on AWS in spite of a store."""
    directory = Path(tempfile.mkdtemp(prefix="history-"))
    record = play(history, contender, directory)
    if contender == "tfbelay" and not control and record.needs_control():
        (directory / "bare").mkdir()
        control = play(history, "bare", directory / "bare")
    missed_the_aws_goal = history.cloud == "aws" and history.store and record.by_hand
    if keep or (contender == "tfbelay" and (faults(record, control) or missed_the_aws_goal)):
        return Trial(record, control, str(directory))
    shutil.rmtree(directory)
    return Trial(record, control, None)


def story(history: History, trial: Trial) -> str:
    lines = [str(history), *(f"  => {fault}" for fault in trial.faults())]
    if trial.directory:
        lines.append(f"  The logs and reports are in {trial.directory}")
    return "\n".join(lines)


def shrink(history: History, trial: Trial, harm: str) -> tuple[History, Trial]:
    """Leaves out one piece after another, for as long as tfbelay still does that harm."""
    tried = 0
    while candidates := list(_simpler(history))[tried:]:
        attempt = run(candidates[0], "tfbelay")
        unwanted = attempt
        if harm in attempt.harms():
            history, trial, unwanted = candidates[0], attempt, trial
        else:
            tried += 1
        if unwanted.directory:
            shutil.rmtree(unwanted.directory)
    return history, trial


def _simpler(history: History) -> Iterator[History]:
    """Late events come first, since those after the harm can all go."""
    events = history.events
    for index in reversed(range(len(events))):
        yield replace(history, events=events[:index] + events[index + 1 :])
    for index, event in enumerate(events):
        for simpler in _simpler_events(event):
            yield replace(history, events=(*events[:index], simpler, *events[index + 1 :]))
    if history.existing:
        yield replace(history, existing=())
    if history.disposable:
        yield replace(history, disposable=False)


def _simpler_events(event: Event) -> Iterator[Event]:
    if isinstance(event, Commit) and len(event.edits) > 1:
        for index in range(len(event.edits)):
            yield Commit(event.edits[:index] + event.edits[index + 1 :])
    elif isinstance(event, Run):
        plainer = (
            replace(event, rival=None),
            replace(event, trouble=None),
            replace(event, stop=None),
            replace(event, way="direct"),
        )
        yield from (it for it in plainer if it != event)
