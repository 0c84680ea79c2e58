"""The ways in which a step is stopped. Each returns whether it found something to stop."""

import contextlib
import os
import signal
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from bench import processes
from bench.step import Step

WINDOW = 10.0
"""Seconds from the first signal until an entry process that still runs is killed."""


@dataclass(frozen=True)
class Stop:
    label: str
    deliver: Callable[[Step, Path], bool]
    """Takes the step and the engine's binary."""
    terminal: bool = False
    env: dict[str, str] = field(default_factory=dict)
    kills_everything: bool = False


def _concourse(step: Step, _engine: Path) -> bool:
    step.entry.terminate()
    return True


def _github(step: Step, _engine: Path) -> bool:
    step.entry.send_signal(signal.SIGINT)
    if not step.wait(7.5):
        step.entry.terminate()
    return True


def _gitlab(step: Step, _engine: Path) -> bool:
    return _signal_group(step, signal.SIGTERM)


def _term_all(step: Step, _engine: Path) -> bool:
    pids = step.processes()
    processes.send(pids, signal.SIGTERM)
    return bool(pids)


def _hang_up(step: Step, _engine: Path) -> bool:
    step.close_output()
    return True


def _kill_group(step: Step, _engine: Path) -> bool:
    return _signal_group(step, signal.SIGKILL)


def _signal_group(step: Step, signum: int) -> bool:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(step.entry.pid, signum)
        return True
    return False


def _kill_engine(step: Step, engine: Path) -> bool:
    """An engine that has not started yet is killed as soon as it has."""
    while not step.wait(0.001):
        for pid in step.processes():
            if processes.runs(pid, engine) and "apply" in processes.argv(pid):
                processes.send([pid], signal.SIGKILL)
                return True
    return False


def _kill_all(step: Step, _engine: Path) -> bool:
    step.kill_all()
    return True


STOPS = {
    "concourse": Stop("Concourse", _concourse, True, {"ATC_EXTERNAL_URL": "http://127.0.0.1"}),
    "github": Stop("GitHub", _github, env={"GITHUB_ACTIONS": "true"}),
    "gitlab": Stop("GitLab", _gitlab, env={"GITLAB_CI": "true"}),
    "term-all": Stop("TERM to all", _term_all),
    "hang-up": Stop("hang-up", _hang_up, terminal=True),
    "kill-group": Stop("KILL group", _kill_group),
    "kill-engine": Stop("KILL engine", _kill_engine),
    "kill-all": Stop("KILL all", _kill_all, kills_everything=True),
    "vanish": Stop("machine gone", _kill_all, kills_everything=True),
}
