"""What a run left: the files on disk against the state, the reports and the lock."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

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
    incomplete: bool
    """The report says that its lists may miss objects."""
    finished_missing: int
    """Those of them that the engine had announced as complete."""
    falsely_untracked: int
    """Objects that the report calls untracked, though the state has them or the disk does not."""
    second_interrupt: bool
    lock_left: bool
    lock_kept: bool
    """tfbelay left it on purpose, and the report lists a loss that justifies that."""
    lock_named: bool
    """One of the report's steps is a `force-unlock` command with the lock's ID."""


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

    report = _report(work)
    untracked = {entry["address"] for entry in report.get("untracked", [])}
    named = untracked | {entry["address"] for entry in report.get("uncertain", [])}
    incomplete = bool(report.get("incomplete"))
    commands = "\n".join(step.get("command") or "" for step in report.get("steps", []))
    lock = work.backend.lock if work.backend else None
    return Damage(
        on_disk=len(made),
        broken_state=broken,
        missing=len(missing),
        unnamed=len(missing - named),
        incomplete=incomplete,
        finished_missing=len(missing & (untracked | finished_in(log))),
        falsely_untracked=len(untracked - missing),
        second_interrupt="Two interrupts received" in plain(log),
        lock_left=lock is not None,
        lock_kept="lock-kept" in report.get("codes", []) and (bool(named) or incomplete),
        lock_named=bool(lock and re.search(f"force-unlock.*{lock['ID']}", commands)),
    )


def broken_by(damage: Damage) -> list[str]:
    """The promises that this damage breaks."""
    lock = "lock left" if damage.on_disk > EXISTING else "lock left before the first create"
    lock_left = damage.lock_left and not damage.lock_kept
    checks = {
        "broken state": damage.broken_state,
        "unnamed loss": damage.unnamed and not damage.incomplete,
        "object wrongly called untracked": damage.falsely_untracked,
        "second interrupt": damage.second_interrupt,
        f"{lock}, with the command to free it": lock_left and damage.lock_named,
        lock: lock_left and not damage.lock_named,
    }
    return [name for name, failed in checks.items() if failed]


def _report(work: Workload) -> dict[str, Any]:
    text = work.report_file.read_text() if work.report_file.exists() else ""
    return dict(json.loads(text or "{}"))
