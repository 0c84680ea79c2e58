"""What a run left: the files on disk against the state, the reports and the lock."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from bench.workload import EXISTING, Workload, address_of

ADDRESS = r"local_(?:file\.object|sensitive_file\.secret)\[\d+\]"
COLOUR = re.compile(r"\x1b\[[0-9;]*m")
FINISHED = re.compile(rf"({ADDRESS}): Creation complete")


@dataclass(frozen=True)
class Damage:
    on_disk: int
    broken_state: bool
    missing: int
    """Objects on disk that the state lacks."""
    unnamed: int
    """Those of them that tfbelay does not name."""
    finished_missing: int
    """Those of them that the engine had announced as complete."""
    falsely_untracked: int
    """Objects that the report calls untracked, though the state has them or the disk does not."""
    second_interrupt: bool
    lock_left: bool
    lock_named: bool
    """The lock that was left has its ID in the log, beside a `force-unlock` command."""


def plain(log: bytes) -> str:
    return COLOUR.sub("", log.decode(errors="replace"))


def finished_in(log: bytes) -> set[str]:
    return set(FINISHED.findall(plain(log)))


def contents_in(state: bytes) -> dict[str, str] | None:
    """The content that a state has for each file's name. None if it is not a state."""
    try:
        return {
            Path(instance["attributes"]["filename"]).name: instance["attributes"]["content"]
            for resource in json.loads(state)["resources"]
            for instance in resource["instances"]
        }
    except (ValueError, KeyError):
        return None


def backup_of(work: Workload) -> bytes:
    backup = work.state_file.with_suffix(".tfstate.backup")
    return backup.read_bytes() if backup.exists() else b""


def audit(work: Workload, made: set[str], log: bytes) -> Damage:
    """Judges the run that printed `log` and left the files `made`."""
    tracked = contents_in(work.read_state())
    broken = tracked is None
    if tracked is None:
        # The best that a person could do, so that one broken file is not also counted as the loss
        # of everything that earlier runs made.
        tracked = contents_in(backup_of(work)) or {}
    missing = {address_of(file) for file in made - set(tracked)}

    text = plain(log)
    untracked = _reported(work, "untracked")
    named = untracked | _reported(work, "uncertain")
    lock = work.backend.lock if work.backend else None
    return Damage(
        on_disk=len(made),
        broken_state=broken,
        missing=len(missing),
        unnamed=len(missing - named),
        finished_missing=len(missing & (untracked | finished_in(log))),
        falsely_untracked=len(untracked - missing),
        second_interrupt="Two interrupts received" in text,
        lock_left=lock is not None,
        lock_named=bool(lock and re.search(f"force-unlock.*{lock['ID']}", text)),
    )


def broken_by(damage: Damage) -> list[str]:
    """The promises that this damage breaks."""
    lock = "lock left" if damage.on_disk > EXISTING else "lock left before the first create"
    checks = {
        "broken state": damage.broken_state,
        "unnamed loss": damage.unnamed,
        "object wrongly called untracked": damage.falsely_untracked,
        "second interrupt": damage.second_interrupt,
        f"{lock}, with the command to free it": damage.lock_left and damage.lock_named,
        lock: damage.lock_left and not damage.lock_named,
    }
    return [name for name, failed in checks.items() if failed]


def _reported(work: Workload, kind: str) -> set[str]:
    if not work.report_file.exists():
        return set()
    report = json.loads(work.report_file.read_text() or "{}")
    return {entry["address"] for entry in report.get(kind, [])}
