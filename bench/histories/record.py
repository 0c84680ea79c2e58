"""What one contender's run of one history came to. It is saved as JSON."""

from dataclasses import dataclass, field
from typing import Any, Literal

HARMS = {
    "broken-state": "the state is broken, or the engine cannot plan one that tfbelay wrote",
    "unnamed-object": "an object is in neither the state nor a report",
    "false-all-clear": "a report says that all is well, and it is not",
    "unnamed-taint": "a stop left an object tainted, and no report says so",
    "finished-object-lost": "a finished object was not put into the state",
    "made-twice": "an object was made while the state lacked its twin",
    "wrongly-destroyed": "an object that should have stayed was destroyed",
    "write-undone": "a person's or another job's write was undone",
    "repaired-twice": "a repair brought back what a later job had taken out of the state",
    "lock-touched": "another job's lock was released, or written under",
    "secret-shown": "a secret was printed",
    "healthy-job-differs": "a job that nobody stopped ended otherwise than under the bare engine",
    "no-way-on": "following the advice did not end in an empty plan",
    "hang": "a job did not end",
}

Standing = Literal["fault", "fault unless bare does it too", "excused"]
"""Whether a harm breaks one of tfbelay's promises. The tables count excused harm as well."""


@dataclass(frozen=True)
class Finding:
    harm: str
    event: int
    """The number that the event has in the history's story."""
    detail: str
    standing: Standing

    def __str__(self) -> str:
        return f"{self.harm} at {self.event}: {self.detail}"


@dataclass
class Record:
    findings: list[Finding] = field(default_factory=list)
    diary: list[str] = field(default_factory=list)
    """How each job ended, and what the person did."""
    by_hand: list[str] = field(default_factory=list)
    """What a person had to do."""
    failed_events: list[int] = field(default_factory=list)
    undisturbed_states: dict[str, list[str]] = field(default_factory=dict)
    """The state after each event, by its number, until the first stop."""
    uncertain_creates: dict[str, bool] = field(default_factory=dict)
    """For each address that a report called so, whether the create had made an object."""
    stops: int = 0
    stops_in_a_create: int = 0
    changes_after_a_stop: int = 0
    objects: int = 0
    """In the cloud at the end. The next three count some of those."""
    untracked: int = 0
    duplicates: int = 0
    secrets_lost: int = 0

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Record":
        record = cls(**fields)
        record.findings = [Finding(**it) for it in fields["findings"]]
        return record

    def count(self, *harms: str) -> int:
        return sum(finding.harm in harms for finding in self.findings)

    def needs_control(self) -> bool:
        return any(it.standing == "fault unless bare does it too" for it in self.findings)


def faults(ours: Record, control: Record | None) -> list[Finding]:
    """The promises that tfbelay broke, given the bare engine's record of the same history."""
    found = [it for it in ours.findings if _is_fault(it, control)]
    for event, state in ours.undisturbed_states.items():
        if control and control.undisturbed_states.get(event, state) != state:
            detail = f"the state has {set(state) - set(control.undisturbed_states[event])}"
            found.append(Finding("healthy-job-differs", int(event), detail, "fault"))
    return found


def _is_fault(finding: Finding, control: Record | None) -> bool:
    if finding.standing != "fault unless bare does it too" or not control:
        return finding.standing != "excused"
    if finding.harm == "healthy-job-differs" and finding.event in control.failed_events:
        return False
    return not control.count(finding.harm)
