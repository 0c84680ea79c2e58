"""The processes that this one started, however far they have moved from it. Linux only."""

import contextlib
import ctypes
import os
import signal
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path

PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """Keeps a process whose parent died among our descendants, where it can be counted."""
    if ctypes.CDLL(None, use_errno=True).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) != 0:
        raise OSError(ctypes.get_errno(), "cannot become a subreaper")


def read_proc(pid: int, name: str) -> str:
    """A file of /proc/PID, or nothing if the process has gone."""
    try:
        return Path(f"/proc/{pid}/{name}").read_text(errors="replace")
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return ""


def argv(pid: int) -> list[str]:
    return read_proc(pid, "cmdline").split("\0")[:-1]


def parent(pid: int) -> int | None:
    fields = read_proc(pid, "stat").rpartition(")")[2].split()
    return int(fields[1]) if fields else None


def runs(pid: int, program: Path) -> bool:
    try:
        return program.samefile(f"/proc/{pid}/exe")
    except OSError:
        return False


def descendants() -> list[int]:
    """Live descendants, parents before their children."""
    children = defaultdict(list)
    zombies = set()
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        if fields := read_proc(pid, "stat").rpartition(")")[2].split():
            children[int(fields[1])].append(pid)
            if fields[0] == "Z":
                zombies.add(pid)
    found = list(children[os.getpid()])
    for pid in found:
        found.extend(children[pid])
    return [pid for pid in found if pid not in zombies]


def send(pids: Iterable[int], signum: int) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signum)


def kill_at_once(find: Callable[[], list[int]]) -> None:
    """Freezes them first, as a container's end does, so that none reacts to another's death."""
    while pids := find():
        send(pids, signal.SIGSTOP)
        send(reversed(find()), signal.SIGKILL)
        time.sleep(0.005)


def kill_descendants() -> None:
    kill_at_once(descendants)


def any_left() -> bool:
    """Reaps dead children, so call it only once every `Popen` has been waited for."""
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def clear() -> None:
    """Kills and reaps every descendant."""
    while any_left():
        kill_descendants()


def outlast(seconds: float) -> bool:
    """Whether any descendant is still there after that long. Reaps, like `any_left`."""
    deadline = time.monotonic() + seconds
    while any_left():
        if time.monotonic() > deadline:
            return True
        time.sleep(0.02)
    return False
