"""What a run left: the files on disk against the state, the reports and the lock."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from bench.workload import Workload

COLOUR = re.compile(r"\x1b\[[0-9;]*m")
FINISHED = re.compile(r"(local_file\.object\[\d+\]): Creation complete")
IN_AN_ERROR = re.compile(r"with (local_file\.object\[\d+\]),")


@dataclass(frozen=True)
class Damage:
    on_disk: int
    broken_state: bool
    missing: int
    """Objects on disk that the state lacks."""
    unnamed: int
    """Those of them that tfbelay's report does not name; for a peer, that no error names."""
    finished_missing: int
    """Those of them that the engine had announced as complete."""
    falsely_untracked: int
    """Objects that the report calls untracked, though the state has them or the disk does not."""
    second_interrupt: bool
    lock_left: bool
    lock_named: bool
    """The lock that was left has its ID in the log, beside a `force-unlock` command."""
    foreign_lock: bool
    foreign_lock_touched: bool


def addresses_in(state: bytes) -> set[str] | None:
    """None if it is not a state."""
    try:
        return {
            f"{resource['type']}.{resource['name']}[{instance['index_key']}]"
            for resource in json.loads(state)["resources"]
            for instance in resource["instances"]
        }
    except (ValueError, KeyError):
        return None


def _read(path: Path) -> bytes:
    return path.read_bytes() if path.exists() else b""


def audit(work: Workload, log: bytes, report_file: Path | None) -> Damage:
    """A peer has no `report_file`."""
    backend = work.backend
    tracked = addresses_in(backend.state if backend else _read(work.state_file))
    broken = tracked is None
    if tracked is None:
        # The best that a person could do, so that one broken file is not also counted as the loss
        # of everything that earlier runs made.
        tracked = addresses_in(_read(work.state_file.with_suffix(".tfstate.backup"))) or set()

    text = COLOUR.sub("", log.decode(errors="replace"))
    report = json.loads(report_file and _read(report_file) or "{}")
    untracked, uncertain = (
        {entry["address"] for entry in report.get(kind, [])} for kind in ("untracked", "uncertain")
    )
    named = untracked | uncertain if report_file else set(IN_AN_ERROR.findall(text))
    on_disk = work.addresses_on_disk()
    missing = on_disk - tracked
    lock = backend.own_lock() if backend else None
    return Damage(
        on_disk=len(on_disk),
        broken_state=broken,
        missing=len(missing),
        unnamed=len(missing - named),
        finished_missing=len(missing & (untracked | set(FINISHED.findall(text)))),
        falsely_untracked=len(untracked - missing),
        second_interrupt="Two interrupts received" in text,
        lock_left=lock is not None,
        lock_named=bool(lock and re.search(f"force-unlock.*{lock['ID']}", text)),
        foreign_lock=bool(backend and backend.rival_id),
        foreign_lock_touched=bool(backend and backend.rival_touched),
    )
