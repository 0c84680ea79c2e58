"""A CI step: its entry process, started on a terminal or on pipes, and the log that it writes."""

import contextlib
import fcntl
import os
import select
import signal
import struct
import subprocess
import termios
import threading
import time
import uuid
from pathlib import Path

from bench import processes

PATIENCE = 180.0
"""Seconds after which a step that should end by itself is taken to hang."""

_entry_pids: set[int] = set()
"""Each of these has a thread that waits for its exit code."""


class Step:
    def __init__(self, command: list[str], cwd: Path, env: dict[str, str], terminal: bool) -> None:
        self.command = command
        self.log = bytearray()
        self.terminal = terminal
        self.exited_at: float | None = None
        self._exited = threading.Event()
        self._closing = False
        self._mark = uuid.uuid4().hex

        if terminal:
            output, inner = os.openpty()
            fcntl.ioctl(inner, termios.TIOCSWINSZ, struct.pack("4H", 500, 500, 0, 0))
        else:
            output, inner = os.pipe()
        self.entry = subprocess.Popen(
            command,
            cwd=cwd,
            env=env | {"BENCH_STEP": self._mark},
            stdin=inner if terminal else subprocess.DEVNULL,
            stdout=inner,
            stderr=inner,
            start_new_session=True,
            preexec_fn=self._prepare_child,
        )
        _entry_pids.add(self.entry.pid)
        os.close(inner)
        self._reader = threading.Thread(target=self._read, args=(output,), daemon=True)
        self._reader.start()
        threading.Thread(target=self._await_exit, daemon=True).start()

    def wait(self, seconds: float | None = None) -> bool:
        """Whether the entry process has exited, after waiting that long for it."""
        return self._exited.wait(seconds)

    def processes(self) -> list[int]:
        """Its live processes, in whatever group or session, parents before their children."""
        ours = processes.descendants()
        return [pid for pid in ours if self._mark in processes.read_proc(pid, "environ")]

    def kill_all(self) -> None:
        processes.kill_at_once(self.processes)

    def close_output(self) -> None:
        """On a terminal, this is a hang-up."""
        self._closing = True
        self._reader.join()

    def _prepare_child(self) -> None:
        # A benchmark started with `&` or `nohup` would hand these on as ignored.
        for signum in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
            signal.signal(signum, signal.SIG_DFL)
        if self.terminal:
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)

    def _await_exit(self) -> None:
        self.entry.wait()
        _entry_pids.discard(self.entry.pid)
        self.exited_at = time.monotonic()
        self._exited.set()

    def _read(self, output: int) -> None:
        while True:
            last = self._closing
            if select.select([output], [], [], 0 if last else 0.02)[0]:
                try:
                    chunk = os.read(output, 1 << 16)
                except OSError:  # A terminal's end of file.
                    chunk = b""
                self.log += chunk
                if not chunk:
                    time.sleep(0.02)
            if last:
                os.close(output)
                return


def reap_orphans() -> None:
    """Does init's work. A dead process that nobody has waited for would look alive to tfbelay."""
    with contextlib.suppress(ChildProcessError):
        while dead := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            if dead.si_pid in _entry_pids:
                return
            os.waitpid(dead.si_pid, 0)


def finish(step: Step) -> bytes:
    """Waits for a step that nobody stops, and returns its log."""
    if not step.wait(PATIENCE):
        raise RuntimeError(f"{step.entry.args!r} hangs")
    step.close_output()
    return bytes(step.log) + f"[exited {step.entry.returncode}]\n".encode()
